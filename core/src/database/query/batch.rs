//! The first results of a query, each with a cursor, as a server gives them to a client that goes
//! on by itself.

use std::time::Instant;

use super::{AnyQuery, Output, QueryResult};
use crate::backend::BATCH_BYTES;
use crate::database::handle::Database;
use crate::exec::{Context, Cost, Cursors, Found, Run, Side, own_cursor};
use crate::planning::Walk;
use crate::values::{Cursor, Dynamic, Result, Window};

/// What [`Database::batch`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// How many results the query's offset has skipped.
    pub skipped: usize,
    /// The cursor after the skipped results, if there were any.
    pub skipped_cursor: Option<Cursor>,
    /// Each result, with the cursor after it.
    pub results: Vec<(QueryResult, Cursor)>,
    /// Whether a further result follows, though perhaps past the query's limit.
    pub has_more: bool,
    /// How much the query has read.
    pub cost: Cost,
}

impl Database {
    /// Up to `most` of a query's first results, and fewer if they come to a megabyte. Unlike a
    /// [`page`](Self::page), it follows the query's own limit, offset and cursors. And with
    /// [`distinct_on`](AnyQuery::distinct_on), its results may be whole entities or keys.
    ///
    /// If its last sort is by key, it also takes the cursors of the query with every sort reversed.
    pub async fn batch(&self, query: &AnyQuery, most: usize) -> Result<Batch> {
        let started = Instant::now();
        let mut output = query.output();
        let mut query = query.clone();
        if query.spec.projection.is_empty() && !query.spec.distinct.is_empty() {
            query.spec_mut().projection = query.spec.distinct.clone();
            if query.is_keys_only {
                output = Output::of_entry(|_, found| {
                    Ok(QueryResult { key: found.key(), version: None, properties: Dynamic::new() })
                });
            }
        }
        let read = async |context: &mut Context<'_>| {
            read_batch(context, &query.window, output, most, started).await
        };
        self.run_query(&query, "batch", Walk::Forward, read).await
    }
}

async fn read_batch(
    context: &Context<'_>,
    window: &Window,
    output: Output<QueryResult>,
    most: usize,
    started: Instant,
) -> Result<Batch> {
    let plan = context.plan(Walk::Forward)?;
    let cursors = Cursors::new(context, &plan);
    let mut window = window.clone();
    for cursor in [&mut window.start, &mut window.end].into_iter().flatten() {
        *cursor = own_cursor(context, &plan, cursor)?;
    }
    let mut skipped = 0;
    let mut last_skipped = None;
    if window.offset > 0 {
        let skip = |found: Found<'_>| {
            skipped += 1;
            last_skipped = Some(plan.cut(found, Side::After)?);
            Ok(())
        };
        let skipping = Window { offset: 0, limit: Some(window.offset), ..window.clone() };
        Run::over(context, &plan, &skipping).await?.visit_all(false, skip).await?;
    }
    let skipped_cursor = last_skipped.map(|cut| cursors.at(&cut));

    // It reads one result more than it gives, to tell whether any follows.
    let most = window.limit.map_or(most, |limit| limit.min(most));
    let start = skipped_cursor.clone().or_else(|| window.start.clone());
    let rest =
        Window { start, end: window.end.clone(), offset: 0, limit: Some(most.saturating_add(1)) };
    let mut run = Run::over(context, &plan, &rest).await?;
    let mut results = Vec::new();
    let mut bytes = 0;
    let mut has_more = false;
    let mut is_running = skipped == window.offset;
    while is_running && !has_more {
        let add = |found: Found<'_>| {
            has_more |= results.len() == most || bytes >= BATCH_BYTES;
            if !has_more {
                bytes += found.stored().map_or(0, |stored| stored.as_bytes().len());
                let result = (output.decode)(&plan, found)?;
                let cut = plan.cut(found, Side::After)?;
                results.push((result, cursors.at(&cut)));
            }
            Ok(())
        };
        is_running = run.visit(output.needs_entity, add).await?;
    }
    context.tally.add_results(results.len() as u64);
    Ok(Batch {
        skipped,
        skipped_cursor,
        results,
        has_more,
        cost: Cost::of(context.tally, started.elapsed()),
    })
}
