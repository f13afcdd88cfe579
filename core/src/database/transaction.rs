//! A transaction that its caller owns: begun, and then committed or rolled back.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use tracing::{Instrument, debug_span};

use super::handle::Database;
use super::metrics::{Operation, Timer};
use super::pending::Pending;
use crate::backend::Attempt;
use crate::values::{Error, ErrorKind, Result};

/// One attempt at a serializable transaction. It derefs to a [`Database`] whose reads see the
/// transaction's own writes. Dropping it rolls it back.
#[derive(Debug)]
#[must_use = "dropping it rolls it back"]
pub struct AnyTransaction {
    db: Database,
    /// The task that rolls it back at its deadline.
    timer: Option<AbortHandle>,
}

impl Database {
    /// Begins a transaction. If it has not ended by the
    /// [deadline](super::Settings::transaction_deadline), it is rolled back, and its calls fail
    /// with [`Unavailable`](ErrorKind::Unavailable).
    pub async fn begin(&self) -> Result<AnyTransaction> {
        if self.is_in_transaction() {
            return Err(Error::invalid("a transaction cannot begin inside another"));
        }
        let attempt = self.store.deadline().read(self.store.backend.begin(&[])).await?;
        let mut transaction = AnyTransaction::new(self, attempt);
        transaction.roll_back_after(self.store.settings.transaction_deadline);
        Ok(transaction)
    }
}

impl AnyTransaction {
    pub(super) fn new(db: &Database, attempt: Arc<dyn Attempt>) -> Self {
        let pending = Some(Arc::new(Pending::new(attempt)));
        Self { db: Database { pending, ..db.clone() }, timer: None }
    }

    /// Stores all of its writes, or none. It fails with [`Conflict`](ErrorKind::Conflict) if
    /// something that it read has been written since, if its kinds have gained a rule, or if it
    /// must give way to a transaction that has waited longer. Then begin again.
    ///
    /// Only a commit proves that the reads were of one instant, so commit a transaction that has
    /// only read, too.
    pub async fn commit(self) -> Result<()> {
        let timer = self.store.timer(Operation::Transaction);
        let commit = async {
            self.give_way()?;
            self.db.pending()?.commit(&self.store, &self.store.deadline()).await
        };
        let outcome = commit.instrument(debug_span!("transaction", attempts = 1)).await;
        match &outcome {
            Ok(()) => Timer::succeeded(timer),
            Err(error) if error.kind() == ErrorKind::Conflict => self.store.note_conflict(),
            Err(_) => {}
        }
        outcome
    }

    /// Ends it, and stores nothing.
    pub fn rollback(self) {}

    /// Fails with a conflict if a transaction that is waiting to retry has read a key that this one
    /// writes.
    pub(super) fn give_way(&self) -> Result<()> {
        let turns = &self.store.turns;
        if !turns.is_empty() && turns.has_reader_of(&self.db.pending()?.footprint().writes) {
            return Err(Error::new(ErrorKind::Conflict, "another transaction has waited longer"));
        }
        Ok(())
    }

    /// Starts a timer, so that a forgotten transaction releases its snapshot.
    fn roll_back_after(&mut self, allowed: Duration) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let Some(pending) = self.db.pending.clone() else { return };
        let timer = runtime.spawn(async move {
            tokio::time::sleep(allowed).await;
            let message =
                format!("the transaction did not commit within {allowed:?}, and changed nothing");
            pending.abort(Some(Error::new(ErrorKind::Unavailable, message)));
        });
        self.timer = Some(timer.abort_handle());
    }
}

impl Deref for AnyTransaction {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.db
    }
}

impl Drop for AnyTransaction {
    /// Ends the attempt, even if a clone of its database or a stream of it has been kept.
    fn drop(&mut self) {
        if let Some(timer) = &self.timer {
            timer.abort();
        }
        if let Some(pending) = &self.db.pending {
            pending.abort(None);
        }
    }
}
