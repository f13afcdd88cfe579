//! The committer, through which every write goes.
//!
//! It takes a group of jobs, applies each on top of the ones before, and syncs them together. Only
//! then does it publish the new state, and only after that does anyone learn an outcome.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use kinstore_core::backend::{Catalogue, Change, Mutation, Stored};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};

use crate::engine::{Batch, Engine};
use crate::history::{Commit, History, Reads};
use crate::state::{Shared, State};

/// A group takes no more jobs once it is this large.
const GROUP_BYTES: usize = 8 << 20;
/// How long a compaction waits for the readers of earlier states.
const READERS_WAIT: Duration = Duration::from_secs(1);

pub(crate) type Outcomes = Vec<Result<Option<Stored>>>;

pub(crate) enum Job {
    /// Mutations that succeed or fail one by one.
    Write(Arc<[Mutation]>),
    /// Mutations that are applied together or not at all, provided that the reads still hold.
    Transaction {
        mutations: Vec<Mutation>,
        reads: Reads,
    },
    Catalogue(Catalogue),
    /// Compacts an engine that allows no commit meanwhile.
    Compact,
    /// Does nothing but wake the thread, so that it sees that the store is closing.
    Stop,
}

pub(crate) struct Committer {
    engine: Arc<dyn Engine>,
    shared: Arc<Shared>,
    state: Arc<State>,
    /// Older states that a reader may still hold. Closing the store must close them too.
    earlier_states: Vec<Weak<State>>,
    history: History,
    /// After a failed sync the disk may or may not have the group, so nothing can follow it.
    failure: Option<Error>,
}

/// The jobs that will share a sync.
struct Group {
    batch: Batch,
    /// What each key that was written now holds.
    written: HashMap<AnyKey, Option<Stored>>,
    catalogue: Arc<Catalogue>,
}

/// What a mutation would do, before it is added to a group.
struct Prepared<'m> {
    key: &'m AnyKey,
    change: Change<'m>,
    /// Whether the entity itself changes, and not just its index entries.
    is_rewritten: bool,
}

impl Committer {
    pub(crate) fn new(engine: Arc<dyn Engine>, shared: Arc<Shared>, state: Arc<State>) -> Self {
        Self {
            engine,
            shared,
            state,
            earlier_states: Vec::new(),
            history: History::default(),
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
            outcomes.fill(Err(outcome_unknown(failure.clone())));
            self.failure = Some(failure);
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
            Job::Write(mutations) => Ok(self.apply_each(&mutations, group)),
            Job::Transaction { mutations, reads } => {
                self.validate(&reads, group)?;
                self.apply_all_or_none(&mutations, group)
            }
            Job::Catalogue(next) if next.epoch() == group.catalogue.epoch() + 1 => {
                group.batch.set_catalogue(&group.catalogue, &next)?;
                group.catalogue = Arc::new(next);
                Ok(Vec::new())
            }
            Job::Catalogue(_) => Err(Error::new(ErrorKind::Conflict, "the catalogue has changed")),
            Job::Compact => self.compact().map(|()| Vec::new()),
            Job::Stop => Ok(Vec::new()),
        }
    }

