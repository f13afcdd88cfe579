//! The constants that stand for a model's properties in a query.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use parking_lot::Mutex;

use super::{Filter, Operand, Order, PropertyOf};
use crate::catalogue::CLASS;
use crate::database::{AnyFilter, Operator};
use crate::planning::{Comparison, Test};
use crate::typed::{List, PropertyType};
use crate::values::{Direction, Literal, Result, Type, Value};

/// A property of the model `M`, whose field has the type `T`. The derive makes a constant for each
/// field: `Greeting::AUTHOR` for `author`.
///
/// On a list, an equality holds if any element meets it, and a query's inequalities hold if one
/// element meets them all.
pub struct Property<M, T, I = Indexed> {
    pub(super) name: &'static str,
    types: PhantomData<fn(M, T, I)>,
}

/// Marks a [`Property`] that queries can use.
#[derive(Debug)]
pub enum Indexed {}

/// Marks a [`Property`] with `indexed = false`.
#[derive(Debug)]
pub enum Unindexed {}

/// Marks a [`Property`] that is stored through serde, as JSON that no query looks into.
#[derive(Debug)]
pub enum Opaque {}

/// Marks a [`Property`] with `search`. `I` says whether it is also [`Indexed`], or is
/// [`Unindexed`].
#[derive(Debug)]
pub struct Searchable<I>(PhantomData<I>);

/// The property has an index.
#[diagnostic::on_unimplemented(
    message = "this property is not indexed, so a query cannot sort or project by it, or look inside it",
    label = "its field has `#[model(indexed = false)]` or `#[model(serde)]`",
    note = "remove that from the field"
)]
pub trait IsIndexed {}

#[diagnostic::do_not_recommend]
impl IsIndexed for Indexed {}

#[diagnostic::do_not_recommend]
impl IsIndexed for Searchable<Indexed> {}

/// The property's words have an index.
#[diagnostic::on_unimplemented(
    message = "this property cannot be searched",
    label = "its field lacks `#[model(search)]`",
    note = "add that to the field"
)]
pub trait IsSearchable {}

#[diagnostic::do_not_recommend]
impl<I> IsSearchable for Searchable<I> {}

/// A query can filter by the property: through its index or, with
/// [`allow_filtering`](super::Query::allow_filtering), without one.
#[diagnostic::on_unimplemented(
    message = "this property is stored as JSON, so a query cannot filter by it",
    label = "its field has `#[model(serde)]`",
    note = "test it in a closure, with `retain`"
)]
pub trait IsFilterable {
    #[doc(hidden)]
    const IS_INDEXED: bool;
}

#[diagnostic::do_not_recommend]
impl<I: IsIndexed> IsFilterable for I {
    const IS_INDEXED: bool = true;
}

#[diagnostic::do_not_recommend]
impl IsFilterable for Unindexed {
    const IS_INDEXED: bool = false;
}

#[diagnostic::do_not_recommend]
impl IsFilterable for Searchable<Unindexed> {
    const IS_INDEXED: bool = false;
}

impl<M, T, I> Property<M, T, I> {
    #[doc(hidden)]
    pub const fn new(name: &'static str) -> Self {
        Self { name, types: PhantomData }
    }

    /// The name under which it is stored.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// Equals the value.
    pub fn eq(self, value: impl Operand<T>) -> Filter<M>
    where
        I: IsFilterable,
    {
        self.is_in([value])
    }

    /// Differs from the value, as `None` does from any `Some`. This is an inequality.
    pub fn ne(self, value: impl Operand<T>) -> Filter<M>
    where
        I: IsFilterable,
    {
        self.not_in([value])
    }

    /// Equals one of the values, of which there may be up to 1,000.
    pub fn is_in(self, values: impl IntoIterator<Item: Operand<T>>) -> Filter<M>
    where
        I: IsFilterable,
    {
        Filter::new(self.name, I::IS_INDEXED, literals(values).map(Test::In))
    }

    /// Equals none of the values, of which there may be up to 1,000. This is an inequality.
    pub fn not_in(self, values: impl IntoIterator<Item: Operand<T>>) -> Filter<M>
    where
        I: IsFilterable,
    {
        Filter::new(self.name, I::IS_INDEXED, literals(values).map(Test::NotIn))
    }

    /// Has every word of a search, and the last as a prefix, whatever their case and diacritics. No
    /// word or symbol is an operator, so any user's text is safe here. A search with no words
    /// matches nothing.
    ///
    /// To an index this is a set of equalities, so it goes with other filters and with sorts.
    pub fn matches(self, search: &str) -> Filter<M>
    where
        I: IsSearchable,
    {
        Filter::of(AnyFilter::new(self.name, Operator::Matches, search))
    }

