//! Deleting the entities that have expired.
//!
//! Each delete holds only if its entity has expired by the catalogue that the commit sees. So a
//! sweep deletes nothing that a later version of the program keeps.

use std::collections::BTreeSet;
use std::ops::Range;
use std::pin::pin;

use tracing::{Instrument, debug_span};

use crate::backend::{Scan, after};
use crate::catalogue::{Declarations, Index, IndexRef, Kind};
use crate::database::{Database, EntityScan, Gets, IndexScan, Work};
use crate::index::EntryParts;
use crate::values::{AnyKey, Direction, ErrorKind, Result, Stored, Value, ordered};
use crate::write::Expect;

/// How many entities one commit deletes, when a caller is waiting for the sweep.
const BATCH: usize = 1_000;

/// One sweep, and what it has found so far.
pub(super) struct Sweep<'a> {
    db: &'a Database,
    /// It deletes what had expired by this time.
    now: i64,
    batch: usize,
    pub(super) deleted: u64,
    /// When the first of the entities that it has left expires.
    pub(super) next_expiry: Option<NextExpiry>,
}

/// A time, as an index entry has it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NextExpiry(Vec<u8>);

impl NextExpiry {
    pub(super) fn has_come(&self, now: i64) -> bool {
        encode_time(now).is_ok_and(|now| self.0 <= now)
    }
}

/// See [`Datastore::sweep`](crate::Datastore::sweep).
pub(crate) async fn sweep(db: &Database) -> Result<u64> {
    db.check_writes_whole_store()?;
    let mut sweep = Sweep::new(db, BATCH);
    let outcome = sweep.all_kinds().await;
    db.count_deleted(outcome, sweep.deleted)
}

/// Deletes the expired entities that the index of a kind's expiry lists.
pub(super) async fn sweep_kind(db: &Database, kind: &Kind) -> Result<()> {
    Sweep::new(db, BATCH).one_kind(kind).await
}

impl<'a> Sweep<'a> {
    /// It deletes at most `batch` entities in one commit.
    pub(super) fn new(db: &'a Database, batch: usize) -> Self {
        Self { db, now: db.store.now(), batch, deleted: 0, next_expiry: None }
    }

    pub(super) async fn all_kinds(&mut self) -> Result<()> {
        // The time was taken first: whatever had expired by then under this catalogue was absent,
        // if only briefly.
        let catalogue = self.db.store.latest_catalogue().await?;
        for (name, kind) in &catalogue.kinds {
            self.one_kind(kind).instrument(debug_span!("sweep", kind = name)).await?;
        }
        Ok(())
    }

    async fn one_kind(&mut self, kind: &Kind) -> Result<()> {
        let declarations = Declarations { schema: None, kind: Some(kind) };
        let Some(index) = kind.expires.as_ref().and_then(|name| declarations.built_in(name)) else {
            return Ok(());
        };
        self.db.store.used_indexes.add(index.reference);
        match self.walk_index(kind, index).await {
            // Another program has ended the expiry and dropped its index, so there is nothing to
            // sweep.
            Err(error)
                if error.kind() == ErrorKind::Unavailable
                    && self.db.store.backend.catalogue()?.state(index.reference).is_none() =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// In each namespace the index has nulls, then the times that have passed, and then the others.
    async fn walk_index(&mut self, kind: &Kind, index: &Index) -> Result<()> {
        let last = encode_time(kind.expiry_time(self.now))?;
        // A value's first byte is its type.
        let any_time = &last[..1];
        let mut from = Vec::new();
        while let Some(entry) = first_entry(self.db, index.reference, &from).await? {
            let EntryParts { scope, value, .. } = EntryParts::new(&entry, Direction::Ascending);
            if value < any_time {
                from = [scope, any_time].concat();
            } else if *value <= *last {
                from = after(&[scope, &last].concat());
                self.delete_expired_in(kind, index, entry..from.clone()).await?;
            } else {
                if value.starts_with(any_time) {
                    let time = NextExpiry(value.to_vec());
                    if self.next_expiry.as_ref().is_none_or(|earliest| time < *earliest) {
                        self.next_expiry = Some(time);
                    }
                }
                from = after(scope);
            }
        }
        Ok(())
    }

    async fn delete_expired_in(
        &mut self,
        kind: &Kind,
        index: &Index,
        entries: Range<Vec<u8>>,
    ) -> Result<()> {
        let scan = IndexScan::of_entries(index.reference);
        let mut scan = scan.within(entries).in_batches_of(self.batch);
        while let Some(keys) = next_keys(self.db, &mut scan, index).await? {
            let expired = expired_among(self.db, kind, &keys, self.now).await?;
            self.db.delete_counting(expired, &mut self.deleted).await?;
        }
        Ok(())
    }
}

fn encode_time(time: i64) -> Result<Vec<u8>> {
    let literal = Value::Timestamp(time).to_literal()?;
    Ok(ordered::encode(literal.get(), Direction::Ascending)?.into_vec())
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
    let deadline = db.store.deadline();
    let view = db.view(&deadline).await?;
    let mut entities = Gets::new(&*view, keys);
    let mut expired = Vec::new();
    for key in keys {
        deadline.renew();
        if let Some(stored) = deadline.read(pin!(entities.next())).await? {
            expired.extend(to_delete(kind, key.clone(), &stored, now));
        }
    }
    Ok(expired)
}

/// The first entry from `from` on, in any namespace.
async fn first_entry(db: &Database, index: IndexRef, from: &[u8]) -> Result<Option<Vec<u8>>> {
    let rows = db.store.backend.view().await?.scan(Scan::first(index, from)).await?;
    let first = rows.iter().next();
    Ok(first.map(|row| row.entry.to_vec()))
}

/// Deletes all that expired before a kind's expiry was stopped, so that nothing comes back when
/// it ends. It reads the kind itself, since the index may not be complete.
pub(super) async fn sweep_stopped(db: &Database, name: &str, kind: &Kind) -> Result<()> {
    let Some(now) = kind.expiry_stopped_at else { return Ok(()) };
    let mut scan = EntityScan::new(db.store.backend.view().await?, kind.keys());
    let mut done = 0;
    while let Some(entities) = scan.next_for_commit().await? {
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
