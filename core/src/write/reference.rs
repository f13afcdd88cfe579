//! References, from the side of the entity that holds one: what it refers to must exist.
//!
//! A write reads each entity that it newly refers to, and a delete queries for those that refer to
//! its entity. Both do so in a transaction, so of two that race, one runs again and sees the other.

use std::collections::BTreeSet;

use super::rule::{Edit, Effect, Overlay, Rule};
use crate::catalogue::{Expiry, Reference, live};
use crate::index::Leaves;
use crate::values::{AnyKey, Encoded, Error, ErrorKind, Result, Stored, Type, Version};

impl Reference {
    /// The entities that this one refers to.
    pub(crate) fn targets_of(&self, key: &AnyKey, stored: &Stored) -> Result<BTreeSet<AnyKey>> {
        let mut targets = BTreeSet::new();
        if let Some((name, reading)) = &self.property {
            for value in Leaves::of(stored.record())?.values(name, reading) {
                let value = value?;
                if value.ty() == Type::Key {
                    targets.insert(value.key()?);
                }
            }
        } else if let Some(parent) = key.parent() {
            targets.insert(parent);
        }
        targets.retain(|target| target.kind() == *self.target);
        Ok(targets)
    }

    /// The error of an entity whose target does not exist, or is in another namespace.
    pub(crate) fn dangling(&self, key: &AnyKey, target: &AnyKey) -> Error {
        let is_foreign = target.namespace_prefix() != key.namespace_prefix();
        let problem = if is_foreign { "is in another namespace" } else { "does not exist" };
        let message = format!("it refers by {self} to a `{}` that {problem}", self.target);
        let error = Error::new(ErrorKind::BrokenReference, message);
        error.with_key(key).with_other_key(target).blaming(self.name(), &format!("it {problem}"))
    }
}

impl Rule for Reference {
    fn effect(&self, edit: &Edit, expiry: Option<&Expiry>) -> Result<Option<Box<dyn Effect + '_>>> {
        let Edit { key, old, new } = edit;
        let Some(new) = new else { return Ok(None) };
        let mut targets = self.targets_of(key, new)?;
        // The old targets need no check: a delete of one finds this entity, unless it has expired.
        if let Some(old) = live(expiry, key, old.as_ref()) {
            targets = &targets - &self.targets_of(key, old)?;
        }
        let is_foreign = |target: &&AnyKey| target.namespace_prefix() != key.namespace_prefix();
        if let Some(foreign) = targets.iter().find(is_foreign) {
            return Err(self.dangling(key, foreign));
        }
        if targets.is_empty() {
            return Ok(None);
        }
        Ok(Some(Box::new(NewTargets { reference: self, holder: key.clone(), targets })))
    }
}

/// The entities that a write newly refers to.
struct NewTargets<'a> {
    reference: &'a Reference,
    holder: AnyKey,
    targets: BTreeSet<AnyKey>,
}

impl Effect for NewTargets<'_> {
    fn keys_to_read(&self, _: &Overlay) -> Vec<AnyKey> {
        self.targets.iter().cloned().collect()
    }

    fn apply(&self, overlay: &mut Overlay) -> Result<()> {
        match self.targets.iter().find(|target| overlay.get(target).is_none()) {
            Some(missing) => Err(self.reference.dangling(&self.holder, missing)),
            None => Ok(()),
        }
    }
}

impl Stored {
    /// The entity with null in place of a deleted entity's key in these properties, or without it
    /// in a list.
    pub(crate) fn without_references(
        &self,
        key: &AnyKey,
        version: Version,
        properties: &BTreeSet<&str>,
        deleted: &BTreeSet<AnyKey>,
    ) -> Result<Self> {
        let is_deleted = |value: Encoded<'_>| value.key().is_ok_and(|key| deleted.contains(&key));
        Self::encode(key, version, |out| {
            for field in self.record() {
                let field = field?;
                let value = field.value;
                let is_reference = properties.contains(field.name()?);
                let out = out.property(field.name, field.indexed);
                if is_reference && value.ty() == Type::List {
                    let kept = value.elements().filter(|element| match element {
                        Ok(element) => !is_deleted(*element),
                        Err(_) => true,
                    });
                    out.list(kept, |element, out| {
                        out.copy(element?);
                        Ok(())
                    })?;
                } else if is_reference && is_deleted(value) {
                    out.null();
                } else {
                    out.copy(value);
                }
            }
            Ok(())
        })
    }
}
