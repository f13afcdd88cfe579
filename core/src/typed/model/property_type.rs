//! The Rust types that a model's field can have.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, date};

use super::{Declarer, Model, WriteContext};
use crate::catalogue::{Declaration, Domain, Form, fits_f32};
use crate::typed::key::Key;
use crate::values::{
    AnyKey, Encoded, Encoder, Error, ErrorKind, GeoPoint, Literal, Result, Type, Value, civil,
    civil_micros, micros,
};

/// A type that a model's field can have. Derive it, or implement [`StoredAs`](super::StoredAs).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored as a property",
    label = "not a property type",
    note = "use `bool`, an integer, a float, `String`, `Vec<u8>`, `Timestamp`, `GeoPoint` or `Key<M>`, alone or in an `Option`, a `Vec`, a set or a map with `String` keys",
    note = "for a type of your own, derive `PropertyType` or implement `StoredAs`; for another crate's, put `#[model(with = ..)]` or `#[model(serde)]` on the field"
)]
pub trait PropertyType: Sized + Send + 'static {
    /// One value, as a range compares it: the `T` of an `Option<T>` or a `Vec<T>`.
    type Item: PropertyType;
    /// What a projection returns: one element of a list, and otherwise the type itself.
    type Projected: PropertyType;

    #[doc(hidden)]
    fn declaration() -> Declaration;
    /// Declares the properties that are nested in it.
    #[doc(hidden)]
    fn declare_inner(_declared: &mut Declarer) {}
    #[doc(hidden)]
    fn encode(&self, out: Encoder<'_>) -> Result<()>;
    #[doc(hidden)]
    fn decode(value: Encoded<'_>) -> Result<Self>;
    /// The value of a property that is not stored.
    #[doc(hidden)]
    fn absent() -> Option<Self> {
        None
    }
    /// Drops what storing would drop, so that a write returns what a read will.
    #[doc(hidden)]
    fn normalize(&mut self, _context: &mut WriteContext<'_>) -> Result<()> {
        Ok(())
    }
}

/// A property type that is exactly one value, and so can be in an `Option`.
pub trait Single: PropertyType {}

/// A property type that can be in a `Vec`. That is every [`Single`] but `u8`, since `Vec<u8>` is
/// one byte string.
pub trait Element: Single {}

/// Every [`Single`] but `String`.
pub trait NotText: Single {}

macro_rules! single {
    ($rust:ty, $ty:ident $(in $domain:expr)?, |$this:ident, $out:ident| $encode:expr, |$value:ident| $decode:expr $(, $more:item)?) => {
        #[diagnostic::do_not_recommend]
        impl PropertyType for $rust {
            type Item = Self;
            type Projected = Self;

            fn declaration() -> Declaration {
                Declaration { $(domain: $domain,)? ..Declaration::required(Type::$ty) }
            }

            #[inline]
            fn encode(&self, $out: Encoder<'_>) -> Result<()> {
                let $this = self;
                $encode;
                Ok(())
            }

            #[inline]
            fn decode($value: Encoded<'_>) -> Result<Self> {
                $decode
            }

            $($more)?
        }

        impl Single for $rust {}
    };
}

macro_rules! integers {
    ($($rust:ty),*) => {$(
        single!(
            $rust,
            Integer in range(<$rust>::MIN as i128, <$rust>::MAX as i128),
            |number, out| out.number(Type::Integer, fit(*number, ErrorKind::Invalid)?),
            |value| fit(value.number(Type::Integer)?, ErrorKind::Incompatible)
        );
    )*};
}

macro_rules! elements {
    ($($rust:ty),*) => {$(impl Element for $rust {})*};
}

macro_rules! not_text {
    ($($rust:ty),*) => {$(impl NotText for $rust {})*};
}

integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
single!(bool, Bool, |flag, out| out.bool(*flag), |value| value.bool());
single!(f64, Float, |number, out| out.float(*number), |value| value.float());
single!(f32, Float in Some(Domain::F32), |number, out| out.float((*number).into()), |value| {
    let wide = value.float()?;
    if fits_f32(wide) { Ok(wide as f32) } else { Err(out_of_range::<f32>(ErrorKind::Incompatible)) }
});
single!(String, String, |text, out| out.raw(Type::String, text.as_bytes()), |value| {
    value.str().map(str::to_owned)
});
single!(Vec<u8>, Bytes, |bytes, out| out.raw(Type::Bytes, bytes), |value| {
    refuse_compressed(value)?;
    value.expect(Type::Bytes).map(<[u8]>::to_vec)
});
single!(GeoPoint, GeoPoint, |point, out| out.geo_point(*point)?, |value| value.geo_point());
single!(AnyKey, Key, |key, out| out.key(key)?, |value| value.key());
single!(
    Timestamp,
    Timestamp,
    |time, out| out.number(Type::Timestamp, micros(*time)),
    |value| {
        Timestamp::from_microsecond(value.number(Type::Timestamp)?).map_err(|_| beyond_timestamp())
    },
    fn normalize(&mut self, _: &mut WriteContext<'_>) -> Result<()> {
        *self = Timestamp::from_microsecond(micros(*self)).unwrap_or(*self);
        Ok(())
    }
);

/// A time without a zone is stored as that time in UTC: a date at midnight, and a time of day on
/// the first day of 1970, as GQL's `DATE` and `TIME` are.
macro_rules! civil_times {
    ($($rust:ty: $whole:expr;)*) => {$(
        single!(
            $rust,
            Timestamp,
            |time, out| out.number(Type::Timestamp, civil_micros($whole(*time))),
            |value| {
                let time = civil(value.number(Type::Timestamp)?);
                time.map(Self::from).ok_or_else(|| out_of_range::<$rust>(ErrorKind::Incompatible))
            },
            fn normalize(&mut self, _: &mut WriteContext<'_>) -> Result<()> {
                *self = civil(civil_micros($whole(*self))).map_or(*self, Self::from);
                Ok(())
            }
        );
    )*};
}

civil_times! {
    DateTime: DateTime::from;
    Date: DateTime::from;
    Time: |time| date(1970, 1, 1).to_datetime(time);
}

elements!(i8, i16, i32, i64, isize, u16, u32, u64, usize, bool, f32, f64);
elements!(String, Vec<u8>, GeoPoint, AnyKey, Timestamp, Date, DateTime, Time);
not_text!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, bool, f32, f64);
not_text!(Vec<u8>, GeoPoint, AnyKey, Timestamp, Date, DateTime, Time);

