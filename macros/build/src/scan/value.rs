//! What an expression may be.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kinstore_core::manifest::Column;

use super::calls::Function;
use super::draft::{Alternatives, Draft};
use super::memory::Location;
use crate::program::Definition;

/// The most forms that one query is followed in: eight optional filters make this many.
pub(super) const MAX_FORMS: usize = 256;

/// Everything that an expression may be. It is empty only in code that is never reached.
pub(super) type Values = BTreeSet<Value>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Query(Rc<Draft>),
    Filter(Model, Alternatives),
    Order(Model, Column),
    Property(Model, String),
    /// A property that can only be filtered by.
    Unindexed(Model, String),
    Text(String),
    List(List),
    Record(Record),
    /// Something of which only the type is known. That tells whose methods are called on it.
    Instance(KnownType),
    /// A `&mut`. A shared reference stands for what it refers to.
    Reference(Location),
    Function(Rc<Function>),
    /// What `into` makes of this value, which is not known until its use shows the type.
    Conversion(Box<Value>),
    /// Something that will not compile. The compiler explains it better.
    Mistake,
    Unknown,
}

/// A position in the program's models, or `None` if the model is dynamic or unknown.
pub(super) type Model = Option<usize>;

/// A `Vec`, an array or an iterator. An `Option` or a `Result` is a list of at most one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct List {
    /// The elements that it certainly starts with.
    pub(super) first: Vec<Values>,
    /// Any number of these follow, in any order.
    pub(super) rest: Values,
}

/// A struct or a tuple.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Record {
    /// `None` for a tuple.
    pub(super) ty: Option<KnownType>,
    /// By name or position. A field that is not here is unknown.
    pub(super) fields: BTreeMap<String, Values>,
}

/// A type, and its first type argument if that is a model: the `Item` of `Repository<Item>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KnownType {
    pub(super) definition: Definition,
    pub(super) argument: Model,
}

pub(super) fn unknown() -> Values {
    Value::Unknown.into_set()
}

pub(super) fn is_unknown(values: &Values) -> bool {
    values.len() == 1 && matches!(values.first(), Some(Value::Unknown))
}

/// `None`, an `Err`, or an empty list.
pub(super) fn none() -> Values {
    Value::List(List::default()).into_set()
}

/// `Some` or `Ok` of one of these.
pub(super) fn some(values: Values) -> Values {
    List { first: vec![values], rest: Values::new() }.into_value().into_set()
}

impl Value {
    pub(super) fn into_set(self) -> Values {
        let mut values = Values::new();
        values.insert(self);
        values
    }

    /// Whether it is a query or a part of one.
    pub(super) fn is_part(&self) -> bool {
        use Value::{Filter, Order, Property, Query, Unindexed};
        matches!(self, Query(_) | Filter(..) | Order(..) | Property(..) | Unindexed(..))
    }

    /// Whether it passes a test, or something inside it does.
    pub(super) fn holds(&self, test: &impl Fn(&Self) -> bool) -> bool {
        match self {
            Self::List(list) => list.elements().any(|value| value.holds(test)),
            Self::Record(record) => record.fields.values().flatten().any(|value| value.holds(test)),
            Self::Conversion(source) => test(self) || source.holds(test),
            _ => test(self),
        }
    }

    pub(super) fn known_type(&self) -> Option<&KnownType> {
        match self {
            Self::Instance(ty) => Some(ty),
            Self::Record(record) => record.ty.as_ref(),
            _ => None,
        }
    }

    /// The model that is the first argument of its type.
    pub(super) fn model(&self) -> Model {
        match self {
            Self::Query(draft) => draft.model,
            Self::Filter(model, _)
            | Self::Order(model, _)
            | Self::Property(model, _)
            | Self::Unindexed(model, _) => *model,
            _ => self.known_type()?.argument,
        }
    }
}

impl List {
    /// Any number of these.
    pub(super) fn of_any(rest: Values) -> Self {
        Self { first: Vec::new(), rest }
    }

    pub(super) fn elements(&self) -> impl Iterator<Item = &Value> {
        self.first.iter().flatten().chain(&self.rest)
    }

    /// Some of its elements, in any order.
    pub(super) fn loosened(&self) -> Self {
        Self::of_any(self.elements().cloned().collect())
    }

    pub(super) fn followed_by(&self, other: &Self) -> Self {
        let mut joined = self.clone();
        if self.rest.is_empty() {
            joined.first.extend_from_slice(&other.first);
            joined.rest.clone_from(&other.rest);
        } else {
            joined.rest.extend(other.elements().cloned());
        }
        joined
    }

    /// A list that has nothing known in it is not worth following.
    pub(super) fn into_value(self) -> Value {
        let is_all_unknown = self.elements().all(|value| matches!(value, Value::Unknown));
        let is_empty = self.elements().next().is_none();
        if is_all_unknown && !is_empty { Value::Unknown } else { Value::List(self) }
    }

    /// Makes this a list that may be either.
    fn merge(&mut self, mut other: Self) {
        let common = self.first.len().min(other.first.len());
        self.rest.extend(self.first.drain(common..).flatten());
        self.rest.extend(other.first.drain(common..).flatten());
        self.rest.extend(other.rest);
        for (mine, theirs) in self.first.iter_mut().zip(other.first) {
            mine.extend(theirs);
        }
    }
}

impl Record {
    pub(super) fn of_positions(ty: Option<KnownType>, fields: Vec<Values>) -> Self {
        let named = fields.into_iter().enumerate().map(|(at, field)| (at.to_string(), field));
        Self { ty, fields: named.collect() }
    }

    /// A tuple that has nothing known in it is not worth following.
    pub(super) fn into_value(self) -> Value {
        if self.ty.is_none() && self.fields.values().all(is_unknown) {
            return Value::Unknown;
        }
        Value::Record(self)
    }

    /// Makes this a record that may be either.
    fn merge(&mut self, mut other: Self) {
        for (name, mine) in &mut self.fields {
            mine.extend(other.fields.remove(name).unwrap_or_else(unknown));
        }
        for (name, mut theirs) in other.fields {
            theirs.insert(Value::Unknown);
            self.fields.insert(name, theirs);
        }
    }
}

/// Merges the lists into one, and the records of each type into one. This keeps all that they may
/// hold, and stops a loop from making ever longer lists.
pub(super) fn widened(values: Values) -> Values {
    let mut result = Values::new();
    let mut merged_list: Option<List> = None;
    let mut records: Vec<Record> = Vec::new();
    for value in values {
        match value {
            Value::List(list) => match &mut merged_list {
                Some(merged) => merged.merge(list),
                None => merged_list = Some(list),
            },
            Value::Record(record) => match records.iter_mut().find(|other| other.ty == record.ty) {
                Some(merged) => merged.merge(record),
                None => records.push(record),
            },
            other => {
                result.insert(other);
            }
        }
    }
    if let Some(List { first, rest }) = merged_list {
        let first = first.into_iter().map(widened).collect();
        result.insert(List { first, rest: widened(rest) }.into_value());
    }
    for mut record in records {
        for field in record.fields.values_mut() {
            *field = widened(std::mem::take(field));
        }
        result.insert(Value::Record(record));
    }
    result
}
