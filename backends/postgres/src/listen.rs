//! Hearing of other processes' commits, with `LISTEN` and `NOTIFY`.
//!
//! The server commits notifying transactions one at a time, so a commit notifies only if somebody
//! listens for one of its kinds. A process says that it does by holding the kind's *listening
//! lock*, shared, on a connection of its own. The lock goes with the connection, however the
//! process ends.
//!
//! Whenever it has no such connection, as behind a pooler, its listeners poll.

use std::collections::BTreeSet;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use kinstore_core::backend::{Listener, Listeners, Notice, Topic};
use kinstore_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client};

use crate::commit::STORE_LOCK;
use crate::connection::{Connector, column};
use crate::failure::from_driver;
use crate::pooler::is_behind_pooler;

/// Kinds share this many listening locks by hash, which are numbered from [`FIRST_LOCK`].
const LOCKS: u32 = 64;
const FIRST_LOCK: i32 = 64;
/// How often the connection is checked, and how long the server has to answer.
const HEARTBEAT: Duration = Duration::from_secs(3);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// A notification's payload must be shorter than this.
const PAYLOAD_BYTES: usize = 8_000;

/// The listening lock of a kind, given its hash.
pub(crate) fn lock_of(kind: u32) -> i32 {
    FIRST_LOCK + (kind % LOCKS) as i32
}

/// What a commit sends. An empty payload wakes every listener.
pub(crate) fn payload_of(notice: &Notice) -> String {
    serde_json::to_string(notice).ok().filter(|text| text.len() < PAYLOAD_BYTES).unwrap_or_default()
}

pub(crate) fn every_lock() -> impl Iterator<Item = i32> {
    (0..LOCKS).map(lock_of)
}

/// A store's listeners, and the task that listens for them.
pub(crate) struct Listening {
    shared: Arc<Shared>,
    /// Dropping this ends the task.
    task: Mutex<JoinSet<()>>,
}

struct Shared {
    connector: Connector,
    listeners: Arc<Listeners>,
    has_new_listener: Notify,
}

impl Listening {
    pub(crate) fn new(connector: Connector) -> Self {
        let shared =
            Shared { connector, listeners: Arc::default(), has_new_listener: Notify::new() };
        Self { shared: Arc::new(shared), task: Mutex::default() }
    }

    pub(crate) fn add(&self, topic: Topic) -> Listener {
        let listener = self.shared.listeners.add(topic);
        self.shared.has_new_listener.notify_one();
        let mut task = self.task.lock();
        // It ends only with its runtime, and the store may be used from another.
        task.try_join_next();
        if task.is_empty() {
            task.spawn(self.shared.clone().run());
        }
        listener
    }

    /// Wakes the listeners for one of this process's own commits, unless the server will.
    pub(crate) fn note_commit(&self, notice: &Notice) {
        if !self.shared.listeners.hears_every_write() {
            self.shared.listeners.wake(notice);
        }
    }

    pub(crate) fn close(&self) {
        self.task.lock().abort_all();
        self.shared.listeners.wake_all();
    }
}

/// While this lasts, the listeners need not poll.
struct Hearing<'a>(&'a Listeners);

impl Drop for Hearing<'_> {
    fn drop(&mut self) {
        self.0.set_hears_every_write(false);
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        loop {
            while self.wanted_locks().is_empty() {
                self.has_new_listener.notified().await;
            }
            if let Err(error) = self.connect_and_listen().await {
                tracing::debug!(%error, "listening has failed, so watches poll");
                sleep(RECONNECT_PAUSE).await;
            }
        }
    }

    /// Returns once there are no listeners. Behind a pooler it closes the connection and waits for
    /// ever.
    async fn connect_and_listen(&self) -> Result<()> {
        let _hearing = Hearing(&self.listeners);
        let Connector { config, tls, .. } = &self.connector;
        let (client, mut socket) = in_time(config.connect(tls.clone())).await?;
        let receiving = async {
            while let Some(message) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(sent) = message.map_err(from_driver)? {
                    match serde_json::from_str(sent.payload()) {
                        Ok(notice) => self.listeners.wake(&notice),
                        Err(_) => self.listeners.wake_all(),
                    }
                }
            }
            Err(Error::new(ErrorKind::Unavailable, "the connection has closed"))
        };
        let is_pooled = match select(pin!(receiving), pin!(self.listen(&client))).await {
            Either::Left((outcome, _)) | Either::Right((outcome, _)) => {
                outcome? == Ending::BehindPooler
            }
        };
        if is_pooled {
            drop((client, socket));
            return pending().await;
        }
        Ok(())
    }

    /// Holds just the locks that the listeners need, for as long as there are any.
    async fn listen(&self, client: &Client) -> Result<Ending> {
        if in_time(is_behind_pooler(client)).await? {
            return Ok(Ending::BehindPooler);
        }
        let table = self.table_id(client).await?;
        in_time(client.batch_execute(&format!("LISTEN \"kinstore {table}\""))).await?;
        let mut held = BTreeSet::new();
        let mut next_heartbeat = Instant::now() + HEARTBEAT;
        loop {
            let wanted = self.wanted_locks();
            if wanted.is_empty() {
                return Ok(Ending::NoListeners);
            }
            if !wanted.is_subset(&held) {
                // A commit that looked for the locks just before they were taken holds the store's
                // lock. So this waits for that, and then has every listener read again.
                let take = call_each("pg_advisory_lock_shared", table, &(&wanted - &held));
                let script = format!("{take}; SELECT pg_advisory_xact_lock({table}, {STORE_LOCK})");
                in_time(client.batch_execute(&script)).await?;
                held.extend(wanted);
                self.listeners.set_hears_every_write(true);
                self.listeners.wake_all();
            } else if Instant::now() >= next_heartbeat {
                // With nothing to unlock, this still shows that the server answers.
                let unlock = call_each("pg_advisory_unlock_shared", table, &(&held - &wanted));
                in_time(client.batch_execute(&unlock)).await?;
                held = wanted;
                next_heartbeat = Instant::now() + HEARTBEAT;
            } else {
                timeout_at(next_heartbeat, self.has_new_listener.notified()).await.ok();
            }
        }
    }

    /// The server's id for the store's table, after which the locks and the channel are named.
    async fn table_id(&self, client: &Client) -> Result<i32> {
        let name = format!("{}.kinstore", self.connector.schema);
        let find_table = "SELECT $1::regclass::integer";
        let row = in_time(client.query_typed_one(find_table, &[(&name, Type::TEXT)])).await?;
        column(&row, 0)
    }

    /// A listener for no particular kind needs every lock.
    fn wanted_locks(&self) -> BTreeSet<i32> {
        let kinds: Option<Vec<u32>> = self.listeners.kinds().into_iter().collect();
        match kinds {
            Some(kinds) => kinds.into_iter().map(lock_of).collect(),
            None => every_lock().collect(),
        }
    }
}

#[derive(PartialEq, Eq)]
enum Ending {
    NoListeners,
    BehindPooler,
}

/// A statement that calls a function of advisory locks for each of these. It is valid with none.
fn call_each(function: &str, table: i32, locks: &BTreeSet<i32>) -> String {
    let calls = Vec::from_iter(locks.iter().map(|lock| format!("{function}({table}, {lock})")));
    format!("SELECT {}", calls.join(", "))
}

async fn in_time<T>(call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let silent = |_| Error::new(ErrorKind::Unavailable, "the server has not answered");
    timeout(HEARTBEAT, call).await.map_err(silent)?.map_err(from_driver)
}
