//! A program that uses the simulated store, and may crash at any step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kinstore_core::{Clock, Datastore, Manifest, Result, Settings};

use super::service::{Connection, World};
use crate::AzureBackend;
use crate::catalogue::Layout;
use crate::store::Store;

/// Short enough to run out several times in a run.
const LEASE: Duration = Duration::from_millis(300);

pub(super) struct Process {
    world: World,
    manifest: Manifest,
    running: Option<(Datastore, Arc<AtomicBool>)>,
}

impl Process {
    pub(super) fn new(world: &World, manifest: Manifest) -> Self {
        Self { world: world.clone(), manifest, running: None }
    }

    /// The store, after starting the program if it is not running.
    pub(super) async fn db(&mut self) -> Result<Datastore> {
        if let Some((db, _)) = &self.running {
            return Ok(db.clone());
        }
        let (world, has_crashed) = (&self.world, Arc::<AtomicBool>::default());
        let store = Store::new(
            Connection { world: world.clone(), has_crashed: has_crashed.clone() },
            world.pick(u64::MAX),
        );
        let shards = 1 + (world.lock().seed % 2) as u8;
        let backend = AzureBackend {
            table: String::new(),
            store: store.open(Some(Layout::new(shards, LEASE))).await?,
        };
        let mut settings = Settings::default();
        (settings.seed, settings.development) = (Some(world.pick(u64::MAX)), false);
        settings.clock = Clock::stopped_at(Default::default());
        let db = Datastore::open(Arc::new(backend), self.manifest.clone(), settings).await?;
        Ok(self.running.insert((db, has_crashed)).0.clone())
    }

    /// Runs some work, unless the program crashes on the way.
    pub(super) async fn risk<T>(
        &mut self,
        work: impl AsyncFnOnce(Datastore) -> Result<T>,
    ) -> Option<Result<T>> {
        let world = self.world.clone();
        let crash = async {
            if world.pick(6) > 0 {
                std::future::pending::<()>().await;
            }
            world.dawdle(120).await;
        };
        tokio::select! {
            biased;
            outcome = async { work(self.db().await?).await } => return Some(outcome),
            () = crash => {}
        }
        self.running.take().inspect(|(_, has_crashed)| has_crashed.store(true, Relaxed));
        None
    }
}
