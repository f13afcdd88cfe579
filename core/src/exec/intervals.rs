//! The inequalities of a branch, as ranges of bytes.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::planning::{Comparison, Test};
use crate::values::{Buffer, Direction, Literal, Result, Type, ordered};

/// Disjoint ranges, in order.
#[derive(Clone, Debug)]
pub(super) struct Intervals(SmallVec<[Range<Buffer>; 1]>);

/// How the tested value stands at the start of the bytes.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// As a column. If the property is `declared`, a comparison keeps to the operand's type.
    Column { direction: Direction, declared: bool },
    /// As a bare key, with nothing after it.
    Key,
}

impl Intervals {
    /// The bytes that start with `prefix`.
    pub(super) fn with_prefix(prefix: &[u8]) -> Self {
        Self(smallvec![Buffer::from_slice(prefix)..ordered::after(prefix)])
    }

    /// Keeps what passes every test.
    pub(super) fn restrict<'q>(
        self,
        tests: impl IntoIterator<Item = &'q Test>,
        layout: Layout,
    ) -> Result<Self> {
        tests.into_iter().try_fold(self, |kept, test| Ok(kept.intersect(&Self::of(test, layout)?)))
    }

    pub(super) fn contains(&self, bytes: &[u8]) -> bool {
        self.first_ending_after(bytes).is_some_and(|range| *range.start <= *bytes)
    }

    pub(super) fn first_ending_after(&self, bytes: &[u8]) -> Option<&Range<Buffer>> {
        self.0.iter().find(|range| *range.end > *bytes)
    }

    fn of(test: &Test, layout: Layout) -> Result<Self> {
        let (direction, declared) = match layout {
            Layout::Column { direction, declared } => (direction, declared),
            Layout::Key => (Direction::Ascending, false),
        };
        let point = |value: &Literal| -> Result<Range<Buffer>> {
            Ok(match layout {
                Layout::Column { .. } => {
                    let start = ordered::encode(value.get(), direction)?;
                    let end = ordered::after(&start);
                    start..end
                }
                // What starts with a key is its descendants, and they are greater.
                Layout::Key => {
                    let key = value.get().payload();
                    Buffer::from_slice(key)..key.iter().copied().chain([0]).collect()
                }
            })
        };
        let points = || -> Result<Vec<_>> {
            let mut points = test.operands().iter().map(point).collect::<Result<Vec<_>>>()?;
            points.sort_unstable_by(|a, b| a.start.cmp(&b.start));
            points.dedup();
            Ok(points)
        };
        Ok(match test {
            Test::In(_) => Self(points()?.into()),
            Test::NotIn(_) => {
                let mut start = Buffer::new();
                let gaps = points()?.into_iter().chain([ordered::after(&[])..Buffer::new()]);
                Self(gaps.map(|gap| std::mem::replace(&mut start, gap.end)..gap.start).collect())
            }
            Test::StartsWith(text) => {
                Self::with_prefix(&ordered::encode_prefix(text.get().payload(), direction))
            }
            Test::Compare(comparison, value) => {
                let point = point(value)?;
                // The first byte of a value is its type.
                let typed = declared && value.get().ty() != Type::Null;
                let all = &point.start[..usize::from(typed)];
                let (least, end) = (Buffer::from_slice(all), ordered::after(all));
                let upward = matches!(comparison, Comparison::Greater | Comparison::AtLeast);
                let inclusive = matches!(comparison, Comparison::AtLeast | Comparison::AtMost);
                Self(smallvec![match (upward == (direction == Direction::Ascending), inclusive) {
                    (true, true) => point.start..end,
                    (true, false) => point.end..end,
                    (false, true) => least..point.end,
                    (false, false) => least..point.start,
                }])
            }
        })
    }

    fn intersect(&self, other: &Self) -> Self {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        let overlaps = pairs.map(|(a, b)| (&a.start).max(&b.start)..(&a.end).min(&b.end));
        let overlaps = overlaps.filter(|range| range.start < range.end);
        Self(overlaps.map(|it| Buffer::from_slice(it.start)..Buffer::from_slice(it.end)).collect())
    }
}
