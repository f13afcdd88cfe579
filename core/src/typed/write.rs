//! The writes that users call. Each only says where its entities go; [`encode`](super::encode) does
//! the rest.

use super::encode::Put;
use super::handle::Handle;
use super::key::Key;
use super::target::Target;
use crate::typed::{ChildOf, Contents, Entity, Model};
use crate::values::{AnyKey, Error, ErrorKind, Result};
use crate::write::Expect;

/// Writes of many entities check them all before storing any, and then store each atomically.
/// If the store fails part-way, or another writer takes a key at that moment, the error is
/// [`Incomplete`](crate::ErrorKind::Incomplete) and says which are stored. A
/// [transaction](super::Datastore::transaction) makes them all or nothing.
impl Handle {
    /// Stores a new root entity, with an automatic id.
    pub async fn insert<M: Model>(&self, model: M) -> Result<Entity<M>> {
        self.write_one("insert", self.with_automatic_id(None, model)).await
    }

    /// Stores a new child of `parent`, with an automatic id. The parent need not exist.
    pub async fn insert_under<P, M: ChildOf<P>>(
        &self,
        parent: &Key<P>,
        model: M,
    ) -> Result<Entity<M>> {
        self.write_one("insert", self.with_automatic_id(Some(parent.as_any()), model)).await
    }

    /// Stores a new entity at this key, or fails with
    /// [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
    pub async fn insert_at<M: Contents>(&self, key: &Key<M>, model: M) -> Result<Entity<M>> {
        let put = Put { key: key.as_any().clone(), expect: Expect::Absent, model };
        self.write_one("insert", put).await
    }

    /// Stores an entity at this key, whether or not one is there. Stored properties that the model
    /// does not have are kept.
    pub async fn put<M: Contents>(&self, key: &Key<M>, model: M) -> Result<Entity<M>> {
        let put = Put { key: key.as_any().clone(), expect: Expect::Anything, model };
        self.write_one("put", put).await
    }

    /// Stores a changed entity, and returns it with its new version. It fails with
    /// [`Conflict`](crate::ErrorKind::Conflict) if anything wrote the entity since it was read,
    /// and with [`NotFound`](crate::ErrorKind::NotFound) if it is gone.
    pub async fn update<M: Contents>(&self, entity: Entity<M>) -> Result<Entity<M>> {
        let expect = Expect::Version(entity.version());
        let (key, model) = entity.into_parts();
        self.write_one("update", Put { key: key.into(), expect, model }).await
    }

    /// Deletes an entity. Given a key it succeeds whether or not the entity exists. Given an
    /// entity, or a key and a version, it fails as [`update`](Self::update) does.
    ///
    /// Its descendants, and the entities that hold its key, stay unless their models have
    /// `on_delete`.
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
        let puts = models.into_iter().map(|model| self.with_automatic_id(None, model));
        self.write("insert", puts.collect())
    }

    /// [`insert_under`](Self::insert_under) for many.
    pub fn insert_many_under<'a, P, M: ChildOf<P>, I: IntoIterator<Item = M>>(
        &'a self,
        parent: &Key<P>,
        models: I,
    ) -> impl Future<Output = Result<Vec<Entity<M>>>> + Send + use<'a, P, M, I> {
        let puts =
            models.into_iter().map(|model| self.with_automatic_id(Some(parent.as_any()), model));
        self.write("insert", puts.collect())
    }

    /// [`insert_at`](Self::insert_at) for many. If a key is taken, or comes twice, none is stored.
    pub fn insert_many_at<M: Contents, I: IntoIterator<Item = (Key<M>, M)>>(
        &self,
        pairs: I,
    ) -> impl Future<Output = Result<Vec<Entity<M>>>> + Send + use<'_, M, I> {
        let puts = pairs.into_iter().map(|(key, model)| Put {
            key: key.into(),
            expect: Expect::Absent,
            model,
        });
        self.write("insert", puts.collect())
    }

    /// [`put`](Self::put) for many. If a key comes twice, the later wins.
    pub fn put_many<M: Contents, I: IntoIterator<Item = (Key<M>, M)>>(
        &self,
        pairs: I,
    ) -> impl Future<Output = Result<Vec<Entity<M>>>> + Send + use<'_, M, I> {
        let puts = pairs.into_iter().map(|(key, model)| Put {
            key: key.into(),
            expect: Expect::Anything,
            model,
        });
        self.write("put", puts.collect())
    }

    /// [`delete`](Self::delete) for many.
    pub fn delete_many<I: IntoIterator<Item: Target>>(
        &self,
        targets: I,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, I> {
        let targets = targets.into_iter().map(|target| {
            let expect = target.version().map_or(Expect::Anything, Expect::Version);
            (target.key().clone(), expect)
        });
        self.remove(targets.collect())
    }

    /// Deletes an entity and all of its descendants, of every kind, and returns how many that was.
    /// Outside a transaction it is not atomic: if it stops part-way, the error is
    /// [`Incomplete`](ErrorKind::Incomplete), and calling it again goes on.
    pub async fn delete_tree<M>(&self, root: &Key<M>) -> Result<u64> {
        self.0.delete_tree(root.as_any()).await
    }

    /// The entity at this key, after storing `model` there if there was none. Of several callers
    /// that race, one stores its model and all get that entity.
    pub async fn get_or_insert<M: Contents + Clone>(
        &self,
        key: &Key<M>,
        model: M,
    ) -> Result<Entity<M>> {
        loop {
            if let Some(entity) = self.get(key).await? {
                return Ok(entity);
            }
            match self.insert_at(key, model.clone()).await {
                Err(error)
                    if error.kind() == ErrorKind::AlreadyExists
                        && error.key() == Some(key.as_any()) => {}
                inserted => return inserted,
            }
        }
    }

    /// Reads an entity, changes it and stores it, with no write in between. It fails with
    /// [`NotFound`](ErrorKind::NotFound) if there is no such entity.
    ///
    /// Each attempt runs a clone of `change`, so a `move` closure can give away what it has
    /// captured.
    pub async fn modify<M: Contents>(
        &self,
        key: &Key<M>,
        change: impl FnOnce(&mut M) + Clone + Send + Sync,
    ) -> Result<Entity<M>> {
        let never_failing = move |model: &mut M| {
            change(model);
            Ok(())
        };
        self.try_modify(key, never_failing).await
    }

    /// [`modify`](Self::modify) with a change that can fail. Then nothing is stored, and its error
    /// is returned.
    pub async fn try_modify<M: Contents, E: From<Error>>(
        &self,
        key: &Key<M>,
        change: impl FnOnce(&mut M) -> Result<(), E> + Clone + Send + Sync,
    ) -> Result<Entity<M>, E> {
        let change = &change;
        let modify = async |db: &Self| {
            let Some(mut entity) = db.get(key).await? else {
                let error = Error::new(ErrorKind::NotFound, "there is no such entity");
                return Err(error.with_key(key.as_any()).into());
            };
            change.clone()(&mut entity)?;
            Ok(db.update(entity).await?)
        };
        if self.0.is_in_transaction() {
            return modify(self).await;
        }
        self.0.retry_as(self.0.store.settings.transaction_deadline, Self, modify).await
    }

    fn with_automatic_id<M: Model>(&self, parent: Option<&AnyKey>, model: M) -> Put<M> {
        Put { key: self.0.automatic_key(parent, M::KIND), expect: Expect::Unused, model }
    }
}
