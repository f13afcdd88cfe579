//! The state of one attempt at a transaction: its view, and the writes that only it can see.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::additions::Additions;
use super::draft::{Draft, check_recorded_bytes};
use super::handle::Database;
use super::store::Store;
use super::submit::Applied;
use super::turns::{Footprint, Reach};
use crate::backend::{Attempt, Deadline};
use crate::catalogue::{CHANGES, Catalogue};
use crate::planning::Spec;
use crate::values::{AnyKey, Error, Result, Stored, Version, limits};
use crate::write::{Action, Expect, Keep, Mutation, Total};

/// What one attempt has read and written so far.
pub(crate) struct Pending {
    /// The catalogue whose rules it obeys. If a rule is added after this, the commit fails as
    /// stale.
    pub(crate) catalogue: Arc<Catalogue>,
    state: Mutex<State>,
    /// Held while a batch is drafted, so that each sees the one before it.
    drafting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// There is none once it has ended.
    attempt: Option<Arc<dyn Attempt>>,
    writes: BTreeMap<AnyKey, Option<Stored>>,
    /// What it adds to totals.
    added: BTreeMap<AnyKey, Total>,
    /// The keys of its dynamic puts, whose properties the catalogue may not know.
    dynamic_puts: BTreeSet<AnyKey>,
    /// How much of the limits the writes have used. What the rules write does not count.
    entities: usize,
    bytes: usize,
    recorded_bytes: usize,
    read_keys: Vec<AnyKey>,
    queries: Vec<Reach>,
    has_reservation: bool,
    /// An error that stops the commit, even if the caller has ignored it.
    failure: Option<Error>,
    callbacks: Vec<Box<dyn FnOnce() + Send>>,
}

impl Pending {
    pub(crate) fn new(attempt: Arc<dyn Attempt>) -> Self {
        let catalogue = attempt.catalogue();
        let state = State { attempt: Some(attempt), ..State::default() };
        Self { catalogue, state: state.into(), drafting: Default::default() }
    }

    pub(crate) fn attempt(&self) -> Result<Arc<dyn Attempt>> {
        let state = self.state.lock();
        state.attempt.clone().ok_or_else(|| state.ended())
    }

    /// Says that other writers wait for this attempt, so it must not [wait for
    /// them](super::total_locks).
    pub(super) fn note_reservation(&self) {
        self.state.lock().has_reservation = true;
    }

    /// Marks the attempt as stale, so that its commit fails with a conflict.
    pub(crate) fn mark_stale(&self) -> Error {
        self.fail(Error::stale())
    }

