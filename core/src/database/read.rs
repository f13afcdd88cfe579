//! Reading entities by key.

use std::pin::pin;
use std::sync::Arc;

use tracing::{Instrument, debug_span};

use super::handle::Database;
use super::metrics::{Operation, Timer};
use super::restarts::Restarts;
use super::scan::get_first;
use super::write::only_kind;
use crate::backend::{Deadline, ENTITIES_PER_DEADLINE, View};
use crate::catalogue::live;
use crate::values::{AnyKey, Dynamic, Result, Stored, Version};

/// An entity of any kind, as it is stored.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AnyEntity {
    /// Where it is.
    pub key: AnyKey,
    /// Its version, which tells one write of the entity from another.
    pub version: Version,
    /// All of its properties.
    pub properties: Dynamic,
}

impl AnyEntity {
    fn decode(key: &AnyKey, stored: &Stored) -> Result<Self> {
        let properties = Dynamic::decode(stored.record()).map_err(|error| error.with_key(key))?;
        Ok(Self { key: key.clone(), version: stored.version(), properties })
    }
}

impl Database {
    /// The entity with this key, if there is one.
    pub async fn get(&self, key: &AnyKey) -> Result<Option<AnyEntity>> {
        let stored = self.get_live(key, None).await?;
        stored.map(|stored| AnyEntity::decode(key, &stored)).transpose()
    }

    /// The entity of each key, in the same order, with `None` where there is none.
    pub async fn get_many(&self, keys: &[AnyKey]) -> Result<Vec<Option<AnyEntity>>> {
        let found = self.get_many_live(keys, None).await?;
        let mut entities = Vec::with_capacity(keys.len());
        for (key, stored) in keys.iter().zip(found) {
            entities.push(stored.map(|stored| AnyEntity::decode(key, &stored)).transpose()?);
        }
        Ok(entities)
    }

    /// The entity of a user's key, unless it has expired. Naming its `kind` saves looking that up.
    #[inline]
    pub(crate) async fn get_live(
        &self,
        key: &AnyKey,
        kind: Option<&str>,
    ) -> Result<Option<Stored>> {
        let store = &*self.store;
        let timer = store.timer(Operation::Get);
        self.admit(key)?;
        let span = debug_span!("get", kind = &*key.kind());
        let stored = match &self.pending {
            None => store.deadline().read(store.backend.get(key)).instrument(span).await?,
            Some(_) => Box::pin(self.get_one(key)).instrument(span).await?,
        };
        Timer::succeeded(timer);
        Ok(live(store.current_expiry(kind)?.as_ref(), key, stored))
    }

    /// [`get_live`](Self::get_live) for many keys.
    pub(crate) async fn get_many_live(
        &self,
        keys: &[AnyKey],
        kind: Option<&str>,
    ) -> Result<Vec<Option<Stored>>> {
        let timer = self.store.timer(Operation::Get);
        for key in keys {
            self.admit(key)?;
        }
        let span =
            debug_span!("get_many", kind = only_kind(keys.iter()).as_deref(), keys = keys.len());
        let mut entities = self.get_stored(keys).instrument(span).await?;
        Timer::succeeded(timer);
        if let Some(expiry) = self.store.current_expiry(kind)? {
            for (key, entity) in keys.iter().zip(&mut entities) {
                entity.take_if(|stored| expiry.has_passed(key, stored));
            }
        }
        Ok(entities)
    }

    /// What is stored at any keys, the store's own too, whether or not it has expired.
    pub(crate) async fn get_stored(&self, keys: &[AnyKey]) -> Result<Vec<Option<Stored>>> {
        self.get_enough(keys, usize::MAX).await
    }

    /// Reads keys, and starts again if the view is lost. Each batch may stop at `enough_bytes`, so
    /// with a limit the keys must fit one batch.
    async fn get_enough(
        &self,
        keys: &[AnyKey],
        enough_bytes: usize,
    ) -> Result<Vec<Option<Stored>>> {
        let mut restarts = Restarts::default();
        loop {
            let deadline = restarts.take_deadline(&self.store);
            let may_be_quick = restarts.is_first_try() && keys.len() <= ENTITIES_PER_DEADLINE;
            let view = match self.quick_view(may_be_quick) {
                Some(view) => view,
                None => self.view(&deadline).await?,
            };
            let outcome = self.get_through(&*view, keys, enough_bytes, &deadline).await;
            if !restarts.is_due(&outcome, deadline) {
                return outcome;
            }
        }
    }

    pub(super) async fn get_through(
        &self,
        view: &dyn View,
        keys: &[AnyKey],
        enough_bytes: usize,
        deadline: &Deadline,
    ) -> Result<Vec<Option<Stored>>> {
        let mut stored = Vec::with_capacity(keys.len());
        for batch in keys.chunks(ENTITIES_PER_DEADLINE) {
            stored.extend(deadline.read(pin!(get_first(view, batch, enough_bytes))).await?);
            deadline.renew();
        }
        if let Some(pending) = &self.pending {
            pending.note_reads(&keys[..stored.len()], &mut stored)?;
        }
        Ok(stored)
    }

    /// What is stored at the first keys: at least one, and as many as come to about `enough_bytes`.
    pub(crate) async fn get_first_stored(
        &self,
        keys: &[AnyKey],
        enough_bytes: usize,
    ) -> Result<Vec<Option<Stored>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.get_enough(&keys[..keys.len().min(ENTITIES_PER_DEADLINE)], enough_bytes).await
    }

    pub(crate) async fn get_one(&self, key: &AnyKey) -> Result<Option<Stored>> {
        Ok(self.get_stored(std::slice::from_ref(key)).await?.pop().flatten())
    }

    /// The backend's quick view, if it has one and the read is outside a transaction and may use
    /// it.
    #[inline]
    pub(crate) fn quick_view(&self, is_allowed: bool) -> Option<Arc<dyn View>> {
        if is_allowed && self.store.capabilities.is_shared && self.pending.is_none() {
            self.store.backend.quick_view()
        } else {
            None
        }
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
