//! The queue in which this process's transactions wait to run again after a conflict.
//!
//! Left to race, all but one would lose each round, and a slow one would lose to any quick writer
//! for ever. So one that has lost joins the queue with what it read and wrote. It runs once those
//! ahead of it that it would clash with have left. Writers of what it read wait for it in turn.
//!
//! Everyone waits only for those who came earlier, so there is no deadlock. Nothing rests on the
//! queue but progress: the backend still checks each commit.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::backend::Deadline;
use crate::planning::Spec;
use crate::values::AnyKey;

/// The entities that a query could find, whatever its filters.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Reach {
    Under(AnyKey),
    Kind(Cow<'static, str>),
    Everything,
}

impl Reach {
    pub(super) fn of(spec: &Spec) -> Self {
        match (&spec.ancestor, &spec.kind) {
            (Some(ancestor), _) => Self::Under(ancestor.clone()),
            (None, Some(kind)) => Self::Kind(kind.clone()),
            (None, None) => Self::Everything,
        }
    }

    fn includes(&self, key: &AnyKey) -> bool {
        match self {
            Self::Under(ancestor) => key.is_under(ancestor),
            Self::Kind(kind) => key.kind() == *kind,
            Self::Everything => true,
        }
    }

    /// The items of a map whose keys it includes, in order.
    pub(super) fn among<'a, T>(&self, all: &'a BTreeMap<AnyKey, T>) -> Vec<(&'a AnyKey, &'a T)> {
        match self {
            Self::Under(ancestor) => {
                let from_ancestor = all.range::<AnyKey, _>(ancestor..);
                from_ancestor.take_while(|(key, _)| self.includes(key)).collect()
            }
            _ => all.iter().filter(|(key, _)| self.includes(key)).collect(),
        }
    }
}

/// What a transaction has read and written.
#[derive(Default)]
pub(crate) struct Footprint {
    pub(crate) keys: BTreeSet<AnyKey>,
    pub(crate) queries: Vec<Reach>,
    pub(crate) writes: Vec<AnyKey>,
}

impl Footprint {
    fn has_read(&self, key: &AnyKey) -> bool {
        self.keys.contains(key) || self.queries.iter().any(|reach| reach.includes(key))
    }

    /// Whether either writes something that the other reads.
    fn clashes_with(&self, other: &Self) -> bool {
        self.writes.iter().any(|key| other.has_read(key))
            || other.writes.iter().any(|key| self.has_read(key))
    }
}

#[derive(Default)]
pub(crate) struct Turns {
    queue: Mutex<Queue>,
    /// How many are in the queue, which is nearly always none. Every write asks.
    length: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    /// By ticket, and so in the order in which they came.
    places: BTreeMap<u64, Place>,
    next_ticket: u64,
}

struct Place {
    footprint: Arc<Footprint>,
    /// It has no permits, and is closed when the transaction leaves.
    departure: Arc<Semaphore>,
}

/// A place in the queue, which is left when this is dropped.
pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    ticket: u64,
}

impl Turns {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.length.load(Ordering::Relaxed) == 0
    }

    /// Whether a transaction in the queue would lose to these writes.
    pub(crate) fn has_reader_of(&self, writes: &[AnyKey]) -> bool {
        let queue = self.queue.lock();
        queue.places.values().any(|place| writes.iter().any(|key| place.footprint.has_read(key)))
    }

    /// Waits for the transactions in the queue that would lose to these writes.
    pub(crate) async fn wait_to_write(&self, writes: Vec<AnyKey>, deadline: &Deadline) {
        let ticket = self.queue.lock().next_ticket;
        self.wait(ticket, &Footprint { writes, ..Footprint::default() }, deadline).await;
    }

    pub(crate) fn join(&self) -> Turn<'_> {
        let mut queue = self.queue.lock();
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        let place = Place { footprint: Arc::default(), departure: Semaphore::new(0).into() };
        queue.places.insert(ticket, place);
        self.length.fetch_add(1, Ordering::Relaxed);
        Turn { turns: self, ticket }
    }

    /// It gives up after half of the time that is left, so that the caller can still try its luck.
    async fn wait(&self, ticket: u64, footprint: &Footprint, deadline: &Deadline) {
        let patience = Deadline::after(deadline.remaining() / 2);
        while let Some(departure) = self.last_clash_before(ticket, footprint) {
            if patience.wait_for(Box::pin(departure.acquire())).await.is_none() {
                return;
            }
        }
    }

    fn last_clash_before(&self, ticket: u64, footprint: &Footprint) -> Option<Arc<Semaphore>> {
        let queue = self.queue.lock();
        let mut earlier = queue.places.range(..ticket).map(|(_, place)| place);
        let place = earlier.rfind(|place| place.footprint.clashes_with(footprint))?;
        Some(place.departure.clone())
    }
}

impl Turn<'_> {
    /// Says what the transaction's last attempt touched, and waits until it may run again.
    pub(crate) async fn wait(&self, footprint: Footprint, deadline: &Deadline) {
        let footprint = Arc::new(footprint);
        if let Some(place) = self.turns.queue.lock().places.get_mut(&self.ticket) {
            place.footprint = footprint.clone();
        }
        self.turns.wait(self.ticket, &footprint, deadline).await;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(place) = self.turns.queue.lock().places.remove(&self.ticket) {
            place.departure.close();
        }
        self.turns.length.fetch_sub(1, Ordering::Relaxed);
    }
}
