//! Running a query for its results.

use std::task::{Poll, ready};

use async_stream::try_stream;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tracing::{Instrument, Span};

use super::observe::Observation;
use super::{AnyQuery, group_of};
use crate::database::handle::Database;
use crate::exec::{Context, Found, Run};
use crate::planning::{CountBy, Plan, Walk};
use crate::values::{AnyKey, Dynamic, Result, Value, Version, Window};

/// The most results that room is made for before any is found.
pub(super) const PREALLOCATED: usize = 128;

/// One result of an [`AnyQuery`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueryResult {
    /// The entity's key.
    pub key: AnyKey,
    /// Its version, unless the query returns only keys or a projection.
    pub version: Option<Version>,
    /// All of its properties, the projected ones, or none.
    pub properties: Dynamic,
}

impl QueryResult {
    pub(crate) fn of_entity(found: Found<'_>) -> Result<Self> {
        let key = found.key();
        let stored = found.stored()?;
        let properties = Dynamic::decode(stored.record()).map_err(|error| error.with_key(&key))?;
        Ok(Self { key, version: Some(stored.version()), properties })
    }

    pub(crate) fn of_group(plan: &Plan<'_>, found: Found<'_>) -> Result<Self> {
        let (value, count) = group_of(found)?;
        let mut properties = Dynamic::new();
        if let Some(CountBy { property, alias }) = &plan.spec.count_by {
            properties.set(&**property, Value::decode(value.get())?);
            properties.set(&**alias, count.cast_signed());
        }
        Ok(Self { key: found.key(), version: None, properties })
    }

    pub(crate) fn of_entry(plan: &Plan<'_>, found: Found<'_>) -> Result<Self> {
        let mut properties = Dynamic::new();
        for name in &plan.spec.projection {
            properties.set(&**name, Value::decode(plan.projected(found, name)?.get())?);
        }
        Ok(Self { key: found.key(), version: None, properties })
    }
}

/// How to make a `T` of each result, straight from the bytes that the backend has read.
pub(crate) struct Output<T> {
    pub(super) decode: Decode<T>,
    pub(crate) needs_entity: bool,
}

type Decode<T> = fn(&Plan<'_>, Found<'_>) -> Result<T>;

impl<T> Output<T> {
    /// One that reads the entity.
    pub(crate) fn of_entity(decode: Decode<T>) -> Self {
        Self { decode, needs_entity: true }
    }

    /// One that reads only the key and the projected values, which the index entry has.
    pub(crate) fn of_entry(decode: Decode<T>) -> Self {
        Self { decode, needs_entity: false }
    }
}

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Output<T> {}

impl AnyQuery {
    pub(super) fn output(&self) -> Output<QueryResult> {
        if self.returns_entities() {
            Output::of_entity(|_, found| QueryResult::of_entity(found))
        } else if self.spec.count_by.is_some() {
            Output::of_entity(QueryResult::of_group)
        } else {
            Output::of_entry(QueryResult::of_entry)
        }
    }
}

impl Database {
    /// Every result of a query.
    pub async fn fetch(&self, query: &AnyQuery) -> Result<Vec<QueryResult>> {
        self.fetch_as(query.clone(), query.output()).await
    }

    /// Every result, read a batch at a time, so that memory does not grow with their number.
    pub fn stream(&self, query: &AnyQuery) -> BoxStream<'static, Result<QueryResult>> {
        self.stream_as(query.clone(), query.output())
    }

    pub(crate) async fn fetch_as<T>(&self, query: AnyQuery, output: Output<T>) -> Result<Vec<T>> {
        let read = async |context: &mut Context<'_>| read_all(context, &query.window, output).await;
        self.run_query(&query, "fetch", Walk::Forward, read).await
    }

    pub(crate) fn stream_as<T: Send + 'static>(
        &self,
        query: AnyQuery,
        output: Output<T>,
    ) -> BoxStream<'static, Result<T>> {
        let db = self.clone();
        let parent = Span::current();
        let batches = try_stream! {
            let observation = parent.in_scope(|| Observation::new(&db, &query, "stream", Walk::Forward));
            let Observation { span, tally, .. } = &observation;
            let context = db.prepare(&query, Walk::Forward, None, tally).instrument(span.clone()).await?;
            let plan = context.plan(Walk::Forward)?;
            let mut run = Run::over(&context, &plan, &query.window).instrument(span.clone()).await?;
            let mut has_more = true;
            while has_more {
                let mut batch = Vec::new();
                let add = |found: Found<'_>| {
                    batch.push((output.decode)(&plan, found)?);
                    Ok(())
                };
                let outcome = run.visit(output.needs_entity, add).instrument(span.clone()).await;
                tally.add_results(batch.len() as u64);
                observation.set_succeeded(outcome.is_ok());
                // The results before an error are still given.
                yield batch;
                // The time that the caller takes over a batch is its own.
                context.deadline.renew();
                has_more = outcome?;
            }
        };
        flatten(batches)
    }
}

async fn read_all<T>(context: &Context<'_>, window: &Window, output: Output<T>) -> Result<Vec<T>> {
    let plan = context.plan(Walk::Forward)?;
    // A run is large, and `Run::over` would copy it once more.
    let mut run = Run::new(context, &plan).await?;
    run.keep_to(window).await?;
    let mut results = Vec::with_capacity(window.limit.unwrap_or(0).min(PREALLOCATED));
    let add = |found: Found<'_>| {
        results.push((output.decode)(&plan, found)?);
        Ok(())
    };
    run.visit_all(output.needs_entity, add).await?;
    context.tally.add_results(results.len() as u64);
    Ok(results)
}

/// Hands out each batch's results without waking the task that makes them.
fn flatten<T: Send + 'static>(
    batches: impl Stream<Item = Result<Vec<T>>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let mut batches = Box::pin(batches);
    let mut batch = Vec::new().into_iter();
    let results = stream::poll_fn(move |context| {
        loop {
            if let Some(result) = batch.next() {
                return Poll::Ready(Some(Ok(result)));
            }
            match ready!(batches.poll_next_unpin(context)) {
                Some(Ok(next)) => batch = next.into_iter(),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    });
    results.boxed()
}
