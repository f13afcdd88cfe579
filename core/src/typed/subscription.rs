//! Subscriptions, as a program with models uses them.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::stream::BoxStream;
use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::datastore::Datastore;
use super::key::Key;
use super::transaction::Transaction;
use crate::admin::{self, SetAside, SubscriptionStatus};
use crate::database::{Consumer, Lease, Store};
use crate::typed::{Contents, Model};
use crate::values::{AnyKey, Dynamic, Result};
use crate::write::{ChangeId, Image, RecordedChange};

/// A consumer of the changes of one kind. Its clones, and the consumers of the same name in any
/// process, share them.
pub struct Subscription<M> {
    consumer: Consumer,
    model: PhantomData<fn() -> M>,
}

/// One delivery of a change. Unless it is acknowledged, the change comes again, and its entity's
/// later changes wait.
#[must_use = "acknowledge it, or it comes again"]
pub struct Delivery<M> {
    key: Key<M>,
    before: Option<M>,
    after: Option<M>,
    time: Timestamp,
    lease: Lease,
}

impl Datastore {
    /// A consumer of the subscription to `M` that has this name. If the store has none, this adds
    /// it: from then on every writer records each change of the kind for it, until
    /// [`unsubscribe`](Self::unsubscribe).
    pub async fn subscribe<M: Model>(&self, name: &str) -> Result<Subscription<M>> {
        self.database().store.check_model(M::__schema())?;
        admin::subscribe(self.database(), M::KIND, name).await.map(Subscription::new)
    }

    /// [`subscribe`](Self::subscribe) without a model. It gives entities as they were stored.
    pub async fn subscribe_dynamic(&self, kind: &str, name: &str) -> Result<Subscription<Dynamic>> {
        admin::subscribe(self.database(), kind, name).await.map(Subscription::new)
    }

    /// Drops a subscription, with its backlog. Its consumers then fail with
    /// [`NotFound`](crate::ErrorKind::NotFound). If this is cut short, call it again.
    pub async fn unsubscribe(&self, kind: &str, name: &str) -> Result<()> {
        admin::unsubscribe(self.database(), kind, name).await
    }

    /// Every subscription, by kind and name. It reads a row for each entity that has changes
    /// waiting.
    pub async fn subscriptions(&self) -> Result<Vec<SubscriptionStatus>> {
        admin::list_subscriptions(self.database()).await
    }

    /// The changes of a subscription that have had all their attempts.
    pub fn set_aside(&self, kind: &str, name: &str) -> BoxStream<'static, Result<SetAside>> {
        admin::list_set_aside(self.database().clone(), kind.to_owned(), name.to_owned())
    }
}

impl<M: Contents> Subscription<M> {
    fn new(consumer: Consumer) -> Self {
        Self { consumer, model: PhantomData }
    }

    /// How long after it is claimed a change may go to another consumer: 30 seconds by default, and
    /// at least 10 ms.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.consumer.terms_mut().lease = lease.max(Duration::from_millis(10));
        self
    }

    /// How long after its first failure a change comes again: a second by default. That doubles
    /// with each further failure, up to an hour.
    #[must_use]
    pub fn backoff(mut self, first: Duration) -> Self {
        self.consumer.terms_mut().first_backoff = first;
        self
    }

    /// After how many attempts a change is [set aside](Datastore::set_aside): 16 by default, and at
    /// least 1. A change whose first lease runs out always has a second attempt, since it may never
    /// have been delivered.
    #[must_use]
    pub fn attempts(mut self, most: u32) -> Self {
        self.consumer.terms_mut().most_attempts = most.max(1);
        self
    }

    /// Waits for the next change, even through an outage. Dropping the future loses no change.
    ///
    /// A change that the model cannot read is [failed](Delivery::fail) with the error as its
    /// reason, and the wait goes on.
    pub async fn next(&mut self) -> Result<Delivery<M>> {
        loop {
            let (lease, change) = self.consumer.next().await?;
            let key = lease.key();
            let RecordedChange { time, before, after } = change;
            let read = |image: Option<Image>| {
                image.map(|image| read_image(&self.consumer.db.store, &key, image)).transpose()
            };
            match read(before).and_then(|before| Ok((before, read(after)?))) {
                Ok((before, after)) => {
                    let time = Timestamp::from_microsecond(time).unwrap_or_default();
                    return Ok(Delivery { key: Key::trusted(key), before, after, time, lease });
                }
                Err(error) => {
                    tracing::warn!(%error, subscription = &*self.consumer.terms().name, "a change cannot be read");
                    lease.fail(error.to_string());
                }
            }
        }
    }
}

