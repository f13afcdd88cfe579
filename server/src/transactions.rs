//! The transactions that clients have open, by id, and the reads that are made in them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kinstore::database::{AnyTransaction, Database};
use kinstore::{AnyKey, Version};
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};
use tonic::Code;

use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::read_options::ConsistencyType;
use crate::proto::transaction_options::Mode;
use crate::service::Service;

const MOST_OPEN: usize = 1_000;
/// A transaction that is unused for this long is rolled back, as in Datastore.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// The most lookups that a transaction remembers.
const MOST_REMEMBERED: usize = 1_000;

type Table = Mutex<HashMap<Vec<u8>, Listed>>;

#[derive(Default)]
pub(crate) struct Transactions(Arc<Table>);

struct Listed {
    open: Arc<Open>,
    last_used: Instant,
    /// The task that takes it off the table once it is idle.
    timer: AbortHandle,
}

struct Open {
    partition: Partition,
    is_read_only: bool,
    /// Each read holds the read lock. It is `None` once the transaction has ended.
    transaction: Arc<RwLock<Option<AnyTransaction>>>,
    /// The keys and versions that it has read, which [`Reader::query`] checks if it has to begin
    /// again. It is `None` after a query, or after too many lookups.
    lookups: Mutex<Option<Lookups>>,
}

type Lookups = Vec<(AnyKey, Option<Version>)>;

impl Drop for Listed {
    fn drop(&mut self) {
        self.timer.abort();
    }
}

/// Whether options ask for a transaction that only reads.
pub(crate) fn is_read_only(options: Option<&proto::TransactionOptions>) -> Result<bool> {
    match options.and_then(|options| options.mode.as_ref()) {
        Some(Mode::ReadOnly(mode)) if mode.read_time.is_some() => Err(no_read_time()),
        mode => Ok(matches!(mode, Some(Mode::ReadOnly(_)))),
    }
}

impl Transactions {
    pub(crate) async fn begin(
        &self,
        db: &Database,
        partition: &Partition,
        options: Option<&proto::TransactionOptions>,
    ) -> Result<Vec<u8>> {
        let is_read_only = is_read_only(options)?;
        let mut id = vec![0; 16];
        getrandom::fill(&mut id).map_err(|error| Failure::new(Code::Unavailable, error))?;
        let transaction = Arc::new(RwLock::new(Some(db.begin().await?)));
        let open = Arc::new(Open {
            partition: partition.clone(),
            is_read_only,
            transaction,
            lookups: Mutex::new(Some(Vec::new())),
        });
        let mut table = self.0.lock();
        if table.len() >= MOST_OPEN {
            return Err(Failure::new(
                Code::ResourceExhausted,
                format_args!("at most {MOST_OPEN} transactions can be open"),
            ));
        }
        let timer =
            tokio::spawn(remove_when_idle(Arc::downgrade(&self.0), id.clone())).abort_handle();
        table.insert(id.clone(), Listed { open, last_used: Instant::now(), timer });
        Ok(id)
    }

    fn find(&self, partition: &Partition, id: &[u8]) -> Result<Arc<Open>> {
        let mut table = self.0.lock();
        let listed = table
            .get_mut(id)
            .filter(|listed| listed.open.partition == *partition)
            .ok_or_else(ended)?;
        listed.last_used = Instant::now();
        Ok(listed.open.clone())
    }

    /// Takes a transaction out, once its reads have finished, and says whether it is read-only.
    pub(crate) async fn take(
        &self,
        partition: &Partition,
        id: &[u8],
    ) -> Result<(AnyTransaction, bool)> {
        let open = self.find(partition, id)?;
        self.0.lock().remove(id);
        let transaction = open.transaction.write().await.take().ok_or_else(ended)?;
        Ok((transaction, open.is_read_only))
    }

    pub(crate) fn roll_back_all(&self) {
        self.0.lock().clear();
    }
}

async fn remove_when_idle(table: Weak<Table>, id: Vec<u8>) {
    while let Some(deadline) = remove_if_idle(&table, &id) {
        sleep_until(deadline).await;
    }
}

