//! kinstore on PostgreSQL, shared by any number of processes. Programs reach it through
//! `kinstore::open`.
//!
//! Entities and index entries are rows of one table, keyed by bytes. Each row has the *stamp* of
//! the commit that wrote it. A process reads without locks, works out what to write, and sends that
//! in one statement, which applies it only if the stamps are as they were read. So no lock is ever
//! held while the server waits for a client. `docs/postgres.md` describes the protocol.

mod attempt;
mod backend;
mod commit;
mod connection;
mod failure;
mod gather;
mod get;
mod listen;
mod pooler;
mod request;
mod reservation;
mod rows;
mod scan;
mod schema;
mod send;
mod snapshot;
mod statements;
mod store;
mod tls;
mod url;
mod vacuum;
mod view;
mod write;

pub use {rustls, tokio_postgres};

pub use crate::backend::{PostgresBackend, PostgresOptions};