    /// The group so far is only in memory, so the engine is as the published state has it.
    fn compact(&self) -> Result<()> {
        // Queries that began before the last commit end soon. A stream may not.
        let started = Instant::now();
        while self.earlier_states.iter().any(|state| state.strong_count() > 0) {
            if started.elapsed() > READERS_WAIT {
                let message = "a stream or a transaction from before the last write is still open; vacuum once it has ended";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.state.compact(&*self.engine)
    }

    fn apply_each(&self, mutations: &[Mutation], group: &mut Group) -> Outcomes {
        group.written.reserve(mutations.len());
        let mut outcomes = Vec::with_capacity(mutations.len());
        for mutation in mutations {
            match self.prepare(mutation, group) {
                Ok(prepared) => outcomes.push(Ok(self.add_to_group(prepared, group))),
                Err(error) => outcomes.push(Err(error)),
            }
        }
        outcomes
    }

    /// Prepares every mutation before it adds any, so a failure leaves the group as it was.
    fn apply_all_or_none(&self, mutations: &[Mutation], group: &mut Group) -> Result<Outcomes> {
        let mut all_prepared = Vec::with_capacity(mutations.len());
        for mutation in mutations {
            all_prepared.push(self.prepare(mutation, group)?);
        }
        let mut outcomes = Vec::with_capacity(mutations.len());
        for prepared in all_prepared {
            outcomes.push(Ok(self.add_to_group(prepared, group)));
        }
        Ok(outcomes)
    }

    /// A transaction conflicts with the commits since its state, and with the jobs ahead of it in
    /// this very group.
    fn validate(&self, reads: &Reads, group: &Group) -> Result<()> {
        self.history.check_keys(reads, group.written.keys())?;
        self.history.check_ranges(reads, &group.batch, &group.catalogue)
    }

    /// Applies a mutation to the entity as the group has left it so far.
    fn prepare<'m>(&self, mutation: &'m Mutation, group: &Group) -> Result<Prepared<'m>> {
        let key = mutation.key();
        let current = match group.written.get(key) {
            Some(written) => written.clone(),
            None => self.state.peek(key)?,
        };
        let change = mutation.apply(current.as_ref(), &group.catalogue)?;
        let is_rewritten = change.stored != current;
        Ok(Prepared { key, change, is_rewritten })
    }

    /// Adds a mutation's rows to the group, and returns the entity that it leaves.
    fn add_to_group(&self, prepared: Prepared<'_>, group: &mut Group) -> Option<Stored> {
        let Prepared { key, change, is_rewritten } = prepared;
        let sequence = self.state.sequence + 1;
        let on_row = |index, entry: &[u8]| self.shared.caches.mark_written(index, entry, sequence);
        let carried_bytes = self.engine.costs().carried_bytes;
        group.batch.add_change(key, &change, is_rewritten, carried_bytes, on_row);
        if is_rewritten {
            group.written.insert(key.clone(), change.stored.clone());
        }
        change.stored
    }

    /// Makes the group durable, and then visible.
    fn sync(&mut self, group: Group) -> Result<()> {
        let Group { mut batch, written, catalogue } = group;
        if batch.size() == 0 {
            return Ok(());
        }
        batch.sort();
        self.shared.caches.counts.forget(batch.iter().map(|(_, key, _)| key));
        self.engine.commit(&batch)?;
        let snapshot = self.engine.snapshot()?;
        let next = State::new(self.shared.clone(), self.state.sequence + 1, catalogue, snapshot);
        self.publish(next, written, batch);
        self.shared.upkeep.note_commit();
        Ok(())
    }

    fn publish(
        &mut self,
        next: Arc<State>,
        written: HashMap<AnyKey, Option<Stored>>,
        batch: Batch,
    ) {
        let caches = &self.shared.caches;

        // While this lock is held, no reader can put an old entity back in the cache.
        let mut published = self.shared.published.write();
        let mut was_cached = Vec::with_capacity(written.len());
        for key in written.keys() {
            was_cached.push(caches.evict_entity(key));
        }
        let before = published.replace(next.clone().into());
        self.shared.epoch.store(next.catalogue.epoch(), Ordering::Release);
        drop(published);

        for ((key, stored), was_cached) in written.iter().zip(was_cached) {
            match stored {
                Some(stored) if was_cached => caches.fill_entity(key, stored, next.sequence),
                Some(stored) => {
                    caches.offer_entity(key.as_bytes(), stored.as_bytes(), next.sequence)
                }
                None => {}
            }
        }

        if next.catalogue.epoch() == self.state.catalogue.epoch() {
            self.shared.listeners.wake_for(written.keys());
        } else {
            self.shared.listeners.wake_all();
        }
        let readers = before.map_or_else(Weak::new, |before| Arc::downgrade(&before.transactions));
        let keys = written.into_keys().collect();
        self.history.push(Commit { sequence: next.sequence, keys, readers }, batch);
        let earlier = std::mem::replace(&mut self.state, next);
        self.earlier_states.retain(|state| state.strong_count() > 0);
        self.earlier_states.push(Arc::downgrade(&earlier));
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        *self.shared.published.write() = None;
        self.shared.listeners.wake_all();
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
