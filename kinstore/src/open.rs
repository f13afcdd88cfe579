//! From a URL to an open store.

use std::sync::Arc;
use std::time::Duration;

use kinstore_core::backend::Backend;
use kinstore_core::{
    Clock, Datastore, Error, ErrorKind, Manifest, Progress, Result, Settings, Watcher,
};
use kinstore_local::{LocalBackend, LocalOptions};

/// Opens the store at a URL, creating it if need be, and returns once its indexes are built.
///
/// | URL | Store | Feature |
/// |---|---|---|
/// | `memory:` | a new, empty one that lasts while it is open | |
/// | `redb:FILE` | one redb file | |
/// | `rocksdb:DIR` | a RocksDB folder | `rocksdb` |
/// | `postgres://USER@HOST/DATABASE` | a schema of a PostgreSQL database, with libpq's parameters | `postgres` |
/// | `azure:TABLE` | a table in the account of `AZURE_STORAGE_CONNECTION_STRING` | `azure` |
///
/// For a local store, what follows the colon is a path as it stands: nothing in it is decoded.
/// [`Options`] opens a store with other settings than the defaults.
pub async fn open(url: impl AsRef<str>, manifest: Manifest) -> Result<Datastore> {
    Options::new().open(url, manifest).await
}

/// Opens a store with other settings than the defaults.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    settings: Settings,
    local: LocalOptions,
    transaction_deadline: Option<Duration>,
    #[cfg(feature = "azure")]
    azure: kinstore_azure::AzureOptions,
    #[cfg(feature = "postgres")]
    postgres: kinstore_postgres::PostgresOptions,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a store that does not exist is created, as by default, or is
    /// [`NotFound`](ErrorKind::NotFound).
    pub fn create(mut self, create: bool) -> Self {
        self.local.create = create;
        #[cfg(feature = "azure")]
        {
            self.azure.create = create;
        }
        #[cfg(feature = "postgres")]
        {
            self.postgres.create = create;
        }
        self
    }

    /// The memory for all the caches of a local store: 256 MiB by default.
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.local.cache_bytes = bytes;
        self
    }

    /// Whether a redb file is read whole and checked on opening, as by default. Turn it off to
    /// rescue what is left of a damaged one.
    pub fn check_file(mut self, check: bool) -> Self {
        self.local.check_file = check;
        self
    }

    /// The account of an Azure store, in place of `AZURE_STORAGE_CONNECTION_STRING`.
    #[cfg(feature = "azure")]
    pub fn azure_client(mut self, client: crate::azure_tables::Client) -> Self {
        self.azure.client = Some(client);
        self
    }

    /// Over how many partitions, from 1 to 64, a new Azure store spreads each kind's indexes. One
    /// is the default. A store keeps the number that it was created with.
    #[cfg(feature = "azure")]
    pub fn azure_shards(mut self, shards: u8) -> Self {
        self.azure.shards = shards;
        self
    }

    /// The schema of a PostgreSQL store, unless its URL has `?schema=`: `kinstore` by default.
    #[cfg(feature = "postgres")]
    pub fn postgres_schema(mut self, schema: impl Into<String>) -> Self {
        self.postgres.schema = schema.into();
        self
    }

    /// The most connections that a PostgreSQL store has for gets, writes and transactions: 8 by
    /// default. Streams, and queries that make several reads, have as many again, and more while
    /// some of them are idle.
    #[cfg(feature = "postgres")]
    pub fn postgres_connections(mut self, connections: usize) -> Self {
        self.postgres.connections = connections;
        self
    }

    /// The server and the account of a PostgreSQL store, whose URL is then just `postgres://`.
    #[cfg(feature = "postgres")]
    pub fn postgres_config(mut self, config: crate::postgres::tokio_postgres::Config) -> Self {
        self.postgres.config = Some(config);
        self
    }

    /// Requires TLS of a PostgreSQL server, with this configuration in place of the URL's `ssl`
    /// parameters.
    #[cfg(feature = "postgres")]
    pub fn postgres_tls(mut self, tls: crate::postgres::rustls::ClientConfig) -> Self {
        self.postgres.tls = Some(tls);
        self
    }

    /// The clock that gives `auto_now`, `auto_now_add` and `expires` their time.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.settings.clock = clock;
        self
    }

    /// Whether an index that a query lacks is built and recorded in `index.yaml`. If not, the query
    /// is refused. By default this is on only with `KINSTORE_DEV=1`.
    pub fn development(mut self, development: bool) -> Self {
        self.settings.development = development;
        self
    }

    /// How long any one operation may take, retries included: 30 seconds by default. One on over a
    /// thousand entities has that long for each batch of them, and so has a stream.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = deadline;
        #[cfg(feature = "azure")]
        {
            self.azure.deadline = deadline;
        }
        #[cfg(feature = "postgres")]
        {
            self.postgres.deadline = deadline;
        }
        self
    }

    /// How long a transaction may take, retries included. By default it is the
    /// [`deadline`](Self::deadline).
    pub fn transaction_deadline(mut self, deadline: Duration) -> Self {
        self.transaction_deadline = Some(deadline);
        self
    }

    /// How long a query takes before it logs a warning: half a second by default.
    pub fn slow_query(mut self, time: Duration) -> Self {
        self.settings.slow_query = time;
        self
    }

    /// How often a watch or a subscription looks for writes that it may not have heard of, as on
    /// Azure or behind PgBouncer: every second by default.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval = interval;
        self
    }

    /// Whether `open` returns without waiting for new indexes. The program then runs
    /// [`Datastore::build_indexes`] beside its other work, and until that ends a query that needs
    /// one of them is [`Unavailable`](ErrorKind::Unavailable).
    pub fn defer_builds(mut self, defer: bool) -> Self {
        self.settings.defer_builds = defer;
        self
    }

    /// Whether expired entities, and the stray rows of an Azure store, are removed in the
    /// background, as they are by default. If not, call [`Datastore::sweep`] and
    /// [`Datastore::vacuum`] now and then.
    pub fn background_cleanup(mut self, cleanup: bool) -> Self {
        self.settings.background_cleanup = cleanup;
        self
    }

    /// Calls a function after each batch of long work, such as building an index, in `open` or
    /// later.
    pub fn on_progress(mut self, callback: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.settings.watcher = Watcher::new(callback);
        self
    }

    /// Opens the store at a URL, as [`open`] does, with these settings.
    pub async fn open(mut self, url: impl AsRef<str>, manifest: Manifest) -> Result<Datastore> {
        self.settings.transaction_deadline =
            self.transaction_deadline.unwrap_or(self.settings.deadline);
        let backend = self.backend(url.as_ref()).await?;
        Datastore::open(backend, manifest, self.settings).await
    }

    /// Copies a store, with its catalogue and its entities' versions, to a new one at a URL, and
    /// returns how many entities it has. See [`Datastore::copy_to`].
    pub async fn copy(self, from: &Datastore, url: impl AsRef<str>) -> Result<u64> {
        let target = self.backend(url.as_ref()).await?;
        let copied = from.copy_to(&*target).await;
        let closed = target.close().await;
        // The copy's failure says more than that of closing after it.
        let count = copied?;
        closed.map(|()| count)
    }

    async fn backend(&self, url: &str) -> Result<Arc<dyn Backend>> {
        let invalid = |message: &str| Err(Error::new(ErrorKind::Invalid, message));
        let (scheme, place) = url.split_once(':').unwrap_or_default();
        match (scheme.to_ascii_lowercase().as_str(), place) {
            ("memory", "") => Ok(Arc::new(LocalBackend::memory(&self.local)?)),
            ("redb" | "rocksdb", path) if path.starts_with("//") && !path.starts_with("///") => {
                invalid("a store's URL has no `//` before its path: write `redb:./data.redb`")
            }
            ("redb", file) if !file.is_empty() => {
                Ok(Arc::new(LocalBackend::redb(file, &self.local).await?))
            }
            #[cfg(feature = "rocksdb")]
            ("rocksdb", folder) if !folder.is_empty() => {
                Ok(Arc::new(LocalBackend::rocksdb(folder, &self.local).await?))
            }
            #[cfg(not(feature = "rocksdb"))]
            ("rocksdb", _) => {
                invalid("this program was built without RocksDB; turn on the feature `rocksdb`")
            }
            #[cfg(feature = "azure")]
            ("azure", table) => {
                Ok(Arc::new(kinstore_azure::AzureBackend::open(table, &self.azure).await?))
            }
            #[cfg(not(feature = "azure"))]
            ("azure", _) => {
                invalid("this program was built without Azure; turn on the feature `azure`")
            }
            #[cfg(feature = "postgres")]
            ("postgres" | "postgresql", _) => {
                Ok(Arc::new(kinstore_postgres::PostgresBackend::open(url, &self.postgres).await?))
            }
            #[cfg(not(feature = "postgres"))]
            ("postgres" | "postgresql", _) => {
                invalid("this program was built without PostgreSQL; turn on the feature `postgres`")
            }
            // The URL is not repeated, in case it is a connection string with a key in it.
            _ => invalid(
                "a store's URL is `memory:`, `redb:FILE`, `rocksdb:DIR`, `postgres://USER@HOST/DATABASE` or `azure:TABLE`",
            ),
        }
    }
}
