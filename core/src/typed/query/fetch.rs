//! The ways to run a query. Each takes the store or a transaction, and its future borrows only that.

use std::task::{Poll, ready};

use async_stream::try_stream;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tracing::{Instrument, Span, debug_span};

use super::select::Total;
use super::{Number, Output, Property, PropertyOf, Query, Request};
use crate::catalogue::Reading;
use crate::database::Handle;
use crate::exec::{Explanation, Found, Run};
use crate::index::Leaves;
use crate::planning::Walk;
use crate::values::{AnyKey, Result, Version};

impl<M, T: Send + 'static> Query<M, T> {
    /// Every result.
    pub fn fetch<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<'a, M, T> {
        fetch(self.request.clone(), self.output, db).instrument(self.request.span("fetch"))
    }

    /// The first result, if there is one.
    pub fn first<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<'a, M, T> {
        let one = self.request.window.limit.map_or(1, |limit| limit.min(1));
        let results = self.clone().limit(one).fetch(db);
        async { Ok(results.await?.pop()) }
    }

    /// Every result, read a batch at a time, so that memory does not grow with their number.
    pub fn stream(&self, db: &Handle) -> BoxStream<'static, Result<T>> {
        let (request, output, db) = (self.request.clone(), self.output, db.share());
        let span = request.span("stream");
        let batches = try_stream! {
            let context = db.prepare(&request, Walk::Forward).instrument(span.clone()).await?;
            let plan = context.plan(Walk::Forward)?;
            let mut run = Run::over(&context, &plan, &request.window).instrument(span.clone()).await?;
            let mut more = true;
            while more {
                let mut batch = Vec::new();
                let decode = |found: Found<'_>| (output.decode)(&plan, found).map(|result| batch.push(result));
                let outcome = run.visit(output.needs_entity, decode).instrument(span.clone()).await;
                yield batch;
                // The time that the caller takes over a batch is its own.
                context.deadline.renew();
                more = outcome?;
            }
        };
        flatten(batches)
    }

    /// How many results there are. It reads an index entry for each; a limit bounds that.
    pub fn count<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<u64>> + Send + use<'a, M, T> {
        let request = self.request.clone();
        async move { Ok(request.totals(db, &[]).await?.0) }
    }

    /// The sum of a property over the results. It reads them, so it needs no index of its own, and
    /// the property need not be indexed. `None` adds nothing, and a list adds every element.
    pub fn sum<'a, P: PropertyOf<M>, N: Number, I>(
        &self,
        db: &'a Handle,
        property: Property<P, N, I>,
    ) -> impl Future<Output = Result<N::Sum>> + Send + use<'a, M, T, P, N, I> {
        let (request, name) = (self.request.clone(), property.name);
        async move { N::sum(&request.total(db, name).await?).map_err(|it| it.in_property(name)) }
    }

    /// The mean of the values that [`sum`](Self::sum) adds, if there are any.
    pub fn average<'a, P: PropertyOf<M>, N: Number, I>(
        &self,
        db: &'a Handle,
        property: Property<P, N, I>,
    ) -> impl Future<Output = Result<Option<f64>>> + Send + use<'a, M, T, P, N, I> {
        let (request, name) = (self.request.clone(), property.name);
        async move { Ok(request.total(db, name).await?.average()) }
    }

    /// The indexes and ranges that the query would read. It reads none of them.
    pub fn explain<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<Explanation>> + Send + use<'a, M, T> {
        let request = self.request.clone();
        async move {
            let context = db.prepare(&request, Walk::Forward).await?;
            Ok(context.plan(Walk::Forward)?.explain(&request.window))
        }
    }
}

impl<M> Query<M> {
    /// Deletes the results, a batch at a time, and returns how many. An entity that is written
    /// after the query has found it is spared. Outside a transaction this is not atomic.
    pub fn delete<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<u64>> + Send + use<'a, M> {
        db.delete_unchanged(self.versions(db)).instrument(self.request.span("delete"))
    }

    /// The key and the version of each result.
    pub(crate) fn versions(&self, db: &Handle) -> BoxStream<'static, Result<(AnyKey, Version)>> {
        let mut versions =
            self.clone().returning(|_, found| Ok((found.key(), found.stored()?.version())));
        versions.output.needs_entity = true;
        versions.stream(db)
    }
}

/// Hands out each batch's results without waking the task that makes them.
fn flatten<T: Send + 'static>(
    batches: impl Stream<Item = Result<Vec<T>>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (mut batches, mut batch) = (Box::pin(batches), Vec::new().into_iter());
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

async fn fetch<T>(request: Request, output: Output<T>, db: &Handle) -> Result<Vec<T>> {
    let context = db.prepare(&request, Walk::Forward).await?;
    let plan = context.plan(Walk::Forward)?;
    let mut run = Run::over(&context, &plan, &request.window).await?;
    let mut results = Vec::with_capacity(request.window.limit.unwrap_or(0).min(128));
    let decode =
        |found: Found<'_>| (output.decode)(&plan, found).map(|result| results.push(result));
    run.visit_all(output.needs_entity, decode).await?;
    Ok(results)
}

impl Request {
    pub(super) fn span(&self, operation: &'static str) -> Span {
        debug_span!("query", operation, kind = self.spec.kind.as_deref())
    }

    async fn total(&self, db: &Handle, name: &str) -> Result<Total> {
        Ok(self.totals(db, &[name]).await?.1.pop().unwrap_or_default())
    }

    /// Counts the results and adds up these properties, in one pass.
    pub(super) async fn totals(&self, db: &Handle, names: &[&str]) -> Result<(u64, Vec<Total>)> {
        let pass = async {
            let context = db.prepare(self, Walk::Forward).await?;
            let plan = context.plan(Walk::Forward)?;
            let mut run = Run::over(&context, &plan, &self.window).await?;
            let declarations = context.declarations();
            // An unindexed value counts too.
            let reading = |name: &&str| match declarations.reading(name) {
                Reading::AsMarked if !name.contains('.') => Reading::Declared(None),
                reading => reading,
            };
            let readings: Vec<_> = names.iter().map(reading).collect();
            let (mut count, mut totals) = (0, vec![Total::default(); names.len()]);
            // A projected list has a result for each element, and each would read the whole list.
            let needs_entity = names.iter().any(|name| !plan.spec.projects(name));
            let add = |found: Found<'_>| {
                count += 1;
                let leaves =
                    needs_entity.then(|| Leaves::of(found.stored()?.into_record())).transpose()?;
                for ((name, reading), total) in names.iter().zip(&readings).zip(&mut totals) {
                    if plan.spec.projects(name) {
                        total.add(plan.projected(found, name)?.get())?;
                    } else if let Some(leaves) = &leaves {
                        leaves.values(name, reading).try_for_each(|value| total.add(value?))?;
                    }
                }
                Ok(())
            };
            run.visit_all(needs_entity, add).await?;
            Ok((count, totals))
        };
        pass.instrument(self.span("aggregate")).await
    }
}
