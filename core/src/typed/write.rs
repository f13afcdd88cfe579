//! The writes that users call. Each only says where its entities go; [`super::submit`] does the rest.

use super::encode::Place;
use super::key::Key;
use crate::database::Handle;
use crate::typed::{ChildOf, Contents, Entity, Model};
use crate::values::{AnyKey, Result, Version, namespace_prefix};
use crate::write::Expect;

/// Writes of many entities check them all before storing any, and then store each atomically.
/// If the store fails part-way, or a rival takes a key at that moment, the error is
/// [`Incomplete`](crate::ErrorKind::Incomplete) and says which are stored. A [transaction](super::Datastore::transaction) makes them all or nothing.
impl Handle {
    /// Stores a new root entity, with an automatic id.
    pub async fn insert<M: Model>(&self, model: M) -> Result<Entity<M>> {
        self.write_one("insert", self.automatic(None), model).await
    }

    /// Stores a new child of `parent`, with an automatic id. The parent need not exist.
    pub async fn insert_under<P, M: ChildOf<P>>(
        &self,
        parent: &Key<P>,
        model: M,
    ) -> Result<Entity<M>> {
        self.write_one("insert", self.automatic(Some(parent.as_any())), model).await
    }

    /// Stores a new entity at this key, or fails with
    /// [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
    pub async fn insert_at<M: Contents>(&self, key: &Key<M>, model: M) -> Result<Entity<M>> {
        self.write_one("insert", Place::Key(key.as_any().clone(), Expect::Absent), model).await
    }

    /// Stores an entity at this key, whether or not one is there. Stored properties that the model
    /// does not have are kept.
    pub async fn put<M: Contents>(&self, key: &Key<M>, model: M) -> Result<Entity<M>> {
        self.write_one("put", Place::Key(key.as_any().clone(), Expect::Anything), model).await
    }

    /// Stores a changed entity, and returns it with its new version. It fails with
    /// [`Conflict`](crate::ErrorKind::Conflict) if anything wrote the entity since it was read,
    /// and with [`NotFound`](crate::ErrorKind::NotFound) if it is gone.
    pub async fn update<M: Contents>(&self, entity: Entity<M>) -> Result<Entity<M>> {
        let expect = Expect::Version(entity.version());
        let (key, model) = entity.into_parts();
        self.write_one("update", Place::Key(key.into(), expect), model).await
    }

    /// Deletes an entity, and not its descendants. Given a key it succeeds whether or not the
    /// entity exists. Given an entity, or a key and a version, it fails as
    /// [`update`](Self::update) does.
    pub fn delete<T: Target>(
        &self,
        target: T,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, T> {
        self.delete_many([target])
    }

    /// [`insert`](Self::insert) for many.
    pub fn insert_many<M: Model, I: IntoIterator<Item = M>>(
        &self,
        models: I,
    ) -> impl Future<Output = Result<Vec<Entity<M>>>> + Send + use<'_, M, I> {
        self.write(
            "insert",
            models.into_iter().map(|model| (self.automatic(None), model)).collect(),
        )
    }

    /// [`insert_under`](Self::insert_under) for many.
    pub fn insert_many_under<'a, P, M: ChildOf<P>, I: IntoIterator<Item = M>>(
        &'a self,
        parent: &Key<P>,
        models: I,
    ) -> impl Future<Output = Result<Vec<Entity<M>>>> + Send + use<'a, P, M, I> {
        let placed = models.into_iter().map(|model| (self.automatic(Some(parent.as_any())), model));
        self.write("insert", placed.collect())
    }

    /// [`insert_at`](Self::insert_at) for many. If a key is taken, or comes twice, none is stored.
    pub fn insert_many_at<M: Contents, I: IntoIterator<Item = (Key<M>, M)>>(
        &self,
        pairs: I,
    ) -> impl Future<Output = Result<Vec<Entity<M>>>> + Send + use<'_, M, I> {
        let placed =
            pairs.into_iter().map(|(key, it)| (Place::Key(key.into(), Expect::Absent), it));
        self.write("insert", placed.collect())
    }

    /// [`put`](Self::put) for many. If a key comes twice, the later wins.
    pub fn put_many<M: Contents, I: IntoIterator<Item = (Key<M>, M)>>(
        &self,
        pairs: I,
    ) -> impl Future<Output = Result<Vec<Entity<M>>>> + Send + use<'_, M, I> {
        let placed =
            pairs.into_iter().map(|(key, it)| (Place::Key(key.into(), Expect::Anything), it));
        self.write("put", placed.collect())
    }

    /// [`delete`](Self::delete) for many.
    pub fn delete_many<I: IntoIterator<Item: Target>>(
        &self,
        targets: I,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, I> {
        let expecting = |version: Option<_>| version.map_or(Expect::Anything, Expect::Version);
        let targets = targets.into_iter().map(|it| (it.key().clone(), expecting(it.version())));
        self.remove(targets.collect())
    }

    fn automatic(&self, parent: Option<&AnyKey>) -> Place {
        match parent {
            Some(parent) => Place::Under(parent.as_bytes().into()),
            None => Place::Under(namespace_prefix(self.namespace_name())),
        }
    }
}

/// What can be deleted: a [`Key`], an [`Entity`], or a key and a [`Version`] as a pair.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name an entity",
    note = "pass a key, an entity, or `(&key, version)`"
)]
pub trait Target {
    #[doc(hidden)]
    fn key(&self) -> &AnyKey;
    #[doc(hidden)]
    fn version(&self) -> Option<Version>;
}

impl<M> Target for Key<M> {
    fn key(&self) -> &AnyKey {
        self.as_any()
    }

    fn version(&self) -> Option<Version> {
        None
    }
}

impl<M> Target for Entity<M> {
    fn key(&self) -> &AnyKey {
        self.key().as_any()
    }

    fn version(&self) -> Option<Version> {
        Some(self.version())
    }
}

impl<M> Target for (&Key<M>, Version) {
    fn key(&self) -> &AnyKey {
        self.0.as_any()
    }

    fn version(&self) -> Option<Version> {
        Some(self.1)
    }
}

impl<T: Target> Target for &T {
    fn key(&self) -> &AnyKey {
        T::key(self)
    }

    fn version(&self) -> Option<Version> {
        T::version(self)
    }
}
