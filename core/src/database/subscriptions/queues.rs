//! Finding queues by their index, and changing them outside a transaction.

use std::collections::BTreeSet;

use crate::backend::{EntryParts, Rows, Scan, after};
use crate::catalogue::{Catalogue, IndexRef};
use crate::database::store::Store;
use crate::values::{AnyKey, Direction, Encoded, Error, Result, Type, ordered};
use crate::write::{Action, ChangeId, Expect, Mutation, Queue, QueueStep, Section};

/// The index has every queue in this scope.
const DEFAULT_NAMESPACE: &[u8] = &[0];
/// The most queues that a page has.
const LONGEST_PAGE: usize = 256;

/// The queues in one section of a subscription, in order. Some may have left it by the time they
/// are read.
pub(crate) struct QueueScan {
    index: IndexRef,
    /// The least entry that has not been read.
    position: Vec<u8>,
    end: Vec<u8>,
    has_ended: bool,
    limit: usize,
}

/// A queue, as the index lists it.
pub(crate) struct QueueEntry {
    pub(crate) key: AnyKey,
    /// What its section is sorted by.
    pub(crate) time: i64,
}

impl QueueScan {
    /// Each page has up to `limit` queues.
    pub(crate) fn new(
        catalogue: &Catalogue,
        subscription: u32,
        section: Section,
        limit: usize,
    ) -> Result<Self> {
        let bound = |time| -> Result<Vec<u8>> {
            let due = section.due(subscription, time);
            let value = ordered::encode(Encoded::new(Type::Bytes, &due), Direction::Ascending)?;
            Ok([DEFAULT_NAMESPACE, &value].concat())
        };
        Ok(Self {
            index: catalogue.index_of_queues()?.reference,
            position: bound(i64::MIN)?,
            end: after(&bound(i64::MAX)?),
            has_ended: false,
            limit: limit.clamp(1, LONGEST_PAGE),
        })
    }

    pub(super) fn position(&self) -> &[u8] {
        &self.position
    }

    pub(super) fn skip_to(&mut self, position: &[u8]) {
        if *self.position < *position {
            self.position = position.to_vec();
        }
    }

    /// The next page, which has each queue once.
    pub(crate) async fn next(&mut self, store: &Store) -> Result<Option<Vec<QueueEntry>>> {
        if self.has_ended {
            return Ok(None);
        }
        let scan =
            Scan { end: &self.end, limit: self.limit, ..Scan::first(self.index, &self.position) };
        let rows = store.deadline().read(Box::pin(scan_once(store, scan))).await?;
        store.used_indexes.add(self.index);
        self.has_ended = !rows.has_more();
        let Some(last) = rows.iter().last() else { return Ok(None) };
        self.position = [last.entry, &[0]].concat();
        let mut seen = BTreeSet::new();
        let mut page = Vec::with_capacity(rows.len());
        for row in rows.iter() {
            let EntryParts { value, key, .. } = EntryParts::new(row.entry, Direction::Ascending);
            let key = key.ok_or_else(|| Error::corrupt("an index entry"))?;
            if seen.insert(key) {
                let due = ordered::decode(value, Direction::Ascending)?;
                let (_, time) = Section::of(due.get().payload())?;
                page.push(QueueEntry { key: AnyKey::from_bytes(key)?, time });
            }
        }
        Ok(Some(page))
    }
}

/// It takes a snapshot only if the backend cannot do without.
async fn scan_once(store: &Store, scan: Scan<'_>) -> Result<Rows> {
    if let Some(view) = store.backend.quick_view() {
        match view.scan(scan).await {
            Err(error) if error.is_view_lost() => {}
            outcome => return outcome,
        }
    }
    store.backend.view().await?.scan(scan).await
}

impl Store {
    pub(super) fn step_mutation(&self, key: AnyKey, step: QueueStep) -> Mutation {
        Mutation::new(key, Expect::Anything, Action::Step(Box::new(step), self.new_version()))
    }

    /// Takes each step, and gives the queue that it leaves.
    pub(crate) async fn take_steps(
        &self,
        steps: impl IntoIterator<Item = (AnyKey, QueueStep)>,
    ) -> Vec<Result<Option<Queue>>> {
        let mutations =
            steps.into_iter().map(|(key, step)| self.step_mutation(key, step)).collect();
        let outcomes = self.write_plain(&mutations).await.into_iter();
        outcomes.map(|outcome| outcome?.stored.as_ref().map(Queue::decode).transpose()).collect()
    }

    pub(crate) async fn take_step(&self, key: &AnyKey, step: QueueStep) -> Result<Option<Queue>> {
        self.take_steps([(key.clone(), step)]).await.pop().unwrap_or(Ok(None))
    }

    /// Deletes a change that has so many parts, and gives what is left of its queue.
    ///
    /// The parts go first. If this stops there, whoever claims the change finds a part missing, and
    /// finishes.
    pub(crate) async fn acknowledge(
        &self,
        key: &AnyKey,
        change: ChangeId,
        lease: Option<i64>,
        parts: usize,
    ) -> Result<Option<Queue>> {
        if parts > 0 {
            let deletes = (0..parts).map(|part| (change.part(key, part), Action::Delete));
            self.write_directly(&*self.backend, deletes).await?;
        }
        self.take_step(key, QueueStep::Acknowledge { change, lease, now: self.now() }).await
    }
}
