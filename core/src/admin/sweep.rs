//! Deleting the entities that have expired.
//!
//! Each delete holds only if its entity has expired by the catalogue that the commit sees. So a
//! sweep deletes nothing that a later version of the program keeps.

use std::collections::BTreeSet;

use tracing::{Instrument, debug_span};

use crate::backend::{Scan, after};
use crate::catalogue::{Declarations, Index, IndexRef, Kind};
use crate::database::{Database, EntityScan, Gets, IndexScan, Work};
use crate::index::EntryParts;
use crate::values::{AnyKey, Direction, ErrorKind, Result, Stored, Value, ordered};
use crate::write::Expect;

/// See [`Datastore::sweep`](crate::Datastore::sweep).
pub(crate) async fn sweep(db: &Database) -> Result<u64> {
    db.check_writes_whole_store()?;
    // Time first: whatever had expired by then under this catalogue was absent, if only briefly.
    let now = db.store.now();
    let catalogue = db.store.latest_catalogue().await?;
    let mut deleted = 0;
    let sweep = async {
        for (name, kind) in &catalogue.kinds {
            sweep_kind(db, kind, now, &mut deleted)
                .instrument(debug_span!("sweep", kind = name))
                .await?;
        }
        Ok(())
    };
    let outcome = sweep.await;
    db.count_deleted(outcome, deleted)
}

/// Deletes the expired entities that the index of a kind's expiry lists, and counts them.
pub(super) async fn sweep_kind(
    db: &Database,
    kind: &Kind,
    now: i64,
    deleted: &mut u64,
) -> Result<()> {
    let declarations = Declarations { schema: None, kind: Some(kind) };
    let Some(index) = kind.expires.as_ref().and_then(|name| declarations.built_in(name)) else {
        return Ok(());
    };
    match sweep_index(db, kind, index, now, deleted).await {
        // Another program has ended the expiry and dropped its index, so there is nothing to sweep.
        Err(error)
            if error.kind() == ErrorKind::Unavailable
                && db.store.backend.catalogue()?.state(index.reference).is_none() =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

async fn sweep_index(
    db: &Database,
    kind: &Kind,
    index: &Index,
    now: i64,
    deleted: &mut u64,
) -> Result<()> {
    let last = Value::Timestamp(kind.expiry_time(now)).to_literal()?;
    let last = ordered::encode(last.get(), Direction::Ascending)?;
    let mut from = Vec::new();
    while let Some(namespace) = first_namespace(db, index.reference, &from).await? {
        // A value's first byte is its type, so the range starts at the earliest time.
        let start = [&namespace, &last[..1]].concat();
        let end = after(&[&namespace[..], &last].concat());
        let mut scan =
            IndexScan::new(index.reference, Direction::Ascending, false).within(start..end);
        while let Some(keys) = next_keys(db, &mut scan, index).await? {
            let expired = expired_among(db, kind, &keys, now).await?;
            db.delete_counting(expired, deleted).await?;
        }
        from = after(&namespace);
    }
    Ok(())
}

/// The keys of the next entries.
async fn next_keys(
    db: &Database,
    scan: &mut IndexScan,
    index: &Index,
) -> Result<Option<Vec<AnyKey>>> {
    let Some(rows) = scan.next(&*db.store.backend.view().await?).await? else { return Ok(None) };
    let mut keys = BTreeSet::new();
    for row in rows.iter() {
        keys.insert(index.key_of(row.entry, Direction::Ascending)?);
    }
    Ok(Some(Vec::from_iter(keys)))
}

async fn expired_among(
    db: &Database,
    kind: &Kind,
    keys: &[AnyKey],
    now: i64,
) -> Result<Vec<(AnyKey, Expect)>> {
    let view = db.store.backend.view().await?;
    let mut entities = Gets::new(&*view, keys);
    let mut expired = Vec::new();
    for key in keys {
        if let Some(stored) = entities.next().await? {
            expired.extend(to_delete(kind, key.clone(), &stored, now));
        }
    }
    Ok(expired)
}

/// The prefix of the first namespace that has an entry from `from` on.
async fn first_namespace(db: &Database, index: IndexRef, from: &[u8]) -> Result<Option<Vec<u8>>> {
    let rows = db.store.backend.view().await?.scan(Scan::first(index, from)).await?;
    let first = rows.iter().next();
    Ok(first.map(|row| EntryParts::new(row.entry, Direction::Ascending).scope.to_vec()))
}

/// Deletes all that expired before a kind's expiry was stopped, so that nothing comes back when
/// it ends. It reads the kind itself, since the index may not be complete.
pub(super) async fn sweep_stopped(db: &Database, name: &str, kind: &Kind) -> Result<()> {
    let Some(now) = kind.expiry_stopped_at else { return Ok(()) };
    let mut scan = EntityScan::new(db.store.backend.view().await?, kind.keys());
    let mut done = 0;
    while let Some(entities) = scan.many().await? {
        done += entities.len() as u64;
        let expired =
            entities.into_iter().filter_map(|(key, stored)| to_delete(kind, key, &stored, now));
        db.delete_counting(expired.collect(), &mut 0).await?;
        db.store.report(Work::Checking, name, done, 0);
    }
    Ok(())
}

fn to_delete(kind: &Kind, key: AnyKey, stored: &Stored, now: i64) -> Option<(AnyKey, Expect)> {
    kind.has_expired(stored, now).then_some((key, Expect::Expired))
}
