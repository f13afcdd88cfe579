//! The state of one attempt at a transaction: its view, and the writes that only it can see.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Store;
use super::additions::Additions;
use super::submit::Outcome;
use crate::backend::{Action, Attempt, Catalogue, Expect, Keep, Mutation, Stored, Unique, live};
use crate::error::{Error, ErrorKind, Result};
use crate::key::AnyKey;
use crate::limits;

pub(super) struct Pending {
    attempt: Arc<dyn Attempt>,
    /// The rules that it keeps are this catalogue's. A later one's refuse its commit.
    catalogue: Arc<Catalogue>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    writes: BTreeMap<AnyKey, Written>,
    /// What the view has of the entities and markers that writes depend on.
    read: BTreeMap<AnyKey, Option<Stored>>,
    /// How much of the limits the writes have used. Markers do not count.
    entities: usize,
    bytes: usize,
    /// Whether it will never commit, and so has no limits.
    is_rehearsal: bool,
    /// Why the attempt must run again, whatever its body made of that.
    doom: Option<Error>,
    callbacks: Vec<Box<dyn FnOnce() + Send>>,
    finished: bool,
}

struct Written {
    stored: Option<Stored>,
    /// Whether the catalogue is sure to know all of its properties.
    is_declared: bool,
}

/// Why a mutation has not been applied.
enum Hitch {
    Refused(Error),
    Unread(AnyKey),
}

impl From<Error> for Hitch {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Pending {
    pub(super) fn new(attempt: Arc<dyn Attempt>) -> Self {
        Self { catalogue: attempt.catalogue(), attempt, state: Mutex::default() }
    }

    /// One that only shows what writes would come to.
    pub(super) fn rehearsal(attempt: Arc<dyn Attempt>) -> Self {
        Self {
            state: State { is_rehearsal: true, ..State::default() }.into(),
            ..Self::new(attempt)
        }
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
            state.writes.get(key).inspect(|written| stored.clone_from(&written.stored));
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
        let entities = under.filter(|(key, _)| !key.is_internal());
        Ok(entities.map(|(key, written)| (key.clone(), written.stored.clone())).collect())
    }

    /// Applies mutations to what the transaction sees. That reads each entity and each marker, so
    /// the commit checks preconditions and unique values along with every other read.
    pub(super) async fn write(
        &self,
        store: &Store,
        mutations: &[Mutation],
    ) -> Result<Vec<Outcome>> {
        if mutations.len() > limits::TRANSACTION_ENTITIES && !self.state.lock().is_rehearsal {
            return Err(too_large());
        }
        self.read(mutations.iter().map(|mutation| mutation.key.clone()).collect()).await?;
        // Reading them all now spares a round trip for each.
        self.read(self.likely_markers(mutations)).await?;
        let mut outcomes = Vec::with_capacity(mutations.len());
        while let Some(mutation) = mutations.get(outcomes.len()) {
            let applied = self.state.lock().apply(store, mutation, &self.catalogue);
            match applied {
                Ok(stored) => outcomes.push(Ok(stored)),
                Err(Hitch::Refused(error)) => outcomes.push(Err(error.with_key(&mutation.key))),
                Err(Hitch::Unread(key)) => self.read(vec![key]).await?,
            }
        }
        Ok(outcomes)
    }

    async fn read(&self, keys: Vec<AnyKey>) -> Result<()> {
        if !keys.is_empty() {
            let stored = self.attempt()?.get_many(&keys).await?;
            self.state.lock().read.extend(keys.into_iter().zip(stored));
        }
        Ok(())
    }

    fn likely_markers(&self, mutations: &[Mutation]) -> Vec<AnyKey> {
        let (state, mut markers) = (self.state.lock(), Vec::new());
        for mutation @ Mutation { key, .. } in mutations {
            for unique in self.catalogue.uniques(key) {
                let Ok(old) = state.current(key) else { continue };
                let changes = marker_changes(
                    unique,
                    mutation,
                    old,
                    mutation.outcome(old, &self.catalogue).ok().flatten().as_ref(),
                );
                markers.extend(changes.into_iter().flatten().flatten());
            }
        }
        markers
    }

    pub(super) fn after_commit(&self, callback: Box<dyn FnOnce() + Send>) {
        self.state.lock().callbacks.push(callback);
    }

