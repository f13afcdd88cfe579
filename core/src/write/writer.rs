//! Holding a program's write to what other programs have declared of the kind.

use super::mutation::{Action, Keep, Mutation};
use crate::catalogue::{Catalogue, Declaration, Generation, Kind, Schema};
use crate::values::{AnyKey, Dynamic, Error, ErrorKind, Result, Stored};

/// What the program behind a put knows of the entity's kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Writer {
    /// Its model of the kind, whose computed properties are right in what it sends.
    pub(crate) schema: Option<&'static Schema>,
    /// Its models were the store's at this generation. A narrowing after that has to be checked.
    pub(crate) declared_at: Generation,
    /// It knows what the entities mean after the migrations up to this generation.
    pub(crate) opened_at: Generation,
    /// Whether it is rewriting entities for an `open`, which a narrowing after `declared_at`
    /// interrupts.
    pub(crate) is_rewrite: bool,
}

impl Writer {
    /// Whether [`check`](Self::check) has anything to look at.
    pub(crate) fn is_behind(self, kind: &Kind) -> bool {
        kind.narrowed > self.declared_at
            || kind.migration_against(self.opened_at).is_some()
            || self.cannot_compute(kind).next().is_some()
    }

    /// Refuses to turn the entity `old` into `new`, if a model that was declared later could not
    /// read `new`, or a computed property might be stale.
    pub(crate) fn check(
        self,
        kind: Option<&Kind>,
        key: &AnyKey,
        old: Option<&Stored>,
        new: &Stored,
    ) -> Result<()> {
        let Some(kind) = kind else {
            return match self.schema {
                Some(_) => Err(declared_anew(key, Error::invalid("it has been pruned"))),
                None => Ok(()),
            };
        };
        if let Some(migration) = kind.migration_against(self.opened_at) {
            return Err(self.outrun_by(key, &migration.name));
        }
        let is_narrowed = kind.narrowed > self.declared_at;
        if self.is_rewrite {
            let message = "another program declared the kind while this one was rewriting it";
            return if is_narrowed { Err(Error::stale().within(message)) } else { Ok(()) };
        }
        if is_narrowed {
            self.check_declarations(kind, key, new)
                .map_err(|problem| declared_anew(key, problem))?;
        }
        self.check_computed(kind, key, old, new)
    }

    fn outrun_by(self, key: &AnyKey, migration: &str) -> Error {
        if self.is_rewrite {
            return Error::stale();
        }
        let message = format!(
            "the migration {migration:?} of `{}` has begun since this program opened the store, or has not \
             ended; write through the version that has it, once that has opened",
            key.kind()
        );
        Error::new(ErrorKind::Incompatible, message)
    }

    fn check_declarations(self, kind: &Kind, key: &AnyKey, new: &Stored) -> Result<()> {
        kind.check(new)?;
        let Some(schema) = self.schema else { return Ok(()) };
        if kind.replaced_models.contains(&schema.fingerprint()) {
            return Err(Error::invalid("a rewrite has replaced this program's model"));
        }
        for (name, _) in &schema.properties {
            if !kind.properties.contains_key(name) {
                return Err(Error::invalid(format!("property `{name}` has been removed")));
            }
        }
        match &kind.parent_rule {
            Some(parent_rule)
                if *parent_rule != schema.parent_rule
                    && !parent_rule.keeps(&schema.parent_rule, key) =>
            {
                Err(Error::invalid("it has another parent now"))
            }
            Some(_) => Ok(()),
            None => Err(Error::invalid("it has been pruned")),
        }
    }

    /// A program that cannot compute a property may only write its entity back unchanged.
    fn check_computed(
        self,
        kind: &Kind,
        key: &AnyKey,
        old: Option<&Stored>,
        new: &Stored,
    ) -> Result<()> {
        for (name, declared) in self.cannot_compute(kind) {
            if !declared.applies_to(new.record())? {
                continue;
            }
            let before = old.map(|old| Dynamic::decode(old.record())).transpose()?;
            if before != Some(Dynamic::decode(new.record())?) {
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

    /// The computed properties of the kind that its model does not compute.
    fn cannot_compute(self, kind: &Kind) -> impl Iterator<Item = (&String, &Declaration)> {
        let computes = move |name: &str| {
            let own = self.schema.and_then(|schema| schema.declaration(name));
            own.is_some_and(|own| own.computed)
        };
        kind.properties.iter().filter(move |(name, declared)| declared.computed && !computes(name))
    }
}

fn declared_anew(key: &AnyKey, problem: Error) -> Error {
    let message = format!(
        "`{}` has been declared anew by a later version of this program, and {problem}. To go back to \
         this version for good, run `kinstore allow-rollback` and open the store again",
        key.kind()
    );
    Error::new(ErrorKind::Incompatible, message)
}

impl Mutation {
    /// Holds a program's dynamic put to what models have declared of its kind, computed values and
    /// all.
    pub(crate) fn check_dynamic(&mut self, catalogue: &Catalogue) -> Result<()> {
        let Action::Put(stored, Keep::Nothing) = &mut self.action else { return Ok(()) };
        let Some(writer) = self.writer.filter(|writer| !writer.is_rewrite) else { return Ok(()) };
        let Some(kind) = catalogue.kind_of(&self.key) else { return Ok(()) };
        let refused = |error: Error| error.with_kind(ErrorKind::Invalid).with_key(&self.key);
        *stored = stored.clone().with_declared_precision(&self.key, kind).map_err(refused)?;
        kind.check(stored).map_err(refused)?;
        match writer.schema {
            Some(schema) => schema.check_whole(&self.key, stored).map_err(refused),
            None => Ok(()),
        }
    }
}
