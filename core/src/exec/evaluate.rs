//! Where an entity stands among a query's results, worked out from the entity alone.
//!
//! This places a transaction's own writes and the entities that are fetched by key. It also tells
//! whether an index entry is its entity's first, and so whether it is a duplicate or a stray.

use smallvec::{SmallVec, smallvec};

use super::intervals::{Intervals, Layout};
use super::{Context, Found, Held};
use crate::catalogue::Declarations;
use crate::index::Leaves;
use crate::planning::{Branch, Plan, Slot, Sort};
use crate::values::{AnyKey, Buffer, Direction, Error, KEY, Result, Stored, limits, ordered};

type Values = SmallVec<[Buffer; 1]>;

/// An entity that may be among a query's results.
pub(super) struct Candidate<'a> {
    key: &'a AnyKey,
    stored: &'a Stored,
    leaves: Leaves<'a>,
    declarations: Declarations<'a>,
    /// Whether it has the query's kind, namespace and ancestor.
    in_scope: bool,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(context: &'a Context, key: &'a AnyKey, stored: &'a Stored) -> Result<Self> {
        let in_scope = key.as_bytes().starts_with(context.scope())
            && context.spec.kind.as_ref().is_none_or(|kind| *kind == key.kind());
        let leaves = Leaves::of(stored.record()).map_err(|error| error.with_key(key))?;
        Ok(Self { key, stored, leaves, declarations: context.declarations(), in_scope })
    }

    /// Its results in one branch: one, or one for each combination of projected values.
    pub(super) fn results(&self, plan: &Plan<'_>, branch: usize) -> Result<Vec<Held>> {
        let Some(slots) = self.slots(plan, &plan.branches[branch])? else { return Ok(Vec::new()) };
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
    pub(super) fn is_first_at(&self, plan: &Plan<'_>, found: Found<'_>) -> Result<bool> {
        let mut first: Option<Vec<u8>> = None;
        for branch in &plan.branches {
            let Some(position) = self.first_position_in(plan, branch, found)? else { continue };
            if first.as_ref().is_none_or(|first| position < *first) {
                first = Some(position);
            }
        }
        Ok(first.is_some_and(|first| first == found.position))
    }

    /// The entity's first position in one branch with the projected values of `found`, if any.
    fn first_position_in(
        &self,
        plan: &Plan<'_>,
        branch: &Branch<'_>,
        found: Found<'_>,
    ) -> Result<Option<Vec<u8>>> {
        let Some(slots) = self.slots(plan, branch)? else { return Ok(None) };
        let mut position = Vec::with_capacity(found.position.len());
        for (slot, values) in branch.slots.iter().zip(slots) {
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
    fn slots(&self, plan: &Plan<'_>, branch: &Branch<'_>) -> Result<Option<SmallVec<[Values; 2]>>> {
        if !self.matches(branch)? {
            return Ok(None);
        }
        let mut slots = SmallVec::new();
        for slot in &branch.slots {
            let values = match slot {
                Slot::Fixed(bytes) => smallvec![bytes.clone()],
                Slot::Column(sort) => {
                    let mut values = self.values_in_range(branch, *sort)?;
                    values.sort_unstable();
                    values.dedup();
                    if !plan.spec.projects(sort.name) {
                        values.truncate(1);
                    }
                    values
                }
            };
            if values.is_empty() {
                return Ok(None);
            }
            slots.push(values);
        }
        Ok(Some(slots))
    }

    fn matches(&self, branch: &Branch<'_>) -> Result<bool> {
        if !self.in_scope || branch.terms.impossible {
            return Ok(false);
        }
        let direction = Direction::Ascending;
        for &(name, wanted) in &branch.terms.equal {
            let values = self.values(Sort { name, direction })?;
            let wanted = ordered::encode(wanted.get(), direction)?;
            if !values.contains(&wanted) {
                return Ok(false);
            }
        }
        match branch.terms.ranged() {
            Some(name) => Ok(!self.values_in_range(branch, Sort { name, direction })?.is_empty()),
            None => Ok(true),
        }
    }

    fn values_in_range(&self, branch: &Branch<'_>, sort: Sort<'_>) -> Result<Values> {
        let mut values = self.values(sort)?;
        if branch.terms.ranged() == Some(sort.name) {
            let declared = self.declarations.get(sort.name).is_some();
            let layout = Layout::Column { direction: sort.direction, declared };
            let tests = branch.terms.ranges.iter().map(|(_, test)| *test);
            let intervals = Intervals::with_prefix(&[]).restrict(tests, layout)?;
            values.retain(|value| intervals.contains(value));
        }
        Ok(values)
    }

    fn values(&self, sort: Sort<'_>) -> Result<Values> {
        if sort.name == KEY {
            return Ok(smallvec![ordered::encode_key(self.key.as_bytes(), sort.direction)]);
        }
        let reading = self.declarations.reading(sort.name);
        let values = self.leaves.values(sort.name, &reading);
        values.map(|value| ordered::encode(value?, sort.direction)).collect()
    }
}
