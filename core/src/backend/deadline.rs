//! How long an operation may wait.

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::values::{Error, ErrorKind, Result};

/// A large operation gets a new deadline each time it has handled this many entities.
pub(crate) const ENTITIES_PER_DEADLINE: usize = 1_000;
/// Far beyond any real wait, and small enough to add to an instant.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// The time that one operation has, over all its waits.
///
/// It starts to run at the first wait, so a read that is served from memory never looks at the
/// clock.
#[derive(Debug)]
pub struct Deadline {
    allowed: Duration,
    end: Mutex<Option<Instant>>,
}

impl Deadline {
    /// A deadline that passes `allowed` after the first wait.
    #[inline]
    pub fn after(allowed: Duration) -> Self {
        Self { allowed: allowed.min(LONGEST), end: Mutex::new(None) }
    }

    /// When the deadline passes. This starts the clock, if no wait has yet.
    pub fn end(&self) -> Instant {
        *self.end.lock().get_or_insert_with(|| Instant::now() + self.allowed)
    }

    /// Starts the clock without a wait.
    pub(crate) fn start(&self) {
        self.end();
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.end().saturating_duration_since(Instant::now())
    }

    /// Gives the operation its whole time again.
    pub(crate) fn renew(&self) {
        *self.end.lock() = None;
    }

    /// What the future gives, or nothing if the deadline passes first.
    #[inline]
    pub async fn wait_for<F: Future + Unpin>(&self, mut future: F) -> Option<F::Output> {
        let first_poll =
            std::future::poll_fn(|context| Poll::Ready(Pin::new(&mut future).poll(context)));
        if let Poll::Ready(output) = first_poll.await {
            return Some(output);
        }
        // A local store also works under other executors, which have no timer for this.
        if tokio::runtime::Handle::try_current().is_err() {
            return Some(future.await);
        }
        Box::pin(timeout_at(self.end(), future)).await.ok()
    }

    /// Waits for a call that changes nothing.
    #[inline]
    pub(crate) async fn read<T>(&self, call: impl Future<Output = Result<T>> + Unpin) -> Result<T> {
        self.wait_for(call).await.unwrap_or_else(|| Err(self.missed()))
    }

    /// The error of an operation that ran out of time before it changed anything.
    #[cold]
    pub fn missed(&self) -> Error {
        let message = format!(
            "the store did not serve this within {:?}, and nothing was changed",
            self.allowed
        );
        Error::new(ErrorKind::Unavailable, message)
    }
}
