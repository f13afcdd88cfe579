//! Reading the next page of a long scan on the blocking pool, while the caller decodes this one.

use std::collections::VecDeque;

use kinstore_core::Result;
use kinstore_core::backend::{Rows, Scan};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::cache::ScanKey;

/// A caller that asks for this many rows at once is likely to want the next ones too.
const LONG_SCAN: usize = 1_000;
/// Pages that nobody comes back for are dropped once there are more than this.
const MOST_PAGES: usize = 4;

/// The pages that are being read from one state.
#[derive(Default)]
pub(crate) struct ReadAhead(Mutex<VecDeque<Page>>);

struct Page {
    key: ScanKey,
    rows: JoinHandle<Result<Rows>>,
}

impl ReadAhead {
    /// The rows of a scan, if it was foreseen.
    pub(crate) async fn take(&self, scan: &Scan<'_>, key: &ScanKey) -> Option<Result<Rows>> {
        if scan.limit < LONG_SCAN {
            return None;
        }
        let page = {
            let mut pages = self.0.lock();
            let at = pages.iter().position(|page| page.key == *key)?;
            pages.remove(at)?
        };
        // The runtime that was to read it may have been shut down.
        page.rows.await.ok()
    }

    /// Starts on the page that follows these rows, if the scan is a long one.
    pub(crate) fn start_after<Read>(
        &self,
        scan: &Scan<'_>,
        rows: &Rows,
        prepare: impl FnOnce(&Scan<'_>) -> Read,
    ) where
        Read: FnOnce() -> Result<Rows> + Send + 'static,
    {
        if scan.limit < LONG_SCAN || scan.is_count {
            return;
        }
        let Some(last) = rows.last_before_more() else { return };
        let Ok(runtime) = Handle::try_current() else { return };
        let start = [&scan.start[..scan.shared], last.entry, &[0]].concat();
        let next = Scan { start: &start, ..*scan };
        let page = Page { key: ScanKey::of(&next), rows: runtime.spawn_blocking(prepare(&next)) };
        let mut pages = self.0.lock();
        if pages.len() == MOST_PAGES {
            pages.pop_front();
        }
        pages.push_back(page);
    }
}
