//! The typed API. It turns models into mutations and queries for the [database](crate::database),
//! and what that returns into models.

mod admin;
mod datastore;
mod encode;
mod handle;
mod key;
mod manifest;
mod model;
mod query;
mod rewrite;
mod subscription;
mod target;
mod transaction;
mod write;

pub use self::datastore::Datastore;
pub use self::handle::Handle;
pub use self::key::Key;
pub use self::manifest::Manifest;
pub(crate) use self::model::KeyField;
pub use self::model::{
    Adapted, Adapter, AsIs, AsJson, Cause, ChildOf, Codec, Contents, Declarer, Element, Entity,
    FieldReader, Fields, IntegerField, List, Model, NotText, PropertyType, Registration, Single,
    Storable, StoredAs, TextField, TimeField, Under, UniqueField, WriteContext, unique_value,
    unknown_variant,
};
pub use self::query::{
    Filter, Indexed, IsFilterable, IsIndexed, Number, Opaque, Operand, Order, Projection, Property,
    PropertyOf, Query, Relations, Searchable, Unindexed, Variant,
};
pub use self::rewrite::Rewritten;
pub use self::subscription::{Delivery, Subscription};
pub use self::target::Target;
pub use self::transaction::Transaction;
