//! The methods of vectors, iterators, options and results, which are all lists to the scan.
//!
//! Something unknown is taken for a list of any length, so `tags.iter().map(..)` is any number of
//! whatever the closure returns.

use std::collections::BTreeMap;

use proc_macro2::Span;

use super::Scanner;
use super::memory::{Step, place_of_slot};
use super::methods::MethodCall;
use super::value::{List, Record, Value, Values, none, some, unknown};

/// The longest list whose elements are each followed in turn. A longer one is followed as a loop.
const MAX_UNROLLED: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    /// Gives the same elements.
    Same,
    Collect,
    /// Gives references through which the elements can be changed.
    Borrow,
    /// Gives some of the elements, in any order.
    Select,
    /// The same, by a closure that is shown each.
    SelectBy,
    /// Takes some of the elements out.
    Remove,
    /// Takes one element out, and gives it.
    RemoveOne,
    /// Gives nothing that is in the list.
    Inspect,
    Unwrap,
    UnwrapOr,
    UnwrapOrElse,
    UnwrapOrDefault,
    Map,
    MapOr,
    MapOrElse,
    FlatMap,
    Flatten,
    Transpose,
    Enumerate,
    Zip,
    Chain,
    Or,
    OrElse,
    Push,
    Extend,
    Append,
    Fold,
    TryFold,
    Reduce,
    /// A method of `bool`, which makes an `Option`.
    Then,
    ThenSome,
}

fn operation_of(call: &MethodCall<'_>) -> Option<Operation> {
    Some(match (call.name, call.arguments.len()) {
        (
            "iter" | "into_iter" | "cloned" | "copied" | "to_vec" | "as_slice" | "as_deref" | "ok",
            0,
        )
        | ("ok_or" | "ok_or_else" | "map_err" | "context" | "with_context", 1) => Operation::Same,
        ("collect", 0) => Operation::Collect,
        ("iter_mut" | "as_mut", 0) => Operation::Borrow,
        ("rev" | "first" | "last", 0) | ("skip" | "take" | "get", 1) => Operation::Select,
        ("filter" | "find", 1) => Operation::SelectBy,
        ("next" | "pop" | "take", 0) | ("drain", 1) => Operation::Remove,
        ("remove" | "swap_remove", 1) => Operation::RemoveOne,
        ("is_some" | "is_none" | "is_ok" | "is_err" | "is_empty" | "len", 0) => Operation::Inspect,
        ("unwrap", 0) | ("expect", 1) => Operation::Unwrap,
        ("unwrap_or", 1) => Operation::UnwrapOr,
        ("unwrap_or_else", 1) => Operation::UnwrapOrElse,
        ("unwrap_or_default", 0) => Operation::UnwrapOrDefault,
        ("map" | "for_each", 1) => Operation::Map,
        ("map_or", 2) => Operation::MapOr,
        ("map_or_else", 2) => Operation::MapOrElse,
        ("and_then" | "filter_map" | "flat_map", 1) => Operation::FlatMap,
        ("flatten", 0) => Operation::Flatten,
        ("enumerate", 0) => Operation::Enumerate,
        ("transpose", 0) => Operation::Transpose,
        ("zip", 1) => Operation::Zip,
        ("chain", 1) => Operation::Chain,
        ("or", 1) => Operation::Or,
        ("or_else", 1) => Operation::OrElse,
        ("push", 1) => Operation::Push,
        ("extend" | "extend_from_slice", 1) => Operation::Extend,
        ("append", 1) => Operation::Append,
        ("fold", 2) => Operation::Fold,
        ("try_fold", 2) => Operation::TryFold,
        ("reduce", 1) => Operation::Reduce,
        ("then", 1) => Operation::Then,
        ("then_some", 1) => Operation::ThenSome,
        _ => return None,
    })
}

pub(super) fn is_list_method(call: &MethodCall<'_>) -> bool {
    operation_of(call).is_some()
}

