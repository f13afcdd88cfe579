//! A buffered, seekable reader of the entries of one index that share a prefix.

use std::cmp::Ordering;

use super::Context;
use super::intervals::Intervals;
use crate::backend::{Row, Rows, Scan};
use crate::catalogue::IndexRef;
use crate::values::{Buffer, Direction, Result};

/// The most entries that one scan asks for.
pub(super) const MAX_BATCH: usize = 1_000;
/// The same, when they are only counted.
const MAX_COUNTED: usize = 8_000;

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
    index: IndexRef,
    direction: Direction,
    prefix: Buffer,
    intervals: Intervals,
    /// The least suffix that has been neither buffered nor skipped.
    from: Buffer,
    buffer: Rows,
    /// Where in the buffer the current row starts.
    at: usize,
    /// How many seeks have landed inside the current buffer.
    buffer_hits: usize,
    /// How many times the buffer has been filled.
    fills: u32,
}

impl Scanner {
    pub(super) fn new(
        index: IndexRef,
        direction: Direction,
        prefix: Buffer,
        intervals: Intervals,
    ) -> Self {
        Self {
            index,
            direction,
            prefix,
            intervals,
            from: Buffer::new(),
            buffer: Rows::default(),
            at: Rows::FIRST,
            buffer_hits: 0,
            fills: 0,
        }
    }

    #[inline]
    pub(super) fn row(&self) -> Option<Row<'_>> {
        Some(self.buffer.at(self.at)?.0)
    }

    #[inline]
    pub(super) fn head(&self) -> Head<&[u8]> {
        match self.row() {
            Some(row) => Head::Ready(row.entry),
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

    /// Reads at least `want` more entries, if the current interval has them.
    pub(super) async fn fill(
        &mut self,
        context: &Context,
        want: usize,
        entities: bool,
    ) -> Result<()> {
        let wanted = if entities { Wanted::Entities } else { Wanted::Entries };
        self.read(context, want.min(MAX_BATCH), wanted).await
    }

    /// Moves past some entries, up to `most`, and says how many. The buffer must be used up.
    pub(super) async fn skip(&mut self, context: &Context, most: usize) -> Result<usize> {
        self.read(context, most.min(MAX_COUNTED), Wanted::Count).await?;
        Ok(std::mem::take(&mut self.buffer).found())
    }

    async fn read(&mut self, context: &Context, limit: usize, wanted: Wanted) -> Result<()> {
        let Some(interval) = self.intervals.first_ending_after(&self.from) else { return Ok(()) };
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
        let buffer = context.deadline.read(context.view.scan(scan)).await?;
        self.from = match buffer.last_before_more() {
            Some(last) => {
                let mut from = Buffer::from_slice(last.entry);
                from.push(0);
                from
            }
            None => Buffer::from_slice(&interval.end),
        };
        self.buffer = buffer;
        self.at = Rows::FIRST;
        self.buffer_hits = 0;
        self.fills = self.fills.saturating_add(1);
        Ok(())
    }
}
