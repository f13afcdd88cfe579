//! What all the handles on one open store share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::cleanup::Cleanup;
use super::metrics::Metrics;
use super::query::{Warnings, Watches};
use super::rewrite::Rewrite;
use super::settings::Settings;
use super::subscriptions::Feeds;
use super::total_locks::TotalLocks;
use super::turns::Turns;
use crate::backend::{Backend, Capabilities, Deadline, View};
use crate::catalogue::{Catalogue, Declarations, Expiry, Generation, IndexState, Schema};
use crate::exec::UsedIndexes;
use crate::planning::{Spec, Walk};
use crate::values::{Error, ErrorKind, IndexDefinition, Result};

/// What a program brings to a store, as data.
pub(crate) struct Program {
    /// Its models, by kind.
    pub(crate) schemas: HashMap<&'static str, &'static Schema>,
    /// The composite indexes that its queries may use.
    pub(crate) indexes: Vec<IndexDefinition>,
    /// Its migrations and its other rewrites, in their order.
    pub(crate) rewrites: Vec<Rewrite>,
    /// Whether its queries use whatever indexes the store has in place of `indexes`, as a tool's
    /// do.
    pub(crate) follows_store: bool,
    pub(crate) index_provider: Option<Box<dyn IndexProvider>>,
}

/// Builds an index when a query first needs it, in tests and in development mode.
#[async_trait]
pub(crate) trait IndexProvider: Send + Sync {
    /// Whether it may have anything to build for this kind.
    fn covers(&self, kind: &str) -> bool;

    /// Builds the indexes that a query lacks, as far as it may.
    async fn provide(&self, store: &Store, spec: &Spec, walk: Walk) -> Result<()>;
}

pub(crate) struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) capabilities: Capabilities,
    pub(crate) settings: Settings,
    /// The program's models, by kind.
    pub(crate) schemas: HashMap<&'static str, &'static Schema>,
    /// By kind, the composite indexes that queries may use. The provider adds to them.
    pub(crate) indexes: RwLock<HashMap<String, Arc<[IndexDefinition]>>>,
    pub(crate) rewrites: Vec<Rewrite>,
    follows_store: bool,
    pub(super) index_provider: Option<Box<dyn IndexProvider>>,
    /// An epoch of the catalogue at which no kind expires. It spares most gets a look at the
    /// catalogue.
    epoch_without_expiry: AtomicU64,
    /// When the program's models became the store's. There is none if the store has later ones.
    pub(crate) declared_at: OnceLock<Generation>,
    /// When the program finished opening the store.
    pub(crate) opened_at: OnceLock<Generation>,
    pub(crate) random: Mutex<fastrand::Rng>,
    pub(super) turns: Turns,
    pub(super) total_locks: TotalLocks,
    pub(super) watches: Watches,
    pub(crate) metrics: Option<Box<Metrics>>,
    pub(super) warnings: Warnings,
    pub(crate) used_indexes: Box<UsedIndexes>,
    pub(crate) cleanup: Arc<Cleanup>,
    pub(crate) feeds: Arc<Feeds>,
    /// Whether the leases in the store may be those of a program that has ended, and no other has
    /// it open.
    pub(crate) has_orphaned_leases: tokio::sync::Mutex<bool>,
    /// Held while indexes are added and built, so that racing queries build each once.
    pub(crate) building: tokio::sync::Mutex<()>,
}

