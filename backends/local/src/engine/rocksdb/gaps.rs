//! Ranges of keys that hold only deleted rows, so that scans can jump over them.
//!
//! RocksDB keeps a tombstone for each deleted row until a compaction drops it, and an iterator
//! steps over them one by one. Thousands gather at the head of a queue long before any compaction
//! runs.
//!
//! So the committer notes such *gaps*, and each snapshot has the gaps of its own moment. A gap
//! never holds a live row: a put cuts it in two. Forgetting one costs only time. A gap is found by
//! looking around a sample of the deleted keys, and from then on grows with each delete at one of
//! its ends.
//!
//! Deletes in a random order can leave a long run that no gap covers, and so can a restart. A scan
//! that meets one asks for a [purge](crate::engine::Engine::purge).

use std::ops::Range;
use std::sync::Arc;

use rocksdb::{DBRawIterator, ErrorKind, ReadOptions};
use xxhash_rust::xxh3::xxh3_64;

use super::family::Family;
use crate::engine::{END, Way};

/// A range is worth jumping over if an iterator would take more steps than this in it.
const WORTHWHILE_STEPS: u64 = 8;
/// One delete in this many is looked around, and in a large commit only about [`SAMPLES`] of them.
const SAMPLE_EVERY: usize = 8;
const SAMPLES: usize = 4;
/// The most steps that one look takes, besides those over its own commit's deletes. A longer run
/// of tombstones is left to compaction, so that no writer waits long.
const MOST_STEPS: u64 = 20_000;
const MOST_GAPS: usize = 1_024;

type Result<T> = std::result::Result<T, rocksdb::Error>;

/// The gaps of one column family. Cloning it is cheap.
#[derive(Clone, Default)]
pub(super) struct Gaps {
    /// In order, and none overlaps another.
    sorted: Arc<Vec<Arc<Gap>>>,
    commits: u64,
}

struct Gap {
    keys: Range<Vec<u8>>,
    /// The commit that last changed it. The gap that has been idle longest is forgotten first.
    changed_at: u64,
}

