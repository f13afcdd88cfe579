//! One process's connection to a store, and how it sends requests.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures_util::future::try_join_all;
use kinstore_core::backend::{Counter, Deadline, Listeners};
use kinstore_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{Instrument, debug_span};

use crate::catalogue::CachedRoot;
use crate::root::Layout;
use crate::rules::Rule;
use crate::service::{Page, Reply, Row, Service, Span, Verb, Write, pack_each};
use crate::sizes::Sizes;

/// The most requests that one process has under way.
pub(crate) const MAX_REQUESTS: usize = 32;
/// The most cleanups that run in the background. Beyond that, a write waits for its own.
const MAX_CLEANUPS: u32 = 256;

/// Clones share the connection. Each may work for another operation, with a deadline of its own.
#[derive(Clone)]
pub(crate) struct Store {
    service: Arc<dyn Service>,
    pub(crate) layout: Layout,
    pub(crate) latest: Arc<Mutex<CachedRoot>>,
    pub(crate) sizes: Arc<Sizes>,
    /// They hear only of this process's writes, and poll for the others.
    pub(crate) listeners: Arc<Listeners>,
    random: Arc<Mutex<fastrand::Rng>>,
    requests: Arc<Semaphore>,
    requests_made: Counter,
    cleanups: Arc<Semaphore>,
    /// When the operation must end.
    deadline: Option<Instant>,
    /// How long a request may take, with its retries, if there is no such deadline.
    timeout: Duration,
    /// The id under which the operation has reserved rows. It does not wait for those.
    pub(crate) reservation: Option<u64>,
}

/// The service's last reply to a batch.
pub(crate) struct Sent {
    pub(crate) reply: Reply,
    /// Whether an earlier reply was lost. If so, a refusal may mean that the batch was applied
    /// then.
    pub(crate) had_lost_reply: bool,
}

impl Sent {
    pub(crate) fn is_applied(&self) -> bool {
        matches!(self.reply, Reply::Applied(_))
    }
}

impl Store {
    /// It has an empty catalogue until it is [opened](Self::open).
    pub(crate) fn new(service: impl Service, seed: u64, timeout: Duration) -> Self {
        Self {
            service: Arc::new(service),
            layout: Layout::default(),
            latest: Arc::default(),
            sizes: Arc::default(),
            listeners: Arc::default(),
            random: Arc::new(fastrand::Rng::with_seed(seed).into()),
            requests: Semaphore::new(MAX_REQUESTS).into(),
            requests_made: Counter::new("kinstore_requests_total", &[("backend", "azure")]),
            cleanups: Semaphore::new(MAX_CLEANUPS as usize).into(),
            deadline: None,
            timeout,
            reservation: None,
        }
    }

    /// The same connection, for an operation that must end by then.
    pub(crate) fn until(&self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// When a request that is made now is given up on.
    pub(crate) fn deadline(&self) -> Instant {
        self.deadline.unwrap_or_else(|| Deadline::after(self.timeout).end())
    }

    pub(crate) fn new_id(&self) -> u64 {
        self.random.lock().u64(..)
    }

    /// Growing pauses, without end.
    pub(crate) fn backoff(&self, longest: Duration) -> impl Iterator<Item = Duration> + use<> {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(4))
            .with_max_delay(longest)
            .with_jitter()
            .with_jitter_seed(self.new_id())
            .without_max_times()
            .build()
    }

    pub(crate) async fn get(&self, partition: &str, key: &str) -> Result<Option<Row>> {
        self.read("get", self.service.get(partition, key)).await
    }

    pub(crate) async fn page(
        &self,
        span: Option<&Span>,
        limit: usize,
        resume: Option<String>,
    ) -> Result<Page> {
        self.read("scan", self.service.page(span, limit, resume)).await
    }

    async fn read<T>(
        &self,
        what: &'static str,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let deadline = self.deadline();
        let _permit = self.permit(deadline).await?;
        timeout_at(deadline, request)
            .instrument(self.note_request(what))
            .await
            .map_err(|_| timed_out())?
    }

    /// Counts a request, and gives its span.
    fn note_request(&self, what: &'static str) -> tracing::Span {
        self.requests_made.add(1);
        debug_span!("request", what)
    }

