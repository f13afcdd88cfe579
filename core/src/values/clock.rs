//! The time that `auto_now` fields and expiry go by.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::value::micros;

/// The system's clock, or one that a test sets. Clones share their time.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    micros: Arc<AtomicI64>,
    /// Tells sleepers that a stopped clock has been set. The system's has none.
    stopped: Option<Arc<Notify>>,
}

impl Clock {
    /// A clock that stands at `time` until it is [`set`](Self::set).
    pub fn stopped_at(time: Timestamp) -> Self {
        Self { micros: Arc::new(micros(time).into()), stopped: Some(Arc::default()) }
    }

    /// Moves a stopped clock. The system's is not affected.
    pub fn set(&self, time: Timestamp) {
        if let Some(sleepers) = &self.stopped {
            self.micros.store(micros(time), Ordering::SeqCst);
            sleepers.notify_waiters();
        }
    }

    /// Returns once the clock shows this time, in microseconds, or a later one.
    pub(crate) async fn sleep_until(&self, time: i64) {
        // The system's time may jump and Tokio's does not, so a long sleep is taken in parts.
        const LONGEST_SLEEP: Duration = Duration::from_secs(10);

        loop {
            // Listen before reading the time, so that a `set` in between is not missed.
            let next_set = self.stopped.as_deref().map(Notify::notified);
            let left = time.saturating_sub(micros(self.now()));
            if left <= 0 {
                return;
            }
            match next_set {
                Some(next_set) => next_set.await,
                None => sleep(Duration::from_micros(left.cast_unsigned()).min(LONGEST_SLEEP)).await,
            }
        }
    }

    /// The time of a write.
    pub(crate) fn now(&self) -> Timestamp {
        let now = if self.stopped.is_some() {
            self.micros.load(Ordering::SeqCst)
        } else {
            self.next_system_micros()
        };
        Timestamp::from_microsecond(now).unwrap_or_default()
    }

    /// The system's time, but never the same microsecond twice, so that sorting by such times keeps
    /// the order of one program's writes. If the system's time is put back by a minute or more,
    /// this goes back with it.
    fn next_system_micros(&self) -> i64 {
        const MAX_LEAD: i64 = 60_000_000;
        let system = micros(Timestamp::now());
        let next_after = |last: i64| {
            let lead = last - system;
            if (0..MAX_LEAD).contains(&lead) { last + 1 } else { system }
        };
        let last = self.micros.update(Ordering::Relaxed, Ordering::Relaxed, next_after);
        next_after(last)
    }
}
