//! Unique constraints, as marker entities.
//!
//! Each value in use has a marker whose key is made of the constraint and the value, and which
//! names its owner. Markers change in the owner's transaction, so no backend knows of them.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::{IndexState, Leaves, Reading, Stored};
use crate::codec::ordered;
use crate::codec::record::{Encoded, Type};
use crate::error::{Error, ErrorKind, Result};
use crate::key::{AnyKey, Id};
use crate::limits;
use crate::manifest::Direction;
use crate::model::{AsIs, Version};

/// The kind of the markers.
pub(crate) const MARKERS: &str = "__unique__";
const OWNER: &str = "owner";

/// Like an index it never changes, and while it is building it is kept up but proves nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unique {
    pub(crate) id: u32,
    pub(crate) within_parent: bool,
    pub(crate) properties: Vec<(String, Reading)>,
    pub(crate) state: IndexState,
}

impl Unique {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().map(|(name, _)| name.as_str())
    }

    /// The marker that an entity needs. It needs none if a value is null or missing.
    pub(crate) fn marker_of(&self, key: &AnyKey, stored: &Stored) -> Result<Option<AnyKey>> {
        let leaves = Leaves::of(stored.record())?;
        let values =
            self.properties.iter().map(|(name, reading)| leaves.values(name, reading).next());
        let Some(values) = values.collect::<Option<Result<Vec<_>>>>().transpose()? else {
            return Ok(None);
        };
        let parent = key.ancestors().last().filter(|_| self.within_parent);
        self.marker(parent.unwrap_or(key.namespace_prefix()), &values)
    }

    /// The marker of these values under a parent's key or a namespace's prefix. Under a parent it
    /// is in its owner's entity group.
    pub(crate) fn marker(&self, scope: &[u8], values: &[Encoded<'_>]) -> Result<Option<AnyKey>> {
        let mut bytes = Vec::new();
        for (name, value) in self.names().zip(values) {
            if value.ty() == Type::Null {
                return Ok(None);
            }
            if value.payload().len() > limits::INDEXED_VALUE_BYTES && value.ty() != Type::Key {
                let message = format!(
                    "a unique value has at most {} bytes; shorten it",
                    limits::INDEXED_VALUE_BYTES
                );
                return Err(Error::invalid(message).in_property(name));
            }
            bytes.extend_from_slice(&ordered::encode(*value, Direction::Ascending)?);
        }
        let name = self.marker_prefix() + &BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let marker = AnyKey::under(scope, MARKERS, &Id::Name(name.into()));
        if marker.as_bytes().len() > limits::KEY_BYTES {
            let limit = limits::KEY_BYTES;
            let message =
                format!("the unique {self} must fit a key of {limit} bytes; shorten the values");
            return Err(Error::invalid(message).with_properties(self.names()));
        }
        Ok(Some(marker))
    }

    pub(crate) fn has_marker(&self, marker: &AnyKey) -> bool {
        marker.id().name().is_some_and(|name| name.starts_with(&self.marker_prefix()))
    }

    fn marker_prefix(&self) -> String {
        format!("{}:", self.id)
    }

    /// It names the properties, and neither the value nor who has it: the message may reach a user.
    pub(crate) fn violation(&self, key: &AnyKey) -> Error {
        let scope = if self.within_parent { " under this parent" } else { "" };
        let message = format!("another `{}`{scope} has the same {self}", key.kind());
        Error::new(ErrorKind::Duplicate, message).with_key(key).with_properties(self.names())
    }
}

impl std::fmt::Display for Unique {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}`", self.names().collect::<Vec<_>>().join("` and `"))
    }
}

impl Stored {
    pub(crate) fn marker(marker: &AnyKey, version: Version, owner: &AnyKey) -> Result<Self> {
        Self::encode(marker, version, |out| out.field::<AsIs<AnyKey>>(OWNER, false, owner))
    }

    /// The owner of a marker.
    pub(crate) fn owner(&self) -> Result<AnyKey> {
        self.record()
            .find(OWNER.as_bytes())?
            .ok_or_else(|| Error::corrupt("a unique value's marker"))?
            .key()
    }
}
