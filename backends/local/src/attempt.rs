//! A transaction's view: one state, and a note of what was read from it.

use std::sync::Arc;

use async_trait::async_trait;
use kinstore_core::backend::{Attempt, Catalogue, Deadline, Mutation, Rows, Scan, Stored, View};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::commit::Job;
use crate::history::{Ranges, Reads};
use crate::queue::Queue;
use crate::state::{Published, State};

pub(crate) struct LocalAttempt {
    catalogue: Arc<Catalogue>,
    /// `None` once the attempt has been committed or released.
    active: Mutex<Option<Active>>,
    queue: Queue,
}

/// What an attempt holds until it ends.
struct Active {
    state: Arc<State>,
    reads: Reads,
}

impl LocalAttempt {
    pub(crate) fn new(published: Published, queue: Queue) -> Self {
        let Published { state, transactions } = published;
        let catalogue = state.catalogue();
        let reads = Reads { sequence: state.sequence, _pin: transactions, ..Reads::default() };
        Self { catalogue, active: Mutex::new(Some(Active { state, reads })), queue }
    }

    fn active(&self) -> Result<MappedMutexGuard<'_, Active>> {
        MutexGuard::try_map(self.active.lock(), Option::as_mut).map_err(|_| ended())
    }
}

#[async_trait]
impl View for LocalAttempt {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.catalogue.clone()
    }

    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>> {
        let state = {
            let mut active = self.active()?;
            active.reads.keys.extend(keys.iter().cloned());
            active.state.clone()
        };
        state.get_many(keys, enough_bytes).await
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        let state = self.active()?.state.clone();
        let rows = state.scan(scan).await?;
        if scan.ancestor.is_none()
            && let Some(ranges) = &mut self.active()?.reads.ranges
        {
            ranges.add(&scan, &rows);
        }
        Ok(rows)
    }

    fn release(&self) {
        *self.active.lock() = None;
    }
}

#[async_trait]
impl Attempt for LocalAttempt {
    async fn observe(&self, kind: Option<&str>, ancestor: Option<&AnyKey>) -> Result<()> {
        let reads = &mut self.active()?.reads;
        if let Some(ancestor) = ancestor {
            reads.ancestors.insert(ancestor.clone());
        } else {
            reads.ranges.get_or_insert_with(|| Ranges::new(self.catalogue.clone())).add_kind(kind);
        }
        Ok(())
    }

    async fn commit(&self, mutations: Vec<Mutation>, deadline: &Deadline) -> Result<()> {
        // The job takes the reads, whose pin keeps the history until the job has been validated.
        let reads = self.active.lock().take().ok_or_else(ended)?.reads;
        // Reads of one state are consistent whatever has happened since.
        if mutations.is_empty() {
            return Ok(());
        }
        self.queue.submit(Job::Transaction { mutations, reads }, deadline).await?;
        Ok(())
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Invalid, "the transaction that this belongs to has ended")
}
