//! A client for Azure Table Storage.
//!
//! A [`Client`] stands for a storage account and hands out [`Table`]s. A table reads and writes
//! [`Row`]s of any shape; a [`TypedTable`] does the same for a struct that derives [`TableRow`].
//!
//! ```no_run
//! use kinstore_azure_tables::{Client, TableRow};
//!
//! #[derive(TableRow)]
//! struct Customer {
//!     #[row(partition_key)]
//!     region: String,
//!     #[row(row_key)]
//!     id: String,
//!     first_name: String,
//!     discount: Option<f64>,
//! }
//!
//! # async fn run() -> kinstore_azure_tables::Result<()> {
//! let customers = Client::from_env()?.table("Customers")?.typed::<Customer>();
//! for mut customer in customers.partition("eu").filter(Customer::DISCOUNT.gt(0.5)).all().await? {
//!     customer.discount = Some(0.5);
//!     customers.update(&mut customer).await?;
//! }
//! # Ok(()) }
//! ```
//!
//! Requests run on Tokio. The service's [`limits`] are checked before anything is sent, and
//! [`ErrorKind`] says what a caller can do about each failure.
//!
//! The client is tested on Azurite, behind a proxy that enforces Azure's documented limits. It
//! has not been run against the service itself.

mod batch;
mod builder;
mod client;
mod column;
mod connection_string;
mod credential;
mod decode;
mod encode;
mod endpoint;
mod error;
mod filter;
pub mod limits;
mod operation;
mod page;
mod query;
mod reply;
mod retry;
mod row;
mod shared_key;
mod table;
mod token;
mod token_cache;
mod transport;
mod typed;
mod value;

pub use async_trait::async_trait;
#[cfg(feature = "azure-identity")]
pub use azure_identity;
pub use jiff;
pub use kinstore_azure_tables_derive::TableRow;
pub use uuid;

pub use crate::{
    builder::ClientBuilder,
    client::Client,
    column::{ColumnType, Field},
    credential::Credential,
    error::{BoxError, Error, ErrorKind, Result},
    filter::{Column, Filter, column},
    operation::{IfMatch, Operation},
    page::{Continuation, Page},
    query::Query,
    retry::Retry,
    row::{ETag, Row},
    table::Table,
    token::{Token, TokenProvider},
    typed::{Stored, TableRow, TypedTable},
    value::Value,
};

/// What the derive's output calls. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::typed::{parse_key, read_or_default, write_field};
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/azure-tables.md")]
struct Manual;
