//! A guestbook: `cargo run -p guestbook`.

mod models;
mod problem;
mod routes;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::Parser;
use kinstore_console::Console;
use tokio::net::TcpListener;

/// How long a visitor waits for a store that is down.
const DEADLINE: Duration = Duration::from_secs(4);

/// A guestbook on kinstore
#[derive(Parser)]
struct Arguments {
    /// Where greetings are kept: memory:, redb:FILE, rocksdb:DIR, postgres://USER@HOST/DATABASE or
    /// azure:TABLE
    #[arg(
        long,
        env = "KINSTORE_URL",
        hide_env_values = true,
        default_value = "redb:guestbook.redb",
        value_name = "URL"
    )]
    store: String,
    /// The address to listen on
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Serve kinstore's data console too, to this machine only
    #[arg(long)]
    console: bool,
    /// Let the console edit and delete
    #[arg(long, requires = "console")]
    write: bool,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Arguments { store, host, port, console, write } = Arguments::parse();
    let db = kinstore::Options::new().deadline(DEADLINE).open(store, kinstore::manifest!()).await?;
    let listener = TcpListener::bind((host, port))
        .await
        .map_err(|it| format!("cannot listen on port {port}: {it}"))?;
    let signal = stop_signal()?;
    let address = listener.local_addr()?;
    let mut router = routes::router(db.clone());
    if console {
        let console = Console::new(db.clone())?.writable(write);
        println!("The console is at {}", console.url(address));
        router = router.merge(console.router());
    }
    println!("The guestbook is at http://{address}/");
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    let stop = async {
        signal.await;
        tokio::spawn(exit_if_hung());
    };
    axum::serve(listener, service).with_graceful_shutdown(stop).await?;
    Ok(db.close().await?)
}

/// Neither a hung store nor a stalled visitor can keep the program from ending.
async fn exit_if_hung() {
    tokio::time::sleep(DEADLINE + Duration::from_secs(1)).await;
    eprintln!("Stopped without closing the store.");
    std::process::exit(1);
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
