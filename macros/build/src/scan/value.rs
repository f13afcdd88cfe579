//! What an expression may be. Operands are left out, since the index that a query needs does not
//! depend on them; that also makes a loop that adds filters come to rest.

use std::collections::BTreeSet;

use kinstore_core::__private::Literal;
use kinstore_core::manifest::Column;
use kinstore_core::plan::{Comparison, Condition, Spec, Test};
use kinstore_core::{AnyKey, Gql, limits};

use crate::Place;

/// The most forms that one query is followed in: eight optional filters make this many.
pub(super) const MAX_FORMS: usize = 256;

/// The alternatives. With none, the expression yields nothing that matters, or never yields.
pub(super) type Values = BTreeSet<Value>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Query(Box<Draft>),
    Filter(Model, Alternatives),
    Order(Model, Column),
    Property(Model, String),
    Text(String),
    Tuple(Vec<Values>),
    /// Something that will not compile. The compiler explains it better.
    Mistake,
    Unknown,
}

/// Which model, if it is one.
pub(super) type Model = Option<usize>;

/// A filter as an `OR` of `AND`s of (property, is an inequality).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Alternatives(BTreeSet<BTreeSet<(String, bool)>>);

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
    pub(super) origin: Place,
    pub(super) start: Start,
    pub(super) model: Model,
    /// How many ancestors it has been given, up to 2.
    pub(super) ancestors: u8,
    pub(super) filter: Alternatives,
    pub(super) sorts: Vec<Column>,
    pub(super) projection: Vec<String>,
    pub(super) distinct: Vec<String>,
    /// Why it can no longer be followed. A later `.dynamic()` may still excuse that.
    pub(super) unfollowed: Option<String>,
}

impl Value {
    pub(super) fn into_set(self) -> Values {
        Values::from([self])
    }
}

pub(super) fn unknown() -> Values {
    Value::Unknown.into_set()
}

impl Alternatives {
    pub(super) fn test(property: &str, is_inequality: bool) -> Self {
        Self([[(property.to_owned(), is_inequality)].into()].into())
    }

    pub(super) fn and(&self, other: &Self) -> Self {
        Self::capped(self.0.iter().flat_map(|a| other.0.iter().map(move |b| a | b)))
    }

    pub(super) fn or(&self, other: &Self) -> Self {
        Self::capped(self.0.union(&other.0).cloned())
    }

    /// One too many is enough for the planner to refuse them.
    fn capped(all: impl Iterator<Item = BTreeSet<(String, bool)>>) -> Self {
        Self(all.collect::<BTreeSet<_>>().into_iter().take(limits::ALTERNATIVES + 1).collect())
    }

    fn condition(&self) -> Condition {
        let test = |(name, is_inequality): &(String, bool)| {
            let operand = Literal::placeholder(1);
            let test = if *is_inequality {
                Test::Compare(Comparison::Less, operand)
            } else {
                Test::In(vec![operand])
            };
            Condition::Test(name.clone().into(), test)
        };
        Condition::Any(
            self.0.iter().map(|all| Condition::All(all.iter().map(test).collect())).collect(),
        )
    }
}

impl Draft {
    pub(super) fn new(origin: Place, start: Start, model: Model) -> Self {
        let filter = Alternatives([BTreeSet::new()].into());
        let (sorts, projection, distinct) = Default::default();
        Self {
            origin,
            start,
            model,
            ancestors: 0,
            filter,
            sorts,
            projection,
            distinct,
            unfollowed: None,
        }
    }

    /// The same query, with nothing known of it but where it starts.
    pub(super) fn give_up(&self, reason: String) -> Value {
        let unfollowed = self.unfollowed.clone().or(Some(reason));
        Value::Query(Box::new(Self {
            unfollowed,
            ..Self::new(self.origin.clone(), Start::UnknownKind, None)
        }))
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
                Gql::parse(text).and_then(|it| it.outline()).map_err(|it| it.to_string())?
            }
        };
        for _ in 0..self.ancestors {
            if spec.ancestor.replace(AnyKey::placeholder(1)).is_some() {
                return Err("a query has only one ancestor".to_owned());
            }
        }
        spec.conditions.push(self.filter.condition());
        spec.sorts.extend_from_slice(&self.sorts);
        spec.projection.extend(self.projection.iter().cloned().map(Into::into));
        spec.distinct.extend(self.distinct.iter().cloned().map(Into::into));
        Ok(spec)
    }
}
