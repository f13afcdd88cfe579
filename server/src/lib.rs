//! Google's Cloud Datastore API on a kinstore store, as a router that any axum program can mount.
//!
//! ```no_run
//! use std::net::SocketAddr;
//!
//! use kinstore_server::Server;
//!
//! # async fn serve(db: kinstore::Datastore, app: axum::Router) -> std::io::Result<()> {
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8081").await?;
//! let app = app.merge(Server::new(db).project("my-app").router());
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await
//! # }
//! ```
//!
//! Clients reach it with `DATASTORE_EMULATOR_HOST`, over gRPC or HTTP. It only translates: queries,
//! indexes and transactions are the store's.

mod failure;
mod guard;
mod methods;
mod partition;
mod query;
mod reader;
mod reads;
mod service;
mod transactions;
mod transport;
mod values;

#[allow(unreachable_pub, dead_code, clippy::all, reason = "it is generated")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/google.datastore.v1.rs"));
}

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use kinstore::Datastore;

use crate::guard::Guard;
use crate::service::Service;

/// A server that is not being served yet.
#[must_use]
pub struct Server {
    db: Datastore,
    project: Option<String>,
    guard: Guard,
    can_reset: bool,
}

impl Server {
    /// One that answers only programs on this machine.
    ///
    /// A query may use the indexes of the store's manifest. In development mode, it builds any
    /// other.
    pub fn new(db: Datastore) -> Self {
        Self { db, project: None, guard: Guard::Loopback, can_reset: false }
    }

    /// The project whose default database is the store's own data, which Rust sees. The store
    /// remembers it. Until one is named, it is the project of the first request. An empty id names
    /// none.
    pub fn project(mut self, project: impl Into<String>) -> Self {
        self.project = Some(project.into()).filter(|project| !project.is_empty());
        self
    }

    /// Has it answer any machine, and only requests with the header `Authorization: Bearer TOKEN`.
    /// An empty token lets nobody in.
    pub fn token(mut self, token: &str) -> Self {
        self.guard = Guard::Token(token.into());
        self
    }

    /// Whether it has the route `POST /reset`, which deletes every entity.
    pub fn allow_reset(mut self, can_reset: bool) -> Self {
        self.can_reset = can_reset;
        self
    }

    /// Its routes, which are under `/google.datastore.v1.Datastore/` and `/v1/projects/`. Serve
    /// them `into_make_service_with_connect_info::<SocketAddr>()`: without a token, it needs the
    /// caller's address.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let mut router = transport::router();
        if self.can_reset {
            router = router.route("/reset", post(methods::reset));
        }
        let service = Arc::new(Service::new(self.db, self.project));
        router
            .route_layer(axum::middleware::from_fn_with_state(self.guard, guard::guard))
            .with_state(service)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("project", &self.project)
            .field("can_reset", &self.can_reset)
            .finish_non_exhaustive()
    }
}
