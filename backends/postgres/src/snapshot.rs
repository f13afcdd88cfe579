//! Views that make several reads of one snapshot, in a read-only transaction.
//!
//! A caller decides how long it keeps such a view. So they have a pool of their own, and cannot
//! starve gets, writes or transactions. Nor can idle ones starve other snapshots. A call that is
//! waiting for a connection *detaches* that of an idle snapshot from the pool, which makes another.
//! A long snapshot that is never idle detaches its own. Only once too many are detached does a call
//! end the snapshot that has been idle longest. A snapshot locks no row.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use kinstore_core::backend::{Catalogue, Rows, Scan};
use kinstore_core::manifest::Direction;
use kinstore_core::{AnyKey, Error, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use crate::connection::{Connection, Connector, Pool, Pooled};
use crate::failure::{damaged, from_driver, is_transient, retry};
use crate::get::{EntitiesRequest, Stamped};
use crate::request::Request;
use crate::rows::EPOCH;
use crate::scan::PageRequest;
use crate::statements::literal;
use crate::store::{Edition, Store};
use crate::view::Reader;

/// How long a call waits for a connection before it detaches a snapshot, which must have been idle
/// as long.
const DETACH_AFTER: Duration = Duration::from_millis(50);
/// A snapshot that has lasted this long is detached at its next read, if a call is waiting.
const LONG_SNAPSHOT: Duration = Duration::from_millis(500);
/// How long a snapshot must have been idle to be ended.
const END_AFTER: Duration = Duration::from_secs(2);
/// How many snapshots may be detached, for each connection of the pool.
const DETACHED_PER_CONNECTION: usize = 2;
/// A connection whose rollback takes longer is closed.
const ROLLBACK_TIME: Duration = Duration::from_secs(1);
/// The server ends a snapshot that is idle for this long, since it keeps dead rows from being
/// vacuumed.
const IDLE_LIMIT: &str = "10min";

pub(crate) struct Snapshots {
    pool: Pool,
    room_to_detach: Arc<Semaphore>,
    open: Mutex<Vec<Weak<Slot>>>,
}

/// A snapshot's transaction, until that is ended. It is locked during each read.
type Slot = tokio::sync::Mutex<Option<Transaction>>;

/// A connection that is in a transaction.
struct Transaction {
    pooled: Option<Pooled>,
    /// In place of `pooled`, a connection that has left the pool. It is closed when this is
    /// dropped.
    detached: Option<(Connection, OwnedSemaphorePermit)>,
    began: Instant,
    last_used: Instant,
}

impl Drop for Transaction {
    /// Rolls back in the background, and only then lets the pool have the connection.
    fn drop(&mut self) {
        let Some(connection) = self.pooled.take() else { return };
        let mut unfinished = Unfinished { connection, has_ended: false };
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && unfinished.connection.is_idle()
        {
            runtime.spawn(async move {
                let outcome =
                    timeout(ROLLBACK_TIME, unfinished.connection.script("ROLLBACK")).await;
                unfinished.has_ended = matches!(outcome, Ok(Ok(_)));
                drop(unfinished);
            });
        }
    }
}

/// Closes a connection whose transaction has not been ended, so that the pool never hands it out.
struct Unfinished {
    connection: Pooled,
    has_ended: bool,
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if !self.has_ended {
            self.connection.abort();
        }
    }
}

impl Snapshots {
    pub(crate) fn new(connector: Connector, connections: usize) -> Result<Self> {
        let room_to_detach = Arc::new(Semaphore::new(connections * DETACHED_PER_CONNECTION));
        Ok(Self {
            pool: Pool::new(connector, connections)?,
            room_to_detach,
            open: Mutex::default(),
        })
    }

    async fn connection(&self) -> Result<Pooled> {
        let mut waiting = pin!(self.pool.get());
        loop {
            match timeout(DETACH_AFTER, &mut waiting).await {
                Ok(connection) => return connection,
                Err(_) if self.pool.has_waiters() => self.make_room(),
                Err(_) => {}
            }
        }
    }

    /// Detaches the snapshot that has been idle longest or, if too many are detached, ends it.
    fn make_room(&self) {
        let permit = self.room_to_detach.clone().try_acquire_owned().ok();
        let slots = self.open_slots();
        let unlocked = slots.iter().filter_map(|slot| slot.try_lock().ok());
        let idle = unlocked.filter_map(|slot| {
            let transaction = slot.as_ref()?;
            let is_candidate = permit.is_none() || transaction.pooled.is_some();
            is_candidate.then_some((transaction.last_used.elapsed(), slot))
        });
        let Some((idle_time, mut slot)) = idle.max_by_key(|(idle_time, _)| *idle_time) else {
            return;
        };
        match (permit, &mut *slot) {
            (Some(permit), Some(transaction)) if idle_time >= DETACH_AFTER => {
                transaction.detach(permit);
            }
            (None, _) if idle_time >= END_AFTER => *slot = None,
            _ => {}
        }
    }

