//! `serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use clap::Args;
use futures_util::future::{Either, select};
use kinstore::{Datastore, Manifest, limits};
use kinstore_server::Server;
use tokio::net::TcpListener;

use crate::failure::{Failure, Result};
use crate::input;
use crate::listener::Buffered;
use crate::output::{Output, say};
use crate::store::Store;

const TOKEN: &str = "KINSTORE_TOKEN";
const SHORTEST_TOKEN: usize = 16;
/// As in Datastore.
const TRANSACTION_DEADLINE: Duration = Duration::from_secs(270);

/// Serve Google's Cloud Datastore API, creating the store if need be
#[derive(Args)]
#[command(
    after_help = "Example:\n  kinstore --store redb:app.redb serve --project my-app --index-file index.yaml"
)]
pub(crate) struct Serve {
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8081)]
    port: u16,
    /// The address to listen on; any but loopback needs a token in KINSTORE_TOKEN
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The project whose default database Rust and the other commands see; by default the first
    /// that is asked for
    #[arg(long)]
    project: Option<String>,
    /// An index.yaml whose indexes are built, and to which those that queries need are added
    #[arg(long, value_name = "FILE")]
    index_file: Option<PathBuf>,
    /// Refuse a query that lacks its index, as production does
    #[arg(long)]
    strict: bool,
    /// Let POST /reset delete every entity, as it can on memory: anyway
    #[arg(long)]
    allow_reset: bool,
}

pub(crate) async fn run(serve: Serve, store: &Store, output: &mut Output) -> Result<()> {
    let token = token(serve.host)?;
    let manifest = serve.manifest()?;
    let listener = TcpListener::bind((serve.host, serve.port)).await;
    let listener = listener.map_err(|error| {
        Failure::from(error).within(format_args!("cannot listen on port {}", serve.port))
    })?;
    let url = store.url()?;
    let options = store
        .options_of_a_program(url)?
        .development(!serve.strict)
        .transaction_deadline(TRANSACTION_DEADLINE);
    let db = options.open(url, manifest).await?;

    let can_reset = serve.allow_reset || url.eq_ignore_ascii_case("memory:");
    let router = router(&db, serve.project, token.as_deref(), can_reset);
    say("Serving the Cloud Datastore API. Ctrl-C stops it.");
    output.text(format_args!("export DATASTORE_EMULATOR_HOST={}", listener.local_addr()?))?;
    output.flush()?;

    // axum gives a caller's address only for its own listeners, and for one that is tapped.
    let listener = Buffered(listener).tap_io(|_| ());
    let serving = axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>());
    // Clients keep their connections open, so Ctrl-C does not wait for them to close.
    if let Either::Left((outcome, _)) =
        select(pin!(serving.into_future()), pin!(tokio::signal::ctrl_c())).await
    {
        outcome?;
    }
    Ok(db.close().await?)
}

/// The API, and the two other routes that clients of Google's emulator use.
fn router(db: &Datastore, project: Option<String>, token: Option<&str>, can_reset: bool) -> Router {
    let mut server = Server::new(db.clone()).allow_reset(can_reset);
    if let Some(project) = project {
        server = server.project(project);
    }
    if let Some(token) = token {
        server = server.token(token);
    }
    let mut router = server.router().route("/", get("Ok\n"));
    if !can_reset {
        let refusal = (StatusCode::FORBIDDEN, "Only `memory:` is reset without --allow-reset.\n");
        router = router.route("/reset", post(refusal));
    }
    router
}

fn token(host: IpAddr) -> Result<Option<String>> {
    let token = std::env::var(TOKEN).ok().filter(|token| !token.is_empty());
    match &token {
        Some(token) if token.len() < SHORTEST_TOKEN => {
            Err(Failure::usage(format_args!("{TOKEN} has at least {SHORTEST_TOKEN} characters")))
        }
        None if !host.is_loopback() => Err(Failure::usage(format_args!(
            "to listen on {host}, set {TOKEN} to a secret that clients will send"
        ))),
        _ => Ok(token),
    }
}

impl Serve {
    /// With a file, queries use its indexes. Without one, they use the store's.
    fn manifest(&self) -> Result<Manifest> {
        let Some(file) = &self.index_file else { return Ok(Manifest::of_store()) };
        let text = if self.strict || file.exists() {
            input::text(file, limits::MANIFEST_BYTES)?
        } else {
            String::new()
        };
        Ok(Manifest::from_yaml(text).record_indexes_in(file))
    }
}
