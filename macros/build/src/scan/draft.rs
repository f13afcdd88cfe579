//! A query under construction. Operands are left out, since the index that a query needs does not
//! depend on them; that also lets a loop that adds filters reach a fixed point.

use std::collections::BTreeSet;
use std::rc::Rc;

use kinstore_core::__private::Literal;
use kinstore_core::manifest::Column;
use kinstore_core::plan::{Comparison, Condition, CountBy, Spec, Test};
use kinstore_core::{AnyKey, Gql, limits};

use super::reason::Reason;
use super::value::{Model, Value};
use crate::Place;

/// A filter as an `OR` of `AND`s.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Alternatives(BTreeSet<BTreeSet<Predicate>>);

/// A test of one property, without its operand.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Predicate {
    property: String,
    is_inequality: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Start {
    Kind(String),
    Kindless,
    UnknownKind,
    Gql(String),
}

/// A query under construction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Draft {
    pub(super) start: Start,
    pub(super) model: Model,
    /// Whether it is still a `Gql`, which has other methods than a `Query`.
    pub(super) is_statement: bool,
    /// How many ancestors it has been given, up to 2.
    pub(super) ancestors: u8,
    pub(super) filter: Alternatives,
    pub(super) sorts: Vec<Column>,
    pub(super) projection: Vec<String>,
    pub(super) distinct: Vec<String>,
    pub(super) allows_filtering: bool,
    pub(super) count_by: Option<String>,
    /// Why it can no longer be followed. A later `.dynamic()` may still excuse that.
    pub(super) unfollowed: Option<Reason>,
    pub(super) origin: Place,
    /// The guess that it rests on, until a method of the builder shows that it is a query.
    pub(super) guess: Option<Guess>,
}

/// A call that was taken for one of the program's methods by its name alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Guess {
    pub(super) method: String,
    pub(super) call: Place,
    /// A future has methods such as `map`, as a list does.
    pub(super) is_future: bool,
}

impl Alternatives {
    /// Matches every entity: it has one alternative, without predicates.
    pub(super) fn everything() -> Self {
        Self(BTreeSet::from([BTreeSet::new()]))
    }

    pub(super) fn nothing() -> Self {
        Self(BTreeSet::new())
    }

    pub(super) fn test(property: &str, is_inequality: bool) -> Self {
        let predicate = Predicate { property: property.to_owned(), is_inequality };
        Self(BTreeSet::from([BTreeSet::from([predicate])]))
    }

    pub(super) fn and(&self, other: &Self) -> Self {
        let mut product = BTreeSet::new();
        for left in &self.0 {
            for right in &other.0 {
                product.insert(left | right);
            }
        }
        Self::capped(product)
    }

    pub(super) fn or(&self, other: &Self) -> Self {
        Self::capped(&self.0 | &other.0)
    }

    /// Keeps one alternative more than the limit, which is enough for the planner to refuse them.
    fn capped(all: BTreeSet<BTreeSet<Predicate>>) -> Self {
        Self(all.into_iter().take(limits::ALTERNATIVES + 1).collect())
    }

    fn condition(&self) -> Condition {
        let mut alternatives = Vec::new();
        for predicates in &self.0 {
            alternatives
                .push(Condition::All(predicates.iter().map(Predicate::condition).collect()));
        }
        Condition::Any(alternatives)
    }
}

impl Predicate {
    fn condition(&self) -> Condition {
        let operand = Literal::placeholder(1);
        let test = if self.is_inequality {
            Test::Compare(Comparison::Less, operand)
        } else {
            Test::In(vec![operand])
        };
        Condition::Test(self.property.clone().into(), test)
    }
}

impl Draft {
    pub(super) fn new(origin: Place, start: Start, model: Model) -> Self {
        Self {
            origin,
            is_statement: matches!(start, Start::Gql(_)),
            start,
            model,
            ancestors: 0,
            filter: Alternatives::everything(),
            sorts: Vec::new(),
            projection: Vec::new(),
            distinct: Vec::new(),
            allows_filtering: false,
            count_by: None,
            unfollowed: None,
            guess: None,
        }
    }

    /// The same query, with nothing known of it but where it starts.
    pub(super) fn give_up(&self, reason: Reason) -> Value {
        let mut draft = Self::new(self.origin.clone(), Start::UnknownKind, self.model);
        draft.is_statement = self.is_statement;
        draft.unfollowed = self.unfollowed.clone().or(Some(reason));
        draft.into_value()
    }

    /// A copy of the query with a change made to it. An unfollowed query stays as it is.
    pub(super) fn changed(&self, change: impl FnOnce(&mut Self)) -> Value {
        let mut draft = self.clone();
        if draft.unfollowed.is_none() {
            change(&mut draft);
        }
        draft.into_value()
    }

    pub(super) fn into_value(self) -> Value {
        Value::Query(Rc::new(self))
    }

    pub(super) fn has_unknown_kind(&self) -> bool {
        self.start == Start::UnknownKind
    }

    pub(super) fn spec(&self) -> Result<Spec, String> {
        let of_kind = |kind: &str| Spec { kind: Some(kind.to_owned().into()), ..Spec::default() };
        let mut spec = match &self.start {
            Start::Kind(kind) => of_kind(kind),
            Start::UnknownKind => of_kind("Unknown"),
            Start::Kindless => Spec::default(),
            Start::Gql(text) => {
                let outline = Gql::parse(text).and_then(|gql| gql.outline());
                outline.map_err(|error| error.to_string())?
            }
        };
        for _ in 0..self.ancestors {
            if spec.ancestor.replace(AnyKey::placeholder(1)).is_some() {
                return Err("a query has only one ancestor".to_owned());
            }
        }
        spec.conditions.push(self.filter.condition());
        spec.allows_filtering |= self.allows_filtering;
        if let Some(property) = &self.count_by {
            spec.count_by =
                Some(CountBy { property: property.clone().into(), alias: "count".into() });
        }
        spec.sorts.extend_from_slice(&self.sorts);
        spec.projection.extend(self.projection.iter().cloned().map(Into::into));
        spec.distinct.extend(self.distinct.iter().cloned().map(Into::into));
        Ok(spec)
    }
}
