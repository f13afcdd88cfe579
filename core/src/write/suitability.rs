//! Whether a stored entity suits what a model or the catalogue declares.

use std::sync::atomic::Ordering;

use crate::catalogue::{Declarations, Kind, NdbReader, Schema, Unchecked};
use crate::index::Leaves;
use crate::values::{AnyKey, Error, Record, RecordWriter, Result, Stored};

impl Kind {
    /// Refuses an entity that breaks a declaration.
    pub(crate) fn check(&self, stored: &Stored) -> Result<()> {
        self.check_only(stored, |_| true).map(drop)
    }

    /// Whether an entity suits the declarations only when it is read as one of NDB's.
    pub(crate) fn finds_ndb_forms(&self, stored: &Stored) -> bool {
        self.check_only(stored, |_| true).unwrap_or(false)
    }

    /// Checks only some declarations. It says whether the entity is in a form of NDB's.
    pub(crate) fn check_only(
        &self,
        stored: &Stored,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        if self.properties.is_empty() {
            return Ok(false);
        }
        let check = |entity: Record<'_>| {
            let mut wanted = self.properties.iter().filter(|(name, _)| is_wanted(name));
            wanted.try_for_each(|(name, declared)| declared.check(name, entity.clone()))
        };
        check_in_either_form(stored, || NdbReader::of_kind(self), check)
    }
}

/// Checks an entity as it is, or else as a model reads NDB's forms, and says whether it has any.
fn check_in_either_form<'d>(
    stored: &Stored,
    reader: impl FnOnce() -> NdbReader<'d>,
    check: impl Fn(Record<'_>) -> Result<()>,
) -> Result<bool> {
    // Dotted names and compressed values can pass a check, although no model reads them as they
    // are.
    let needs_conversion =
        stored.record().has_dotted_names() || stored.record().has_compressed_values();
    if !needs_conversion && check(stored.record()).is_ok() {
        return Ok(false);
    }
    let converted = reader().convert(stored.record())?;
    check(Record(&converted))?;
    Ok(converted != stored.record().0)
}

impl Schema {
    /// Refuses an entity that the model cannot read, or whose computed properties are not what the
    /// model makes them.
    pub(crate) fn check_whole(&self, key: &AnyKey, stored: &Stored) -> Result<()> {
        let recompute = |out: &mut RecordWriter<'_>| (self.recompute)(stored.record(), out);
        let recomputed = Stored::encode(key, stored.version(), recompute)?;
        let found = Leaves::of(stored.record())?;
        let expected = Leaves::of(recomputed.record())?;
        for (name, _) in self.properties.iter().filter(|(_, declared)| declared.computed) {
            let reading = Declarations { schema: Some(self), kind: None }.reading(name);
            let found_values = found.values(name, &reading).collect::<Result<Vec<_>>>()?;
            let expected_values = expected.values(name, &reading).collect::<Result<Vec<_>>>()?;
            if found_values != expected_values {
                return Err(Error::invalid("it does not have the value that the model computes")
                    .in_property(name));
            }
        }
        Ok(())
    }
}

impl Unchecked {
    /// Says why an entity does not suit the model.
    pub(crate) fn check(&self, key: &AnyKey, stored: &Stored) -> Result<()> {
        let parent_rule = &self.schema.parent_rule;
        if self.former_parent_rule.as_ref().is_some_and(|former| !parent_rule.keeps(former, key)) {
            let wanted = match &parent_rule.parent {
                Some(parent) => format!("the parent `{parent}`"),
                None => "no parent".to_owned(),
            };
            let found = match key.parent() {
                Some(parent) => format!("is under a `{}`", parent.kind()),
                None => "is a root".to_owned(),
            };
            return Err(Error::invalid(format!("the model has {wanted}, and this entity {found}")));
        }
        let check = |entity: Record<'_>| {
            self.properties.iter().try_for_each(|(name, own)| own.check(name, entity.clone()))
        };
        if check_in_either_form(stored, || NdbReader::of_schema(self.schema), check)? {
            self.has_met_ndb_forms.store(true, Ordering::Relaxed);
        }
        self.schema.check_whole(key, stored)
    }
}
