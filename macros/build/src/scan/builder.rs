//! What the query builder's own constructors, constants and methods do.

use std::rc::Rc;

use kinstore_core::__private::words_of;
use kinstore_core::manifest::{Column, KEY};
use kinstore_syntax::CLASS;
use proc_macro2::Span;

use super::Scanner;
use super::draft::{Alternatives, Draft, Start};
use super::methods::MethodCall;
use super::reason::Cause;
use super::value::{KnownType, Model, Value, Values, none, some, unknown};
use super::vocabulary::{Clause, Constructor, Effect, Join, Method};

impl Scanner<'_> {
    /// `Greeting::query()`, `Dynamic::query("Kind")`, `Gql::parse("..")` and their like.
    pub(super) fn construct(
        &mut self,
        constructor: Constructor,
        arguments: &[Values],
        span: Span,
    ) -> Values {
        if arguments.len() != constructor.parameters() {
            // This is another type's function of the same name.
            return self.call_unknown("query", arguments, span);
        }
        let argument = self.read(arguments.first().cloned().unwrap_or_default());
        let origin = self.place(span);
        let draft = |start, model| Draft::new(origin.clone(), start, model);
        match constructor {
            Constructor::Model(model) => {
                let start = model.map_or(Start::UnknownKind, |model| self.start_of(model));
                draft(start, model).into_value().into_set()
            }
            Constructor::Kindless => draft(Start::Kindless, None).into_value().into_set(),
            Constructor::OfKind => {
                let otherwise = draft(Start::UnknownKind, None).into_value();
                map_texts(&argument, |kind| draft(Start::Kind(kind), None).into_value(), &otherwise)
            }
            Constructor::Property => {
                map_texts(&argument, |name| Value::Property(None, name), &Value::Unknown)
            }
            Constructor::Gql => {
                let of_any_text = Draft { is_statement: true, ..draft(Start::UnknownKind, None) };
                let otherwise = of_any_text.give_up(self.reason(Cause::Text, span));
                let parsed = map_texts(
                    &argument,
                    |text| draft(Start::Gql(text), None).into_value(),
                    &otherwise,
                );
                &some(parsed) | &none()
            }
            Constructor::Joined(join) => {
                let of_none = match join {
                    Join::And => Alternatives::everything(),
                    Join::Or => Alternatives::nothing(),
                };
                let initial = Value::Filter(None, of_none).into_set();
                self.fold(&argument, initial, span, |scanner, totals, filters| {
                    let mut joined = Values::new();
                    for total in &totals {
                        joined.extend(scanner.joined(total, join, &filters, span));
                    }
                    joined
                })
            }
        }
    }

    fn start_of(&self, model: usize) -> Start {
        let (declared, _) = &self.program.models[model];
        Start::Kind(declared.kind.clone())
    }

    /// The values of a model's constant, such as `Greeting::AUTHOR`. It has none if it is no such
    /// constant.
    pub(super) fn model_constant(&self, owner: &KnownType, constant: &str) -> Values {
        let has_own = |body: &usize| self.program.bodies[*body].belongs_to(&owner.definition);
        if self.program.bodies_named(constant).iter().any(has_own) {
            return Values::new();
        }
        let mut values = Values::new();
        if let Some(model) = owner.model() {
            let twins = self.program.twins_of(model);
            values.extend(twins.filter_map(|twin| self.declared_constant(twin, constant)));
        }
        if values.is_empty() && constant == "KEY" {
            values.insert(Value::Property(owner.model(), KEY.to_owned()));
        }
        values
    }

    fn declared_constant(&self, model: usize, constant: &str) -> Option<Value> {
        let (declared, _) = &self.program.models[model];
        match declared.fields.iter().find(|field| field.constant == constant) {
            Some(field) if field.indexed => Some(Value::Property(Some(model), field.name.clone())),
            Some(field) if field.is_serde => Some(Value::Mistake),
            Some(field) => Some(Value::Unindexed(Some(model), field.name.clone())),
            None if declared.variant_names().any(|names| names.constant == constant) => {
                Some(Value::Filter(Some(model), Alternatives::test(CLASS, false)))
            }
            None if constant == "KIND" => Some(Value::Text(declared.kind.clone())),
            None => None,
        }
    }

    /// The outcome of one of the builder's methods on one value.
    pub(super) fn builder_method(
        &mut self,
        receiver: &Value,
        method: &Method,
        call: &MethodCall<'_>,
    ) -> Values {
        let span = call.span;
        let takes_part = matches!(method.effect, Effect::Clause(_) | Effect::Dot | Effect::Join(_));
        let argument = match call.arguments {
            [only] if takes_part => self.converted(only, span),
            operands => self.call_unknown(method.name, operands, span),
        };
        match (receiver, method.effect) {
            (_, Effect::Same) => receiver.clone().into_set(),
            (_, Effect::Inspect) => unknown(),
            (Value::Query(draft), _) => self.query_method(draft, method, &argument, span),
            (Value::Filter(..), Effect::Join(join)) => self.joined(receiver, join, &argument, span),
            (Value::Property(model, name), Effect::Sort(direction)) => {
                Value::Order(*model, Column::new(name.clone(), direction)).into_set()
            }
            (Value::Property(model, outer), Effect::Dot) => {
                argument.iter().map(|inner| nested(*model, outer, inner)).collect()
            }
            (Value::Property(model, name) | Value::Unindexed(model, name), effect) => {
                let test = match effect {
                    Effect::Equality => Alternatives::test(name, false),
                    Effect::Inequality => Alternatives::test(name, true),
                    Effect::Search => Alternatives::test(&words_of(name), false),
                    _ => return Value::Mistake.into_set(),
                };
                Value::Filter(*model, test).into_set()
            }
            (_, Effect::Run(_) | Effect::Dynamic) => unknown(),
            _ => Value::Mistake.into_set(),
        }
    }

    /// An argument that must be one of the builder's types.
    fn converted(&mut self, argument: &Values, span: Span) -> Values {
        let mut values = Values::new();
        for value in self.read(argument.clone()) {
            match value {
                Value::Conversion(source) => values.extend(self.convert(&source, None, span)),
                other => values.extend([other]),
            }
        }
        values
    }

    /// `first.and(second)` or `first.or(second)`, for each second.
    fn joined(&mut self, first: &Value, join: Join, seconds: &Values, span: Span) -> Values {
        let mut result = Values::new();
        for second in self.converted(seconds, span) {
            result.insert(match (first, &second) {
                (Value::Filter(model, first), Value::Filter(other, second))
                    if self.may_be_same_model(*model, *other) =>
                {
                    let both = match join {
                        Join::And => first.and(second),
                        Join::Or => first.or(second),
                    };
                    Value::Filter(model.or(*other), both)
                }
                (Value::Filter(..) | Value::Mistake, Value::Filter(..) | Value::Mistake) => {
                    Value::Mistake
                }
                _ => Value::Unknown,
            });
        }
        result
    }

    fn query_method(
        &mut self,
        draft: &Rc<Draft>,
        method: &Method,
        argument: &Values,
        span: Span,
    ) -> Values {
        let changed = match method.effect {
            Effect::Clause(Clause::OptionalFilter) => {
                let mut result = Values::new();
                for option in self.lists(argument, span) {
                    if option.first.is_empty() {
                        result.insert(Value::Query(draft.clone()));
                    }
                    let filters = self.converted(&option.elements().cloned().collect(), span);
                    result.extend(self.with_each(draft, Clause::Filter, method, &filters, span));
                }
                return result;
            }
            Effect::Clause(clause) => return self.with_each(draft, clause, method, argument, span),
            Effect::ToQuery => Draft { is_statement: false, ..Draft::clone(draft) }.into_value(),
            Effect::Ancestor => draft.changed(|draft| draft.ancestors = 2.min(draft.ancestors + 1)),
            Effect::AllowFiltering => draft.changed(|draft| draft.allows_filtering = true),
            Effect::Distinct => draft.changed(|draft| draft.distinct.clone_from(&draft.projection)),
            Effect::Run(walk) => {
                self.run(draft, span, walk);
                Value::Unknown
            }
            Effect::Dynamic => {
                self.losses.models.insert(draft.model);
                Value::Unknown
            }
            _ => Value::Mistake,
        };
        changed.into_set()
    }

    /// The query with a clause added, for each thing that the method may be given.
    fn with_each(
        &self,
        draft: &Draft,
        clause: Clause,
        method: &Method,
        arguments: &Values,
        span: Span,
    ) -> Values {
        let with_one = |argument| match self.with_clause(draft, clause, argument) {
            Some(form) => form,
            None => draft.give_up(self.reason(Cause::Argument(method.name), span)),
        };
        arguments.iter().map(with_one).collect()
    }

    /// `None` if the argument is not known well enough.
    fn with_clause(&self, draft: &Draft, clause: Clause, argument: &Value) -> Option<Value> {
        let model = argument.model().filter(|_| argument.is_part());
        let is_unusable = |value: &Value| matches!(value, Value::Mistake | Value::Unindexed(..));
        if !self.may_be_same_model(draft.model, model) || argument.holds(&is_unusable) {
            return Some(Value::Mistake);
        }
        let mut draft = draft.clone();
        // A generic query has the kind of the model whose property it uses.
        if draft.has_unknown_kind()
            && draft.unfollowed.is_none()
            && let Some(model) = model
        {
            draft.start = self.start_of(model);
            draft.model = Some(model);
        }
        let form = match (clause, argument) {
            (Clause::Filter, Value::Filter(_, filter)) => {
                draft.changed(|draft| draft.filter = draft.filter.and(filter))
            }
            (Clause::Order, Value::Order(_, sort)) => draft.changed(|draft| {
                if draft.sorts.iter().all(|earlier| earlier.name != sort.name) {
                    draft.sorts.push(sort.clone());
                }
            }),
            (Clause::CountBy, Value::Property(_, name)) => {
                draft.changed(|draft| draft.count_by = Some(name.clone()))
            }
            (Clause::Project, _) => {
                let names = properties(argument)?;
                draft.changed(|draft| draft.projection = names)
            }
            (Clause::DistinctOn, _) => {
                let names = properties(argument)?;
                draft.changed(|draft| draft.distinct = names)
            }
            _ => return None,
        };
        Some(form)
    }

    /// Models of one name count as the same, because `#[cfg]` may choose between them.
    fn may_be_same_model(&self, first: Model, second: Model) -> bool {
        let name = |model: usize| &self.program.models[model].0.ident;
        first
            .zip(second)
            .is_none_or(|(first, second)| first == second || name(first) == name(second))
    }
}

/// `outer.dot(inner)`
fn nested(model: Model, outer: &str, inner: &Value) -> Value {
    match inner {
        Value::Property(_, inner) => Value::Property(model, format!("{outer}.{inner}")),
        Value::Unindexed(_, inner) => Value::Unindexed(model, format!("{outer}.{inner}")),
        Value::Mistake => Value::Mistake,
        _ => Value::Unknown,
    }
}

/// Makes a value from each known text. Anything that is not a known text gives `otherwise`.
fn map_texts(texts: &Values, make: impl Fn(String) -> Value, otherwise: &Value) -> Values {
    let mapped = texts.iter().map(|value| match value {
        Value::Text(text) => make(text.clone()),
        _ => otherwise.clone(),
    });
    mapped.collect()
}

/// The names of one property, or of a tuple of them.
fn properties(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Property(_, name) => Some(vec![name.clone()]),
        Value::Record(tuple) if tuple.ty.is_none() => {
            let mut names = Vec::new();
            for field in tuple.fields.values() {
                if field.len() != 1 {
                    return None;
                }
                names.extend(properties(field.first()?)?);
            }
            Some(names)
        }
        _ => None,
    }
}
