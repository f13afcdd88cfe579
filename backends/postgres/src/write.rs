//! Writes outside a transaction, gathered from concurrent calls into shared commits.
//!
//! A put is first sent as if its entity were absent, so an insert takes one round trip. If the
//! server finds an entity there, or another than was read, it refuses only that write. The
//! mutations are then applied again to what it found.

use std::pin::pin;
use std::sync::Arc;

use foldhash::HashMap;
use kinstore_core::backend::{BATCH_BYTES, Catalogue, Change, Deadline, Mutation, Stored};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::{Instrument, debug_span};

use crate::commit::Commit;
use crate::failure::{by_deadline, is_transient, pauses};
use crate::gather::{self, Job, Queue};
use crate::get::Stamped;
use crate::send::{Outcome, Refusal, unanswered};
use crate::store::Store;

/// A commit takes no more writes once it has this many bytes.
const COMMIT_BYTES: usize = 4 * BATCH_BYTES;
/// The least that a mutation weighs, so that a batch has at most 512 of them.
const LEAST_WEIGHT: usize = BATCH_BYTES / 512;

/// After so many rounds that finish no write, an entity is contended or reserved, and rounds pause.
const QUICK_ROUNDS: usize = 4;

type Written = Result<Option<Stored>>;

/// One call of [`Store::write`], as the caller and the lanes share it.
struct Call {
    mutations: Arc<[Mutation]>,
    progress: Mutex<Progress>,
    finished: Notify,
}

struct Progress {
    stages: Vec<Stage>,
    unfinished: usize,
    /// The caller has been answered or has gone, so nothing more may be sent.
    is_abandoned: bool,
    /// Why the call is taking long.
    last_failure: Option<Error>,
}

#[derive(Clone)]
enum Stage {
    Unsent,
    Sent,
    Finished(Written),
}

/// Abandons a call when its future is dropped.
struct Caller(Arc<Call>);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.progress.lock().is_abandoned = true;
    }
}

/// Some mutations of a call. All of the call's mutations of one key are in the same piece.
pub(crate) struct Piece {
    call: Arc<Call>,
    positions: Vec<usize>,
    weight: usize,
}

impl Store {
    pub(crate) async fn write(
        self: &Arc<Self>,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Written> {
        let count = mutations.len();
        let _writing = self.writing.read().await;
        if let Err(closed) = self.check_open() {
            return vec![Err(closed); count];
        }
        if count == 0 {
            return Vec::new();
        }
        let progress = Progress {
            stages: vec![Stage::Unsent; count],
            unfinished: count,
            is_abandoned: false,
            last_failure: None,
        };
        let caller = Caller(Arc::new(Call {
            mutations,
            progress: progress.into(),
            finished: Notify::new(),
        }));
        let pieces = pieces_of(&caller.0);
        if pieces.len() == 1
            && let Some(_alone) = self.writes.try_alone()
            && let Some(_permit) = self.pool.try_on_callers_task()
        {
            deadline.wait_for(Box::pin(Piece::serve(self, pieces))).await;
        } else {
            for piece in pieces {
                gather::submit(self, piece);
            }
            let span = debug_span!("request", what = "gathered commit");
            deadline.wait_for(pin!(caller.0.finished.notified().instrument(span))).await;
        }

        let mut progress = caller.0.progress.lock();
        progress.is_abandoned = true;
        let late = || progress.last_failure.clone().unwrap_or_else(|| deadline.missed());
        let outcome = |stage: &Stage| match stage {
            Stage::Unsent => Err(late()),
            Stage::Sent => Err(unanswered()),
            Stage::Finished(written) => written.clone(),
        };
        progress.stages.iter().map(outcome).collect()
    }
}

/// Splits a call into pieces that each fit a batch, as far as the mutations of one key do.
fn pieces_of(call: &Arc<Call>) -> Vec<Piece> {
    let key_at = |position: &usize| call.mutations[*position].key().as_bytes();
    let mut positions = Vec::from_iter(0..call.mutations.len());
    // The sort is stable, so the mutations of one key stay in order.
    positions.sort_by_key(key_at);
    let mut pieces: Vec<Piece> = Vec::new();
    for same_key in positions.chunk_by(|a, b| key_at(a) == key_at(b)) {
        let weights =
            same_key.iter().map(|position| call.mutations[*position].size().max(LEAST_WEIGHT));
        let weight = weights.sum();
        match pieces.last_mut() {
            Some(piece) if piece.weight + weight <= Piece::BATCH_WEIGHT => {
                piece.positions.extend(same_key);
                piece.weight += weight;
            }
            _ => pieces.push(Piece { call: call.clone(), positions: same_key.to_vec(), weight }),
        }
    }
    pieces
}

impl Job for Piece {
    const BATCH_WEIGHT: usize = BATCH_BYTES;

