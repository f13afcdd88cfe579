//! Recent entities and recent short scans. Neither is ever stale.
//!
//! Each commit has a sequence number, and so has the state that it publishes.
//!
//! - A cached *entity* is the latest. The committer evicts it under the lock that publishes the
//!   next state, and a reader fills it only while its own state is the published one.
//! - A cached *scan* is of the state that read it. The committer stamps each part of an index that
//!   it writes, before publishing, and a scan serves only if no stamp is later than either state.
//!   Parts share stamps by hash, which can cost a miss but never a wrong hit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kinstore_core::AnyKey;
use kinstore_core::backend::{IndexRef, Rows, Scan, Stored, after};
use kinstore_core::manifest::Direction;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::LocalOptions;

const STAMPS: usize = 1 << 18;
/// Longer scans are parts of streams and counts, which seldom recur.
const SHORT_SCAN: usize = 128;
/// What the cache's own tables and the allocator add to an item.
const OVERHEAD: usize = 192;

pub(crate) struct Caches {
    entities: Cache<AnyKey, Cached<Stored>, BySize>,
    scans: Cache<Vec<u8>, Cached<Arc<Rows>>, BySize>,
    stamps: Box<[AtomicU64]>,
}

#[derive(Clone)]
struct Cached<T> {
    value: T,
    /// The state that it was read from.
    sequence: u64,
    size: usize,
}

#[derive(Clone)]
struct BySize;

impl<K, T> Weighter<K, Cached<T>> for BySize {
    fn weight(&self, _: &K, cached: &Cached<T>) -> u64 {
        (cached.size + OVERHEAD) as u64
    }
}

/// Identifies a scan that is worth caching.
pub(crate) struct ScanKey {
    bytes: SmallVec<[u8; 192]>,
    stamp: usize,
}

impl Caches {
    pub(crate) fn new(options: &LocalOptions) -> Self {
        let share = (options.cache_bytes - options.engine_cache()) / 2;
        Self {
            entities: Cache::with_weighter(share / 512 + 1, share as u64, BySize),
            scans: Cache::with_weighter(share / 4_096 + 1, share as u64, BySize),
            stamps: (0..STAMPS).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// The entity as of a state, if it has been the latest since then.
    #[inline]
    pub(crate) fn entity(&self, key: &AnyKey, sequence: u64) -> Option<Stored> {
        self.entities
            .get(key)
            .filter(|cached| cached.sequence <= sequence)
            .map(|cached| cached.value)
    }

    pub(crate) fn fill_entity(&self, key: &AnyKey, value: &Stored, sequence: u64) {
        let size = key.as_bytes().len() + value.as_bytes().len();
        self.entities.insert(key.clone(), Cached { value: value.clone(), sequence, size });
    }

    /// Says whether the entity was cached.
    pub(crate) fn evict_entity(&self, key: &AnyKey) -> bool {
        self.entities.remove(key).is_some()
    }

    pub(crate) fn scan(&self, key: &ScanKey, sequence: u64) -> Option<Arc<Rows>> {
        let cached = self.scans.get(&key.bytes[..])?;
        let written = self.stamps[key.stamp].load(Ordering::Acquire);
        (written <= sequence.min(cached.sequence)).then_some(cached.value)
    }

    pub(crate) fn fill_scan(&self, key: &ScanKey, rows: &Arc<Rows>, size: usize, sequence: u64) {
        if self.stamps[key.stamp].load(Ordering::Acquire) <= sequence {
            let size = size + key.bytes.len();
            self.scans.insert(key.bytes.to_vec(), Cached { value: rows.clone(), sequence, size });
        }
    }

    /// Retires the cached scans that could hold this entry.
    pub(crate) fn stamp(&self, index: IndexRef, entry: &[u8], sequence: u64) {
        for part in [&[][..], index.lead(entry).unwrap_or_default()] {
            self.stamps[stamp_of(index, part)].store(sequence, Ordering::Release);
        }
    }
}

impl ScanKey {
    pub(crate) fn of(scan: &Scan<'_>) -> Option<Self> {
        if scan.limit > SHORT_SCAN {
            return None;
        }
        let descending = scan.direction == Direction::Descending;
        let mut bytes = SmallVec::new();
        bytes.extend_from_slice(&scan.index.id.to_le_bytes());
        bytes.extend_from_slice(&[scan.limit as u8, descending.into(), scan.entities.into()]);
        bytes.extend_from_slice(&(scan.start.len() as u32).to_le_bytes());
        bytes.extend_from_slice(scan.start);
        bytes.extend_from_slice(scan.end);
        // A scan that keeps to one lead is affected only by writes there; any other, by all.
        let is_confined =
            |lead: &&[u8]| !descending && (scan.end.starts_with(lead) || *scan.end <= *after(lead));
        let part = scan.index.lead(scan.start).filter(is_confined).unwrap_or_default();
        Some(Self { bytes, stamp: stamp_of(scan.index, part) })
    }
}

fn stamp_of(index: IndexRef, part: &[u8]) -> usize {
    xxh3_64_with_seed(part, index.id.into()) as usize % STAMPS
}
