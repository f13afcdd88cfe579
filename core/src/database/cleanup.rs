//! What wakes the background clean-up, and how long that lives. The admin layer has the work
//! itself.
//!
//! It starts at the first sign of something to do, and ends with the last handle that can write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::background::Background;
use super::handle::Database;
use super::store::Store;
use super::subscriptions::Feeds;
use crate::catalogue::ExpiryListener;

#[derive(Default)]
pub(crate) struct Cleanup {
    /// A query has stepped over an expired entity.
    pub(crate) met_expired: Signal,
    /// There may be entities that will expire, of which the last sweep knew nothing.
    pub(crate) may_expire: Signal,
    /// A write may have left rows for a vacuum.
    pub(crate) may_have_strays: Signal,
    background: Background,
}

/// A flag that one task can wait for.
#[derive(Default)]
pub(crate) struct Signal {
    is_raised: AtomicBool,
    notify: Notify,
}

/// Stops the clean-up, and the subscriptions' workers, when it is dropped. The handles that can
/// write share one.
pub(super) struct CleanupGuard {
    cleanup: Arc<Cleanup>,
    feeds: Arc<Feeds>,
}

impl Signal {
    pub(crate) fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::SeqCst)
    }

    pub(crate) fn lower(&self) {
        self.is_raised.store(false, Ordering::SeqCst);
    }

    pub(crate) async fn raised(&self) {
        while !self.is_raised() {
            self.notify.notified().await;
        }
    }
}

impl Cleanup {
    /// Raises one of its signals.
    pub(crate) fn raise(&self, signal: &Signal) {
        if !signal.is_raised() {
            signal.is_raised.store(true, Ordering::SeqCst);
            signal.notify.notify_one();
            self.background.start();
        }
    }

    pub(crate) fn stop(&self) {
        self.background.stop();
    }
}

impl ExpiryListener for Cleanup {
    fn met_expired(&self) {
        self.raise(&self.met_expired);
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        self.cleanup.stop();
        self.feeds.stop();
    }
}

impl Store {
    /// The runtime for background work, unless the work is to have a thread of its own.
    ///
    /// A shared store's connections belong to the runtime that opened it. A local one can be used
    /// under any executor, or none, so its background work relies on none.
    pub(super) fn background_runtime(&self) -> Option<Handle> {
        if self.capabilities.is_shared { Handle::try_current().ok() } else { None }
    }

    /// Called after each write.
    pub(super) fn note_write(&self) {
        let cleanup = &self.cleanup;
        if !self.capabilities.has_exact_entries {
            cleanup.raise(&cleanup.may_have_strays);
        }
        self.note_expiring_kinds();
    }

    fn note_expiring_kinds(&self) {
        let cleanup = &self.cleanup;
        if !cleanup.may_expire.is_raised() && matches!(self.current_expiry(None), Ok(Some(_))) {
            cleanup.raise(&cleanup.may_expire);
        }
    }
}

impl Database {
    /// This handle, with `work` in the background for as long as it or a writable clone of it
    /// lives. The work must hold only handles from before this call.
    pub(crate) fn with_cleanup(self, work: BoxFuture<'static, ()>) -> Self {
        let cleanup = self.store.cleanup.clone();
        cleanup.background.set(work, self.store.background_runtime());
        self.store.note_expiring_kinds();
        // Opening the store may have raised a signal while there was nothing to start.
        let has_work = cleanup.may_expire.is_raised() || cleanup.may_have_strays.is_raised();
        if has_work || self.store.metrics.is_some() {
            cleanup.background.start();
        }
        self.with_guard()
    }

    /// This handle, whose writable clones keep the store's background work going.
    pub(crate) fn with_guard(self) -> Self {
        let guard =
            CleanupGuard { cleanup: self.store.cleanup.clone(), feeds: self.store.feeds.clone() };
        Self { cleanup_guard: Some(Arc::new(guard)), ..self }
    }

    /// Who is to hear of the expired entities that this handle's queries meet.
    pub(super) fn expiry_listener(&self) -> Option<Arc<dyn ExpiryListener>> {
        let guard = self.cleanup_guard.as_ref()?;
        Some(guard.cleanup.clone())
    }
}
