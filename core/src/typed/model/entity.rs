//! A model as it was read or written.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use super::Contents;
use crate::typed::key::Key;
use crate::values::{AnyKey, Result, Stored, Version};

/// A model with its key and version. It derefs to the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound(deserialize = "M: super::Model + Deserialize<'de>"))]
pub struct Entity<M> {
    key: Key<M>,
    version: Version,
    model: M,
}

impl<M> Entity<M> {
    /// Puts an entity together again, to update it with a version that has been to a client.
    pub fn new(key: Key<M>, version: Version, model: M) -> Self {
        Self { key, version, model }
    }

    /// Where it is stored.
    pub fn key(&self) -> &Key<M> {
        &self.key
    }

    /// Its version, which tells one write of the entity from another.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The model alone.
    pub fn into_inner(self) -> M {
        self.model
    }

    /// The key and the model.
    pub fn into_parts(self) -> (Key<M>, M) {
        (self.key, self.model)
    }
}

impl<M: Contents> Entity<M> {
    #[inline]
    pub(crate) fn decode(key: AnyKey, stored: &Stored<impl AsRef<[u8]>>) -> Result<Self> {
        match M::read(stored.record()) {
            Ok(model) => Ok(Self { key: Key::trusted(key), version: stored.version(), model }),
            Err(error) => Err(error.with_key(&key)),
        }
    }
}

impl<M> Deref for Entity<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.model
    }
}

impl<M> DerefMut for Entity<M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.model
    }
}
