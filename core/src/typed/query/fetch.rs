//! The ways to run a query. Each takes the store or a transaction, and its future borrows only
//! that.

use futures_util::stream::BoxStream;

use super::property::Ranged;
use super::select::Projectable;
use super::{IsFilterable, Number, Property, PropertyOf, Query};
use crate::database::{AnyQuery, Page};
use crate::exec::Explanation;
use crate::typed::handle::Handle;
use crate::values::{Cursor, Direction, Result};

impl<M, T: Send + 'static> Query<M, T> {
    /// Every result.
    #[track_caller]
    pub fn fetch<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<'a, M, T> {
        db.database().fetch_as(self.untyped.called(), self.output)
    }

    /// The first result, if there is one.
    #[track_caller]
    pub fn first<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<'a, M, T> {
        let at_most_one = self.untyped.window.limit.unwrap_or(1).min(1);
        let results = self.clone().limit(at_most_one).fetch(db);
        async { Ok(results.await?.pop()) }
    }

    /// Every result, read a batch at a time, so that memory does not grow with their number.
    #[track_caller]
    pub fn stream(&self, db: &Handle) -> BoxStream<'static, Result<T>> {
        db.database().stream_as(self.untyped.called(), self.output)
    }

    /// The results now, and again whenever they change, through any process's write or by expiry.
    ///
    /// It may skip states, but always catches up with the latest, and never gives the same results
    /// twice in a row. It waits out an outage, so an error is one that waiting would not mend. It
    /// needs a Tokio runtime, and cannot be given a transaction.
    #[track_caller]
    pub fn watch(&self, db: &Handle) -> BoxStream<'static, Result<Vec<T>>> {
        db.database().watch_as(self.untyped.called(), self.output)
    }

    /// The [count](Self::count) now, and again whenever it changes, as [`watch`](Self::watch) gives
    /// results.
    #[track_caller]
    pub fn watch_count(&self, db: &Handle) -> BoxStream<'static, Result<u64>> {
        db.database().watch_count(&self.untyped.called())
    }

    /// Up to `size` results that follow the cursor, or the first ones. The query must have no
    /// limit, offset or cursor of its own.
    #[track_caller]
    pub fn page<'a>(
        &self,
        db: &'a Handle,
        size: usize,
        after: Option<&Cursor>,
    ) -> impl Future<Output = Result<Page<T>>> + Send + use<'a, M, T> {
        let untyped = self.untyped.called();
        let output = self.output;
        let after = after.cloned();
        async move { db.database().page_as(&untyped, output, size, after.as_ref()).await }
    }

    /// Up to `size` results that precede the cursor. It reads an index in the opposite order,
    /// which the build generates for the queries that call this.
    #[track_caller]
    pub fn page_before<'a>(
        &self,
        db: &'a Handle,
        size: usize,
        before: &Cursor,
    ) -> impl Future<Output = Result<Page<T>>> + Send + use<'a, M, T> {
        let untyped = self.untyped.called();
        let output = self.output;
        let before = before.clone();
        async move { db.database().page_before_as(&untyped, output, size, &before).await }
    }

    /// How many results there are. If an aggregate fits the query, this reads its total. Otherwise
    /// it reads an index entry for each result, and a limit bounds that.
    #[track_caller]
    pub fn count<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<u64>> + Send + use<'a, M, T> {
        let query = self.untyped.called();
        async move { db.database().count(&query).await }
    }

    /// The sum of a property over the results. Unless an aggregate has it, this reads them, so it
    /// needs no index of its own, and the property need not be indexed. `None` adds nothing, and a
    /// list adds every element.
    #[track_caller]
    pub fn sum<'a, P: PropertyOf<M>, N: Number, I>(
        &self,
        db: &'a Handle,
        property: Property<P, N, I>,
    ) -> impl Future<Output = Result<N::Sum>> + Send + use<'a, M, T, P, N, I> {
        let query = self.untyped.called();
        let name = property.name;
        async move {
            let total = db.database().sum(&query, name).await?;
            N::sum(&total).map_err(|error| error.in_property(name))
        }
    }

    /// The mean of the values that [`sum`](Self::sum) adds, if there are any.
    #[track_caller]
    pub fn average<'a, P: PropertyOf<M>, N: Number, I>(
        &self,
        db: &'a Handle,
        property: Property<P, N, I>,
    ) -> impl Future<Output = Result<Option<f64>>> + Send + use<'a, M, T, P, N, I> {
        let query = self.untyped.called();
        let name = property.name;
        async move { Ok(db.database().sum(&query, name).await?.average()) }
    }

    /// The least value of a property among the results, other than `None`. If an index has the
    /// results in the order of that property, this reads one of them. Otherwise it reads them all,
    /// as [`sum`](Self::sum) does.
    #[track_caller]
    pub fn min<'a, P: PropertyOf<M>, V: Ranged<Item: Projectable>, I: IsFilterable>(
        &self,
        db: &'a Handle,
        property: Property<P, V, I>,
    ) -> impl Future<Output = Result<Option<Extreme<V>>>> + Send + use<'a, M, T, P, V, I> {
        extreme::<V>(db, self.untyped.called(), property.name, Direction::Ascending)
    }

    /// The greatest value of a property among the results. It reads what [`min`](Self::min) does.
    #[track_caller]
    pub fn max<'a, P: PropertyOf<M>, V: Ranged<Item: Projectable>, I: IsFilterable>(
        &self,
        db: &'a Handle,
        property: Property<P, V, I>,
    ) -> impl Future<Output = Result<Option<Extreme<V>>>> + Send + use<'a, M, T, P, V, I> {
        extreme::<V>(db, self.untyped.called(), property.name, Direction::Descending)
    }

    /// The indexes and ranges that the query would read. It reads none of them.
    #[track_caller]
    pub fn explain<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<Explanation>> + Send + use<'a, M, T> {
        let query = self.untyped.called();
        async move { db.database().explain(&query).await }
    }

    /// Runs the query, keeps none of its results, and explains it with what it [really
    /// read](Explanation::cost).
    #[track_caller]
    pub fn analyze<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<Explanation>> + Send + use<'a, M, T> {
        let query = self.untyped.called();
        let needs_entities = self.output.needs_entity;
        async move { db.database().analyze_as(&query, needs_entities).await }
    }
}

impl<M> Query<M> {
    /// Deletes the results, a batch at a time, and returns how many. An entity that is written
    /// after the query has found it is spared. Outside a transaction this is not atomic.
    #[track_caller]
    pub fn delete<'a>(
        &self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<u64>> + Send + use<'a, M> {
        db.database().delete_results(self.untyped.called())
    }
}

/// One value of a field: the `T` of an `Option<T>` or a `Vec<T>`.
type Extreme<V> = <<V as Ranged>::Item as Projectable>::Projected;

async fn extreme<V: Ranged<Item: Projectable>>(
    db: &Handle,
    query: AnyQuery,
    name: &'static str,
    direction: Direction,
) -> Result<Option<Extreme<V>>> {
    let Some(value) = db.database().extreme(&query, name, direction).await? else {
        return Ok(None);
    };
    V::Item::decode(value.get()).map(Some).map_err(|error| error.in_property(name))
}
