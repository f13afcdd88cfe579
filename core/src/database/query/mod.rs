//! A query that is put together at run time. The typed builder and GQL both come down to one.

mod aggregates;
mod analyze;
mod batch;
mod fetch;
mod filter;
mod gql;
mod metadata;
mod observe;
mod operands;
mod page;
mod prepare;
mod shape;
mod summary;
mod watch;

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;

use crate::catalogue::Schema;
use crate::exec::{Found, Predicate};
use crate::planning::{Gql, Spec};
use crate::values::{AnyKey, Column, Cursor, Direction, Error, Result, Window};

pub(crate) use self::aggregates::group_of;
pub use self::batch::Batch;
pub(crate) use self::fetch::Output;
pub use self::fetch::QueryResult;
pub use self::filter::{AnyFilter, Operator};
pub(super) use self::observe::Warnings;
pub use self::page::Page;
pub(crate) use self::summary::Sum;
pub(super) use self::watch::Watches;

/// A query whose kind and properties are named at run time. A [`Database`](super::Database) runs
/// it.
///
/// The build cannot see which index it needs, so list that in `index.yaml` by hand. Building one
/// never fails: running it reports the first mistake. Cloning it is cheap.
#[derive(Clone, Debug)]
#[must_use = "a query does nothing until it is fetched"]
pub struct AnyQuery {
    pub(crate) spec: Arc<Spec>,
    pub(crate) window: Window,
    is_keys_only: bool,
    /// The model that it was built from, whose types have checked its names and operands.
    pub(crate) schema: Option<&'static Schema>,
    /// Whether it reads properties as the store declares them, even if the program has a model.
    ignores_model: bool,
    /// The statement that it began as, which gave the spec its first conditions.
    statement: Option<Arc<Gql>>,
    /// Whether a typed filter is of an unindexed property, which its types do not refuse.
    has_unindexed_filter: bool,
    predicate: Option<Predicate>,
    mistake: Option<Error>,
    /// Where the program runs it or, if that is not known, made it.
    call_site: &'static Location<'static>,
}

impl AnyQuery {
    /// A query for the entities of a kind.
    #[track_caller]
    pub fn new(kind: impl Into<String>) -> Self {
        Self::of_kind(Some(kind.into().into()))
    }

    /// A query for entities of every kind, in key order. It filters only by ancestor and key.
    #[track_caller]
    pub fn kindless() -> Self {
        Self::of_kind(None)
    }

    #[inline]
    #[track_caller]
    pub(crate) fn of_kind(kind: Option<Cow<'static, str>>) -> Self {
        Self::of_spec(Spec { kind, ..Spec::default() })
    }

    #[inline]
    #[track_caller]
    fn of_spec(spec: Spec) -> Self {
        Self {
            spec: Arc::new(spec),
            window: Window::default(),
            is_keys_only: false,
            schema: None,
            ignores_model: false,
            statement: None,
            has_unindexed_filter: false,
            predicate: None,
            mistake: None,
            call_site: Location::caller(),
        }
    }

    /// Keeps the entities under this key, at any depth, and the entity of the key itself.
    #[inline]
    pub fn ancestor(mut self, key: &AnyKey) -> Self {
        let earlier = self.spec_mut().ancestor.replace(key.clone());
        if earlier.is_some() {
            return self.refuse(Error::invalid("a query has only one ancestor"));
        }
        self
    }

    /// Adds a filter. An entity must pass all of them.
    #[inline]
    pub fn filter(mut self, filter: AnyFilter) -> Self {
        self.has_unindexed_filter |= filter.is_unindexed;
        match filter.into_condition() {
            Ok(condition) => self.spec_mut().conditions.push(condition),
            Err(error) => return self.refuse(error),
        }
        self
    }

    /// Lets the query read more than it returns: the filters that no index can serve are run on
    /// each entity.
    pub fn allow_filtering(mut self) -> Self {
        self.spec_mut().allows_filtering = true;
        self
    }

    pub(crate) fn ignoring_model(self) -> Self {
        Self { ignores_model: true, ..self }
    }

    /// Keeps the results that pass a test of their entities.
    pub(crate) fn retain(
        mut self,
        test: impl Fn(Found<'_>) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        self.predicate = Some(Predicate::new(self.predicate, test));
        self
    }

    /// Sorts by a property or by `__key__`, among the entities that earlier sorts leave tied.
    pub fn order(self, property: impl Into<String>, direction: Direction) -> Self {
        self.order_by(Column::new(property.into(), direction))
    }

    #[inline]
    pub(crate) fn order_by(mut self, column: Column) -> Self {
        self.spec_mut().sorts.push(column);
        self
    }

    /// Returns only keys.
    pub fn keys_only(mut self) -> Self {
        self.is_keys_only = true;
        self
    }

    /// Returns each key with these properties, read from the index. A list gives a result for each
    /// of its distinct elements.
    pub fn project(mut self, properties: impl IntoIterator<Item: Into<String>>) -> Self {
        self.spec_mut().projection =
            properties.into_iter().map(|name| name.into().into()).collect();
        self
    }

    /// Of the results with the same values of these projected properties, returns only the first.
    pub fn distinct_on(mut self, properties: impl IntoIterator<Item: Into<String>>) -> Self {
        self.spec_mut().distinct = properties.into_iter().map(|name| name.into().into()).collect();
        self
    }

    /// Returns at most this many results.
    #[inline]
    pub fn limit(mut self, limit: usize) -> Self {
        self.window.limit = Some(limit);
        self
    }

    /// Skips this many results. They are still read, so a cursor is the cheaper way to page.
    pub fn offset(mut self, offset: usize) -> Self {
        self.window.offset = offset;
        self
    }

    /// Returns only what follows the cursor.
    pub fn start_at(mut self, cursor: Cursor) -> Self {
        self.window.start = Some(cursor);
        self
    }

    /// Returns only what precedes the cursor.
    pub fn end_at(mut self, cursor: Cursor) -> Self {
        self.window.end = Some(cursor);
        self
    }

    /// Whether its results are whole entities, and not keys or projections.
    pub(crate) fn returns_entities(&self) -> bool {
        !self.is_keys_only && self.spec.projection.is_empty() && self.spec.count_by.is_none()
    }

    #[inline]
    pub(crate) fn spec_mut(&mut self) -> &mut Spec {
        Arc::make_mut(&mut self.spec)
    }

    /// Has the query fail with this error when it is run, unless it has an earlier mistake.
    pub(crate) fn refuse(mut self, error: Error) -> Self {
        self.mistake.get_or_insert(error);
        self
    }

    /// A copy to run, which names the caller in its span.
    #[inline]
    #[track_caller]
    pub(crate) fn called(&self) -> Self {
        Self { call_site: Location::caller(), ..self.clone() }
    }
}