/// Reads an earlier state of an entity, through the migrations and rewrites that lead to the model.
fn read_image<M: Contents>(store: &Store, key: &AnyKey, image: Image) -> Result<M> {
    if M::schema().is_none() {
        return M::read(image.stored.record());
    }
    let stored = store.migrated(key, image)?;
    M::read(stored.record()).or_else(|error| match store.rewritten(key, &stored)? {
        Some(rewritten) => M::read(rewritten.record()),
        None => Err(error),
    })
}

impl<M> Delivery<M> {
    /// The entity that has changed.
    pub fn key(&self) -> &Key<M> {
        &self.key
    }

    /// The entity before the change, unless the change created it.
    pub fn before(&self) -> Option<&M> {
        self.before.as_ref()
    }

    /// The entity after the change, unless the change deleted it.
    pub fn after(&self) -> Option<&M> {
        self.after.as_ref()
    }

    /// When the change was made, by its writer's clock.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// Which attempt this is, from 1. It may count one that was claimed for a process that then
    /// died.
    pub fn attempts(&self) -> u32 {
        self.lease.attempts()
    }

    /// The same for each delivery of this change, and different for any other change: an
    /// idempotency key for another service.
    pub fn id(&self) -> String {
        let ChangeId { queue, number } = self.lease.change_id();
        // A queue's id comes of its entity's version, which an entity keeps when it moves to
        // another key.
        let queue = xxh3_64_with_seed(self.key.as_any().as_bytes(), queue.cast_unsigned());
        format!("{queue:016x}-{number}")
    }

    /// Says that the change has been handled. When this returns, the acknowledgement is durable.
    ///
    /// If the lease has run out and another consumer has the change, that consumer has to
    /// acknowledge it.
    pub fn ack(self) -> impl Future<Output = Result<()>> + Send + use<M> {
        let lease = self.lease;
        async move { lease.acknowledge().await }
    }

    /// Acknowledges the change as part of a transaction, so that the transaction's writes happen
    /// exactly once for it.
    ///
    /// If it has been acknowledged already, or has gone to another consumer, this fails with
    /// [`NotFound`](crate::ErrorKind::NotFound), and the transaction stores nothing.
    pub fn ack_in<'a>(
        &'a self,
        tx: &'a Transaction,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, M> {
        self.lease.acknowledge_in(tx.database())
    }

    /// Starts the lease again, for work that takes longer. It fails as [`ack_in`](Self::ack_in)
    /// does.
    pub fn renew(&self) -> impl Future<Output = Result<()>> + Send + use<'_, M> {
        self.lease.renew()
    }

    /// Has the change come again after its back-off, as dropping this does, and keeps the reason
    /// with it.
    pub fn fail(self, reason: impl fmt::Display) {
        self.lease.fail(reason.to_string());
    }
}

impl<M> Clone for Subscription<M> {
    fn clone(&self) -> Self {
        Self { consumer: self.consumer.clone(), model: PhantomData }
    }
}

impl<M> fmt::Debug for Subscription<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscription").field(self.consumer.terms()).finish()
    }
}

/// Shows no property, so that it is safe to log.
impl<M> fmt::Debug for Delivery<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("key", &self.key)
            .field("attempts", &self.attempts())
            .finish_non_exhaustive()
    }
}
