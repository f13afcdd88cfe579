//! The transactions that clients have open, by id.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use kinstore::database::{AnyTransaction, Database};
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};
use tonic::Code;

use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::transaction_options::Mode;
use crate::reads::Reads;

const MOST_OPEN: usize = 1_000;
/// A transaction that is unused for this long is rolled back, as in Datastore.
const IDLE_TIME: Duration = Duration::from_secs(60);
const MOST_ROLLED_BACK: usize = 10_000;

type Table = Mutex<HashMap<Vec<u8>, Listed>>;

#[derive(Default)]
pub(crate) struct Transactions {
    table: Arc<Table>,
    /// The ids of the last ones that have ended and stored nothing, oldest first.
    rolled_back: Mutex<VecDeque<Vec<u8>>>,
}

struct Listed {
    open: Arc<Open>,
    last_used: Instant,
    /// The task that takes it off the table once it is idle.
    timer: AbortHandle,
}

pub(crate) struct Open {
    partition: Partition,
    is_read_only: bool,
    /// Each read holds the read lock. It is `None` once the transaction has ended.
    pub(crate) transaction: Arc<RwLock<Option<AnyTransaction>>>,
    pub(crate) reads: Mutex<Reads>,
}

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
            reads: Mutex::default(),
        });
        let mut table = self.table.lock();
        if table.len() >= MOST_OPEN {
            return Err(Failure::new(
                Code::ResourceExhausted,
                format_args!("at most {MOST_OPEN} transactions can be open"),
            ));
        }
        let timer =
            tokio::spawn(remove_when_idle(Arc::downgrade(&self.table), id.clone())).abort_handle();
        table.insert(id.clone(), Listed { open, last_used: Instant::now(), timer });
        Ok(id)
    }

    pub(crate) fn find(&self, partition: &Partition, id: &[u8]) -> Result<Arc<Open>> {
        let mut table = self.table.lock();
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
        self.remove(id);
        let transaction = open.transaction.write().await.take().ok_or_else(ended)?;
        Ok((transaction, open.is_read_only))
    }

    /// It succeeds only if the transaction is known to have stored nothing, since Go's client takes
    /// that as leave to run it again. Clients also roll back after a commit has failed.
    pub(crate) async fn roll_back(&self, partition: &Partition, id: Vec<u8>) -> Result<()> {
        if self.take(partition, &id).await.is_ok() {
            self.note_rolled_back(id);
        } else if !self.rolled_back.lock().contains(&id) {
            return Err(Failure::invalid(
                "the referenced transaction has expired, or its commit may have been applied",
            ));
        }
        Ok(())
    }

    /// Notes that a transaction has ended, and stored nothing.
    pub(crate) fn note_rolled_back(&self, id: Vec<u8>) {
        let mut rolled_back = self.rolled_back.lock();
        if rolled_back.len() == MOST_ROLLED_BACK {
            rolled_back.pop_front();
        }
        rolled_back.push_back(id);
    }

    /// Takes a transaction off the table. Unless it is kept, it ends when its reads have finished.
    pub(crate) fn remove(&self, id: &[u8]) {
        self.table.lock().remove(id);
    }

    pub(crate) fn roll_back_all(&self) {
        self.table.lock().clear();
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

pub(crate) fn ended() -> Failure {
    Failure::invalid("the referenced transaction has expired or is no longer valid")
}

pub(crate) fn no_read_time() -> Failure {
    Failure::unimplemented("`read_time`, since it keeps no old versions")
}
