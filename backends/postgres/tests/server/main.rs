//! The backend on a real PostgreSQL server, directly and behind PgBouncer.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod chaos;
mod faults;
mod formats;
mod listening;
mod opening;
mod plans;
mod round_trips;
mod snapshots;
mod tls;
mod transactions;
mod upkeep;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use kinstore::prelude::*;
use kinstore::{ErrorKind, Manifest, Options, Result};
use kinstore_core::backend::Backend;
use kinstore_postgres::{PostgresBackend, PostgresOptions};
use kinstore_postgres_testkit::{Bouncer, Proxy, Server, fresh_schema, url};

#[derive(Model)]
struct Book;

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(parent = Book)]
struct Note {
    rank: i64,
    #[model(indexed = false)]
    text: String,
}

fn note(rank: i64) -> Note {
    Note { rank, text: String::new() }
}

fn note_key(id: i64) -> Key<Note> {
    Book::key(1).child(id)
}

fn ranks(notes: &[Entity<Note>]) -> Vec<i64> {
    notes.iter().map(|note| note.rank).collect()
}

/// The notes of the first book, highest first.
fn highest() -> Query<Note> {
    Note::query().ancestor(&Book::key(1)).order(Note::RANK.desc())
}

fn manifest() -> Manifest {
    let indexes =
        "indexes: [{kind: Note, ancestor: yes, properties: [{name: rank, direction: desc}]}]";
    Manifest::from_yaml(indexes).model::<Note>()
}

/// Asserts that the call failed in this way, with these words in its message.
#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.err().expect("it should have failed");
    let shown = format!("{error:?}");
    assert!(error.kind() == kind && shown.contains(words), "{shown}");
    assert!(!shown.contains(kinstore_postgres_testkit::PASSWORD), "{shown}");
}

async fn assert_clean(db: &Datastore) {
    let report = db.verify().await.unwrap();
    assert!(report.is_clean(), "{report:?}");
}

/// Drops every composite index, as a tool does that has no use for any.
async fn drop_indexes(url: &str) {
    let tool = kinstore::open(url, Manifest::of_store()).await.unwrap();
    let unused = tool.plan_indexes(&[]).await.unwrap().unused;
    assert!(!unused.is_empty());
    tool.drop_indexes(&unused).await.unwrap();
}

/// Whether a request has these bytes.
fn has(request: &[u8], text: &str) -> bool {
    request.windows(text.len()).any(|window| window == text.as_bytes())
}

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

    async fn open(&self) -> Datastore {
        kinstore::open(self.url(), manifest()).await.unwrap()
    }

    /// The store, through a proxy of its own.
    async fn open_through_proxy(&self, options: Options) -> (Datastore, Proxy) {
        let proxy = Proxy::start(self.port).unwrap();
        let db = options.open(self.url_through(proxy.port()), manifest()).await.unwrap();
        (db, proxy)
    }

    /// Runs SQL in its schema.
    fn sql(&self, sql: &str) -> String {
        server().sql(&format!("SET search_path = {}; {sql}", self.schema)).unwrap()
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