impl Scanner<'_> {
    /// Calls a method on the lists that are in a place.
    pub(super) fn list_method(
        &mut self,
        place: &Values,
        lists: &Values,
        call: &MethodCall<'_>,
    ) -> Values {
        let &MethodCall { name, arguments, span, .. } = call;
        let Some(operation) = operation_of(call) else { return unknown() };
        let absent = Values::new();
        let first = arguments.first().unwrap_or(&absent);
        let last = arguments.last().unwrap_or(&absent);
        if matches!(
            operation,
            Operation::Same
                | Operation::Select
                | Operation::Remove
                | Operation::RemoveOne
                | Operation::Unwrap
        ) {
            self.call_unknown(name, arguments, span);
        }
        match operation {
            Operation::Same => lists.clone(),
            Operation::Collect => self.collected(lists, span),
            Operation::Borrow => {
                let place = self.pinned(place.clone());
                List::of_any(self.step(&place, &Step::Element, span)).into_value().into_set()
            }
            Operation::Select => self.loosened(lists, span),
            Operation::SelectBy => {
                self.mapped(lists, first, call);
                self.take_some_out(place, span);
                self.loosened(lists, span)
            }
            Operation::Remove => {
                self.take_some_out(place, span);
                self.loosened(lists, span)
            }
            Operation::RemoveOne => {
                self.take_some_out(place, span);
                self.elements(lists, span)
            }
            Operation::Inspect => unknown(),
            Operation::Unwrap => self.elements(lists, span),
            Operation::UnwrapOr => &self.elements(lists, span) | first,
            Operation::UnwrapOrElse => &self.elements(lists, span) | &self.maybe_call(first, call),
            Operation::UnwrapOrDefault => with_default(self.elements(lists, span)),
            Operation::Map => self.mapped(lists, first, call),
            Operation::MapOr | Operation::MapOrElse => {
                let default = if operation == Operation::MapOr {
                    first.clone()
                } else {
                    self.maybe_call(first, call)
                };
                let mapped = self.mapped(lists, last, call);
                &self.elements(&mapped, span) | &default
            }
            Operation::FlatMap => {
                let mapped = self.mapped(lists, first, call);
                self.flattened(&mapped, span)
            }
            Operation::Flatten => self.flattened(lists, span),
            Operation::Enumerate => self.lists(lists, span).into_iter().map(enumerated).collect(),
            Operation::Transpose => &some(self.flattened(lists, span)) | &none(),
            Operation::Zip => self.zipped(lists, first, span),
            Operation::Chain => self.concatenated(lists, first, span),
            Operation::Or => self.concatenated(&none(), &(lists | first), span),
            Operation::OrElse => {
                let other = self.maybe_call(first, call);
                self.concatenated(&none(), &(lists | &other), span)
            }
            Operation::Push | Operation::Extend | Operation::Append
                if lists.contains(&Value::Unknown) =>
            {
                self.call_unknown(name, arguments, span)
            }
            Operation::Push => self.add_to(place, &some(first.clone()), span),
            Operation::Extend => self.add_to(place, first, span),
            Operation::Append => {
                let added = self.read(first.clone());
                self.take_some_out(first, span);
                self.add_to(place, &added, span)
            }
            Operation::Fold => self.fold(lists, first.clone(), span, |scanner, total, element| {
                scanner.call_any(last, vec![total, element], name, span)
            }),
            Operation::TryFold => {
                self.take_some_out(place, span);
                self.tried_fold(lists, first, last, call)
            }
            Operation::Reduce => self.reduced(lists, first, call),
            Operation::Then => &some(self.maybe_call(first, call)) | &none(),
            Operation::ThenSome => &some(first.clone()) | &none(),
        }
    }

    /// Each value as a list. What is no list may still be iterated, by code that the scan does not
    /// see.
    pub(super) fn lists(&mut self, values: &Values, span: Span) -> Vec<List> {
        let mut lists = Vec::new();
        for value in values {
            // What is iterated through a reference may be an iterator, and be left partly used.
            if let Value::Reference(_) = value {
                self.take_some_out(&value.clone().into_set(), span);
            }
            lists.push(match value {
                Value::List(list) => list.clone(),
                _ => List::of_any(self.step(&value.clone().into_set(), &Step::Element, span)),
            });
        }
        lists
    }

    pub(super) fn elements(&mut self, lists: &Values, span: Span) -> Values {
        self.step(lists, &Step::Element, span)
    }

    pub(super) fn loosened(&mut self, lists: &Values, span: Span) -> Values {
        self.lists(lists, span).iter().map(|list| list.loosened().into_value()).collect()
    }

    pub(super) fn concatenated(&mut self, starts: &Values, ends: &Values, span: Span) -> Values {
        let ends = self.lists(ends, span);
        let mut result = Values::new();
        for start in self.lists(starts, span) {
            result.extend(ends.iter().map(|end| start.followed_by(end).into_value()));
        }
        self.capped(result, span)
    }

    /// Runs code for each element in turn, as a `for` does.
    pub(super) fn for_each(
        &mut self,
        lists: &Values,
        span: Span,
        mut run: impl FnMut(&mut Self, Values),
    ) {
        let lists = self.lists(lists, span);
        self.join_branches(lists, span, |scanner, mut list| {
            if list.first.len() > MAX_UNROLLED {
                list = list.loosened();
            }
            for element in list.first {
                scanner.scoped(|scanner| {
                    run(scanner, element);
                    Values::new()
                });
            }
            if !list.rest.is_empty() {
                scanner.repeat(span, |scanner| run(scanner, list.rest.clone()));
            }
            Values::new()
        });
    }

    pub(super) fn fold(
        &mut self,
        lists: &Values,
        initial: Values,
        span: Span,
        mut add: impl FnMut(&mut Self, Values, Values) -> Values,
    ) -> Values {
        let total = self.allocate(initial, true);
        self.for_each(lists, span, |scanner, element| {
            let new = add(scanner, scanner.values_in(total), element);
            scanner.store(&place_of_slot(total), new, span);
        });
        let result = self.values_in(total);
        self.capped(result, span)
    }

    /// A fold whose function gives an `Option` or a `Result`, and may stop it at any element.
    fn tried_fold(
        &mut self,
        lists: &Values,
        initial: &Values,
        function: &Values,
        call: &MethodCall<'_>,
    ) -> Values {
        let span = call.span;
        let lists = self.loosened(lists, span);
        let total = self.fold(&lists, initial.clone(), span, |scanner, total, element| {
            let outcome = scanner.call_any(function, vec![total, element], call.name, span);
            scanner.elements(&outcome, span)
        });
        &some(total) | &none()
    }

    /// Any number of pairs, each of an element of either side.
    fn zipped(&mut self, lefts: &Values, rights: &Values, span: Span) -> Values {
        let mut pair = Vec::new();
        for side in [lefts, rights] {
            let lists = self.loosened(side, span);
            pair.push(self.elements(&lists, span));
        }
        let pairs = Record::of_positions(None, pair).into_value().into_set();
        List::of_any(pairs).into_value().into_set()
    }

    fn reduced(&mut self, lists: &Values, function: &Values, call: &MethodCall<'_>) -> Values {
        let span = call.span;
        self.fold(lists, none(), span, |scanner, total, element| {
            let mut next = Values::new();
            if scanner.lists(&total, span).iter().any(|list| list.first.is_empty()) {
                next.clone_from(&element);
            }
            let earlier = scanner.elements(&total, span);
            if !earlier.is_empty() {
                next.extend(scanner.call_any(function, vec![earlier, element], call.name, span));
            }
            some(next)
        })
    }

    fn flattened(&mut self, lists: &Values, span: Span) -> Values {
        self.fold(lists, none(), span, |scanner, total, inner| {
            scanner.concatenated(&total, &inner, span)
        })
    }

    /// A list of options may also be collected into an option of a list. A list of pairs may be
    /// collected into a map, which reorders them and drops some.
    fn collected(&mut self, lists: &Values, span: Span) -> Values {
        let elements = self.elements(lists, span);
        let may_be_map = elements.iter().any(|element| match element {
            Value::List(option) => option.elements().any(is_pair),
            other => is_pair(other),
        });
        let lists = &if may_be_map { self.loosened(lists, span) } else { lists.clone() };
        if !elements.iter().any(|element| matches!(element, Value::List(_))) {
            return lists.clone();
        }
        let flattened = self.flattened(lists, span);
        &(lists | &none()) | &some(flattened)
    }

    /// The lists with each element put through a function. An iterator is lazy, so the function may
    /// be called for any of them.
    fn mapped(&mut self, lists: &Values, function: &Values, call: &MethodCall<'_>) -> Values {
        let mut outputs = BTreeMap::<Values, Values>::new();
        let mut lists = self.lists(lists, call.span);
        for list in &lists {
            let inputs = list.first.iter().chain([&list.rest]).filter(|input| !input.is_empty());
            outputs.extend(inputs.map(|input| (input.clone(), Values::new())));
        }
        self.repeat(call.span, |scanner| {
            scanner.join_branches(&mut outputs, call.span, |scanner, (input, output)| {
                let arguments = vec![input.clone()];
                output.extend(scanner.call_any(function, arguments, call.name, call.span));
                Values::new()
            });
        });
        for list in &mut lists {
            for element in list.first.iter_mut().chain([&mut list.rest]) {
                *element = outputs.get(element).cloned().unwrap_or_default();
            }
        }
        lists.into_iter().map(List::into_value).collect()
    }

    /// What a function returns that may or may not be called.
    fn maybe_call(&mut self, function: &Values, call: &MethodCall<'_>) -> Values {
        let before = self.memory.clone();
        let result = self.call_any(function, Vec::new(), call.name, call.span);
        self.memory.join(&before);
        result
    }

    fn add_to(&mut self, place: &Values, added: &Values, span: Span) -> Values {
        self.change(place, span, |scanner, lists| scanner.concatenated(lists, added, span));
        unknown()
    }

    fn take_some_out(&mut self, place: &Values, span: Span) {
        let loosen = |value: &Value| match value {
            Value::List(list) => list.loosened().into_value(),
            other => other.clone(),
        };
        self.change(place, span, |_, old| old.iter().map(loosen).collect());
    }

    /// Changes the lists in a place. If it may be one of several, each may also stay as it is.
    fn change(
        &mut self,
        place: &Values,
        span: Span,
        mut change: impl FnMut(&mut Self, &Values) -> Values,
    ) {
        for target in place.iter().filter(|value| matches!(value, Value::Reference(_))) {
            let target = target.clone().into_set();
            let old = self.contents(target.clone());
            let mut new = change(self, &old);
            if place.len() > 1 {
                new.extend(old);
            }
            self.store(&target, new, span);
        }
    }
}

fn is_pair(value: &Value) -> bool {
    matches!(value, Value::Record(tuple) if tuple.ty.is_none() && tuple.fields.len() == 2)
}

/// The values, and the default of their type. Only that of a list is known.
fn with_default(values: Values) -> Values {
    let is_list = values.iter().any(|value| matches!(value, Value::List(_)));
    let default = if is_list { none() } else { unknown() };
    &values | &default
}

/// The list with each element in a pair, after its number.
fn enumerated(mut list: List) -> Value {
    for element in list.first.iter_mut().chain([&mut list.rest]) {
        if !element.is_empty() {
            let pair = Record::of_positions(None, vec![unknown(), std::mem::take(element)]);
            *element = pair.into_value().into_set();
        }
    }
    list.into_value()
}
