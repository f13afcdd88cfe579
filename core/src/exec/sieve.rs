//! The quick way to filter, for a plan whose entries are never strays or duplicates.
//!
//! In general an entry is checked by [working out](super::evaluate) all of its entity's positions.
//! If the backend has no strays, and the plan has one branch that lists no entity twice, only the
//! filters are left to check. Filters on a model's own fields can be run straight on the stored
//! bytes.

use std::sync::Arc;

use super::intervals::Intervals;
use super::matcher::Matcher;
use crate::catalogue::{Declarations, Reading};
use crate::planning::Plan;
use crate::values::{Decompressor, Direction, Literal, Record, Result, Type, ordered};

pub(super) struct Sieve<'q>(Vec<Check<'q>>);

/// One of a property's values must be in the intervals.
struct Check<'q> {
    name: &'q str,
    default: Option<Literal>,
    intervals: Arc<Intervals>,
}

impl<'q> Sieve<'q> {
    /// Returns `None` if the plan has several branches, or filters by anything but a model's own
    /// fields.
    pub(super) fn new(
        plan: &Plan<'q>,
        matcher: &Matcher<'q>,
        declarations: Declarations<'_>,
    ) -> Option<Self> {
        let [branch] = plan.branches.as_slice() else { return None };
        let [tests] = matcher.branches.as_slice() else { return None };
        let mut checks = Vec::new();
        for (name, intervals) in tests.ranges.iter().chain(&tests.among) {
            if !branch.terms.filters.iter().any(|(filtered, _)| filtered == name) {
                continue;
            }
            // A filter of a sorted or projected property also decides which of its values count.
            if branch.columns().any(|column| column.name == *name) {
                return None;
            }
            let Reading::Declared(default) = declarations.reading(name) else { return None };
            checks.push(Check { name, default, intervals: intervals.clone() });
        }
        Some(Self(checks))
    }

    pub(super) fn passes(&self, entity: Record<'_>) -> Result<bool> {
        for check in &self.0 {
            if !check.passes(entity.clone())? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Check<'_> {
    fn passes(&self, entity: Record<'_>) -> Result<bool> {
        let stored = entity.find(self.name.as_bytes())?;
        let Some(value) = stored.or(self.default.as_ref().map(Literal::get)) else {
            return Ok(false);
        };
        let decompressed;
        let value = if value.holds_compressed() {
            decompressed = Decompressor::elements_of(&[value])?;
            decompressed.get()
        } else {
            value
        };
        for element in value.elements() {
            let element = element?;
            if element.ty() != Type::Entity
                && self.intervals.contains(&ordered::encode(element, Direction::Ascending)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
