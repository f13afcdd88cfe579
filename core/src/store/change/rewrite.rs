//! Finding the *misfits*, the stored entities that do not suit a model, and rewriting them.
//!
//! A rewritten entity is no misfit, so none is rewritten twice and no checkpoint is needed.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::rehearse::taken;
use crate::backend::{Action, Doubts, Expect, IndexRef, Keep, Mutation, Stored, live};
use crate::error::{Error, ErrorKind, Result};
use crate::key::{AnyKey, Key};
use crate::model::{Cause, Contents, Entity, Model, Schema, Stamps, Version};
use crate::store::scan::{EntityScan, count};
use crate::store::submit::chunks;
use crate::store::unique::CHUNK;
use crate::store::{Datastore, Store, Transaction, Work};
use crate::value::Dynamic;

/// How often a kind is scanned before its misfits are given up on.
const SCANS: usize = 20;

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

/// A rewrite without its types.
#[derive(Clone)]
pub(in crate::store) struct Rewrite {
    old: Option<&'static Schema>,
    new: &'static Schema,
    function: Arc<Function>,
}

/// Gives the new key and the new model's properties, or nothing if the old model cannot read it.
type Function = dyn Fn(&Store, &AnyKey, &Stored) -> Option<Result<(AnyKey, Stored)>> + Send + Sync;

/// One entity's rewrite, worked out.
pub(super) struct Draft {
    key: AnyKey,
    version: Version,
    pub(super) new_key: AnyKey,
    pub(super) stored: Stored,
}

impl Rewrite {
    pub(in crate::store) fn new<Old: Contents, New: Rewritten>(
        function: impl Fn(Entity<Old>) -> Result<New, Cause> + Send + Sync + 'static,
    ) -> Self {
        let function = move |store: &Store, key: &AnyKey, stored: &Stored| {
            let returned = function(Entity::decode(key.clone(), stored).ok()?);
            let returned = returned.map_err(|cause| {
                Error::new(ErrorKind::Incompatible, "the rewrite failed").with_source(cause)
            });
            Some(returned.and_then(|returned| {
                let (new_key, mut model) = returned.into_parts();
                let (key, mut stamps) = (
                    new_key.unwrap_or_else(|| key.clone()),
                    Stamps::rewriting(&store.settings.clock),
                );
                let stored =
                    Stored::encode(&key, store.new_version(), |out| model.write(&mut stamps, out))?;
                key.check().map(|()| (key, stored))
            }))
        };
        Self { old: Old::schema(), new: New::Model::__schema(), function: Arc::new(function) }
    }

    /// Whether this model is in the program only to be rewritten from.
    pub(in crate::store) fn retires(&self, schema: &Schema) -> bool {
        self.old.is_some_and(|old| std::ptr::eq(old, schema)) && !std::ptr::eq(self.new, schema)
    }

    pub(in crate::store) fn check(&self, schemas: &HashMap<&str, &Schema>) -> Result<()> {
        let Schema { kind, type_name, .. } = self.new;
        let problem = match self.old {
            Some(old) if old.kind != *kind => {
                format!("reads `{}`, which is not the kind `{kind}`", old.type_name)
            }
            _ if schemas.get(kind).is_none_or(|it| it.properties != self.new.properties) => {
                "gives a model that is not in the manifest".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("the rewrite to `{type_name}` {problem}")))
    }
}

impl fmt::Debug for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rewrite").field(&self.new.type_name).finish()
    }
}

impl Store {
    /// What a misfit is to become. It is an error if no rewrite makes it suit the model.
    /// One that has expired is absent, and so no misfit.
    pub(super) fn draft(
        &self,
        doubts: &Doubts,
        key: &AnyKey,
        old: &Stored,
    ) -> Result<Option<Draft>> {
        let old = live(self.expiry(Some(doubts.schema.kind)).as_ref(), key, Some(old));
        old.map_or(Ok(None), |old| self.draft_live(doubts, key, old))
            .map_err(|error| error.with_key(key))
    }

