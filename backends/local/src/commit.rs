//! The committer, through which every write goes.
//!
//! It takes a group of jobs, applies each on top of the ones before, and syncs them together. Only
//! then does it publish the new state, and only after that does anyone learn an outcome.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use kinstore_core::backend::{Catalogue, Change, Mutation, Stored};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};

use crate::engine::{Batch, Engine};
use crate::state::{Shared, State};

/// A group takes no more jobs once it is this large.
const GROUP_BYTES: usize = 8 << 20;

pub(crate) type Outcomes = Vec<Result<Option<Stored>>>;

pub(crate) enum Job {
    /// With reads it is a transaction, and is applied whole or not at all.
    Write(Arc<[Mutation]>, Option<Reads>),
    Catalogue(Catalogue),
    /// Does nothing.
    Stop,
}

/// What must not have been written since a state, for a transaction to commit.
#[derive(Default)]
pub(crate) struct Reads {
    pub(crate) sequence: u64,
    pub(crate) keys: HashSet<AnyKey>,
    pub(crate) ancestors: HashSet<AnyKey>,
    /// See [`Published::transactions`](crate::state::Published::transactions).
    pub(crate) _pin: Arc<()>,
}

impl Reads {
    fn covers(&self, key: &AnyKey) -> bool {
        self.keys.contains(key) || self.ancestors.iter().any(|ancestor| key.is_under(ancestor))
    }
}

pub(crate) struct Committer {
    engine: Arc<dyn Engine>,
    shared: Arc<Shared>,
    state: Arc<State>,
    /// The states before that one which a reader may still hold.
    earlier_states: Vec<Weak<State>>,
    /// The keys of each recent commit, oldest first, for as long as a transaction began before it.
    history: VecDeque<Commit>,
    /// After a failed sync the disk may or may not have the group, so nothing can follow it.
    failure: Option<Error>,
}

struct Commit {
    sequence: u64,
    keys: Vec<AnyKey>,
    /// The transactions that read the state just before it.
    readers: Weak<()>,
}

/// The jobs that will share a sync.
struct Group {
    batch: Batch,
    /// What each key that was written now holds.
    written: HashMap<AnyKey, Option<Stored>>,
    catalogue: Arc<Catalogue>,
}

impl Committer {
    pub(crate) fn new(engine: Arc<dyn Engine>, shared: Arc<Shared>, state: Arc<State>) -> Self {
        Self {
            engine,
            shared,
            state,
            earlier_states: Vec::new(),
            history: VecDeque::new(),
            failure: None,
        }
    }

    /// Takes jobs until there are no more or the group is full, and gives each one's outcome.
    pub(crate) fn commit(&mut self, jobs: impl Iterator<Item = Job>) -> Vec<Result<Outcomes>> {
        let catalogue = self.state.catalogue.clone();
        let mut group = Group { batch: Batch::default(), written: HashMap::default(), catalogue };
        let mut outcomes = Vec::new();
        for job in jobs {
            outcomes.push(self.apply(job, &mut group));
            if group.batch.size() >= GROUP_BYTES {
                break;
            }
        }
        let _span =
            tracing::debug_span!("commit", jobs = outcomes.len(), bytes = group.batch.size())
                .entered();
        if let Err(failure) = self.sync(group) {
            // Even a refusal may have rested on a write that is now in doubt.
            outcomes.fill(Err(outcome_unknown(self.failure.insert(failure).clone())));
        }
        outcomes
    }

    fn apply(&self, job: Job, group: &mut Group) -> Result<Outcomes> {
        if let Some(failure) = &self.failure {
            let message =
                "the store takes no writes since one failed; mend the cause and open it again";
            return Err(Error::new(ErrorKind::Closed, message).with_source(failure.clone()));
        }
        match job {
            Job::Write(mutations, None) => {
                group.written.reserve(mutations.len());
                Ok(mutations
                    .iter()
                    .map(|it| {
                        self.prepare(it, group).map(|change| self.add_to_group(it, change, group))
                    })
                    .collect())
            }
            Job::Write(mutations, Some(reads)) => {
                self.validate(&reads, group)?;
                let changes = mutations
                    .iter()
                    .map(|it| self.prepare(it, group))
                    .collect::<Result<Vec<_>>>()?;
                Ok(mutations
                    .iter()
                    .zip(changes)
                    .map(|(it, change)| Ok(self.add_to_group(it, change, group)))
                    .collect())
            }
            Job::Catalogue(next) if next.epoch() == group.catalogue.epoch() + 1 => {
                group.batch.set_catalogue(&group.catalogue, &next)?;
                group.catalogue = Arc::new(next);
                Ok(Vec::new())
            }
            Job::Catalogue(_) => Err(Error::new(ErrorKind::Conflict, "the catalogue has changed")),
            Job::Stop => Ok(Vec::new()),
        }
    }

