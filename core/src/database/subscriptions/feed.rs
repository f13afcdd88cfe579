//! Where a process's consumers of one subscription meet the [worker](super::worker) that claims for
//! them.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Terms;
use super::worker::Worker;
use crate::database::background::Background;
use crate::database::handle::Database;
use crate::database::store::Store;
use crate::values::{AnyKey, Error, ErrorKind, Result};
use crate::write::{Queue, QueueStep};

/// The feeds of one store, each with its worker. A worker ends once it is unused, or with the last
/// handle that can write.
#[derive(Default)]
pub(crate) struct Feeds(Mutex<HashMap<Terms, (Arc<Feed>, Background)>>);

pub(super) struct Feed {
    pub(super) terms: Terms,
    pub(super) state: Mutex<FeedState>,
    /// Held from the start of a claim until its changes are in stock.
    pub(super) claiming: tokio::sync::Mutex<()>,
    /// Wakes the worker.
    pub(super) has_work: Notify,
    /// Wakes the consumers.
    has_news: Notify,
}

#[derive(Default)]
pub(super) struct FeedState {
    /// How many consumers are waiting.
    pub(super) waiting: usize,
    /// The changes that have been claimed, and that no consumer has taken.
    pub(super) stock: VecDeque<Claim>,
    /// What the worker is to do about leases that were dropped.
    returns: Vec<(AnyKey, QueueStep)>,
    /// Why no more changes will be claimed.
    failure: Option<Error>,
    /// Whether the worker has ended.
    has_ended: bool,
}

/// A queue whose first change this process has leased.
pub(super) struct Claim {
    pub(super) key: AnyKey,
    pub(super) queue: Queue,
    pub(super) lease: i64,
    pub(super) until: i64,
}

/// Counts a consumer as waiting until it is dropped.
struct Waiting<'a>(&'a Feed);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting -= 1;
    }
}

impl Feed {
    /// Waits for a claim. Dropping the future loses none.
    pub(super) async fn take(&self, store: &Store) -> Result<Claim> {
        let mut waiting = None;
        loop {
            let has_news = self.has_news.notified();
            {
                let mut state = self.state.lock();
                while let Some(claim) = state.stock.pop_front() {
                    // Another process may have one whose lease has run out.
                    if store.now() < claim.until {
                        return Ok(claim);
                    }
                }
                if let Some(failure) = &state.failure {
                    return Err(failure.clone());
                }
                if waiting.is_none() {
                    state.waiting += 1;
                    waiting = Some(Waiting(self));
                }
            }
            self.has_work.notify_one();
            has_news.await;
        }
    }

    pub(super) fn add_to_stock(&self, claims: Vec<Claim>) {
        self.state.lock().stock.extend(claims);
        self.has_news.notify_waiters();
    }

    /// Has the worker take a step that ends a lease.
    pub(super) fn return_with(&self, key: AnyKey, step: QueueStep) {
        self.state.lock().returns.push((key, step));
        self.has_work.notify_one();
    }

    /// Gives back every change in stock, and says how many there were.
    pub(super) fn return_stock(&self) -> usize {
        let state = &mut *self.state.lock();
        let count = state.stock.len();
        let give_back = |Claim { key, lease, .. }| (key, QueueStep::GiveBack { lease });
        state.returns.extend(state.stock.drain(..).map(give_back));
        count
    }

    /// Takes the steps of what has been returned, and says whether there were any. Each is safe to
    /// repeat, so they stay listed until they have succeeded.
    pub(super) async fn write_returns(&self, store: &Store) -> Result<bool> {
        let returns = self.state.lock().returns.clone();
        let count = returns.len();
        if count == 0 {
            return Ok(false);
        }
        for outcome in store.take_steps(returns).await {
            outcome?;
        }
        self.state.lock().returns.drain(..count);
        Ok(true)
    }

    pub(super) fn fail(&self, failure: Error) {
        self.state.lock().failure = Some(failure);
        self.has_news.notify_waiters();
    }

    /// Notes that the worker has ended, which it does without a failure when its runtime shuts
    /// down.
    pub(super) fn end(&self) {
        let mut state = self.state.lock();
        state.has_ended = true;
        state.failure.get_or_insert_with(|| {
            Error::new(ErrorKind::Unavailable, "the task that claims changes has been stopped")
        });
        drop(state);
        self.has_news.notify_waiters();
    }
}

impl Database {
    /// The feed with these terms. It starts one if there is none that is still running.
    pub(super) fn feed(&self, terms: &Terms) -> Arc<Feed> {
        let mut feeds = self.store.feeds.0.lock();
        feeds.retain(|_, (feed, _)| !feed.state.lock().has_ended);
        if let Some((feed, _)) = feeds.get(terms) {
            return feed.clone();
        }
        let feed = Arc::new(Feed {
            terms: terms.clone(),
            state: Mutex::default(),
            claiming: Default::default(),
            has_work: Notify::new(),
            has_news: Notify::new(),
        });
        let background = Background::default();
        let work = Worker::new(self.store.clone(), feed.clone()).run();
        background.set(Box::pin(work), self.store.background_runtime());
        background.start();
        feeds.insert(terms.clone(), (feed.clone(), background));
        feed
    }
}

impl Feeds {
    /// Stops the workers.
    pub(crate) fn stop(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        for (_, background) in all.values() {
            background.stop();
        }
    }

    /// Ends a feed that has no consumer, no lease and nothing to give back, and says whether it
    /// did.
    pub(super) fn end_if_unused(&self, feed: &Arc<Feed>) -> bool {
        // No consumer can find the feed meanwhile. Only this table and the worker hold one that is
        // unused.
        let _feeds = self.0.lock();
        if Arc::strong_count(feed) > 2 {
            return false;
        }
        let mut state = feed.state.lock();
        state.has_ended = state.stock.is_empty() && state.returns.is_empty();
        state.has_ended
    }

    /// Also gives back what no consumer has taken, so that others need not wait for its leases.
    pub(crate) async fn close(&self, store: &Store) {
        let feeds = Vec::from_iter(self.0.lock().values().map(|(feed, _)| feed.clone()));
        for feed in &feeds {
            feed.fail(Error::new(ErrorKind::Closed, "the store has been closed"));
        }
        // A claim that was cut short could land all the same, and nobody would give it back.
        let deadline = store.deadline();
        let mut held = Vec::new();
        for feed in &feeds {
            held.push(deadline.wait_for(Box::pin(feed.claiming.lock())).await);
        }
        self.stop();
        drop(held);
        for feed in &feeds {
            feed.return_stock();
            if let Err(error) = feed.write_returns(store).await {
                tracing::debug!(%error, "some changes stay leased");
            }
        }
    }
}
