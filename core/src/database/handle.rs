//! The open store: reads, writes, transactions and the upkeep of its catalogue.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::pending::Pending;
use super::progress::Watcher;
use super::turns::Turns;
use crate::backend::{Backend, Capabilities, Deadline, View};
use crate::catalogue::{Catalogue, Declarations, Expiry, Schema};
use crate::typed::{Key, Manifest, Model};
use crate::values::{AnyKey, Clock, Error, IndexDefinition, Result, ToId, check_namespace};

/// How a store behaves, whatever its backend.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Gives `auto_now`, `auto_now_add` and `expires` their time.
    pub clock: Clock,
    /// Makes automatic ids and versions repeat from run to run, for tests. Two programs on one
    /// store must never share a seed.
    pub seed: Option<u64>,
    /// Tells a restart of this program from a new version that has the same models as an earlier one.
    /// By default it is a hash of the program's file.
    pub build_id: Option<u64>,

    /// A query without its index has it built and recorded in `index.yaml`, and is not refused.
    /// By default this is on only with `KINSTORE_DEV=1`.
    pub development: bool,
    /// How long a read, a query or a write may wait, retries included: 30 seconds by default. One on
    /// over a thousand entities has that long for each batch of them.
    pub deadline: Duration,
    /// How long a transaction may take, retries included: 30 seconds by default.
    pub transaction_deadline: Duration,
    /// Whether `open` returns without building new indexes, and leaves that to
    /// [`Datastore::build_indexes`].
    pub defer_builds: bool,
    /// Is told how long work is getting on.
    pub watcher: Watcher,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            seed: None,
            build_id: None,
            development: std::env::var_os("KINSTORE_DEV").is_some_and(|value| value == "1"),
            deadline: Duration::from_secs(30),
            transaction_deadline: Duration::from_secs(30),
            defer_builds: false,
            watcher: Watcher::default(),
        }
    }
}

/// An open store. Clones are cheap and share it; it closes when the last is dropped.
///
/// Its reads and writes are those of [`Handle`], to which it derefs.
#[derive(Debug)]
pub struct Datastore(pub(crate) Handle);

/// What a [`Datastore`] and a [`Transaction`] can both do. Both deref to it, so a function that
/// takes `&Handle` serves either.
pub struct Handle {
    pub(crate) store: Arc<Store>,
    /// The only namespace that it reaches, if it is confined to one.
    pub(crate) namespace: Option<Arc<str>>,
    pub(crate) pending: Option<Arc<Pending>>,
    pub(crate) is_read_only: bool,
}

pub(crate) struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) capabilities: Capabilities,
    pub(crate) manifest: Manifest,
    pub(crate) schemas: HashMap<&'static str, &'static Schema>,
    /// By kind, the composite indexes that queries may use. Development mode adds to them.
    pub(crate) indexes: RwLock<HashMap<String, Arc<[IndexDefinition]>>>,
    /// Those that only tests need. Each is built when a query first asks for it.
    pub(crate) test_indexes: Vec<IndexDefinition>,
    /// An epoch of the catalogue at which no kind expires. It spares most gets a look at the catalogue.
    pub(crate) epoch_without_expiry: AtomicU64,
    /// Its models were the store's as of this id of the catalogue.
    pub(crate) declared_at: AtomicU32,
    pub(crate) settings: Settings,
    pub(crate) random: Mutex<fastrand::Rng>,
    pub(crate) turns: Turns,
    /// Held while indexes are added and built, so that racing queries build each once.
    pub(crate) building: tokio::sync::Mutex<()>,
}

impl Datastore {
    /// The same store, confined to one namespace. Its queries run there, and it refuses the keys of
    /// any other. Make its root keys with [`key`](Handle::key).
    pub fn namespace(&self, namespace: &str) -> Result<Self> {
        check_namespace(namespace.as_bytes())?;
        if self.namespace.as_deref().is_some_and(|own| own != namespace) {
            return Err(Error::invalid("this handle is confined to another namespace"));
        }
        Ok(Self(Handle { namespace: Some(namespace.into()), ..self.share() }))
    }

