//! A plan's tests, made ready to be run on entities.
//!
//! It is built once for a run, so that testing an entity does not cost in proportion to the values
//! of an `IN` or a `NOT IN`.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Context;
use super::intervals::{Intervals, Layout, SharedIntervals};
use crate::planning::{Branch, Plan, Test};
use crate::values::{Buffer, Direction, Result, ordered};

/// A property, and one of its values as an ascending index has it.
pub(super) type Equality<'q> = (&'q str, Buffer);

pub(super) struct Matcher<'q> {
    /// The tests of each branch of the plan, in order.
    pub(super) branches: Vec<Tests<'q>>,
    /// The numbers of the branches that have equalities, each under its rarest: the equality that
    /// the fewest branches have.
    pub(super) by_equality: HashMap<Equality<'q>, Vec<usize>>,
    /// The properties in the keys of `by_equality`.
    pub(super) equality_names: Vec<&'q str>,
    /// The numbers of the other branches.
    pub(super) without_equality: Vec<usize>,
}

/// What one branch asks of an entity.
#[derive(Default)]
pub(super) struct Tests<'q> {
    pub(super) equal: SmallVec<[Equality<'q>; 1]>,
    /// For each property that has inequalities, the ascending values that pass them all.
    pub(super) ranges: SmallVec<[(&'q str, Arc<Intervals>); 1]>,
    /// For each equality or `IN` that no index serves, the values that pass it.
    pub(super) among: Vec<(&'q str, Arc<Intervals>)>,
}

impl<'q> Matcher<'q> {
    pub(super) fn new(context: &Context<'_>, plan: &Plan<'q>) -> Result<Self> {
        let mut shared = SharedIntervals::default();
        let mut branches = Vec::with_capacity(plan.branches.len());
        for branch in &plan.branches {
            branches.push(Tests::new(context, branch, &mut shared)?);
        }

        let mut uses = HashMap::<_, usize>::default();
        for equality in branches.iter().flat_map(|tests| &tests.equal) {
            *uses.entry(equality).or_default() += 1;
        }
        let mut by_equality = HashMap::<_, Vec<_>>::default();
        let mut without_equality = Vec::new();
        for (number, tests) in branches.iter().enumerate() {
            match tests.equal.iter().min_by_key(|equality| uses[equality]) {
                Some(rarest) => by_equality.entry(rarest.clone()).or_default().push(number),
                None => without_equality.push(number),
            }
        }
        let mut equality_names: Vec<_> = by_equality.keys().map(|(name, _)| *name).collect();
        equality_names.sort_unstable();
        equality_names.dedup();
        Ok(Self { branches, by_equality, equality_names, without_equality })
    }
}

impl<'q> Tests<'q> {
    fn new(
        context: &Context<'_>,
        branch: &Branch<'q>,
        shared: &mut SharedIntervals<'q>,
    ) -> Result<Self> {
        let mut tests = Self::default();
        for &(name, value) in &branch.terms.equal {
            tests.equal.push((name, ordered::encode(value.get(), Direction::Ascending)?));
        }
        let layout = |name| {
            let declared = context.declarations().get(name).is_some();
            Layout::Column { direction: Direction::Ascending, declared }
        };
        let ranges_and_filters = || branch.terms.ranges.iter().chain(&branch.terms.filters);
        for &(name, test) in ranges_and_filters() {
            if is_equality(test) {
                let intervals = shared.get(&[], std::iter::once(test), layout(name))?;
                tests.among.push((name, intervals));
            } else if tests.ranges.iter().all(|(ranged, _)| *ranged != name) {
                let inequalities = ranges_and_filters()
                    .filter(|(other, test)| *other == name && !is_equality(test))
                    .map(|(_, test)| *test);
                let intervals = shared.get(&[], inequalities, layout(name))?;
                tests.ranges.push((name, intervals));
            }
        }
        Ok(tests)
    }

    /// Whether an ascending value passes the inequalities on its property.
    pub(super) fn allow(&self, name: &str, value: &[u8]) -> bool {
        self.ranges.iter().all(|(ranged, intervals)| *ranged != name || intervals.contains(value))
    }
}

fn is_equality(test: &Test) -> bool {
    matches!(test, Test::In(_))
}
