//! From a query to the indexes that answer it, with no store at hand.
//!
//! The typed builder, GQL and the build-time scan all make a [`Spec`]. `normalize` multiplies
//! it out into branches that hold no `OR`, and refuses what Datastore's rules refuse. `choose`
//! finds indexes for each branch. This module then lays out the *position* of a result: its sort
//! values and its key, end to end. Positions compare as bytes, so that merging branches, resuming
//! from a cursor and dropping duplicates are all comparisons of positions.

mod choose;
mod groups;
mod normalize;
mod spec;

use smallvec::SmallVec;

use self::choose::Shape;
pub(crate) use self::choose::{Read, Source};
pub use self::groups::Grouping;
pub(crate) use self::groups::values_of;
pub(crate) use self::normalize::{ALLOW_FILTERING, Conjunction, too_many_terms};
pub use self::spec::{Comparison, Condition, CountBy, Spec, Test};
use crate::values::{Buffer, Direction, Error, IndexDefinition, KEY, Result, ordered};

/// A property and a direction, borrowed from a query or an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Sort<'q> {
    pub(crate) name: &'q str,
    pub(crate) direction: Direction,
}

pub(crate) type Sorts<'q> = SmallVec<[Sort<'q>; 3]>;

/// One part of a position.
#[derive(Clone, Debug, Hash)]
pub(crate) enum Slot<'q> {
    /// A value that differs from result to result.
    Column(Sort<'q>),
    /// Bytes that every result of the branch has: the value that a sorted `IN` matched, or a
    /// number that keeps apart branches whose remaining slots differ.
    Fixed(Buffer),
}

/// Which way a query's results are walked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Walk {
    /// In the query's order.
    Forward,
    /// Against it, for the page before a cursor. No index is read backwards, so this needs one
    /// with every direction flipped, the key's too.
    Backward,
}

/// How a query is answered.
#[derive(Debug)]
pub(crate) struct Plan<'q> {
    pub(crate) spec: &'q Spec,
    pub(crate) walk: Walk,
    pub(crate) branches: Vec<Branch<'q>>,
}

/// One alternative of a query. Its results are the entries that all of its reads share.
#[derive(Debug)]
pub(crate) struct Branch<'q> {
    pub(crate) terms: Conjunction<'q>,
    /// What a position holds before the key.
    pub(crate) slots: SmallVec<[Slot<'q>; 2]>,
    /// The columns that follow the equalities in each index read, in the direction of the walk.
    pub(crate) suffix: Sorts<'q>,
    /// Empty if the branch names its one key.
    pub(crate) reads: SmallVec<[Read<'q>; 1]>,
}

impl<'q> Branch<'q> {
    pub(crate) fn columns(&self) -> impl Iterator<Item = Sort<'q>> {
        self.slots.iter().filter_map(|slot| match slot {
            Slot::Column(sort) => Some(*sort),
            Slot::Fixed(_) => None,
        })
    }
}

impl Spec {
    /// Says whether these composite indexes serve the query. If one is missing the error has the
    /// kind [`MissingIndex`](crate::ErrorKind::MissingIndex), and names it.
    pub fn check(&self, indexes: &[IndexDefinition], walk: Walk) -> Result<()> {
        self.grouping()?;
        if self.count_by.is_some() && walk == Walk::Backward {
            return Err(Error::invalid("groups can be paged only forwards"));
        }
        Plan::new(self, indexes, walk)?;
        Ok(())
    }
}

impl<'q> Plan<'q> {
    pub(crate) fn new(spec: &'q Spec, indexes: &'q [IndexDefinition], walk: Walk) -> Result<Self> {
        let (alternatives, order) = normalize::normalize(spec)?;
        let mut branches: Vec<Branch<'q>> = Vec::with_capacity(alternatives.len());
        for terms in alternatives {
            let same_shape = branches.iter().find(|branch| branch.terms.has_shape_of(&terms));
            let branch = Branch::new(spec, terms, &order, same_shape, indexes)?;
            branches.push(branch);
        }
        separate_layouts(&mut branches, order.len());
        if walk == Walk::Backward {
            for branch in &mut branches {
                branch.reverse(spec, indexes)?;
            }
        }
        Ok(Self { spec, walk, branches })
    }

    /// The sorts whose values a position holds before the key. `None` if the positions of some
    /// branch hold more than the query's own sorts.
    pub(crate) fn sorts_of_positions(&self) -> Result<Option<Sorts<'q>>> {
        let (_, order) = normalize::normalize(self.spec)?;
        let holds_no_more = self.branches.iter().all(|branch| branch.slots.len() == order.len());
        Ok(holds_no_more.then_some(order))
    }

    /// Whether any branch has a test that no index serves, which is run on each entity.
    pub(crate) fn has_filters(&self) -> bool {
        self.spec.allows_filtering
            && self.branches.iter().any(|branch| !branch.terms.filters.is_empty())
    }
}

