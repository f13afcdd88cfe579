//! The backend on a real PostgreSQL server, directly and behind PgBouncer.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use kinstore::Result;
use kinstore_core::backend::Backend;
use kinstore_postgres::{PostgresBackend, PostgresOptions};
use kinstore_postgres_testkit::{Bouncer, Server, fresh_schema, url};

fn server() -> &'static Server {
    Server::shared().unwrap()
}

/// A new schema on the shared server.
struct Site {
    port: u16,
    schema: String,
    slowness: usize,
}

impl Site {
    fn new() -> Self {
        Self { port: server().port(), schema: fresh_schema(), slowness: 3 }
    }

    fn behind_pgbouncer() -> Self {
        static BOUNCER: OnceLock<Bouncer> = OnceLock::new();
        let bouncer = BOUNCER.get_or_init(|| Bouncer::start(server()).unwrap());
        Self { port: bouncer.port(), slowness: 10, ..Self::new() }
    }

    fn url(&self) -> String {
        self.url_through(self.port)
    }

    fn url_through(&self, port: u16) -> String {
        format!("{}?sslmode=disable&schema={}", url(port), self.schema)
    }
}

#[async_trait]
impl kinstore_suite::Site for Site {
    async fn connect(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(PostgresBackend::open(&self.url(), &PostgresOptions::default()).await?))
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn slowness(&self) -> usize {
        self.slowness
    }
}

mod suite {
    kinstore_suite::tests!(crate::Site::new());
}

mod suite_behind_pgbouncer {
    kinstore_suite::tests!(crate::Site::behind_pgbouncer());
}
