//! A transaction's view: one state, and a note of what was read from it.

use std::sync::Arc;

use async_trait::async_trait;
use kinstore_core::backend::{Attempt, Catalogue, Deadline, Mutation, Rows, Scan, Stored, View};
use kinstore_core::{AnyKey, Result};
use parking_lot::Mutex;

use crate::commit::{Job, Reads};
use crate::queue::Queue;
use crate::state::{Published, State};

pub(crate) struct LocalAttempt {
    state: Arc<State>,
    reads: Mutex<Reads>,
    queue: Queue,
}

impl LocalAttempt {
    pub(crate) fn new(Published { state, transactions }: Published, queue: Queue) -> Self {
        let reads = Reads { sequence: state.sequence, _pin: transactions, ..Reads::default() };
        Self { state, reads: reads.into(), queue }
    }
}

#[async_trait]
impl View for LocalAttempt {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.state.catalogue()
    }

    async fn get_many(&self, keys: &[AnyKey]) -> Result<Vec<Option<Stored>>> {
        self.reads.lock().keys.extend(keys.iter().cloned());
        self.state.get_many(keys).await
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        self.state.scan(scan).await
    }
}

#[async_trait]
impl Attempt for LocalAttempt {
    async fn observe(&self, ancestor: &AnyKey) -> Result<()> {
        self.reads.lock().ancestors.insert(ancestor.clone());
        Ok(())
    }

    async fn commit(&self, mutations: Vec<Mutation>, deadline: &Deadline) -> Result<()> {
        // Reads of one state are consistent whatever has happened since.
        if mutations.is_empty() {
            return Ok(());
        }
        let reads = std::mem::take(&mut *self.reads.lock());
        self.queue.submit(Job::Write(mutations.into(), Some(reads)), deadline).await.map(drop)
    }
}
