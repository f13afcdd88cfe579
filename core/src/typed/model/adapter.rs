//! Storing a field of another crate's type, which a program cannot implement a trait for.

use std::marker::PhantomData;

use super::stored_as::unconvertible;
use super::{Cause, Codec, Declarer, Element, PropertyType, Single, WriteContext};
use crate::catalogue::Declaration;
use crate::values::{Encoded, Encoder, ErrorKind, Result};

/// Says how to store a `T`, for `#[model(with = ..)]`. It also serves an `Option` or a `Vec` of
/// `T`. Queries compare the stored value.
///
/// ```
/// use std::net::IpAddr;
///
/// struct AsText;
///
/// impl kinstore_core::Adapter<IpAddr> for AsText {
///     type Stored = String;
///
///     fn to_stored(address: &IpAddr) -> String {
///         address.to_string()
///     }
///
///     fn from_stored(text: String) -> Result<IpAddr, Box<dyn std::error::Error + Send + Sync>> {
///         Ok(text.parse()?)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say how to store a `{T}`",
    note = "implement `kinstore::Adapter<{T}>` for it"
)]
pub trait Adapter<T> {
    /// What is stored.
    type Stored: PropertyType;

    /// The value to store.
    fn to_stored(value: &T) -> Self::Stored;

    /// The value that was stored. A write is refused if this would fail for what it stores.
    fn from_stored(stored: Self::Stored) -> Result<T, Cause>;
}

#[diagnostic::do_not_recommend]
impl<T, A: Adapter<T, Stored: Single>> Adapter<Option<T>> for A {
    type Stored = Option<<A as Adapter<T>>::Stored>;

    fn to_stored(value: &Option<T>) -> Self::Stored {
        value.as_ref().map(<A as Adapter<T>>::to_stored)
    }

    fn from_stored(stored: Self::Stored) -> Result<Option<T>, Cause> {
        stored.map(<A as Adapter<T>>::from_stored).transpose()
    }
}

#[diagnostic::do_not_recommend]
impl<T, A: Adapter<T, Stored: Element>> Adapter<Vec<T>> for A {
    type Stored = Vec<<A as Adapter<T>>::Stored>;

    fn to_stored(values: &Vec<T>) -> Self::Stored {
        values.iter().map(<A as Adapter<T>>::to_stored).collect()
    }

    fn from_stored(stored: Self::Stored) -> Result<Vec<T>, Cause> {
        stored.into_iter().map(<A as Adapter<T>>::from_stored).collect()
    }
}

/// Stores a field of type `T` through the adapter `A`.
#[derive(Debug)]
pub struct Adapted<T, A>(PhantomData<(T, A)>);

impl<T, A: Adapter<T>> Adapted<T, A> {
    fn convert(stored: A::Stored, kind: ErrorKind) -> Result<T> {
        <A as Adapter<T>>::from_stored(stored).map_err(|cause| unconvertible::<T>(&cause, kind))
    }
}

impl<T, A: Adapter<T>> Codec for Adapted<T, A> {
    type Field = T;

    fn declaration() -> Declaration {
        Declaration { shape: Some(0), ..A::Stored::declaration() }
    }

    fn declare_inner(declared: &mut Declarer) {
        A::Stored::declare_inner(declared);
    }

    fn normalize(field: &mut T, context: &mut WriteContext<'_>) -> Result<()> {
        let mut stored = <A as Adapter<T>>::to_stored(field);
        stored.normalize(context)?;
        *field = Self::convert(stored, ErrorKind::Invalid)?;
        Ok(())
    }

    fn encode(field: &T, out: Encoder<'_>) -> Result<()> {
        <A as Adapter<T>>::to_stored(field).encode(out)
    }

    fn decode(value: Encoded<'_>) -> Result<T> {
        Self::convert(A::Stored::decode(value)?, ErrorKind::Incompatible)
    }

    fn absent() -> Option<T> {
        <A as Adapter<T>>::from_stored(A::Stored::absent()?).ok()
    }
}