    fn draft_live(&self, doubts: &Doubts, key: &AnyKey, old: &Stored) -> Result<Option<Draft>> {
        let (schema, Err(problem)) = (doubts.schema, doubts.check(key, old)) else {
            return Ok(None);
        };
        let mut rewrites =
            self.manifest.rewrites.iter().filter(|it| it.new.kind == schema.kind).peekable();
        let way_out = match rewrites.peek() {
            Some(_) => "No rewrite's old model can read it either",
            None => {
                "Rewrite such entities with `Manifest::rewrite`, or change the model: an `Option` or a \
                 `default` reads a missing property, and `rename` stores a field under a new name"
            }
        };
        let Some(rewritten) = rewrites.find_map(|rewrite| (rewrite.function)(self, key, old))
        else {
            let message = format!(
                "this `{}` does not suit `{}`: {problem}. {way_out}",
                schema.kind, schema.type_name
            );
            return Err(Error::new(ErrorKind::Incompatible, message));
        };
        let (new_key, sent) = rewritten?;
        if new_key != *key && (new_key.is_under(key) || new_key.namespace() != key.namespace()) {
            return Err(Error::invalid(
                "a rewrite cannot move an entity under itself, or to another namespace",
            ));
        }
        let put = Mutation::new(
            new_key,
            Expect::Anything,
            Action::Put(sent, Keep::UnknownAnd(schema, Default::default())),
        );
        let stored = put.outcome(Some(old), &Default::default())?.unwrap_or_else(|| old.clone());
        doubts.check(&put.key, &stored).map_err(|problem| {
            Error::new(ErrorKind::Incompatible, format!("after its rewrite, {problem}"))
        })?;
        Ok(Some(Draft { key: key.clone(), version: old.version(), new_key: put.key, stored }))
    }
}

impl Datastore {
    /// Whether there are misfits. It fails on the first, unless that can be rewritten.
    pub(super) async fn has_misfits(&self, doubts: &Doubts, keys: IndexRef) -> Result<bool> {
        self.visit_misfits(doubts, keys, Work::Checking).await
    }

