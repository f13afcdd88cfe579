//! `console`.

use std::net::{Ipv4Addr, SocketAddr};

use axum::response::Redirect;
use axum::routing::get;
use kinstore::azure_tables::Client;
use kinstore_console::Console;
use tokio::net::TcpListener;

use crate::failure::{Failure, Result};
use crate::output::{Output, say};
use crate::store::Store;

pub(crate) async fn serve(
    store: &Store,
    port: u16,
    write: bool,
    output: &mut Output,
) -> Result<()> {
    let mut console = Console::new(store.open().await?)?.writable(write);
    if std::env::var_os("AZURE_STORAGE_CONNECTION_STRING").is_some() {
        console = console.tables(Client::from_env()?);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|error| {
        Failure::from(error).within(format_args!("cannot listen on port {port}"))
    })?;
    say("The console is at this address, which lets in whoever has it. Ctrl-C stops it.");
    output.text(console.url(listener.local_addr()?))?;
    output.flush()?;
    let router = console.router().route("/", get(Redirect::to(Console::PATH)));
    let serving = axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>());
    Ok(serving.with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) }).await?)
}
