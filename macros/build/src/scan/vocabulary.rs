//! Every public function of the builder, and what it does as far as an index goes.
//!
//! A test compares these tables with the builder's source, so that neither can change alone.

use kinstore_core::manifest::Direction;
use kinstore_core::plan::Walk;

use super::value::{Model, Value};

pub(crate) struct Method {
    pub(crate) ty: &'static str,
    pub(crate) name: &'static str,
    pub(super) effect: Effect,
}

#[derive(Clone, Copy)]
pub(super) enum Effect {
    /// Gives back what it is called on.
    Same,
    /// Gives nothing that matters to an index.
    Inspect,
    /// Makes a `Query` of a `Gql`.
    ToQuery,
    Run(Walk),
    Dynamic,
    Clause(Clause),
    Ancestor,
    AllowFiltering,
    Distinct,
    Equality,
    Inequality,
    Search,
    Sort(Direction),
    Dot,
    Join(Join),
}

/// A method that adds its argument to a query.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clause {
    Filter,
    OptionalFilter,
    Order,
    Project,
    DistinctOn,
    CountBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Join {
    And,
    Or,
}

/// A function that starts a query, or makes a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Constructor {
    /// `Model::query`
    Model(Model),
    OfKind,
    Kindless,
    Gql,
    Property,
    /// Joins a list of filters.
    Joined(Join),
}

pub(crate) const CONSTRUCTORS: &[(&str, &str, Constructor)] = &[
    ("Dynamic", "query", Constructor::OfKind),
    ("Dynamic", "kindless", Constructor::Kindless),
    ("Dynamic", "property", Constructor::Property),
    ("Gql", "parse", Constructor::Gql),
    ("Filter", "all", Constructor::Joined(Join::And)),
    ("Filter", "any", Constructor::Joined(Join::Or)),
];

pub(crate) const METHODS: &[Method] = &[
    method("Query", "filter", Effect::Clause(Clause::Filter)),
    method("Query", "variant", Effect::Clause(Clause::Filter)),
    method("Query", "filter_if_some", Effect::Clause(Clause::OptionalFilter)),
    method("Query", "order", Effect::Clause(Clause::Order)),
    method("Query", "project", Effect::Clause(Clause::Project)),
    method("Query", "distinct_on", Effect::Clause(Clause::DistinctOn)),
    method("Query", "count_by", Effect::Clause(Clause::CountBy)),
    method("Query", "ancestor", Effect::Ancestor),
    method("Query", "allow_filtering", Effect::AllowFiltering),
    method("Query", "distinct", Effect::Distinct),
    method("Query", "dynamic", Effect::Dynamic),
    method("Query", "retain", Effect::Same),
    method("Query", "limit", Effect::Same),
    method("Query", "offset", Effect::Same),
    method("Query", "start_at", Effect::Same),
    method("Query", "end_at", Effect::Same),
    method("Query", "keys_only", Effect::Same),
    method("Query", "fetch", Effect::Run(Walk::Forward)),
    method("Query", "first", Effect::Run(Walk::Forward)),
    method("Query", "stream", Effect::Run(Walk::Forward)),
    method("Query", "watch", Effect::Run(Walk::Forward)),
    method("Query", "watch_count", Effect::Run(Walk::Forward)),
    method("Query", "count", Effect::Run(Walk::Forward)),
    method("Query", "sum", Effect::Run(Walk::Forward)),
    method("Query", "average", Effect::Run(Walk::Forward)),
    method("Query", "min", Effect::Run(Walk::Forward)),
    method("Query", "max", Effect::Run(Walk::Forward)),
    method("Query", "explain", Effect::Run(Walk::Forward)),
    method("Query", "analyze", Effect::Run(Walk::Forward)),
    method("Query", "page", Effect::Run(Walk::Forward)),
    method("Query", "page_with", Effect::Run(Walk::Forward)),
    method("Query", "fetch_with", Effect::Run(Walk::Forward)),
    method("Query", "delete", Effect::Run(Walk::Forward)),
    method("Query", "page_before", Effect::Run(Walk::Backward)),
    method("Gql", "bind", Effect::Same),
    method("Gql", "bind_cursor", Effect::Same),
    method("Gql", "entities", Effect::ToQuery),
    method("Gql", "rows", Effect::ToQuery),
    method("Gql", "dynamic", Effect::Dynamic),
    method("Gql", "aggregate", Effect::Run(Walk::Forward)),
    method("Gql", "check", Effect::Inspect),
    method("Gql", "missing_indexes", Effect::Inspect),
    method("Gql", "outline", Effect::Inspect),
    method("Gql", "is_aggregate", Effect::Inspect),
    method("Gql", "is_grouped", Effect::Inspect),
    method("Gql", "is_bounded", Effect::Inspect),
    method("Property", "eq", Effect::Equality),
    method("Property", "is_in", Effect::Equality),
    method("Property", "contains", Effect::Equality),
    method("Property", "contains_any", Effect::Equality),
    method("Property", "ne", Effect::Inequality),
    method("Property", "not_in", Effect::Inequality),
    method("Property", "lt", Effect::Inequality),
    method("Property", "le", Effect::Inequality),
    method("Property", "gt", Effect::Inequality),
    method("Property", "ge", Effect::Inequality),
    method("Property", "starts_with", Effect::Inequality),
    method("Property", "matches", Effect::Search),
    method("Property", "asc", Effect::Sort(Direction::Ascending)),
    method("Property", "desc", Effect::Sort(Direction::Descending)),
    method("Property", "dot", Effect::Dot),
    method("Property", "name", Effect::Inspect),
    method("Filter", "and", Effect::Join(Join::And)),
    method("Filter", "or", Effect::Join(Join::Or)),
    method("Variant", "is", Effect::Same),
];

const fn method(ty: &'static str, name: &'static str, effect: Effect) -> Method {
    Method { ty, name, effect }
}

impl Constructor {
    pub(super) fn parameters(self) -> usize {
        match self {
            Self::Model(_) | Self::Kindless => 0,
            Self::OfKind | Self::Gql | Self::Property | Self::Joined(_) => 1,
        }
    }
}

pub(super) fn constructor_named(ty: &str, name: &str) -> Option<Constructor> {
    let (_, _, constructor) = CONSTRUCTORS.iter().find(|row| row.0 == ty && row.1 == name)?;
    Some(*constructor)
}

pub(super) fn method_named(types: &[&str], name: &str) -> Option<&'static Method> {
    METHODS.iter().find(|method| method.name == name && types.contains(&method.ty))
}

/// The builder's method of this name for a value.
pub(super) fn method_of(value: &Value, name: &str) -> Option<&'static Method> {
    let types: &[&str] = match value {
        Value::Query(draft) if draft.is_statement => &["Gql"],
        Value::Query(_) => &["Query"],
        Value::Filter(..) => &["Filter", "Variant"],
        Value::Property(..) | Value::Unindexed(..) => &["Property"],
        Value::Mistake => &["Query", "Gql", "Filter", "Variant", "Property"],
        _ => return None,
    };
    method_named(types, name)
}