    /// The same store, through which nothing can be changed. It refuses writes, and builds no index
    /// for a query, even in development mode.
    #[must_use]
    pub fn read_only(&self) -> Self {
        Self(Handle { is_read_only: true, ..self.share() })
    }

    /// Copies a local store as of one instant, while it goes on serving. The path must not exist
    /// yet; afterwards it opens as a store of the same backend.
    pub async fn backup(&self, to: impl AsRef<Path>) -> Result<()> {
        self.whole_store()?;
        let span = tracing::debug_span!("backup");
        tracing::Instrument::instrument(self.store.backend.backup(to.as_ref()), span).await
    }

    /// Removes the rows that crashes, conflicts and deletes leave in an Azure store, and returns
    /// how many. It reads the whole table, beside other work. A local store has none.
    pub async fn vacuum(&self) -> Result<u64> {
        self.change_whole_store()?;
        tracing::Instrument::instrument(self.store.backend.vacuum(), tracing::debug_span!("vacuum"))
            .await
    }

    /// Finishes the writes under way and lets go of the store, so that it can be opened again.
    /// Its other handles fail from then on.
    pub async fn close(self) -> Result<()> {
        self.whole_store()?;
        self.store.backend.close().await
    }

    pub(crate) fn change_whole_store(&self) -> Result<()> {
        self.whole_store()?;
        self.check_writable()
    }

    pub(crate) fn whole_store(&self) -> Result<()> {
        match self.namespace {
            Some(_) => Err(Error::invalid(
                "this concerns the whole store, and the handle is confined to a namespace",
            )),
            None => Ok(()),
        }
    }
}

impl Handle {
    /// The key of a root entity in this handle's namespace.
    pub fn key<M: Model>(&self, id: impl ToId) -> Key<M> {
        M::key(id).in_namespace(self.namespace_name())
    }

    /// The time by the store's clock, which stamps and expiry go by.
    pub fn now(&self) -> crate::Timestamp {
        self.store.settings.clock.now()
    }

    pub(crate) fn share(&self) -> Self {
        Self {
            store: self.store.clone(),
            namespace: self.namespace.clone(),
            pending: self.pending.clone(),
            is_read_only: self.is_read_only,
        }
    }

    pub(crate) fn namespace_name(&self) -> &str {
        self.namespace.as_deref().unwrap_or("")
    }

    pub(crate) fn pending(&self) -> Result<&Pending> {
        self.pending.as_deref().ok_or_else(|| Error::invalid("this is no transaction"))
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.is_read_only { Err(Error::invalid("this handle is read-only")) } else { Ok(()) }
    }

    /// Refuses a key that is invalid, or out of this handle's reach.
    #[inline]
    pub(crate) fn admit(&self, key: &AnyKey) -> Result<()> {
        key.check()?;
        match self.namespace.as_deref() {
            Some(own) if own != key.namespace() => {
                let message = format!(
                    "this handle is confined to the namespace `{own}`; make keys with its `key` method"
                );
                Err(Error::invalid(message).with_key(key))
            }
            _ => Ok(()),
        }
    }
}

impl Store {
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
        catalogue.has_expiry(kind).then(|| Expiry { catalogue: catalogue.clone(), now: self.now() })
    }

    /// The same, by the latest catalogue that the backend has seen.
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
        match self.schemas.get(schema.kind) {
            Some(known)
                if std::ptr::eq(*known, schema) || known.properties == schema.properties =>
            {
                Ok(())
            }
            _ => Err(Error::invalid(format!(
                "`{}` is not in the manifest that this store was opened with",
                schema.type_name
            ))),
        }
    }
}

impl Clone for Datastore {
    fn clone(&self) -> Self {
        Self(self.share())
    }
}

impl Deref for Datastore {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Handle");
        fields.field("backend", &self.store.backend).field("namespace", &self.namespace);
        fields.finish_non_exhaustive()
    }
}
