//! Deleting the entities that have expired.
//!
//! Each delete holds only if its entity has expired by the catalogue that the commit sees. So a
//! sweep deletes nothing that a later version of the program keeps.

use std::collections::BTreeSet;

use tracing::{Instrument, debug_span};

use crate::backend::{Scan, after};
use crate::catalogue::{Declarations, IndexRef, Kind};
use crate::database::{Datastore, EntityScan, IndexScan, Work};
use crate::index::EntryParts;
use crate::values::{AnyKey, Direction, Result, Stored, Value, ordered};
use crate::write::Expect;

/// How many entities are read at a time.
const BATCH: usize = 128;

impl Datastore {
    /// Deletes the entities that have expired, in every namespace, and returns how many. They were
    /// absent already; this frees their space, and spares queries stepping over them. It reads only
    /// the expired part of each kind's index.
    pub async fn sweep(&self) -> Result<u64> {
        self.change_whole_store()?;
        // Time first: whatever had expired by then under this catalogue was absent, if only briefly.
        let now = self.store.now();
        let catalogue = self.store.latest_catalogue().await?;
        let mut deleted = 0;
        let sweep = async {
            for (name, kind) in &catalogue.kinds {
                self.sweep_kind(kind, now, &mut deleted)
                    .instrument(debug_span!("sweep", kind = name))
                    .await?;
            }
            Ok(())
        };
        let outcome = sweep.await;
        self.count_deleted(outcome, deleted)
    }

    /// Deletes the expired entities that the index of a kind's expiry lists, and counts them.
    pub(crate) async fn sweep_kind(&self, kind: &Kind, now: i64, deleted: &mut u64) -> Result<()> {
        let declarations = Declarations { schema: None, kind: Some(kind) };
        let Some(index) = kind.expires.as_ref().and_then(|name| declarations.built_in(name)) else {
            return Ok(());
        };
        let last = Value::Timestamp(kind.expiry_time(now)).to_literal()?;
        let last = ordered::encode(last.get(), Direction::Ascending)?;
        let mut from = Vec::new();
        while let Some(namespace) = self.first_namespace(index.at, &from).await? {
            // A value's first byte is its type, so the range starts at the earliest time.
            let start = [&namespace, &last[..1]].concat();
            let end = after(&[&namespace[..], &last].concat());
            let mut scan = IndexScan::new(index.at, Direction::Ascending, false).within(start..end);
            while let Some(rows) = scan.next(&*self.store.backend.view().await?).await? {
                let keys = rows.iter().map(|row| index.key_of(row.entry, Direction::Ascending));
                let keys = Vec::from_iter(keys.collect::<Result<BTreeSet<_>>>()?);
                let mut expired = Vec::new();
                for keys in keys.chunks(BATCH) {
                    let entities = keys.iter().cloned().zip(self.get_stored(keys).await?);
                    expired.extend(
                        entities.filter_map(|(key, stored)| to_delete(kind, key, &stored?, now)),
                    );
                }
                self.delete_counting(expired, deleted).await?;
            }
            from = after(&namespace);
        }
        Ok(())
    }

    /// The prefix of the first namespace that has an entry from `from` on.
    async fn first_namespace(&self, index: IndexRef, from: &[u8]) -> Result<Option<Vec<u8>>> {
        let rows = self.store.backend.view().await?.scan(Scan::first(index, from)).await?;
        let first = rows.iter().next();
        Ok(first.map(|row| EntryParts::new(row.entry, Direction::Ascending).scope.to_vec()))
    }

    /// Deletes all that expired before a kind's expiry was stopped, so that nothing comes back when
    /// it ends. It reads the kind itself, since the index may not be complete.
    pub(crate) async fn sweep_stopped(&self, name: &str, kind: &Kind) -> Result<()> {
        let Some(now) = kind.expiry_stopped_at else { return Ok(()) };
        let mut scan = EntityScan::new(self.store.backend.view().await?, kind.keys());
        let mut done = 0;
        while let Some(entities) = scan.many().await? {
            done += entities.len() as u64;
            let expired =
                entities.into_iter().filter_map(|(key, stored)| to_delete(kind, key, &stored, now));
            self.delete_counting(expired.collect(), &mut 0).await?;
            self.store.report(Work::Checking, name, done, 0);
        }
        Ok(())
    }
}

fn to_delete(kind: &Kind, key: AnyKey, stored: &Stored, now: i64) -> Option<(AnyKey, Expect)> {
    kind.has_expired(stored, now).then_some((key, Expect::Expired))
}