    fn weight(&self) -> usize {
        self.weight
    }

    fn queue(store: &Store) -> &Queue<Self> {
        &store.writes
    }

    async fn serve(store: &Arc<Store>, batch: Vec<Self>) {
        let mut writes = writes_of(&batch);
        let mut backoff = pauses();
        let mut fruitless_rounds = 0;
        while !writes.is_empty() {
            let count = writes.len();
            let outcome = commit_some(store, &mut writes).await;
            if let Err(error) = &outcome {
                tracing::debug!(%error, "a batch of writes has failed");
                for write in &mut writes {
                    write.note_failure(error);
                }
            }
            drop_finished(&mut writes);
            fruitless_rounds = if writes.len() < count { 0 } else { fruitless_rounds + 1 };
            if !writes.is_empty() && (outcome.is_err() || fruitless_rounds > QUICK_ROUNDS) {
                sleep(backoff.next().unwrap_or_default()).await;
            }
        }
    }
}

/// Drops the writes that are finished, and the mutations whose callers have gone.
fn drop_finished(writes: &mut Vec<Write<'_>>) {
    for write in writes.iter_mut() {
        write.steps.retain(|step| !step.call.progress.lock().is_abandoned);
    }
    writes.retain(|write| !write.steps.is_empty());
}

/// One mutation of a call.
#[derive(Clone, Copy)]
struct Step<'a> {
    call: &'a Call,
    position: usize,
}

impl<'a> Step<'a> {
    fn mutation(self) -> &'a Mutation {
        &self.call.mutations[self.position]
    }

    /// Says whether it may be sent. From now on, a caller whose deadline passes is told that the
    /// outcome is unknown.
    fn mark_sent(self) -> bool {
        let mut progress = self.call.progress.lock();
        progress.stages[self.position] = Stage::Sent;
        !progress.is_abandoned
    }

    fn finish(self, written: Written) {
        let mut progress = self.call.progress.lock();
        progress.stages[self.position] = Stage::Finished(written);
        progress.unfinished -= 1;
        if progress.unfinished == 0 {
            self.call.finished.notify_one();
        }
    }
}

/// All the mutations of one key in a batch, in order. They are written together.
struct Write<'a> {
    key: &'a AnyKey,
    /// It has none once it is finished.
    steps: Vec<Step<'a>>,
    current: Current,
}

/// What is known of a stored entity.
enum Current {
    /// Nothing has been read. It is taken to be absent, and the commit checks that.
    Assumed,
    /// It has to be read.
    Unknown,
    Read(Option<Stamped>),
}

/// A write that is in a commit, with what each of its steps gives if it is made.
struct Prepared {
    write: usize,
    outcomes: Vec<Written>,
}

/// Groups a batch's mutations by key.
fn writes_of(batch: &[Piece]) -> Vec<Write<'_>> {
    let mut writes: Vec<Write<'_>> = Vec::new();
    let mut numbers = HashMap::default();
    for piece in batch {
        for &position in &piece.positions {
            let step = Step { call: &piece.call, position };
            let key = step.mutation().key();
            let number = *numbers.entry(key).or_insert(writes.len());
            if number == writes.len() {
                writes.push(Write { key, steps: Vec::new(), current: Current::Assumed });
            }
            writes[number].steps.push(step);
        }
    }
    writes
}

impl<'a> Write<'a> {
    /// Applies each mutation to what the one before has left. One that is refused changes nothing.
    fn apply(
        &self,
        current: Option<&Stamped>,
        catalogue: &Catalogue,
    ) -> (Vec<Change<'a>>, Vec<Written>) {
        let mut stored = current.map(|current| current.stored.clone());
        let mut changes = Vec::with_capacity(self.steps.len());
        let mut outcomes = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            match step.mutation().apply(stored.as_ref(), catalogue) {
                Ok(change) => {
                    stored.clone_from(&change.stored);
                    outcomes.push(Ok(change.stored.clone()));
                    changes.push(change);
                }
                Err(refusal) => outcomes.push(Err(refusal)),
            }
        }
        (changes, outcomes)
    }

    /// Finishes the write with this error, unless the error is transient.
    fn note_failure(&mut self, error: &Error) {
        if !is_transient(error) {
            return self.finish(vec![Err(error.clone()); self.steps.len()]);
        }
        for step in &self.steps {
            step.call.progress.lock().last_failure = Some(error.clone());
        }
    }

    fn finish(&mut self, outcomes: Vec<Written>) {
        for (step, outcome) in self.steps.drain(..).zip(outcomes) {
            step.finish(outcome);
        }
    }
}

