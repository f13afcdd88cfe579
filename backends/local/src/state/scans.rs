//! Reading a range of a state's index, through the caches.

use futures_util::FutureExt;
use kinstore_core::Result;
use kinstore_core::backend::{ReadStored, Rows, Scan, scan_descending};
use kinstore_core::manifest::Direction;
use tokio::task::yield_now;

use super::{State, blocking, closed};
use crate::cache::{Counts, ScanKey};
use crate::engine::{Snapshot, Way};
use crate::rows;

impl State {
    pub(super) async fn load_rows(&self, scan: &Scan<'_>) -> Result<Rows> {
        let caches = &self.shared.caches;
        let key = ScanKey::of(scan);
        if let Some(rows) = caches.scan(&key, self.sequence) {
            return Ok(rows);
        }
        let rows = match self.read_ahead.take(scan, &key).await {
            Some(rows) => rows?,
            None if self.is_slow() => Box::pin(blocking(self.prepare_scan(scan))).await?,
            None => self.scan_here(scan)?,
        };
        self.read_ahead.start_after(scan, &rows, |next| self.prepare_scan(next));
        caches.fill_scan(&key, &rows, self.sequence);
        if scan.is_count && rows.has_more() {
            // A long count never waits, and would otherwise keep its thread to itself.
            yield_now().await;
        }
        Ok(rows)
    }

    fn scan_here(&self, scan: &Scan<'_>) -> Result<Rows> {
        let read = |snapshot: &dyn Snapshot| match scan.direction {
            Direction::Ascending if Counts::serves(scan) => {
                let caches = &self.shared.caches;
                let is_current = || caches.is_current(&ScanKey::of(scan), self.sequence);
                caches.counts.count(snapshot, self.sequence, scan, is_current)
            }
            Direction::Ascending => rows::read(snapshot, scan, Way::Up),
            Direction::Descending => read_descending(snapshot, scan),
        };
        self.read(|snapshot| {
            let rows = self.shared.pace.time(scan.limit, || read(snapshot));
            if snapshot.wants_purge() {
                self.shared.upkeep.ask_for_purge();
            }
            rows
        })
    }

    /// A scan that borrows nothing, for another thread to run.
    fn prepare_scan(&self, scan: &Scan<'_>) -> impl FnOnce() -> Result<Rows> + use<> {
        let Scan { index, direction, shared, limit, entities, is_count, .. } = *scan;
        let start = scan.start.to_vec();
        let end = scan.end.to_vec();
        let state = self.this.clone();
        move || {
            let state = state.upgrade().ok_or_else(closed)?;
            state.scan_here(&Scan {
                index,
                direction,
                start: &start,
                end: &end,
                shared,
                limit,
                ancestor: None,
                entities,
                is_count,
            })
        }
    }
}

fn read_descending(snapshot: &dyn Snapshot, scan: &Scan<'_>) -> Result<Rows> {
    // The reads never wait, so one poll finishes it.
    scan_descending(scan, &StoredRows(snapshot)).now_or_never().ok_or_else(closed)?
}

struct StoredRows<'a>(&'a dyn Snapshot);

impl ReadStored for StoredRows<'_> {
    fn read(&self, range: &Scan<'_>, from: Direction) -> impl Future<Output = Result<Rows>> + Send {
        let way = match from {
            Direction::Ascending => Way::Up,
            Direction::Descending => Way::Down,
        };
        std::future::ready(rows::read(self.0, range, way))
    }
}
