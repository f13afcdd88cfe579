//! What a query has really read and returned, and which indexes a process's queries have read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::catalogue::IndexRef;
use crate::planning::Spec;

/// A branch of a plan, and one of its reads, by their numbers.
pub(crate) type ReadNumber = (usize, usize);

/// Where a query has found a count, a sum or an extreme.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Its own plan.
    Results,
    /// The totals of an aggregate.
    Totals,
    /// The first result of this other query, which has the same filters and another order.
    FirstOf(Arc<Spec>),
}

/// The counts of one query. Only its own task changes them, so they need no atomic addition.
#[derive(Default)]
pub(crate) struct Tally {
    entries: AtomicU64,
    gets: AtomicU64,
    results: AtomicU64,
    origins: Mutex<SmallVec<[Origin; 1]>>,
    /// How many entries each read has found. It is kept only for a query that is being analyzed.
    pub(crate) entries_by_read: Option<Mutex<BTreeMap<ReadNumber, u64>>>,
}

impl Tally {
    /// Index entries that scans have given or counted.
    pub(crate) fn entries(&self) -> u64 {
        self.entries.load(Relaxed)
    }

    /// Entities that were read by key, since they did not come with their entries.
    pub(crate) fn gets(&self) -> u64 {
        self.gets.load(Relaxed)
    }

    /// Results that were returned, counted or added up.
    pub(crate) fn results(&self) -> u64 {
        self.results.load(Relaxed)
    }

    /// Each origin that was added, once. If none was, the query has used its own plan.
    pub(crate) fn origins(&self) -> Vec<Origin> {
        let origins = self.origins.lock();
        if origins.is_empty() { vec![Origin::Results] } else { origins.to_vec() }
    }

    pub(crate) fn add_origin(&self, origin: Origin) {
        let mut origins = self.origins.lock();
        if !origins.contains(&origin) {
            origins.push(origin);
        }
    }

    #[inline]
    pub(super) fn add_entries(&self, read: ReadNumber, count: usize) {
        add(&self.entries, count as u64);
        if let Some(by_read) = &self.entries_by_read {
            *by_read.lock().entry(read).or_default() += count as u64;
        }
    }

    #[inline]
    pub(crate) fn add_gets(&self, count: usize) {
        add(&self.gets, count as u64);
    }

    #[inline]
    pub(crate) fn add_results(&self, count: u64) {
        add(&self.results, count);
    }
}

#[inline]
fn add(counter: &AtomicU64, count: u64) {
    counter.store(counter.load(Relaxed).saturating_add(count), Relaxed);
}

/// A bit for each index, by its id. Past 65,536 ids two can share one, and both then count as used.
pub(crate) struct UsedIndexes([AtomicU64; 1_024]);

impl Default for UsedIndexes {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; 1_024])
    }
}

impl UsedIndexes {
    #[inline]
    pub(crate) fn add(&self, index: IndexRef) {
        // Most calls only read, so that threads do not contend.
        if !self.contains(index) {
            let (word, bit) = self.place(index);
            word.fetch_or(bit, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn contains(&self, index: IndexRef) -> bool {
        let (word, bit) = self.place(index);
        word.load(Relaxed) & bit != 0
    }

    #[inline]
    fn place(&self, index: IndexRef) -> (&AtomicU64, u64) {
        (&self.0[index.id as usize / 64 % self.0.len()], 1 << (index.id % 64))
    }
}
