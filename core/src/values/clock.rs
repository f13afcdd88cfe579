//! The time that writes are stamped with.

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

    /// The system's clock never gives one microsecond twice, so that sorting by a stamp keeps the
    /// order of one program's writes. If the system's time is put back, so is this.
    pub(crate) fn now(&self) -> Timestamp {
        const MAX_LEAD: i64 = 60_000_000;
        let mut now = self.micros.load(Ordering::Relaxed);
        if !self.stopped {
            let system = micros(Timestamp::now());
            let after = |last: i64| {
                if (0..MAX_LEAD).contains(&(last - system)) { last + 1 } else { system }
            };
            let last = self.micros.update(Ordering::Relaxed, Ordering::Relaxed, after);
            now = after(last);
        }
        Timestamp::from_microsecond(now).unwrap_or_default()
    }
}
