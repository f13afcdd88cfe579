//! Conditions on properties that are named at run time.

use crate::planning::{Comparison, Condition, Test, too_many_terms};
use crate::values::{Error, Literal, Result, Value, limits};

/// How a filter compares a property with its value. On a list property it holds if any element
/// passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operator {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    AtMost,
    /// `>`
    Greater,
    /// `>=`
    AtLeast,
    /// Equals one of the elements of a list, of which there may be up to 1,000.
    In,
    /// Equals none of them.
    NotIn,
    /// Is text that starts with this text.
    StartsWith,
    /// Is text that has all the words of this text, and the last as a prefix. The store's model
    /// must give the property `#[model(search)]`.
    Matches,
}

/// A condition for an [`AnyQuery`](super::AnyQuery).
#[derive(Clone, Debug)]
#[must_use = "pass it to `AnyQuery::filter`"]
pub struct AnyFilter {
    /// A mistake is kept until the query is run.
    condition: Result<Condition>,
    /// How many tests the condition has.
    tests: usize,
    /// Whether its model says that one of its properties is unindexed.
    pub(crate) is_unindexed: bool,
}

impl AnyFilter {
    /// Compares a property, or `__key__`, with a value.
    pub fn new(property: impl Into<String>, operator: Operator, value: impl Into<Value>) -> Self {
        let name = property.into();
        Self::of_condition(&name, condition_of(&name, operator, &value.into()))
    }

    #[inline]
    pub(crate) fn of_test(name: &'static str, test: Result<Test>) -> Self {
        Self::of_condition(name, test.map(|test| Condition::Test(name.into(), test)))
    }

    #[inline]
    fn of_condition(name: &str, condition: Result<Condition>) -> Self {
        let condition = condition.map_err(|error| error.in_property(name));
        Self { condition, tests: 1, is_unindexed: false }
    }

    /// Both hold.
    pub fn and(self, other: Self) -> Self {
        self.combine(other, Condition::and)
    }

    /// Either holds. Each side needs its own index.
    pub fn or(self, other: Self) -> Self {
        self.combine(other, Condition::or)
    }

    /// Every one holds. With none, every entity passes.
    pub fn all(filters: impl IntoIterator<Item = Self>) -> Self {
        let joined = filters.into_iter().reduce(Self::and);
        joined.unwrap_or_else(|| Self::constant(Condition::All(Vec::new())))
    }

    /// At least one holds. With none, no entity passes. Each needs its own index.
    pub fn any(filters: impl IntoIterator<Item = Self>) -> Self {
        let joined = filters.into_iter().reduce(Self::or);
        joined.unwrap_or_else(|| Self::constant(Condition::Any(Vec::new())))
    }

    /// A condition that tests no property. It still counts as a test, which bounds how deep filters
    /// nest.
    fn constant(condition: Condition) -> Self {
        Self { condition: Ok(condition), tests: 1, is_unindexed: false }
    }

    fn combine(self, other: Self, join: fn(Condition, Condition) -> Condition) -> Self {
        let tests = self.tests.saturating_add(other.tests);
        let is_unindexed = self.is_unindexed || other.is_unindexed;
        let condition = match (self.condition, other.condition) {
            _ if tests > limits::QUERY_TERMS => Err(too_many_terms()),
            (Ok(first), Ok(second)) => Ok(join(first, second)),
            (Err(error), _) | (_, Err(error)) => Err(error),
        };
        Self { condition, tests, is_unindexed }
    }

    pub(super) fn into_condition(self) -> Result<Condition> {
        self.condition
    }
}

fn condition_of(name: &str, operator: Operator, value: &Value) -> Result<Condition> {
    let test = match operator {
        Operator::Equal => Test::In(vec![single(value)?]),
        Operator::NotEqual => Test::NotIn(vec![single(value)?]),
        Operator::Less => Test::Compare(Comparison::Less, single(value)?),
        Operator::AtMost => Test::Compare(Comparison::AtMost, single(value)?),
        Operator::Greater => Test::Compare(Comparison::Greater, single(value)?),
        Operator::AtLeast => Test::Compare(Comparison::AtLeast, single(value)?),
        Operator::In => Test::In(elements(value)?),
        Operator::NotIn => Test::NotIn(elements(value)?),
        Operator::StartsWith if matches!(value, Value::String(_)) => {
            Test::StartsWith(single(value)?)
        }
        Operator::StartsWith => return Err(Error::invalid("a prefix must be text")),
        Operator::Matches if let Value::String(text) = value => {
            return Condition::matches(name, text);
        }
        Operator::Matches => return Err(Error::invalid("a search must be text")),
    };
    Ok(Condition::Test(name.to_owned().into(), test))
}

fn single(value: &Value) -> Result<Literal> {
    match value {
        Value::List(_) | Value::Entity(_) => Err(Error::invalid("expected a single value")),
        _ => value.to_literal(),
    }
}

fn elements(value: &Value) -> Result<Vec<Literal>> {
    let Value::List(values) = value else {
        return Err(Error::invalid("expected a list of values"));
    };
    // One too many is enough for the planner to refuse them.
    values.iter().take(limits::ALTERNATIVES + 1).map(single).collect()
}
