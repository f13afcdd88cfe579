//! Several programs on one store at once.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use kinstore::{Datastore, Manifest, Model, Result, Work};
use kinstore_core::backend::Backend;
use kinstore_core::{Settings, Watcher};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::site::{Site, settings};

/// Each program has a connection of its own where the backend allows that, and so a catalogue that
/// may be out of date.
pub(crate) struct Fleet<'a> {
    site: &'a dyn Site,
    first: Arc<dyn Backend>,
}

/// The manifest of one model, with these entries of an `index.yaml`.
pub(crate) fn only<M: Model>(entries: &str) -> Manifest {
    Manifest::from_yaml(format!("indexes: [{entries}]")).model::<M>()
}

impl<'a> Fleet<'a> {
    pub(crate) async fn new(site: &'a dyn Site) -> Result<Self> {
        Ok(Self { site, first: site.connect().await? })
    }

    pub(crate) async fn open(&self, manifest: Manifest) -> Result<Datastore> {
        self.open_with(manifest, settings()).await
    }

    pub(crate) async fn open_with(
        &self,
        manifest: Manifest,
        settings: Settings,
    ) -> Result<Datastore> {
        Datastore::open(self.connect().await?, manifest, settings).await
    }

    pub(crate) async fn connect(&self) -> Result<Arc<dyn Backend>> {
        if self.site.is_shared() { self.site.connect().await } else { Ok(self.first.clone()) }
    }

    /// Opens the store, but stops at the first report of `work` until `meanwhile` is done.
    pub(crate) async fn open_around<T>(
        &self,
        manifest: Manifest,
        work: Work,
        meanwhile: impl Future<Output = T>,
    ) -> (Result<Datastore>, T) {
        let (stopped, has_stopped) = oneshot::channel();
        let (resume, is_resumed) = oneshot::channel::<()>();
        let gate = Mutex::new(Some((stopped, is_resumed)));
        let mut settings = settings();
        settings.watcher = Watcher::new(move |progress| {
            if progress.work != work {
                return;
            }
            let Some((stopped, is_resumed)) = gate.lock().take() else { return };
            stopped.send(()).unwrap();
            tokio::task::block_in_place(|| is_resumed.blocking_recv()).ok();
        });
        let opening =
            tokio::spawn(Datastore::open(self.connect().await.unwrap(), manifest, settings));
        has_stopped.await.expect("the open never did that work");
        let output = meanwhile.await;
        drop(resume);
        (opening.await.unwrap(), output)
    }

    /// Opens the store, and gives the `done` of its first report of `work`, if it made one.
    pub(crate) async fn open_watching(
        &self,
        manifest: Manifest,
        work: Work,
    ) -> Result<(Datastore, Option<u64>)> {
        let mut settings = settings();
        let first = Arc::new(Mutex::new(None));
        let noted = first.clone();
        settings.watcher = Watcher::new(move |progress| {
            if progress.work == work {
                noted.lock().get_or_insert(progress.done);
            }
        });
        let db = self.open_with(manifest, settings).await?;
        Ok((db, first.lock().take()))
    }

    /// Starts a program that dies in `open`, once some of this work is done.
    pub(crate) async fn crash_during(&self, manifest: Manifest, work: Work) {
        let mut settings = settings();
        settings.watcher = Watcher::new(move |progress| {
            if progress.work == work && progress.done > 0 {
                resume_unwind(Box::new(()));
            }
        });
        let opened = AssertUnwindSafe(self.open_with(manifest, settings)).catch_unwind().await;
        assert!(opened.is_err(), "it was not cut short: {opened:?}");
    }
}
