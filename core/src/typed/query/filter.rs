//! Filters and sorts, and the values that a filter takes.

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;

use crate::database::AnyFilter;
use crate::planning::Test;
use crate::typed::{Element, NotText, PropertyType, Single};
use crate::values::{Column, Direction, Literal, Result, Type, Value};

/// A condition on the properties of `M`, such as `Greeting::AUTHOR.eq("ann")`.
#[must_use = "pass it to `Query::filter`"]
pub struct Filter<M> {
    pub(super) untyped: AnyFilter,
    model: PhantomData<fn() -> M>,
}

impl<M> Filter<M> {
    pub(super) fn new(name: &'static str, is_indexed: bool, test: Result<Test>) -> Self {
        let mut untyped = AnyFilter::of_test(name, test);
        untyped.is_unindexed = !is_indexed;
        Self::of(untyped)
    }

    pub(super) fn of(untyped: AnyFilter) -> Self {
        Self { untyped, model: PhantomData }
    }

    /// Both hold.
    pub fn and<P: PropertyOf<M>>(self, other: Filter<P>) -> Self {
        Self::of(self.untyped.and(other.untyped))
    }

    /// Either holds. Each side needs its own index.
    pub fn or<P: PropertyOf<M>>(self, other: Filter<P>) -> Self {
        Self::of(self.untyped.or(other.untyped))
    }

    /// Every one holds. With none, every entity passes.
    pub fn all(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::of(AnyFilter::all(filters.into_iter().map(|filter| filter.untyped)))
    }

    /// At least one holds. With none, no entity passes. Each needs its own index.
    pub fn any(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::of(AnyFilter::any(filters.into_iter().map(|filter| filter.untyped)))
    }
}

impl<M> Clone for Filter<M> {
    fn clone(&self) -> Self {
        Self::of(self.untyped.clone())
    }
}

impl<M> fmt::Debug for Filter<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.untyped.fmt(f)
    }
}

/// A sort by a property of `M`, such as `Greeting::DATE.desc()`.
#[must_use = "pass it to `Query::order`"]
pub struct Order<M> {
    pub(super) column: Column,
    model: PhantomData<fn() -> M>,
}

impl<M> Order<M> {
    pub(super) fn new(name: &'static str, direction: Direction) -> Self {
        Self { column: Column::new(name, direction), model: PhantomData }
    }
}

impl<M> Clone for Order<M> {
    fn clone(&self) -> Self {
        Self { column: self.column.clone(), model: PhantomData }
    }
}

impl<M> fmt::Debug for Order<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Order").field(&self.column).finish()
    }
}

/// The property's model is the query's.
#[diagnostic::on_unimplemented(
    message = "this is a property of `{Self}`, but the query is for `{M}`",
    label = "a property of `{Self}`",
    note = "a query filters and sorts by the properties of its own model: `{M}::...`"
)]
pub trait PropertyOf<M> {}

#[diagnostic::do_not_recommend]
impl<M> PropertyOf<M> for M {}

/// A value that a property of type `T` can be compared with: a `T` or a reference to one, what an
/// `Option` or a `Vec` holds, or a `&str` or `&[u8]` in place of the owned type.
///
/// An `Option<String>` takes an `Option<&str>` or a `&Option<String>`. If it took an owned one too,
/// the compiler could not tell the type of a bare `None`.
#[diagnostic::on_unimplemented(
    message = "a property of type `{T}` cannot be compared with `{Self}`",
    label = "not a value of this property",
    note = "pass a value of the field's type, or of what its `Option` or `Vec` holds"
)]
pub trait Operand<T> {
    #[doc(hidden)]
    fn literal(&self) -> Result<Literal>;
}

macro_rules! operands {
    ($this:ident: $($generics:tt $operand:ty => $($property:ty),+ = $literal:expr;)*) => {
        $(operands!(@each $this $generics $operand => $($property),+ = $literal);)*
    };
    (@each $this:ident $generics:tt $operand:ty => $($property:ty),+ = $literal:expr) => {
        $(operands!(@one $this $generics $operand => $property = $literal);)+
    };
    (@one $this:ident [$($generics:tt)*] $operand:ty => $property:ty = $literal:expr) => {
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Operand<$property> for $operand {
            fn literal(&self) -> Result<Literal> {
                let $this = self;
                $literal
            }
        }
    };
}

operands! { value:
    [T: Single] T => T, Option<T> = literal(value);
    [T: Single] &T => T, Option<T> = literal(*value);
    [T: NotText] Option<T> => Option<T> = literal(value);
    [T: Single] &Option<T> => Option<T> = literal(*value);
    [T: Element] T => Vec<T> = literal(value);
    [T: Element] &T => Vec<T> = literal(*value);
    [T: Element] Option<Infallible> => Option<Vec<T>> = Value::from(value.map(|_| true)).to_literal();
    [] &str => String, Option<String>, Vec<String> = Ok(Literal::raw(Type::String, value.as_bytes()));
    [] &&str => String, Option<String>, Vec<String> = Ok(Literal::raw(Type::String, value.as_bytes()));
    [] Option<&str> => Option<String> = Value::from(*value).to_literal();
    [] &[u8] => Vec<u8>, Option<Vec<u8>>, Vec<Vec<u8>> = Ok(Literal::raw(Type::Bytes, value));
    [const N: usize] &[u8; N] => Vec<u8>, Option<Vec<u8>>, Vec<Vec<u8>> = Ok(Literal::raw(Type::Bytes, *value));
    [V: Into<Value> + Clone] V => Value = value.clone().into().to_literal();
}

fn literal(value: &impl PropertyType) -> Result<Literal> {
    Literal::new(|out| value.encode(out))
}
