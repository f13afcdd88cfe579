//! A model as it was read or written.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Contents;
use crate::backend::Stored;
use crate::error::{Error, Result};
use crate::key::{AnyKey, Key};
use crate::text::serde_as_text;

/// A model with its key and version. It derefs to the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound(deserialize = "M: crate::Model + Deserialize<'de>"))]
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

    /// Which write this is.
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

/// Names one write of an entity. Versions have no order, and do not recur after a delete.
///
/// `Display` writes 16 hexadecimal digits. `FromStr` reads those, or an [ETag](Self::etag).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version(pub(crate) u64);

impl Version {
    /// The value of an HTTP `ETag` header, quotes included.
    pub fn etag(self) -> String {
        format!("\"{self}\"")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Version({self})")
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A proxy that compresses a response marks its ETag as weak; the version is the same.
        let digits = text.trim().trim_start_matches("W/").trim_matches('"');
        match u64::from_str_radix(digits, 16) {
            Ok(version) if digits.len() == 16 => Ok(Self(version)),
            _ => Err(Error::invalid("a version is 16 hexadecimal digits, quoted or not")),
        }
    }
}

serde_as_text!(Version);
