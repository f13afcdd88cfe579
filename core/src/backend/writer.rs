//! Holding a program's write to what other programs have declared of the kind.

use super::{Declarations, Kind, Leaves, Stored};
use crate::error::{Error, ErrorKind, Result};
use crate::key::AnyKey;
use crate::model::{Declaration, Schema};
use crate::value::Dynamic;

/// What the program behind a put knows of the entity's kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Writer {
    /// Its model of the kind, whose computed properties are right in what it sends.
    pub(crate) schema: Option<&'static Schema>,
    /// The catalogue's last id once it had declared its models.
    pub(crate) declared_at: u32,
}

impl Writer {
    /// Whether [`check`](Self::check) has anything to look at.
    pub(crate) fn is_behind(self, kind: &Kind) -> bool {
        kind.narrowed > self.declared_at || self.cannot_compute(kind).next().is_some()
    }

    /// Refuses to turn the entity `old` into `new`, if a model that was declared later could not
    /// read that, or a computed property might be stale.
    pub(super) fn check(
        self,
        kind: &Kind,
        key: &AnyKey,
        old: Option<&Stored>,
        new: &Stored,
    ) -> Result<()> {
        if kind.narrowed > self.declared_at {
            self.check_declarations(kind, key, new).map_err(|problem| {
                let message = format!(
                    "`{}` has been declared anew since this program opened the store, and {problem}",
                    key.kind()
                );
                Error::new(ErrorKind::Incompatible, message)
            })?;
        }
        for (name, declared) in self.cannot_compute(kind) {
            let properties = |stored: &Stored| Dynamic::decode(stored.record());
            if declared.applies_to(new.record())?
                && old.map(properties).transpose()? != Some(properties(new)?)
            {
                let message = format!(
                    "it is computed by a model of `{}` that this program lacks, so the write could leave \
                     it stale; write through that model, or remove the property from the store",
                    key.kind()
                );
                return Err(Error::new(ErrorKind::Incompatible, message).in_property(name));
            }
        }
        Ok(())
    }

    fn check_declarations(self, kind: &Kind, key: &AnyKey, new: &Stored) -> Result<()> {
        kind.check(new)?;
        let Some(schema) = self.schema else { return Ok(()) };
        if let Some((name, _)) =
            schema.properties.iter().find(|(it, _)| !kind.properties.contains_key(it))
        {
            return Err(Error::invalid(format!("property `{name}` has been removed")));
        }
        match &kind.family {
            Some(family) if *family != schema.family && !family.keeps(&schema.family, key) => {
                Err(Error::invalid("it has another parent now"))
            }
            _ => Ok(()),
        }
    }

    fn cannot_compute(self, kind: &Kind) -> impl Iterator<Item = (&String, &Declaration)> {
        let computes = move |name| {
            self.schema.and_then(|it| it.declaration(name)).is_some_and(|it| it.computed)
        };
        kind.properties
            .iter()
            .filter(move |(name, declared)| declared.computed && !computes(name.as_str()))
    }
}

impl Kind {
    /// Refuses an entity that breaks a declaration.
    pub(crate) fn check(&self, stored: &Stored) -> Result<()> {
        self.properties
            .iter()
            .try_for_each(|(name, declared)| declared.check(name, stored.record()))
    }
}

impl Schema {
    /// Refuses an entity that the model cannot read, or whose computed properties are not what the
    /// model makes them.
    pub(crate) fn check_whole(&self, key: &AnyKey, stored: &Stored) -> Result<()> {
        let right =
            Stored::encode(key, stored.version(), |out| (self.recompute)(stored.record(), out))?;
        let (found, right) = (Leaves::of(stored.record())?, Leaves::of(right.record())?);
        for (name, _) in self.properties.iter().filter(|(_, declared)| declared.computed) {
            let reading = Declarations { schema: Some(self), kind: None }.reading(name);
            let [found, right] =
                [&found, &right].map(|it| it.values(name, &reading).collect::<Result<Vec<_>>>());
            if found? != right? {
                return Err(Error::invalid("it does not have the value that the model computes")
                    .in_property(name));
            }
        }
        Ok(())
    }
}
