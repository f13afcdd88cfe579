//! A program's function from an old model to a new one. One with a name is a *migration*,
//! and runs once on every entity. One without runs on those that do not suit the model.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::store::Store;
use crate::catalogue::{Generation, Kind, Schema};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored};
use crate::write::{Action, Expect, Image, Keep, Mutation};

/// A rewrite without its types.
#[derive(Clone)]
pub(crate) struct Rewrite {
    pub(crate) name: Option<String>,
    /// There is none for `Dynamic`.
    pub(crate) old: Option<&'static Schema>,
    pub(crate) new: &'static Schema,
    pub(crate) function: Arc<Function>,
}

/// Gives the new key and the new model's properties, or nothing if the old model cannot read it.
type Function = dyn Fn(&Store, &AnyKey, &Stored) -> Result<Option<(AnyKey, Stored)>> + Send + Sync;

impl Rewrite {
    /// The entity's new key, and what is to be stored there, with the properties that the new model
    /// lacks. There is nothing if the old model cannot read the entity.
    pub(crate) fn run(
        &self,
        store: &Store,
        key: &AnyKey,
        old: &Stored,
    ) -> Result<Option<(AnyKey, Stored)>> {
        let Some((new_key, sent)) = (self.function)(store, key, old)? else { return Ok(None) };
        if new_key != *key && (new_key.is_under(key) || new_key.namespace() != key.namespace()) {
            return Err(Error::invalid(
                "a rewrite cannot move an entity under itself, or to another namespace",
            ));
        }
        let keep = Keep::UnknownAnd(self.new, Default::default());
        let put = Mutation::new(new_key, Expect::Anything, Action::Put(sent, keep));
        Ok(put.new_entity(Some(old), None)?.map(|stored| (put.key, stored)))
    }

    /// Whether its old model is the kind's latest, and is not its new one.
    pub(crate) fn is_from_latest_model_of(&self, kind: &Kind) -> bool {
        let Some(old) = self.old.map(Schema::fingerprint) else { return false };
        kind.models.last() == Some(&old) && old != self.new.fingerprint()
    }

    /// Whether this model is in the program only to be rewritten from.
    pub(crate) fn retires(&self, schema: &Schema) -> bool {
        self.old.is_some_and(|old| std::ptr::eq(old, schema)) && !std::ptr::eq(self.new, schema)
    }

    pub(crate) fn check(&self, schemas: &HashMap<&str, &Schema>) -> Result<()> {
        let Schema { kind, type_name, .. } = self.new;
        let problem = if let Some(old) = self.old
            && old.kind != *kind
        {
            format!("reads `{}`, which is not the kind `{kind}`", old.type_name)
        } else {
            // A later migration may lead on from this one's model.
            let is_migration = self.name.is_some();
            let known = schemas.get(kind);
            if known.is_some_and(|known| is_migration || known.properties == self.new.properties) {
                return Ok(());
            }
            "gives a model that is not in the manifest".to_owned()
        };
        Err(Error::invalid(format!("the rewrite to `{type_name}` {problem}")))
    }
}

impl Store {
    /// An earlier state of an entity, put through the migrations that its kind has had since.
    pub(crate) fn migrated(&self, key: &AnyKey, image: Image) -> Result<Stored> {
        let catalogue = self.backend.catalogue()?;
        let all = catalogue.kind_of(key).map_or(&[][..], |kind| &kind.migrations);
        let opened_at = self.opened_at.get().copied().unwrap_or(Generation::FIRST);
        let known = all.partition_point(|migration| migration.run <= opened_at);
        let incompatible = |message: String| Error::new(ErrorKind::Incompatible, message);
        let Some(missed) = all.get(image.migrations..known) else {
            return Err(incompatible("it has had a migration that this program lacks".to_owned()));
        };
        let mut stored = image.stored;
        for name in missed.iter().map(|migration| &migration.name) {
            let mut own = self.rewrites.iter().filter(|rewrite| rewrite.new.kind == key.kind());
            let Some(migration) = own.find(|rewrite| rewrite.name.as_ref() == Some(name)) else {
                return Err(incompatible(format!(
                    "it is from before the migration {name:?}, which this program lacks"
                )));
            };
            let unreadable = || incompatible(format!("the migration {name:?} cannot read it"));
            (_, stored) = migration.run(self, key, &stored)?.ok_or_else(unreadable)?;
        }
        Ok(stored)
    }

    /// What the first of the rewrites without a name that can read an entity makes of it.
    pub(crate) fn rewritten(&self, key: &AnyKey, stored: &Stored) -> Result<Option<Stored>> {
        let own = self
            .rewrites
            .iter()
            .filter(|rewrite| rewrite.name.is_none() && rewrite.new.kind == key.kind());
        for rewrite in own {
            if let Some((_, rewritten)) = rewrite.run(self, key, stored)? {
                return Ok(Some(rewritten));
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rewrite").field(&self.new.type_name).finish()
    }
}