    /// A transaction conflicts with the commits since its state, and with the jobs ahead of it in
    /// this very group.
    fn validate(&self, reads: &Reads, group: &Group) -> Result<()> {
        let since = self.history.iter().rev().take_while(|commit| commit.sequence > reads.sequence);
        let mut written = group.written.keys().chain(since.flat_map(|commit| &commit.keys));
        match written.find(|key| reads.covers(key)) {
            Some(key) => {
                Err(Error::new(ErrorKind::Conflict, "it was written during the transaction")
                    .with_key(key))
            }
            None => Ok(()),
        }
    }

    /// The change that a mutation makes, and whether it alters the entity itself.
    fn prepare<'m>(&self, mutation: &'m Mutation, group: &Group) -> Result<(Change<'m>, bool)> {
        let current = match group.written.get(mutation.key()) {
            Some(written) => written.clone(),
            None => self.state.peek(mutation.key())?,
        };
        let change = mutation.apply(current.as_ref(), &group.catalogue)?;
        let is_rewritten = change.stored != current;
        Ok((change, is_rewritten))
    }

    fn add_to_group(
        &self,
        mutation: &Mutation,
        (change, is_rewritten): (Change<'_>, bool),
        group: &mut Group,
    ) -> Option<Stored> {
        let stamp = |index, entry: &[u8]| {
            self.shared.caches.mark_written(index, entry, self.state.sequence + 1)
        };
        group.batch.add_change(
            mutation.key(),
            &change,
            is_rewritten,
            self.engine.costs().carried_bytes,
            stamp,
        );
        if is_rewritten {
            group.written.insert(mutation.key().clone(), change.stored.clone());
        }
        change.stored
    }

    fn sync(&mut self, Group { mut batch, written, catalogue }: Group) -> Result<()> {
        if batch.size() > 0 {
            batch.sort();
            self.engine.commit(&batch)?;
            let (sequence, snapshot) = (self.state.sequence + 1, self.engine.snapshot()?);
            self.publish(State::new(self.shared.clone(), sequence, catalogue, snapshot), written);
        }
        Ok(())
    }

    fn publish(&mut self, next: Arc<State>, written: HashMap<AnyKey, Option<Stored>>) {
        let caches = &self.shared.caches;
        let mut published = self.shared.published.write();
        let written: Vec<_> =
            written.into_iter().map(|it| (caches.evict_entity(&it.0), it)).collect();
        let before = published.replace(next.clone().into());
        self.shared.epoch.store(next.catalogue.epoch(), Ordering::Release);
        drop(published);
        let mut keys = Vec::with_capacity(written.len());
        for (was_cached, (key, stored)) in written {
            stored.inspect(|stored| caches.fill_entity(&key, stored, next.sequence, was_cached));
            keys.push(key);
        }

        let readers = before.map_or_else(Weak::new, |before| Arc::downgrade(&before.transactions));
        self.history.push_back(Commit { sequence: next.sequence, keys, readers });
        let earlier = std::mem::replace(&mut self.state, next);
        self.earlier_states.retain(|state| state.strong_count() > 0);
        self.earlier_states.push(Arc::downgrade(&earlier));
        while self.history.pop_front_if(|commit| commit.readers.strong_count() == 0).is_some() {}
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        *self.shared.published.write() = None;
        // A stream or a transaction that nobody has dropped must not keep the engine open.
        self.state.close();
        for state in self.earlier_states.iter().filter_map(Weak::upgrade) {
            state.close();
        }
    }
}

pub(crate) fn outcome_unknown(cause: Error) -> Error {
    let message = "the write may or may not be on disk; open the store again and read it back";
    Error::new(ErrorKind::OutcomeUnknown, message).with_source(cause)
}
