//! Changing some properties of a stored entity, by their dotted names, and keeping the rest as it
//! is.

use std::collections::BTreeSet;

use crate::catalogue::{Kind, is_within, nearest_f32};
use crate::values::{
    AnyKey, Encoded, Encoder, Record, RecordWriter, Result, Stored, Type, Version,
};

impl Stored {
    pub(super) fn with_version(&self, version: Version) -> Self {
        let bytes = [&version.0.to_le_bytes(), self.record().0].concat();
        Stored::from_bytes(&bytes).map_or_else(|_| self.clone(), Stored::to_shared)
    }

    /// The entity without these properties. It keeps its version: to a model that lacks them
    /// nothing has changed.
    #[inline]
    pub(crate) fn without(self, key: &AnyKey, names: &BTreeSet<String>) -> Result<Self> {
        if names.is_empty() {
            return Ok(self);
        }
        let copier = Copier { removed: names, rounded: &[] };
        Self::encode(key, self.version(), |out| copier.record(self.record(), "", out))
    }

    /// The entity with each float that the kind declares as an `f32` rounded to one, as a model
    /// would have stored it.
    pub(crate) fn with_declared_precision(self, key: &AnyKey, kind: &Kind) -> Result<Self> {
        let singles = kind.properties.iter().filter(|(_, declared)| declared.is_f32());
        let rounded: Vec<_> = singles.map(|(name, _)| name.as_str()).collect();
        if rounded.is_empty() {
            return Ok(self);
        }
        let copier = Copier { removed: &BTreeSet::new(), rounded: &rounded };
        Self::encode(key, self.version(), |out| copier.record(self.record(), "", out))
    }
}

/// Copies a record without the `removed` properties, and with the `rounded` ones as `f32`s.
struct Copier<'a> {
    removed: &'a BTreeSet<String>,
    rounded: &'a [&'a str],
}

impl Copier<'_> {
    fn record(&self, record: Record<'_>, prefix: &str, out: &mut RecordWriter<'_>) -> Result<()> {
        for field in record {
            let field = field?;
            let name = prefix.to_owned() + field.name()?;
            if !self.removed.iter().any(|removed| is_within(&name, removed)) {
                self.value(field.value, &name, out.property(field.name, field.indexed))?;
            }
        }
        Ok(())
    }

    fn value(&self, value: Encoded<'_>, name: &str, out: Encoder<'_>) -> Result<()> {
        let out = out.annotated(value.annotation());
        match value.ty() {
            Type::List => {
                out.list(value.elements(), |element, out| self.value(element?, name, out))?
            }
            Type::Entity => {
                out.entity(|out| self.record(value.entity()?, &format!("{name}."), out))?
            }
            Type::Float if self.rounded.contains(&name) => out.float(nearest_f32(value.float()?)),
            ty => out.raw(ty, value.payload()),
        }
        Ok(())
    }
}
