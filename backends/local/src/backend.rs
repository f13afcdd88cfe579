//! Opening and closing a local store, and its implementation of [`Backend`].

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use async_trait::async_trait;
use kinstore_core::backend::{
    Attempt, Backend, Capabilities, Catalogue, Deadline, Listener, Mutation, Stored, Topic, View,
};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;

use crate::attempt::LocalAttempt;
use crate::cache::Caches;
use crate::commit::{Committer, Job};
use crate::engine::redb::Redb;
use crate::engine::{Batch, Costs, Engine, folder_beside, sync_folder_of, unavailable};
use crate::queue::Queue;
use crate::state::{Shared, State, blocking, closed};
use crate::{rows, upkeep};

/// How a local store is opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LocalOptions {
    /// The memory for all of its caches: 256 MiB by default.
    pub cache_bytes: usize,
    /// Whether a store that does not exist is created, as it is by default.
    pub create: bool,
    /// Whether a redb file is read whole and checked on opening, as it is by default. Without
    /// that, a damaged row is still an error when read, but a damaged page may hide rows.
    pub check_file: bool,
}

impl Default for LocalOptions {
    fn default() -> Self {
        Self { cache_bytes: 256 << 20, create: true, check_file: true }
    }
}

impl LocalOptions {
    pub(crate) fn require_create(&self) -> Result<()> {
        if self.create {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::NotFound, "there is no store there"))
        }
    }
}

/// A store on this machine. Dropping it finishes the writes under way and closes it.
pub struct LocalBackend {
    name: String,
    pub(crate) costs: Costs,
    pub(crate) shared: Arc<Shared>,
    queue: Queue,
    resources: Arc<Mutex<Option<Resources>>>,
}

/// What an open store holds. A backup or a close keeps it locked throughout, so they never overlap.
struct Resources {
    engine: Arc<dyn Engine>,
    committer: JoinHandle<()>,
    upkeep: JoinHandle<()>,
}

impl LocalBackend {
    /// A new, empty store that lasts as long as this value.
    pub fn memory(options: &LocalOptions) -> Result<Self> {
        Self::start("memory:".to_owned(), Arc::new(Redb::in_memory(options)?), options)
    }

    /// A store in one redb file.
    pub async fn redb(file: impl AsRef<Path>, options: &LocalOptions) -> Result<Self> {
        Self::open("redb", file.as_ref(), options, Redb::open).await
    }

    /// A store in a RocksDB folder.
    #[cfg(feature = "rocksdb")]
    pub async fn rocksdb(folder: impl AsRef<Path>, options: &LocalOptions) -> Result<Self> {
        Self::open("rocksdb", folder.as_ref(), options, crate::engine::rocksdb::RocksDb::open).await
    }

    async fn open<E: Engine>(
        scheme: &str,
        path: &Path,
        options: &LocalOptions,
        open: fn(&Path, &LocalOptions) -> Result<E>,
    ) -> Result<Self> {
        let name = format!("{scheme}:{}", path.display());
        let context = format!("cannot open {name}");
        let path = path.to_owned();
        let options = options.clone();
        let opened = blocking(move || {
            let engine = open(&path, &options)?;
            Self::start(name, Arc::new(engine), &options)
        });
        opened.await.map_err(|error| error.within(context))
    }

    pub(crate) fn start(
        name: String,
        engine: Arc<dyn Engine>,
        options: &LocalOptions,
    ) -> Result<Self> {
        let catalogue = read_or_create_catalogue(&*engine)?;
        let costs = engine.costs();
        let shared = Arc::new(Shared {
            published: Default::default(),
            epoch: catalogue.epoch().into(),
            caches: Caches::new(options.cache_bytes - costs.cache_bytes),
            listeners: Arc::default(),
            pace: Default::default(),
            upkeep: Default::default(),
            stopping: false.into(),
        });
        shared.listeners.set_hears_every_write(true);
        let state = State::new(shared.clone(), 0, Arc::new(catalogue), engine.snapshot()?);
        *shared.published.write() = Some(state.clone().into());

        let committer = Committer::new(engine.clone(), shared.clone(), state);
        let (queue, serve) = Queue::new(committer, shared.clone());
        let committer = spawn("kinstore-commit", serve)?;
        let upkeep = spawn("kinstore-upkeep", {
            let engine = engine.clone();
            let shared = shared.clone();
            move || upkeep::serve(&*engine, &shared)
        })?;
        let resources = Arc::new(Mutex::new(Some(Resources { engine, committer, upkeep })));
        Ok(Self { name, costs, shared, queue, resources })
    }

    /// Refuses new writes. The function that it returns waits until the engine is closed.
    fn stop(&self) -> impl FnOnce() -> Result<()> + use<> {
        self.queue.stop();
        self.shared.upkeep.stop();
        let resources = self.resources.clone();
        move || {
            let mut resources = resources.lock();
            let Some(Resources { engine, committer, upkeep }) = resources.take() else {
                return Ok(());
            };
            let committer_ended = committer.join();
            engine.shut_down();
            let ended = upkeep.join().and(committer_ended);
            drop(engine);
            ended.map_err(|_| Error::new(ErrorKind::Closed, "a thread of the store panicked"))
        }
    }

