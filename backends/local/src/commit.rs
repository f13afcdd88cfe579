//! The committer: the one thread that writes.
//!
//! It takes all the jobs that are waiting, applies each on top of the ones before, and syncs them
//! together. Only then does it publish the new state, and only after that does it reply. A job is
//! whole once it is queued, so a caller that goes away cannot leave half of it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use kinstore_core::backend::{Catalogue, Change, Mutation, Stored};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};

use crate::attempt::Reads;
use crate::engine::{Batch, Engine};
use crate::state::{Shared, State, closed};

/// How many jobs may wait. Further callers wait for room, holding their own data.
const QUEUE: usize = 256;
/// A group takes no more jobs once it is this large.
const GROUP_BYTES: usize = 8 << 20;

type Outcomes = Vec<Result<Option<Stored>>>;
type Reply = oneshot::Sender<Result<Outcomes>>;

enum Job {
    /// With reads it is a transaction, and is applied whole or not at all.
    Write(Vec<Mutation>, Option<Reads>),
    Catalogue(Catalogue),
    Stop,
}

/// The callers' end.
#[derive(Clone)]
pub(crate) struct Queue(mpsc::Sender<(Job, Reply)>);

impl Queue {
    pub(crate) async fn write(
        &self,
        mutations: Vec<Mutation>,
        reads: Option<Reads>,
    ) -> Result<Outcomes> {
        self.submit(Job::Write(mutations, reads)).await
    }

    pub(crate) async fn replace_catalogue(&self, next: Catalogue) -> Result<()> {
        self.submit(Job::Catalogue(next)).await.map(drop)
    }

    /// Has the committer refuse new jobs, finish those that it has, and end.
    pub(crate) fn stop(&self, shared: &Shared) {
        shared.stopping.store(true, Ordering::SeqCst);
        // This only wakes it. If the queue is full, it is awake.
        self.0.try_send((Job::Stop, oneshot::channel().0)).ok();
    }

    async fn submit(&self, job: Job) -> Result<Outcomes> {
        let (reply, replied) = oneshot::channel();
        self.0.send((job, reply)).await.map_err(|_| closed())?;
        replied.await.map_err(|cause| {
            unknown(Error::new(ErrorKind::Unavailable, "the committer ended").with_source(cause))
        })?
    }
}

pub(crate) struct Committer {
    engine: Arc<dyn Engine>,
    shared: Arc<Shared>,
    jobs: mpsc::Receiver<(Job, Reply)>,
    state: Arc<State>,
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
    replies: Vec<(Reply, Result<Outcomes>)>,
}

impl Committer {
    pub(crate) fn new(
        engine: Arc<dyn Engine>,
        shared: Arc<Shared>,
        state: Arc<State>,
    ) -> (Self, Queue) {
        let (queue, jobs) = mpsc::channel(QUEUE);
        (
            Self { engine, shared, jobs, state, history: VecDeque::new(), failure: None },
            Queue(queue),
        )
    }

    pub(crate) fn run(mut self) {
        while let Some(first) = self.jobs.blocking_recv() {
            let catalogue = self.state.catalogue.clone();
            let mut group = Group {
                batch: Batch::default(),
                written: HashMap::default(),
                catalogue,
                replies: Vec::new(),
            };
            let mut next = Some(first);
            while let Some((job, reply)) = next {
                let outcome = self.apply(job, &mut group);
                group.replies.push((reply, outcome));
                let has_room = group.batch.size() < GROUP_BYTES && group.replies.len() < 4 * QUEUE;
                next = if has_room { self.jobs.try_recv().ok() } else { None };
            }
            self.commit(group);
            if self.shared.stopping.load(Ordering::SeqCst) {
                self.jobs.close();
            }
        }
    }