/// Takes the writes one round further: it reads what must be read, and sends at most one commit.
async fn commit_some(store: &Arc<Store>, writes: &mut [Write<'_>]) -> Result<()> {
    read_unknown(store, writes).await?;
    let edition = store.edition();
    let mut commit = Commit::new(edition.stamp, false);
    let prepared = prepare(writes, &edition.catalogue, &mut commit);
    if prepared.is_empty() {
        return Ok(());
    }
    let deadline = store.deadline();
    let connection = by_deadline(&deadline, pin!(store.pool.get())).await?;

    let steps =
        Vec::from_iter(prepared.iter().flat_map(|prepared| &writes[prepared.write].steps).copied());
    for step in &steps {
        if !step.mark_sent() {
            // Its caller has given up since the commit was prepared, and was told that nothing was
            // written.
            mark_unsent(&steps);
            return Ok(());
        }
    }
    match store.send(connection, &commit, &deadline).await {
        Ok(Outcome::Done(refusals)) => finish_unless_refused(writes, prepared, refusals),
        // The commit has no reads, so only the catalogue can have changed.
        Ok(Outcome::CatalogueChanged | Outcome::ReadChanged(_)) => {
            mark_unsent(&steps);
            store.reload(&edition).await?;
        }
        Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
            for Prepared { write, outcomes } in prepared {
                writes[write].finish(vec![Err(error.clone()); outcomes.len()]);
            }
        }
        Err(error) => {
            mark_unsent(&steps);
            return Err(error);
        }
    }
    Ok(())
}

/// Finishes the writes that a commit has made, and readies those that it refused for the next
/// round.
fn finish_unless_refused(
    writes: &mut [Write<'_>],
    prepared: Vec<Prepared>,
    refusals: Vec<Refusal>,
) {
    let refusals = refusals.into_iter().map(|refusal| (refusal.write, refusal.current));
    let mut refusals = HashMap::from_iter(refusals);
    for Prepared { write: number, outcomes } in prepared {
        let write = &mut writes[number];
        let Some(found) = refusals.remove(&number) else {
            write.finish(outcomes);
            continue;
        };
        write.current = match found {
            Some(entity) => Current::Read(Some(entity)),
            None => Current::Unknown,
        };
        mark_unsent(&write.steps);
    }
}

fn mark_unsent(steps: &[Step<'_>]) {
    for step in steps {
        step.call.progress.lock().stages[step.position] = Stage::Unsent;
    }
}

/// Reads as many of the entities that have to be read as fit one statement.
async fn read_unknown(store: &Arc<Store>, writes: &mut [Write<'_>]) -> Result<()> {
    let unknown = writes.iter_mut().filter(|write| matches!(write.current, Current::Unknown));
    let unknown = Vec::from_iter(unknown);
    if unknown.is_empty() {
        return Ok(());
    }
    let keys = Vec::from_iter(unknown.iter().map(|write| write.key.clone()));
    let found = store.read_latest(&keys, COMMIT_BYTES).await?;
    for (write, current) in unknown.into_iter().zip(found) {
        write.current = Current::Read(current);
    }
    Ok(())
}

/// Adds writes to the commit until it is full. One that changes nothing in what was read is
/// finished.
fn prepare(writes: &mut [Write<'_>], catalogue: &Catalogue, commit: &mut Commit) -> Vec<Prepared> {
    let mut prepared = Vec::with_capacity(writes.len());
    for (number, write) in writes.iter_mut().enumerate() {
        if commit.bytes() >= COMMIT_BYTES {
            break;
        }
        let current = match &write.current {
            Current::Assumed => None,
            Current::Unknown => continue,
            Current::Read(current) => current.as_ref(),
        };
        let (changes, outcomes) = write.apply(current, catalogue);
        if commit.add_write(number, write.key, current, &changes) {
            prepared.push(Prepared { write: number, outcomes });
        } else if matches!(write.current, Current::Assumed) {
            // No commit would check the assumption.
            write.current = Current::Unknown;
        } else {
            write.finish(outcomes);
        }
    }
    prepared
}
