//! Keys that know their model.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::typed::{ChildOf, Model};
use crate::values::{AnyKey, Dynamic, Error, Id, Result, ToId, Value};

/// The key of an `M`, from [`Model::key`] or [`Key::child`].
///
/// `Display`, `FromStr` and serde use a URL-safe text, and reading it checks the kind.
pub struct Key<M>(AnyKey, PhantomData<fn() -> M>);

impl<M> Key<M> {
    /// The caller knows that the key's kind is that of `M`.
    #[inline]
    pub(crate) fn trusted(key: AnyKey) -> Self {
        Self(key, PhantomData)
    }

    /// The same key, without its model.
    #[inline]
    pub fn as_any(&self) -> &AnyKey {
        &self.0
    }

    /// The id or name of this entity.
    pub fn id(&self) -> Id<'_> {
        self.0.id()
    }

    /// The namespace, which is empty by default.
    pub fn namespace(&self) -> Cow<'_, str> {
        self.0.namespace()
    }

    /// The same path in another namespace.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self::trusted(self.0.in_namespace(namespace))
    }

    /// The key of a child of this entity, which itself need not exist.
    pub fn child<C: ChildOf<M>>(&self, id: impl ToId) -> Key<C> {
        Key::trusted(self.0.child(C::KIND, id))
    }

    /// The key of the parent, if there is one and it is a `P`.
    pub fn parent<P: Model>(&self) -> Option<Key<P>>
    where
        M: ChildOf<P>,
    {
        self.0.parent()?.try_into().ok()
    }
}

impl<M: Model> TryFrom<AnyKey> for Key<M> {
    type Error = Error;

    fn try_from(key: AnyKey) -> Result<Self> {
        if key.kind() == M::KIND {
            return Ok(Self::trusted(key));
        }
        Err(Error::bad_input(format!("this is not the key of a `{}`", M::KIND)).with_key(&key))
    }
}

impl From<AnyKey> for Key<Dynamic> {
    fn from(key: AnyKey) -> Self {
        Self::trusted(key)
    }
}

impl<M> From<&Key<M>> for Value {
    fn from(key: &Key<M>) -> Self {
        Self::Key(key.0.clone())
    }
}

impl<M> From<Key<M>> for Value {
    fn from(key: Key<M>) -> Self {
        Self::Key(key.0)
    }
}

impl<M> From<Key<M>> for AnyKey {
    fn from(key: Key<M>) -> Self {
        key.0
    }
}

// Written out, since deriving these would ask the same of `M`.

impl<M> Clone for Key<M> {
    fn clone(&self) -> Self {
        Self::trusted(self.0.clone())
    }
}

impl<M> PartialEq for Key<M> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<M> Eq for Key<M> {}

impl<M> PartialOrd for Key<M> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<M> Ord for Key<M> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<M> Hash for Key<M> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<M> fmt::Debug for Key<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl<M> fmt::Display for Key<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl<M: Model> FromStr for Key<M> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<AnyKey>()?.try_into()
    }
}

impl<M> Serialize for Key<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, M: Model> Deserialize<'de> for Key<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        AnyKey::deserialize(deserializer)?.try_into().map_err(serde::de::Error::custom)
    }
}
