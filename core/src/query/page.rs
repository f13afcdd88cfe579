//! Paging, forwards and backwards.

use serde::{Deserialize, Serialize};
use tracing::Instrument;

use super::{Output, Query, Request};
use crate::cursor::{Cursor, Window};
use crate::error::{Error, Result};
use crate::exec::{Context, Cut, Found, Run, Side};
use crate::plan::{Plan, Walk};
use crate::store::Handle;

/// Some of a query's results, in the query's order, and the cursors on either side of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<T> {
    /// The results.
    pub items: Vec<T>,
    /// For [`Query::page`], exactly when more results follow.
    pub next: Option<Cursor>,
    /// For [`Query::page_before`]. That sets it exactly when more results precede. `page` sets it
    /// whenever it was given a cursor, since looking back would take another index.
    pub previous: Option<Cursor>,
}

impl<T> Page<T> {
    /// Whether any result follows this page.
    pub fn has_more(&self) -> bool {
        self.next.is_some()
    }
}

impl<M, T: Send + 'static> Query<M, T> {
    /// Up to `size` results that follow the cursor, or the first ones. The query must have no
    /// limit, offset or cursor of its own.
    pub fn page<'a>(
        &self,
        db: &'a Handle,
        size: usize,
        after: Option<&Cursor>,
    ) -> impl Future<Output = Result<Page<T>>> + Send + use<'a, M, T> {
        let (request, output, after) = (self.request.clone(), self.output, after.cloned());
        let page = async move {
            check(&request, size)?;
            let context = db.prepare(&request, Walk::Forward).await?;
            let plan = context.plan(Walk::Forward)?;
            let window =
                Window { start: after, limit: Some(size.saturating_add(1)), ..Window::default() };
            let mut found =
                Run::over(&context, &plan, &window).await?.collect(output.needs_entity).await?;
            let more = found.len() > size;
            found.truncate(size);
            let edge = |found, side| edge(&context, &plan, found, side, window.start.as_ref());
            let next = if more { edge(found.last(), Side::After)? } else { None };
            let previous =
                if window.start.is_some() { edge(found.first(), Side::Before)? } else { None };
            Ok(Page { items: decode(&plan, output, &found)?, next, previous })
        };
        page.instrument(self.request.span("page"))
    }

    /// Up to `size` results that precede the cursor. It reads an index in the opposite order,
    /// which the build generates for the queries that call this.
    pub fn page_before<'a>(
        &self,
        db: &'a Handle,
        size: usize,
        before: &Cursor,
    ) -> impl Future<Output = Result<Page<T>>> + Send + use<'a, M, T> {
        let (request, output, before) = (self.request.clone(), self.output, before.clone());
        let page = async move {
            check(&request, size)?;
            let context = db.prepare(&request, Walk::Backward).await?;
            let (plan, backward) = (context.plan(Walk::Forward)?, context.plan(Walk::Backward)?);
            let cut = plan.cut_of(&context, &before)?;
            let mut run = Run::from(&context, &backward, &cut, size.saturating_add(1)).await?;
            let mut found = run.collect(output.needs_entity).await?;
            let earlier = found.len() > size;
            found.truncate(size);
            found.reverse();
            if let Some(first) = found.first().filter(|_| !plan.spec.distinct.is_empty()) {
                // Going back met the last result of each combination, and the first is wanted.
                found = following(&context, &plan, &plan.cut(first, Side::Before)?, found.len())
                    .await?;
            }
            let more = !following(&context, &plan, &cut, 1).await?.is_empty();
            let edge = |found, side| edge(&context, &plan, found, side, Some(&before));
            let next = if more { edge(found.last(), Side::After)? } else { None };
            let previous = if earlier { edge(found.first(), Side::Before)? } else { None };
            Ok(Page { items: decode(&plan, output, &found)?, next, previous })
        };
        page.instrument(self.request.span("page_before"))
    }
}

fn check(request: &Request, size: usize) -> Result<()> {
    match request.window {
        _ if size == 0 => Err(Error::invalid("a page holds at least one result")),
        Window { start: None, end: None, offset: 0, limit: None } => Ok(()),
        _ => Err(Error::invalid(
            "a page has its own size and cursor; remove the query's limit, offset and cursors",
        )),
    }
}

async fn following(
    context: &Context,
    plan: &Plan<'_>,
    cut: &Cut,
    limit: usize,
) -> Result<Vec<Found>> {
    Run::from(context, plan, cut, limit).await?.collect(false).await
}

/// The cursor beside a result. An empty page has the cursor that led to it.
fn edge(
    context: &Context,
    plan: &Plan<'_>,
    found: Option<&Found>,
    side: Side,
    given: Option<&Cursor>,
) -> Result<Option<Cursor>> {
    let Some(found) = found else { return Ok(given.cloned()) };
    Ok(Some(plan.cursor(context, &plan.cut(found, side)?)))
}

fn decode<T>(plan: &Plan<'_>, output: Output<T>, found: &[Found]) -> Result<Vec<T>> {
    found.iter().map(|found| (output.decode)(plan, found)).collect()
}
