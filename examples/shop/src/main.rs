//! Serves the shop on loopback: `cargo run -p shop`. It has no sign-in, so it is only an example.

use std::net::Ipv4Addr;
use std::time::Duration;

use clap::Parser;
use tokio::net::TcpListener;

/// A small JSON API on kinstore
#[derive(Parser)]
struct Arguments {
    /// Where the shop is kept: memory: or redb:FILE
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
    let sweep = async {
        loop {
            db.sweep().await.inspect_err(|error| eprintln!("{error}")).ok();
            tokio::time::sleep(Duration::from_secs(600)).await;
        }
    };
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    tokio::select! {
        served = axum::serve(listener, shop::router(db.clone())).with_graceful_shutdown(stop) => served?,
        () = sweep => {}
    }
    Ok(db.close().await?)
}
