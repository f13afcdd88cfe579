//! Taking properties out of an entity.

use std::collections::BTreeSet;

use super::Stored;
use crate::codec::record::{Encoded, Encoder, Record, RecordWriter, Type};
use crate::error::Result;
use crate::key::AnyKey;

impl Stored {
    /// The entity without the properties of these dotted names. It keeps its version: to a model
    /// that lacks them nothing has changed.
    #[inline]
    pub(crate) fn without(self, key: &AnyKey, names: &BTreeSet<String>) -> Result<Self> {
        if names.is_empty() {
            return Ok(self);
        }
        Self::encode(key, self.version(), |out| copy_record(self.record(), "", names, out))
    }
}

/// Whether a dotted name is `outer`, or is of a property inside that one.
pub(crate) fn is_within(name: &str, outer: &str) -> bool {
    name.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn copy_record(
    record: Record<'_>,
    prefix: &str,
    names: &BTreeSet<String>,
    out: &mut RecordWriter<'_>,
) -> Result<()> {
    for field in record {
        let field = field?;
        let name = prefix.to_owned() + field.name()?;
        if !names.iter().any(|removed| is_within(&name, removed)) {
            copy_value(field.value, &(name + "."), names, out.property(field.name, field.indexed))?;
        }
    }
    Ok(())
}

fn copy_value(
    value: Encoded<'_>,
    prefix: &str,
    names: &BTreeSet<String>,
    out: Encoder<'_>,
) -> Result<()> {
    match value.ty() {
        Type::List => {
            out.list(value.elements(), |element, out| copy_value(element?, prefix, names, out))
        }
        Type::Entity => out.entity(|out| copy_record(value.entity()?, prefix, names, out)),
        _ => {
            out.copy(value);
            Ok(())
        }
    }
}