    /// Keeps the attempt from committing.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.state.lock().failure.get_or_insert(error).clone()
    }

    /// Notes what has been read from the view, and replaces each entity that the attempt has
    /// written itself.
    pub(crate) fn note_reads(
        &self,
        keys: &[AnyKey],
        entities: &mut [Option<Stored>],
    ) -> Result<()> {
        let mut state = self.state.lock();
        state.read_keys.extend_from_slice(keys);
        for (key, stored) in keys.iter().zip(entities) {
            if let Some(own) = state.writes.get(key) {
                *stored = own.clone();
            } else if let Some(change) = state.added.get(key) {
                *stored = change.added_to(key, stored.as_ref(), Version(1))?;
            }
        }
        Ok(())
    }

    /// The keys of the totals under a parent that it adds to, in order.
    pub(crate) fn totals_under(&self, parent: &AnyKey) -> Vec<AnyKey> {
        let state = self.state.lock();
        let under = Reach::Under(parent.clone()).among(&state.added);
        under.into_iter().map(|(key, _)| key.clone()).collect()
    }

    /// Notes a query, and returns those of its own writes that the query could find.
    pub(crate) async fn note_query(
        &self,
        spec: &Spec,
        deadline: &Deadline,
    ) -> Result<Vec<(AnyKey, Option<Stored>)>> {
        let kind = spec.kind.as_deref();
        deadline.read(self.attempt()?.observe(kind, spec.ancestor.as_ref())).await?;
        let reach = Reach::of(spec);
        let mut state = self.state.lock();
        let mut own_writes = Vec::new();
        for (key, stored) in reach.among(&state.writes) {
            if !key.is_internal() {
                own_writes.push((key.clone(), stored.clone()));
            }
        }
        if state.queries.last() != Some(&reach) {
            state.queries.push(reach);
        }
        Ok(own_writes)
    }

    /// Applies all the mutations to what the transaction sees, or none. That reads each entity and
    /// all that the rules need, so the commit checks preconditions and rules with every other read.
    pub(crate) async fn write(
        &self,
        handle: &Database,
        mutations: &mut [Mutation],
    ) -> Result<Vec<Applied>> {
        if mutations.len() > limits::TRANSACTION_ENTITIES {
            return Err(too_large());
        }
        let _one_at_a_time = self.drafting.lock().await;
        if !mutations.iter().any(|mutation| mutation.may_cascade(&self.catalogue)) {
            return self.write_as_given(handle, mutations).await;
        }
        let cascade = Box::pin(handle.cascade_of(mutations, &self.catalogue)).await?;
        let mut all = [&*mutations, &cascade[..]].concat();
        let mut written = self.write_as_given(handle, &mut all).await?;
        written.truncate(mutations.len());
        Ok(written)
    }

    /// [`write`](Self::write) for mutations that include all that their deletes cascade to.
    pub(super) async fn write_as_given(
        &self,
        handle: &Database,
        mutations: &mut [Mutation],
    ) -> Result<Vec<Applied>> {
        let draft = handle.draft(mutations, &self.catalogue).await?;
        let written = self.add(draft)?;
        let dynamic_puts = mutations.iter().filter(|mutation| mutation.is_dynamic_put());
        self.state.lock().dynamic_puts.extend(dynamic_puts.map(|mutation| mutation.key.clone()));
        Ok(written)
    }

    /// Takes on a draft's writes, unless they would break a limit.
    pub(crate) fn add(&self, draft: Draft) -> Result<Vec<Applied>> {
        let size =
            |stored: &Option<Stored>| stored.as_ref().map_or(0, |stored| stored.as_bytes().len());
        let mut state = self.state.lock();
        if state.attempt.is_none() {
            return Err(state.ended());
        }
        let mut entities = state.entities;
        let mut bytes = state.bytes;
        for (key, stored) in draft.writes.iter().filter(|(key, _)| !key.is_internal()) {
            match state.writes.get(key) {
                Some(earlier) => bytes -= size(earlier),
                None => entities += 1,
            }
            bytes += size(stored);
        }
        if entities > limits::TRANSACTION_ENTITIES || bytes > limits::TRANSACTION_BYTES {
            return Err(too_large());
        }
        check_recorded_bytes(state.recorded_bytes + draft.recorded_bytes)?;
        state.recorded_bytes += draft.recorded_bytes;
        state.entities = entities;
        state.bytes = bytes;
        state.writes.extend(draft.writes);
        for (key, change) in draft.added {
            state.added.entry(key).or_default().add(change);
        }
        Ok(draft.written)
    }

    pub(crate) fn after_commit(&self, callback: Box<dyn FnOnce() + Send>) {
        self.state.lock().callbacks.push(callback);
    }

    /// What it has read and written.
    pub(crate) fn footprint(&self) -> Footprint {
        let state = self.state.lock();
        Footprint {
            keys: state.read_keys.iter().cloned().collect(),
            queries: state.queries.clone(),
            writes: state.writes.keys().chain(state.added.keys()).cloned().collect(),
        }
    }

    /// Stores the writes, and ends the attempt. A conflict means: run it again.
    pub(crate) async fn commit(&self, store: &Store, deadline: &Deadline) -> Result<()> {
        let guard = self.take_attempt()?;
        let additions = self.additions(&*store.backend.catalogue()?)?;
        deadline.read(std::pin::pin!(additions.register(store))).await?;
        let mutations = self.mutations(store)?;
        // The parts of a recorded change have keys that nothing has ever had, and are written
        // unread.
        let is_part =
            |mutation: &&Mutation| mutation.sent().is_some() && mutation.key.kind() == CHANGES;
        let parts: Vec<_> = mutations.iter().filter(is_part).map(|part| part.key.clone()).collect();
        if !parts.is_empty() {
            guard.attempt.assume_absent(&parts);
        }
        let mut locks = Vec::new();
        let has_reservation = self.state.lock().has_reservation;
        if store.capabilities.is_shared && !has_reservation {
            let locking = deadline.wait_for(Box::pin(store.total_locks.lock(&mutations))).await;
            locks = locking.ok_or_else(|| deadline.missed())?;
        }
        store.note_commit(&mutations);
        let has_writes = !mutations.is_empty();
        let outcome = guard.attempt.commit(mutations, deadline).await;
        drop(locks);
        if has_writes {
            store.note_write();
        }
        outcome?;
        let callbacks = std::mem::take(&mut self.state.lock().callbacks);
        for callback in callbacks {
            callback();
        }
        Ok(())
    }

    /// Ends the attempt without storing anything. It fails with a conflict unless its reads were
    /// consistent.
    pub(crate) async fn check_reads(&self, deadline: &Deadline) -> Result<()> {
        self.take_attempt()?.attempt.commit(Vec::new(), deadline).await
    }

    /// Ends the attempt, and lets go of all that it holds. Later calls fail with `reason`, if one
    /// is given. A commit that is under way is left to finish.
    pub(super) fn abort(&self, reason: Option<Error>) {
        let mut state = self.state.lock();
        let Some(attempt) = state.attempt.take() else { return };
        let held = std::mem::replace(&mut *state, State { failure: reason, ..State::default() });
        drop(state);
        attempt.release();
        drop(held);
    }

    fn take_attempt(&self) -> Result<ReleaseGuard> {
        let mut state = self.state.lock();
        let attempt = state.attempt.take().ok_or_else(|| state.ended())?;
        let guard = ReleaseGuard { attempt };
        match state.failure.take() {
            Some(failure) => Err(failure),
            None => Ok(guard),
        }
    }

    fn additions(&self, catalogue: &Catalogue) -> Result<Additions> {
        let state = self.state.lock();
        let mut additions = Additions::default();
        for (key, stored) in &state.writes {
            if let Some(stored) = stored {
                additions.note(key, stored, state.dynamic_puts.contains(key), catalogue)?;
            }
        }
        Ok(additions)
    }

    /// Plain puts and deletes: the merging has been done, against entities that the commit proves
    /// unchanged. Then what it adds to totals.
    fn mutations(&self, store: &Store) -> Result<Vec<Mutation>> {
        let catalogue = &*store.backend.catalogue()?;
        let state = self.state.lock();
        let mut mutations = Vec::with_capacity(state.writes.len() + state.added.len());
        for (key, stored) in &state.writes {
            let action = match stored {
                Some(stored) => Action::Put(stored.clone(), Keep::Nothing),
                None => Action::Delete,
            };
            let mut mutation = Mutation::new(key.clone(), Expect::Anything, action);
            mutation.as_of = self.catalogue.generation;
            mutation.plan(catalogue)?;
            mutations.push(mutation);
        }
        for (key, change) in state.added.iter().filter(|(_, change)| **change != Total::default()) {
            let add = Action::Add(*change, store.new_version());
            mutations.push(Mutation::new(key.clone(), Expect::Anything, add));
        }
        Ok(mutations)
    }
}

/// An attempt that is released however its commit goes.
struct ReleaseGuard {
    attempt: Arc<dyn Attempt>,
}

impl Drop for ReleaseGuard {
    fn drop(&mut self) {
        self.attempt.release();
    }
}

impl State {
    /// The error of a call that comes after the attempt has ended.
    fn ended(&self) -> Error {
        let plain = || Error::invalid("the transaction that this belongs to has ended");
        self.failure.clone().unwrap_or_else(plain)
    }
}

fn too_large() -> Error {
    Error::invalid(format!(
        "a transaction writes at most {} entities and {} bytes; split it",
        limits::TRANSACTION_ENTITIES,
        limits::TRANSACTION_BYTES
    ))
}
