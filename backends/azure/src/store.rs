//! One process's connection to a store, and how it sends requests.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use kinstore_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::catalogue::{Latest, Layout};
use crate::service::{Page, Reply, Row, Service, Span, Verb, Write};

/// The most requests that one process has under way.
const REQUESTS: usize = 32;
/// The most chores that run in the background. A write that finds no room does its own.
const CHORES: u32 = 256;
/// How many times a batch is sent. With the pauses between, that takes about half a minute.
const SENDS: usize = 16;

pub(crate) struct Store {
    service: Box<dyn Service>,
    pub(crate) layout: Layout,
    pub(crate) latest: Mutex<Latest>,
    random: Mutex<fastrand::Rng>,
    requests: Semaphore,
    chores: Arc<Semaphore>,
}

/// The service's last reply to a batch.
pub(crate) struct Sent {
    pub(crate) reply: Reply,
    /// Whether an earlier reply was lost, so that a refusal may be the batch's own doing.
    pub(crate) is_repeat: bool,
}

impl Sent {
    pub(crate) fn is_applied(&self) -> bool {
        matches!(self.reply, Reply::Applied(_))
    }
}

impl Store {
    /// It has an empty catalogue until it is [opened](Self::open).
    pub(crate) fn new(service: impl Service, seed: u64) -> Self {
        Self {
            service: Box::new(service),
            layout: Layout::new(1, Duration::ZERO),
            latest: Mutex::default(),
            random: fastrand::Rng::with_seed(seed).into(),
            requests: Semaphore::new(REQUESTS),
            chores: Semaphore::new(CHORES as usize).into(),
        }
    }

    pub(crate) fn new_id(&self) -> u64 {
        self.random.lock().u64(..)
    }

    /// Growing pauses, without end.
    pub(crate) fn pauses(&self, longest: Duration) -> impl Iterator<Item = Duration> + use<> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(4))
            .with_max_delay(longest);
        pauses.with_jitter().with_jitter_seed(self.new_id()).without_max_times().build()
    }

    pub(crate) async fn get(&self, partition: &str, key: &str) -> Result<Option<Row>> {
        let _permit = self.requests.acquire().await.map_err(closed)?;
        self.service.get(partition, key).await
    }

    pub(crate) async fn page(
        &self,
        span: Option<&Span>,
        limit: usize,
        resume: Option<String>,
    ) -> Result<Page> {
        let _permit = self.requests.acquire().await.map_err(closed)?;
        self.service.page(span, limit, resume).await
    }

    pub(crate) async fn send_once(&self, partition: &str, writes: &[Write]) -> Result<Reply> {
        let _permit = self.requests.acquire().await.map_err(closed)?;
        self.service.batch(partition, writes).await
    }

    /// Sends a batch, unchanged, until the service replies.
    pub(crate) async fn send(&self, partition: &str, writes: &[Write]) -> Result<Sent> {
        let (mut pauses, mut doubt) = (self.pauses(Duration::from_secs(3)).take(SENDS - 1), None);
        loop {
            let error = match self.send_once(partition, writes).await {
                Ok(reply) => return Ok(Sent { reply, is_repeat: doubt.is_some() }),
                Err(error) => error,
            };
            let may_pass =
                matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::Unavailable);
            if error.kind() == ErrorKind::OutcomeUnknown {
                doubt = Some(error.clone());
            }
            match pauses.next().filter(|_| may_pass && !self.requests.is_closed()) {
                Some(pause) => sleep(pause).await,
                None => return Err(doubt.unwrap_or(error)),
            }
        }
    }

    /// Deletes rows, any of which may be gone already.
    pub(crate) async fn delete_all(&self, partition: &str, keys: Vec<String>) -> Result<()> {
        let mut batches = crate::service::pack_each(
            keys.into_iter().map(|key| Write::bare(key, Verb::Delete(None))),
        );
        while let Some(mut batch) = batches.pop() {
            // One missing row fails a whole batch.
            if !self.send(partition, &batch).await?.is_applied() && batch.len() > 1 {
                batches.extend([batch.split_off(batch.len() / 2), batch]);
            }
        }
        Ok(())
    }

    /// Tidies up without holding up the caller. What a chore leaves undone, vacuum does.
    pub(crate) async fn chore(&self, chore: impl Future<Output = Result<()>> + Send + 'static) {
        match self.chores.clone().try_acquire_owned() {
            Ok(permit) => drop(tokio::spawn(async move { drop((chore.await, permit)) })),
            Err(_) => drop(chore.await),
        }
    }

    /// Waits for the chores, and refuses all later requests.
    pub(crate) async fn close(&self) {
        drop(self.chores.acquire_many(CHORES).await);
        self.requests.close();
    }
}

fn closed<T>(_: T) -> Error {
    Error::new(ErrorKind::Closed, "the store has been closed")
}

/// For a step that comes before the one that decides: whatever became of it, no entity changed.
pub(crate) fn undecided(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => {
            Error::new(ErrorKind::Unavailable, "Azure did not reply; nothing was changed")
                .with_source(error)
        }
        _ => error,
    }
}

/// For a step that comes after one whose reply was lost.
pub(crate) fn unknown(cause: Error) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "Azure's reply was lost, and the write may have happened")
        .with_source(cause)
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(|error| damaged().with_source(error))
}

pub(crate) fn from_json<T: DeserializeOwned>(cell: Option<&Bytes>) -> Result<T> {
    serde_json::from_slice(cell.ok_or_else(damaged)?).map_err(|error| damaged().with_source(error))
}

pub(crate) fn damaged() -> Error {
    Error::new(ErrorKind::Corrupt, "a row of the store's table is damaged")
}
