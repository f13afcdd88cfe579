//! Opening and closing a PostgreSQL store, and its implementation of core's [`Backend`].

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use kinstore_core::backend::{
    Attempt, Backend, Capabilities, Catalogue, Counter, Deadline, Listener, Mutation, Stored,
    Topic, View,
};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use tokio::time::timeout;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::attempt::Optimistic;
use crate::commit::Commit;
use crate::connection::{Connector, Pool};
use crate::failure::{by_deadline, retry};
use crate::schema;
use crate::send::Outcome;
use crate::snapshot::{Snapshot, Snapshots};
use crate::store::{Edition, Store};
use crate::url::Parameters;
use crate::view::{ReaderView, SingleRead};

const MOST_CONNECTIONS: usize = 10_000;
/// How long a close spends on tidying up, which `vacuum` would otherwise do.
const TIDYING_TIME: Duration = Duration::from_secs(1);

/// How a PostgreSQL store is opened.
#[derive(Clone)]
#[non_exhaustive]
pub struct PostgresOptions {
    /// The schema that holds the store, unless the URL names one: `kinstore` by default.
    pub schema: String,
    /// Whether a store that does not exist is created, as it is by default.
    pub create: bool,
    /// The most connections for gets, writes and transactions: 8 by default. Queries that read a
    /// snapshot several times, and streams, have as many again, and more while some of them are
    /// idle.
    pub connections: usize,
    /// How long opening may take, and each statement of long work: 30 seconds by default.
    pub deadline: Duration,
    /// The server and the account, in place of the URL's and the environment's.
    pub config: Option<tokio_postgres::Config>,
    /// Which certificates to trust and to present, in place of the URL's. With this, TLS is
    /// required.
    pub tls: Option<rustls::ClientConfig>,
}

impl Default for PostgresOptions {
    fn default() -> Self {
        Self {
            schema: "kinstore".to_owned(),
            create: true,
            connections: 8,
            deadline: Duration::from_secs(30),
            config: None,
            tls: None,
        }
    }
}

/// Leaves out the configurations, which hold secrets.
impl fmt::Debug for PostgresOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresOptions")
            .field("schema", &self.schema)
            .field("create", &self.create)
            .field("connections", &self.connections)
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}

/// A store in one schema of a PostgreSQL database, which any number of processes may share.
/// It must be used within a Tokio runtime.
pub struct PostgresBackend {
    store: Arc<Store>,
}

impl PostgresBackend {
    /// Opens the store at a `postgres://` URL. A schema that holds anything else is refused and
    /// left untouched.
    pub async fn open(url: &str, options: &PostgresOptions) -> Result<Self> {
        // No error quotes the URL, since a mistake in it can put a password in any of its parts.
        let store = Box::pin(open_store(url, options)).await;
        let store = store.map_err(|error| error.within("cannot open the PostgreSQL store"))?;
        Ok(Self { store: Arc::new(store) })
    }
}

async fn open_store(url: &str, options: &PostgresOptions) -> Result<Store> {
    if !(1..=MOST_CONNECTIONS).contains(&options.connections) {
        let message = format!("a store has from 1 to {MOST_CONNECTIONS} connections");
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    let mut parameters = Parameters::parse(url)?;
    let name = parameters.take("schema").unwrap_or_else(|| options.schema.clone());
    let schema = schema::quote(&name)?.into();
    let (config, tls) = parameters.configure(options, |variable| std::env::var(variable).ok())?;
    let requests = Counter::new("kinstore_requests_total", &[("backend", "postgres")]);
    let connector = Connector { config, tls: MakeRustlsConnect::new(tls), schema, requests };
    let pool = Pool::new(connector.clone(), options.connections)?;

    // The first connection is tried only once, so that a wrong address fails at once.
    let deadline = Deadline::after(options.deadline);
    drop(by_deadline(&deadline, pin!(pool.get())).await?);
    let find = || async {
        let mut connection = pool.get().await?;
        schema::find_or_create(&mut connection, &name, options.create).await?;
        Edition::read(&mut connection).await
    };
    let edition = retry(&deadline, find).await?;
    let snapshots = Snapshots::new(connector.clone(), options.connections)?;
    Ok(Store::new(&connector, pool, snapshots, edition, options.deadline))
}

impl fmt::Debug for PostgresBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "postgres schema {}", self.store.schema)
    }
}

#[async_trait]
impl Backend for PostgresBackend {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        // There is no lease: every read and every commit checks the catalogue.
        capabilities.is_shared = true;
        capabilities.read_ahead = 64;
        capabilities
    }

    fn catalogue(&self) -> Result<Arc<Catalogue>> {
        self.store.check_open()?;
        Ok(self.store.edition().catalogue.clone())
    }

    async fn latest_catalogue(&self) -> Result<Arc<Catalogue>> {
        self.store.refresh_catalogue().await?;
        self.catalogue()
    }

    async fn replace_catalogue(&self, next: Catalogue) -> Result<()> {
        let store = &self.store;
        let _writing = store.writing.read().await;
        store.check_open()?;
        let conflict = || Error::new(ErrorKind::Conflict, "the catalogue has changed");
        let replaced = store.edition();
        if next.epoch() != replaced.catalogue.epoch() + 1 {
            return Err(conflict());
        }
        let deadline = store.deadline();
        let outcome = store.commit(Commit::of_catalogue(replaced.stamp, &next)?, &deadline).await?;
        let latest = store.reload(&replaced).await?;
        if !matches!(outcome, Outcome::Done(_)) {
            return Err(conflict());
        }
        let indexes = replaced.catalogue.indexes().map(|(_, index)| index);
        for index in Vec::from_iter(indexes.filter(|index| latest.kind_id(index.id).is_none())) {
            if let Err(error) = store.delete_index(index.id).await {
                tracing::warn!(%error, "a dropped index keeps its rows until the next vacuum");
            }
        }
        Ok(())
    }

    async fn get(&self, key: &AnyKey) -> Result<Option<Stored>> {
        Ok(self.store.get(Some(key)).await?.map(|found| found.stored))
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        self.store.check_open()?;
        Ok(Arc::new(ReaderView(Snapshot::take(&self.store).await?)))
    }

    fn quick_view(&self) -> Option<Arc<dyn View>> {
        Some(Arc::new(ReaderView(SingleRead::new(self.store.clone()))))
    }

    async fn write(
        &self,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Result<Option<Stored>>> {
        self.store.write(mutations, deadline).await
    }

    async fn begin(&self, contended: &[AnyKey]) -> Result<Arc<dyn Attempt>> {
        Ok(Arc::new(ReaderView(Optimistic::begin(&self.store, contended).await?)))
    }

    fn listen(&self, topic: Topic) -> Listener {
        self.store.listening.add(topic)
    }

    async fn vacuum(&self) -> Result<u64> {
        self.store.check_open()?;
        self.store.vacuum().await
    }

    async fn close(&self) -> Result<()> {
        let store = &self.store;
        store.is_closed.store(true, Ordering::Relaxed);
        let _no_writes = store.writing.write().await;
        store.snapshots.close();
        store.listening.close();
        timeout(TIDYING_TIME, store.delete_spent_receipts()).await.ok();
        store.pool.close();
        Ok(())
    }
}