    fn apply(&self, job: Job, group: &mut Group) -> Result<Outcomes> {
        if let Some(failure) = &self.failure {
            let message =
                "the store takes no writes since one failed; mend the cause and open it again";
            return Err(Error::new(ErrorKind::Unavailable, message).with_source(failure.clone()));
        }
        match job {
            Job::Write(mutations, None) => {
                group.written.reserve(mutations.len());
                Ok(mutations
                    .iter()
                    .map(|it| self.change(it, group).map(|change| self.add(it, change, group)))
                    .collect())
            }
            Job::Write(mutations, Some(reads)) => {
                self.validate(&reads, group)?;
                let changes = mutations
                    .iter()
                    .map(|it| self.change(it, group))
                    .collect::<Result<Vec<_>>>()?;
                Ok(mutations
                    .iter()
                    .zip(changes)
                    .map(|(it, change)| Ok(self.add(it, change, group)))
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
        match written.find(|key| reads.include(key)) {
            Some(key) => {
                Err(Error::new(ErrorKind::Conflict, "it was written during the transaction")
                    .with_key(key))
            }
            None => Ok(()),
        }
    }

    /// The change that a mutation makes, and whether it alters the entity itself.
    fn change<'m>(&self, mutation: &'m Mutation, group: &Group) -> Result<(Change<'m>, bool)> {
        let current = match group.written.get(mutation.key()) {
            Some(written) => written.clone(),
            None => self.state.peek(mutation.key())?,
        };
        let change = mutation.apply(current.as_ref(), &group.catalogue)?;
        let is_rewritten = change.stored != current;
        Ok((change, is_rewritten))
    }

    fn add(
        &self,
        mutation: &Mutation,
        (change, is_rewritten): (Change<'_>, bool),
        group: &mut Group,
    ) -> Option<Stored> {
        let stamp =
            |index, entry: &[u8]| self.shared.caches.stamp(index, entry, self.state.sequence + 1);
        group.batch.add_change(mutation.key(), &change, is_rewritten, stamp);
        if is_rewritten {
            group.written.insert(mutation.key().clone(), change.stored.clone());
        }
        change.stored
    }

    fn commit(&mut self, Group { mut batch, written, catalogue, replies }: Group) {
        let mut failure = None;
        if batch.size() > 0 {
            let _span = tracing::debug_span!("commit", jobs = replies.len(), bytes = batch.size())
                .entered();
            batch.sort();
            match self.engine.commit(&batch).and_then(|()| self.engine.snapshot()) {
                Ok(snapshot) => {
                    let next = State::new(
                        self.shared.clone(),
                        self.state.sequence + 1,
                        catalogue,
                        snapshot,
                    );
                    self.publish(next, written);
                }
                Err(error) => failure = Some(self.failure.insert(error).clone()),
            }
        }
        for (reply, outcome) in replies {
            // Even a refusal may have rested on a write that is now in doubt.
            reply.send(failure.clone().map_or(outcome, |failure| Err(unknown(failure)))).ok();
        }
    }

    fn publish(&mut self, next: Arc<State>, written: HashMap<AnyKey, Option<Stored>>) {
        let caches = &self.shared.caches;
        let mut published = self.shared.published.write();
        let were_cached: Vec<_> =
            written.iter().filter(|(key, _)| caches.evict_entity(key)).collect();
        let before = published.replace(next.clone().into());
        drop(published);
        for (key, stored) in were_cached {
            stored.iter().for_each(|stored| caches.fill_entity(key, stored, next.sequence));
        }

        let readers = before.map_or_else(Weak::new, |before| Arc::downgrade(&before.transactions));
        self.history.push_back(Commit {
            sequence: next.sequence,
            keys: written.into_keys().collect(),
            readers,
        });
        self.state = next;
        while self.history.pop_front_if(|commit| commit.readers.strong_count() == 0).is_some() {}
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        // The state refers back to what is shared, so this is what lets the engine close.
        *self.shared.published.write() = None;
    }
}

fn unknown(cause: Error) -> Error {
    let message = "the write may or may not be on disk; open the store again and read it back";
    Error::new(ErrorKind::OutcomeUnknown, message).with_source(cause)
}
