//! What the closure of a transaction is given.

use std::ops::Deref;

use super::handle::Handle;
use crate::database::Database;

/// One attempt at a transaction. It derefs to [`Handle`], and so has the store's reads and writes.
#[derive(Debug)]
pub struct Transaction(Handle);

impl Transaction {
    pub(super) fn new(db: Database) -> Self {
        Self(Handle(db))
    }

    /// Runs `callback` once, after this attempt has committed, and never if it does not. Nor does
    /// it run if the outcome is unknown, or if the transaction's future is dropped first.
    pub fn after_commit(&self, callback: impl FnOnce() + Send + 'static) {
        if let Ok(pending) = self.database().pending() {
            pending.after_commit(Box::new(callback));
        }
    }
}

impl Deref for Transaction {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}
