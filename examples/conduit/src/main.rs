//! Serves Conduit on loopback: `cargo run -p conduit`.

use std::net::Ipv4Addr;

use clap::Parser;
use tokio::net::TcpListener;

/// The RealWorld API on kinstore
#[derive(Parser)]
struct Arguments {
    /// Where the data is kept: memory:, redb:FILE, rocksdb:DIR, postgres://USER@HOST/DATABASE or
    /// azure:TABLE
    #[arg(
        long,
        env = "KINSTORE_URL",
        hide_env_values = true,
        default_value = "redb:conduit.redb",
        value_name = "URL"
    )]
    store: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 3000)]
    port: u16,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Arguments { store, port } = Arguments::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(|error| format!("cannot listen on port {port}: {error}"))?;
    let db = conduit::open(&store).await?;
    // The subscription comes before the first request, so that it misses no article.
    let notifier = conduit::notifier(db.clone()).await?;
    let router = conduit::router(db.clone()).await?;
    println!("Conduit is at http://{}/api", listener.local_addr()?);

    // A stream of live comments never ends, so this does not wait for open connections.
    tokio::select! {
        outcome = axum::serve(listener, router) => outcome?,
        outcome = notifier => outcome?,
        outcome = tokio::signal::ctrl_c() => outcome?,
    }
    Ok(db.close().await?)
}
