//! What derived code implements and calls to declare, prepare, write and read a type's fields.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::shape::shape_of;
use super::{Declarer, PropertyType, Single, WriteContext};
use crate::catalogue::Declaration;
use crate::typed::Operand;
use crate::values::{
    Encoded, Encoder, Error, ErrorKind, Literal, Record, RecordWriter, Result, Type,
};

/// A type whose fields are properties: a model, or a struct that is nested in one.
pub trait Fields: Sized + Send + 'static {
    /// Declares each property.
    fn declare(declared: &mut Declarer);
    /// Turns the value into exactly what will be stored and read back, or refuses it.
    fn prepare(&mut self, context: &mut WriteContext<'_>) -> Result<()>;
    /// Writes each property.
    fn encode(&self, out: &mut RecordWriter<'_>) -> Result<()>;
    /// Reads each property.
    fn decode(fields: &mut FieldReader<'_>) -> Result<Self>;
}

/// How one field is stored. Its methods are those of [`PropertyType`].
#[allow(missing_docs)]
pub trait Codec {
    type Field;

    fn declaration() -> Declaration;
    fn declare_inner(_declared: &mut Declarer) {}
    fn normalize(field: &mut Self::Field, context: &mut WriteContext<'_>) -> Result<()>;
    fn encode(field: &Self::Field, out: Encoder<'_>) -> Result<()>;
    fn decode(value: Encoded<'_>) -> Result<Self::Field>;
    fn absent() -> Option<Self::Field>;
}

/// Stores a field as its own [`PropertyType`] says.
#[derive(Debug)]
pub struct AsIs<T>(PhantomData<T>);

impl<T: PropertyType> Codec for AsIs<T> {
    type Field = T;

    fn declaration() -> Declaration {
        T::declaration()
    }

    fn declare_inner(declared: &mut Declarer) {
        T::declare_inner(declared);
    }

    #[inline]
    fn normalize(field: &mut T, context: &mut WriteContext<'_>) -> Result<()> {
        field.normalize(context)
    }

    #[inline]
    fn encode(field: &T, out: Encoder<'_>) -> Result<()> {
        field.encode(out)
    }

    #[inline]
    fn decode(value: Encoded<'_>) -> Result<T> {
        T::decode(value)
    }

    fn absent() -> Option<T> {
        T::absent()
    }
}

/// Stores a field as a string of JSON.
#[derive(Debug)]
pub struct AsJson<T>(PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Codec for AsJson<T> {
    type Field = T;

    fn declaration() -> Declaration {
        let default = Self::absent().map(|_| Literal::raw(Type::String, b"null"));
        Declaration { default, shape: Some(shape_of::<T>()), ..Declaration::required(Type::String) }
    }

    /// Round-trips the field, so that a value that JSON cannot hold, such as NaN, is never stored.
    fn normalize(field: &mut T, _: &mut WriteContext<'_>) -> Result<()> {
        let read_back = serde_json::to_vec(field).and_then(|json| serde_json::from_slice(&json));
        *field = read_back
            .map_err(|cause| Error::bad_input("it does not survive JSON").with_source(cause))?;
        Ok(())
    }

    fn encode(field: &T, out: Encoder<'_>) -> Result<()> {
        let json = serde_json::to_vec(field)
            .map_err(|cause| Error::invalid("it is not JSON").with_source(cause))?;
        out.raw(Type::String, &json);
        Ok(())
    }

    fn decode(value: Encoded<'_>) -> Result<T> {
        let unsuited = |cause| {
            Error::new(ErrorKind::Incompatible, "the stored JSON does not suit the type")
                .with_source(cause)
        };
        serde_json::from_slice(value.expect(Type::String)?).map_err(unsuited)
    }

    fn absent() -> Option<T> {
        serde_json::from_str("null").ok()
    }
}

impl RecordWriter<'_> {
    /// Writes a field as a property.
    #[inline]
    pub fn field<C: Codec>(&mut self, name: &str, indexed: bool, field: &C::Field) -> Result<()> {
        let out = self.property(name.as_bytes(), indexed);
        C::encode(field, out).map_err(|error| error.in_property(name))
    }

    /// Writes which variant an enum is.
    pub fn class(&mut self, name: &str, variant: &str) {
        self.property(name.as_bytes(), true).raw(Type::String, variant.as_bytes());
    }
}

/// Reads properties by name, quickest in the order in which they were written.
#[derive(Debug)]
pub struct FieldReader<'a> {
    whole: Record<'a>,
    unread: Record<'a>,
    /// Whether structs under dotted names have been made nested ones already.
    is_converted: bool,
}

impl<'a> FieldReader<'a> {
    /// Starts at the first property.
    #[inline]
    pub fn new(record: Record<'a>) -> Self {
        Self { whole: record.clone(), unread: record, is_converted: false }
    }

    /// A reader of a record whose structs under dotted names have been made nested ones.
    pub(super) fn of_converted(record: Record<'a>) -> Self {
        Self { is_converted: true, ..Self::new(record) }
    }

    /// Reads a property as a field. Inlined, it compares the name as a constant.
    #[inline(always)]
    pub fn field<C: Codec>(
        &mut self,
        name: &str,
        default: Option<fn() -> C::Field>,
    ) -> Result<C::Field> {
        let field = match self.unread.next_if_named(name) {
            Some(value) => C::decode(value),
            None => self.field_elsewhere::<C>(name, default),
        };
        field.map_err(|error| error.in_property(name))
    }

    #[cold]
    fn field_elsewhere<C: Codec>(
        &mut self,
        name: &str,
        default: Option<fn() -> C::Field>,
    ) -> Result<C::Field> {
        match self.find(name)? {
            Some(value) => C::decode(value),
            None if !self.is_converted && self.whole.clone().has_names_under(name) => {
                Err(Error::new(ErrorKind::Incompatible, "it is stored under dotted names"))
            }
            None => default.map(|default| default()).or_else(C::absent).ok_or_else(not_stored),
        }
    }

    /// Reads which variant an enum is.
    pub fn class(&mut self, name: &str) -> Result<&'a str> {
        self.find(name)?
            .ok_or_else(not_stored)
            .and_then(Encoded::str)
            .map_err(|error| error.in_property(name))
    }

    #[inline]
    fn find(&mut self, name: &str) -> Result<Option<Encoded<'a>>> {
        match self.unread.next().transpose()? {
            Some(next) if next.name == name.as_bytes() => Ok(Some(next.value)),
            _ => self.whole.clone().find(name.as_bytes()),
        }
    }
}

fn not_stored() -> Error {
    Error::new(ErrorKind::Incompatible, "it is not stored")
}

/// The error for a stored variant that the enum does not have.
pub fn unknown_variant<T>(stored: &str) -> Error {
    Error::new(
        ErrorKind::Incompatible,
        format!("`{}` has no variant {stored:?}", std::any::type_name::<T>()),
    )
}

/// The type of a field that an aggregate can add up.
#[diagnostic::on_unimplemented(
    message = "an aggregate cannot keep an exact sum of `{Self}`",
    note = "`sum` is for an integer, alone or in an `Option` or a `Vec`; keep money in its smallest unit"
)]
pub trait IntegerField {}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl IntegerField for $integer {}
    )*};
}

