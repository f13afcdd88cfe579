//! Queries, and the walk through their pages.
//!
//! The service ends a page after 1,000 rows, after five seconds or at the edge of a partition, so
//! a page can be short or empty and still continue. Pages are not one snapshot.

use std::fmt;

use futures_util::{Stream, TryStreamExt, stream};
use reqwest::Method;

use crate::{
    Continuation, Error, Filter, Page, Result, Row, Table, decode,
    endpoint::push_parameter,
    limits::{self, MAX_PAGE_ROWS, MAX_SELECTED},
    reply::Reply,
    transport::Request,
};

/// A query that yields `T`, by partition key and then row key.
///
/// It starts from the part of a table that it reads: a [`range`](Table::range), a
/// [`partition`](Table::partition) or a [`scan`](Table::scan). Nothing is sent until
/// [`all`](Self::all), [`stream`](Self::stream), [`pages`](Self::pages) or [`page`](Self::page).
#[must_use]
pub struct Query<T = Row> {
    plan: Plan,
    convert: fn(Row) -> Result<T>,
}

#[derive(Clone, Debug)]
struct Plan {
    table: Table,
    filter: Option<Filter>,
    select: Option<Vec<String>>,
    page_size: Option<usize>,
    limit: Option<usize>,
    start: Option<Continuation>,
}

impl Query {
    pub(crate) fn new(table: Table) -> Self {
        let plan =
            Plan { table, filter: None, select: None, page_size: None, limit: None, start: None };
        Self { plan, convert: Ok }
    }

    /// Fetches only these columns (`$select`). The two keys always come too.
    pub fn select(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let keys = ["PartitionKey", "RowKey"].map(String::from);
        let mut names = keys.to_vec();
        names.extend(columns.into_iter().map(Into::into).filter(|name| !keys.contains(name)));
        self.plan.select = Some(names);
        self
    }

    pub(crate) fn convert_with<T>(self, convert: fn(Row) -> Result<T>) -> Query<T> {
        Query { plan: self.plan, convert }
    }
}

impl<T: Send + 'static> Query<T> {
    /// Keeps only the rows that also match `filter`.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.plan.filter = Some(match self.plan.filter {
            Some(earlier) => earlier.and(filter),
            None => filter,
        });
        self
    }

    /// Asks for at most this many rows in each request (`$top`), from 1 to 1,000.
    pub fn page_size(mut self, rows: usize) -> Self {
        self.plan.page_size = Some(rows);
        self
    }

    /// Stops after this many rows in all, and asks for no more than that.
    pub fn limit(mut self, rows: usize) -> Self {
        self.plan.limit = Some(rows);
        self
    }

    /// Starts where a [`Page`] of the same query left off. `None` is the beginning.
    pub fn resume(mut self, from: impl Into<Option<Continuation>>) -> Self {
        self.plan.start = from.into();
        self
    }

    /// Fetches one page, with one request.
    pub async fn page(&self) -> Result<Page<T>> {
        let Plan { table, limit, .. } = &self.plan;
        let read = |reply: Reply| {
            let rows = decode::page(&reply.body, self.convert)?;
            Ok(Page { rows, next: Continuation::of(&reply) })
        };
        let fetch = async {
            let request = Request::new(Method::GET, self.plan.path()?);
            if *limit == Some(0) {
                return Ok(Page { rows: Vec::new(), next: None });
            }
            table.transport.send(&request, read).await
        };
        fetch.await.map_err(|error| error.context(format_args!("querying {}", table.name)))
    }

    /// Fetches page after page, as they are asked for. The stream ends after an error.
    pub fn pages(self) -> impl Stream<Item = Result<Page<T>>> + Send + Unpin {
        // The state is the query for the next page, or `None` after the last.
        Box::pin(stream::try_unfold(Some(self), |query| async move {
            let Some(mut query) = query else { return Ok(None) };
            let page = query.page().await?;
            let plan = &mut query.plan;
            plan.limit = plan.limit.map(|rows| rows.saturating_sub(page.rows.len()));
            plan.start.clone_from(&page.next);
            let has_more = plan.start.is_some() && plan.limit != Some(0);
            Ok(Some((page, has_more.then_some(query))))
        }))
    }

    /// Yields row after row, fetching pages as they are needed. The stream ends after an error.
    pub fn stream(self) -> impl Stream<Item = Result<T>> + Send + Unpin {
        self.pages().map_ok(|page| stream::iter(page.rows.into_iter().map(Ok))).try_flatten()
    }

    /// Fetches every row.
    pub async fn all(self) -> Result<Vec<T>> {
        self.pages().map_ok(|page| page.rows).try_concat().await
    }
}

impl Plan {
    fn path(&self) -> Result<String> {
        let mut path = format!("{}()", self.table.name);
        if let Some(filter) = &self.filter {
            push_parameter(&mut path, "$filter", filter.to_odata()?);
        }
        if let Some(names) = &self.select {
            limits::check_count(names.len(), MAX_SELECTED, "selected columns")?;
            for name in names {
                limits::check_column_name(name)?;
            }
            push_parameter(&mut path, "$select", &names.join(","));
        }
        let page_size = self.page_size.unwrap_or(MAX_PAGE_ROWS);
        if !(1..=MAX_PAGE_ROWS).contains(&page_size) {
            let why = format!("the page size is {page_size}, and must be 1 to {MAX_PAGE_ROWS}");
            return Err(Error::invalid(why));
        }
        if self.page_size.is_some() || self.limit.is_some() {
            let top = self.limit.map_or(page_size, |limit| limit.min(page_size));
            push_parameter(&mut path, "$top", &top.to_string());
        }
        if let Some(start) = &self.start {
            start.push_onto(&mut path);
        }
        Ok(path)
    }
}

impl<T> Clone for Query<T> {
    fn clone(&self) -> Self {
        Self { plan: self.plan.clone(), convert: self.convert }
    }
}

impl<T> fmt::Debug for Query<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query").field(&self.plan).finish()
    }
}
