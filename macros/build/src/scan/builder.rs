//! The query builder's own constructors, constants and methods.

use kinstore_core::manifest::{Column, Direction, KEY};
use kinstore_core::plan::Walk;
use kinstore_syntax::CLASS;
use proc_macro2::Span;

use super::Scanner;
use super::value::{Alternatives, Draft, MAX_FORMS, Model, Start, Value, Values, unknown};
use crate::program::Definition;

/// Methods that give back what they were called on, as far as an index goes.
const PASS_THROUGH: [&str; 26] = [
    "limit",
    "offset",
    "start_at",
    "end_at",
    "keys_only",
    "bind",
    "bind_cursor",
    "entities",
    "rows",
    "clone",
    "to_owned",
    "into",
    "as_ref",
    "unwrap",
    "expect",
    "map_err",
    "iter",
    "into_iter",
    "cloned",
    "copied",
    "flatten",
    "ok",
    "ok_or",
    "ok_or_else",
    "context",
    "with_context",
];
/// Methods that only look at what they are called on.
const INSPECTIONS: [&str; 4] = ["is_some", "is_none", "is_ok", "is_err"];
const TERMINALS: [&str; 10] = [
    "fetch",
    "first",
    "stream",
    "count",
    "sum",
    "average",
    "explain",
    "page",
    "aggregate",
    "delete",
];
const EQUALITIES: [&str; 4] = ["eq", "is_in", "contains", "contains_any"];
const INEQUALITIES: [&str; 7] = ["ne", "not_in", "lt", "le", "gt", "ge", "starts_with"];

impl Scanner<'_> {
    /// `Greeting::query()`, `Dynamic::query("Kind")`, `Gql::parse("..")` and their like.
    pub(super) fn construct(
        &self,
        owner: &[String],
        function: &str,
        arguments: &[Values],
        span: Span,
    ) -> Option<Values> {
        let (scope, origin) = (self.scope(), self.place(span));
        let query = |start, model| Value::Query(Box::new(Draft::new(origin.clone(), start, model)));
        let unseen = || {
            Draft::new(origin.clone(), Start::UnknownKind, None)
                .give_up("its text is not a literal".into())
        };
        let each_text = |texts: &Values, make: &dyn Fn(&String) -> Value, otherwise: Value| {
            let make = |value: &Value| {
                if let Value::Text(text) = value { make(text) } else { otherwise.clone() }
            };
            texts.iter().map(make).collect()
        };
        Some(match (self.program.original_name(scope, owner)?, function, arguments) {
            ("Dynamic", "kindless", []) => query(Start::Kindless, None).into_set(),
            ("Dynamic", "query", [kinds]) => each_text(
                kinds,
                &|kind| query(Start::Kind(kind.clone()), None),
                query(Start::UnknownKind, None),
            ),
            ("Dynamic", "property", [names]) => {
                each_text(names, &|it| Value::Property(None, it.clone()), Value::Unknown)
            }
            ("Gql", "parse", [texts]) => {
                each_text(texts, &|text| query(Start::Gql(text.clone()), None), unseen())
            }
            (_, "query", []) => match self.program.model(scope, owner) {
                Some(model) => {
                    query(Start::Kind(self.program.models[model].0.kind.clone()), Some(model))
                        .into_set()
                }
                None if matches!(
                    self.program.resolve(scope, owner),
                    Some(Definition::Type | Definition::Module(_))
                ) =>
                {
                    return None;
                }
                None => query(Start::UnknownKind, None).into_set(),
            },
            _ => return None,
        })
    }

    /// Whether the path is that of a function that starts a query.
    pub(super) fn is_constructor(&self, owner: &[String], function: &str) -> bool {
        match (self.program.original_name(self.scope(), owner), function) {
            (Some("Dynamic"), "query" | "kindless") | (Some("Gql"), "parse") => true,
            (_, "query") => self.program.model(self.scope(), owner).is_some(),
            _ => false,
        }
    }

    /// `Greeting::AUTHOR`.
    pub(super) fn property(&self, owner: &[String], constant: &str) -> Option<Value> {
        let key = |model| (constant == "KEY").then(|| Value::Property(model, KEY.to_owned()));
        let Some(model) = self.program.model(self.scope(), owner) else { return key(None) };
        let declared = &self.program.models[model].0;
        let mut variants = declared.variants.iter().filter_map(|variant| variant.names.as_ref());
        match declared.fields.iter().find(|field| field.constant == constant) {
            Some(field) if field.indexed => Some(Value::Property(Some(model), field.name.clone())),
            Some(_) => Some(Value::Mistake),
            None if variants.any(|names| names.constant == constant) => {
                Some(Value::Filter(Some(model), Alternatives::test(CLASS, false)))
            }
            None => key(Some(model)),
        }
    }

    /// The outcome of a method on one value, if the method is the builder's.
    pub(super) fn method(
        &mut self,
        receiver: &Value,
        name: &str,
        arguments: &[Values],
        span: Span,
    ) -> Option<Values> {
        let argument = arguments.first().cloned().unwrap_or_else(unknown);
        Some(match (receiver, name) {
            (Value::Unknown, _) => return None,
            (Value::Mistake, _) => Value::Mistake.into_set(),
            _ if PASS_THROUGH.contains(&name) => receiver.clone().into_set(),
            _ if INSPECTIONS.contains(&name) => unknown(),
            (Value::Query(draft), "variant") => {
                self.query_method(draft, "filter", &argument, span)?
            }
            (Value::Filter(..), "is") => receiver.clone().into_set(),
            (Value::Property(model, outer), "dot") => {
                let joined = argument.into_iter().map(|inner| match inner {
                    Value::Property(_, inner) => {
                        Value::Property(*model, format!("{outer}.{inner}"))
                    }
                    Value::Mistake => Value::Mistake,
                    _ => Value::Unknown,
                });
                joined.collect()
            }
            (Value::Query(draft), _) => self.query_method(draft, name, &argument, span)?,
            (Value::Property(model, property), "asc" | "desc") => {
                let direction =
                    if name == "asc" { Direction::Ascending } else { Direction::Descending };
                Value::Order(*model, Column::new(property.clone(), direction)).into_set()
            }
            (Value::Property(model, property), _)
                if EQUALITIES.contains(&name) || INEQUALITIES.contains(&name) =>
            {
                Value::Filter(*model, Alternatives::test(property, INEQUALITIES.contains(&name)))
                    .into_set()
            }
            (Value::Filter(model, first), "and" | "or") => {
                let join = if name == "and" { Alternatives::and } else { Alternatives::or };
                let joined = argument.into_iter().map(|second| match second {
                    Value::Filter(other, second) if may_be_same_model(*model, other) => {
                        Value::Filter(*model, join(first, &second))
                    }
                    Value::Filter(..) | Value::Mistake => Value::Mistake,
                    _ => Value::Unknown,
                });
                // This may be an `Option`'s method, given `None`.
                let joined: Values = joined.collect();
                if joined.is_empty() { receiver.clone().into_set() } else { joined }
            }
            _ => return None,
        })
    }

    fn query_method(
        &mut self,
        draft: &Draft,
        name: &str,
        argument: &Values,
        span: Span,
    ) -> Option<Values> {
        let changed = |change: &dyn Fn(&mut Draft)| {
            let mut draft = Box::new(draft.clone());
            if draft.unfollowed.is_none() {
                change(&mut draft);
            }
            Value::Query(draft)
        };
        let line = span.start().line;
        // A generic query is of the model whose property it is given.
        let adopt = |draft: &mut Draft, model: Model| {
            if let Some(at) = model.filter(|_| draft.has_unknown_kind()) {
                let kind = self.program.models[at].0.kind.clone();
                (draft.start, draft.model) = (Start::Kind(kind), model);
            }
        };
        let step = |value: &Value| match (name, value) {
            ("filter", Value::Filter(model, filter)) if may_be_same_model(draft.model, *model) => {
                changed(&|draft| {
                    adopt(draft, *model);
                    draft.filter = draft.filter.and(filter);
                })
            }
            ("order", Value::Order(model, sort)) if may_be_same_model(draft.model, *model) => {
                changed(&|draft| {
                    adopt(draft, *model);
                    if draft.sorts.iter().all(|earlier| earlier.name != sort.name) {
                        draft.sorts.push(sort.clone());
                    }
                })
            }
            ("project" | "distinct_on", _) if let Some(names) = properties(value) => {
                changed(&|draft| {
                    let list =
                        if name == "project" { &mut draft.projection } else { &mut draft.distinct };
                    list.clone_from(&names);
                })
            }
            (_, Value::Filter(..) | Value::Order(..) | Value::Mistake) => Value::Mistake,
            _ => draft.give_up(format!(
                "what `{name}` is given on line {line} is not known until run time"
            )),
        };
        Some(match name {
            "filter" | "order" | "project" | "distinct_on" => argument.iter().map(step).collect(),
            "ancestor" => changed(&|draft| draft.ancestors = 2.min(draft.ancestors + 1)).into_set(),
            "distinct" => changed(&|draft| draft.distinct.clone_from(&draft.projection)).into_set(),
            "dynamic" | "check" | "is_aggregate" => unknown(),
            _ if TERMINALS.contains(&name) || name == "page_before" => {
                self.run(
                    draft,
                    span,
                    if name == "page_before" { Walk::Backward } else { Walk::Forward },
                );
                unknown()
            }
            _ => return None,
        })
    }
}

