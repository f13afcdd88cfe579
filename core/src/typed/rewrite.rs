//! A program's function from an old model to a new one, as a function of stored entities.

use std::sync::Arc;

use super::key::Key;
use crate::database::{Rewrite, Store};
use crate::typed::{Cause, Contents, Entity, Model, WriteContext};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored};

/// What the function of a [rewrite](crate::Manifest::rewrite) returns: a model, or a new key and a
/// model as a pair.
pub trait Rewritten {
    #[doc(hidden)]
    type Model: Model;
    #[doc(hidden)]
    fn into_parts(self) -> (Option<AnyKey>, Self::Model);
}

impl<M: Model> Rewritten for M {
    type Model = M;

    fn into_parts(self) -> (Option<AnyKey>, M) {
        (None, self)
    }
}

impl<M: Model> Rewritten for (Key<M>, M) {
    type Model = M;

    fn into_parts(self) -> (Option<AnyKey>, M) {
        (Some(self.0.into()), self.1)
    }
}

pub(super) fn without_types<Old: Contents, New: Rewritten>(
    name: Option<String>,
    function: impl Fn(Entity<Old>) -> Result<New, Cause> + Send + Sync + 'static,
) -> Rewrite {
    let failure = match &name {
        Some(name) => format!("the migration {name:?} failed"),
        None => "the rewrite failed".to_owned(),
    };
    let function = move |store: &Store, key: &AnyKey, stored: &Stored| {
        let Ok(old) = Entity::decode(key.clone(), stored) else { return Ok(None) };
        let returned = function(old).map_err(|cause| {
            Error::new(ErrorKind::Incompatible, failure.as_str()).with_source(cause)
        })?;
        let (new_key, mut model) = returned.into_parts();
        let key = new_key.unwrap_or_else(|| key.clone());
        key.check()?;
        let mut context = WriteContext::rewriting(&store.settings.clock);
        let stored =
            Stored::encode(&key, store.new_version(), |out| model.write(&mut context, out))?;
        Ok(Some((key, stored)))
    };
    Rewrite { name, old: Old::schema(), new: New::Model::__schema(), function: Arc::new(function) }
}