impl<'q> Branch<'q> {
    /// Plans one branch. If an earlier branch has the same shape, this one takes its suffix, so
    /// that their results come in the same order and can be merged.
    fn new(
        spec: &'q Spec,
        terms: Conjunction<'q>,
        order: &Sorts<'q>,
        same_shape: Option<&Self>,
        indexes: &'q [IndexDefinition],
    ) -> Result<Self> {
        let shape = match same_shape {
            Some(earlier) if terms.key().is_none() => {
                Shape::exact(spec, &terms, earlier.suffix.clone())
            }
            _ => Shape::new(spec, &terms, order),
        };
        let (suffix, mut reads) = shape.choose(indexes)?;

        let mut slots = SmallVec::new();
        for sort in order {
            slots.push(match terms.sort_value(*sort)? {
                Some(value) => Slot::Fixed(value),
                None => Slot::Column(*sort),
            });
        }
        let mut tail = suffix.clone();
        if terms.key().is_some() {
            // One get answers this. An index was required above only to match App Engine.
            reads.clear();
            tail.retain(|column| spec.projects(column.name));
        }
        tail.retain(|column| order.iter().all(|sort| sort.name != column.name));
        slots.extend(tail.into_iter().map(Slot::Column));
        Ok(Self { terms, slots, suffix, reads })
    }

    /// Chooses the indexes for a backward walk, which have every direction flipped.
    fn reverse(&mut self, spec: &'q Spec, indexes: &'q [IndexDefinition]) -> Result<()> {
        if self.reads.is_empty() {
            return Ok(());
        }
        if spec.kind.is_none() {
            return Err(Error::invalid("a query without a kind has no index to page back through"));
        }
        let mut suffix = self.suffix.clone();
        if suffix.iter().all(|column| column.name != KEY) {
            suffix.push(KEY_ASCENDING);
        }
        for column in &mut suffix {
            column.direction = column.direction.reversed();
        }
        // Every entry ends in its key, so ascending keys need no column.
        if suffix.last() == Some(&KEY_ASCENDING) {
            suffix.pop();
        }
        (self.suffix, self.reads) = Shape::exact(spec, &self.terms, suffix).choose(indexes)?;
        Ok(())
    }
}

const KEY_ASCENDING: Sort<'static> = Sort { name: KEY, direction: Direction::Ascending };

/// After the query's own sorts, branches may be in different orders, as in `a > 1 OR b > 2`. Such
/// branches cannot be interleaved. So each order gets a number, and a fixed slot with that number
/// puts all the results in one order before those in the next.
fn separate_layouts(branches: &mut [Branch<'_>], sort_count: usize) {
    if branches.len() < 2 {
        return;
    }
    let tail = |slots: &[Slot<'_>]| -> Vec<_> {
        let columns = slots[sort_count..].iter().filter_map(|slot| match slot {
            Slot::Column(sort) => Some((sort.name.to_owned(), sort.direction)),
            Slot::Fixed(_) => None,
        });
        columns.collect()
    };
    let tails: Vec<_> = branches.iter().map(|branch| tail(&branch.slots)).collect();
    if tails.iter().all(|tail| *tail == tails[0]) {
        return;
    }
    for (branch, tail) in branches.iter_mut().zip(&tails) {
        // The number of the first branch that has this order.
        let layout = tails.iter().take_while(|other| *other != tail).count();
        branch.slots.insert(sort_count, Slot::Fixed(encode_layout(layout)));
    }
}

/// A number below 255 is one byte, and any other is `ff` and two bytes. So no number's bytes are
/// the start of another's.
fn encode_layout(layout: usize) -> Buffer {
    match u8::try_from(layout) {
        Ok(short) if short < u8::MAX => Buffer::from_slice(&[short]),
        _ => {
            let [high, low] = (layout as u16).to_be_bytes();
            Buffer::from_slice(&[u8::MAX, high, low])
        }
    }
}

impl Conjunction<'_> {
    /// If an equality fixes the sorted property, the value that the branch's results sort by.
    /// Of several equalities on one list, that is the value that sorts first.
    fn sort_value(&self, sort: Sort<'_>) -> Result<Option<Buffer>> {
        if sort.name == KEY || !self.fixes(sort.name) {
            return Ok(None);
        }
        let values = self.equal.iter().filter(|(name, _)| *name == sort.name);
        let values = values.map(|(_, value)| ordered::encode(value.get(), sort.direction));
        let values: SmallVec<[_; 1]> = values.collect::<Result<_>>()?;
        Ok(values.into_iter().min())
    }
}