integer_fields!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

#[diagnostic::do_not_recommend]
impl<T: IntegerField> IntegerField for Option<T> {}

#[diagnostic::do_not_recommend]
impl<T: IntegerField + super::Element> IntegerField for Vec<T> {}

/// The type of a field that can be searched.
#[diagnostic::on_unimplemented(
    message = "a field of type `{Self}` cannot be searched",
    note = "`search` is for a `String`, alone or in an `Option` or a `Vec`"
)]
pub trait TextField {}

#[diagnostic::do_not_recommend]
impl TextField for String {}

#[diagnostic::do_not_recommend]
impl<T: super::StoredAs<Stored = String>> TextField for T {}

#[diagnostic::do_not_recommend]
impl<T: TextField> TextField for Option<T> {}

#[diagnostic::do_not_recommend]
impl<T: TextField> TextField for Vec<T> {}

#[diagnostic::do_not_recommend]
impl<T: TextField> TextField for std::collections::BTreeSet<T> {}

/// The type of a field that can be unique.
#[diagnostic::on_unimplemented(
    message = "a field of type `{Self}` cannot be unique",
    note = "a unique field holds one value, or an `Option` of one"
)]
pub trait UniqueField: PropertyType {}

#[diagnostic::do_not_recommend]
impl<T: Single> UniqueField for T {}

#[diagnostic::do_not_recommend]
impl<T: Single> UniqueField for Option<T> {}

/// The operand of a lookup by a unique field.
pub fn unique_value<T: UniqueField>(value: impl Operand<T>) -> Result<Literal> {
    value.literal()
}
