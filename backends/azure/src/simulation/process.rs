//! A program that uses the simulated store, and may crash at any step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kinstore_core::{Clock, Datastore, Manifest, Result, Settings};

use super::service::{Connection, World};
use crate::AzureBackend;
use crate::root::Layout;
use crate::store::Store;

/// Short enough to run out several times in a run.
const LEASE: Duration = Duration::from_millis(300);
/// Long enough for the slowest requests, one after the other.
const DEADLINE: Duration = Duration::from_secs(300);

pub(super) struct Process {
    world: World,
    manifest: Manifest,
    deadline: Duration,
    clock: Clock,
    has_cleanup: bool,
    running: Option<(Datastore, Arc<AtomicBool>)>,
}

impl Process {
    pub(super) fn new(world: &World, manifest: Manifest) -> Self {
        let clock = Clock::stopped_at(Default::default());
        Self {
            world: world.clone(),
            manifest,
            deadline: DEADLINE,
            clock,
            has_cleanup: false,
            running: None,
        }
    }

    /// With the deadline that a program has unless it says otherwise.
    pub(super) fn with_default_deadline(self) -> Self {
        Self { deadline: Settings::default().deadline, ..self }
    }

    pub(super) fn with_cleanup(self, has_cleanup: bool) -> Self {
        Self { has_cleanup, ..self }
    }

    pub(super) fn with_clock(self, clock: &Clock) -> Self {
        Self { clock: clock.clone(), ..self }
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// The store, after starting the program if it is not running.
    pub(super) async fn db(&mut self) -> Result<Datastore> {
        if let Some((db, _)) = &self.running {
            return Ok(db.clone());
        }
        let has_crashed = Arc::<AtomicBool>::default();
        let backend = self.connect(has_crashed.clone()).await?;
        let mut settings = Settings::default();
        settings.seed = Some(self.world.pick(u64::MAX));
        settings.development = false;
        settings.build_id = Some(1);
        settings.clock = self.clock.clone();
        settings.background_cleanup = self.has_cleanup;
        settings.deadline = self.deadline;
        settings.transaction_deadline = self.deadline;
        let db = Datastore::open(Arc::new(backend), self.manifest.clone(), settings).await?;
        self.running = Some((db.clone(), has_crashed));
        Ok(db)
    }

    /// The backend alone, whose requests stop once the program `has_crashed`.
    pub(super) async fn connect(&self, has_crashed: Arc<AtomicBool>) -> Result<AzureBackend> {
        let world = &self.world;
        let connection = Connection { world: world.clone(), has_crashed };
        let store = Store::new(connection, world.pick(u64::MAX), self.deadline);
        let shards = 1 + (world.lock().seed % 2) as u8;
        let store = store.open(Some(Layout::new(shards, LEASE))).await?;
        Ok(AzureBackend { table: String::new(), store })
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
        if let Some((_db, has_crashed)) = self.running.take() {
            has_crashed.store(true, Relaxed);
        }
        None
    }
}
