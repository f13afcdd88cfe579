//! The typed query builder.

mod fetch;
mod filter;
mod gql;
mod property;
mod relations;
mod select;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

pub use self::filter::{Filter, Operand, Order, PropertyOf};
pub use self::property::{
    Indexed, IsFilterable, IsIndexed, Opaque, Property, Searchable, Unindexed, Variant,
};
pub use self::relations::Relations;
pub use self::select::{Number, Projection};
use crate::database::{AnyFilter, AnyQuery, Operator, Output};
use crate::typed::key::Key;
use crate::typed::{Contents, Entity, Under};
use crate::values::{AnyKey, Cursor, Dynamic, KEY, ToId, Value};

/// A query for entities of the model `M`, whose results are `T`.
///
/// Building one never fails, and running one leaves it as it was. Cloning it is cheap.
#[must_use = "a query does nothing until it is fetched"]
pub struct Query<M, T = Entity<M>> {
    untyped: AnyQuery,
    output: Output<T>,
    model: PhantomData<fn() -> M>,
}

impl<M: Contents> Query<M> {
    pub(crate) fn of_kind(kind: Option<Cow<'static, str>>) -> Self {
        Self::of_entities(AnyQuery::of_kind(kind))
    }

    /// A query for just this entity, which needs no index.
    pub(super) fn of_key(key: &Key<M>) -> Self {
        let key = key.as_any();
        let is_itself = AnyFilter::new(KEY, Operator::Equal, key.clone());
        Self::of_entities(AnyQuery::new(key.kind()).ancestor(key).filter(is_itself))
    }

    fn of_entities(mut untyped: AnyQuery) -> Self {
        untyped.schema = M::schema();
        let output = Output::of_entity(|_, found| Entity::decode(found.key(), &found.stored()?));
        Self::new(untyped, output)
    }
}

impl<M, T> Query<M, T> {
    #[inline]
    fn new(untyped: AnyQuery, output: Output<T>) -> Self {
        Self { untyped, output, model: PhantomData }
    }

    /// Keeps the entities under this key, at any depth, and the entity of the key itself.
    pub fn ancestor<A>(self, key: &Key<A>) -> Self
    where
        M: Under<A>,
    {
        Self::new(self.untyped.ancestor(key.as_any()), self.output)
    }

    /// Adds a filter. An entity must pass all of them.
    pub fn filter<P: PropertyOf<M>>(self, filter: Filter<P>) -> Self {
        Self::new(self.untyped.filter(filter.untyped), self.output)
    }

    /// Adds the filter if there is one, as for a field of a search form that may be left empty.
    pub fn filter_if_some<P: PropertyOf<M>>(self, filter: Option<Filter<P>>) -> Self {
        match filter {
            Some(filter) => self.filter(filter),
            None => self,
        }
    }

    /// Lets the query read more than it returns. An index still serves the ancestor, the
    /// equalities, the sorts and the inequalities on the first sort. Any other filter, even of an
    /// unindexed property, is run on each entity that the index lists.
    pub fn allow_filtering(self) -> Self {
        Self::new(self.untyped.allow_filtering(), self.output)
    }

    /// Keeps the entities that a closure wants, before any limit, offset or count. The query reads
    /// all those that it passes over, and may ask about an entity more than once.
    pub fn retain(self, is_wanted: impl Fn(&Entity<M>) -> bool + Send + Sync + 'static) -> Self
    where
        M: Contents,
    {
        let untyped = self.untyped.retain(move |found| {
            let entity = Entity::decode(found.key(), &found.stored()?)?;
            Ok(is_wanted(&entity))
        });
        Self::new(untyped, self.output)
    }

    /// Keeps the entities of one variant of an enum. It is an equality, as a filter's would be.
    pub fn variant<P: PropertyOf<M>>(self, variant: Variant<P>) -> Self {
        self.filter(variant.is())
    }

    /// Sorts by this, among the entities that earlier sorts leave tied. The key breaks the last
    /// tie.
    pub fn order<P: PropertyOf<M>>(self, order: Order<P>) -> Self {
        Self::new(self.untyped.order_by(order.column), self.output)
    }

    /// Returns at most this many results.
    pub fn limit(self, limit: usize) -> Self {
        Self::new(self.untyped.limit(limit), self.output)
    }

    /// Skips this many results. They are still read, so a cursor is the cheaper way to page.
    pub fn offset(self, offset: usize) -> Self {
        Self::new(self.untyped.offset(offset), self.output)
    }

    /// Returns only what follows the cursor.
    pub fn start_at(self, cursor: Cursor) -> Self {
        Self::new(self.untyped.start_at(cursor), self.output)
    }

    /// Returns only what precedes the cursor.
    pub fn end_at(self, cursor: Cursor) -> Self {
        Self::new(self.untyped.end_at(cursor), self.output)
    }

    /// Tells the build not to follow this query, because its indexes are declared by hand. A locked
    /// build accepts it whatever it becomes. This changes nothing at run time.
    pub fn dynamic(self) -> Self {
        self
    }
}

impl Dynamic {
    /// The key, as a property to filter and sort by.
    pub const KEY: Property<Self, AnyKey> = Property::new(KEY);

    /// The key of a root entity. [`AnyKey`] makes any other, and converts with `into`.
    pub fn key(kind: &str, id: impl ToId) -> Key<Self> {
        AnyKey::new(kind, id).into()
    }

    /// A property to filter and sort by. For names that arrive at run time, use
    /// [`AnyQuery`] or [`Gql`](crate::Gql).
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

impl<M, T> Clone for Query<M, T> {
    fn clone(&self) -> Self {
        Self::new(self.untyped.clone(), self.output)
    }
}

impl<M, T> fmt::Debug for Query<M, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query").field(&self.untyped.spec).field(&self.untyped.window).finish()
    }
}
