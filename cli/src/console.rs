//! `console`.

use std::net::{Ipv4Addr, SocketAddr};

use axum::response::Redirect;
use axum::routing::get;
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
    let db = store.open_for_console(write).await?;
    let mut console = Console::new(db)?.writable(write);
    if store.account.is_given() {
        console = console.tables(store.account.client()?);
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
    let interrupted = async {
        tokio::signal::ctrl_c().await.ok();
    };
    Ok(serving.with_graceful_shutdown(interrupted).await?)
}
