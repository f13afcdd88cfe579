//! A typed datastore with App Engine Datastore's model.
//!
//! A query costs what it returns, is known to have its index before it ships, and gives the same
//! answer on every backend. Derive [`Model`](macro@Model), [`open`] a store, read and write through
//! [`Handle`], and ask with [`Query`] or [`Gql`]. The manual is in the repository's `docs` folder.
//!
//! ```
//! use kinstore::prelude::*;
//!
//! #[derive(Model)]
//! struct Greeting {
//!     author: String,
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> kinstore::Result<()> {
//! // With a build script, `kinstore::manifest!()` has every model and every index.
//! let manifest = kinstore::Manifest::from_yaml("").model::<Greeting>();
//! let db = kinstore::open("memory:", manifest).await?;
//! db.insert(Greeting { author: "ann".into() }).await?;
//! assert_eq!(Greeting::query().filter(Greeting::AUTHOR.eq("ann")).count(&db).await?, 1);
//! # Ok(())
//! # }
//! ```

#[cfg(feature = "azure")]
mod column;
mod open;

/// The client of Azure Table Storage, for credentials and for plain tables.
#[cfg(feature = "azure")]
pub use kinstore_azure::tables as azure_tables;
#[doc(hidden)]
pub use kinstore_core::__private;
pub use kinstore_core::{
    Adapter, Annotation, AnyKey, ChildOf, Clock, Contents, Cost, Cursor, Datastore, Delivery,
    Dynamic, Element, Entity, Error, ErrorKind, Explanation, FieldError, Filter, GeoPoint, Gql,
    Handle, Id, IndexPlan, IndexState, IndexStats, IndexStatus, Indexed, IsFilterable, IsIndexed,
    Key, KindStats, List, Manifest, MigrationStatus, Model, Number, Opaque, Operand, Order, Page,
    Progress, Projection, Property, PropertyOf, PropertyType, Query, Relations, Result, Rewritten,
    Searchable, SetAside, Single, Storable, StoredAs, Subscription, SubscriptionStatus, Target,
    Timestamp, ToId, Transaction, Under, Unindexed, Value, Variant, Verification, Version, Work,
    jiff, json, limits,
};
pub use kinstore_derive::{Model, PropertyType};

#[cfg(feature = "azure")]
pub use crate::column::from_column;
pub use crate::open::{Options, open};

/// The libraries whose configurations [`Options`] takes for a PostgreSQL store.
#[cfg(feature = "postgres")]
pub mod postgres {
    pub use kinstore_postgres::{rustls, tokio_postgres};
}

/// The entries of an `index.yaml`, for tools.
pub mod manifest {
    pub use kinstore_core::manifest::{Column, Direction, IndexDefinition, IndexFile};
}

/// The untyped API, for tools that learn of kinds and properties only at run time.
/// [`Handle::database`] leads to it.
pub mod database {
    pub use kinstore_core::database::{
        Aggregation, AnyEntity, AnyFilter, AnyQuery, AnyTransaction, Batch, Database,
        DeclaredProperty, DeclaredType, Operator, QueryResult, Write, Written,
    };
    pub use kinstore_core::manifest::Direction;
}

/// What most programs use: `use kinstore::prelude::*`.
pub mod prelude {
    pub use crate::{
        Cursor, Datastore, Entity, Key, Model, Page, PropertyType, Query, Timestamp, Transaction,
    };
}

/// The program's [`Manifest`]: the indexes that the build generated, and the models.
///
/// `manifest!()` has every model that is linked into the program. `manifest!(A, B)` has only those
/// listed, and their indexes, for a program with several stores or two versions of one kind.
#[macro_export]
macro_rules! manifest {
    () => {
        $crate::manifest!(@generated false).all_models()
    };
    (@generated $is_partial:literal) => {
        $crate::Manifest::__generated(
            ::core::include_str!(::core::concat!($crate::manifest!(@folder), "/index.yaml")),
            ::core::concat!($crate::manifest!(@folder), "/index.test.yaml"),
            ::core::option_env!("KINSTORE_INDEX_FILE"),
            $is_partial,
        )
    };
    (@folder) => {
        ::core::env!(
            "KINSTORE_OUT_DIR",
            "`manifest!` needs `kinstore-build` in [build-dependencies], and a build.rs with `fn main() { kinstore_build::generate() }`"
        )
    };
    ($($model:ty),+ $(,)?) => {
        $crate::manifest!(@generated true)$(.model::<$model>())+
    };
}
