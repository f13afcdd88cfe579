//! Whether a stored entity suits what a model or the catalogue declares.

use crate::catalogue::{Declarations, Kind, Schema, Unchecked};
use crate::index::Leaves;
use crate::values::{AnyKey, Error, RecordWriter, Result, Stored};

impl Kind {
    /// Refuses an entity that breaks a declaration.
    pub(crate) fn check(&self, stored: &Stored) -> Result<()> {
        for (name, declared) in &self.properties {
            declared.check(name, stored.record())?;
        }
        Ok(())
    }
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
        for (name, own) in &self.properties {
            own.check(name, stored.record())?;
        }
        self.schema.check_whole(key, stored)
    }
}
