//! A buffered, seekable reader of the entries of one index that share a prefix.

use std::cmp::Ordering;

use super::Context;
use super::intervals::Intervals;
use crate::backend::{Row, Rows, Scan};
use crate::catalogue::IndexRef;
use crate::values::{Buffer, Direction, Result};

/// The most entries that one scan asks for.
pub(super) const MAX_BATCH: usize = 1_000;

/// Where a reader stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Head<T> {
    Ready(T),
    /// It must be filled before it can tell.
    NeedsFill,
    Done,
}

/// Its *suffixes* are entries without the prefix. It never reads outside its intervals, whatever
/// it is asked to seek: this is what makes an edited cursor harmless.
pub(super) struct Scanner {
    index: IndexRef,
    direction: Direction,
    prefix: Buffer,
    intervals: Intervals,
    /// The least suffix that has been neither buffered nor skipped.
    from: Buffer,
    buffer: Rows,
    /// Where in the buffer its row starts.
    at: usize,
    /// How often the buffer has had what was wanted next.
    buffer_hits: usize,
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
        self.row().map_or_else(|| self.past_buffer(), |row| Head::Ready(row.entry))
    }

    fn past_buffer<T>(&self) -> Head<T> {
        if self.intervals.first_ending_after(&self.from).is_some() {
            Head::NeedsFill
        } else {
            Head::Done
        }
    }

    /// Gives its row, and moves past it.
    #[inline]
    pub(super) fn take_if(&mut self, is_wanted: impl FnOnce(&Row<'_>) -> bool) -> Option<Row<'_>> {
        let row;
        (row, self.at) = self.buffer.at(self.at).filter(|(row, _)| is_wanted(row))?;
        Some(row)
    }

    /// Moves to the first suffix that is at least `target`, and never back, and compares the two.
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

    /// How many entries to read next if it does not leap. That doubles, so that rows which turn out
    /// to be duplicates or strays are not made up for one at a time.
    pub(super) fn sequential_batch_size(&self, least: usize) -> usize {
        least.max(1 << self.fills.min(10))
    }

    /// How many entries are worth reading next if it leaps. That grows while its leaps land inside
    /// its buffers, and otherwise is the `least`.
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
        let Some(interval) = self.intervals.first_ending_after(&self.from) else { return Ok(()) };
        let bounds =
            [&*self.prefix, (&self.from).max(&interval.start), &self.prefix, &interval.end];
        let bounds = bounds.concat();
        let (start, end) = bounds.split_at(bounds.len() - self.prefix.len() - interval.end.len());
        let limit = want.min(MAX_BATCH);
        let (index, direction, ancestor) =
            (self.index, self.direction, context.spec.ancestor.as_ref());
        let scan = Scan {
            index,
            direction,
            start,
            end,
            shared: self.prefix.len(),
            limit,
            ancestor,
            entities,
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
        (self.buffer, self.at, self.buffer_hits) = (buffer, Rows::FIRST, 0);
        self.fills = self.fills.saturating_add(1);
        Ok(())
    }
}
