//! One change that a consumer has taken, from its claim until it is acknowledged or has failed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::feed::{Claim, Feed};
use super::later;
use crate::database::handle::Database;
use crate::values::{AnyKey, Error, ErrorKind, Result};
use crate::write::{
    Action, ChangeId, Expect, MOST_PARTS, Mutation, Queue, QueueStep, RecordedChange,
};

/// If it is dropped before it has ended, its change comes again.
pub(crate) struct Lease {
    db: Database,
    feed: Arc<Feed>,
    claim: Claim,
    /// How many parts the change has outside its queue.
    parts: usize,
    /// Until the change has been read, dropping this does not count as an attempt.
    is_read: bool,
    has_ended: Arc<AtomicBool>,
}

impl Lease {
    pub(super) fn new(db: Database, feed: Arc<Feed>, claim: Claim) -> Self {
        Self { db, feed, claim, parts: 0, is_read: false, has_ended: Arc::default() }
    }

    /// The key of the entity that has changed.
    pub(crate) fn key(&self) -> AnyKey {
        Queue::entity_of(&self.claim.key)
    }

    pub(crate) fn change_id(&self) -> ChangeId {
        self.claim.queue.first
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.claim.queue.attempts
    }

    /// Reads the change. If an acknowledgement of it was cut short, this completes the
    /// acknowledgement and returns `None`.
    pub(super) async fn read_change(&mut self) -> Result<Option<RecordedChange>> {
        let bytes = match self.claim.queue.inline.take() {
            Some(bytes) => Some(bytes),
            None => Box::pin(self.read_parts()).await?,
        };
        let Some(bytes) = bytes else {
            self.parts = MOST_PARTS;
            Box::pin(self.acknowledge()).await?;
            return Ok(None);
        };
        self.is_read = true;
        RecordedChange::decode(&bytes).map(Some).map_err(|error| error.with_key(&self.key()))
    }

    async fn read_parts(&mut self) -> Result<Option<Vec<u8>>> {
        let store = &*self.db.store;
        let mut bytes = Vec::new();
        loop {
            let key = self.change_id().part(&self.claim.key, self.parts);
            let Some(part) = store.deadline().read(store.backend.get(&key)).await? else {
                return Ok(None);
            };
            let (more_bytes, is_last) = part.as_part()?;
            bytes.extend_from_slice(more_bytes);
            self.parts += 1;
            if is_last {
                return Ok(Some(bytes));
            }
        }
    }

    pub(crate) async fn acknowledge(&self) -> Result<()> {
        let Claim { key, queue, lease, .. } = &self.claim;
        let rest = self.db.store.acknowledge(key, queue.first, Some(*lease), self.parts).await?;
        self.has_ended.store(true, Ordering::Relaxed);
        if rest.is_some() {
            self.feed.has_work.notify_one();
        }
        Ok(())
    }

    /// If the change is no longer this lease's to acknowledge, the transaction cannot commit.
    pub(crate) async fn acknowledge_in(&self, tx: &Database) -> Result<()> {
        let pending = tx.pending()?;
        let outcome = self.write_acknowledgement(tx).await;
        outcome.map_err(|error| pending.fail(error))?;
        let has_ended = self.has_ended.clone();
        let feed = self.feed.clone();
        pending.after_commit(Box::new(move || {
            has_ended.store(true, Ordering::Relaxed);
            feed.has_work.notify_one();
        }));
        Ok(())
    }

    async fn write_acknowledgement(&self, tx: &Database) -> Result<()> {
        if !Arc::ptr_eq(&tx.store, &self.db.store) {
            return Err(Error::invalid(
                "a change is acknowledged in a transaction of the store that gave it",
            ));
        }
        let Claim { key, lease, .. } = &self.claim;
        let change = self.change_id();
        let parts = Vec::from_iter((0..self.parts).map(|part| change.part(key, part)));
        let found = tx.get_stored(&[std::slice::from_ref(key), &parts].concat()).await?;
        let queue = found.first().and_then(Option::as_ref).map(Queue::decode).transpose()?;
        let is_still_leased =
            queue.is_some_and(|queue| queue.can_acknowledge(change, Some(*lease)));
        if !is_still_leased || found.contains(&None) {
            return Err(self.lost());
        }
        let step = QueueStep::Acknowledge { change, lease: Some(*lease), now: tx.store.now() };
        let mut mutations = vec![tx.store.step_mutation(key.clone(), step)];
        mutations.extend(
            parts.into_iter().map(|part| Mutation::new(part, Expect::Anything, Action::Delete)),
        );
        tx.pending()?.write(tx, &mut mutations).await?;
        Ok(())
    }

    pub(crate) async fn renew(&self) -> Result<()> {
        let store = &*self.db.store;
        let lease = self.claim.lease;
        let until = later(store.now(), self.feed.terms.lease);
        match store.take_step(&self.claim.key, QueueStep::Renew { lease, until }).await? {
            Some(queue) if queue.lease() == Some(lease) => Ok(()),
            _ => Err(self.lost()),
        }
    }

    /// Has the worker record a failure, as dropping this does, with this reason.
    pub(crate) fn fail(&self, reason: String) {
        if self.has_ended.swap(true, Ordering::Relaxed) {
            return;
        }
        let terms = &self.feed.terms;
        let retry_at = terms.retry_at(self.attempts(), self.db.store.now());
        if retry_at.is_none() {
            terms.warn_of_set_aside();
        }
        let step = QueueStep::Fail { lease: self.claim.lease, retry_at, reason };
        self.feed.return_with(self.claim.key.clone(), step);
    }

    fn lost(&self) -> Error {
        let message = "this change has been acknowledged, or has gone to another consumer since its lease ran out";
        Error::new(ErrorKind::NotFound, message).with_key(&self.key())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.has_ended.load(Ordering::Relaxed) {
            return;
        }
        if self.is_read {
            self.fail("it was dropped without an acknowledgement".to_owned());
        } else {
            let step = QueueStep::GiveBack { lease: self.claim.lease };
            self.feed.return_with(self.claim.key.clone(), step);
        }
    }
}
