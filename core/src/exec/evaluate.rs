//! Where an entity stands among a query's results, worked out from the entity alone.
//!
//! This places a transaction's own writes and the entities that are fetched by key. It also tells
//! whether an index entry is its entity's first, and so whether it is a duplicate, a stray,
//! or of an entity that fails a filter.

use smallvec::{SmallVec, smallvec};

use super::matcher::Matcher;
use super::{Context, Found, Held};
use crate::catalogue::{Declaration, Declarations, Reading};
use crate::index::Leaves;
use crate::planning::{Plan, Slot, Sort};
use crate::values::{AnyKey, Buffer, Direction, Error, KEY, Result, Stored, limits, ordered};

type Values = SmallVec<[Buffer; 1]>;

/// An entity that may be among a query's results.
pub(super) struct Candidate<'a, 'q> {
    plan: &'a Plan<'q>,
    matcher: &'a Matcher<'q>,
    key: &'a AnyKey,
    stored: &'a Stored,
    leaves: Leaves<'a>,
    declarations: Declarations<'a>,
    /// Whether it has the query's kind, namespace and ancestor.
    in_scope: bool,
}

impl<'a, 'q> Candidate<'a, 'q> {
    pub(super) fn new(
        context: &'a Context<'a>,
        plan: &'a Plan<'q>,
        matcher: &'a Matcher<'q>,
        key: &'a AnyKey,
        stored: &'a Stored,
    ) -> Result<Self> {
        let in_scope = key.as_bytes().starts_with(context.scope())
            && context.spec.kind.as_ref().is_none_or(|kind| *kind == key.kind());
        let leaves = Leaves::of(stored.record()).map_err(|error| error.with_key(key))?;
        Ok(Self {
            plan,
            matcher,
            key,
            stored,
            leaves,
            declarations: context.declarations(),
            in_scope,
        })
    }

    /// The branches that it may match. It matches no other.
    pub(super) fn possible_branches(&self) -> Result<SmallVec<[usize; 4]>> {
        let mut branches = SmallVec::from_slice(&self.matcher.without_equality);
        for name in &self.matcher.equality_names {
            for value in self.values(name)? {
                if let Some(numbers) = self.matcher.by_equality.get(&(*name, value)) {
                    branches.extend_from_slice(numbers);
                }
            }
        }
        Ok(branches)
    }

    /// Its results in one branch: one, or one for each combination of projected values.
    pub(super) fn results(&self, branch: usize) -> Result<Vec<Held>> {
        let Some(slots) = self.slots(branch)? else { return Ok(Vec::new()) };
        // Each position up to its key, built one slot at a time.
        let mut starts = vec![Vec::new()];
        for values in slots {
            if starts.len() * values.len() > limits::INDEX_ENTRIES {
                let message = "its projected lists have too many combinations of values";
                return Err(Error::invalid(message).with_key(self.key));
            }
            let longer = starts
                .iter()
                .flat_map(|start| values.iter().map(move |value| [start, &**value].concat()));
            starts = longer.collect();
        }
        let result = |start: Vec<u8>| Held {
            position: [&start, self.key.as_bytes()].concat().into(),
            key_at: start.len(),
            branch,
            stored: Some(self.stored.clone()),
        };
        Ok(starts.into_iter().map(result).collect())
    }

    /// Whether `found` is the entity's first position among those with the same projected values.
    pub(super) fn is_first_at(&self, found: Found<'_>) -> Result<bool> {
        let mut first: Option<Vec<u8>> = None;
        for branch in self.possible_branches()? {
            let Some(position) = self.first_position_in(branch, found)? else { continue };
            if first.as_ref().is_none_or(|first| position < *first) {
                first = Some(position);
            }
        }
        Ok(first.is_some_and(|first| first == found.position))
    }

    /// The entity's first position in one branch with the projected values of `found`, if any.
    fn first_position_in(&self, branch: usize, found: Found<'_>) -> Result<Option<Vec<u8>>> {
        let plan = self.plan;
        let Some(slots) = self.slots(branch)? else { return Ok(None) };
        let mut position = Vec::with_capacity(found.position.len());
        for (slot, values) in plan.branches[branch].slots.iter().zip(slots) {
            match slot {
                Slot::Column(sort) if plan.spec.projects(sort.name) => {
                    // `found` may come from a branch that has this column in the other direction.
                    let (bytes, direction) = plan.column(found, sort.name)?;
                    let mut value = Buffer::from_slice(bytes);
                    ordered::orient(&mut value, direction);
                    ordered::orient(&mut value, sort.direction);
                    if values.binary_search(&value).is_err() {
                        return Ok(None);
                    }
                    position.extend_from_slice(&value);
                }
                _ => position.extend_from_slice(&values[0]),
            }
        }
        position.extend_from_slice(self.key.as_bytes());
        Ok(Some(position))
    }

    /// The entity's values for each slot of a branch, or `None` if it does not match the branch.
    /// Each list is sorted and not empty. A slot that is not projected gets only its first value.
    fn slots(&self, branch: usize) -> Result<Option<SmallVec<[Values; 2]>>> {
        let plan = self.plan;
        if !self.matches(branch)? {
            return Ok(None);
        }
        let mut slots = SmallVec::new();
        for slot in &plan.branches[branch].slots {
            let values = match slot {
                Slot::Fixed(bytes) => smallvec![bytes.clone()],
                Slot::Column(sort) => self.column_values(branch, *sort)?,
            };
            if values.is_empty() {
                return Ok(None);
            }
            slots.push(values);
        }
        Ok(Some(slots))
    }

    /// The values that the entity sorts by in one column of a branch, in the column's direction.
    fn column_values(&self, branch: usize, sort: Sort<'_>) -> Result<Values> {
        let mut values = self.values(sort.name)?;
        values.retain(|value| self.matcher.branches[branch].allow(sort.name, value));
        let declared = self.declarations.get(sort.name);
        if declared.is_some_and(Declaration::reads_null_as_empty) {
            values.retain(|value| !ordered::is_null(value));
        }
        for value in &mut values {
            ordered::orient(value, sort.direction);
        }
        values.sort_unstable();
        values.dedup();
        if !self.plan.spec.projects(sort.name) {
            values.truncate(1);
        }
        Ok(values)
    }

    fn matches(&self, branch: usize) -> Result<bool> {
        if !self.in_scope || self.plan.branches[branch].terms.impossible {
            return Ok(false);
        }
        let tests = &self.matcher.branches[branch];
        for (name, wanted) in &tests.equal {
            if !self.values(name)?.contains(wanted) {
                return Ok(false);
            }
        }
        for (name, intervals) in tests.ranges.iter().chain(&tests.among) {
            if !self.values(name)?.iter().any(|value| intervals.contains(value)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A property's values, as an ascending index has them.
    fn values(&self, name: &str) -> Result<Values> {
        if name == KEY {
            return Ok(smallvec![ordered::encode_key(self.key.as_bytes(), Direction::Ascending)]);
        }
        let reading = if self.plan.spec.is_unindexed(name) {
            self.declarations.reading_of_all(name)
        } else {
            self.declarations.reading(name)
        };
        if let Reading::Words(_, texts) = &reading {
            return Ok(self.leaves.terms(name, texts, Direction::Ascending)?.into());
        }
        let values = self.leaves.values(name, &reading);
        values.map(|value| ordered::encode(value?, Direction::Ascending)).collect()
    }
}
