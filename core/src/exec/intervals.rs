//! The inequalities of a branch, as ranges of bytes.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::planning::{Comparison, Test};
use crate::values::{Buffer, Direction, Literal, Result, Type, ordered};

/// Disjoint ranges, in order.
#[derive(Debug)]
pub(super) struct Intervals(SmallVec<[Range<Buffer>; 1]>);

/// How the tested value is encoded at the start of a suffix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// As a column. If the property is `declared`, a comparison matches only values of the
    /// operand's type.
    Column { direction: Direction, declared: bool },
    /// As a bare key, with nothing after it.
    Key,
}

/// The intervals that have been worked out for a query. Its branches often have the same tests, and
/// one test may have a thousand values.
#[derive(Default)]
pub(super) struct SharedIntervals<'q>(SmallVec<[Known<'q>; 1]>);

struct Known<'q> {
    tests: SmallVec<[&'q Test; 2]>,
    layout: Layout,
    intervals: Arc<Intervals>,
}

impl<'q> SharedIntervals<'q> {
    /// What passes every test, among the bytes that start with `prefix`. One layout must always
    /// come with the same prefix.
    pub(super) fn get(
        &mut self,
        prefix: &[u8],
        tests: impl Iterator<Item = &'q Test>,
        layout: Layout,
    ) -> Result<Arc<Intervals>> {
        let tests: SmallVec<[_; 2]> = tests.collect();
        let address = |test: &&Test| std::ptr::from_ref(*test);
        let is_same = |known: &&Known<'_>| {
            known.layout == layout && known.tests.iter().map(address).eq(tests.iter().map(address))
        };
        if let Some(known) = self.0.iter().find(is_same) {
            return Ok(known.intervals.clone());
        }
        let mut intervals = Intervals::with_prefix(prefix);
        for test in &tests {
            intervals = intervals.intersect(&Intervals::of(test, layout)?);
        }
        let intervals = Arc::new(intervals);
        self.0.push(Known { tests, layout, intervals: intervals.clone() });
        Ok(intervals)
    }
}

impl Intervals {
    /// The bytes that start with `prefix`.
    fn with_prefix(prefix: &[u8]) -> Self {
        Self(smallvec![Buffer::from_slice(prefix)..ordered::after(prefix)])
    }

    pub(super) fn contains(&self, bytes: &[u8]) -> bool {
        self.first_ending_after(bytes).is_some_and(|range| *range.start <= *bytes)
    }

    pub(super) fn first_ending_after(&self, bytes: &[u8]) -> Option<&Range<Buffer>> {
        self.ending_after(bytes).first()
    }

    pub(super) fn ending_after(&self, bytes: &[u8]) -> &[Range<Buffer>] {
        &self.0[self.0.partition_point(|range| *range.end <= *bytes)..]
    }

    /// The bytes that pass one test.
    fn of(test: &Test, layout: Layout) -> Result<Self> {
        match test {
            Test::In(values) => Ok(Self(layout.ranges_of(values)?.into())),
            Test::NotIn(values) => Ok(Self::outside(layout.ranges_of(values)?)),
            Test::StartsWith(text) => {
                let prefix = ordered::encode_prefix(text.get().payload(), layout.direction());
                Ok(Self::with_prefix(&prefix))
            }
            Test::Compare(comparison, value) => Self::of_comparison(*comparison, value, layout),
        }
    }

    /// The gaps before, between and after ranges that are disjoint and in order.
    fn outside(excluded: Vec<Range<Buffer>>) -> Self {
        let mut gaps = SmallVec::with_capacity(excluded.len() + 1);
        let mut start = Buffer::new();
        for range in excluded {
            gaps.push(start..range.start);
            start = range.end;
        }
        gaps.push(start..ordered::after(&[]));
        Self(gaps)
    }

    fn of_comparison(comparison: Comparison, value: &Literal, layout: Layout) -> Result<Self> {
        let equal = layout.range_of(value)?;
        let is_declared = matches!(layout, Layout::Column { declared: true, .. });
        let keeps_to_type = is_declared && value.get().ty() != Type::Null;
        // The first byte of a value is its type.
        let type_prefix = if keeps_to_type { &equal.start[..1] } else { &[] };
        let all = Buffer::from_slice(type_prefix)..ordered::after(type_prefix);

        let wants_greater = matches!(comparison, Comparison::Greater | Comparison::AtLeast);
        let wants_later_bytes = wants_greater == (layout.direction() == Direction::Ascending);
        let is_inclusive = matches!(comparison, Comparison::AtLeast | Comparison::AtMost);
        let range = if wants_later_bytes {
            let start = if is_inclusive { equal.start } else { equal.end };
            start..all.end
        } else {
            let end = if is_inclusive { equal.end } else { equal.start };
            all.start..end
        };
        Ok(Self(smallvec![range]))
    }

    fn intersect(&self, other: &Self) -> Self {
        let mut overlaps = SmallVec::new();
        for ours in &self.0 {
            let from_ours = other.ending_after(&ours.start).iter();
            for theirs in from_ours.take_while(|theirs| theirs.start < ours.end) {
                let start = (&ours.start).max(&theirs.start);
                let end = (&ours.end).min(&theirs.end);
                if start < end {
                    overlaps.push(Buffer::from_slice(start)..Buffer::from_slice(end));
                }
            }
        }
        Self(overlaps)
    }
}

impl Layout {
    fn direction(self) -> Direction {
        match self {
            Self::Column { direction, .. } => direction,
            Self::Key => Direction::Ascending,
        }
    }

    /// The suffixes that have exactly this value.
    fn range_of(self, value: &Literal) -> Result<Range<Buffer>> {
        match self {
            Self::Column { direction, .. } => {
                let start = ordered::encode(value.get(), direction)?;
                let end = ordered::after(&start);
                Ok(start..end)
            }
            Self::Key => {
                // A key is a prefix of its descendants' keys, and the range must leave those out.
                let key = value.get().payload();
                let end = key.iter().copied().chain([0]).collect();
                Ok(Buffer::from_slice(key)..end)
            }
        }
    }

    /// The range of each distinct value, in order.
    fn ranges_of(self, values: &[Literal]) -> Result<Vec<Range<Buffer>>> {
        let mut ranges: Vec<_> =
            values.iter().map(|value| self.range_of(value)).collect::<Result<_>>()?;
        ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        ranges.dedup();
        Ok(ranges)
    }
}
