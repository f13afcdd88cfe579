//! How a reader hands its entities over. The next batch is read while the last is stored.

use std::sync::Arc;

use kinstore::{AnyKey, Dynamic, Key};
use tokio::sync::mpsc;

use crate::failure::{Failure, Result};

const BATCH_ENTITIES: usize = 2_000;
pub(super) const BATCH_BYTES: usize = 4 << 20;

/// An entity, and which line, row or record it is.
pub(super) struct Item {
    pub(super) number: u64,
    pub(super) key: Key<Dynamic>,
    pub(super) properties: Dynamic,
}

pub(super) struct Batch {
    /// What the items' numbers count, such as `line`.
    pub(super) unit: Arc<str>,
    pub(super) items: Vec<Item>,
}

pub(super) type Batches = mpsc::Sender<Result<Batch>>;

/// Gathers entities into batches, on the reader's own thread.
pub(super) struct Batcher {
    batches: Batches,
    unit: Arc<str>,
    items: Vec<Item>,
    bytes: usize,
    notes: Vec<String>,
}

impl Batcher {
    pub(super) fn new(batches: Batches) -> Self {
        Self { batches, unit: "line".into(), items: Vec::new(), bytes: 0, notes: Vec::new() }
    }

    /// Says what the numbers of the next entities count.
    pub(super) fn count_in(&mut self, unit: &str) -> Result<()> {
        if !self.items.is_empty() {
            self.send()?;
        }
        self.unit = unit.into();
        Ok(())
    }

    /// Adds an entity that took about `bytes` of the input. It fails if storing has stopped.
    pub(super) fn push(
        &mut self,
        number: u64,
        key: AnyKey,
        properties: Dynamic,
        bytes: usize,
    ) -> Result<()> {
        self.items.push(Item { number, key: key.into(), properties });
        self.bytes += bytes;
        if self.items.len() == BATCH_ENTITIES || self.bytes > BATCH_BYTES {
            self.send()?;
        }
        Ok(())
    }

    /// Adds something to tell the user once all is stored.
    pub(super) fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Sends the last entities and then any failure of the reader, and gives the notes. An input
    /// without entities still sends one batch, which creates the store.
    pub(super) fn finish(mut self, outcome: Result<()>) -> Vec<String> {
        // If nothing is receiving, storing has failed, and that failure is the one to report.
        if outcome.is_ok() || !self.items.is_empty() {
            self.send().ok();
        }
        if let Err(failure) = outcome {
            self.batches.blocking_send(Err(failure)).ok();
        }
        self.notes
    }

    fn send(&mut self) -> Result<()> {
        self.bytes = 0;
        let batch = Batch { unit: self.unit.clone(), items: std::mem::take(&mut self.items) };
        self.batches.blocking_send(Ok(batch)).map_err(|_| Failure::failed("storing has stopped"))
    }
}
