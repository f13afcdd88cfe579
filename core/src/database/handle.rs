//! A handle on an open store, and what it may reach.

use std::fmt;
use std::sync::Arc;

use super::cleanup::CleanupGuard;
use super::pending::Pending;
use super::store::Store;
use crate::values::{AnyKey, Error, Result, check_namespace};

/// An open store, used without models: kinds and property names are run-time values, and entities
/// are [`Dynamic`](crate::Dynamic). Writes still obey all that the store's catalogue declares.
///
/// [`Handle::database`](crate::Handle::database) gives one. Clones are cheap and share the store.
#[derive(Clone)]
pub struct Database {
    pub(crate) store: Arc<Store>,
    /// The only namespace that it reaches, if it is confined to one.
    pub(super) namespace: Option<Arc<str>>,
    /// The transaction that it belongs to, if any.
    pub(super) pending: Option<Arc<Pending>>,
    pub(super) is_read_only: bool,
    /// Whether its queries may use the store's indexes that the manifest lacks.
    pub(super) uses_any_index: bool,
    /// Keeps the store's background clean-up going. A read-only handle has none.
    pub(super) cleanup_guard: Option<Arc<CleanupGuard>>,
}

impl Database {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            store: Arc::new(store),
            namespace: None,
            pending: None,
            is_read_only: false,
            uses_any_index: false,
            cleanup_guard: None,
        }
    }

    /// The same store, confined to one namespace. Its queries and its automatic keys are there, and
    /// it refuses the keys of any other.
    pub fn namespace(&self, namespace: &str) -> Result<Self> {
        check_namespace(namespace.as_bytes())?;
        if self.namespace.as_deref().is_some_and(|own| own != namespace) {
            return Err(Error::invalid("this handle is confined to another namespace"));
        }
        Ok(Self { namespace: Some(namespace.into()), ..self.clone() })
    }

    /// The same store, through which nothing can be changed. It refuses writes, and builds no index
    /// for a query, even in development mode. It neither wakes the
    /// [background clean-up](super::Settings::background_cleanup) nor keeps it going.
    #[must_use]
    pub fn read_only(&self) -> Self {
        Self { is_read_only: true, cleanup_guard: None, ..self.clone() }
    }

    /// The same store, whose queries may use any index that is ready, even one that the manifest
    /// lacks.
    #[must_use]
    pub fn using_any_index(&self) -> Self {
        Self { uses_any_index: true, ..self.clone() }
    }

    pub(crate) fn namespace_name(&self) -> &str {
        self.namespace.as_deref().unwrap_or("")
    }

    pub(crate) fn is_in_transaction(&self) -> bool {
        self.pending.is_some()
    }

    pub(crate) fn pending(&self) -> Result<&Pending> {
        self.pending.as_deref().ok_or_else(|| Error::invalid("this is no transaction"))
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.is_read_only { Err(Error::invalid("this handle is read-only")) } else { Ok(()) }
    }

    /// Refuses a handle that is confined to a namespace.
    pub(crate) fn check_reads_whole_store(&self) -> Result<()> {
        if self.namespace.is_some() {
            let message =
                "this concerns the whole store, and the handle is confined to a namespace";
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    /// Refuses a handle that is confined to a namespace or is read-only.
    pub(crate) fn check_writes_whole_store(&self) -> Result<()> {
        self.check_reads_whole_store()?;
        self.check_writable()
    }

    /// Refuses a key that is invalid, or out of this handle's reach.
    #[inline]
    pub(crate) fn admit(&self, key: &AnyKey) -> Result<()> {
        key.check()?;
        self.check_reaches(key)
    }

    #[inline]
    pub(super) fn check_reaches(&self, key: &AnyKey) -> Result<()> {
        match self.namespace.as_deref() {
            Some(own) if own != key.namespace() => {
                let message = format!(
                    "this handle is confined to the namespace `{own}`; make keys with its `key` method, or with `in_namespace`"
                );
                Err(Error::invalid(message).with_key(key))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Database");
        fields.field("backend", &self.store.backend).field("namespace", &self.namespace);
        fields.finish_non_exhaustive()
    }
}