    /// Leaves no misfit, or fails on one that cannot be rewritten.
    pub(super) async fn rewrite_misfits(&self, doubts: &Doubts, keys: IndexRef) -> Result<()> {
        let can_rewrite =
            self.store.manifest.rewrites.iter().any(|it| it.new.kind == doubts.schema.kind);
        for _ in 0..SCANS {
            if !self
                .visit_misfits(
                    doubts,
                    keys,
                    if can_rewrite { Work::Rewriting } else { Work::Checking },
                )
                .await?
            {
                return Ok(());
            }
        }
        let message = format!(
            "another program keeps writing `{}` in its old form; stop that one",
            doubts.schema.kind
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }

    /// Says whether any misfit may be left.
    async fn visit_misfits(&self, doubts: &Doubts, keys: IndexRef, work: Work) -> Result<bool> {
        let (store, view) = (&*self.store, self.store.backend.view().await?);
        let total = if store.is_watched() { count(&*view, keys).await? } else { 0 };
        let (mut scan, mut done, mut is_left) = (EntityScan::new(view, keys), 0, false);
        while let Some(entities) = scan.next().await? {
            let drafts = entities
                .iter()
                .filter_map(|(key, stored)| store.draft(doubts, key, stored).transpose());
            match drafts.collect::<Result<Vec<_>>>()? {
                drafts if drafts.is_empty() => {}
                _ if work == Work::Checking => return Ok(true),
                drafts => is_left |= !self.store_drafts(drafts).await?,
            }
            done += entities.len() as u64;
            store.report(work, doubts.schema.kind, done, total);
        }
        Ok(is_left)
    }

    pub(super) async fn check_destinations(&self, moves: &[Draft]) -> Result<()> {
        let found =
            self.get_stored(&Vec::from_iter(moves.iter().map(|it| it.new_key.clone()))).await?;
        moves
            .iter()
            .zip(found)
            .find(|(_, found)| found.is_some())
            .map_or(Ok(()), |(it, _)| Err(taken(&it.key, &it.new_key)))
    }

    /// Says whether that has settled them. It has not if one was written since its draft was made,
    /// or if one moves, which may take misfits behind the scan with it.
    async fn store_drafts(&self, drafts: Vec<Draft>) -> Result<bool> {
        let (moves, in_place): (Vec<_>, Vec<_>) =
            drafts.into_iter().partition(|it| it.new_key != it.key);
        let replace = |it: Draft| {
            Mutation::new(
                it.key,
                Expect::Version(it.version),
                Action::Put(it.stored, Keep::Nothing),
            )
        };
        let outcomes = self.submit(in_place.into_iter().map(replace).collect()).await;
        let is_settled =
            was_current(outcomes.and_then(|all| all.into_iter().try_for_each(|it| it.map(drop))))?
                && moves.is_empty();
        // Descendants go first: while the entity itself has not moved, it is a misfit that leads to them.
        self.check_destinations(&moves).await?;
        for draft in &moves {
            self.move_descendants(&draft.key, &draft.new_key).await?;
        }
        self.move_all(moves).await.map(|()| is_settled)
    }

    async fn move_descendants(&self, from: &AnyKey, to: &AnyKey) -> Result<()> {
        let ancestor = Key::<Dynamic>::from(from.clone());
        let below = Dynamic::kindless()
            .ancestor(&ancestor)
            .filter(Dynamic::KEY.gt(from))
            .keys_only()
            .limit(CHUNK);
        while let keys @ [_, ..] =
            &*Vec::from_iter(below.fetch(self).await?.into_iter().map(AnyKey::from))
        {
            let mut drafts = Vec::new();
            for (key, stored) in keys.iter().zip(self.get_stored(keys).await?) {
                let new_key = AnyKey::from_stored(
                    &[to.as_bytes(), &key.as_bytes()[from.as_bytes().len()..]].concat(),
                );
                new_key.check()?;
                drafts.extend(stored.map(|stored| Draft {
                    key: key.clone(),
                    version: stored.version(),
                    new_key,
                    stored,
                }));
            }
            self.move_all(drafts).await?;
        }
        Ok(())
    }

    /// Each entity leaves its key and takes its new one in one commit.
    async fn move_all(&self, drafts: Vec<Draft>) -> Result<()> {
        let (leaving, arriving): (Vec<_>, Vec<_>) = drafts
            .into_iter()
            .map(|Draft { key, version, new_key, stored }| {
                let leave = Mutation::new(key, Expect::Version(version), Action::Delete);
                (leave, Mutation::new(new_key, Expect::Absent, Action::Put(stored, Keep::Nothing)))
            })
            .unzip();
        let mut leaving = leaving.as_slice();
        for arriving in chunks(&arriving, CHUNK) {
            let leaving = leaving.split_off(..arriving.len()).unwrap_or_default();
            let relocate = async |tx: &Transaction| {
                for (left, arrive) in tx.write_pending(leaving).await?.into_iter().zip(arriving) {
                    if was_current(left)? {
                        let arrived =
                            tx.write_pending(std::slice::from_ref(arrive)).await?.remove(0);
                        arrived.map_err(|error| {
                            error.within("a rewrite cannot move an entity here")
                        })?;
                    }
                }
                Ok::<_, Error>(())
            };
            self.retry(relocate).await?;
        }
        Ok(())
    }
}

/// Whether a write found its entity at the version that it expected.
fn was_current<T>(outcome: Result<T>) -> Result<bool> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound) => {
            Ok(false)
        }
        outcome => outcome.map(|_| true),
    }
}
