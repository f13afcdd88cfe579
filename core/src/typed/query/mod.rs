//! The typed query builder.

mod fetch;
mod filter;
mod gql;
mod page;
mod property;
mod select;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use self::filter::{Filter, Operand, Order, PropertyOf};
pub use self::page::Page;
pub use self::property::{Indexed, IsIndexed, Property, Unindexed, Variant};
pub use self::select::{Number, Projection};
use crate::catalogue::Schema;
use crate::exec::Found;
use crate::planning::{Gql, Plan, Spec};
use crate::typed::{Contents, Entity, Key, Under};
use crate::values::{AnyKey, Cursor, Dynamic, Error, KEY, Result, ToId, Value, Window};

/// A query for entities of the model `M`, whose results are `T`.
///
/// Building one never fails, and running one leaves it as it was. Cloning it is cheap.
#[must_use = "a query does nothing until it is fetched"]
pub struct Query<M, T = Entity<M>> {
    request: Request,
    output: Output<T>,
    model: PhantomData<fn() -> M>,
}

/// A query without its types.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub(crate) spec: Arc<Spec>,
    pub(crate) window: Window,
    pub(crate) schema: Option<&'static Schema>,
    /// The statement that it began as, which gave the spec its first conditions.
    pub(crate) statement: Option<Arc<Gql>>,
    /// The first mistake in building it, which running it reports.
    pub(crate) mistake: Option<Error>,
}

/// How to make a `T` of a result.
struct Output<T> {
    decode: fn(&Plan<'_>, Found<'_>) -> Result<T>,
    needs_entity: bool,
}

impl<M: Contents> Query<M> {
    pub(crate) fn of_kind(kind: Option<Cow<'static, str>>) -> Self {
        let spec = Arc::new(Spec { kind, ..Spec::default() });
        Self::of(Request { spec, schema: M::schema(), ..Request::default() })
    }

    fn of(request: Request) -> Self {
        let decode = |_: &Plan<'_>, found: Found<'_>| Entity::decode(found.key(), &found.stored()?);
        Self { request, output: Output { decode, needs_entity: true }, model: PhantomData }
    }
}

impl<M, T> Query<M, T> {
    /// Keeps the entities under this key, at any depth, and the entity of the key itself.
    pub fn ancestor<A>(mut self, key: &Key<A>) -> Self
    where
        M: Under<A>,
    {
        if self.spec().ancestor.replace(key.as_any().clone()).is_some() {
            return self.refuse(Error::invalid("a query has only one ancestor"));
        }
        self
    }

    /// Keeps the entities that pass the filter, and every earlier one.
    pub fn filter<P: PropertyOf<M>>(mut self, filter: Filter<P>) -> Self {
        match filter.condition {
            Ok(condition) => self.spec().conditions.push(condition),
            Err(error) => return self.refuse(error),
        }
        self
    }

    /// Keeps the entities of one variant of an enum. It is an equality, as a filter's would be.
    pub fn variant<P: PropertyOf<M>>(self, variant: Variant<P>) -> Self {
        self.filter(variant.is())
    }

    /// Sorts by this, among the entities that earlier sorts leave tied. The key breaks the last tie.
    pub fn order<P: PropertyOf<M>>(mut self, order: Order<P>) -> Self {
        self.spec().sorts.push(order.column);
        self
    }

    /// Returns at most this many results.
    pub fn limit(mut self, limit: usize) -> Self {
        self.request.window.limit = Some(limit);
        self
    }

    /// Skips this many results. They are still read, so a cursor is the cheaper way to page.
    pub fn offset(mut self, offset: usize) -> Self {
        self.request.window.offset = offset;
        self
    }

    /// Returns only what follows the cursor.
    pub fn start_at(mut self, cursor: Cursor) -> Self {
        self.request.window.start = Some(cursor);
        self
    }

    /// Returns only what precedes the cursor.
    pub fn end_at(mut self, cursor: Cursor) -> Self {
        self.request.window.end = Some(cursor);
        self
    }

    /// Tells the build not to follow this query, because its indexes are declared by hand. It
    /// changes nothing at run time.
    pub fn dynamic(self) -> Self {
        self
    }

    fn spec(&mut self) -> &mut Spec {
        Arc::make_mut(&mut self.request.spec)
    }

    fn refuse(mut self, error: Error) -> Self {
        self.request.mistake.get_or_insert(error);
        self
    }

    fn returning<U>(self, decode: fn(&Plan<'_>, Found<'_>) -> Result<U>) -> Query<M, U> {
        let output = Output { decode, needs_entity: false };
        Query { request: self.request, output, model: PhantomData }
    }
}

impl Dynamic {
    /// The key, as a property to filter and sort by.
    pub const KEY: Property<Self, AnyKey> = Property::new(KEY);

    /// The key of a root entity. [`AnyKey`] makes any other, and converts with `into`.
    pub fn key(kind: &str, id: impl ToId) -> Key<Self> {
        AnyKey::new(kind, id).into()
    }

    /// A property to filter and sort by. For names that arrive at run time, use [`Gql`](crate::Gql).
    pub const fn property(name: &'static str) -> Property<Self, Value> {
        Property::new(name)
    }

    /// A query for the entities of a kind.
    pub fn query(kind: impl Into<Cow<'static, str>>) -> Query<Self> {
        Query::of_kind(Some(kind.into()))
    }

    /// A query for entities of every kind, in key order. It filters only by ancestor and key.
    pub fn kindless() -> Query<Self> {
        Query::of_kind(None)
    }
}

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Output<T> {}

impl<M, T> Clone for Query<M, T> {
    fn clone(&self) -> Self {
        Self { request: self.request.clone(), output: self.output, model: PhantomData }
    }
}

impl<M, T> fmt::Debug for Query<M, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query").field(&self.request.spec).field(&self.request.window).finish()
    }
}
