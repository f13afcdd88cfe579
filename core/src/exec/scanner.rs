//! A buffered, seekable reader of the entries of one index that share a prefix.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::Context;
use super::intervals::Intervals;
use super::tally::ReadNumber;
use crate::backend::{Row, Rows, Scan};
use crate::catalogue::IndexRef;
use crate::values::{Buffer, Direction, Result};

/// The most entries that one scan asks for.
pub(super) const MAX_BATCH: usize = 1_000;
/// The most entries that one scan counts.
const MAX_COUNTED: usize = 8_000;
/// The most scans that are asked for at once.
pub(super) const MAX_PARALLEL: usize = 100;

/// What a scanner or a join has next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Head<T> {
    Ready(T),
    /// The buffer is used up, and the index may have more.
    NeedsFill,
    Done,
}

/// What a scan is to bring.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Count,
    Entries,
    Entities,
}

/// Reads *suffixes*: index entries without the prefix that they share.
///
/// It never reads outside its intervals, whatever it is asked to seek. This is what makes an edited
/// cursor harmless.
pub(super) struct Scanner {
    read: ReadNumber,
    index: IndexRef,
    direction: Direction,
    prefix: Buffer,
    intervals: Arc<Intervals>,
    /// The least suffix that has been neither buffered nor skipped.
    from: Buffer,
    buffer: Rows,
    /// Where in the buffer the current row starts.
    at: usize,
    /// How many seeks have landed inside the current buffer.
    buffer_hits: usize,
    /// How many times the buffer has been filled.
    fills: u32,
    /// How many intervals in a row have ended within one fill. The next fill reads that many at
    /// once, so the many short intervals of a `NOT IN` take few round trips.
    short_intervals: usize,
}

impl Scanner {
    pub(super) fn new(
        read: ReadNumber,
        index: IndexRef,
        direction: Direction,
        prefix: Buffer,
        intervals: Arc<Intervals>,
    ) -> Self {
        Self {
            read,
            index,
            direction,
            prefix,
            intervals,
            from: Buffer::new(),
            buffer: Rows::default(),
            at: Rows::FIRST,
            buffer_hits: 0,
            fills: 0,
            short_intervals: 0,
        }
    }

    #[inline]
    pub(super) fn head(&self) -> Head<&[u8]> {
        match self.buffer.at(self.at) {
            Some((row, _)) => Head::Ready(row.entry),
            None => self.past_buffer(),
        }
    }

    fn past_buffer<T>(&self) -> Head<T> {
        if self.intervals.first_ending_after(&self.from).is_some() {
            Head::NeedsFill
        } else {
            Head::Done
        }
    }

