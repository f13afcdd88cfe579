//! Serves the shop on loopback: `cargo run -p shop`. It has no sign-in, so it is only an example.

use std::net::Ipv4Addr;

use clap::Parser;
use tokio::net::TcpListener;

/// A small JSON API on kinstore
#[derive(Parser)]
struct Arguments {
    /// Where the shop is kept: memory:, redb:FILE or postgres://USER@HOST/DATABASE
    #[arg(long, default_value = "redb:shop.redb", value_name = "URL")]
    store: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8081)]
    port: u16,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Arguments { store, port } = Arguments::parse();
    let db = kinstore::open(store, kinstore::manifest!()).await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("The shop is at http://{}/products", listener.local_addr()?);
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, shop::router(db.clone())).with_graceful_shutdown(stop).await?;
    Ok(db.close().await?)
}
