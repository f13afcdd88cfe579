//! Adding and removing unique constraints.

use std::collections::BTreeSet;

use super::pass::{Pass, delete_where};
use crate::backend::BATCH_BYTES;
use crate::catalogue::{Catalogue, Kind, Unique};
use crate::database::{Database, Store, TRANSACTION_CHUNK, Work};
use crate::values::{AnyKey, Error, ErrorKind, Result};
use crate::write::MARKERS;

/// How many duplicates an error lists.
const REPORTED: usize = 20;

/// See [`Datastore::remove_unique`](crate::Datastore::remove_unique).
pub(crate) async fn remove_unique(db: &Database, kind: &str, properties: &[&str]) -> Result<()> {
    db.check_writes_whole_store()?;
    let wanted: BTreeSet<_> = properties.iter().copied().collect();
    let is_meant = |unique: &Unique| unique.names().collect::<BTreeSet<_>>() == wanted;
    let catalogue = db.store.latest_catalogue().await?;
    if !catalogue.kinds.get(kind).is_some_and(|kind| kind.uniques.iter().any(is_meant)) {
        let message =
            format!("`{kind}` has no unique constraint on just `{}`", properties.join("` and `"));
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    remove_uniques(&db.store, kind, is_meant).await
}

/// Gives a kind's entities the markers of a new constraint, which every writer keeps by now. It
/// passes over those that have expired by the property `expires`, and fails with a list of duplicates.
pub(super) async fn reserve_values(
    db: &Database,
    name: &str,
    kind: &Kind,
    unique: &Unique,
    expires: Option<&str>,
) -> Result<()> {
    let store = &*db.store;
    // Programs share a pass only if they pass over the same entities.
    let job = format!(
        "reserve {} {}",
        unique.id,
        xxhash_rust::xxh3::xxh3_64(expires.unwrap_or_default().as_bytes())
    );
    let mut pass =
        Pass::resume(store, Work::Reserving, (name, kind.keys()), &job, unique.added_at()).await?;
    let mut refusals = Vec::new();
    let mut count = 0;
    let mut next = pass.next().await?;
    while let Some(keys) = next {
        let mut left = &keys[..];
        while !left.is_empty() {
            let offered = &left[..left.len().min(TRANSACTION_CHUNK)];
            let claim = async |tx: &Database| claim_values(tx, unique, offered, expires).await;
            let Claimed { taken, refused } = db.retry(store.settings.deadline, claim).await?;
            left = &left[taken..];
            count += refused.len();
            refusals.extend(refused);
            refusals.truncate(REPORTED);
        }
        // The checkpoint must not pass a duplicate.
        next = if count == 0 { pass.next().await? } else { pass.next_unsaved().await? };
    }
    let Some(first) = refusals.first() else { return Ok(()) };
    pass.abandon().await?;
    let listed: String = refusals.iter().map(|refusal| format!("\n  {refusal}")).collect();
    let message = format!(
        "a unique constraint was not added to `{name}`; change or delete the entities that break it ({count}):{listed}"
    );
    Err(Error::new(first.kind(), message).with_properties(first.properties()))
}

/// What one transaction did.
struct Claimed {
    /// How many of the keys it dealt with.
    taken: usize,
    /// Why some of their entities cannot have their values.
    refused: Vec<Error>,
}

/// Reserves the values of the first entities, as many as make a batch.
async fn claim_values(
    tx: &Database,
    unique: &Unique,
    keys: &[AnyKey],
    expires: Option<&str>,
) -> Result<Claimed> {
    let pending = tx.pending()?;
    let mut uniques = pending.catalogue.kinds.values().flat_map(|kind| &kind.uniques);
    if !uniques.any(|known| known.id == unique.id) {
        return Err(Error::stale());
    }
    let now = tx.store.now();
    let found = tx.get_first_stored(keys, BATCH_BYTES).await?;
    let taken = found.len();
    let mut entities = Vec::new();
    for (key, stored) in keys.iter().zip(found) {
        let Some(stored) = stored else { continue };
        if !expires.is_some_and(|property| stored.is_due(property, now)) {
            entities.push((key.clone(), stored));
        }
    }
    let (draft, refused) = tx.draft_backfill(unique, entities, &pending.catalogue).await?;
    pending.add(draft)?;
    Ok(Claimed { taken, refused })
}

pub(super) async fn remove_uniques(
    store: &Store,
    kind: &str,
    is_removed: impl Fn(&Unique) -> bool,
) -> Result<()> {
    let remove = |catalogue: &mut Catalogue| {
        let Some(kind) = catalogue.kinds.get_mut(kind) else { return Ok(Vec::new()) };
        Ok(kind.uniques.extract_if(.., |unique| is_removed(unique)).collect())
    };
    let (_, removed) = store.change_catalogue(remove).await?;
    remove_markers(store, &removed).await
}

/// A marker that outlasts this is never read again, since its constraint's id is not reused.
pub(super) async fn remove_markers(store: &Store, removed: &[Unique]) -> Result<()> {
    if removed.is_empty() {
        return Ok(());
    }
    delete_where(store, MARKERS, |key| removed.iter().any(|unique| unique.has_marker(key))).await
}
