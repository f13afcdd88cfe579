//! Models: what `#[derive(Model)]` implements, and what it builds on.

mod adapter;
mod context;
mod declarer;
mod entity;
mod fields;
mod lists;
mod other_crates;
mod property_type;
mod references;
mod shape;
mod stored_as;

pub use self::adapter::{Adapted, Adapter};
pub use self::context::{TimeField, WriteContext};
pub use self::declarer::{Declarer, Registration};
pub use self::entity::Entity;
pub use self::fields::{
    AsIs, AsJson, Codec, FieldReader, Fields, IntegerField, TextField, UniqueField, unique_value,
    unknown_variant,
};
pub use self::lists::{List, Storable};
pub use self::property_type::{Element, NotText, PropertyType, Single};
pub(crate) use self::references::KeyField;
pub use self::stored_as::{Cause, StoredAs};
use crate::catalogue::{NdbReader, Schema};
use crate::typed::key::Key;
use crate::typed::{Property, Query};
use crate::values::{AnyKey, Dynamic, ErrorKind, KEY, Record, RecordWriter, Result, ToId};

/// A struct or an enum that is stored as entities of one kind. Derive it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a model",
    note = "add `#[derive(Model)]` to it"
)]
pub trait Model: Fields {
    /// The stored name of the kind.
    const KIND: &'static str;

    /// The key, as a property to filter and sort by.
    const KEY: Property<Self, Key<Self>> = Property::new(KEY);

    /// The key of a root entity. [`Key::child`] makes any other.
    fn key(id: impl ToId) -> Key<Self> {
        Key::trusted(AnyKey::new(Self::KIND, id))
    }

    /// A query for every entity of this kind.
    fn query() -> Query<Self> {
        Query::of_kind(Some(Self::KIND.into()))
    }

    #[doc(hidden)]
    fn __schema() -> &'static Schema;
}

/// What an entity can hold: a [`Model`], or [`Dynamic`] properties.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a model",
    note = "add `#[derive(Model)]` to it"
)]
pub trait Contents: Sized + Send + 'static {
    #[doc(hidden)]
    fn schema() -> Option<&'static Schema>;
    /// Makes the value what a read will give back, and writes it.
    #[doc(hidden)]
    fn write(&mut self, context: &mut WriteContext<'_>, out: &mut RecordWriter<'_>) -> Result<()>;
    #[doc(hidden)]
    fn read(record: Record<'_>) -> Result<Self>;
}

#[diagnostic::do_not_recommend]
impl<M: Model> Contents for M {
    fn schema() -> Option<&'static Schema> {
        Some(M::__schema())
    }

    fn write(&mut self, context: &mut WriteContext<'_>, out: &mut RecordWriter<'_>) -> Result<()> {
        self.prepare(context)?;
        context.verdict()?;
        self.encode(out)
    }

    #[inline]
    fn read(record: Record<'_>) -> Result<Self> {
        M::decode(&mut FieldReader::new(record.clone())).or_else(|_| read_ndb_forms(record))
    }
}

/// Reads an entity that the model cannot read as it is, or says why not.
#[cold]
fn read_ndb_forms<M: Model>(record: Record<'_>) -> Result<M> {
    let converted = NdbReader::of_schema(M::__schema()).convert(record).map_err(|error| {
        if error.kind() == ErrorKind::Invalid {
            error.with_kind(ErrorKind::Incompatible)
        } else {
            error
        }
    })?;
    M::decode(&mut FieldReader::of_converted(Record(&converted)))
}

#[diagnostic::do_not_recommend]
impl Contents for Dynamic {
    fn schema() -> Option<&'static Schema> {
        None
    }

    fn write(&mut self, _: &mut WriteContext<'_>, out: &mut RecordWriter<'_>) -> Result<()> {
        self.encode(out)
    }

    fn read(record: Record<'_>) -> Result<Self> {
        Self::decode(record)
    }
}

/// The model's `parent` is `P`.
#[diagnostic::on_unimplemented(
    message = "`{P}` is not the parent of `{Self}`",
    label = "not its parent",
    note = "to make it so, add `#[model(parent = {P})]` to `{Self}`"
)]
pub trait ChildOf<P>: Model {}

/// `A` is the model itself, its parent, or one of its parent's ancestors.
#[diagnostic::on_unimplemented(
    message = "`{A}` is not an ancestor of `{Self}`",
    label = "a `{Self}` is never under this key",
    note = "ancestors follow from `#[model(parent = ...)]` on `{Self}`, on its parent, and so on"
)]
pub trait Under<A> {}

#[diagnostic::do_not_recommend]
impl<A> Under<A> for Dynamic {}