/// The stored integers that a type with these bounds can read, unless that is all of them.
fn range(min: i128, max: i128) -> Option<Domain> {
    let min = min.try_into().unwrap_or(i64::MIN);
    let max = max.try_into().unwrap_or(i64::MAX);
    (min > i64::MIN || max < i64::MAX).then_some(Domain::Range(min, max))
}

#[inline]
fn fit<A, B: TryFrom<A>>(number: A, kind: ErrorKind) -> Result<B> {
    B::try_from(number).map_err(|_| out_of_range::<B>(kind))
}

/// A `Timestamp` stops 26 hours short of the end of 9999, which programs store to mean "never".
#[cold]
fn beyond_timestamp() -> Error {
    Error::new(
        ErrorKind::Incompatible,
        "the time does not fit `Timestamp`, which ends on 9999-12-30; `jiff::civil::DateTime` can hold it",
    )
}

/// Keeps compressed bytes from being taken for their contents. The model then reads the entity
/// again, decompressed.
#[inline]
pub(super) fn refuse_compressed(value: Encoded<'_>) -> Result<()> {
    if value.is_compressed() {
        return Err(Error::new(ErrorKind::Incompatible, "compressed bytes are stored"));
    }
    Ok(())
}

pub(super) fn out_of_range<T>(kind: ErrorKind) -> Error {
    let message = format!("the value does not fit `{}`", std::any::type_name::<T>());
    Error::invalid(message).blaming([], "it is out of range").with_kind(kind)
}

#[diagnostic::do_not_recommend]
impl<M: Model> PropertyType for Key<M> {
    type Item = Self;
    type Projected = Self;

    fn declaration() -> Declaration {
        AnyKey::declaration().within(Domain::KeyOf(M::KIND.to_owned()))
    }

    fn encode(&self, out: Encoder<'_>) -> Result<()> {
        self.as_any().encode(out)
    }

    fn decode(value: Encoded<'_>) -> Result<Self> {
        value.key()?.try_into().map_err(|_| {
            let message = format!("the stored key is not that of a `{}`", M::KIND);
            Error::new(ErrorKind::Incompatible, message)
        })
    }
}

impl<M: Model> Single for Key<M> {}
impl<M: Model> Element for Key<M> {}
impl<M: Model> NotText for Key<M> {}

#[diagnostic::do_not_recommend]
impl<T: Single> PropertyType for Option<T> {
    type Item = T;
    type Projected = Self;

    fn declaration() -> Declaration {
        let default = Some(Literal::raw(Type::Null, &[]));
        Declaration { form: Form::Optional, default, ..T::declaration() }
    }

    #[inline]
    fn encode(&self, out: Encoder<'_>) -> Result<()> {
        match self {
            Some(value) => value.encode(out),
            None => Value::Null.encode(out),
        }
    }

    #[inline]
    fn decode(value: Encoded<'_>) -> Result<Self> {
        if value.ty() == Type::Null { Ok(None) } else { T::decode(value).map(Some) }
    }

    fn absent() -> Option<Self> {
        Some(None)
    }

    fn declare_inner(declared: &mut Declarer) {
        T::declare_inner(declared);
    }

    fn normalize(&mut self, context: &mut WriteContext<'_>) -> Result<()> {
        if let Some(value) = self {
            value.normalize(context)?;
        }
        Ok(())
    }
}