    /// Runs long work on the engine. The store does not close meanwhile.
    async fn with_engine(
        &self,
        work: impl FnOnce(&dyn Engine) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let resources = self.resources.clone();
        blocking(move || {
            let resources = resources.lock();
            let open = resources.as_ref().ok_or_else(closed)?;
            work(&*open.engine)
        })
        .await
    }
}

impl Drop for LocalBackend {
    fn drop(&mut self) {
        let wait_until_closed = self.stop();
        wait_until_closed().ok();
    }
}

impl fmt::Debug for LocalBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl Backend for LocalBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn catalogue(&self) -> Result<Arc<Catalogue>> {
        let published = self.shared.published.read();
        let latest = published.as_ref().ok_or_else(closed)?;
        Ok(latest.state.catalogue.clone())
    }

    fn epoch(&self) -> u64 {
        self.shared.epoch.load(Ordering::Acquire)
    }

    async fn replace_catalogue(&self, next: Catalogue) -> Result<()> {
        let no_deadline = Deadline::after(Duration::MAX);
        self.queue.submit(Job::Catalogue(next), &no_deadline).await?;
        Ok(())
    }

    async fn get(&self, key: &AnyKey) -> Result<Option<Stored>> {
        consume_budget().await;
        if self.shared.stopping.load(Ordering::Relaxed) {
            return Err(closed());
        }
        match self.shared.caches.entity(key, u64::MAX) {
            Some(stored) => Ok(Some(stored)),
            None => self.shared.state()?.load(key).await,
        }
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        Ok(self.shared.state()?)
    }

    async fn write(
        &self,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Result<Option<Stored>>> {
        let count = mutations.len();
        let outcomes = self.queue.submit(Job::Write(mutations), deadline).await;
        outcomes.unwrap_or_else(|error| vec![Err(error); count])
    }

    async fn begin(&self, _contended: &[AnyKey]) -> Result<Arc<dyn Attempt>> {
        let latest = self.shared.published.read().clone().ok_or_else(closed)?;
        Ok(Arc::new(LocalAttempt::new(latest, self.queue.clone())))
    }

    fn listen(&self, topic: Topic) -> Listener {
        self.shared.listeners.add(topic)
    }

    async fn backup(&self, to: &Path) -> Result<()> {
        let path = to.to_owned();
        let copied = self.with_engine(move |engine| copy(engine, &path)).await;
        copied.map_err(|error| error.within(format_args!("cannot back up to {}", to.display())))
    }

    async fn vacuum(&self) -> Result<u64> {
        if !self.costs.compacts_alone {
            self.with_engine(|engine| engine.compact()).await?;
            return Ok(0);
        }
        let no_deadline = Deadline::after(Duration::MAX);
        self.queue.submit(Job::Compact, &no_deadline).await?;
        Ok(0)
    }

    async fn close(&self) -> Result<()> {
        blocking(self.stop()).await
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work).map_err(unavailable)
}

/// Reads the catalogue. A new store is given an empty one.
fn read_or_create_catalogue(engine: &dyn Engine) -> Result<Catalogue> {
    if let Some(catalogue) = rows::read_catalogue(&*engine.snapshot()?)? {
        return Ok(catalogue);
    }
    let empty = Catalogue::default();
    let mut batch = Batch::default();
    batch.set_catalogue(&empty, &empty)?;
    engine.commit(&batch)?;
    Ok(empty)
}

/// Copies to a temporary folder and then renames, so that half a backup never appears at `to`.
fn copy(engine: &dyn Engine, to: &Path) -> Result<()> {
    let check_free = || match to.symlink_metadata() {
        Ok(_) => Err(Error::new(ErrorKind::AlreadyExists, "something is there already")),
        Err(_) => Ok(()),
    };
    check_free()?;
    let beside = folder_beside(to)?;
    let partial = beside.path().join("store");
    engine.copy_to(&partial)?;
    check_free()?;
    std::fs::rename(partial, to).map_err(unavailable)?;
    sync_folder_of(to).map_err(unavailable)
}

#[cfg(test)]
mod tests {
    use kinstore_core::{Datastore, Dynamic, Manifest, Settings};

    use super::*;

    #[tokio::test]
    async fn a_released_attempt_holds_nothing_and_refuses_reads() {
        let backend = Arc::new(LocalBackend::memory(&LocalOptions::default()).unwrap());
        let manifest = Manifest::from_yaml("");
        let db = Datastore::open(backend.clone(), manifest, Settings::default()).await.unwrap();
        let keys = [AnyKey::new("A", 1)];

        let attempt = backend.begin(&[]).await.unwrap();
        attempt.get_many(&keys, usize::MAX).await.unwrap();
        let published = backend.shared.published.read().clone().unwrap();
        let state = Arc::downgrade(&published.state);
        let pin = Arc::downgrade(&published.transactions);
        drop(published);
        // After a later commit, only the attempt holds them.
        db.put(&Dynamic::key("A", 1), Dynamic::new()).await.unwrap();
        assert_eq!((state.strong_count(), pin.strong_count()), (1, 1));

        attempt.release();
        assert_eq!((state.strong_count(), pin.strong_count()), (0, 0));
        let errors = [
            attempt.get_many(&keys, usize::MAX).await.unwrap_err(),
            attempt.observe(None, keys.first()).await.unwrap_err(),
            attempt.commit(Vec::new(), &Deadline::after(Duration::MAX)).await.unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(error.to_string().contains("has ended"), "{error}");
        }
    }
}