/// Returns when to look again, unless the transaction is gone.
fn remove_if_idle(table: &Weak<Table>, id: &[u8]) -> Option<Instant> {
    let table = table.upgrade()?;
    let mut table = table.lock();
    let deadline = table.get(id)?.last_used + IDLE_TIME;
    if deadline <= Instant::now() {
        table.remove(id);
        return None;
    }
    Some(deadline)
}

/// Where one request reads: the store, or a transaction.
pub(crate) struct Reader<'a> {
    service: &'a Service,
    open: Option<Arc<Open>>,
    /// The id of a transaction that the request has begun, until that is put in its reply.
    begun: Vec<u8>,
}

/// While this lasts, its transaction neither ends nor begins again.
pub(crate) struct Reading {
    pub(crate) db: Database,
    _guard: Option<OwnedRwLockReadGuard<Option<AnyTransaction>>>,
}

impl<'a> Reader<'a> {
    /// Every read is strongly consistent, even if less is asked.
    pub(crate) async fn new(
        service: &'a Service,
        partition: &Partition,
        options: Option<proto::ReadOptions>,
    ) -> Result<Self> {
        let mut reader = Self { service, open: None, begun: Vec::new() };
        let transactions = &service.transactions;
        match options.and_then(|options| options.consistency_type) {
            None | Some(ConsistencyType::ReadConsistency(_)) => {}
            Some(ConsistencyType::ReadTime(_)) => return Err(no_read_time()),
            Some(ConsistencyType::Transaction(id)) => {
                reader.open = Some(transactions.find(partition, &id)?)
            }
            Some(ConsistencyType::NewTransaction(options)) => {
                reader.begun =
                    transactions.begin(service.db.database(), partition, Some(&options)).await?;
                reader.open = Some(transactions.find(partition, &reader.begun)?);
            }
        }
        Ok(reader)
    }

    pub(crate) async fn start(&self) -> Result<Reading> {
        let Some(open) = &self.open else {
            return Ok(Reading { db: self.service.db.database().clone(), _guard: None });
        };
        let guard = open.transaction.clone().read_owned().await;
        let db = Database::clone(guard.as_ref().ok_or_else(ended)?);
        Ok(Reading { db, _guard: Some(guard) })
    }

    pub(crate) fn note_lookup(&self, key: &AnyKey, version: Option<Version>) {
        let Some(open) = &self.open else { return };
        let mut lookups = open.lookups.lock();
        match &mut *lookups {
            Some(remembered) if remembered.len() < MOST_REMEMBERED => {
                remembered.push((key.clone(), version))
            }
            _ => *lookups = None,
        }
    }

    /// Runs a query.
    ///
    /// If the query builds its own index, a transaction that began earlier cannot read that index,
    /// and is aborted. Few clients would retry, so the transaction is begun again here, provided
    /// that it has made only lookups and their results have not changed.
    pub(crate) async fn query<T>(
        &self,
        run: impl AsyncFnOnce(&Database) -> Result<T> + Copy,
    ) -> Result<T> {
        let reading = self.start().await?;
        let outcome = run(&reading.db).await;
        let Some(open) = &self.open else { return outcome };
        if !outcome.as_ref().is_err_and(|failure| failure.code == Code::Aborted) {
            *open.lookups.lock() = None;
            return outcome;
        }
        drop(reading);
        let mut transaction = open.transaction.write().await;
        let lookups = open.lookups.lock().take();
        let Some(lookups) = lookups else { return outcome };
        if transaction.is_none() {
            return outcome;
        }
        let fresh = self.service.db.database().begin().await?;
        for (key, version) in lookups {
            if fresh.get(&key).await?.map(|entity| entity.version) != version {
                return outcome;
            }
        }
        run(transaction.insert(fresh)).await
    }

    /// The id of the transaction that the request has begun, or nothing.
    pub(crate) fn finish(mut self) -> Vec<u8> {
        std::mem::take(&mut self.begun)
    }
}

impl Drop for Reader<'_> {
    /// The client of a request that fails never learns of the transaction that it began.
    fn drop(&mut self) {
        if !self.begun.is_empty() {
            self.service.transactions.0.lock().remove(&self.begun);
        }
    }
}

fn ended() -> Failure {
    Failure::invalid("the referenced transaction has expired or is no longer valid")
}

fn no_read_time() -> Failure {
    Failure::unimplemented("`read_time`, since it keeps no old versions")
}