    /// Sorts from the least up. `None` comes first, and a list goes by its least element.
    pub fn asc(self) -> Order<M>
    where
        I: IsIndexed,
    {
        Order::new(self.name, Direction::Ascending)
    }

    /// Sorts from the greatest down. `None` comes last, and a list goes by its greatest element.
    pub fn desc(self) -> Order<M>
    where
        I: IsIndexed,
    {
        Order::new(self.name, Direction::Descending)
    }
}

/// What a range compares: `None` is in no range.
pub trait Ranged {
    type Item;
}

impl<T: PropertyType> Ranged for T {
    type Item = T::Item;
}

impl Ranged for Value {
    type Item = Self;
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $method:ident: $comparison:ident,)*) => {$(
        $(#[$doc])*
        pub fn $method(self, value: impl Operand<T::Item>) -> Filter<M>
        where
            I: IsFilterable,
        {
            let test = value.literal().map(|value| Test::Compare(Comparison::$comparison, value));
            Filter::new(self.name, I::IS_INDEXED, test)
        }
    )*};
}

impl<M, T: Ranged, I> Property<M, T, I> {
    comparisons! {
        /// Is less than the value. `None` is in no range.
        lt: Less,
        /// Is at most the value. `None` is in no range.
        le: AtMost,
        /// Is greater than the value.
        gt: Greater,
        /// Is at least the value.
        ge: AtLeast,
    }

    /// Is text that starts with `prefix`. This is an inequality.
    pub fn starts_with(self, prefix: &str) -> Filter<M>
    where
        I: IsFilterable,
        String: Operand<T::Item>,
    {
        let prefix = Literal::raw(Type::String, prefix.as_bytes());
        Filter::new(self.name, I::IS_INDEXED, Ok(Test::StartsWith(prefix)))
    }
}

impl<M, T: PropertyType, I> Property<M, T, I> {
    /// A property of the struct that is nested here: `Person::HOME.dot(Address::CITY)` is
    /// `home.city`. Through a list of structs it has a value for each.
    pub fn dot<P: PropertyOf<T::Item>, U, J>(self, inner: Property<P, U, J>) -> Property<M, U, J>
    where
        I: IsIndexed,
    {
        // Each dotted name is leaked once, so that a property can stay `Copy`. A program has few.
        static PATHS: Mutex<BTreeMap<[&str; 2], &str>> = Mutex::new(BTreeMap::new());
        let mut paths = PATHS.lock();
        let path = paths.entry([self.name, inner.name]);
        let dotted = path.or_insert_with_key(|names| names.join(".").leak());
        Property::new(dotted)
    }
}

/// One variant of the enum `M`. The derive makes a constant for each: `Pet::CAT` for `Cat`.
pub struct Variant<M> {
    name: &'static str,
    model: PhantomData<fn() -> M>,
}

impl<M> Variant<M> {
    #[doc(hidden)]
    pub const fn new(name: &'static str) -> Self {
        Self { name, model: PhantomData }
    }

    /// Being this variant, as a filter that can be combined with others.
    pub fn is(self) -> Filter<M> {
        Property::<M, String>::new(CLASS).eq(self.name)
    }
}

impl<M> Clone for Variant<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Variant<M> {}

impl<M> fmt::Debug for Variant<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Variant").field(&self.name).finish()
    }
}

impl<M, T: List, I> Property<M, T, I> {
    /// Has this element.
    pub fn contains(self, element: impl Operand<T::Item>) -> Filter<M>
    where
        I: IsFilterable,
    {
        self.contains_any([element])
    }

    /// Has one of these elements, of which there may be up to 1,000.
    pub fn contains_any(self, elements: impl IntoIterator<Item: Operand<T::Item>>) -> Filter<M>
    where
        I: IsFilterable,
    {
        Filter::new(self.name, I::IS_INDEXED, literals(elements).map(Test::In))
    }
}

fn literals<T>(values: impl IntoIterator<Item: Operand<T>>) -> Result<Vec<Literal>> {
    // One too many is enough for the planner to refuse them.
    values.into_iter().take(crate::values::ALTERNATIVES + 1).map(|value| value.literal()).collect()
}

impl<M, T, I> Clone for Property<M, T, I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M, T, I> Copy for Property<M, T, I> {}

impl<M, T, I> fmt::Debug for Property<M, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Property").field(&self.name).finish()
    }
}
