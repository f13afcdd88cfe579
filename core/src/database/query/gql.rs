//! GQL statements as queries and as aggregates.

use std::panic::Location;
use std::sync::Arc;
use std::time::Instant;

use super::AnyQuery;
use super::summary::{Summary, Wanted};
use crate::database::handle::Database;
use crate::exec::{Context, Cost};
use crate::planning::{Aggregation, Gql, Spec, Walk};
use crate::values::{Direction, Dynamic, Error, Result, Value};

/// Any `SELECT` as a query. For an aggregate, the query gives the results that it aggregates.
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
        let query = AnyQuery { call_site, ..AnyQuery::from(gql) };
        let (aliases, aggregations): (Vec<_>, Vec<_>) = gql.aggregates().iter().cloned().unzip();
        let (values, _) = self.aggregate_over(&query, &aggregations).await?;
        let mut result = Dynamic::new();
        for (alias, value) in aliases.into_iter().zip(values) {
            result.set(alias, value);
        }
        Ok(result)
    }

    /// The value of each function over a query's results, and how much was read to work them out.
    pub async fn aggregate_over(
        &self,
        query: &AnyQuery,
        aggregations: &[Aggregation],
    ) -> Result<(Vec<Value>, Cost)> {
        let started = Instant::now();
        let (wanted, query) = wanted_by(aggregations, query);
        wanted.check(&query)?;
        let read = async |context: &mut Context<'_>| {
            let summary = self.summarize_in(context, &query.window, &wanted).await?;
            Ok((summary, Cost::of(context.tally, started.elapsed())))
        };
        let (Summary { count, sums, extremes }, cost) =
            self.run_query(&query, "aggregate", Walk::Forward, read).await?;
        let mut sums = sums.into_iter();
        let mut extremes = extremes.into_iter();
        let mut values = Vec::with_capacity(aggregations.len());
        for aggregation in aggregations {
            values.push(match aggregation {
                Aggregation::Count { up_to } => {
                    count.min(up_to.unwrap_or(count)).cast_signed().into()
                }
                Aggregation::Sum(_) => sums.next().unwrap_or_default().value(),
                Aggregation::Average(_) => sums.next().unwrap_or_default().average().into(),
                Aggregation::Min(_) | Aggregation::Max(_) => match extremes.next().flatten() {
                    Some(extreme) => Value::decode(extreme.get())?,
                    None => Value::Null,
                },
            });
        }
        Ok((values, cost))
    }
}

/// What some functions need to know, and the query limited to as many results as they need.
pub(super) fn wanted_by<'a>(
    aggregations: impl IntoIterator<Item = &'a Aggregation>,
    query: &AnyQuery,
) -> (Wanted<'a>, AnyQuery) {
    let mut wanted = Wanted::default();
    let mut results_needed = 0;
    for function in aggregations {
        let mut most = u64::MAX;
        match function {
            Aggregation::Count { up_to } => {
                wanted.count = true;
                most = up_to.unwrap_or(most);
            }
            Aggregation::Sum(name) | Aggregation::Average(name) => wanted.sums.push(name),
            Aggregation::Min(name) => wanted.extremes.push((name, Direction::Ascending)),
            Aggregation::Max(name) => wanted.extremes.push((name, Direction::Descending)),
        }
        results_needed = results_needed.max(usize::try_from(most).unwrap_or(usize::MAX));
    }
    let limit = query.window.limit.unwrap_or(usize::MAX).min(results_needed);
    (wanted, query.clone().limit(limit))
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