    /// Returns the current row and moves past it, if there is one and it is wanted.
    #[inline]
    pub(super) fn take_if(&mut self, is_wanted: impl FnOnce(&Row<'_>) -> bool) -> Option<Row<'_>> {
        let (row, next) = self.buffer.at(self.at)?;
        if !is_wanted(&row) {
            return None;
        }
        self.at = next;
        Some(row)
    }

    /// Moves forward to the first suffix that is at least `target`, and says how that suffix
    /// compares with `target`. It never moves back.
    #[inline]
    pub(super) fn seek(&mut self, target: &[u8]) -> Head<Ordering> {
        while let Some((row, next)) = self.buffer.at(self.at) {
            match row.entry.cmp(target) {
                Ordering::Less => self.at = next,
                order => {
                    self.buffer_hits += 1;
                    return Head::Ready(order);
                }
            }
        }
        if *self.from < *target {
            self.from = Buffer::from_slice(target);
        }
        self.past_buffer()
    }

    /// How many entries to read next when every row is taken in turn. The size doubles with each
    /// fill, so that rows dropped as duplicates or strays are not replaced one scan at a time.
    pub(super) fn sequential_batch_size(&self, least: usize) -> usize {
        least.max(1 << self.fills.min(10))
    }

    /// How many entries to read next when seeks skip rows. The size grows if enough seeks landed
    /// inside the last buffer, and otherwise falls back to `least`.
    pub(super) fn seeking_batch_size(&self, least: usize) -> usize {
        let buffered = self.buffer.len();
        if self.buffer_hits > 1 + buffered / 32 { least.max(buffered * 4) } else { least }
    }

    /// Reads more entries: about `want`, if the current interval has them.
    pub(super) async fn fill(
        &mut self,
        context: &Context<'_>,
        want: usize,
        entities: bool,
    ) -> Result<()> {
        let wanted = if entities { Wanted::Entities } else { Wanted::Entries };
        self.read(context, want.min(MAX_BATCH), wanted).await
    }

    /// Moves past some entries, up to `most`, and says how many. The buffer must be used up.
    pub(super) async fn skip(&mut self, context: &Context<'_>, most: usize) -> Result<usize> {
        self.read(context, most.min(MAX_COUNTED), Wanted::Count).await?;
        // A read of several intervals may bring more than was asked for. Those rows stay in the
        // buffer.
        if self.buffer.found() > most {
            return Ok(0);
        }
        Ok(std::mem::take(&mut self.buffer).found())
    }

    async fn read(&mut self, context: &Context<'_>, limit: usize, wanted: Wanted) -> Result<()> {
        let ahead = self.intervals.ending_after(&self.from);
        let at_once = ahead.len().min(self.short_intervals.clamp(1, MAX_PARALLEL));
        let (rows, ended) = match &ahead[..at_once] {
            [] => return Ok(()),
            [interval] => {
                let rows = self.scan(context, interval, limit, wanted).await?;
                let ended = usize::from(!rows.has_more());
                (rows, ended)
            }
            several => Box::pin(self.scan_several(context, several, limit)).await?,
        };
        if let Some(last) = rows.last_before_more() {
            self.from = Buffer::from_slice(last.entry);
            self.from.push(0);
            self.short_intervals = ended;
        } else {
            self.from = Buffer::from_slice(&ahead[at_once - 1].end);
            self.short_intervals += ended;
        }
        self.buffer = rows;
        self.at = Rows::FIRST;
        self.buffer_hits = 0;
        self.fills = self.fills.saturating_add(1);
        Ok(())
    }

    /// The rows of some intervals, up to the first that has more than its share of `limit`, and
    /// how many intervals ended before that one.
    async fn scan_several(
        &self,
        context: &Context<'_>,
        intervals: &[Range<Buffer>],
        limit: usize,
    ) -> Result<(Rows, usize)> {
        // One row over its share shows that an interval has ended.
        let share = limit.div_ceil(intervals.len()) + 1;
        let mut scans = Vec::with_capacity(intervals.len());
        for interval in intervals {
            scans.push(self.scan(context, interval, share, Wanted::Entries));
        }
        let mut all = Rows::default();
        for (ended, rows) in try_join_all(scans).await?.into_iter().enumerate() {
            for row in rows.iter() {
                all.push(row);
            }
            if rows.has_more() {
                all.set_more(true);
                return Ok((all, ended));
            }
        }
        Ok((all, intervals.len()))
    }

    async fn scan(
        &self,
        context: &Context<'_>,
        interval: &Range<Buffer>,
        limit: usize,
        wanted: Wanted,
    ) -> Result<Rows> {
        // Both bounds share one allocation.
        let first_suffix = (&self.from).max(&interval.start);
        let bounds = [&*self.prefix, first_suffix, &self.prefix, &interval.end].concat();
        let (start, end) = bounds.split_at(self.prefix.len() + first_suffix.len());
        let scan = Scan {
            index: self.index,
            direction: self.direction,
            start,
            end,
            shared: self.prefix.len(),
            limit,
            ancestor: context.spec.ancestor.as_ref(),
            entities: wanted == Wanted::Entities,
            is_count: wanted == Wanted::Count,
        };
        let rows = context.deadline.read(context.view.scan(scan)).await?;
        context.tally.add_entries(self.read, rows.found());
        Ok(rows)
    }
}
