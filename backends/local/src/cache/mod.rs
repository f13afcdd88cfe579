//! Recent entities, recurring short scans, and [`counts`]. None is ever stale.
//!
//! Each commit has a sequence number, and so has the state that it publishes.
//!
//! - A cached *entity* is the latest. The committer evicts it under the lock that publishes the
//!   next state, and a reader fills it only under that lock, with what is still the latest.
//! - A cached *scan* is of the state that read it. Before publishing, the committer records its
//!   sequence number for each index and each partition that it writes. A cached scan is used only
//!   if its partition was last written no later than both its own state and the reader's.
//!   Partitions share slots by hash, which can cost a miss but never a wrong hit.

mod counts;
mod ring;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use kinstore_core::AnyKey;
use kinstore_core::backend::{Counter, IndexRef, Rows, Scan, Stored, after};
use kinstore_core::manifest::Direction;
use smallvec::{SmallVec, smallvec};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub(crate) use self::counts::Counts;
use self::ring::Ring;

/// There is about one [slot](Caches::slot) for each so many bytes of cache.
const BYTES_PER_SLOT: usize = 1_024;
const MOST_SLOTS: usize = 1 << 18;
/// The counts get one part in this many of the cache.
const COUNT_SHARE: usize = 128;
/// Scans that find more rows than this are parts of streams, which seldom recur.
const SHORT_SCAN: usize = 256;

pub(crate) struct Caches {
    /// Each entity and each scan, tagged with the sequence of the state that it was read from.
    ring: Ring,
    pub(crate) counts: Counts,
    /// For each slot, the sequence number of the last commit that wrote there.
    last_written: Box<[AtomicU64]>,
    /// Hashes of recent scans. Many never recur, so one is cached only when it comes a second time.
    recent_scans: Box<[AtomicU32]>,
    /// The size of the ring.
    pub(crate) bytes: usize,
    entity_lookups: Lookups,
    scan_lookups: Lookups,
}

/// The metrics of one cache.
struct Lookups {
    hits: Counter,
    misses: Counter,
}

impl Lookups {
    fn new(cache: &str) -> Self {
        let counter = |outcome| {
            Counter::new("kinstore_cache_lookups_total", &[("cache", cache), ("outcome", outcome)])
        };
        Self { hits: counter("hit"), misses: counter("miss") }
    }

    #[inline]
    fn note(&self, is_hit: bool) {
        let counter = if is_hit { &self.hits } else { &self.misses };
        counter.add(1);
    }
}

/// Identifies a scan.
#[derive(PartialEq, Eq)]
pub(crate) struct ScanKey {
    /// Its key in the ring. This starts with `ff`, which no entity's key does.
    bytes: SmallVec<[u8; 192]>,
    /// The [hash](hash_of) of the partition that every write to its range marks.
    partition: u64,
    /// Whether it runs to the end of the index, across namespaces. No query does, so it is not
    /// cached.
    is_walk: bool,
}

impl Caches {
    pub(crate) fn new(bytes: usize) -> Self {
        let slots = (bytes / BYTES_PER_SLOT).min(MOST_SLOTS).next_power_of_two();
        let slot_bytes = slots * (size_of::<AtomicU64>() + size_of::<AtomicU32>());
        let count_bytes = bytes / COUNT_SHARE;
        let bytes = bytes.saturating_sub(slot_bytes + count_bytes);
        Self {
            ring: Ring::new(bytes),
            counts: Counts::new(count_bytes),
            last_written: (0..slots).map(|_| AtomicU64::new(0)).collect(),
            recent_scans: (0..slots).map(|_| AtomicU32::new(0)).collect(),
            bytes,
            entity_lookups: Lookups::new("entity"),
            scan_lookups: Lookups::new("scan"),
        }
    }

    /// Where writes to a partition are recorded.
    fn slot(&self, partition: u64) -> &AtomicU64 {
        &self.last_written[partition as usize & (self.last_written.len() - 1)]
    }

