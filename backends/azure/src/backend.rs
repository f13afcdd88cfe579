//! Opening an Azure store, and its implementation of core's [`Backend`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kinstore_azure_tables::Client;
use kinstore_core::backend::{
    Attempt, Backend, Capabilities, Catalogue, Deadline, Listener, Mutation, Rows, Scan, Stored,
    Topic, View,
};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};

use crate::attempt::AzureAttempt;
use crate::catalogue::no_store;
use crate::entity::Undecided;
use crate::root::{Layout, MAX_SHARDS};
use crate::rules::Rule;
use crate::store::{Store, timed_out};
use crate::table::{AzureTable, client_error, is_missing_table};

/// How an Azure store is opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AzureOptions {
    /// The account. By default it is that of `AZURE_STORAGE_CONNECTION_STRING`.
    pub client: Option<Client>,
    /// Whether a store that does not exist is created, as it is by default.
    pub create: bool,
    /// Over how many partitions, from 1 to 64, a new store spreads each kind's indexes.
    pub shards: u8,
    /// For a new store: how long a process answers queries by the catalogue that it has, before it
    /// reads that again. Dropping an index waits this out. It is 15 seconds by default.
    pub lease: Duration,
    /// How long opening may take, and each request of long work such as a vacuum: 30 seconds by
    /// default.
    pub deadline: Duration,
}

impl Default for AzureOptions {
    fn default() -> Self {
        Self {
            client: None,
            create: true,
            shards: 1,
            lease: Duration::from_secs(15),
            deadline: Duration::from_secs(30),
        }
    }
}

/// A store in one Azure table, which any number of processes may share.
pub struct AzureBackend {
    pub(crate) table: String,
    pub(crate) store: Store,
}

impl AzureBackend {
    /// Opens the store in a table. One that holds anything else is refused and left untouched.
    pub async fn open(table: &str, options: &AzureOptions) -> Result<Self> {
        // No error quotes the name until it is checked, in case it is a connection string.
        if !table.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            let message = "`azure:` is followed by a table's name, of letters and digits; credentials come \
                           from AZURE_STORAGE_CONNECTION_STRING";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let connected = tokio::time::timeout(options.deadline, connect(table, options)).await;
        let store = connected
            .unwrap_or_else(|_| Err(timed_out()))
            .map_err(|error| error.within(format_args!("cannot open azure:{table}")))?;
        Ok(Self { table: table.to_owned(), store })
    }
}

async fn connect(table: &str, options: &AzureOptions) -> Result<Store> {
    if !(1..=MAX_SHARDS).contains(&options.shards) {
        return Err(Error::new(
            ErrorKind::Invalid,
            format!("a store has from 1 to {MAX_SHARDS} shards"),
        ));
    }
    let client = match &options.client {
        Some(client) => client.clone(),
        None => Client::from_env().map_err(client_error)?,
    };
    if client.is_cosmos_db() {
        let message = "Cosmos DB does not return rows in order, so it cannot hold indexes; use a storage account";
        return Err(Error::new(ErrorKind::Incompatible, message));
    }
    let open = async || {
        let seed = getrandom::u64()
            .map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))?;
        let store = Store::new(AzureTable::new(&client, table)?, seed, options.deadline);
        let layout = options.create.then_some(Layout::new(options.shards, options.lease));
        store.open(layout).await
    };
    // Creating a table takes a right that a table's own SAS lacks, so it is tried only when needed.
    match open().await {
        Err(error) if is_missing_table(&error) && options.create => {
            client.create_table_if_missing(table).await.map_err(client_error)?;
            open().await
        }
        Err(error) if is_missing_table(&error) => Err(no_store()),
        opened => opened,
    }
}

impl fmt::Debug for AzureBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "azure:{}", self.table)
    }
}

#[async_trait]
impl Backend for AzureBackend {
    fn capabilities(&self) -> Capabilities {
        let lease = self.store.layout.lease();
        let mut capabilities = Capabilities::default();
        capabilities.is_shared = true;
        // With a margin, since no two clocks run at quite the same rate.
        capabilities.lease = lease.saturating_add(lease / 8);
        capabilities.has_exact_entries = !Rule::CheckRows.holds();
        capabilities.stores_both_directions = true;
        capabilities.partitions_by_group = true;
        capabilities.read_ahead = 64;
        capabilities
    }

    fn catalogue(&self) -> Result<Arc<Catalogue>> {
        Ok(self.store.catalogue())
    }

    async fn latest_catalogue(&self) -> Result<Arc<Catalogue>> {
        self.store.reload_catalogue().await
    }

    async fn replace_catalogue(&self, next: Catalogue) -> Result<()> {
        self.store.replace_catalogue(&next).await
    }

    async fn begin_build(&self, kind: &str) -> Result<()> {
        self.store.raise_fences(kind).await
    }

    async fn get(&self, key: &AnyKey) -> Result<Option<Stored>> {
        self.store.renew_lease().await?;
        let mut entities = self.store.entities(std::slice::from_ref(key), usize::MAX).await?;
        Ok(entities.pop().flatten())
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        self.store.renew_lease().await?;
        Ok(Arc::new(self.store.clone()))
    }

    async fn write(
        &self,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Result<Option<Stored>>> {
        let outcomes = self.store.until(deadline.end()).write(&mutations).await;
        self.store.listeners.wake_for(mutations.iter().map(Mutation::key));
        outcomes
    }

    async fn begin(&self, contended: &[AnyKey]) -> Result<Arc<dyn Attempt>> {
        Ok(Arc::new(AzureAttempt::begin(&self.store, contended).await?))
    }

    fn listen(&self, topic: Topic) -> Listener {
        self.store.listeners.add(topic)
    }

    async fn digest(&self) -> Result<Option<[u8; 32]>> {
        self.store.digest().await.map(Some)
    }

    async fn vacuum(&self) -> Result<u64> {
        self.store.vacuum().await
    }

    async fn close(&self) -> Result<()> {
        self.store.close().await;
        self.store.listeners.wake_all();
        Ok(())
    }
}

/// A view that is not a snapshot: each request reads the store as it is then.
#[async_trait]
impl View for Store {
    fn catalogue(&self) -> Arc<Catalogue> {
        // This is the inherent method.
        Store::catalogue(self)
    }

    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>> {
        self.entities(keys, enough_bytes).await
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        self.scan_index(scan, Undecided::Ignore).await
    }
}
