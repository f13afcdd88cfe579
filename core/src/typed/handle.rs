//! What a store and a transaction share, and its reads by key.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::key::Key;
use crate::database::Database;
use crate::typed::{Contents, Entity, Model, Query};
use crate::values::{AnyKey, Literal, Result, ToId};

/// What a [`Datastore`](super::Datastore) and a [`Transaction`](super::Transaction) can both do.
/// Both deref to it, so a function that takes `&Handle` serves either.
#[derive(Debug)]
pub struct Handle(pub(super) Database);

impl Handle {
    /// The same store or transaction without types, for what is known only at run time.
    #[inline]
    pub fn database(&self) -> &Database {
        &self.0
    }

    /// The key of a root entity in this handle's namespace.
    pub fn key<M: Model>(&self, id: impl ToId) -> Key<M> {
        M::key(id).in_namespace(self.0.namespace_name())
    }

    /// The time by the store's clock, which `auto_now` fields and expiry go by.
    pub fn now(&self) -> Timestamp {
        self.0.store.settings.clock.now()
    }

    /// The entity with this key, if there is one.
    pub async fn get<M: Contents>(&self, key: &Key<M>) -> Result<Option<Entity<M>>> {
        let key = key.as_any();
        let stored = self.0.get_live(key, kind_of::<M>()).await?;
        stored.map(|stored| Entity::decode(key.clone(), &stored)).transpose()
    }

    /// The entity of each key, in the same order, with `None` where there is none.
    pub fn get_many<M: Contents, I: IntoIterator<Item: Borrow<Key<M>>>>(
        &self,
        keys: I,
    ) -> impl Future<Output = Result<Vec<Option<Entity<M>>>>> + Send + use<'_, M, I> {
        let keys: Vec<_> = keys.into_iter().map(|key| key.borrow().as_any().clone()).collect();
        async move {
            let found = self.0.get_many_live(&keys, kind_of::<M>()).await?;
            let mut entities = Vec::with_capacity(keys.len());
            for (key, stored) in keys.into_iter().zip(found) {
                entities.push(stored.map(|stored| Entity::decode(key, &stored)).transpose()?);
            }
            Ok(entities)
        }
    }

    /// The entities of these keys, each read once, by key: what a page of results refers to.
    pub fn get_map<M: Contents, I: IntoIterator<Item: Borrow<Key<M>>>>(
        &self,
        keys: I,
    ) -> impl Future<Output = Result<HashMap<Key<M>, Entity<M>>>> + Send + use<'_, M, I> {
        let keys: HashSet<_> = keys.into_iter().map(|key| key.borrow().clone()).collect();
        let entities = self.get_many::<M, _>(keys);
        async {
            let found = entities.await?.into_iter().flatten();
            Ok(found.map(|entity| (entity.key().clone(), entity)).collect())
        }
    }

    /// The entity with this key now, and again whenever it is written, is deleted or expires, as
    /// [`Query::watch`] gives results.
    #[track_caller]
    pub fn watch<M: Contents>(
        &self,
        key: &Key<M>,
    ) -> BoxStream<'static, Result<Option<Entity<M>>>> {
        Query::of_key(key).watch(self).map_ok(|mut found| found.pop()).boxed()
    }

    /// The entity that has these values of a unique constraint. The derive's `get_by_` functions
    /// call it.
    #[doc(hidden)]
    pub async fn __get_unique<M: Model>(
        &self,
        parent: Option<AnyKey>,
        names: &'static [&'static str],
        values: Vec<Result<Literal>>,
    ) -> Result<Option<Entity<M>>> {
        let values = values.into_iter().collect::<Result<Vec<_>>>()?;
        let found = self.0.get_unique(M::__schema(), parent.as_ref(), names, &values).await?;
        found.map(|(key, stored)| Entity::decode(key, &stored)).transpose()
    }
}

/// A model's kind. Dynamic entities may be of any.
#[inline]
pub(super) fn kind_of<M: Contents>() -> Option<&'static str> {
    M::schema().map(|schema| schema.kind)
}
