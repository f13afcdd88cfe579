//! Building, rebuilding and removing aggregates.

use std::collections::BTreeSet;

use super::build::build_kind;
use super::pass::{Pass, delete_where};
use super::remove::wait_out_lease;
use crate::backend::BATCH_BYTES;
use crate::catalogue::{Aggregate, COUNTED, Catalogue, IndexState, Kind, TOTALS, Wanted};
use crate::database::{Database, Store, TRANSACTION_CHUNK, Work};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored};
use crate::write::{Action, Keep, aggregate_of};

/// See [`Datastore::remove_aggregate`](crate::Datastore::remove_aggregate).
pub(crate) async fn remove_aggregate(
    db: &Database,
    kind: &str,
    by: &[&str],
    sum: Option<&str>,
) -> Result<()> {
    db.check_writes_whole_store()?;
    let is_meant =
        |aggregate: &Aggregate| aggregate.by_names() == by && aggregate.sum_name() == sum;
    let catalogue = db.store.latest_catalogue().await?;
    let all = &catalogue.user_kind(kind)?.aggregates;
    if !all.iter().any(is_meant) {
        let listed: String = all.iter().map(|aggregate| format!("\n  {aggregate}")).collect();
        let message = format!("`{kind}` has no such aggregate among its {}{listed}", all.len());
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    drop_aggregates(&db.store, kind, is_meant).await
}

/// Counts a kind's entities into a new aggregate, which every writer keeps by now, and lets it
/// serve. One that cannot hold some entity is dropped, so that it refuses no write to that one.
pub(super) async fn build_aggregate(
    db: &Database,
    name: &str,
    kind: &Kind,
    aggregate: &Aggregate,
) -> Result<()> {
    let store = &*db.store;
    let last_flag = aggregate.last_flag();
    if store.backend.get(&last_flag).await?.is_none() {
        if let Some(refusal) = count_all(db, name, kind, aggregate).await? {
            drop_aggregates(store, name, |other| other.id == aggregate.id && !other.serves())
                .await?;
            return Err(
                refusal.within("this entity cannot be counted, so the aggregate was not added")
            );
        }
        let put = Action::Put(Stored::flag(&last_flag)?, Keep::Nothing);
        store.write_directly(&*store.backend, [(last_flag.clone(), put)]).await?;
    }
    delete_where(store, COUNTED, |key| {
        aggregate_of(key) == Some(aggregate.id) && *key != last_flag
    })
    .await?;

    let mark_ready = |catalogue: &mut Catalogue| {
        for current in catalogue.aggregates_mut() {
            if current.id == aggregate.id && current.state == IndexState::Building {
                current.state = IndexState::Ready;
            }
        }
        Ok(())
    };
    store.change_catalogue(mark_ready).await?;
    Ok(())
}

/// It stops at the first entity that the aggregate refuses, and returns why.
async fn count_all(
    db: &Database,
    name: &str,
    kind: &Kind,
    aggregate: &Aggregate,
) -> Result<Option<Error>> {
    let store = &*db.store;
    let job = format!("count {}", aggregate.id);
    let mut pass =
        Pass::resume(store, Work::Counting, name, kind.keys(), &job, aggregate.added_at()).await?;
    while let Some(keys) = pass.next().await? {
        let mut left = &keys[..];
        while !left.is_empty() {
            let offered = &left[..left.len().min(TRANSACTION_CHUNK)];
            let count = async |tx: &Database| count_first(tx, aggregate, offered).await;
            let (taken, refusal) = db.retry(store.settings.deadline, count).await?;
            if refusal.is_some() {
                pass.abandon().await?;
                return Ok(refusal);
            }
            left = &left[taken..];
        }
    }
    Ok(None)
}

/// Counts the first entities, as many as make a batch. It returns how many keys that was, and any
/// refusal.
async fn count_first(
    tx: &Database,
    aggregate: &Aggregate,
    keys: &[AnyKey],
) -> Result<(usize, Option<Error>)> {
    let pending = tx.pending()?;
    if pending.catalogue.aggregate(aggregate.id).is_none() {
        return Err(Error::stale());
    }
    let found = tx.get_first_stored(keys, BATCH_BYTES).await?;
    let taken = found.len();
    let entities =
        keys.iter().zip(found).filter_map(|(key, stored)| Some((key.clone(), stored?))).collect();
    let (draft, refusals) = tx.draft_backfill(aggregate, entities, &pending.catalogue).await?;
    pending.add(draft)?;
    Ok((taken, refusals.into_iter().next()))
}

/// Replaces an aggregate by a new one of the same definition. The old one serves until the new one
/// does.
pub(super) async fn rebuild_aggregate(db: &Database, name: &str, faulty: &Aggregate) -> Result<()> {
    let store = &*db.store;
    let _alone = store.building.lock().await;
    let add_twin = |catalogue: &mut Catalogue| {
        let Aggregate { id, by, sum, .. } = faulty.clone();
        let twin = catalogue.add_aggregate(name, by, sum, IndexState::Building, Some(id));
        catalogue
            .confirm_wanted(&Wanted { aggregates: [twin].into(), ..Wanted::default() }, true)?;
        Ok(twin)
    };
    let (catalogue, twin) = store.change_catalogue(add_twin).await?;
    let kind = catalogue.user_kind(name)?;
    if let Some(twin) = kind.building_aggregates().find(|aggregate| aggregate.id == twin) {
        build_kind(store, name, Work::Indexing).await?;
        build_aggregate(db, name, kind, twin).await?;
    }
    drop_aggregates(store, name, |aggregate| aggregate.id == faulty.id).await
}

/// Drops some of a kind's aggregates, and any that an earlier call left half dropped.
pub(super) async fn drop_aggregates(
    store: &Store,
    name: &str,
    is_dropped: impl Fn(&Aggregate) -> bool,
) -> Result<()> {
    let begin = |catalogue: &mut Catalogue| {
        let Some(kind) = catalogue.kinds.get_mut(name) else { return Ok(BTreeSet::new()) };
        kind.begin_dropping_aggregates(&is_dropped);
        let dropping =
            kind.aggregates.iter().filter(|aggregate| aggregate.state == IndexState::Dropping);
        Ok(dropping.map(|aggregate| aggregate.id).collect())
    };
    let (_, dropping) = store.change_catalogue(begin).await?;
    if !dropping.is_empty() {
        wait_out_lease(store).await;
        let remove = |catalogue: &mut Catalogue| {
            for kind in catalogue.kinds.values_mut() {
                kind.aggregates.retain(|aggregate| !dropping.contains(&aggregate.id));
            }
            Ok(())
        };
        store.change_catalogue(remove).await?;
    }
    remove_leftovers(store).await
}

/// Deletes the totals and flags of the aggregates that have been removed. One that a late writer
/// adds afterwards is never read, since an aggregate's id is not reused, and it goes with the next
/// call.
pub(super) async fn remove_leftovers(store: &Store) -> Result<()> {
    let catalogue = store.backend.catalogue()?;
    let is_removed = |id| id <= catalogue.generation.0 && catalogue.aggregate(id).is_none();
    for kind in [TOTALS, COUNTED] {
        delete_where(store, kind, |key| aggregate_of(key).is_some_and(is_removed)).await?;
    }
    Ok(())
}
