//! The state of one attempt at a transaction: its view, and the writes that only it can see.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Store;
use super::submit::Additions;
use crate::backend::{Action, Attempt, Expect, Keep, Mutation, Stored};
use crate::error::{Error, ErrorKind, Result};
use crate::key::AnyKey;
use crate::limits;

pub(super) struct Pending {
    attempt: Arc<dyn Attempt>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What each key that was written now holds, and whether a model wrote it.
    writes: BTreeMap<AnyKey, (Option<Stored>, bool)>,
    bytes: usize,
    /// Why the attempt must run again, whatever its body made of that.
    doom: Option<Error>,
    finished: bool,
}

impl Pending {
    pub(super) fn new(attempt: Arc<dyn Attempt>) -> Self {
        Self { attempt, state: Mutex::default() }
    }

    pub(super) fn attempt(&self) -> Result<&Arc<dyn Attempt>> {
        if self.state.lock().finished {
            return Err(Error::invalid("the transaction that this belongs to has ended"));
        }
        Ok(&self.attempt)
    }

    /// Has the attempt run again if its view is older than an index that was just built for it.
    pub(super) fn require_epoch(&self, epoch: u64) -> Result<()> {
        if self.attempt.catalogue().epoch >= epoch {
            return Ok(());
        }
        let conflict = Error::new(ErrorKind::Conflict, "an index was added during the transaction");
        Err(self.state.lock().doom.insert(conflict).clone())
    }

    pub(super) async fn get_many(&self, keys: &[AnyKey]) -> Result<Vec<Option<Stored>>> {
        let mut stored = self.attempt()?.get_many(keys).await?;
        let state = self.state.lock();
        for (key, stored) in keys.iter().zip(&mut stored) {
            if let Some((written, _)) = state.writes.get(key) {
                stored.clone_from(written);
            }
        }
        Ok(stored)
    }

    /// Notes a query, and returns the writes under its ancestor.
    pub(super) async fn observe(
        &self,
        ancestor: Option<&AnyKey>,
    ) -> Result<Vec<(AnyKey, Option<Stored>)>> {
        let ancestor =
            ancestor.ok_or_else(|| Error::invalid("a query in a transaction needs an ancestor"))?;
        self.attempt.observe(ancestor).await?;
        let state = self.state.lock();
        let under = state
            .writes
            .range::<AnyKey, _>(ancestor..)
            .take_while(|(key, _)| key.is_under(ancestor));
        Ok(under.map(|(key, (stored, _))| (key.clone(), stored.clone())).collect())
    }

    /// Applies mutations to what the transaction sees. That reads each entity, so the commit
    /// checks their preconditions along with every other read.
    pub(super) async fn write(
        &self,
        mutations: Vec<Mutation>,
    ) -> Result<Vec<Result<Option<Stored>>>> {
        if mutations.len() > limits::TRANSACTION_ENTITIES {
            return Err(too_large());
        }
        let keys: Vec<_> = mutations.iter().map(|mutation| mutation.key.clone()).collect();
        let stored = self.attempt()?.get_many(&keys).await?;
        let mut state = self.state.lock();
        Ok(mutations
            .into_iter()
            .zip(stored)
            .map(|(mutation, stored)| state.apply(mutation, stored))
            .collect())
    }

    /// Commits the writes, or without `keep` only checks the reads. A conflict means: run it again.
    pub(super) async fn finish(&self, store: &Store, keep: bool) -> Result<()> {
        let state = std::mem::replace(
            &mut *self.state.lock(),
            State { finished: true, ..State::default() },
        );
        if let Some(doom) = state.doom {
            return Err(doom);
        }
        let writes = state.writes.into_iter().filter(|_| keep).map(|(key, (stored, is_model))| {
            let keep = if is_model { Keep::UnknownAnd(Default::default()) } else { Keep::Nothing };
            Mutation::new(
                key,
                Expect::Anything,
                stored.map_or(Action::Delete, |it| Action::Put(it, keep)),
            )
        });
        let mut mutations: Vec<_> = writes.collect();
        Additions::for_writing(&mutations, &*store.backend.catalogue()?)?.register(store).await?;
        let catalogue = store.backend.catalogue()?;
        for mutation in &mut mutations {
            // The merging has been done, against entities that the commit proves unchanged.
            if let Action::Put(_, keep) = &mut mutation.action {
                *keep = Keep::Nothing;
            }
            mutation.plan(&catalogue)?;
        }
        self.attempt.commit(mutations).await
    }
}

impl State {
    fn apply(&mut self, mutation: Mutation, stored: Option<Stored>) -> Result<Option<Stored>> {
        let earlier = self.writes.get(&mutation.key);
        let outcome = mutation.outcome(earlier.map_or(&stored, |(written, _)| written).as_ref())?;
        let size = |stored: &Option<Stored>| stored.as_ref().map_or(0, |it| it.as_bytes().len());
        let bytes = self.bytes + size(&outcome) - earlier.map_or(0, |(written, _)| size(written));
        let entities = self.writes.len() + usize::from(earlier.is_none());
        if entities > limits::TRANSACTION_ENTITIES || bytes > limits::TRANSACTION_BYTES {
            return Err(too_large());
        }
        // A model that is put over a dynamic write keeps properties that the catalogue may lack.
        let over_dynamic =
            earlier.is_some_and(|(written, is_model)| written.is_some() && !is_model);
        let is_model =
            matches!(mutation.action, Action::Put(_, Keep::UnknownAnd(_))) && !over_dynamic;
        self.bytes = bytes;
        self.writes.insert(mutation.key, (outcome.clone(), is_model));
        Ok(outcome)
    }
}

fn too_large() -> Error {
    Error::invalid(format!(
        "a transaction writes at most {} entities and {} bytes; split it",
        limits::TRANSACTION_ENTITIES,
        limits::TRANSACTION_BYTES
    ))
}
