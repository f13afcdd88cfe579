//! Keeping reads within a number of bytes, on a service that limits them only in rows.
//!
//! An entity's size is not known until it has been read. So each read is sized by the entities of
//! its kind that this process has read lately, and what goes over all the same is thrown away.

use std::collections::{HashMap, VecDeque};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use kinstore_core::backend::BATCH_BYTES;
use kinstore_core::{AnyKey, Result};
use parking_lot::Mutex;

use crate::entity::EntityRow;
use crate::names;
use crate::service::Row;
use crate::store::{MAX_REQUESTS, Store};

/// About how many bytes of entities a page has, or one round of a write replaces.
pub(crate) const PAGE_BYTES: usize = 4 * BATCH_BYTES;
/// How many rows a page is asked for while nothing is known of their size.
const FIRST_PAGE: usize = 16;
/// The most rows of a page that may have entities, and of one that is among index rows.
const ENTITY_PAGE: usize = 256;
const INDEX_PAGE: usize = 1_000;

/// By kind, how large the next entity may be expected to be.
#[derive(Default)]
pub(crate) struct Sizes(Mutex<HashMap<String, usize>>);

impl Sizes {
    /// A large entity counts at once, and is forgotten over the next few dozen small ones.
    pub(crate) fn note(&self, row: &EntityRow) {
        if row.stored.is_some() {
            let mut sizes = self.0.lock();
            let expected = sizes.entry(row.key.kind().into_owned()).or_default();
            *expected = row.size().max(*expected - *expected / 8);
        }
    }

    fn expected(&self, kind: &str) -> Option<usize> {
        self.0.lock().get(kind).copied()
    }

    /// How many entities of a kind a page should be asked for.
    pub(crate) fn page_limit(&self, kind: &str) -> usize {
        self.expected(kind).map_or(FIRST_PAGE, |size| (PAGE_BYTES / size.max(1)).max(1))
    }
}

impl EntityRow {
    pub(crate) fn size(&self) -> usize {
        self.stored.as_ref().map_or(0, |stored| stored.as_bytes().len())
    }
}

impl Store {
    /// Runs the loads of these keys, several at a time, and gives their rows in order. It stops
    /// once those come to `enough_bytes`.
    pub(crate) async fn load_until<F: Future<Output = Result<EntityRow>>>(
        &self,
        loads: Vec<(&AnyKey, F)>,
        enough_bytes: usize,
    ) -> Result<Vec<EntityRow>> {
        let mut waiting = VecDeque::from(loads);
        let mut running = FuturesOrdered::new();
        let mut rows = Vec::new();
        let mut bytes = 0;
        loop {
            while let Some((key, _)) = waiting.front() {
                let size = self.sizes.expected(&key.kind()).unwrap_or(0);
                let expects_enough =
                    !running.is_empty() && bytes + running.len() * size >= enough_bytes;
                if running.len() == MAX_REQUESTS || expects_enough {
                    break;
                }
                if let Some((_, load)) = waiting.pop_front() {
                    running.push_back(load);
                }
            }
            let Some(row) = running.next().await.transpose()? else { return Ok(rows) };
            self.sizes.note(&row);
            bytes += row.size();
            rows.push(row);
            if bytes >= enough_bytes {
                return Ok(rows);
            }
        }
    }
}

/// Every row of the table, in pages that are sized by the rows of the page before.
pub(crate) struct TableScan {
    /// Where the next page starts, unless that is the first.
    pub(crate) resume: Option<String>,
    limit: usize,
    has_ended: bool,
}

impl TableScan {
    pub(crate) fn new(resume: Option<String>) -> Self {
        Self { resume, limit: FIRST_PAGE, has_ended: false }
    }

    pub(crate) async fn next(&mut self, store: &Store) -> Result<Option<Vec<Row>>> {
        if self.has_ended {
            return Ok(None);
        }
        let page = store.page(None, self.limit, self.resume.take()).await?;
        self.has_ended = page.resume.is_none();
        self.resume = page.resume;
        if let Some(last) = page.rows.last() {
            let most = if names::is_shard(&last.partition) { INDEX_PAGE } else { ENTITY_PAGE };
            let largest = page.rows.iter().map(|row| row.cells.size()).max().unwrap_or(0);
            self.limit = (PAGE_BYTES / largest.max(1)).clamp(1, most.min(self.limit * 4));
        }
        Ok(Some(page.rows))
    }
}
