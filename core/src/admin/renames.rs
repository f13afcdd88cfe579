//! Entities that a model can read, but whose values a rewrite has yet to move to new names.
//!
//! A missing `Option` or `Vec` reads as empty, so no declaration shows these. And a rewrite keeps
//! the old properties, so having those does not show them either. What does is having a value under
//! an old name and none of the new names at all: a model stores every field, even an empty one.

use crate::catalogue::{Declaration, Kind, Schema};
use crate::database::Rewrite;
use crate::values::{Encoded, Result, Stored, Type};

/// The properties that a change of model takes out, and those that it brings in.
pub(super) struct Rename {
    dropped: Vec<(String, Declaration)>,
    added: Vec<(String, Declaration)>,
}

impl Rename {
    /// From a rewrite's old model to its new one.
    pub(super) fn of(rewrite: &Rewrite) -> Option<Self> {
        Self::between(rewrite.old?.properties.clone(), rewrite.new)
    }

    /// From the store's model to a rewrite's new one, of what the rewrite can read.
    pub(super) fn from_store(kind: &Kind, rewrite: &Rewrite) -> Option<Self> {
        let mut current = Vec::from_iter(kind.confirmed_properties().clone());
        current.retain(|(_, declared)| !declared.may_be_missing);
        let mut rename = Self::between(current, rewrite.new)?;
        rename
            .dropped
            .retain(|(name, _)| rewrite.old.is_none_or(|old| old.declaration(name).is_some()));
        (!rename.dropped.is_empty()).then_some(rename)
    }

    /// There is none unless the change both drops and adds.
    fn between(mut old: Vec<(String, Declaration)>, new: &Schema) -> Option<Self> {
        let mut added = new.properties.clone();
        added.retain(|(name, _)| old.iter().all(|(other, _)| other != name));
        old.retain(|(name, _)| new.declaration(name).is_none());
        (!added.is_empty() && !old.is_empty()).then_some(Self { dropped: old, added })
    }

    /// Whether an entity has a value under an old name, and none of the new names.
    pub(super) fn is_due(&self, stored: &Stored) -> Result<bool> {
        if first_present(&self.added, stored)?.is_some() {
            return Ok(false);
        }
        for (name, declared) in &self.dropped {
            if !values(name, declared, stored)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An old name that an entity has.
    pub(super) fn old_name_in(&self, stored: &Stored) -> Result<Option<&str>> {
        first_present(&self.dropped, stored)
    }

    /// A new name under which two entities differ.
    pub(super) fn difference(&self, one: &Stored, other: &Stored) -> Result<Option<&str>> {
        for (name, declared) in
            self.added.iter().filter(|(_, declared)| declared.ty != Type::Entity)
        {
            if values(name, declared, one)? != values(name, declared, other)? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}

fn first_present<'a>(
    properties: &'a [(String, Declaration)],
    stored: &Stored,
) -> Result<Option<&'a str>> {
    for (name, declared) in properties {
        if declared.find(name, stored.record())?.iter().any(Option::is_some) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// A property's values, without nulls.
fn values<'a>(
    name: &str,
    declared: &'a Declaration,
    stored: &'a Stored,
) -> Result<Vec<Encoded<'a>>> {
    let found = declared.find(name, stored.record())?.into_iter().flatten();
    let mut values = found.flat_map(Encoded::elements).collect::<Result<Vec<_>>>()?;
    values.retain(|value| value.ty() != Type::Null);
    Ok(values)
}
