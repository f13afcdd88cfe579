//! Unique constraints, as marker entities.
//!
//! Each value in use has a marker whose key is made of the constraint and the value, and which
//! names its owner. Markers change in the owner's transaction, so no backend knows of them.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::rule::{Edit, Effect, Overlay, Rule};
use crate::catalogue::{Expiry, Unique, live};
use crate::index::Leaves;
use crate::values::{
    AnyKey, Direction, Encoded, Error, ErrorKind, Id, Result, Stored, Type, Value, Version, limits,
    ordered,
};

/// The kind of the markers.
pub(crate) const MARKERS: &str = "__unique__";
const OWNER: &str = "owner";

impl Unique {
    /// The marker that an entity needs. It needs none if a value is null or missing.
    pub(crate) fn marker_of(&self, key: &AnyKey, stored: &Stored) -> Result<Option<AnyKey>> {
        let leaves = Leaves::of(stored.record())?;
        let mut values = Vec::with_capacity(self.properties.len());
        for (name, reading) in &self.properties {
            let Some(value) = leaves.values(name, reading).next() else { return Ok(None) };
            values.push(value?);
        }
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
                return Err(Error::bad_input(message).in_property(name));
            }
            bytes.extend_from_slice(&ordered::encode(*value, Direction::Ascending)?);
        }
        let name = self.marker_prefix() + &BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let marker = AnyKey::under(scope, MARKERS, &Id::Name(name.into()));
        if marker.as_bytes().len() > limits::KEY_BYTES {
            let limit = limits::KEY_BYTES;
            let message =
                format!("the unique {self} must fit a key of {limit} bytes; shorten the values");
            return Err(Error::invalid(message).blaming(self.names(), "it is too long"));
        }
        Ok(Some(marker))
    }

    pub(crate) fn has_marker(&self, marker: &AnyKey) -> bool {
        marker.id().name().is_some_and(|name| name.starts_with(&self.marker_prefix()))
    }

    fn marker_prefix(&self) -> String {
        format!("{}:", self.id)
    }

    /// The error of a duplicate. It names the properties, and neither the value nor who has it: the
    /// message may reach a user.
    pub(crate) fn violation(&self, key: &AnyKey) -> Error {
        let scope = if self.within_parent { " under this parent" } else { "" };
        let message = format!("another `{}`{scope} has the same {self}", key.kind());
        Error::new(ErrorKind::Duplicate, message).with_key(key).blaming(self.names(), "it is taken")
    }
}

impl Rule for Unique {
    fn effect(&self, edit: &Edit, expiry: Option<&Expiry>) -> Result<Option<Box<dyn Effect + '_>>> {
        let key = &edit.key;
        // A value that is too long for a marker was stored before the constraint, and has none.
        let mut release = edit.old.as_ref().and_then(|old| self.marker_of(key, old).ok()?);
        let mut claim = None;
        if let Some(new) = &edit.new {
            let marker = self.marker_of(key, new)?;
            // An entity that has expired claims nothing.
            if live(expiry, key, Some(new)).is_some() {
                claim = marker.map(|marker| (marker, new.version()));
            }
        }
        if release.as_ref() == claim.as_ref().map(|(marker, _)| marker) {
            release = None;
            // It still has its marker, unless it expired and lost that to another.
            if live(expiry, key, edit.old.as_ref()).is_some() || claim.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(Box::new(MarkerChange { unique: self, owner: key.clone(), release, claim })))
    }
}

/// The marker that an entity gives up, and the one that it takes.
struct MarkerChange<'a> {
    unique: &'a Unique,
    owner: AnyKey,
    release: Option<AnyKey>,
    /// The marker to take, and the version of the write that takes it.
    claim: Option<(AnyKey, Version)>,
}

impl Effect for MarkerChange<'_> {
    fn keys_to_read(&self, overlay: &Overlay) -> Vec<AnyKey> {
        let mut keys = Vec::from_iter(self.release.clone());
        if let Some((marker, _)) = &self.claim {
            keys.push(marker.clone());
            // The value is free if its owner has expired.
            if overlay.expiry.is_some() {
                keys.extend(overlay.get(marker).and_then(|found| found.owner().ok()));
            }
        }
        keys
    }

    fn apply(&self, overlay: &mut Overlay) -> Result<()> {
        if let Some((marker, version)) = &self.claim {
            match owner_of(marker, overlay)? {
                Some(owner) if owner == self.owner => {}
                Some(owner) if !has_expired(&owner, overlay) => {
                    return Err(self.unique.violation(&self.owner).with_other_key(&owner));
                }
                _ => overlay.set(marker, Some(Stored::marker(marker, *version, &self.owner)?)),
            }
        }
        if let Some(marker) = &self.release
            && owner_of(marker, overlay)?.as_ref() == Some(&self.owner)
        {
            overlay.set(marker, None);
        }
        Ok(())
    }
}

fn owner_of(marker: &AnyKey, overlay: &Overlay) -> Result<Option<AnyKey>> {
    overlay.get(marker).map(Stored::owner).transpose()
}

fn has_expired(key: &AnyKey, overlay: &Overlay) -> bool {
    let Some(expiry) = &overlay.expiry else { return false };
    live(Some(expiry), key, overlay.get(key)).is_none()
}

impl Stored {
    pub(crate) fn marker(marker: &AnyKey, version: Version, owner: &AnyKey) -> Result<Self> {
        Self::internal(marker, version, &[(OWNER, Value::Key(owner.clone()))])
    }

    /// The owner of a marker.
    pub(crate) fn owner(&self) -> Result<AnyKey> {
        let owner = self.record().find(OWNER.as_bytes())?;
        owner.ok_or_else(|| Error::corrupt("a unique value's marker"))?.key()
    }
}
