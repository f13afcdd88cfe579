//! The heart of kinstore, which knows no storage vendor.
//!
//! Programs use the `kinstore` crate, which re-exports what they need. This one is for those who
//! write a [`backend`].
//!
//! Its modules are layers, and each imports only from those listed before it. `docs/design.md` says
//! what each holds. The first two build without a runtime, for the build script. The feature
//! `store` adds the rest.

#![cfg_attr(
    not(feature = "store"),
    allow(dead_code, unused_imports, unreachable_pub, rustdoc::broken_intra_doc_links)
)]

// The blank lines keep rustfmt from sorting the layers.
mod values;

mod planning;

#[cfg(feature = "store")]
mod catalogue;

#[cfg(feature = "store")]
mod index;

#[cfg(feature = "store")]
mod write;

#[cfg(feature = "store")]
pub mod backend;

#[cfg(feature = "store")]
mod exec;

#[cfg(feature = "store")]
pub mod database;

#[cfg(feature = "store")]
mod admin;

#[cfg(feature = "store")]
mod typed;

pub use jiff::{self, Timestamp};

pub use crate::planning::Gql;
#[doc(hidden)]
pub use crate::planning::plan;
pub use crate::values::{
    Annotation, AnyKey, Cursor, Dynamic, Error, ErrorKind, FieldError, GeoPoint, Id, Result, ToId,
    Value, limits,
};
#[cfg(feature = "store")]
pub use crate::{
    admin::{
        IndexPlan, IndexStats, IndexStatus, KindStats, MigrationStatus, SetAside,
        SubscriptionStatus, Verification,
    },
    catalogue::IndexState,
    database::{Page, Progress, Settings, Watcher, Work},
    exec::{Cost, Explanation},
    typed::{
        Adapter, ChildOf, Contents, Datastore, Delivery, Element, Entity, Filter, Handle, Indexed,
        IsFilterable, IsIndexed, Key, List, Manifest, Model, Number, Opaque, Operand, Order,
        Projection, Property, PropertyOf, PropertyType, Query, Relations, Rewritten, Searchable,
        Single, Storable, StoredAs, Subscription, Target, Transaction, Under, Unindexed, Variant,
    },
    values::{Clock, Version, json},
};

/// `index.yaml`, App Engine's list of composite indexes.
pub mod manifest {
    pub use crate::planning::{IndexFile, Listed, Origin, check_indexed, replace_file};
    pub use crate::values::{Column, Direction, IndexDefinition, KEY};
}

/// What derived code, the build script and the command line use. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "store")]
    pub use inventory;

    pub use crate::planning::plan::{Comparison, Condition, Test};
    pub use crate::planning::{FlatProperty, Flattener, Resolved};
    pub use crate::values::{
        Encoded, Encoder, Literal, RecordWriter, did_you_mean, is_control, searched_property,
        words_of,
    };
    #[cfg(feature = "store")]
    pub use crate::{
        __nested as nested,
        catalogue::{Declaration, OnDelete, Schema},
        typed::{
            Adapted, AsIs, AsJson, Cause, Codec, Declarer, FieldReader, Fields, IntegerField,
            NotText, Registration, TextField, TimeField, UniqueField, WriteContext, unique_value,
            unknown_variant,
        },
        values::decimal::to_sortable as to_sortable_decimal,
    };
}
