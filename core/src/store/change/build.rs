//! Building indexes.

use std::collections::BTreeSet;

use tracing::{Instrument, debug_span};

use super::Pass;
use crate::backend::{
    Action, Catalogue, Declarations, Expect, IndexRef, IndexState, Kind, Mutation,
};
use crate::error::{ErrorKind, Result};
use crate::manifest::{IndexDefinition, check_indexed};
use crate::store::{Datastore, Store, Work};

/// Names the checkpoint of a pass that reindexes.
pub(super) const REINDEX: &str = "reindex";

impl Datastore {
    /// Adds composite indexes to the store, and returns once they are built. Queries still use
    /// only those of the manifest, unless that is [the store's](crate::Manifest::of_store).
    pub async fn add_indexes(&self, indexes: &[IndexDefinition]) -> Result<()> {
        self.whole_store()?;
        self.store.add_indexes(indexes).await
    }

    /// Finishes every index that is being built, whoever began it. Reads and writes go on beside
    /// it, and if it is cut short it resumes. An entity that an index cannot hold is an
    /// [`Invalid`](ErrorKind::Invalid) error with its key, and its kind's unfinished indexes are
    /// then dropped.
    pub async fn build_indexes(&self) -> Result<()> {
        self.whole_store()?;
        let _alone = self.store.building.lock().await;
        for (name, kind) in &self.store.latest_catalogue().await?.kinds {
            if kind.building().next().is_some() {
                self.store.build(name, Work::Indexing).await?;
            }
        }
        Ok(())
    }
}

impl Store {
    pub(in crate::store) async fn add_indexes(&self, indexes: &[IndexDefinition]) -> Result<()> {
        let _alone = self.building.lock().await;
        self.latest_catalogue().await?;
        let catalogue =
            self.change_catalogue(|it| it.add_composites(&it.state_of_new(), indexes)).await?;
        for name in indexes.iter().map(|index| &*index.kind).collect::<BTreeSet<_>>() {
            if catalogue.kinds.get(name).is_some_and(|kind| kind.building().next().is_some()) {
                self.build(name, Work::Indexing).await?;
            }
        }
        Ok(())
    }

    /// Replaces indexes by new ones of the same definitions. Each serves until its twin does.
    pub(in crate::store) async fn rebuild(&self, faulty: &BTreeSet<IndexRef>) -> Result<()> {
        let _alone = self.building.lock().await;
        let twin = |catalogue: &mut Catalogue| {
            for (name, kind) in catalogue.kinds.clone() {
                for index in kind.indexes.iter().filter(|index| faulty.contains(&index.at)) {
                    let mut others = kind
                        .indexes
                        .iter()
                        .filter(|it| !faulty.contains(&it.at) && it.state != IndexState::Dropping);
                    if !others
                        .any(|it| it.at.class == index.at.class && it.columns == index.columns)
                    {
                        catalogue.advance(&name).push_index(
                            index.at.class,
                            index.columns.clone(),
                            IndexState::Building,
                        );
                    }
                }
            }
            Ok(())
        };
        for (name, kind) in &self.change_catalogue(twin).await?.kinds {
            if kind.indexes.iter().any(|index| faulty.contains(&index.at)) {
                self.build(name, Work::Indexing).await?;
            }
        }
        self.drop_indexes(faulty).await
    }

    /// Brings each entity of a kind up to the catalogue, and then lets its new indexes serve. From
    /// its return on, no write that was prepared by an earlier catalogue can land. If an entity
    /// cannot be indexed, the new indexes are dropped, so that they refuse no write to it.
    pub(super) async fn build(&self, name: &str, work: Work) -> Result<()> {
        let catalogue = self.backend.catalogue()?;
        let Some(kind) = catalogue.kinds.get(name) else { return Ok(()) };
        let outcome = self
            .reindex(name, kind, work)
            .instrument(debug_span!("build_indexes", kind = name))
            .await;
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Invalid) {
            return outcome;
        }
        let finish = |catalogue: &mut Catalogue| {
            catalogue.add_kind(name).indexes.retain_mut(|index| {
                let is_covered =
                    index.state == IndexState::Building && index.at.id <= kind.generation;
                if is_covered {
                    index.state = IndexState::Ready;
                }
                outcome.is_ok() || !is_covered
            });
            Ok(())
        };
        self.change_catalogue(finish).await?;
        outcome.map_err(|error| {
            error.within("this entity cannot be indexed, so the new indexes were not added")
        })
    }

    async fn reindex(&self, name: &str, kind: &Kind, work: Work) -> Result<()> {
        self.backend.begin_build(name).await?;
        let mut pass =
            Pass::resume(self, work, (name, kind.keys()), REINDEX, kind.last_change()).await?;
        while let Some(keys) = pass.next().await? {
            let reindex = |key| Mutation::new(key, Expect::Anything, Action::Reindex);
            self.write_all(keys.into_iter().map(reindex).collect()).await?;
        }
        Ok(())
    }
}

impl Kind {
    /// The id of the last change that may still need a pass.
    pub(super) fn last_change(&self) -> u32 {
        let uniques =
            self.uniques.iter().filter(|it| it.state == IndexState::Building).map(|it| it.id);
        self.building().map(|index| index.at.id).chain(uniques).fold(self.narrowed, u32::max)
    }
}

impl Catalogue {
    /// The state in which a new index of each kind starts. A kind that the store does not know yet
    /// has no entities to index.
    pub(super) fn state_of_new(&self) -> impl Fn(&str) -> IndexState + use<> {
        let known: BTreeSet<_> = self.kinds.keys().cloned().collect();
        move |kind| if known.contains(kind) { IndexState::Building } else { IndexState::Ready }
    }

    pub(super) fn add_composites(
        &mut self,
        state: &impl Fn(&str) -> IndexState,
        indexes: &[IndexDefinition],
    ) -> Result<()> {
        for index in indexes.iter().filter(|index| !index.is_redundant()) {
            self.check_indexable(index)?;
            self.add_index(&index.kind, index.ancestor, index.columns(), state(&index.kind));
        }
        Ok(())
    }

    /// Refuses an index on a property that is declared as unindexed.
    pub(super) fn check_indexable(&self, index: &IndexDefinition) -> Result<()> {
        let declarations = Declarations { schema: None, kind: self.kinds.get(&index.kind) };
        let unindexed =
            index.properties.iter().find(|it| !declarations.allow(std::slice::from_ref(it)));
        unindexed.map_or(Ok(()), |column| {
            check_indexed(&index.kind, &column.name, &[(&column.name, false)])
        })
    }
}