/// The outcome of a method on what is certainly `None`, or was taken out of that and so is never
/// reached, if the method cannot put anything there.
pub(super) fn method_on_none(name: &str, arguments: &[Values]) -> Option<Values> {
    let yields_nothing = [&PASS_THROUGH[..], &EQUALITIES, &INEQUALITIES, &["and", "asc", "desc"]];
    match (name, arguments) {
        ("or", [other]) => Some(other.clone()),
        _ if INSPECTIONS.contains(&name) => Some(unknown()),
        _ => yields_nothing.iter().any(|names| names.contains(&name)).then(Values::new),
    }
}

/// Gives up on values that have too many alternatives, so that a scan stays quick.
pub(super) fn cap_forms(values: Values) -> Values {
    if values.len() <= MAX_FORMS {
        return values;
    }
    let give_up = |value| match value {
        Value::Query(draft) => draft.give_up(format!("it has more than {MAX_FORMS} forms")),
        Value::Tuple(_) => value,
        _ => Value::Unknown,
    };
    values.into_iter().map(give_up).collect()
}

fn may_be_same_model(query: Model, property: Model) -> bool {
    query.zip(property).is_none_or(|(query, property)| query == property)
}

/// The names of one property, or of a tuple of them.
fn properties(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Property(_, name) => Some(vec![name.clone()]),
        Value::Tuple(parts) => {
            let names =
                parts.iter().map(|part| properties(part.first().filter(|_| part.len() == 1)?));
            names.collect::<Option<Vec<_>>>().map(|names| names.concat())
        }
        _ => None,
    }
}