    /// The cached entity, unless it is newer than the state with this sequence number.
    #[inline]
    pub(crate) fn entity(&self, key: &AnyKey, sequence: u64) -> Option<Stored> {
        let found = self.ring.get(key.as_bytes(), |bytes, since| {
            if since > sequence {
                return None;
            }
            Stored::from_bytes(bytes).ok().map(Stored::to_shared)
        });
        self.entity_lookups.note(found.is_some());
        found
    }

    /// Makes it quicker to ask for these entities next.
    pub(crate) fn prefetch(&self, keys: &[AnyKey]) {
        self.ring.prefetch(keys.iter().map(AnyKey::as_bytes));
    }

    pub(crate) fn fill_entity(&self, key: &AnyKey, stored: &Stored, sequence: u64) {
        self.ring.insert(key.as_bytes(), stored.as_bytes(), sequence);
    }

    /// Caches an entity that nobody has asked for, if that pushes nothing else out.
    pub(crate) fn offer_entity(&self, key: &[u8], stored: &[u8], sequence: u64) {
        self.ring.offer(key, stored, sequence);
    }

    /// Whether a commit after this one may have written an entry, or an entity in its key index.
    pub(crate) fn is_written_since(&self, index: IndexRef, entry: &[u8], sequence: u64) -> bool {
        self.slot(partition_of(index, entry)).load(Ordering::Acquire) > sequence
    }

    /// Says whether the entity was cached.
    pub(crate) fn evict_entity(&self, key: &AnyKey) -> bool {
        self.ring.remove(key.as_bytes())
    }

    pub(crate) fn scan(&self, key: &ScanKey, sequence: u64) -> Option<Rows> {
        let found = self.ring.get(&key.bytes, |bytes, read_at| {
            let written = self.slot(key.partition).load(Ordering::Acquire);
            (written <= sequence.min(read_at)).then(|| Rows::from_bytes(bytes))
        });
        self.scan_lookups.note(found.is_some());
        found
    }

    pub(crate) fn fill_scan(&self, key: &ScanKey, rows: &Rows, sequence: u64) {
        if rows.len() <= SHORT_SCAN && self.is_current(key, sequence) && self.has_recurred(key) {
            self.ring.insert(&key.bytes, rows.as_bytes(), sequence);
        }
    }

    /// Whether no commit after this one has begun to write in a scan's range.
    pub(crate) fn is_current(&self, key: &ScanKey, sequence: u64) -> bool {
        !key.is_walk && self.slot(key.partition).load(Ordering::Acquire) <= sequence
    }

    /// Notes a scan, and says whether it had been noted before.
    fn has_recurred(&self, key: &ScanKey) -> bool {
        let hash = xxh3_64(&key.bytes);
        let recent = &self.recent_scans[hash as usize & (self.recent_scans.len() - 1)];
        let check = (hash >> 32) as u32;
        recent.swap(check, Ordering::Relaxed) == check
    }

    /// Retires the cached scans that could hold this entry.
    pub(crate) fn mark_written(&self, index: IndexRef, entry: &[u8], sequence: u64) {
        self.slot(hash_of(index, &[])).store(sequence, Ordering::Release);
        self.slot(partition_of(index, entry)).store(sequence, Ordering::Release);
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
        let partition = match scan.index.partition_prefix(scan.start) {
            Some(prefix) if !descending && ends_within(prefix) => hash_of(scan.index, prefix),
            _ => hash_of(scan.index, &[]),
        };
        Self { bytes, partition, is_walk: scan.end == [0xff] }
    }
}

/// Identifies a partition. The empty prefix stands for the whole index.
fn hash_of(index: IndexRef, partition_prefix: &[u8]) -> u64 {
    xxh3_64_with_seed(partition_prefix, index.id.into())
}

fn partition_of(index: IndexRef, entry: &[u8]) -> u64 {
    hash_of(index, index.partition_prefix(entry).unwrap_or_default())
}
