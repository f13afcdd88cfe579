//! A buffered, seekable reader of the entries of one index that share a prefix.

use std::sync::Arc;

use super::Context;
use super::intervals::Intervals;
use crate::backend::{IndexRef, Row, Rows, Scan};
use crate::codec::Buffer;
use crate::error::{Error, Result};
use crate::manifest::Direction;

/// The most entries that one scan asks for.
pub(super) const MAX_BATCH: usize = 1_000;

/// Where a reader stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Head<T> {
    Ready(T),
    /// It must be filled before it can tell.
    Hungry,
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
    buffer: Option<Arc<Rows>>,
    at: usize,
    /// Grows while buffers are used up, and falls back when a seek wastes one.
    stride: usize,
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
            buffer: None,
            at: 0,
            stride: 1,
        }
    }

    fn buffered(&self) -> &[Row] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer.rows[self.at..])
    }

    #[inline]
    pub(super) fn row(&self) -> Option<&Row> {
        self.buffered().first()
    }

    pub(super) fn prefix_length(&self) -> usize {
        self.prefix.len()
    }

    #[inline]
    pub(super) fn head(&self) -> Head<&[u8]> {
        match self.row() {
            Some(row) => Head::Ready(&row.entry[self.prefix.len()..]),
            None if self.intervals.first_ending_after(&self.from).is_some() => Head::Hungry,
            None => Head::Done,
        }
    }

    #[inline]
    pub(super) fn advance(&mut self) {
        self.at += usize::from(self.row().is_some());
    }

    /// Moves to the first suffix that is at least `target`, and never back.
    pub(super) fn seek(&mut self, target: &[u8]) {
        let prefix = self.prefix.len();
        let skipped = self.buffered().partition_point(|row| row.entry[prefix..] < *target);
        self.at += skipped;
        if *self.from < *target {
            self.from = Buffer::from_slice(target);
            self.stride = if skipped > 0 { 1 } else { self.stride.div_ceil(2) };
        }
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
        let limit = want.max(self.stride).min(MAX_BATCH);
        let (index, direction, ancestor) =
            (self.index, self.direction, context.spec.ancestor.as_ref());
        let scan = Scan { index, direction, start, end, limit, ancestor, entities };
        let buffer = context.view.scan(scan).await?;
        if !buffer.rows.iter().all(|row| row.entry.len() > self.prefix.len()) {
            return Err(Error::corrupt("an index entry"));
        }
        self.from = match buffer.rows.last() {
            Some(last) if buffer.more => {
                let mut from = Buffer::from_slice(&last.entry[self.prefix.len()..]);
                from.push(0);
                from
            }
            _ => Buffer::from_slice(&interval.end),
        };
        (self.buffer, self.at) = (Some(buffer), 0);
        self.stride = (self.stride * 2).min(MAX_BATCH);
        Ok(())
    }
}