impl Gaps {
    /// The parts of a range that lie between the gaps, in the order of a scan.
    pub(super) fn stretches<'a>(
        &'a self,
        range: Range<&'a [u8]>,
        way: Way,
    ) -> impl Iterator<Item = Range<&'a [u8]>> {
        let gaps = &self.sorted[self.overlapping(&range)];
        let stretch = move |step: usize| {
            let number = if way == Way::Up { step } else { gaps.len() - step };
            let start = if number == 0 { range.start } else { &gaps[number - 1].keys.end };
            let end = gaps.get(number).map_or(range.end, |gap| &gap.keys.start);
            start..end
        };
        (0..=gaps.len()).map(stretch).filter(|stretch| stretch.start < stretch.end)
    }

    /// Takes in a commit that has just been written. After an error the gaps must not be used.
    pub(super) fn update(
        &mut self,
        family: Family<'_>,
        puts: &[&[u8]],
        deletes: &[&[u8]],
    ) -> Result<()> {
        self.commits += 1;
        self.cut_at(family, puts)?;

        let sample_every = SAMPLE_EVERY.max(deletes.len() / SAMPLES) as u64;
        // A deleted row takes two steps: its tombstone, and the value under that.
        let most_steps = MOST_STEPS + 2 * deletes.len() as u64;
        for key in deletes {
            if self.holding(key).is_some() {
                continue;
            }
            if self.borders(key) || xxh3_64(key).is_multiple_of(sample_every) {
                match self.look_around(family, key, most_steps) {
                    Err(error) if error.kind() == ErrorKind::Incomplete => break,
                    outcome => outcome?,
                }
            }
        }
        while self.sorted.len() > MOST_GAPS {
            let idlest = (0..self.sorted.len()).min_by_key(|at| self.sorted[*at].changed_at);
            Arc::make_mut(&mut self.sorted).remove(idlest.unwrap_or_default());
        }
        Ok(())
    }

    /// Takes these live keys out of the gaps, and keeps the pieces that are still worthwhile.
    fn cut_at(&mut self, family: Family<'_>, keys: &[&[u8]]) -> Result<()> {
        let mut probe = None;
        let mut keys = keys.iter().copied().peekable();
        while let Some(key) = keys.peek() {
            let Some(at) = self.holding(key) else {
                keys.next();
                continue;
            };
            let probe = probe.get_or_insert_with(|| Probe::new(family));
            // A probe stops at the next live row. So the gap is cut at all of its keys together, or
            // else the second key would make all that follows the first look like a short piece.
            let Range { mut start, end } = self.sorted[at].keys.clone();
            let mut pieces = Vec::new();
            while let Some(key) = keys.next_if(|key| *start <= **key && **key < *end) {
                if *start < *key && probe.is_worthwhile(&start)? {
                    pieces.push(start..key.to_vec());
                }
                start = successor(key);
            }
            if start < end && probe.is_worthwhile(&start)? {
                pieces.push(start..end);
            }
            self.replace(at..at + 1, pieces);
        }
        Ok(())
    }

    /// Makes one gap of all that lies between the live rows on either side of a deleted key.
    fn look_around(&mut self, family: Family<'_>, key: &[u8], most_steps: u64) -> Result<()> {
        let next = self.first_live(family, key..END, Way::Up, most_steps)?;
        let end = next.unwrap_or_else(|| END.to_vec());
        if end == key {
            // The same commit put it back.
            return Ok(());
        }
        let first_key: &[u8] = &[];
        let previous = self.first_live(family, first_key..key, Way::Down, most_steps)?;
        let start = previous.as_deref().map(successor).unwrap_or_default();
        let absorbed = self.overlapping(&(&*start..&*end));
        if !absorbed.is_empty() || Probe::new(family).is_worthwhile(&start)? {
            self.replace(absorbed, vec![start..end]);
        }
        Ok(())
    }

    fn first_live(
        &self,
        family: Family<'_>,
        range: Range<&[u8]>,
        way: Way,
        most_steps: u64,
    ) -> Result<Option<Vec<u8>>> {
        for stretch in self.stretches(range, way) {
            let mut options = ReadOptions::default();
            options.set_max_skippable_internal_keys(most_steps);
            let rows = family.start_scan(stretch, way, options);
            rows.status()?;
            if let Some(key) = rows.key() {
                return Ok(Some(key.to_vec()));
            }
        }
        Ok(None)
    }

    fn replace(&mut self, old: Range<usize>, new: Vec<Range<Vec<u8>>>) {
        let changed_at = self.commits;
        let gaps = new.into_iter().map(|keys| Arc::new(Gap { keys, changed_at }));
        Arc::make_mut(&mut self.sorted).splice(old, gaps);
    }

    /// Where the gaps that overlap a range are in the list.
    fn overlapping(&self, range: &Range<&[u8]>) -> Range<usize> {
        let first = self.sorted.partition_point(|gap| *gap.keys.end <= *range.start);
        let count = self.sorted[first..].partition_point(|gap| *gap.keys.start < *range.end);
        first..first + count
    }

    fn holding(&self, key: &[u8]) -> Option<usize> {
        let at = self.sorted.partition_point(|gap| *gap.keys.end <= *key);
        let gap = self.sorted.get(at)?;
        (*gap.keys.start <= *key).then_some(at)
    }

    /// Whether a gap ends at this key, or starts just after it.
    fn borders(&self, key: &[u8]) -> bool {
        let at = self.sorted.partition_point(|gap| *gap.keys.end < *key);
        let Some(gap) = self.sorted.get(at) else { return false };
        gap.keys.end == key || gap.keys.start.strip_suffix(&[0]) == Some(key)
    }
}

/// An iterator that gives up after [`WORTHWHILE_STEPS`].
struct Probe<'a>(DBRawIterator<'a>);

impl<'a> Probe<'a> {
    fn new(family: Family<'a>) -> Self {
        let mut options = ReadOptions::default();
        options.set_max_skippable_internal_keys(WORTHWHILE_STEPS);
        Self(family.db.raw_iterator_cf_opt(family.handle, options))
    }

    /// Whether the next live row is many steps from here.
    fn is_worthwhile(&mut self, start: &[u8]) -> Result<bool> {
        // Between the rows of a bulk load, a step is much cheaper than a seek.
        let is_just_before = self.0.key().is_some_and(|key| start.strip_suffix(&[0]) == Some(key));
        if is_just_before {
            self.0.next();
        } else {
            self.0.seek(start);
        }
        match self.0.status() {
            Ok(()) => Ok(false),
            Err(error) if error.kind() == ErrorKind::Incomplete => Ok(true),
            Err(error) => Err(error),
        }
    }
}

/// The least key that is greater.
fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
