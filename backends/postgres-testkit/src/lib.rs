//! PostgreSQL and PgBouncer for tests, on loopback, and a proxy that cuts their connections.
//!
//! Each server keeps its files in a temporary folder. The server stops and the folder is removed
//! when the server is dropped, and when this process ends or is killed. `. scripts/setup-postgres`
//! installs the programs.

#![cfg(unix)]

mod bouncer;
mod daemon;
mod proxy;
mod server;

pub use crate::bouncer::Bouncer;
pub use crate::proxy::{Fault, Proxy};
pub use crate::server::{PASSWORD, Server, USER, fresh_schema, url};