    /// Waits until there is room for one more request.
    async fn permit(&self, deadline: Instant) -> Result<SemaphorePermit<'_>> {
        if Instant::now() >= deadline {
            return Err(timed_out());
        }
        let permit =
            timeout_at(deadline, self.requests.acquire()).await.map_err(|_| timed_out())?;
        permit.map_err(|_| Error::new(ErrorKind::Closed, "the store has been closed"))
    }

    /// Sends a batch once, even if [`MAX_REQUESTS`] are under way.
    pub(crate) async fn send_without_permit(
        &self,
        partition: &str,
        writes: &[Write],
    ) -> Result<Reply> {
        let request = timeout_at(self.deadline(), self.service.batch(partition, writes));
        let reply = request.instrument(self.note_request("batch")).await;
        reply.map_err(|_| outcome_unknown(timed_out()))?
    }

    /// Sends a batch, unchanged, until the service replies or the deadline passes.
    pub(crate) async fn send(&self, partition: &str, writes: &[Write]) -> Result<Sent> {
        let store = self.until(self.deadline());
        let mut backoff = self.backoff(Duration::from_secs(3));
        let mut lost_reply = None;
        loop {
            let error = match store.send_once(partition, writes).await {
                Ok(reply) => return Ok(Sent { reply, had_lost_reply: lost_reply.is_some() }),
                Err(error) => error,
            };
            if error.kind() == ErrorKind::OutcomeUnknown {
                lost_reply = Some(error.clone());
            }
            if !store.pause_before_retry(&error, &mut backoff).await {
                return Err(lost_reply.unwrap_or(error));
            }
        }
    }

    pub(crate) async fn send_once(&self, partition: &str, writes: &[Write]) -> Result<Reply> {
        let _permit = self.permit(self.deadline()).await?;
        self.send_without_permit(partition, writes).await
    }

    /// Sleeps for the next pause. Returns false at once if a retry would not help or would be too
    /// late.
    pub(crate) async fn pause_before_retry(
        &self,
        error: &Error,
        backoff: &mut impl Iterator<Item = Duration>,
    ) -> bool {
        let is_transient =
            matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::Unavailable);
        let pause = backoff.next().unwrap_or_default();
        if !is_transient || Instant::now() + pause >= self.deadline() {
            return false;
        }
        sleep(pause).await;
        true
    }

    /// Like [`send`](Self::send), for a batch whose unconditional deletes are of rows that may be
    /// gone: a vacuum removes those of a dropped index. One missing row fails a whole batch.
    pub(crate) async fn send_with_deletes(
        &self,
        partition: &str,
        writes: &[Write],
    ) -> Result<Sent> {
        let mut writes = writes.to_vec();
        let mut sent = self.send(partition, &writes).await?;
        while matches!(sent.reply, Reply::RowMissing) && Rule::MissingRows.holds() {
            let had_lost_reply = sent.had_lost_reply;
            let after_lost_reply =
                |error| if had_lost_reply { outcome_unknown(error) } else { error };
            let missing =
                self.missing_deletes(partition, &writes).await.map_err(after_lost_reply)?;
            if missing.is_empty() {
                break;
            }
            // This process probably does not know yet that an index has been dropped.
            self.reload_catalogue().await.map_err(after_lost_reply)?;
            writes.retain(|write| !missing.contains(&write.key));
            sent = self.send(partition, &writes).await.map_err(after_lost_reply)?;
            sent.had_lost_reply |= had_lost_reply;
        }
        Ok(sent)
    }

    /// The keys of the unconditional deletes whose rows do not exist.
    async fn missing_deletes(&self, partition: &str, writes: &[Write]) -> Result<Vec<String>> {
        let deletes: Vec<_> =
            writes.iter().filter(|write| matches!(write.verb, Verb::Delete(None))).collect();
        let rows =
            try_join_all(deletes.iter().map(|write| self.get(partition, &write.key))).await?;
        let mut missing = Vec::new();
        for (delete, row) in deletes.iter().zip(rows) {
            if row.is_none() {
                missing.push(delete.key.clone());
            }
        }
        Ok(missing)
    }

    /// Deletes rows, any of which may be gone already.
    pub(crate) async fn delete_all(&self, partition: &str, keys: Vec<String>) -> Result<()> {
        let deletes = keys.into_iter().map(|key| Write::bare(key, Verb::Delete(None)));
        self.send_each(partition, deletes.collect()).await?;
        Ok(())
    }

    /// Applies those of the writes whose preconditions hold, and counts them. A refused batch is
    /// split in half until the writes at fault are alone.
    pub(crate) async fn send_each(&self, partition: &str, writes: Vec<Write>) -> Result<u64> {
        let mut batches = pack_each(writes);
        let mut applied = 0;
        while let Some(mut batch) = batches.pop() {
            if self.send(partition, &batch).await?.is_applied() {
                applied += batch.len() as u64;
            } else if batch.len() > 1 {
                let second_half = batch.split_off(batch.len() / 2);
                batches.extend([second_half, batch]);
            }
        }
        Ok(applied)
    }

    /// Runs a cleanup in the background if there is room, and otherwise now. Its errors are
    /// ignored, since vacuum removes whatever it leaves.
    pub(crate) async fn clean_up<F>(&self, cleanup: impl FnOnce(Self) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        if let Err(cleanup) = self.spawn_cleanup(cleanup) {
            cleanup(self.clone()).await.ok();
        }
    }

    /// Starts a cleanup in the background, with its own deadline, or gives it back if there is no
    /// room.
    pub(crate) fn spawn_cleanup<C, F>(&self, cleanup: C) -> Result<(), C>
    where
        C: FnOnce(Self) -> F,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return Err(cleanup) };
        let Ok(permit) = self.cleanups.clone().try_acquire_owned() else { return Err(cleanup) };
        let work = cleanup(self.until(Deadline::after(self.timeout).end()));
        runtime.spawn(async move {
            work.await.ok();
            drop(permit);
        });
        Ok(())
    }

    /// Waits for the cleanups, and refuses all later requests.
    pub(crate) async fn close(&self) {
        drop(self.cleanups.acquire_many(MAX_CLEANUPS).await);
        self.requests.close();
    }
}

pub(crate) fn timed_out() -> Error {
    Error::new(ErrorKind::Unavailable, "Azure did not serve the operation before its deadline")
}

/// Turns `OutcomeUnknown` into `Unavailable`. This is for a request before the commit point, which
/// changes no entity whether or not it was applied.
pub(crate) fn nothing_changed(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => Error::new(
            ErrorKind::Unavailable,
            "Azure was busy or did not reply; nothing was changed",
        )
        .with_source(error),
        _ => error,
    }
}

/// For a failure after a write's reply was lost, when that write may have been applied.
pub(crate) fn outcome_unknown(cause: Error) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "Azure's reply was lost, and the write may have happened")
        .with_source(cause)
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(|error| corrupt().with_source(error))
}

pub(crate) fn from_json<T: DeserializeOwned>(cell: Option<&Bytes>) -> Result<T> {
    serde_json::from_slice(cell.ok_or_else(corrupt)?).map_err(|error| corrupt().with_source(error))
}

pub(crate) fn corrupt() -> Error {
    Error::new(ErrorKind::Corrupt, "a row of the store's table is damaged")
}
