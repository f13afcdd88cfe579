//! Building indexes.

use std::collections::BTreeSet;

use tracing::{Instrument, debug_span};

use super::pass::Pass;
use crate::catalogue::{Catalogue, Index, IndexRef, IndexState, Kind, Wanted};
use crate::database::{Datastore, Store, Work};
use crate::index::Entries;
use crate::values::{AnyKey, Error, ErrorKind, IndexDefinition, Result};
use crate::write::Action;

/// Names the checkpoint of a pass that reindexes.
pub(super) const REINDEX: &str = "reindex";

/// The indexes that a build has dropped, each with the error of an entity that it cannot hold.
type Failures = Vec<(IndexRef, Error)>;

impl Datastore {
    /// Adds composite indexes to the store, and returns once they are built. Queries still use
    /// only those of the manifest, unless that is [the store's](crate::Manifest::of_store).
    pub async fn add_indexes(&self, indexes: &[IndexDefinition]) -> Result<()> {
        self.change_whole_store()?;
        self.store.add_indexes(indexes).await
    }

    /// Finishes every index that is being built, whoever began it. Reads and writes go on beside
    /// it, and if it is cut short it resumes. An index that cannot hold some entity is dropped, and
    /// once the others are built that is an [`Invalid`](ErrorKind::Invalid) error with the entity's key.
    pub async fn build_indexes(&self) -> Result<()> {
        self.change_whole_store()?;
        let _alone = self.store.building.lock().await;
        let mut failures = Vec::new();
        for (name, kind) in &self.store.latest_catalogue().await?.kinds {
            if kind.building().next().is_some() {
                failures.extend(self.store.build(name, Work::Indexing).await?);
            }
        }
        first_error(failures)
    }
}

impl Store {
    pub(crate) async fn add_indexes(&self, indexes: &[IndexDefinition]) -> Result<()> {
        let _alone = self.building.lock().await;
        self.latest_catalogue().await?;
        let add = |catalogue: &mut Catalogue| {
            let state = catalogue.state_of_new();
            let mut wanted = Wanted::default();
            for index in indexes.iter().filter(|index| !index.is_redundant()) {
                let schema = self.schemas.get(&*index.kind).copied();
                wanted.indexes.insert(catalogue.add_composite(
                    index,
                    schema,
                    state(&index.kind),
                )?);
            }
            // A program that is opening may have added them, and may yet fail.
            catalogue.confirm_wanted(&wanted, true)?;
            Ok(wanted.indexes)
        };
        let (catalogue, wanted) = self.change_catalogue(add).await?;
        self.build_wanted(&catalogue, &wanted).await
    }

    /// Replaces indexes by new ones of the same definitions. Each serves until its twin does.
    pub(crate) async fn rebuild(&self, faulty: &BTreeSet<IndexRef>) -> Result<()> {
        let _alone = self.building.lock().await;
        let add_twins = |catalogue: &mut Catalogue| {
            let mut twins = BTreeSet::new();
            for (name, kind) in catalogue.kinds.clone() {
                let is_sound = |index: &&Index| {
                    !faulty.contains(&index.at) && index.state != IndexState::Dropping
                };
                for index in kind.indexes.iter().filter(|index| faulty.contains(&index.at)) {
                    // A repair that was cut short has left one already.
                    let mut sound = kind.indexes.iter().filter(is_sound);
                    twins.insert(
                        match sound
                            .find(|it| it.at.class == index.at.class && it.columns == index.columns)
                        {
                            Some(twin) => twin.at,
                            None => catalogue.advance(&name).push_index(
                                index.at.class,
                                index.columns.clone(),
                                IndexState::Building,
                            ),
                        },
                    );
                }
            }
            Ok(twins)
        };
        let (catalogue, twins) = self.change_catalogue(add_twins).await?;
        self.build_wanted(&catalogue, &twins).await?;
        self.drop_indexes(faulty).await
    }

