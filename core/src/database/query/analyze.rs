//! Explaining a query, and running one to see what it really reads.

use std::time::Instant;

use tracing::Instrument;

use super::AnyQuery;
use super::gql::wanted_by;
use super::observe::Observation;
use crate::database::handle::Database;
use crate::exec::{Explanation, Found, Origin, Run, Tally};
use crate::planning::{Plan, Walk};
use crate::values::{Result, Window};

impl Database {
    /// The indexes and ranges that a query would read. It reads none of them.
    pub async fn explain(&self, query: &AnyQuery) -> Result<Explanation> {
        let tally = Tally::default();
        let context = self.prepare(query, Walk::Forward, None, &tally).await?;
        let plan = context.plan(Walk::Forward)?;
        Ok(plan.explain(&query.window, context.predicate.is_some(), None))
    }

    /// Runs a query, keeps none of its results, and explains it with what it really read. For a
    /// statement with `COUNT` or another aggregate, it works out the aggregate.
    pub async fn analyze(&self, query: &AnyQuery) -> Result<Explanation> {
        self.analyze_as(query, query.output().needs_entity).await
    }

    pub(crate) async fn analyze_as(
        &self,
        query: &AnyQuery,
        needs_entities: bool,
    ) -> Result<Explanation> {
        let started = Instant::now();
        let mut observation = Observation::new(self, query, "analyze", Walk::Forward);
        observation.tally.entries_by_read = Some(Default::default());
        let outcome = self
            .run_to_analyze(query, needs_entities, &observation.tally)
            .instrument(observation.span.clone())
            .await;
        observation.set_succeeded(outcome.is_ok());
        Ok(outcome?.with_cost(&observation.tally, started.elapsed()))
    }

    async fn run_to_analyze(
        &self,
        query: &AnyQuery,
        needs_entities: bool,
        tally: &Tally,
    ) -> Result<Explanation> {
        let context = self.prepare(query, Walk::Forward, None, tally).await?;
        let plan = context.plan(Walk::Forward)?;
        let has_predicate = context.predicate.is_some();
        if let Some(gql) = query.statement.as_ref().filter(|gql| gql.is_aggregate()) {
            let aggregations = gql.aggregates().iter().map(|(_, aggregation)| aggregation);
            let (wanted, limited) = wanted_by(aggregations, query);
            self.summarize_in(&context, &limited.window, &wanted).await?;
            let explain = |origin| match origin {
                Origin::Results => Ok(plan.explain(&query.window, has_predicate, None)),
                Origin::Totals => Ok(Explanation::of_totals()),
                Origin::FirstOf(spec) => {
                    let one = Window { limit: Some(1), ..Window::default() };
                    let sorted = Plan::new(&spec, &context.indexes, Walk::Forward)?;
                    Ok(sorted.explain(&one, has_predicate, None))
                }
            };
            let passes: Result<_> = tally.origins().into_iter().map(explain).collect();
            return passes.map(Explanation::of_each);
        }
        let count = |_: Found<'_>| {
            tally.add_results(1);
            Ok(())
        };
        Run::over(&context, &plan, &query.window).await?.visit_all(needs_entities, count).await?;
        let entries_read = tally.entries_by_read.as_ref().map(|by_read| by_read.lock().clone());
        Ok(plan.explain(&query.window, has_predicate, entries_read.as_ref()))
    }
}
