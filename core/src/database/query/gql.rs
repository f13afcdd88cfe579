//! GQL statements as queries and as aggregates.

use std::panic::Location;
use std::sync::Arc;

use super::AnyQuery;
use super::summary::{Summary, Wanted};
use crate::database::handle::Database;
use crate::planning::{Function, Gql, Spec};
use crate::values::{Direction, Dynamic, Error, Result, Value};

/// Any `SELECT` as a query. For an aggregate, its results are those that it is over.
impl From<&Gql> for AnyQuery {
    #[track_caller]
    fn from(gql: &Gql) -> Self {
        match gql.resolve("") {
            Ok((spec, window)) => Self {
                window,
                is_keys_only: gql.is_keys_only(),
                statement: Some(Arc::new(gql.clone())),
                ..Self::of_spec(spec)
            },
            Err(error) => Self::kindless().refuse(error),
        }
    }
}

impl Database {
    /// The value of each `COUNT`, `SUM`, `AVG`, `MIN` and `MAX` of a statement, under its alias or
    /// `property_1` and so on.
    #[track_caller]
    pub fn aggregate<'a>(
        &'a self,
        gql: &'a Gql,
    ) -> impl Future<Output = Result<Dynamic>> + Send + use<'a> {
        self.aggregate_from(gql, Location::caller())
    }

    async fn aggregate_from(
        &self,
        gql: &Gql,
        call_site: &'static Location<'static>,
    ) -> Result<Dynamic> {
        if !gql.is_aggregate() {
            return Err(Error::invalid(
                "the statement has no COUNT, SUM, AVG, MIN or MAX of all its results",
            ));
        }
        let (wanted, query) = wanted_by(gql);
        let Summary { count, sums, extremes } =
            self.summarize(&AnyQuery { call_site, ..query }, &wanted).await?;

        let mut sums = sums.into_iter();
        let mut extremes = extremes.into_iter();
        let mut result = Dynamic::new();
        for (alias, function) in gql.aggregates() {
            let value = match function {
                Function::Count { up_to } => count.min(up_to.unwrap_or(count)).cast_signed().into(),
                Function::Sum(_) => sums.next().unwrap_or_default().value(),
                Function::Average(_) => sums.next().unwrap_or_default().average().into(),
                Function::Min(_) | Function::Max(_) => match extremes.next().flatten() {
                    Some(extreme) => Value::decode(extreme.get())?,
                    None => Value::Null,
                },
            };
            result.set(alias, value);
        }
        Ok(result)
    }
}

/// What an aggregate statement asks, and a query for as many results as that needs.
pub(super) fn wanted_by(gql: &Gql) -> (Wanted<'_>, AnyQuery) {
    let mut wanted = Wanted::default();
    let mut results_needed = 0;
    for (_, function) in gql.aggregates() {
        let mut most = u64::MAX;
        match function {
            Function::Count { up_to } => {
                wanted.count = true;
                most = up_to.unwrap_or(most);
            }
            Function::Sum(name) | Function::Average(name) => wanted.sums.push(name),
            Function::Min(name) => wanted.extremes.push((name, Direction::Ascending)),
            Function::Max(name) => wanted.extremes.push((name, Direction::Descending)),
        }
        results_needed = results_needed.max(usize::try_from(most).unwrap_or(usize::MAX));
    }
    let query = AnyQuery::from(gql);
    let limit = query.window.limit.unwrap_or(usize::MAX).min(results_needed);
    (wanted, query.limit(limit))
}

impl Spec {
    /// Puts the bare keys of the statement that it began as in `namespace`.
    pub(super) fn place_bare_keys(&mut self, statement: &Gql, namespace: &str) -> Result<()> {
        let (placed, _) = statement.resolve(namespace)?;
        if placed.ancestor.is_some() {
            self.ancestor = placed.ancestor;
        }
        for (condition, placed) in self.conditions.iter_mut().zip(placed.conditions) {
            *condition = placed;
        }
        Ok(())
    }
}
