//! What indexes a store has, and how they differ from those that are wanted.

use std::collections::BTreeSet;

use serde::Serialize;

use super::build::REINDEX;
use super::pass::Checkpoint;
use crate::catalogue::{Catalogue, Declarations, IndexClass, IndexRef, IndexState};
use crate::database::{Database, Store};
use crate::values::{IndexDefinition, Result};

/// One index of a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexStatus {
    /// What it is of.
    #[serde(flatten)]
    pub definition: IndexDefinition,
    /// Whether it is the one that each indexed property has, which no `index.yaml` lists.
    pub built_in: bool,
    /// Whether it serves.
    pub state: IndexState,
    /// While it is being built: how many entities have been indexed, and of about how many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<(u64, u64)>,
    #[serde(skip)]
    pub(super) at: IndexRef,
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
    let (store, catalogue) = (&*db.store, db.store.latest_catalogue().await?);
    let (mut plan, mut used) = (IndexPlan::default(), BTreeSet::new());
    for index in wanted.iter().filter(|index| !index.is_redundant()) {
        match (Declarations { schema: None, kind: catalogue.kinds.get(&index.kind) })
            .composite(index)
        {
            Some(found) => used.extend([found.at]),
            None if catalogue.check_indexable(index, None).is_err() => {
                plan.blocked.push(index.clone())
            }
            None => plan.missing.push(index.clone()),
        }
    }
    for (name, kind) in &catalogue.kinds {
        let declarations = Declarations { schema: None, kind: Some(kind) };
        let names = kind
            .indexes
            .iter()
            .filter(|it| it.at.class == IndexClass::BuiltIn)
            .flat_map(|it| &it.columns);
        let indexed = names.filter(|(column, _)| declarations.allow(std::slice::from_ref(column)));
        used.extend(
            indexed.filter_map(|(column, _)| Some(declarations.built_in(&column.name)?.at)),
        );
        used.extend(indexes_in_use(store, name, &catalogue));
    }
    for status in statuses(store, &catalogue).await? {
        if !used.contains(&status.at) {
            plan.unused.push(IndexStatus { is_droppable: true, ..status });
        } else if status.state == IndexState::Building {
            plan.building.push(status);
        }
    }
    Ok(plan)
}

/// The indexes of a kind that this program's queries can read.
pub(super) fn indexes_in_use(
    store: &Store,
    kind: &str,
    catalogue: &Catalogue,
) -> BTreeSet<IndexRef> {
    let (declarations, composites) = (store.declarations(kind, catalogue), store.indexes.read());
    let composites = composites.get(kind).into_iter().flat_map(|all| &**all);
    let properties = declarations.schema.into_iter().flat_map(|schema| &schema.properties);
    let built_in = properties
        .filter(|(_, own)| own.indexed)
        .filter_map(|(name, _)| declarations.built_in(name));
    composites
        .filter_map(|index| declarations.composite(index))
        .chain(built_in)
        .map(|index| index.at)
        .collect()
}

async fn statuses(store: &Store, catalogue: &Catalogue) -> Result<Vec<IndexStatus>> {
    let mut statuses = Vec::new();
    for (name, kind) in catalogue.user_kinds() {
        let checkpoint = match kind.building().next() {
            Some(_) => Checkpoint::load(store, &Checkpoint::place(REINDEX, kind.keys())).await?,
            None => None,
        };
        statuses.extend(kind.indexes.iter().map(|index| {
            let own = checkpoint
                .as_ref()
                .filter(|it| index.state == IndexState::Building && it.covers >= index.added_at());
            IndexStatus {
                definition: index.definition(name),
                built_in: index.at.class == IndexClass::BuiltIn,
                state: index.state,
                progress: own.map(|it| (it.done, it.total.max(it.done))),
                at: index.at,
                is_droppable: false,
            }
        }));
    }
    Ok(statuses)
}
