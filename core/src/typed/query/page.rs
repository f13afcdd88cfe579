//! Paging, forwards and backwards.

use serde::{Deserialize, Serialize};
use tracing::Instrument;

use super::{Query, Request};
use crate::database::Handle;
use crate::exec::{Context, Cursors, Cut, Found, Held, Run, Side};
use crate::planning::{Plan, Walk};
use crate::values::{Cursor, Error, Result, Window};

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
            let cursors = Cursors::new(&context, &plan);
            let start = after.as_ref().map(|cursor| cursors.cut_of(cursor)).transpose()?;
            let (mut items, mut last) = (Vec::with_capacity(size.min(128)), None);
            let (mut next, mut previous) = (None, None);
            let add = |found: Found<'_>| {
                if items.len() == size {
                    next = last.take().map(|cut| cursors.at(&cut));
                    return Ok(());
                }
                if items.is_empty() && start.is_some() {
                    previous = Some(cursors.at(&plan.cut(found, Side::Before)?));
                }
                if items.len() + 1 == size {
                    last = Some(plan.cut(found, Side::After)?);
                }
                (output.decode)(&plan, found).map(|item| items.push(item))
            };
            Run::from(&context, &plan, start.as_ref(), size.saturating_add(1))
                .await?
                .visit_all(output.needs_entity, add)
                .await?;
            // An empty page has the cursor that led to it.
            Ok(Page { items, next, previous: previous.or(after) })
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
            let cursors = Cursors::new(&context, &plan);
            let cut = cursors.cut_of(&before)?;
            let mut run =
                Run::from(&context, &backward, Some(&cut), size.saturating_add(1)).await?;
            let mut found = run.collect(output.needs_entity).await?;
            let earlier = found.len() > size;
            found.truncate(size);
            found.reverse();
            if let Some(first) = found.first().filter(|_| !plan.spec.distinct.is_empty()) {
                // Going back met the last result of each combination, and the first is wanted.
                found = following(
                    &context,
                    &plan,
                    &plan.cut(first.found(), Side::Before)?,
                    found.len(),
                )
                .await?;
            }
            let more = !following(&context, &plan, &cut, 1).await?.is_empty();
            let edge = |held: Option<&Held>, side| match held {
                Some(held) => plan.cut(held.found(), side).map(|cut| cursors.at(&cut)),
                None => Ok(before.clone()),
            };
            let next = more.then(|| edge(found.last(), Side::After)).transpose()?;
            let previous = earlier.then(|| edge(found.first(), Side::Before)).transpose()?;
            let items = found.iter().map(|held| (output.decode)(&plan, held.found()));
            Ok(Page { items: items.collect::<Result<_>>()?, next, previous })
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
) -> Result<Vec<Held>> {
    Run::from(context, plan, Some(cut), limit).await?.collect(false).await
}