    /// Commits the writes, or without `keep` only checks the reads. A conflict means: run it again.
    pub(super) async fn finish(&self, store: &Store, keep: bool) -> Result<()> {
        let ended = State { finished: true, ..State::default() };
        let state = std::mem::replace(&mut *self.state.lock(), ended);
        if let Some(doom) = state.doom {
            return Err(doom);
        }
        // The merging has been done, against entities that the commit proves unchanged.
        let (mut mutations, mut undeclared) = (Vec::new(), Vec::new());
        for (key, Written { stored, is_declared }) in state.writes.into_iter().filter(|_| keep) {
            let action = stored.map_or(Action::Delete, |stored| Action::Put(stored, Keep::Nothing));
            let list = if is_declared { &mut mutations } else { &mut undeclared };
            list.push(Mutation::new(key, Expect::Anything, action));
        }
        Additions::for_writing(&undeclared, &*store.backend.catalogue()?)?.register(store).await?;
        mutations.append(&mut undeclared);
        let catalogue = store.backend.catalogue()?;
        for mutation in &mut mutations {
            mutation.plan(&catalogue)?;
            mutation.as_of = self.catalogue.last_id;
        }
        self.attempt.commit(mutations).await?;
        state.callbacks.into_iter().filter(|_| keep).for_each(|callback| callback());
        Ok(())
    }
}

impl State {
    fn current(&self, key: &AnyKey) -> Result<Option<&Stored>, Hitch> {
        let written = self.writes.get(key).map(|written| &written.stored);
        written
            .or_else(|| self.read.get(key))
            .map(Option::as_ref)
            .ok_or_else(|| Hitch::Unread(key.clone()))
    }

    /// Changes nothing unless it succeeds.
    fn apply(
        &mut self,
        store: &Store,
        mutation: &Mutation,
        catalogue: &Catalogue,
    ) -> Result<Option<Stored>, Hitch> {
        let (key, old) = (&mutation.key, self.current(&mutation.key)?);
        let new = mutation.outcome(old, catalogue)?;
        let mut markers = Vec::new();
        for unique in catalogue.uniques(key) {
            let [freed, claimed] = marker_changes(unique, mutation, old, new.as_ref())?;
            let owner =
                |marker| Ok::<_, Hitch>(self.current(marker)?.map(Stored::owner).transpose()?);
            if let Some(freed) = &freed
                && owner(freed)?.as_ref() == Some(key)
            {
                markers.push((freed.clone(), None));
            }
            let Some(claimed) = &claimed else { continue };
            // An owner that has expired has let go of the value.
            let holder = match (owner(claimed)?, &mutation.expiry) {
                (Some(owner), Some(expiry))
                    if owner != *key
                        && live(Some(expiry), &owner, self.current(&owner)?).is_none() =>
                {
                    None
                }
                (owner, _) => owner,
            };
            match holder {
                None => markers.push((
                    claimed.clone(),
                    Some(Stored::marker(claimed, store.new_version(), key)?),
                )),
                Some(owner) if owner == *key => {}
                Some(_) => return Err(unique.violation(key).into()),
            }
        }
        if !mutation.is_reindex() {
            self.record(mutation, new.clone())?;
        }
        self.writes.extend(
            markers.into_iter().map(|(key, stored)| (key, Written { stored, is_declared: false })),
        );
        Ok(new)
    }

    fn record(&mut self, mutation: &Mutation, stored: Option<Stored>) -> Result<()> {
        let earlier = self.writes.get(&mutation.key);
        let size = |stored: &Option<Stored>| stored.as_ref().map_or(0, |it| it.as_bytes().len());
        let bytes = self.bytes + size(&stored) - earlier.map_or(0, |earlier| size(&earlier.stored));
        let entities = self.entities + usize::from(earlier.is_none());
        if !self.is_rehearsal
            && (entities > limits::TRANSACTION_ENTITIES || bytes > limits::TRANSACTION_BYTES)
        {
            return Err(too_large());
        }
        // A model that is put over a dynamic write keeps that one's properties.
        let is_declared = matches!(mutation.action, Action::Put(_, Keep::UnknownAnd(..)))
            && earlier.is_none_or(|earlier| earlier.is_declared || earlier.stored.is_none());
        (self.entities, self.bytes) = (entities, bytes);
        self.writes.insert(mutation.key.clone(), Written { stored, is_declared });
        Ok(())
    }
}

/// The marker that a mutation frees and the one that it claims. A reindex claims what it has.
fn marker_changes(
    unique: &Unique,
    mutation: &Mutation,
    old: Option<&Stored>,
    new: Option<&Stored>,
) -> Result<[Option<AnyKey>; 2]> {
    let marker = |stored| unique.marker_of(&mutation.key, stored);
    // A value that is too long for a marker was stored before the constraint, and has none.
    let freed = old.filter(|_| !mutation.is_reindex()).and_then(|old| marker(old).ok().flatten());
    let claimed = new.map(marker).transpose()?.flatten();
    // An entity that has expired claims nothing, and may have lost its marker to another.
    let is_live = |stored| live(mutation.expiry.as_ref(), &mutation.key, stored).is_some();
    let claimed = claimed.filter(|_| is_live(new));
    Ok(if freed == claimed { [None, claimed.filter(|_| !is_live(old))] } else { [freed, claimed] })
}

fn too_large() -> Error {
    Error::invalid(format!(
        "a transaction writes at most {} entities and {} bytes; split it",
        limits::TRANSACTION_ENTITIES,
        limits::TRANSACTION_BYTES
    ))
}
