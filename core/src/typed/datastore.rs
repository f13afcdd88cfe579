//! An open store, as a program with models uses it. Its work on the whole store is in
//! [`admin`](super::admin).

use std::ops::{Deref, Range};
use std::sync::Arc;

use futures_util::stream::{BoxStream, StreamExt};

use super::handle::Handle;
use super::manifest::Manifest;
use super::transaction::Transaction;
use crate::admin;
use crate::backend::Backend;
use crate::database::Settings;
use crate::typed::{Entity, Model};
use crate::values::{AnyKey, Dynamic, Error, Result, Stored};

/// An open store. Clones are cheap and share it; it closes when the last is dropped.
///
/// Its reads and writes are those of [`Handle`], to which it derefs.
#[derive(Debug)]
pub struct Datastore(Handle);

impl Datastore {
    /// Opens a store on any backend. `kinstore::open` opens one by its URL.
    ///
    /// It declares the manifest's models, adds its indexes, and returns once they are built. It
    /// removes nothing but expired entities. If a stored entity does not suit its model, and the
    /// manifest has no [rewrite](Manifest::rewrite) for it, it fails with nothing changed.
    pub async fn open(
        backend: Arc<dyn Backend>,
        manifest: Manifest,
        settings: Settings,
    ) -> Result<Self> {
        let program = manifest.resolve(settings.development)?;
        let db = admin::open(backend, program, settings).await?;
        Ok(Self(Handle(db)))
    }

    /// The same store, confined to one namespace. Its queries run there, and it refuses the keys of
    /// any other. Make its root keys with [`key`](Handle::key).
    pub fn namespace(&self, namespace: &str) -> Result<Self> {
        Ok(Self(Handle(self.database().namespace(namespace)?)))
    }

    /// The same store, through which nothing can be changed. It refuses writes, and builds no index
    /// for a query, even in development mode. It neither wakes the
    /// [background clean-up](Settings::background_cleanup) nor keeps it going.
    #[must_use]
    pub fn read_only(&self) -> Self {
        Self(Handle(self.database().read_only()))
    }

    /// Runs `body` as if nothing else used the store meanwhile, and stores all of its writes or
    /// none.
    ///
    /// Its gets and queries see its own writes. If something that it read changes before it
    /// commits, a fresh clone of `body` runs again, so `body` should have no effect outside the
    /// transaction.
    ///
    /// If the [deadline](Settings::transaction_deadline) passes first, `body` is dropped. The error
    /// is then a [`Conflict`](crate::ErrorKind::Conflict) if an attempt had lost to another writer,
    /// and otherwise [`Unavailable`](crate::ErrorKind::Unavailable). An error from `body`, a panic,
    /// or dropping the future before the commit stores nothing.
    pub async fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&Transaction) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let db = self.database();
        db.retry_as(db.store.settings.transaction_deadline, Transaction::new, body).await
    }

    /// Reserves `count` consecutive ids of a kind, under any parent. They are never automatic ids,
    /// and are never allocated again.
    pub async fn allocate_ids<M: Model>(&self, count: u32) -> Result<Range<i64>> {
        self.database().allocate_ids(M::KIND, count).await
    }

    /// The kinds that have entities in this handle's namespace, in order.
    pub async fn kinds(&self) -> Result<Vec<String>> {
        self.database().kinds().await
    }

    /// The first `limit` namespaces that this handle reaches and that have entities, in order. The
    /// default one is the empty name. One that has just lost its last entity may still be listed.
    pub async fn namespaces(&self, limit: usize) -> Result<Vec<String>> {
        self.database().namespaces(limit).await
    }

    /// Every entity that this handle reaches, kind by kind, in every namespace unless it is
    /// confined to one. On a local store they are of one instant.
    pub fn export(&self) -> BoxStream<'static, Result<Entity<Dynamic>>> {
        let decode = |found: Result<(AnyKey, Stored)>| {
            found.and_then(|(key, stored)| Entity::decode(key, &stored))
        };
        self.database().export().map(decode).boxed()
    }

    /// Finishes the writes under way and lets go of the store, so that it can be opened again.
    /// The background clean-up stops, and the store's other handles fail from then on.
    pub async fn close(self) -> Result<()> {
        let db = self.database();
        db.check_reads_whole_store()?;
        db.store.cleanup.stop();
        db.store.feeds.close(&db.store).await;
        db.store.backend.close().await
    }
}

impl Clone for Datastore {
    fn clone(&self) -> Self {
        Self(Handle(self.database().clone()))
    }
}

impl Deref for Datastore {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}
