//! Running a closure as a transaction: again after each conflict, until it commits or time runs
//! out.

use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};
use tracing::field::Empty;
use tracing::{Instrument, debug_span};

use super::handle::Database;
use super::metrics::{Operation, Timer};
use super::store::Store;
use super::transaction::AnyTransaction;
use super::turns::{Footprint, Reach, Turn};
use crate::backend::Deadline;
use crate::values::{AnyKey, Error, ErrorKind, Result};

/// The least time that a commit has, so that one begun at the deadline is not left in doubt.
const COMMIT_TIME: Duration = Duration::from_secs(2);
/// After this many conflicts another process is likely the cause, so the backend is asked to
/// reserve the keys.
const LOCAL_LOSSES: u32 = 3;
/// The longest pause before another attempt.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// The least time for which an attempt keeps its place in the queue.
const LEAST_TURN: Duration = Duration::from_secs(1);

impl Database {
    /// Runs `body` in a transaction, for at most `allowed`.
    pub(crate) async fn retry<T>(
        &self,
        allowed: Duration,
        body: impl AsyncFnOnce(&Self) -> Result<T> + Clone,
    ) -> Result<T> {
        self.retry_as(allowed, std::convert::identity, body).await
    }

    /// [`retry`](Self::retry) for a body with its own type of error. `wrap` makes its handle for
    /// each attempt.
    pub(crate) async fn retry_as<H, T, E: From<Error>>(
        &self,
        allowed: Duration,
        wrap: fn(Self) -> H,
        body: impl AsyncFnOnce(&H) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let timer = self.store.timer(Operation::Transaction);
        let mut retries = Retries::new(&self.store, allowed);
        let span = debug_span!("transaction", attempts = Empty);
        let outcome =
            self.attempt_until_done(&mut retries, wrap, body).instrument(span.clone()).await;
        span.record("attempts", retries.attempts);
        if outcome.is_ok() {
            Timer::succeeded(timer);
        }
        outcome
    }

    async fn attempt_until_done<H, T, E: From<Error>>(
        &self,
        retries: &mut Retries<'_>,
        wrap: fn(Self) -> H,
        body: impl AsyncFnOnce(&H) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let store = &*self.store;
        loop {
            retries.attempts += 1;
            let begun = retries.deadline.wait_for(store.backend.begin(&retries.contended)).await;
            let attempt = begun.ok_or_else(|| retries.out_of_time())??;
            let transaction = AnyTransaction::new(self, attempt);
            let handle = wrap(Self::clone(&transaction));

            let started = Instant::now();
            let running = pin!(body.clone()(&handle));
            let outcome = retries.run(running).await?;
            let duration = started.elapsed();

            // An error, too, is only worth reporting if it came of reads that were consistent.
            match retries.end(&transaction, outcome.is_ok()).await {
                Err(error) if error.kind() == ErrorKind::Conflict => store.note_conflict(),
                Err(error) if outcome.is_ok() => return Err(error.into()),
                _ => return outcome,
            }
            drop(outcome);
            let footprint = transaction.pending()?.footprint();
            drop(transaction);
            Box::pin(retries.wait_for_turn(footprint, duration)).await?;
        }
    }
}

/// What one transaction carries from attempt to attempt.
struct Retries<'a> {
    store: &'a Store,
    allowed: Duration,
    deadline: Deadline,
    attempts: u32,
    losses: u32,
    turn: Option<Turn<'a>>,
    /// How long the next attempt's body may keep its turn.
    turn_length: Duration,
    /// What to ask the backend to reserve.
    contended: Vec<AnyKey>,
    pauses: Option<ExponentialBackoff>,
}

impl<'a> Retries<'a> {
    fn new(store: &'a Store, allowed: Duration) -> Self {
        let deadline = Deadline::after(allowed);
        // It starts now, since a body may never wait.
        deadline.start();
        Self {
            store,
            allowed,
            deadline,
            attempts: 0,
            losses: 0,
            turn: None,
            turn_length: LEAST_TURN,
            contended: Vec::new(),
            pauses: None,
        }
    }

    /// Runs the body until the deadline. One that takes far longer than before loses its turn, so
    /// that a hung one does not hold up other writers.
    async fn run<F: Future + Unpin>(&mut self, mut body: F) -> Result<F::Output> {
        let mut outcome = None;
        if self.turn.is_some() {
            let turn = Deadline::after(self.turn_length.min(self.deadline.remaining()));
            outcome = turn.wait_for(&mut body).await;
        }
        if outcome.is_none() {
            self.turn = None;
            outcome = self.deadline.wait_for(body).await;
        }
        match outcome {
            Some(outcome) if !self.deadline.remaining().is_zero() => Ok(outcome),
            _ => Err(self.out_of_time()),
        }
    }

    /// Commits the attempt or, if its body failed, checks its reads.
    async fn end(&self, transaction: &AnyTransaction, has_succeeded: bool) -> Result<()> {
        let pending = transaction.pending()?;
        let deadline = Deadline::after(self.deadline.remaining().max(COMMIT_TIME));
        if !has_succeeded {
            return pending.check_reads(&deadline).await;
        }
        if self.losses == 0 {
            transaction.give_way()?;
        }
        if !self.contended.is_empty() {
            pending.note_reservation();
        }
        pending.commit(self.store, &deadline).await
    }

    /// Waits until the transaction should run again, after an attempt whose body took `duration`.
    async fn wait_for_turn(&mut self, mut footprint: Footprint, duration: Duration) -> Result<()> {
        self.losses += 1;
        // To hold up every writer of a kind is costly, so it is done only from the second loss on.
        if self.losses == 1 {
            footprint.queries.retain(|reach| matches!(reach, Reach::Under(_)));
        }
        self.turn_length = LEAST_TURN.max(duration * 4);
        if self.losses >= LOCAL_LOSSES {
            self.contended = footprint.keys.iter().cloned().collect();
        }
        let turn = self.turn.get_or_insert_with(|| self.store.turns.join());
        turn.wait(footprint, &self.deadline).await;
        if self.losses > LOCAL_LOSSES {
            let pauses = self.pauses.get_or_insert_with(|| self.store.pauses(LONGEST_PAUSE));
            sleep(pauses.next().unwrap_or_default().min(self.deadline.remaining())).await;
        }
        if self.deadline.remaining().is_zero() { Err(self.out_of_time()) } else { Ok(()) }
    }

    fn out_of_time(&self) -> Error {
        let kind = if self.losses > 0 { ErrorKind::Conflict } else { ErrorKind::Unavailable };
        let allowed = self.allowed;
        Error::new(
            kind,
            format!("the transaction could not commit within {allowed:?}, and changed nothing"),
        )
    }
}

impl Store {
    /// Growing pauses, with jitter and without end.
    pub(super) fn pauses(&self, longest: Duration) -> ExponentialBackoff {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(1))
            .with_max_delay(longest)
            .with_jitter()
            .with_jitter_seed(self.random.lock().u64(..))
            .without_max_times()
            .build()
    }
}
