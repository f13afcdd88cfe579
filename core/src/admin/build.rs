//! Building indexes.

use std::collections::BTreeSet;

use tracing::{Instrument, debug_span};

use super::aggregates::build_aggregate;
use super::pass::Pass;
use super::remove::drop_by_id;
use crate::catalogue::{Catalogue, Index, IndexRef, IndexState, Kind, Wanted};
use crate::database::{Database, Store, Work};
use crate::index::{Entries, Leaves};
use crate::values::{AnyKey, Error, ErrorKind, IndexDefinition, Result};
use crate::write::Action;

/// Names the checkpoint of a pass that reindexes.
pub(super) const REINDEX: &str = "reindex";

/// The indexes that a build has dropped, each with the error of an entity that it cannot hold.
type Failures = Vec<(IndexRef, Error)>;

/// See [`Datastore::add_indexes`](crate::Datastore::add_indexes).
pub(crate) async fn add_indexes(db: &Database, indexes: &[IndexDefinition]) -> Result<()> {
    db.check_writes_whole_store()?;
    add_and_build(&db.store, indexes).await
}

/// See [`Datastore::build_indexes`](crate::Datastore::build_indexes).
pub(crate) async fn build_indexes(db: &Database) -> Result<()> {
    db.check_writes_whole_store()?;
    let _alone = db.store.building.lock().await;
    let mut failures = Vec::new();
    for (name, kind) in &db.store.latest_catalogue().await?.kinds {
        if kind.building().next().is_some() || kind.building_aggregates().next().is_some() {
            failures.extend(build_kind(&db.store, name, Work::Indexing).await?);
        }
        for aggregate in kind.building_aggregates() {
            build_aggregate(db, name, kind, aggregate).await?;
        }
    }
    first_error(failures)
}

pub(super) async fn add_and_build(store: &Store, indexes: &[IndexDefinition]) -> Result<()> {
    let _alone = store.building.lock().await;
    store.latest_catalogue().await?;
    let add = |catalogue: &mut Catalogue| {
        let state = catalogue.state_of_new();
        let mut wanted = Wanted::default();
        for index in indexes.iter().filter(|index| !index.is_redundant()) {
            let schema = store.schemas.get(&*index.kind).copied();
            wanted.indexes.insert(catalogue.add_composite(index, schema, state(&index.kind))?);
        }
        // A program that is opening may have added them, and may yet fail.
        catalogue.confirm_wanted(&wanted, true)?;
        Ok(wanted.indexes)
    };
    let (catalogue, wanted) = store.change_catalogue(add).await?;
    build_wanted(store, &catalogue, &wanted).await
}

/// Replaces indexes by new ones of the same definitions. Each old one serves until its new twin
/// does.
pub(super) async fn rebuild(store: &Store, faulty: &BTreeSet<IndexRef>) -> Result<()> {
    let _alone = store.building.lock().await;
    let add_twins = |catalogue: &mut Catalogue| Ok(catalogue.add_twins(faulty));
    let (catalogue, twins) = store.change_catalogue(add_twins).await?;
    build_wanted(store, &catalogue, &twins).await?;
    drop_by_id(store, faulty).await
}

/// Returns once these indexes serve.
async fn build_wanted(
    store: &Store,
    catalogue: &Catalogue,
    wanted: &BTreeSet<IndexRef>,
) -> Result<()> {
    for (name, kind) in &catalogue.kinds {
        if kind.building().any(|index| wanted.contains(&index.reference)) {
            let mut failures = build_kind(store, name, Work::Indexing).await?;
            failures.retain(|(index, _)| wanted.contains(index));
            first_error(failures)?;
        }
    }
    let catalogue = store.backend.catalogue()?;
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
pub(super) async fn build_kind(store: &Store, name: &str, work: Work) -> Result<Failures> {
    let catalogue = store.backend.catalogue()?;
    let Some(kind) = catalogue.kinds.get(name) else { return Ok(Vec::new()) };
    let span = debug_span!("build_indexes", kind = name);
    let failures = reindex(store, name, kind, work).instrument(span).await?;
    let mark_ready = |catalogue: &mut Catalogue| {
        if let Some(current) = catalogue.kinds.get_mut(name) {
            current.mark_built(kind.generation);
        }
        Ok(())
    };
    store.change_catalogue(mark_ready).await?;
    Ok(failures)
}

/// Returns once every delete of these kinds that can still land obeys the current references to
/// them.
pub(super) async fn shut_out_earlier_deletes(
    store: &Store,
    targets: BTreeSet<String>,
) -> Result<()> {
    for target in targets {
        build_kind(store, &target, Work::Checking).await?;
    }
    Ok(())
}

async fn reindex(store: &Store, name: &str, kind: &Kind, work: Work) -> Result<Failures> {
    store.backend.begin_build(name).await?;
    let mut pass =
        Pass::resume(store, work, name, kind.keys(), REINDEX, kind.last_change()).await?;
    let mut failures = Vec::new();
    while let Some(keys) = pass.next().await? {
        let reindexes = || keys.iter().map(|key| (key.clone(), Action::Reindex));
        while let Err(error) = store.write_directly(&*store.backend, reindexes()).await {
            match error.key() {
                Some(key) if error.kind() == ErrorKind::Invalid => {
                    failures.extend(drop_index_refusing(store, key).await?)
                }
                _ => return Err(error),
            }
        }
    }
    Ok(failures)
}

/// Drops the unfinished index that cannot hold an entity. There is none if another program has
/// dropped it, or changed the entity.
async fn drop_index_refusing(store: &Store, key: &AnyKey) -> Result<Option<(IndexRef, Error)>> {
    let Some(stored) = store.backend.get(key).await? else { return Ok(None) };
    let catalogue = store.latest_catalogue().await?;
    let Some(kind) = catalogue.kind_of(key) else { return Ok(None) };
    let leaves = Leaves::of(stored.record()).map_err(|error| error.with_key(key))?;
    let indexes: Vec<_> = leaves.among(&kind.indexes).collect();
    // The limits are for all of an entity's entries, so those that serve are counted first.
    let mut counted: Vec<_> =
        indexes.iter().copied().filter(|index| index.state != IndexState::Building).collect();
    let refusal = |indexes: &[&Index]| {
        let mut in_order = indexes.to_vec();
        in_order.sort_unstable_by_key(|index| index.reference);
        Entries::of_leaves(key, &leaves, in_order).map_err(|error| error.with_key(key)).err()
    };
    if let Some(error) = refusal(&counted) {
        return Err(error);
    }
    for index in indexes.iter().filter(|index| index.state == IndexState::Building) {
        counted.push(index);
        let Some(error) = refusal(&counted) else { continue };
        let remove = |catalogue: &mut Catalogue| {
            if let Some(kind) = catalogue.kinds.get_mut(&*key.kind()) {
                kind.indexes.retain(|other| {
                    other.reference != index.reference || other.state != IndexState::Building
                });
            }
            Ok(())
        };
        store.change_catalogue(remove).await?;
        let error = error.within("this entity cannot be indexed, so the index was not added");
        return Ok(Some((index.reference, error)));
    }
    Ok(None)
}

fn first_error(failures: Failures) -> Result<()> {
    failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
}