    /// A call that waits cannot detach a snapshot that is always being read.
    fn give_way_if_long(&self, transaction: &mut Transaction) {
        if transaction.began.elapsed() >= LONG_SNAPSHOT
            && self.pool.has_waiters()
            && let Ok(permit) = self.room_to_detach.clone().try_acquire_owned()
        {
            transaction.detach(permit);
        }
    }

    fn open_slots(&self) -> Vec<Arc<Slot>> {
        self.open.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn add(&self, transaction: Transaction) -> Arc<Slot> {
        let slot = Arc::new(Slot::new(Some(transaction)));
        let mut open = self.open.lock();
        open.retain(|slot| slot.strong_count() > 0);
        open.push(Arc::downgrade(&slot));
        slot
    }

    /// Ends every snapshot. One that is being read ends with its next read, or when it is dropped.
    pub(crate) fn close(&self) {
        self.pool.close();
        for slot in self.open_slots() {
            end_unless_in_use(&slot);
        }
    }
}

fn end_unless_in_use(slot: &Slot) {
    if let Ok(mut transaction) = slot.try_lock() {
        *transaction = None;
    }
}

#[derive(Clone)]
pub(crate) struct Snapshot {
    store: Arc<Store>,
    /// The catalogue that the snapshot has.
    edition: Arc<Edition>,
    slot: Arc<Slot>,
}

impl Snapshot {
    pub(crate) async fn take(store: &Arc<Store>) -> Result<Self> {
        let pool = &store.snapshots.pool;
        let store = store.clone();
        pool.run(async move { retry(&store.deadline(), || Self::try_take(&store)).await }).await
    }

    async fn try_take(store: &Arc<Store>) -> Result<Self> {
        let pooled = Some(store.snapshots.connection().await?);
        let now = Instant::now();
        let mut transaction = Transaction { pooled, detached: None, began: now, last_used: now };
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
            SET LOCAL idle_in_transaction_session_timeout = '{IDLE_LIMIT}';
            SELECT stamp FROM {}.kinstore WHERE key = {}",
            store.schema,
            literal(EPOCH)
        );
        let stamp = transaction.connection()?.script(&begin).await.map_err(from_driver)?;
        let stamp: Option<i64> = stamp.and_then(|stamp| stamp.parse().ok());
        let stamp = stamp.ok_or_else(|| damaged("the catalogue"))?;

        let mut edition = store.edition();
        if edition.stamp != stamp {
            edition = store.reload(&edition).await?;
        }
        // The catalogue may have changed again since the snapshot was taken.
        if edition.stamp != stamp {
            edition = Edition::read(transaction.connection()?).await?;
        }
        Ok(Self { store: store.clone(), edition, slot: store.snapshots.add(transaction) })
    }

    async fn read<R: Request>(&self, request: R) -> Result<R::Found> {
        let snapshot = self.clone();
        let work = async move {
            let mut transaction = snapshot.lock().await?;
            snapshot.store.snapshots.give_way_if_long(&mut transaction);
            let read = request.read(transaction.connection()?).await;
            Ok(transaction.finish_read(read)?.found)
        };
        self.store.snapshots.pool.run(work).await
    }

    /// The connection, once no other read is using it.
    async fn lock(&self) -> Result<tokio::sync::MappedMutexGuard<'_, Transaction>> {
        let mut slot = self.slot.lock().await;
        if let Err(closed) = self.store.check_open() {
            *slot = None;
            return Err(closed);
        }
        tokio::sync::MutexGuard::try_map(slot, Option::as_mut).map_err(|_| ended())
    }
}

impl Transaction {
    /// Takes its connection out of the pool, unless it has left already.
    fn detach(&mut self, permit: OwnedSemaphorePermit) {
        if let Some(pooled) = self.pooled.take() {
            self.detached = Some((Pooled::take(pooled), permit));
        }
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        let detached = self.detached.as_mut().map(|(connection, _)| connection);
        self.pooled.as_deref_mut().or(detached).ok_or_else(ended)
    }

    /// Notes the end of a read. No other connection has this snapshot, so a failure cannot be
    /// retried.
    fn finish_read<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.last_used = Instant::now();
        outcome.map_err(|error| {
            if !is_transient(&error) {
                return error;
            }
            Error::view_lost("the snapshot that this reads has been lost; start again")
                .with_source(error)
        })
    }
}

fn ended() -> Error {
    Error::view_lost(
        "the snapshot that this reads was idle, and another query needed its connection; read without \
         long pauses, read by pages, or allow more connections",
    )
}

#[async_trait]
impl Reader for Snapshot {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.edition.catalogue.clone()
    }

    async fn entities(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stamped>>> {
        self.read(EntitiesRequest::new(&self.edition, keys, enough_bytes)).await
    }

    async fn page(&self, scan: &Scan<'_>, from: Direction) -> Result<Rows> {
        let page = self.read(PageRequest::new(self.edition.clone(), scan, from)).await?;
        Ok(page.to_rows(scan))
    }

    fn release(&self) {
        end_unless_in_use(&self.slot);
    }
}
