//! A guestbook: `cargo run -p guestbook`.

mod models;
mod routes;

use std::net::{IpAddr, Ipv4Addr};

use clap::Parser;
use tokio::net::TcpListener;

/// A guestbook on kinstore
#[derive(Parser)]
struct Arguments {
    /// Where greetings are kept: memory:, redb:FILE, rocksdb:DIR or azure:TABLE
    #[arg(long, env = "KINSTORE_URL", default_value = "redb:guestbook.redb", value_name = "URL")]
    store: String,
    /// The address to listen on
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Arguments { store, host, port } = Arguments::parse();
    let db = kinstore::open(store, kinstore::manifest!()).await?;
    let listener = TcpListener::bind((host, port))
        .await
        .map_err(|it| format!("cannot listen on port {port}: {it}"))?;
    let stop = stop_signal()?;
    println!("The guestbook is at http://{}/", listener.local_addr()?);
    axum::serve(listener, routes::router(db.clone())).with_graceful_shutdown(stop).await?;
    Ok(db.close().await?)
}

/// Ctrl-C, or a service manager's request to stop.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
