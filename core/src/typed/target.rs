//! The ways to name an entity that is to be deleted.

use super::key::Key;
use crate::typed::Entity;
use crate::values::{AnyKey, Version};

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
