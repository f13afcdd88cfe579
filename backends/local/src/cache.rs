//! Recent entities and recent short scans. Neither is ever stale.
//!
//! Each commit has a sequence number, and so has the state that it publishes.
//!
//! - A cached *entity* is the latest. The committer evicts it under the lock that publishes the
//!   next state, and a reader fills it only while its own state is the published one.
//! - A cached *scan* is of the state that read it. Before publishing, the committer records its
//!   sequence number for each index and each partition that it writes. A cached scan is used only
//!   if its partition was last written no later than both its own state and the reader's.
//!   Partitions share slots by hash, which can cost a miss but never a wrong hit.

use std::sync::atomic::{AtomicU64, Ordering};

use kinstore_core::AnyKey;
use kinstore_core::backend::{IndexRef, Rows, Scan, Stored, after};
use kinstore_core::manifest::Direction;
use smallvec::{SmallVec, smallvec};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::ring::Ring;

const SLOTS: usize = 1 << 18;
/// Scans that find more rows than this are parts of streams, which seldom recur.
const SHORT_SCAN: usize = 256;

pub(crate) struct Caches {
    /// Each entity and each scan, tagged with the sequence of the state that it was read from.
    ring: Ring,
    /// For each [slot](slot_of), the sequence number of the last commit that wrote there.
    last_written: Box<[AtomicU64]>,
}

/// Identifies a scan.
pub(crate) struct ScanKey {
    /// Its key in the ring. This starts with `ff`, which no entity's key does.
    bytes: SmallVec<[u8; 192]>,
    /// The slot that every write to its range marks.
    slot: usize,
    /// Whether it runs to the end of the index, across namespaces. No query does, so it is not cached.
    is_walk: bool,
}

impl Caches {
    pub(crate) fn new(bytes: usize) -> Self {
        Self {
            ring: Ring::new(bytes),
            last_written: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// The cached entity, unless it is newer than the state with this sequence number.
    #[inline]
    pub(crate) fn entity(&self, key: &AnyKey, sequence: u64) -> Option<Stored> {
        self.ring.get(key.as_bytes(), |bytes, since| {
            if since > sequence {
                return None;
            }
            Stored::from_bytes(bytes).ok().map(Stored::to_shared)
        })
    }

    /// Caches an entity. If nobody `has_read` it, it is added only while the ring has unused room.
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
        let whole_index = slot_of(index, &[]);
        let partition = slot_of(index, index.partition_prefix(entry).unwrap_or_default());
        self.last_written[whole_index].store(sequence, Ordering::Release);
        self.last_written[partition].store(sequence, Ordering::Release);
    }
}

impl ScanKey {
    pub(crate) fn of(scan: &Scan<'_>) -> Self {
        let descending = scan.direction == Direction::Descending;
        let flags = usize::from(scan.is_count) << 2
            | usize::from(descending) << 1
            | usize::from(scan.entities);
        let limit_and_flags = scan.limit << 3 | flags;
        let header =
            [scan.index.id, limit_and_flags as u32, scan.shared as u32, scan.start.len() as u32];
        let mut bytes = smallvec![0xff];
        bytes.extend_from_slice(header.map(u32::to_le_bytes).as_flattened());
        bytes.extend_from_slice(scan.start);
        bytes.extend_from_slice(&scan.end[scan.shared..]);

        // A scan within one partition is affected only by writes there. Any other scan is affected
        // by every write to its index.
        let ends_within =
            |prefix: &[u8]| scan.end.starts_with(prefix) || *scan.end <= *after(prefix);
        let slot = match scan.index.partition_prefix(scan.start) {
            Some(prefix) if !descending && ends_within(prefix) => slot_of(scan.index, prefix),
            _ => slot_of(scan.index, &[]),
        };
        Self { bytes, slot, is_walk: scan.end == [0xff] }
    }
}

/// Where writes to a partition are recorded. The empty prefix stands for the whole index.
fn slot_of(index: IndexRef, partition_prefix: &[u8]) -> usize {
    xxh3_64_with_seed(partition_prefix, index.id.into()) as usize % SLOTS
}
