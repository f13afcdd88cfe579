//! kinstore on PostgreSQL beside its peers. It starts a server of its own, which syncs every
//! commit.
//!
//! ```sh
//! . scripts/setup-postgres
//! # The benchmarks are compare, processes, queue and changes.
//! cargo run --release --manifest-path bench/postgres/Cargo.toml -- compare
//! ```

mod changes;
mod compare;
mod data;
mod kin;
mod processes;
mod queue;
mod raw;
mod with_diesel;
mod with_sea;
mod work;

use kinstore_postgres_testkit::{Server, url};

use crate::data::Result;

/// Every side's data fits in memory, and every task of every peer can have a connection.
const SETTINGS: &[&str] = &["shared_buffers=1GB", "max_wal_size=4GB", "max_connections=200"];

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let start = || -> Result<_> {
        let server = Server::start(SETTINGS)?;
        let url = format!("{}?sslmode=disable", url(server.port()));
        Ok((server, url))
    };
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["compare"] => {
            let (server, url) = start()?;
            compare::run(&server, &url).await
        }
        ["processes"] => {
            let (server, url) = start()?;
            processes::run(&server, &url).await
        }
        ["queue"] => {
            let (server, url) = start()?;
            queue::run(&server, &url).await
        }
        ["changes"] => {
            let (_server, url) = start()?;
            changes::run(&url).await
        }
        ["worker", url, number] => processes::worker(url, number.parse()?).await,
        _ => Err("name a benchmark: compare, processes, queue or changes".into()),
    }
}
