//! Where a test keeps its store, and the helpers with which tests open and check it.

use std::sync::Arc;

use async_trait::async_trait;
use kinstore::jiff::Timestamp;
use kinstore::{Datastore, Error, ErrorKind, Manifest, Result};
use kinstore_core::Settings;
use kinstore_core::backend::Backend;

/// What a test returns.
pub type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// The place of one store, which starts out empty.
#[async_trait]
pub trait Site: Sync {
    /// Opens the store. A test drops one connection before it makes the next.
    async fn connect(&self) -> Result<Arc<dyn Backend>>;

    /// Whether several connections can be open at once, as by several processes.
    fn is_shared(&self) -> bool {
        false
    }

    /// By how much to divide the rounds of the longer tests, for a backend that is slow to reach.
    fn slowness(&self) -> usize {
        1
    }
}

/// Runs one test on a runtime of its own, and panics if it fails.
pub fn run(site: &dyn Site, test: impl AsyncFnOnce(&dyn Site) -> Outcome) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
    runtime.unwrap().block_on(test(site)).unwrap();
}

/// An emulator on a busy machine can take minutes over a large commit. Tests of deadlines set
/// their own.
const DEADLINE: std::time::Duration = std::time::Duration::from_secs(300);

pub(crate) fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.development = false;
    // Tests count what a sweep deletes. Those of the background clean-up turn it on.
    settings.background_cleanup = false;
    settings.build_id = Some(1);
    settings.deadline = DEADLINE;
    settings.transaction_deadline = DEADLINE;
    settings
}

/// Settings with which an open declares new indexes, and leaves them to be built later.
pub(crate) fn deferring_builds() -> Settings {
    let mut settings = settings();
    settings.defer_builds = true;
    settings
}

/// The time this many seconds after the epoch, for a stopped clock.
pub(crate) fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// The suite's models, and the indexes that its build generated.
pub(crate) fn manifest() -> Manifest {
    use crate::models::*;
    kinstore::manifest!(Book, Note, Item, Folder, Counter, Everything)
}

pub(crate) async fn open(site: &dyn Site) -> Result<Datastore> {
    open_with(site, manifest(), settings()).await
}

pub(crate) async fn open_with(
    site: &dyn Site,
    manifest: Manifest,
    settings: Settings,
) -> Result<Datastore> {
    Datastore::open(site.connect().await?, manifest, settings).await
}

pub(crate) async fn assert_clean(db: &Datastore) -> Outcome {
    let report = db.verify().await?;
    assert!(report.is_clean(), "{report:?}");
    Ok(())
}

/// Asserts that the call failed in this way, with each of these words in its message.
#[track_caller]
pub(crate) fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = outcome.err().expect("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "`{word}` is not in: {error}");
    }
    error
}
