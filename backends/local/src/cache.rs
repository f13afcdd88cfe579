//! Recent entities and recent short scans. Neither is ever stale.
//!
//! Each commit has a sequence number, and so has the state that it publishes.
//!
//! - A cached *entity* is the latest. The committer evicts it under the lock that publishes the
//!   next state, and a reader fills it only while its own state is the published one.
//! - A cached *scan* is of the state that read it. The committer stamps each part of an index that
//!   it writes, before publishing, and a scan serves only if no stamp is later than either state.
//!   Parts share stamps by hash, which can cost a miss but never a wrong hit.

use std::sync::atomic::{AtomicU64, Ordering};

use kinstore_core::AnyKey;
use kinstore_core::backend::{IndexRef, Rows, Scan, Stored, after};
use kinstore_core::manifest::Direction;
use smallvec::{SmallVec, smallvec};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::ring::Ring;

const SLOTS: usize = 1 << 18;
/// Scans that find more rows than this are parts of streams and counts, which seldom recur.
const SHORT_SCAN: usize = 256;

pub(crate) struct Caches {
    /// Each entity and each scan, tagged with the sequence of the state that it was read from.
    ring: Ring,
    last_written: Box<[AtomicU64]>,
}

/// Identifies a scan.
pub(crate) struct ScanKey {
    /// They start with `ff`, as no entity's key does.
    bytes: SmallVec<[u8; 192]>,
    slot: usize,
    /// Whether it runs on to the end of the index, across namespaces, as no query does.
    is_walk: bool,
}

impl Caches {
    pub(crate) fn new(bytes: usize) -> Self {
        Self {
            ring: Ring::new(bytes),
            last_written: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// The entity as of a state, if it has been the latest since then.
    #[inline]
    pub(crate) fn entity(&self, key: &AnyKey, sequence: u64) -> Option<Stored> {
        self.ring.get(key.as_bytes(), |bytes, since| {
            Stored::from_bytes(bytes).ok().filter(|_| since <= sequence).map(Stored::to_shared)
        })
    }

    /// One that nobody `has_read` is kept only while there is room to spare.
    pub(crate) fn fill_entity(&self, key: &AnyKey, stored: &Stored, sequence: u64, has_read: bool) {
        self.ring.insert(key.as_bytes(), stored.as_bytes(), sequence, has_read);
    }

    /// Says whether the entity was cached.
    pub(crate) fn evict_entity(&self, key: &AnyKey) -> bool {
        self.ring.remove(key.as_bytes())
    }

    pub(crate) fn scan(&self, key: &ScanKey, sequence: u64) -> Option<Rows> {
        self.ring.get(&key.bytes, |bytes, read_at| {
            let written = self.last_written[key.slot].load(Ordering::Acquire);
            (written <= sequence.min(read_at)).then(|| Rows::from_bytes(bytes))
        })
    }

    pub(crate) fn fill_scan(&self, key: &ScanKey, rows: &Rows, sequence: u64) {
        if rows.len() <= SHORT_SCAN
            && !key.is_walk
            && self.last_written[key.slot].load(Ordering::Acquire) <= sequence
        {
            self.ring.insert(&key.bytes, rows.as_bytes(), sequence, true);
        }
    }

    /// Retires the cached scans that could hold this entry.
    pub(crate) fn mark_written(&self, index: IndexRef, entry: &[u8], sequence: u64) {
        for part in [&[][..], index.partition_prefix(entry).unwrap_or_default()] {
            self.last_written[slot_of(index, part)].store(sequence, Ordering::Release);
        }
    }
}

impl ScanKey {
    pub(crate) fn of(scan: &Scan<'_>) -> Self {
        let descending = scan.direction == Direction::Descending;
        let mut bytes = smallvec![0xff];
        let numbers = [
            scan.limit << 2 | usize::from(descending) << 1 | usize::from(scan.entities),
            scan.shared,
            scan.start.len(),
        ];
        let [flags, shared, start] = numbers.map(|it| it as u32);
        bytes.extend_from_slice(
            [scan.index.id, flags, shared, start].map(u32::to_le_bytes).as_flattened(),
        );
        bytes.extend_from_slice(scan.start);
        bytes.extend_from_slice(&scan.end[scan.shared..]);
        // A scan that keeps to one lead is affected only by writes there; any other, by all.
        let is_confined =
            |lead: &&[u8]| !descending && (scan.end.starts_with(lead) || *scan.end <= *after(lead));
        let part = scan.index.partition_prefix(scan.start).filter(is_confined).unwrap_or_default();
        Self { bytes, slot: slot_of(scan.index, part), is_walk: scan.end == [0xff] }
    }
}

fn slot_of(index: IndexRef, part: &[u8]) -> usize {
    xxh3_64_with_seed(part, index.id.into()) as usize % SLOTS
}
