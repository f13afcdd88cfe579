//! Reading entities by key.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_stream::try_stream;
use futures_util::stream::{BoxStream, StreamExt};
use tracing::{Instrument, debug_span};

use super::handle::{Datastore, Handle};
use super::scan::EntityScan;
use crate::backend::{Deadline, ENTITIES_PER_DEADLINE, View};
use crate::catalogue::{Expiry, live};
use crate::typed::{Contents, Entity, Key};
use crate::values::{AnyKey, Dynamic, Result, Stored};

impl Handle {
    /// The entity with this key, if there is one.
    pub async fn get<M: Contents>(&self, key: &Key<M>) -> Result<Option<Entity<M>>> {
        let key = key.as_any();
        self.admit(key)?;
        let span = debug_span!("get", kind = M::schema().map(|schema| schema.kind));
        let stored = match &self.pending {
            None => {
                self.store.deadline().read(self.store.backend.get(key)).instrument(span).await?
            }
            Some(_) => Box::pin(self.get_one(key)).instrument(span).await?,
        };
        let stored = live(self.expiry::<M>()?.as_ref(), key, stored);
        stored.map(|stored| Entity::decode(key.clone(), &stored)).transpose()
    }

    /// The entity of each key, in the same order, with `None` where there is none.
    pub fn get_many<M: Contents, I: IntoIterator<Item: Borrow<Key<M>>>>(
        &self,
        keys: I,
    ) -> impl Future<Output = Result<Vec<Option<Entity<M>>>>> + Send + use<'_, M, I> {
        let keys: Vec<_> = keys.into_iter().map(|key| key.borrow().as_any().clone()).collect();
        let span = debug_span!("get_many", kind = M::schema().map(|it| it.kind), keys = keys.len());
        let entities = async move {
            keys.iter().try_for_each(|key| self.admit(key))?;
            let stored = self.get_stored(&keys).await?;
            let expiry = self.expiry::<M>()?;
            let decode = |(key, stored)| {
                live(expiry.as_ref(), &key, stored).map(|it| Entity::decode(key, &it)).transpose()
            };
            keys.into_iter().zip(stored).map(decode).collect()
        };
        entities.instrument(span)
    }

    /// The entities of these keys, each read once, by key: what a page of results refers to.
    pub fn get_map<M: Contents, I: IntoIterator<Item: Borrow<Key<M>>>>(
        &self,
        keys: I,
    ) -> impl Future<Output = Result<HashMap<Key<M>, Entity<M>>>> + Send + use<'_, M, I> {
        let keys: HashSet<_> = keys.into_iter().map(|key| key.borrow().clone()).collect();
        let entities = self.get_many::<M, _>(keys);
        async {
            Ok(entities.await?.into_iter().flatten().map(|it| (it.key().clone(), it)).collect())
        }
    }

    #[inline]
    pub(crate) fn expiry<M: Contents>(&self) -> Result<Option<Expiry>> {
        self.store.current_expiry(M::schema().map(|schema| schema.kind))
    }

    /// It has the entities that have expired, too.
    pub(crate) async fn get_stored(&self, keys: &[AnyKey]) -> Result<Vec<Option<Stored>>> {
        let deadline = self.store.deadline();
        let view = self.view(&deadline).await?;
        let mut stored = Vec::with_capacity(keys.len());
        for batch in keys.chunks(ENTITIES_PER_DEADLINE) {
            stored.extend(deadline.read(view.get_many(batch)).await?);
            deadline.renew();
        }
        if let Some(pending) = &self.pending {
            pending.note_reads(keys, &mut stored);
        }
        Ok(stored)
    }

    pub(crate) async fn get_one(&self, key: &AnyKey) -> Result<Option<Stored>> {
        Ok(self.get_stored(std::slice::from_ref(key)).await?.pop().flatten())
    }

    /// The transaction's view, or else a new one.
    #[inline]
    pub(crate) async fn view(&self, deadline: &Deadline) -> Result<Arc<dyn View>> {
        match &self.pending {
            Some(pending) => Ok(pending.attempt()?),
            None => deadline.read(self.store.backend.view()).await,
        }
    }
}

impl Datastore {
    /// Every entity that this handle reaches, kind by kind, in every namespace unless it is
    /// confined to one. On a local store they are of one instant.
    pub fn export(&self) -> BoxStream<'static, Result<Entity<Dynamic>>> {
        if self.namespace.is_some() {
            return Dynamic::kindless().stream(self);
        }
        let store = self.store.clone();
        let entities = try_stream! {
            let view = store.latest_view().await?;
            let catalogue = view.catalogue();
            let expiry = store.expiry(&catalogue, None);
            let kinds: Vec<_> = catalogue.user_kinds().map(|(_, kind)| kind.keys()).collect();
            for keys in kinds {
                let mut scan = EntityScan::new(view.clone(), keys);
                while let Some(entities) = scan.next().await? {
                    for (key, stored) in entities {
                        if live(expiry.as_ref(), &key, Some(&stored)).is_some() {
                            yield Entity::decode(key, &stored)?;
                        }
                    }
                }
            }
        };
        entities.boxed()
    }
}
