//! The heart of kinstore, which knows no storage vendor.
//!
//! Programs use the `kinstore` crate, which re-exports what they need. This one is for those who
//! write a [`backend`].
//!
//! It reads upward: values and keys, their two byte formats, `index.yaml`, the planner and GQL.
//! Those build without a runtime, for the build script. The feature `store` adds models, the
//! backend trait with index upkeep, the executor, the typed builder and the store.

#![cfg_attr(
    not(feature = "store"),
    allow(dead_code, unused_imports, unreachable_pub, rustdoc::broken_intra_doc_links)
)]

mod codec;
mod cursor;
mod error;
mod gql;
mod key;
pub mod limits;
pub mod manifest;
#[doc(hidden)]
pub mod plan;
mod text;
mod value;

#[cfg(feature = "store")]
pub mod backend;
#[cfg(feature = "store")]
mod clock;
#[cfg(feature = "store")]
mod exec;
#[cfg(feature = "store")]
pub mod json;
#[cfg(feature = "store")]
mod model;
#[cfg(feature = "store")]
mod query;
#[cfg(feature = "store")]
mod store;

pub use jiff::{self, Timestamp};

pub use crate::cursor::Cursor;
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::gql::Gql;
pub use crate::key::{AnyKey, Id, ToId};
pub use crate::value::{Dynamic, GeoPoint, Value};
#[cfg(feature = "store")]
pub use crate::{
    backend::IndexState,
    clock::Clock,
    exec::Explanation,
    key::Key,
    model::{
        ChildOf, Contents, Element, Entity, Model, PropertyType, Single, StoredAs, Under, Version,
    },
    query::{
        Filter, Indexed, IsIndexed, Number, Operand, Order, Page, Projection, Property, PropertyOf,
        Query, Unindexed, Variant,
    },
    store::{
        Datastore, Handle, IndexPlan, IndexStatus, Manifest, Progress, Rewritten, Settings, Target,
        Transaction, Verification, Watcher, Work,
    },
};

/// What derived code and the build script use. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "store")]
    pub use inventory;

    pub use crate::codec::record::{Encoded, Encoder, Literal, RecordWriter};
    pub use crate::error::did_you_mean;
    #[cfg(feature = "store")]
    pub use crate::{
        __nested as nested,
        model::{
            AsIs, AsJson, Cause, Codec, Declaration, Declarer, FieldReader, Fields, Registration,
            Schema, Stamps, TimeField, UniqueField, unique_value, unknown_variant, validated,
        },
    };
}
