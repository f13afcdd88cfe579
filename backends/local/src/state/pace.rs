//! Where a read runs.
//!
//! Handing a read to the blocking pool costs several times a read from memory, and neither engine
//! can say beforehand whether the system has a page cached. So reads run on the caller's thread
//! and are timed. Once they are seen to wait for the disk they go to the pool, until a run of
//! them has been quick again.
//!
//! Many quick reads add up too, so a batch moves to the pool once it has used its time slice.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// A read is slow if it takes this long, plus [`PER_ROW`] for each row. One from memory never does.
const SLOW: Duration = Duration::from_millis(1);
const PER_ROW: Duration = Duration::from_micros(10);
/// How many quick reads it takes to leave the pool.
const QUICK_READS: u32 = 32;
/// How long a batch of reads may keep the caller's thread.
const TIME_SLICE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Pace {
    /// Reads go to the pool until this is back at zero.
    quick_reads_needed: AtomicU32,
}

impl Pace {
    pub(crate) fn is_slow(&self) -> bool {
        self.quick_reads_needed.load(Ordering::Relaxed) > 0
    }

    /// Runs a read of up to `rows` rows, and notes how long it took.
    pub(crate) fn time<T>(&self, rows: usize, read: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let outcome = read();
        if started.elapsed() > SLOW + PER_ROW * rows as u32 {
            self.quick_reads_needed.store(QUICK_READS, Ordering::Relaxed);
        } else if self.is_slow() {
            self.quick_reads_needed
                .update(Ordering::Relaxed, Ordering::Relaxed, |left| left.saturating_sub(1));
        }
        outcome
    }
}

/// The time that one batch of reads may spend on the caller's thread. It starts at the first check,
/// so a short batch of cache hits never reads the clock.
#[derive(Default)]
pub(crate) struct TimeSlice {
    end: Option<Instant>,
}

impl TimeSlice {
    pub(crate) fn is_over(&mut self) -> bool {
        let now = Instant::now();
        let end = *self.end.get_or_insert(now + TIME_SLICE);
        now >= end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_waits_sends_the_next_ones_to_the_pool() {
        let pace = Pace::default();
        assert!(!pace.is_slow());
        pace.time(1, || std::thread::sleep(SLOW * 2));
        assert!(pace.is_slow());
        // With this many rows allowed for, no pause of the test's thread counts as slow.
        for _ in 0..QUICK_READS {
            pace.time(100_000_000, || ());
        }
        assert!(!pace.is_slow());
    }
}
