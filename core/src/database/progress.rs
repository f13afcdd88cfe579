//! Reporting the progress of long work to a program.

use std::fmt;
use std::sync::Arc;

use super::scan::count;
use super::store::Store;
use crate::backend::View;
use crate::catalogue::Kind;
use crate::values::Result;

/// How far one piece of work on one kind has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done.
    pub work: Work,
    /// The kind whose entities are being worked on.
    pub kind: &'a str,
    /// How much is done. Work that is resumed starts from where it had got.
    pub done: u64,
    /// How much there is in all. It grows if entities are written meanwhile.
    pub total: u64,
}

/// Work whose time grows with a kind's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// Seeing whether the entities suit a changed model.
    Checking,
    /// Putting entities through a rewrite, or removing a property from them.
    Rewriting,
    /// Building indexes.
    Indexing,
    /// Reserving the values of a new unique constraint.
    Reserving,
    /// Counting entities into a new aggregate.
    Counting,
    /// Comparing index entries with their entities.
    Verifying,
    /// Copying entities to another store.
    Copying,
    /// Adding up the sizes of entities and their index entries.
    Measuring,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A function that is called with the [`Progress`] of each batch. By default there is none.
#[derive(Clone, Default)]
pub struct Watcher(Option<Arc<Callback>>);

type Callback = dyn Fn(Progress<'_>) + Send + Sync;

impl Watcher {
    /// The function runs on the task that does the work, so it should be quick.
    pub fn new(callback: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}

impl Store {
    /// How many entities a kind has, as the total to report. Without a watcher it is 0, and reads
    /// nothing.
    pub(crate) async fn total_to_report(&self, view: &dyn View, kind: &Kind) -> Result<u64> {
        if self.settings.watcher.0.is_none() {
            return Ok(0);
        }
        count(view, kind.keys()).await
    }

    pub(crate) fn report(&self, work: Work, kind: &str, done: u64, total: u64) {
        tracing::debug!(%work, kind, done, total, "progress");
        if let Some(callback) = &self.settings.watcher.0 {
            callback(Progress { work, kind, done, total: total.max(done) });
        }
    }
}
