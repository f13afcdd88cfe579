//! Queries that return less than whole entities: keys, projections, groups and sums.

use super::{IsIndexed, Property, PropertyOf, Query};
use crate::database::{Output, Sum, group_of};
use crate::planning::CountBy;
use crate::typed::PropertyType;
use crate::typed::key::Key;
use crate::values::{Decoded, Encoded, Result, Type, Value};

impl<M> Query<M> {
    /// Returns only keys, which reads no entities unless a list is sorted by.
    pub fn keys_only(self) -> Query<M, Key<M>> {
        let output = Output::of_entry(|_, found| Ok(Key::trusted(found.key())));
        Query::new(self.untyped.keys_only(), output)
    }

    /// Returns each key with the values of one property or of a tuple of them, read from the index.
    /// A list gives a result for each of its distinct elements.
    pub fn project<P: Projection<M>>(mut self, properties: P) -> Query<M, (Key<M>, P::Values)> {
        self.untyped.spec_mut().projection =
            properties.names().into_iter().map(Into::into).collect();
        let output = Output::of_entry(|plan, found| {
            let key = found.key();
            let mut names = plan.spec.projection.iter().map(|name| &**name);
            let mut next_value = || plan.projected(found, names.next().unwrap_or_default());
            let values = P::decode(&mut next_value).map_err(|error| error.with_key(&key))?;
            Ok((Key::trusted(key), values))
        });
        Query::new(self.untyped, output)
    }

    /// Returns each value of a property with how many entities have it, from the largest count down
    /// and then by value. It reads only what it returns.
    ///
    /// The model needs an `aggregate(by(..))` that lists the properties of the query's equalities,
    /// and then `property`. The query can have no other filter, no ancestor and no sort.
    pub fn count_by<P: PropertyOf<M>, T: Projectable, I: IsIndexed>(
        mut self,
        property: Property<P, T, I>,
    ) -> Query<M, (T::Projected, u64)> {
        self.untyped.spec_mut().count_by =
            Some(CountBy { property: property.name.into(), alias: "count".into() });
        let output = Output::of_entity(|_, found| {
            let (value, count) = group_of(found)?;
            Ok((T::decode(value.get())?, count))
        });
        Query::new(self.untyped, output)
    }
}

impl<M, V> Query<M, (Key<M>, V)> {
    /// Of the results with the same projected values, returns only the first.
    pub fn distinct(mut self) -> Self {
        self.untyped.spec_mut().distinct = self.untyped.spec.projection.clone();
        self
    }

    /// Of the results with the same values of these projected properties, returns only the first.
    pub fn distinct_on(mut self, properties: impl Projection<M>) -> Self {
        self.untyped.spec_mut().distinct = properties.names().into_iter().map(Into::into).collect();
        self
    }
}

/// An indexed property of `M`, or a tuple of up to eight.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be projected from `{M}`",
    note = "pass one indexed property of `{M}`, or a tuple of them"
)]
pub trait Projection<M> {
    /// The value of the property, or a tuple of the values.
    type Values;

    #[doc(hidden)]
    fn names(&self) -> Vec<&'static str>;
    #[doc(hidden)]
    fn decode(next: &mut dyn FnMut() -> Result<Decoded>) -> Result<Self::Values>;
}

/// What a projection of a field of this type returns.
pub trait Projectable {
    type Projected;

    fn decode(value: Encoded<'_>) -> Result<Self::Projected>;
}

impl<T: PropertyType> Projectable for T {
    type Projected = T::Projected;

    fn decode(value: Encoded<'_>) -> Result<T::Projected> {
        let decode = <T::Projected as PropertyType>::decode;
        decode(value).or_else(|error| {
            // An index holds compressed bytes as text, if their contents are UTF-8.
            let is_bytes = value.ty() == Type::String && T::declaration().ty == Type::Bytes;
            if is_bytes { decode(Encoded::new(Type::Bytes, value.payload())) } else { Err(error) }
        })
    }
}

impl Projectable for Value {
    type Projected = Self;

    fn decode(value: Encoded<'_>) -> Result<Self> {
        Self::decode(value)
    }
}

impl<M, P: PropertyOf<M>, T: Projectable, I: IsIndexed> Projection<M> for Property<P, T, I> {
    type Values = T::Projected;

    fn names(&self) -> Vec<&'static str> {
        vec![self.name]
    }

    fn decode(next: &mut dyn FnMut() -> Result<Decoded>) -> Result<Self::Values> {
        T::decode(next()?.get())
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<M, $first: Projection<M>, $($rest: Projection<M>),*> Projection<M> for ($first, $($rest),*) {
            type Values = ($first::Values, $($rest::Values),*);

            #[expect(non_snake_case, reason = "each binding is named after its type")]
            fn names(&self) -> Vec<&'static str> {
                let ($first, $($rest),*) = self;
                [$first.names(), $($rest.names()),*].concat()
            }

            fn decode(next: &mut dyn FnMut() -> Result<Decoded>) -> Result<Self::Values> {
                Ok(($first::decode(next)?, $($rest::decode(next)?),*))
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

/// The type of a field that can be summed and averaged: a number, alone or in an `Option` or a
/// `Vec`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number, so it has no sum or average",
    label = "not a number"
)]
pub trait Number {
    /// `i64` for integers, and `f64` for floats.
    type Sum: Send;

    #[doc(hidden)]
    fn sum(total: &Sum) -> Result<Self::Sum>;
}

macro_rules! numbers {
    ($sum:ty, $total:ident => $value:expr; $($number:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl Number for $number {
            type Sum = $sum;

            fn sum($total: &Sum) -> Result<$sum> {
                $value
            }
        }
    )*};
}

numbers!(i64, total => total.integer(); i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
numbers!(f64, total => Ok(total.float()); f32 f64);
numbers!(Value, total => Ok(total.value()); Value);

#[diagnostic::do_not_recommend]
impl<T: Number> Number for Option<T> {
    type Sum = T::Sum;

    fn sum(total: &Sum) -> Result<T::Sum> {
        T::sum(total)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Number + crate::typed::Element> Number for Vec<T> {
    type Sum = T::Sum;

    fn sum(total: &Sum) -> Result<T::Sum> {
        T::sum(total)
    }
}