    /// Returns once these indexes serve.
    async fn build_wanted(&self, catalogue: &Catalogue, wanted: &BTreeSet<IndexRef>) -> Result<()> {
        for (name, kind) in &catalogue.kinds {
            if kind.building().any(|index| wanted.contains(&index.at)) {
                let mut failures = self.build(name, Work::Indexing).await?;
                failures.retain(|(index, _)| wanted.contains(index));
                first_error(failures)?;
            }
        }
        let catalogue = self.backend.catalogue()?;
        if wanted.iter().any(|index| catalogue.state(*index) != Some(IndexState::Ready)) {
            return Err(Error::new(
                ErrorKind::Conflict,
                "another program dropped an index while it was being built",
            ));
        }
        Ok(())
    }

    /// Brings each entity of a kind up to the catalogue, and then lets its new indexes serve. From
    /// its return on, no write that was prepared by an earlier catalogue can land. A new index that
    /// cannot hold some entity is dropped, so that it refuses no write to that one.
    pub(super) async fn build(&self, name: &str, work: Work) -> Result<Failures> {
        let catalogue = self.backend.catalogue()?;
        let Some(kind) = catalogue.kinds.get(name) else { return Ok(Vec::new()) };
        let span = debug_span!("build_indexes", kind = name);
        let failures = self.reindex(name, kind, work).instrument(span).await?;
        let mark_ready = |catalogue: &mut Catalogue| {
            for index in
                catalogue.kinds.get_mut(name).into_iter().flat_map(|kind| &mut kind.indexes)
            {
                if index.state == IndexState::Building && index.at.id <= kind.generation {
                    index.state = IndexState::Ready;
                }
            }
            Ok(())
        };
        self.change_catalogue(mark_ready).await?;
        Ok(failures)
    }

    async fn reindex(&self, name: &str, kind: &Kind, work: Work) -> Result<Failures> {
        self.backend.begin_build(name).await?;
        let mut pass =
            Pass::resume(self, work, (name, kind.keys()), REINDEX, kind.last_change()).await?;
        let mut failures = Vec::new();
        while let Some(keys) = pass.next().await? {
            let reindexes = || keys.iter().map(|key| (key.clone(), Action::Reindex));
            while let Err(error) = self.write_directly(&*self.backend, reindexes()).await {
                match error.key() {
                    Some(key) if error.kind() == ErrorKind::Invalid => {
                        failures.extend(self.drop_index_refusing(key).await?)
                    }
                    _ => return Err(error),
                }
            }
        }
        Ok(failures)
    }

    /// Drops the unfinished index that cannot hold an entity. There is none if another program has
    /// dropped it, or changed the entity.
    async fn drop_index_refusing(&self, key: &AnyKey) -> Result<Option<(IndexRef, Error)>> {
        let Some(stored) = self.backend.get(key).await? else { return Ok(None) };
        let catalogue = self.latest_catalogue().await?;
        let indexes = catalogue.kind_of(key).map_or(&[][..], |kind| &kind.indexes);
        // The limits are for all of an entity's entries, so those that serve are counted first.
        let mut counted: Vec<_> =
            indexes.iter().filter(|it| it.state != IndexState::Building).collect();
        let refusal = |indexes: &[&Index]| {
            let mut in_order = indexes.to_vec();
            in_order.sort_unstable_by_key(|index| index.at);
            Entries::new(key, &stored, in_order).map_err(|error| error.with_key(key)).err()
        };
        if let Some(error) = refusal(&counted) {
            return Err(error);
        }
        for index in indexes.iter().filter(|it| it.state == IndexState::Building) {
            counted.push(index);
            let Some(error) = refusal(&counted) else { continue };
            let remove = |catalogue: &mut Catalogue| {
                for kind in catalogue.kinds.values_mut() {
                    kind.indexes.retain(|it| it.at != index.at || it.state != IndexState::Building);
                }
                Ok(())
            };
            self.change_catalogue(remove).await?;
            return Ok(Some((
                index.at,
                error.within("this entity cannot be indexed, so the index was not added"),
            )));
        }
        Ok(None)
    }
}

fn first_error(failures: Failures) -> Result<()> {
    failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
}
