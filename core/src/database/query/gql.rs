//! GQL statements as queries and as aggregates.

use std::sync::Arc;

use super::AnyQuery;
use crate::database::handle::Database;
use crate::planning::{Aggregate, Gql, Spec};
use crate::values::{Dynamic, Error, Result};

/// Any `SELECT` as a query. For an aggregate, its results are those that it is over.
impl From<&Gql> for AnyQuery {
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
    /// The value of each `COUNT`, `SUM` and `AVG` of a statement, under its alias or `property_1` and so on.
    pub async fn aggregate(&self, gql: &Gql) -> Result<Dynamic> {
        if !gql.is_aggregate() {
            return Err(Error::invalid("the statement has no COUNT, SUM or AVG"));
        }
        let mut names = Vec::new();
        let mut results_needed = 0;
        for (_, aggregate) in gql.aggregates() {
            let mut most = u64::MAX;
            match aggregate {
                Aggregate::Count { up_to } => most = up_to.unwrap_or(most),
                Aggregate::Sum(name) | Aggregate::Average(name) => names.push(name.as_str()),
            }
            results_needed = results_needed.max(usize::try_from(most).unwrap_or(usize::MAX));
        }
        let query = AnyQuery::from(gql);
        let limit = query.window.limit.unwrap_or(usize::MAX).min(results_needed);
        let (count, totals) = self.totals(&query.limit(limit), &names).await?;

        let mut totals = totals.into_iter();
        let mut result = Dynamic::new();
        for (alias, aggregate) in gql.aggregates() {
            let value = match aggregate {
                Aggregate::Count { up_to } => {
                    count.min(up_to.unwrap_or(count)).cast_signed().into()
                }
                Aggregate::Sum(_) => totals.next().unwrap_or_default().value(),
                Aggregate::Average(_) => totals.next().unwrap_or_default().average().into(),
            };
            result.set(alias, value);
        }
        Ok(result)
    }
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
