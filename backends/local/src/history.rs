//! What a transaction has read, and the recent commits that may conflict with that.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use kinstore_core::backend::{Catalogue, EntryParts, Rows, Scan};
use kinstore_core::manifest::Direction;
use kinstore_core::{AnyKey, Error, ErrorKind, Result};

use crate::engine::Batch;
use crate::rows::split_key;

/// The most bytes of recent commits' rows that are kept. Of older commits only the keys are.
const KEPT_BYTES: usize = if cfg!(test) { 1 << 10 } else { 16 << 20 };

/// What a transaction has read. It can commit only if none of this has been written since.
#[derive(Default)]
pub(crate) struct Reads {
    /// The sequence number of the state that it read.
    pub(crate) sequence: u64,
    pub(crate) keys: HashSet<AnyKey>,
    pub(crate) ancestors: HashSet<AnyKey>,
    /// `None` unless it has run a query without an ancestor.
    pub(crate) ranges: Option<Ranges>,
    /// See [`Published::transactions`](crate::state::Published::transactions).
    pub(crate) _pin: Arc<()>,
}

/// What queries without an ancestor have scanned.
pub(crate) struct Ranges {
    /// The catalogue that the queries were planned with.
    catalogue: Arc<Catalogue>,
    /// The kind of each query. `None` is a query of every kind.
    kinds: HashSet<Option<String>>,
    by_index: HashMap<u32, Vec<Scanned>>,
}

struct Scanned {
    direction: Direction,
    entries: Range<Vec<u8>>,
}

impl Ranges {
    pub(crate) fn new(catalogue: Arc<Catalogue>) -> Self {
        Self { catalogue, kinds: HashSet::default(), by_index: HashMap::default() }
    }

    pub(crate) fn add_kind(&mut self, kind: Option<&str>) {
        self.kinds.insert(kind.map(str::to_owned));
    }

    pub(crate) fn add(&mut self, scan: &Scan<'_>, rows: &Rows) {
        let entries = scan.covered(rows);
        let of_index = self.by_index.entry(scan.index.id).or_default();
        match of_index.last_mut() {
            Some(last) if last.direction == scan.direction && last.entries.end == entries.start => {
                last.entries.end = entries.end;
            }
            _ => of_index.push(Scanned { direction: scan.direction, entries }),
        }
    }

    /// Whether a batch writes a row in one of the ranges, or in one of the `new_indexes`.
    fn are_written_by(&self, batch: &Batch, new_indexes: &HashSet<u32>) -> bool {
        batch.iter().any(|(_, key, _)| {
            let (id, entry) = split_key(key);
            let mut of_index = self.by_index.get(&id).into_iter().flatten();
            new_indexes.contains(&id) || of_index.any(|scanned| scanned.contains(entry))
        })
    }

    /// Whether any of these entities is of a kind that has been scanned.
    fn may_be_written_by(&self, keys: &[AnyKey]) -> bool {
        let indexes = self.by_index.keys().filter_map(|id| self.catalogue.index(*id));
        let kinds: HashSet<_> = indexes.map(|(kind, _)| kind).collect();
        keys.iter().any(|key| kinds.contains(&*key.kind()))
    }
}

impl Scanned {
    fn contains(&self, entry: &[u8]) -> bool {
        let Range { start, end } = &self.entries;
        if self.direction == Direction::Ascending {
            return **start <= *entry && *entry < **end;
        }
        let parts = EntryParts::new(entry, Direction::Ascending);
        parts.mirrored().ge(start.iter().copied()) && parts.mirrored().lt(end.iter().copied())
    }
}

/// Recent commits, oldest first. Each is kept while a transaction that began before it is open.
#[derive(Default)]
pub(crate) struct History {
    commits: VecDeque<Commit>,
    /// The rows of the newest commits, oldest first.
    batches: VecDeque<Batch>,
    batch_bytes: usize,
}

pub(crate) struct Commit {
    pub(crate) sequence: u64,
    pub(crate) keys: Vec<AnyKey>,
    /// The transactions that read the state just before it.
    pub(crate) readers: Weak<()>,
}

impl History {
    /// Adds a commit, and forgets those that no transaction can conflict with.
    pub(crate) fn push(&mut self, commit: Commit, batch: Batch) {
        self.commits.push_back(commit);
        self.batch_bytes += batch.size();
        self.batches.push_back(batch);
        while self.commits.front().is_some_and(|oldest| oldest.readers.strong_count() == 0) {
            self.commits.pop_front();
        }
        while self.batches.len() > self.commits.len() || self.batch_bytes > KEPT_BYTES {
            let Some(oldest) = self.batches.pop_front() else { break };
            self.batch_bytes -= oldest.size();
        }
    }

    /// Fails if a commit since the transaction began, or else one of the `uncommitted` writes, is
    /// of an entity that it has read by key or under an ancestor.
    pub(crate) fn check_keys<'a>(
        &'a self,
        reads: &Reads,
        uncommitted: impl Iterator<Item = &'a AnyKey>,
    ) -> Result<()> {
        let was_read = |key: &&AnyKey| {
            reads.keys.contains(*key)
                || reads.ancestors.iter().any(|ancestor| key.is_under(ancestor))
        };
        let committed = self.since(reads).flat_map(|commit| &commit.keys);
        match uncommitted.chain(committed).find(was_read) {
            Some(key) => {
                Err(Error::new(ErrorKind::Conflict, "it was written during the transaction")
                    .with_key(key))
            }
            None => Ok(()),
        }
    }

    /// Fails if a commit since the transaction began, or the `uncommitted` batch, writes in a range
    /// that it has scanned. `catalogue` is as that batch leaves it.
    pub(crate) fn check_ranges(
        &self,
        reads: &Reads,
        uncommitted: &Batch,
        catalogue: &Catalogue,
    ) -> Result<()> {
        let Some(ranges) = &reads.ranges else { return Ok(()) };
        let mut new_indexes = HashSet::default();
        if catalogue.epoch() != ranges.catalogue.epoch() {
            for kind in &ranges.kinds {
                let gained = catalogue.indexes_since(&ranges.catalogue, kind.as_deref());
                new_indexes.extend(gained.map(|index| index.id));
            }
        }
        if catalogue.has_dropped_since(&ranges.catalogue)
            || ranges.are_written_by(uncommitted, &new_indexes)
            || self.has_written_in(ranges, &new_indexes, reads)
        {
            let message = "what a query read was written during the transaction";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }

    /// Whether a commit since the transaction began may have written in its ranges or the
    /// `new_indexes`.
    fn has_written_in(&self, ranges: &Ranges, new_indexes: &HashSet<u32>, reads: &Reads) -> bool {
        let mut batches = self.batches.iter().rev();
        for commit in self.since(reads) {
            let has_written = match batches.next() {
                Some(batch) => ranges.are_written_by(batch, new_indexes),
                // The commit's rows are no longer kept, so only its keys can tell.
                None => !new_indexes.is_empty() || ranges.may_be_written_by(&commit.keys),
            };
            if has_written {
                return true;
            }
        }
        false
    }

    /// The commits since a transaction began, newest first.
    fn since(&self, reads: &Reads) -> impl Iterator<Item = &Commit> + use<'_> {
        let began = reads.sequence;
        self.commits.iter().rev().take_while(move |commit| commit.sequence > began)
    }
}
