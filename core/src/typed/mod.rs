//! The typed API. It turns models into mutations and queries for the [database](crate::database), and
//! what that returns into models.

mod encode;
mod key;
mod manifest;
mod model;
mod query;
mod transaction;
mod write;

pub use self::key::Key;
pub use self::manifest::Manifest;
pub use self::model::{
    AsIs, AsJson, Cause, ChildOf, Codec, Contents, Declarer, Element, Entity, FieldReader, Fields,
    Model, PropertyType, Registration, Single, Stamps, StoredAs, TimeField, Under, UniqueField,
    unique_value, unknown_variant, validated,
};
pub(crate) use self::query::Request;
pub use self::query::{
    Filter, Indexed, IsIndexed, Number, Operand, Order, Page, Projection, Property, PropertyOf,
    Query, Unindexed, Variant,
};
pub use self::transaction::Transaction;
pub use self::write::Target;
