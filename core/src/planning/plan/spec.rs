//! A query as plain data, however it was written.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use crate::values::{AnyKey, Column, KEY, Literal, Result, Type, search_terms, words_of};

/// What a query asks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    /// The kind, or none for every kind.
    pub kind: Option<Cow<'static, str>>,
    /// Only this entity and its descendants.
    pub ancestor: Option<AnyKey>,
    /// All of these must hold.
    pub conditions: Vec<Condition>,
    /// The order of results, before the key breaks ties.
    pub sorts: Vec<Column>,
    /// The properties to return from the index, or none for whole entities or keys.
    pub projection: Vec<Cow<'static, str>>,
    /// Of the results that agree on these projected properties, only the first.
    pub distinct: Vec<Cow<'static, str>>,
    /// Whether the tests that no index can serve are run on each entity, instead of being refused.
    pub allows_filtering: bool,
    /// With `allows_filtering`, the tested properties that have no index.
    pub unindexed: Vec<Cow<'static, str>>,
    /// If it is set, the results are not entities but their groups, from the largest down.
    pub count_by: Option<CountBy>,
}

/// What a query that counts groups returns for each group: a property's value, and a count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CountBy {
    /// The property to group by.
    pub property: Cow<'static, str>,
    /// What an untyped result calls the count.
    pub alias: Cow<'static, str>,
}

impl Spec {
    pub(crate) fn projects(&self, name: &str) -> bool {
        self.projection.iter().any(|projected| projected == name)
    }

    pub(crate) fn is_unindexed(&self, name: &str) -> bool {
        self.unindexed.iter().any(|unindexed| unindexed == name)
    }

    /// If the query allows filtering, notes which of the tested properties have no index.
    pub fn note_unindexed(&mut self, is_unindexed: impl Fn(&str) -> bool) {
        if !self.allows_filtering {
            return;
        }
        let mut names = BTreeSet::new();
        for condition in &self.conditions {
            condition.each_test(&mut |name, _| {
                if name != KEY && is_unindexed(name) {
                    names.insert(name.to_owned());
                }
            });
        }
        self.unindexed = names.into_iter().map(Cow::Owned).collect();
    }

    /// Calls `check` with each property that the query needs an index of.
    pub fn check_indexed(&self, check: impl Fn(&str) -> Result<()>) -> Result<()> {
        let sorted = self.sorts.iter().map(|sort| &*sort.name);
        for name in sorted.chain(self.projection.iter().map(|name| &**name)) {
            check(name)?;
        }
        let mut outcome = Ok(());
        for condition in &self.conditions {
            condition.each_test(&mut |name, _| {
                if outcome.is_ok() && !self.is_unindexed(name) {
                    outcome = check(name);
                }
            });
        }
        outcome
    }
}

/// A tree of tests.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    /// A test of the named property, or of `__key__`.
    Test(Cow<'static, str>, Test),
    /// Every one holds.
    All(Vec<Condition>),
    /// At least one holds.
    Any(Vec<Condition>),
}

impl Condition {
    /// The property's text has every word of a search, and the last as a prefix. A search with no
    /// words matches nothing.
    pub(crate) fn matches(property: &str, search: &str) -> Result<Self> {
        let has_any = |terms| Self::Test(words_of(property).into(), Test::In(terms));
        let terms = search_terms(search)?;
        if terms.is_empty() {
            return Ok(has_any(Vec::new()));
        }
        let literals = terms.iter().map(|term| Literal::raw(Type::String, term.as_bytes()));
        Ok(Self::All(literals.map(|term| has_any(vec![term])).collect()))
    }

    /// Both hold.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let mut all = if let Self::All(all) = self { all } else { vec![self] };
        all.push(other);
        Self::All(all)
    }

    /// Either holds.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        let mut any = if let Self::Any(any) = self { any } else { vec![self] };
        any.push(other);
        Self::Any(any)
    }

    /// Calls `visit` with each test.
    pub fn each_test<'a>(&'a self, visit: &mut impl FnMut(&'a str, &'a Test)) {
        match self {
            Self::Test(name, test) => visit(name, test),
            Self::All(parts) | Self::Any(parts) => {
                for part in parts {
                    part.each_test(visit);
                }
            }
        }
    }
}

/// What one value of a property must be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// One of these. With a single value, this is `=`.
    In(Vec<Literal>),
    /// None of these. With a single value, this is `!=`.
    NotIn(Vec<Literal>),
    /// On one side of this value.
    Compare(Comparison, Literal),
    /// Text that starts with this.
    StartsWith(Literal),
}

impl Test {
    pub(crate) fn operands(&self) -> &[Literal] {
        match self {
            Self::In(values) | Self::NotIn(values) => values,
            Self::Compare(_, value) | Self::StartsWith(value) => std::slice::from_ref(value),
        }
    }

    pub(crate) fn operands_mut(&mut self) -> &mut [Literal] {
        match self {
            Self::In(values) | Self::NotIn(values) => values,
            Self::Compare(_, value) | Self::StartsWith(value) => std::slice::from_mut(value),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = match (self, self.operands().len()) {
            (Self::In(_), 1) => "=",
            (Self::In(_), _) => "IN",
            (Self::NotIn(_), 1) => "!=",
            (Self::NotIn(_), _) => "NOT IN",
            (Self::Compare(Comparison::Less, _), _) => "<",
            (Self::Compare(Comparison::AtMost, _), _) => "<=",
            (Self::Compare(Comparison::Greater, _), _) => ">",
            (Self::Compare(Comparison::AtLeast, _), _) => ">=",
            (Self::StartsWith(_), _) => "starts with",
        };
        match self.operands() {
            [only] => write!(f, "{operator} {only:?}"),
            values => write!(f, "{operator} {values:?}"),
        }
    }
}

/// An inequality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `<`
    Less,
    /// `<=`
    AtMost,
    /// `>`
    Greater,
    /// `>=`
    AtLeast,
}

impl AnyKey {
    /// Stands in for a key that only the running program will know. Which index a query needs
    /// does not depend on its values.
    #[doc(hidden)]
    pub fn placeholder(number: i64) -> Self {
        Self::new("Placeholder", number)
    }
}

impl Literal {
    /// Stands in for any operand, as [`AnyKey::placeholder`] does for a key.
    pub fn placeholder(number: i64) -> Self {
        Self::raw(Type::Key, AnyKey::placeholder(number).as_bytes())
    }
}
