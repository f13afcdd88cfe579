//! The time that `auto_now` fields and expiry go by.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;

use super::value::micros;

/// The system's clock, or one that a test sets. Clones share their time.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    micros: Arc<AtomicI64>,
    stopped: bool,
}

impl Clock {
    /// A clock that stands at `time` until it is [`set`](Self::set).
    pub fn stopped_at(time: Timestamp) -> Self {
        Self { micros: Arc::new(micros(time).into()), stopped: true }
    }

    /// Moves a stopped clock. The system's is not affected.
    pub fn set(&self, time: Timestamp) {
        if self.stopped {
            self.micros.store(micros(time), Ordering::Relaxed);
        }
    }

    /// The time of a write.
    pub(crate) fn now(&self) -> Timestamp {
        let now = if self.stopped {
            self.micros.load(Ordering::Relaxed)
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
