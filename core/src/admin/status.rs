//! What indexes a store has, and how they differ from those that are wanted.

use std::collections::BTreeSet;

use serde::Serialize;

use super::build::REINDEX;
use super::pass::Checkpoint;
use crate::catalogue::{Catalogue, Declarations, IndexClass, IndexRef, IndexState, Kind};
use crate::database::{Database, Store};
use crate::values::{IndexDefinition, Result};

/// One index of a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexStatus {
    /// Its kind and properties.
    #[serde(flatten)]
    pub definition: IndexDefinition,
    /// Whether it is a built-in index, which each indexed property has and no `index.yaml` lists.
    pub built_in: bool,
    /// Whether it is being built, serves queries or is being dropped.
    pub state: IndexState,
    /// While it is being built: how many entities have been indexed, and of about how many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<(u64, u64)>,
    #[serde(skip)]
    pub(super) reference: IndexRef,
    #[serde(skip)]
    pub(super) is_droppable: bool,
}

/// How a store's indexes differ from those that are wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexPlan {
    /// Wanted, and not in the store.
    pub missing: Vec<IndexDefinition>,
    /// Missing too, but of a property that the last model to open the store leaves unindexed. Only
    /// a model that indexes it can add these.
    pub blocked: Vec<IndexDefinition>,
    /// Wanted, and still being built.
    pub building: Vec<IndexStatus>,
    /// In the store, and costing each write in vain. Besides composite indexes that are not wanted,
    /// these are the indexes of properties that the last model to open the store leaves unindexed,
    /// or reads with another default.
    pub unused: Vec<IndexStatus>,
}

/// See [`Datastore::indexes`](crate::Datastore::indexes).
pub(crate) async fn list_indexes(db: &Database) -> Result<Vec<IndexStatus>> {
    db.check_reads_whole_store()?;
    statuses(&db.store, &*db.store.latest_catalogue().await?).await
}

/// See [`Datastore::plan_indexes`](crate::Datastore::plan_indexes).
pub(crate) async fn plan_indexes(db: &Database, wanted: &[IndexDefinition]) -> Result<IndexPlan> {
    db.check_reads_whole_store()?;
    let store = &*db.store;
    let catalogue = store.latest_catalogue().await?;
    let mut plan = IndexPlan::default();
    let mut used = BTreeSet::new();
    for index in wanted.iter().filter(|index| !index.is_redundant()) {
        let declarations = Declarations { schema: None, kind: catalogue.kinds.get(&index.kind) };
        if let Some(found) = declarations.composite(index) {
            used.insert(found.reference);
        } else if catalogue.check_indexable(index, None).is_err() {
            plan.blocked.push(index.clone());
        } else {
            plan.missing.push(index.clone());
        }
    }
    for (name, kind) in &catalogue.kinds {
        used.extend(current_built_in(kind));
        used.extend(indexes_in_use(store, name, &catalogue));
    }
    for status in statuses(store, &catalogue).await? {
        if !used.contains(&status.reference) {
            plan.unused.push(IndexStatus { is_droppable: true, ..status });
        } else if status.state == IndexState::Building {
            plan.building.push(status);
        }
    }
    Ok(plan)
}

/// The built-in indexes that read a kind's indexed properties as the store declares them.
fn current_built_in(kind: &Kind) -> impl Iterator<Item = IndexRef> {
    let declarations = Declarations { schema: None, kind: Some(kind) };
    let built_in = kind.indexes.iter().filter(|index| index.reference.class == IndexClass::BuiltIn);
    let names = built_in.flat_map(|index| &index.columns).map(|(column, _)| &*column.name);
    let indexed = names.filter(move |name| declarations.is_indexable(name));
    indexed.filter_map(move |name| declarations.built_in(name)).map(|index| index.reference)
}

/// The indexes of a kind that this program's queries can read.
fn indexes_in_use(store: &Store, kind: &str, catalogue: &Catalogue) -> Vec<IndexRef> {
    let declarations = store.declarations(kind, catalogue);
    let mut in_use = Vec::new();
    if let Some(composites) = store.indexes.read().get(kind) {
        in_use.extend(composites.iter().filter_map(|index| declarations.composite(index)));
    }
    if let Some(schema) = declarations.schema {
        let indexed = schema.names().into_iter().filter(|(_, indexed)| *indexed);
        in_use.extend(indexed.filter_map(|(name, _)| declarations.built_in(name)));
    }
    in_use.iter().map(|index| index.reference).collect()
}

async fn statuses(store: &Store, catalogue: &Catalogue) -> Result<Vec<IndexStatus>> {
    let mut statuses = Vec::new();
    for (name, kind) in catalogue.user_kinds() {
        let checkpoint = match kind.building().next() {
            Some(_) => Checkpoint::load(store, &Checkpoint::key(REINDEX, kind.keys())).await?,
            None => None,
        };
        for index in kind.indexes.iter() {
            let mut progress = None;
            if let Some(checkpoint) = &checkpoint
                && index.state == IndexState::Building
                && checkpoint.covers >= index.added_at()
            {
                progress = Some((checkpoint.done, checkpoint.total.max(checkpoint.done)));
            }
            statuses.push(IndexStatus {
                definition: index.definition(name),
                built_in: index.reference.class == IndexClass::BuiltIn,
                state: index.state,
                progress,
                reference: index.reference,
                is_droppable: false,
            });
        }
    }
    Ok(statuses)
}
