//! Taking a subscription's changes.
//!
//! All of a process's [`Consumer`]s of one subscription take from one [feed], whose [worker] claims
//! changes for them in batches. Each change is then a [`Lease`], until it is acknowledged or has
//! failed.

mod feed;
mod lease;
mod queues;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use self::feed::Feed;
pub(super) use self::feed::Feeds;
pub(crate) use self::lease::Lease;
pub(crate) use self::queues::QueueScan;
use super::handle::Database;
use crate::values::Result;
use crate::write::RecordedChange;

/// No back-off is longer than this, unless the first is.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60 * 60);

/// Which subscription a consumer takes from, and how it treats the changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    pub(crate) id: u32,
    pub(crate) kind: Arc<str>,
    pub(crate) name: Arc<str>,
    pub(crate) lease: Duration,
    pub(crate) first_backoff: Duration,
    pub(crate) most_attempts: u32,
}

impl Terms {
    pub(crate) fn new(id: u32, kind: &str, name: &str) -> Self {
        Self {
            id,
            kind: kind.into(),
            name: name.into(),
            lease: Duration::from_secs(30),
            first_backoff: Duration::from_secs(1),
            most_attempts: 16,
        }
    }

    /// When a change that has failed so many times is to come again, unless it is to be set aside.
    fn retry_at(&self, attempts: u32, now: i64) -> Option<i64> {
        let doubled =
            self.first_backoff.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1)));
        let backoff = doubled.min(LONGEST_BACKOFF).max(self.first_backoff);
        (attempts < self.most_attempts).then(|| later(now, backoff))
    }

    fn warn_of_set_aside(&self) {
        tracing::warn!(
            kind = &*self.kind,
            subscription = &*self.name,
            "a change has had all its attempts, and is set aside"
        );
    }
}

#[derive(Clone)]
pub(crate) struct Consumer {
    pub(crate) db: Database,
    terms: Terms,
    feed: Option<Arc<Feed>>,
}

impl Consumer {
    pub(crate) fn new(db: Database, terms: Terms) -> Self {
        Self { db, terms, feed: None }
    }

    pub(crate) fn terms(&self) -> &Terms {
        &self.terms
    }

    pub(crate) fn terms_mut(&mut self) -> &mut Terms {
        self.feed = None;
        &mut self.terms
    }

    /// Waits for a change. Dropping the future loses none.
    pub(crate) async fn next(&mut self) -> Result<(Lease, RecordedChange)> {
        let mut has_restarted = false;
        loop {
            let feed = self.feed.get_or_insert_with(|| self.db.feed(&self.terms)).clone();
            let claim = match feed.take(&self.db.store).await {
                Ok(claim) => claim,
                Err(error) => {
                    self.feed = None;
                    if has_restarted || !error.is_worth_retrying() {
                        return Err(error);
                    }
                    // The worker ran on another consumer's runtime, which has shut down.
                    has_restarted = true;
                    continue;
                }
            };
            let mut lease = Lease::new(self.db.clone(), feed, claim);
            match lease.read_change().await {
                Ok(Some(change)) => return Ok((lease, change)),
                Ok(None) => {}
                // The lease is given back, and the change comes again.
                Err(error) if error.is_worth_retrying() => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// The time that is `duration` after `time`, in microseconds.
fn later(time: i64, duration: Duration) -> i64 {
    time.saturating_add(duration.as_micros().try_into().unwrap_or(i64::MAX))
}
