//! A transaction's view: one state, and a note of what was read from it.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashSet;
use kinstore_core::backend::{Attempt, Catalogue, Mutation, Rows, Scan, Stored, View};
use kinstore_core::{AnyKey, Result};
use parking_lot::Mutex;

use crate::commit::Queue;
use crate::state::{Published, State};

pub(crate) struct LocalAttempt {
    state: Arc<State>,
    reads: Mutex<Reads>,
    queue: Queue,
}

/// What must not have been written since a state, for a transaction to commit.
#[derive(Default)]
pub(crate) struct Reads {
    pub(crate) sequence: u64,
    keys: HashSet<AnyKey>,
    ancestors: HashSet<AnyKey>,
    /// See [`Published::transactions`].
    _pin: Arc<()>,
}

impl Reads {
    pub(crate) fn include(&self, key: &AnyKey) -> bool {
        self.keys.contains(key) || self.ancestors.iter().any(|ancestor| key.is_under(ancestor))
    }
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

    fn is_exact(&self) -> bool {
        self.state.is_exact()
    }

    fn read_ahead(&self) -> usize {
        self.state.read_ahead()
    }

    async fn get_many(&self, keys: &[AnyKey]) -> Result<Vec<Option<Stored>>> {
        self.reads.lock().keys.extend(keys.iter().cloned());
        self.state.get_many(keys).await
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Arc<Rows>> {
        self.state.scan(scan).await
    }
}

#[async_trait]
impl Attempt for LocalAttempt {
    async fn observe(&self, ancestor: &AnyKey) -> Result<()> {
        self.reads.lock().ancestors.insert(ancestor.clone());
        Ok(())
    }

    async fn commit(&self, mutations: Vec<Mutation>) -> Result<()> {
        // Reads of one state are consistent whatever has happened since.
        if mutations.is_empty() {
            return Ok(());
        }
        let reads = std::mem::take(&mut *self.reads.lock());
        self.queue.write(mutations, Some(reads)).await.map(drop)
    }
}
