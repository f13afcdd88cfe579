//! A data console for a kinstore store, as a router that any axum program can mount.
//!
//! ```no_run
//! use std::net::SocketAddr;
//!
//! use kinstore_console::Console;
//!
//! # async fn serve(db: kinstore::Datastore, app: axum::Router) -> Result<(), Box<dyn std::error::Error>> {
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
//! let console = Console::new(db)?;
//! println!("{}", console.url(listener.local_addr()?));
//! let app = app.merge(console.router());
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! It answers only this machine, and only a browser that has opened [`Console::url`].

mod grid;
mod guard;
mod link;
mod pages;
mod paging;

use std::fmt;
use std::net::SocketAddr;

use axum::Router;
use kinstore::Datastore;

use crate::guard::Token;

/// A console that is not being served yet.
#[must_use]
pub struct Console {
    app: pages::App,
    token: Token,
}

impl Console {
    /// Where its pages are. Merge the router at a program's root, and do not nest it.
    pub const PATH: &str = link::ROOT;

    /// One that only reads, with a new random token. It fails if the system gives no random
    /// numbers.
    pub fn new(db: Datastore) -> std::io::Result<Self> {
        Ok(Self { app: pages::App::new(db), token: Token::new()? })
    }

    /// Whether it can edit and delete entities, and build indexes.
    pub fn writable(mut self, writable: bool) -> Self {
        self.app.is_writable = writable;
        self
    }

    /// Shows the plain tables of this account too. It never writes to them.
    #[cfg(feature = "azure")]
    pub fn tables(mut self, client: kinstore::azure_tables::Client) -> Self {
        self.app.tables = Some(client);
        self
    }

    /// The address to open, given the server's. It has the token, so keep it out of logs.
    pub fn url(&self, mut server: SocketAddr) -> String {
        if server.ip().is_unspecified() {
            server.set_ip(if server.is_ipv4() {
                [127, 0, 0, 1].into()
            } else {
                std::net::Ipv6Addr::LOCALHOST.into()
            });
        }
        format!("http://{server}{}?{}", Self::PATH, self.token.parameter())
    }

    /// Its routes. Serve them `into_make_service_with_connect_info::<SocketAddr>()`: without the
    /// caller's address it refuses every request.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        pages::router(self.app)
            .route_layer(axum::middleware::from_fn_with_state(self.token, guard::guard))
    }
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console").field("writable", &self.app.is_writable).finish_non_exhaustive()
    }
}
