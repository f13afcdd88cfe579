//! The query builder's own constructors, constants and methods.

use kinstore_core::__private::words_of;
use kinstore_core::manifest::{Column, Direction, KEY};
use kinstore_core::plan::Walk;
use kinstore_syntax::CLASS;
use proc_macro2::Span;

use super::Scanner;
use super::value::{Alternatives, Draft, MAX_FORMS, Model, Start, Value, Values, unknown};
use crate::program::Definition;

/// Methods that give back what they were called on, as far as an index goes.
const PASS_THROUGH: [&str; 27] = [
    "retain",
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
/// Methods that run a query forward.
const TERMINALS: [&str; 16] = [
    "fetch",
    "first",
    "stream",
    "analyze",
    "watch",
    "watch_count",
    "count",
    "sum",
    "average",
    "min",
    "max",
    "explain",
    "page",
    "page_with",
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
        let scope = self.scope();
        let origin = self.place(span);
        let draft = |start, model| Draft::new(origin.clone(), start, model);
        let query = |start, model| Value::Query(Box::new(draft(start, model)));
        let values = match (self.program.original_name(scope, owner)?, function, arguments) {
            ("Dynamic", "kindless", []) => query(Start::Kindless, None).into_set(),
            ("Dynamic", "query", [kinds]) => {
                let otherwise = query(Start::UnknownKind, None);
                map_texts(kinds, |kind| query(Start::Kind(kind), None), &otherwise)
            }
            ("Dynamic", "property", [names]) => {
                map_texts(names, |name| Value::Property(None, name), &Value::Unknown)
            }
            ("Gql", "parse", [texts]) => {
                let otherwise =
                    draft(Start::UnknownKind, None).give_up("its text is not a literal".into());
                map_texts(texts, |text| query(Start::Gql(text), None), &otherwise)
            }
            (_, "query", []) => {
                if let Some(model) = self.program.model(scope, owner) {
                    return Some(query(self.start_of(model), Some(model)).into_set());
                }
                // A `query` function of a module, or of a type that is no model, is not ours.
                if let Some(Definition::Type | Definition::Module(_)) =
                    self.program.resolve(scope, owner)
                {
                    return None;
                }
                query(Start::UnknownKind, None).into_set()
            }
            _ => return None,
        };
        Some(values)
    }

    fn start_of(&self, model: usize) -> Start {
        let (declared, _) = &self.program.models[model];
        Start::Kind(declared.kind.clone())
    }

    /// Whether the path is that of a function that starts a query.
    pub(super) fn is_constructor(&self, owner: &[String], function: &str) -> bool {
        match (self.program.original_name(self.scope(), owner), function) {
            (Some("Dynamic"), "query" | "kindless") | (Some("Gql"), "parse") => true,
            (_, "query") => self.program.model(self.scope(), owner).is_some(),
            _ => false,
        }
    }

    /// The value of a model's constant, such as `Greeting::AUTHOR`.
    pub(super) fn property(&self, owner: &[String], constant: &str) -> Option<Value> {
        let key = |model| (constant == "KEY").then(|| Value::Property(model, KEY.to_owned()));
        let Some(model) = self.program.model(self.scope(), owner) else { return key(None) };
        let (declared, _) = &self.program.models[model];
        match declared.fields.iter().find(|field| field.constant == constant) {
            Some(field) if field.indexed => Some(Value::Property(Some(model), field.name.clone())),
            Some(field) if field.is_serde => Some(Value::Mistake),
            Some(field) => Some(Value::Unindexed(Some(model), field.name.clone())),
            None if declared.variant_names().any(|names| names.constant == constant) => {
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
                    Value::Unindexed(_, inner) => {
                        Value::Unindexed(*model, format!("{outer}.{inner}"))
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
            (Value::Unindexed(..), "asc" | "desc" | "dot") => Value::Mistake.into_set(),
            (Value::Property(model, property) | Value::Unindexed(model, property), _)
                if EQUALITIES.contains(&name) || INEQUALITIES.contains(&name) =>
            {
                Value::Filter(*model, Alternatives::test(property, INEQUALITIES.contains(&name)))
                    .into_set()
            }
            (Value::Property(model, property) | Value::Unindexed(model, property), "matches") => {
                Value::Filter(*model, Alternatives::test(&words_of(property), false)).into_set()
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
        let values = match name {
            "filter" | "order" | "project" | "distinct_on" | "count_by" => {
                argument.iter().map(|value| self.add_clause(draft, name, value, span)).collect()
            }
            "ancestor" => {
                changed(draft, |draft| draft.ancestors = 2.min(draft.ancestors + 1)).into_set()
            }
            "allow_filtering" => changed(draft, |draft| draft.allows_filtering = true).into_set(),
            "distinct" => {
                changed(draft, |draft| draft.distinct.clone_from(&draft.projection)).into_set()
            }
            "dynamic" | "check" | "is_aggregate" | "is_grouped" => unknown(),
            "page_before" => {
                self.run(draft, span, Walk::Backward);
                unknown()
            }
            _ if TERMINALS.contains(&name) => {
                self.run(draft, span, Walk::Forward);
                unknown()
            }
            _ => return None,
        };
        Some(values)
    }

    /// The query after `filter`, `order`, `project`, `distinct_on` or `count_by` with one possible argument.
    fn add_clause(&self, draft: &Draft, method: &str, argument: &Value, span: Span) -> Value {
        match (method, argument) {
            ("filter", Value::Filter(model, filter)) if may_be_same_model(draft.model, *model) => {
                changed(draft, |draft| {
                    self.infer_kind(draft, *model);
                    draft.filter = draft.filter.and(filter);
                })
            }
            ("order", Value::Order(model, sort)) if may_be_same_model(draft.model, *model) => {
                changed(draft, |draft| {
                    self.infer_kind(draft, *model);
                    if draft.sorts.iter().all(|earlier| earlier.name != sort.name) {
                        draft.sorts.push(sort.clone());
                    }
                })
            }
            ("project", _) if let Some(names) = properties(argument) => {
                changed(draft, |draft| draft.projection = names)
            }
            ("count_by", Value::Property(_, name)) => {
                changed(draft, |draft| draft.count_by = Some(name.clone()))
            }
            ("distinct_on", _) if let Some(names) = properties(argument) => {
                changed(draft, |draft| draft.distinct = names)
            }
            (_, Value::Filter(..) | Value::Order(..) | Value::Unindexed(..) | Value::Mistake) => {
                Value::Mistake
            }
            _ => {
                let line = span.start().line;
                draft.give_up(format!(
                    "what `{method}` is given on line {line} is not known until run time"
                ))
            }
        }
    }

    /// Gives a generic query the kind of the model whose property it uses.
    fn infer_kind(&self, draft: &mut Draft, model: Model) {
        if draft.has_unknown_kind()
            && let Some(model) = model
        {
            draft.start = self.start_of(model);
            draft.model = Some(model);
        }
    }
}

/// A copy of the query with a change made to it. An unfollowed query stays as it is.
fn changed(draft: &Draft, change: impl FnOnce(&mut Draft)) -> Value {
    let mut draft = Box::new(draft.clone());
    if draft.unfollowed.is_none() {
        change(&mut draft);
    }
    Value::Query(draft)
}

/// Makes a value from each known text. Anything that is not a known text gives `otherwise`.
fn map_texts(texts: &Values, make: impl Fn(String) -> Value, otherwise: &Value) -> Values {
    let mapped = texts.iter().map(|value| match value {
        Value::Text(text) => make(text.clone()),
        _ => otherwise.clone(),
    });
    mapped.collect()
}

/// The outcome of a method whose receiver has no values: it is `None`, or was unwrapped from `None`
/// in code that is never reached. A method that might store something in it has no known outcome.
pub(super) fn method_on_none(name: &str, arguments: &[Values]) -> Option<Values> {
    let yields_nothing =
        [&PASS_THROUGH[..], &EQUALITIES, &INEQUALITIES, &["matches", "and", "asc", "desc"]];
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
    query.is_none() || property.is_none() || query == property
}

/// The names of one property, or of a tuple of them.
fn properties(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Property(_, name) => Some(vec![name.clone()]),
        Value::Tuple(parts) => {
            let mut names = Vec::new();
            for part in parts {
                if part.len() != 1 {
                    return None;
                }
                names.extend(properties(part.first()?)?);
            }
            Some(names)
        }
        _ => None,
    }
}
