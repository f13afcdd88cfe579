//! Paging, forwards and backwards.

use serde::{Deserialize, Serialize};

use super::fetch::PREALLOCATED;
use super::{AnyQuery, Output, QueryResult};
use crate::database::handle::Database;
use crate::exec::{Context, Cursors, Cut, Found, Held, Run, Side};
use crate::planning::{Plan, Walk};
use crate::values::{Cursor, Error, Result, Window};

/// Some of a query's results, in the query's order, and the cursors on either side of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<T> {
    /// The results.
    pub items: Vec<T>,
    /// The cursor of the next page, if more results follow.
    pub next: Option<Cursor>,
    /// The cursor for [`page_before`](crate::Query::page_before), if results may precede this page.
    /// `page_before` knows whether they do. `page` sets it whenever it was given a cursor, since
    /// looking back would take another index.
    pub previous: Option<Cursor>,
}

impl<T> Page<T> {
    /// Whether any result follows this page.
    pub fn has_more(&self) -> bool {
        self.next.is_some()
    }
}

impl Database {
    /// Up to `size` results that follow the cursor, or the first ones. The query must have no
    /// limit, offset or cursor of its own.
    pub async fn page(
        &self,
        query: &AnyQuery,
        size: usize,
        after: Option<&Cursor>,
    ) -> Result<Page<QueryResult>> {
        self.page_as(query, query.output(), size, after).await
    }

    /// Up to `size` results that precede the cursor. It needs an index in the opposite order.
    pub async fn page_before(
        &self,
        query: &AnyQuery,
        size: usize,
        before: &Cursor,
    ) -> Result<Page<QueryResult>> {
        self.page_before_as(query, query.output(), size, before).await
    }

    pub(crate) async fn page_as<T>(
        &self,
        query: &AnyQuery,
        output: Output<T>,
        size: usize,
        after: Option<&Cursor>,
    ) -> Result<Page<T>> {
        check_pageable(query, size)?;
        let read =
            async |context: &mut Context<'_>| read_forwards(context, output, size, after).await;
        self.run_query(query, "page", Walk::Forward, read).await
    }

    pub(crate) async fn page_before_as<T>(
        &self,
        query: &AnyQuery,
        output: Output<T>,
        size: usize,
        before: &Cursor,
    ) -> Result<Page<T>> {
        check_pageable(query, size)?;
        let read =
            async |context: &mut Context<'_>| read_backwards(context, output, size, before).await;
        self.run_query(query, "page_before", Walk::Backward, read).await
    }
}

fn check_pageable(query: &AnyQuery, size: usize) -> Result<()> {
    if size == 0 {
        return Err(Error::bad_input("a page holds at least one result"));
    }
    if !matches!(query.window, Window { start: None, end: None, offset: 0, limit: None }) {
        return Err(Error::invalid(
            "a page has its own size and cursor; remove the query's limit, offset and cursors",
        ));
    }
    Ok(())
}

/// It reads one result more than the page holds, to tell whether any follows.
async fn read_forwards<T>(
    context: &Context<'_>,
    output: Output<T>,
    size: usize,
    after: Option<&Cursor>,
) -> Result<Page<T>> {
    let plan = context.plan(Walk::Forward)?;
    let cursors = Cursors::new(context, &plan);
    let start = after.map(|cursor| cursors.cut_of(cursor)).transpose()?;
    let items = Vec::with_capacity(size.min(PREALLOCATED));
    // An empty page keeps the cursor that led to it.
    let mut page = Page { items, next: None, previous: after.cloned() };
    let mut end = None;
    let add = |found: Found<'_>| {
        if page.items.len() == size {
            page.next = end.take().map(|cut| cursors.at(&cut));
            return Ok(());
        }
        if page.items.is_empty() && start.is_some() {
            page.previous = Some(cursors.at(&plan.cut(found, Side::Before)?));
        }
        if page.items.len() + 1 == size {
            end = Some(plan.cut(found, Side::After)?);
        }
        page.items.push((output.decode)(&plan, found)?);
        Ok(())
    };
    let mut run = Run::from(context, &plan, start.as_ref(), size.saturating_add(1)).await?;
    run.visit_all(output.needs_entity, add).await?;
    context.tally.add_results(page.items.len() as u64);
    Ok(page)
}

async fn read_backwards<T>(
    context: &Context<'_>,
    output: Output<T>,
    size: usize,
    before: &Cursor,
) -> Result<Page<T>> {
    let plan = context.plan(Walk::Forward)?;
    let backward = context.plan(Walk::Backward)?;
    let cursors = Cursors::new(context, &plan);
    let end = cursors.cut_of(before)?;
    let mut run = Run::from(context, &backward, Some(&end), size.saturating_add(1)).await?;
    let mut results = run.collect(output.needs_entity).await?;
    let has_earlier = results.len() > size;
    results.truncate(size);
    results.reverse();

    // Going back met the last result of each distinct combination, and the first is wanted.
    if !plan.spec.distinct.is_empty()
        && let Some(first) = results.first()
    {
        let start = plan.cut(first.found(), Side::Before)?;
        results = following(context, &plan, &start, results.len()).await?;
    }
    let has_later = !following(context, &plan, &end, 1).await?.is_empty();

    let cursor_beside = |result: Option<&Held>, side| match result {
        Some(result) => plan.cut(result.found(), side).map(|cut| cursors.at(&cut)),
        None => Ok(before.clone()),
    };
    let next = has_later.then(|| cursor_beside(results.last(), Side::After)).transpose()?;
    let previous = has_earlier.then(|| cursor_beside(results.first(), Side::Before)).transpose()?;
    context.tally.add_results(results.len() as u64);
    let items = results.iter().map(|result| (output.decode)(&plan, result.found()));
    Ok(Page { items: items.collect::<Result<_>>()?, next, previous })
}

async fn following(
    context: &Context<'_>,
    plan: &Plan<'_>,
    cut: &Cut,
    limit: usize,
) -> Result<Vec<Held>> {
    Run::from(context, plan, Some(cut), limit).await?.collect(false).await
}
