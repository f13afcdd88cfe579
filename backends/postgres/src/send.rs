//! Sending a commit, and learning what came of it even if the connection is lost.
//!
//! A commit's last step inserts a *receipt* under its stamp. A client that gets no reply inserts
//! one too. If the commit's is there, that tells the outcome. If not, the client's own stays, and
//! the commit fails on it should it arrive later. So nothing is written twice.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kinstore_core::backend::{Deadline, Stored};
use kinstore_core::{Error, ErrorKind, Result};
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::commit::Commit;
use crate::connection::{Parameter, Pooled, column, only_row};
use crate::failure::{from_driver, is_rolled_back, pause_or_fail, pauses, retry};
use crate::get::Stamped;
use crate::statements::Statement;
use crate::store::Store;

/// Spent receipts are deleted once there are this many.
const RECEIPTS_PER_DELETE: usize = 128;
/// A receipt is kept for a day, so one that is missing this soon after its commit was never
/// written.
const RECEIPT_TRUSTED_FOR: Duration = Duration::from_secs(60 * 60);

pub(crate) enum Outcome {
    /// The catalogue is not the one that the commit was prepared by. Nothing was written.
    CatalogueChanged,
    /// The read with this number has changed. Nothing was written.
    ReadChanged(usize),
    /// These writes were refused, since their entities have changed. The others were made, unless
    /// the commit is atomic and any was refused.
    Done(Vec<Refusal>),
}

pub(crate) struct Refusal {
    pub(crate) write: usize,
    /// The entity as it is now, if there is one and it was small enough to send.
    pub(crate) current: Option<Stamped>,
}

impl Store {
    /// Sends a commit, and again after each failure that is known to have written nothing.
    pub(crate) async fn commit(
        self: &Arc<Self>,
        commit: Commit,
        deadline: &Deadline,
    ) -> Result<Outcome> {
        let store = self.clone();
        let deadline = Deadline::after(deadline.end() - Instant::now());
        self.pool.run(async move { store.send_until_done(commit, &deadline).await }).await
    }

    async fn send_until_done(&self, commit: Commit, deadline: &Deadline) -> Result<Outcome> {
        let mut backoff = pauses();
        loop {
            let connection = retry(deadline, || self.pool.get()).await?;
            match self.send(connection, &commit, deadline).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => pause_or_fail(error, &mut backoff, deadline).await?,
            }
        }
    }

    /// Sends a commit once. If the reply is lost, it asks what happened until the deadline.
    ///
    /// It fails with [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if it cannot find out. After any
    /// other error nothing was written, and nothing will be.
    pub(crate) async fn send(
        &self,
        mut connection: Pooled,
        commit: &Commit,
        deadline: &Deadline,
    ) -> Result<Outcome> {
        let stamp = new_stamp()?;
        let spent_receipts =
            if commit.has_writes() { self.take_spent_receipts() } else { Vec::new() };
        let sent_at = Instant::now();
        let reply =
            deadline.wait_for(pin!(commit.call(&mut connection, stamp, &spent_receipts))).await;
        drop(connection);
        let outcome = match reply {
            Some(Ok(rows)) => outcome_of(&rows).map_err(outcome_unknown)?,
            Some(Err(error)) if is_rolled_back(&error) || !commit.has_writes() => {
                return Err(from_driver(error));
            }
            Some(Err(error)) => {
                Box::pin(self.resolve(stamp, sent_at, from_driver(error), deadline)).await?
            }
            None if commit.has_writes() => return Err(unanswered()),
            None => return Err(deadline.missed()),
        };
        if commit.has_writes() && matches!(outcome, Outcome::Done(_)) {
            self.spent_receipts.lock().push(stamp);
            self.listening.note_commit(&commit.notice);
        } else {
            self.spent_receipts.lock().extend(spent_receipts);
        }
        Ok(outcome)
    }

    fn take_spent_receipts(&self) -> Vec<i64> {
        let mut spent = self.spent_receipts.lock();
        if spent.len() < RECEIPTS_PER_DELETE { Vec::new() } else { std::mem::take(&mut spent) }
    }

    /// Reads the commit's receipt or, if there is none, writes one that keeps the commit from
    /// landing later.
    async fn resolve(
        &self,
        stamp: i64,
        sent_at: Instant,
        loss: Error,
        deadline: &Deadline,
    ) -> Result<Outcome> {
        let parameters: [Parameter<'_>; 1] = [(&stamp, Type::INT8)];
        let rows = self.query_with_retries(Statement::Resolve, &parameters, deadline).await;
        let rows = rows.map_err(|_| outcome_unknown(loss.clone()))?;
        let refused: Option<Vec<i32>> =
            only_row(&rows).and_then(|row| column(row, 0)).map_err(outcome_unknown)?;
        match refused {
            Some(refused) => {
                let refusal = |write| Refusal { write: write as usize, current: None };
                Ok(Outcome::Done(refused.into_iter().map(refusal).collect()))
            }
            None if sent_at.elapsed() < RECEIPT_TRUSTED_FOR => Err(loss),
            None => Err(outcome_unknown(loss)),
        }
    }
}

fn outcome_of(rows: &[Row]) -> Result<Outcome> {
    let row = only_row(rows)?;
    let changed: Option<&str> = column(row, 0)?;
    let refused: Vec<i32> = column(row, 1)?;
    match (changed, refused.first()) {
        (None, _) => {}
        // SQL counts from 1.
        (Some("read"), Some(read)) => return Ok(Outcome::ReadChanged((read - 1) as usize)),
        (Some(_), _) => return Ok(Outcome::CatalogueChanged),
    }
    let stamps: Option<Vec<Option<i64>>> = column(row, 2)?;
    let entities: Option<Vec<Option<&[u8]>>> = column(row, 3)?;
    let found = stamps.into_iter().flatten().zip(entities.into_iter().flatten());
    let mut refusals = Vec::new();
    for (write, (stamp, entity)) in refused.into_iter().zip(found) {
        let stored = entity.and_then(|entity| Stored::from_bytes(entity).ok());
        let current =
            stamp.zip(stored).map(|(stamp, stored)| Stamped { stamp, stored: stored.to_shared() });
        refusals.push(Refusal { write: write as usize, current });
    }
    Ok(Outcome::Done(refusals))
}

pub(crate) fn new_stamp() -> Result<i64> {
    let random = getrandom::u64().map_err(|error| {
        Error::new(ErrorKind::Unavailable, format!("the system gives no random numbers: {error}"))
    })?;
    Ok(random.cast_signed() & i64::MAX)
}

/// The error of a write that was sent, and whose deadline has passed.
pub(crate) fn unanswered() -> Error {
    outcome_unknown(Error::new(ErrorKind::Unavailable, "the deadline has passed"))
}

fn outcome_unknown(cause: Error) -> Error {
    let message =
        "the write was sent, and the server has not said whether it was made; read it back";
    Error::new(ErrorKind::OutcomeUnknown, message).with_source(cause)
}
