//! A parsed statement, whose bindings have no values yet.

use std::ops::Range;

use crate::planning::{Comparison, CountBy};
use crate::values::{AnyKey, Column, Value};

#[derive(Debug, Default)]
pub(super) struct Statement {
    pub(super) kind: Option<String>,
    pub(super) keys_only: bool,
    pub(super) projection: Vec<String>,
    pub(super) distinct: Vec<String>,
    pub(super) aggregates: Vec<(String, Aggregation)>,
    pub(super) count_by: Option<CountBy>,
    pub(super) filter: Option<Expression>,
    pub(super) sorts: Vec<Column>,
    pub(super) allows_filtering: bool,
    /// Counts, or bindings that may turn out to be counts or cursors.
    pub(super) limit: Vec<Operand>,
    pub(super) offset: Vec<Operand>,
    /// The projects that its keys name.
    pub(super) projects: Vec<String>,
}

/// A function of all of a query's results.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregation {
    /// The number of results.
    Count {
        /// Counting stops at this number.
        up_to: Option<u64>,
    },
    /// The sum of a property's numbers: an integer if they all are and it fits.
    Sum(String),
    /// The mean of a property's numbers, or null if there are none.
    Average(String),
    /// A property's least value other than null.
    Min(String),
    /// A property's greatest value other than null.
    Max(String),
}

#[derive(Debug)]
pub(super) enum Expression {
    Test(String, Operator, Operand),
    /// A property, and the text to search it for.
    Matches(String, Operand),
    Ancestor(Operand),
    All(Vec<Expression>),
    Any(Vec<Expression>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    In,
    NotIn,
    Compare(Comparison),
}

#[derive(Debug)]
pub(super) struct Operand {
    pub(super) term: Term,
    pub(super) span: Range<usize>,
}

#[derive(Debug)]
pub(super) enum Term {
    Value(Value),
    /// A key that names no namespace, and so is in the one that the statement runs in.
    BareKey(AnyKey),
    /// A name, or a position in digits.
    Binding(String),
    List(Vec<Operand>),
}
