//! How many entries some ranges of the indexes have. A long count adds up those that lie within its
//! own range, and reads only the rest.
//!
//! A count notes each *segment* of about [`SEGMENT_ROWS`] entries that it reads. Before the
//! committer publishes a state, it removes the segments that it has written in. So a segment is
//! right for the state that it was read from, and for every later state as long as it is here.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use kinstore_core::Result;
use kinstore_core::backend::{Row, Rows, Scan};
use parking_lot::Mutex;

use crate::engine::{Snapshot, Way};
use crate::rows::{self, row_key};

const SEGMENT_ROWS: usize = 1_000;
/// A segment takes in a shorter stretch before it, until it has this many.
const MOST_SEGMENT_ROWS: usize = 2 * SEGMENT_ROWS;
/// The most that one step of a count adds: a stretch that it reads, and the segment after that.
const STEP_ROWS: usize = SEGMENT_ROWS + MOST_SEGMENT_ROWS;

pub(crate) struct Counts {
    segments: Mutex<Segments>,
    /// The segments are all forgotten once they take more than this.
    most_bytes: usize,
}

#[derive(Default)]
struct Segments {
    /// By their `start`. None overlaps another.
    by_start: BTreeMap<Vec<u8>, Segment>,
    bytes: usize,
}

#[derive(Clone)]
struct Segment {
    /// The least row key that it covers.
    start: Vec<u8>,
    /// The key of its last row.
    last: Vec<u8>,
    rows: usize,
    /// The sequence number of the state that it was read from.
    since: u64,
}

impl Counts {
    pub(crate) fn new(most_bytes: usize) -> Self {
        Self { segments: Mutex::default(), most_bytes }
    }

    /// Whether [`count`](Self::count) can serve a scan.
    pub(crate) fn serves(scan: &Scan<'_>) -> bool {
        scan.is_count && scan.limit >= STEP_ROWS
    }

    /// Counts the first entries of an ascending scan, in the state with this sequence number.
    /// `is_current` says whether no later commit has begun to write in the scan's range.
    pub(crate) fn count(
        &self,
        snapshot: &dyn Snapshot,
        sequence: u64,
        scan: &Scan<'_>,
        is_current: impl Fn() -> bool,
    ) -> Result<Rows> {
        let prefix = row_key(scan.index.id, &[]);
        let end = row_key(scan.index.id, scan.end);
        let mut start = row_key(scan.index.id, scan.start).to_vec();
        let mut count = 0;
        let mut rows = Rows::default();
        loop {
            let next = self.segments.lock().first_within(&start, &end, sequence);
            let unknown_end = next.as_ref().map_or(&*end, |next| &next.start);
            let unknown = Scan {
                start: &start[prefix.len()..],
                end: &unknown_end[prefix.len()..],
                shared: 0,
                limit: SEGMENT_ROWS,
                ..*scan
            };
            let read = rows::read(snapshot, &unknown, Way::Up)?;
            let (last, rows_in_next) = match (read.last_before_more(), next) {
                (Some(last), _) => ([&prefix, last.entry].concat(), 0),
                (None, Some(next)) => (next.last, next.rows),
                (None, None) => {
                    rows.set_skipped(count + read.found());
                    return Ok(rows);
                }
            };
            let segment =
                Segment { start, last, rows: read.found() + rows_in_next, since: sequence };
            count += segment.rows;
            if read.found() > 0 && segment.rows <= MOST_SEGMENT_ROWS {
                self.note(&segment, &is_current);
            }
            if count + STEP_ROWS > scan.limit {
                let entry = segment.last.get(prefix.len() + scan.shared..).unwrap_or_default();
                rows.push(Row { entry, stored: None });
                rows.set_skipped(count - 1);
                rows.set_more(true);
                return Ok(rows);
            }
            start = segment.last;
            start.push(0);
        }
    }

    /// Adds a segment in place of those inside it, unless it starts within another.
    fn note(&self, segment: &Segment, is_current: impl Fn() -> bool) {
        let mut segments = self.segments.lock();
        // A commit that begins after this check removes the segment, once it gets the lock.
        if !is_current() || segments.holding(&segment.start).is_some() {
            return;
        }
        while let Some(inner) =
            segments.last_up_to(&segment.last).filter(|inner| inner.start > segment.start)
        {
            let start = inner.start.clone();
            segments.remove(&start);
        }
        segments.bytes += segment.bytes();
        segments.by_start.insert(segment.start.clone(), segment.clone());
        if segments.bytes > self.most_bytes {
            *segments = Segments::default();
        }
    }

    /// Removes the segments that hold any of these row keys.
    pub(crate) fn forget<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let mut segments = self.segments.lock();
        if segments.by_start.is_empty() {
            return;
        }
        for key in keys {
            if let Some(start) = segments.holding(key).map(|segment| segment.start.clone()) {
                segments.remove(&start);
            }
        }
    }
}

impl Segments {
    /// The first segment from `start` on, if it lies before `end` and is right for this state.
    fn first_within(&self, start: &[u8], end: &[u8], sequence: u64) -> Option<Segment> {
        let (_, first) = self.by_start.range::<[u8], _>((Included(start), Unbounded)).next()?;
        (*first.last < *end && first.since <= sequence).then(|| first.clone())
    }

    /// The last segment that starts no later than this key.
    fn last_up_to(&self, key: &[u8]) -> Option<&Segment> {
        let (_, last) = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        Some(last)
    }

    fn holding(&self, key: &[u8]) -> Option<&Segment> {
        self.last_up_to(key).filter(|segment| *key <= *segment.last)
    }

    fn remove(&mut self, start: &[u8]) {
        if let Some(segment) = self.by_start.remove(start) {
            self.bytes -= segment.bytes();
        }
    }
}

impl Segment {
    /// About how much memory it takes in the map.
    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + 2 * self.start.len() + self.last.len()
    }
}
