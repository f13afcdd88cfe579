//! What becomes of values that go where the scan cannot follow.

use std::collections::{BTreeMap, BTreeSet};

use kinstore_core::plan::Walk;
use proc_macro2::Span;

use super::Scanner;
use super::draft::Draft;
use super::memory::Location;
use super::reason::{Cause, Reason};
use super::value::{MAX_FORMS, Model, Value, Values, unknown, widened};
use crate::Place;

/// What is known of the queries that the scan has as `Unknown`.
#[derive(Default)]
pub(super) struct Losses {
    /// The models of the queries that were reported or marked `.dynamic()`.
    pub(super) models: BTreeSet<Model>,
    /// Where a filter or a sort of a model was added to something unknown.
    pub(super) extensions: BTreeMap<Place, Model>,
    /// Whether something unknown was given a method that would run it, if it were a query.
    pub(super) has_unknown_run: bool,
    /// Whether the result of an `into` of something of an unknown type went out of sight.
    has_lost_conversion: bool,
    /// Whether the code is being run for a caller that may not exist, so that its unknown values
    /// mean nothing.
    pub(super) is_guessing: bool,
    /// Whether nothing is reported.
    pub(super) is_quiet: bool,
}

impl Scanner<'_> {
    /// Allows for anything that unknown code may do with these values.
    pub(super) fn escape(&mut self, values: &Values, cause: &Cause, span: Span) {
        for value in values {
            self.escape_one(value, cause, span);
        }
    }

    pub(super) fn escape_one(&mut self, value: &Value, cause: &Cause, span: Span) {
        match value {
            Value::Query(draft) => self.report(draft, cause, span),
            Value::List(list) => {
                for element in list.elements() {
                    self.escape_one(element, cause, span);
                }
            }
            Value::Record(record) => {
                for field in record.fields.values() {
                    self.escape(field, cause, span);
                }
            }
            Value::Reference(location) => self.forget(location, cause, span),
            Value::Function(function) => self.repeat(span, |scanner| {
                let result = scanner.invoke(function, None, span);
                scanner.escape(&result, cause, span);
            }),
            // Most of these make a string or a number, so they cannot all be reported.
            Value::Conversion(source) if source.known_type().is_none() => {
                self.losses.has_lost_conversion = true;
                self.escape_one(source, cause, span);
            }
            Value::Conversion(source) => {
                let converted = self.convert(source, None, span);
                self.escape(&converted, cause, span);
            }
            _ => {}
        }
    }

    /// The result of code that the scan cannot enter.
    pub(super) fn call_unknown(&mut self, name: &str, arguments: &[Values], span: Span) -> Values {
        let cause = Cause::PassedTo(name.to_owned());
        for argument in arguments {
            self.escape(argument, &cause, span);
        }
        unknown()
    }

    /// Lets what is at a location escape, and be replaced by anything of its type.
    fn forget(&mut self, location: &Location, cause: &Cause, span: Span) {
        let old = self.load(location);
        if self.memory.is_mutable(location.slot) {
            let types = old.iter().map(|value| value.known_type().cloned());
            let new = types.map(|ty| ty.map_or(Value::Unknown, Value::Instance)).collect();
            self.store(&Value::Reference(location.clone()).into_set(), new, span);
        }
        self.escape(&old, cause, span);
    }

    pub(super) fn reason(&self, cause: Cause, span: Span) -> Reason {
        Reason { cause, place: self.place(span), guess: None }
    }

    /// Records a query as unfollowed. The first reason found for it is the one that is kept.
    pub(super) fn report(&mut self, draft: &Draft, cause: &Cause, span: Span) {
        if self.losses.is_quiet {
            return;
        }
        let mut reason =
            draft.unfollowed.clone().unwrap_or_else(|| self.reason(cause.clone(), span));
        reason.guess.clone_from(&draft.guess);
        self.findings.unfollowed.entry(draft.origin.clone()).or_insert(reason);
        self.losses.models.insert(draft.model);
    }

    /// Keeps a set of values small, so that a scan stays quick.
    pub(super) fn capped(&mut self, mut values: Values, span: Span) -> Values {
        if values.len() > MAX_FORMS {
            values = widened(values);
        }
        if values.len() > MAX_FORMS {
            values = self.give_up(&values, &Cause::Forms, span);
        }
        values
    }

    /// Stops following values. A query is not reported yet, because `.dynamic()` may still excuse
    /// it.
    pub(super) fn give_up(&mut self, values: &Values, cause: &Cause, span: Span) -> Values {
        let reason = self.reason(cause.clone(), span);
        let mut result = Values::new();
        for value in values {
            if let Value::Query(draft) = value {
                result.insert(draft.give_up(reason.clone()));
            } else {
                self.escape_one(value, cause, span);
                result.insert(Value::Unknown);
            }
        }
        result
    }

    /// Deals with the queries that were used without the scan having seen them start.
    pub(super) fn account_for_unknown_queries(&mut self) {
        // One of them may be the result of an `into` that went out of sight, and came back to be
        // run.
        if self.losses.has_lost_conversion && self.losses.has_unknown_run {
            for conversion in self.conversions.clone() {
                self.run_conversion(conversion);
            }
        }
        // One that is extended has been lost and excused or reported, or else it started out of
        // sight.
        let lost = &self.losses.models;
        for (place, model) in &self.losses.extensions {
            let may_be_lost = |lost: &Model| lost.is_none() || model.is_none() || lost == model;
            if !lost.iter().any(may_be_lost) {
                let reason =
                    Reason { cause: Cause::UnseenStart, place: place.clone(), guess: None };
                self.findings.unfollowed.insert(place.clone(), reason);
            }
        }
    }

    fn run_conversion(&mut self, conversion: usize) {
        let span = self.program.bodies[conversion].span;
        self.start_at(conversion);
        self.stack.push(conversion);
        for value in self.convert_by(conversion, &Value::Unknown, span) {
            if let Value::Query(draft) = value {
                self.run(&draft, span, Walk::Forward);
            }
        }
        self.stack.pop();
    }
}