impl Store {
    /// It changes nothing in the backend, so the program's models are not declared yet.
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        program: Program,
        settings: Settings,
    ) -> Result<Self> {
        if backend.catalogue()?.is_unfinished_copy {
            let message = "this store is a copy that has not been finished; run the copy again";
            return Err(Error::new(ErrorKind::Incompatible, message));
        }
        let seed = settings.seed.map_or_else(getrandom::u64, Ok).map_err(|error| {
            let message = format!("the system gives no random numbers: {error}");
            Error::new(ErrorKind::Unavailable, message)
        })?;
        let mut by_kind = HashMap::<String, Vec<_>>::default();
        for index in program.indexes {
            by_kind.entry(index.kind.clone()).or_default().push(index);
        }
        let indexes = by_kind.into_iter().map(|(kind, indexes)| (kind, indexes.into()));
        Ok(Self {
            capabilities: backend.capabilities(),
            backend,
            settings,
            schemas: program.schemas,
            indexes: RwLock::new(indexes.collect()),
            rewrites: program.rewrites,
            follows_store: program.follows_store,
            index_provider: program.index_provider,
            epoch_without_expiry: 0.into(),
            declared_at: OnceLock::new(),
            opened_at: OnceLock::new(),
            random: fastrand::Rng::with_seed(seed).into(),
            turns: Turns::default(),
            total_locks: TotalLocks::default(),
            watches: Watches::default(),
            metrics: Metrics::register(),
            warnings: Warnings::default(),
            used_indexes: Box::default(),
            cleanup: Arc::default(),
            feeds: Arc::default(),
            has_orphaned_leases: Default::default(),
            building: Default::default(),
        })
    }

    /// The composite indexes that a query of this kind may use.
    pub(crate) fn usable_indexes(
        &self,
        name: &str,
        catalogue: &Catalogue,
        is_any_usable: bool,
    ) -> Arc<[IndexDefinition]> {
        if !self.follows_store && !is_any_usable {
            return self.indexes.read().get(name).cloned().unwrap_or_default();
        }
        let Some(kind) = catalogue.kinds.get(name) else { return Arc::default() };
        let ready = kind.indexes.composite().filter(|index| index.state == IndexState::Ready);
        ready.map(|index| index.definition(name)).collect()
    }

    pub(crate) fn declarations<'a>(
        &'a self,
        kind: &str,
        catalogue: &'a Catalogue,
    ) -> Declarations<'a> {
        Declarations { schema: self.schemas.get(kind).copied(), kind: catalogue.kinds.get(kind) }
    }

    /// The time for one operation.
    #[inline]
    pub(crate) fn deadline(&self) -> Deadline {
        Deadline::after(self.settings.deadline)
    }

    /// The time by its clock, in microseconds.
    pub(crate) fn now(&self) -> i64 {
        crate::values::micros(self.settings.clock.now())
    }

    /// The catalogue as it is now, whatever other processes have done to it.
    pub(crate) async fn latest_catalogue(&self) -> Result<Arc<Catalogue>> {
        self.deadline().read(self.backend.latest_catalogue()).await
    }

    /// A view that has the latest catalogue.
    pub(crate) async fn latest_view(&self) -> Result<Arc<dyn View>> {
        self.latest_catalogue().await?;
        self.backend.view().await
    }

    /// What to judge expiry by, if this kind expires or, without one, if any does.
    #[inline]
    pub(crate) fn expiry(&self, catalogue: &Arc<Catalogue>, kind: Option<&str>) -> Option<Expiry> {
        catalogue.has_expiry(kind).then(|| Expiry {
            catalogue: catalogue.clone(),
            now: self.now(),
            listener: None,
            soonest: None,
        })
    }

    /// [`expiry`](Self::expiry) by the latest catalogue that the backend has seen.
    #[inline]
    pub(crate) fn current_expiry(&self, kind: Option<&str>) -> Result<Option<Expiry>> {
        if self.backend.epoch() == self.epoch_without_expiry.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let catalogue = self.backend.catalogue()?;
        if let Some(expiry) = self.expiry(&catalogue, kind) {
            return Ok(Some(expiry));
        }
        if !catalogue.has_expiry(None) {
            self.epoch_without_expiry.store(catalogue.epoch, Ordering::Relaxed);
        }
        Ok(None)
    }

    /// Refuses a model that the store was not opened with: the catalogue would not declare it.
    pub(crate) fn check_model(&self, schema: &'static Schema) -> Result<()> {
        if let Some(known) = self.schemas.get(schema.kind)
            && (std::ptr::eq(*known, schema) || known.properties == schema.properties)
        {
            return Ok(());
        }
        let name = schema.type_name;
        Err(Error::invalid(format!(
            "`{name}` is not in the manifest that this store was opened with"
        )))
    }
}
