//! Property types that are stored as other ones: a user's own, nested structs, and UUIDs.

use super::{Declarer, Element, PropertyType, Single, Storable, WriteContext};
use crate::catalogue::Declaration;
use crate::values::{Encoded, Encoder, Error, ErrorKind, Result};

/// Why a stored value cannot be converted to the type.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Makes a type of your own a [`PropertyType`], by converting it to and from one that is. It
/// compares and sorts as the stored type does.
///
/// ```
/// struct Address(std::net::Ipv4Addr);
///
/// impl kinstore_core::StoredAs for Address {
///     type Stored = u32;
///
///     fn to_stored(&self) -> u32 {
///         self.0.to_bits()
///     }
///
///     fn from_stored(bits: u32) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
///         Ok(Self(bits.into()))
///     }
/// }
/// ```
pub trait StoredAs: Sized + Send + 'static {
    /// What is stored: one value, a `Vec` or a `BTreeSet`. A query compares a list's elements.
    type Stored: Storable;

    /// The value to store.
    fn to_stored(&self) -> Self::Stored;

    /// The value that was stored. A write is refused if this would fail for what it stores.
    fn from_stored(stored: Self::Stored) -> Result<Self, Cause>;

    /// Declares which stored values it can read. By default that is unknown until one is tried.
    #[doc(hidden)]
    fn __declare(stored: Declaration) -> Declaration {
        Declaration { shape: Some(0), ..stored }
    }
}

fn convert<T: StoredAs>(stored: T::Stored, kind: ErrorKind) -> Result<T> {
    T::from_stored(stored).map_err(|cause| unconvertible::<T>(&cause, kind))
}

pub(super) fn unconvertible<T>(cause: &Cause, kind: ErrorKind) -> Error {
    let message = format!("it is no `{}`: {cause}", std::any::type_name::<T>());
    Error::invalid(message).blaming([], &cause.to_string()).with_kind(kind)
}

#[diagnostic::do_not_recommend]
impl<T: StoredAs> PropertyType for T {
    type Item = <T::Stored as Storable>::ItemOf<Self>;
    type Projected = Self::Item;

    fn declaration() -> Declaration {
        T::__declare(T::Stored::declaration())
    }

    fn declare_inner(declared: &mut Declarer) {
        T::Stored::declare_inner(declared);
    }

    fn encode(&self, out: Encoder<'_>) -> Result<()> {
        self.to_stored().encode(out)
    }

    fn decode(value: Encoded<'_>) -> Result<Self> {
        convert(T::Stored::decode(value)?, ErrorKind::Incompatible)
    }

    fn absent() -> Option<Self> {
        T::from_stored(T::Stored::absent()?).ok()
    }

    fn normalize(&mut self, context: &mut WriteContext<'_>) -> Result<()> {
        let mut stored = self.to_stored();
        stored.normalize(context)?;
        *self = convert(stored, ErrorKind::Invalid)?;
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<T: StoredAs<Stored: Single>> Single for T {}

#[diagnostic::do_not_recommend]
impl<T: StoredAs<Stored: Single>> Element for T {}

#[diagnostic::do_not_recommend]
impl<T: StoredAs<Stored: Single>> super::NotText for T {}

/// As its hyphenated text, which sorts as its bytes do.
#[cfg(feature = "uuid")]
impl StoredAs for uuid::Uuid {
    type Stored = String;

    fn to_stored(&self) -> String {
        self.to_string()
    }

    fn from_stored(text: String) -> Result<Self, Cause> {
        Ok(text.parse()?)
    }
}

/// Makes a type that has [`Fields`](super::Fields) a nested entity.
#[doc(hidden)]
#[macro_export]
macro_rules! __nested {
    ($nested:ty $(, $generic:ident: $bound:ident)?) => {
        #[diagnostic::do_not_recommend]
        impl<$($generic: $bound)?> $crate::PropertyType for $nested {
            type Item = Self;
            type Projected = Self;

            fn declaration() -> $crate::__private::Declaration {
                $crate::__private::Declaration::nested_entity()
            }

            fn declare_inner(declared: &mut $crate::__private::Declarer) {
                declared.nested::<Self>();
            }

            fn encode(&self, out: $crate::__private::Encoder<'_>) -> $crate::Result<()> {
                out.entity(|out| $crate::__private::Fields::encode(self, out))
            }

            fn decode(value: $crate::__private::Encoded<'_>) -> $crate::Result<Self> {
                $crate::__private::Fields::decode(&mut $crate::__private::FieldReader::new(
                    value.entity()?,
                ))
            }

            fn normalize(
                &mut self,
                context: &mut $crate::__private::WriteContext<'_>,
            ) -> $crate::Result<()> {
                $crate::__private::Fields::prepare(self, context)
            }
        }

        impl<$($generic: $bound)?> $crate::Single for $nested {}
        impl<$($generic: $bound)?> $crate::Element for $nested {}
        impl<$($generic: $bound)?> $crate::__private::NotText for $nested {}
    };
}

pub(super) use __nested as nested;
