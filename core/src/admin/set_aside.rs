//! The changes that have had all their attempts: listing, retrying and discarding them.

use async_stream::try_stream;
use futures_util::stream::{BoxStream, StreamExt};
use jiff::Timestamp;
use serde::Serialize;

use super::subscriptions::with_times;
use crate::database::{Database, Gets, QueueScan};
use crate::values::{AnyKey, Result};
use crate::write::{ChangeId, MOST_PARTS, Queue, QueueState, QueueStep, Section};

/// A change that has had all its attempts. Its entity's later changes wait until it is retried or
/// discarded.
#[derive(Clone, Debug, Serialize)]
pub struct SetAside {
    /// The entity that has changed.
    pub key: AnyKey,
    /// When it was made.
    pub time: Timestamp,
    /// How many times it was delivered.
    pub attempts: u32,
    /// Why it failed the last time.
    pub reason: String,
    /// How many later changes of its entity are waiting.
    pub waiting: u64,
    #[serde(skip)]
    queue: AnyKey,
    #[serde(skip)]
    change: ChangeId,
    #[serde(skip)]
    db: Database,
}

impl SetAside {
    /// Has the change delivered again, with a fresh count of attempts.
    pub async fn retry(&self) -> Result<()> {
        self.db.check_writable()?;
        let step = QueueStep::Retry { change: self.change };
        self.db.store.take_step(&self.queue, step).await?;
        Ok(())
    }

    /// Acknowledges it unhandled, so that its entity's later changes are delivered.
    pub async fn discard(&self) -> Result<()> {
        self.db.check_writable()?;
        self.db.store.acknowledge(&self.queue, self.change, None, MOST_PARTS).await.map(drop)
    }
}

/// See [`Datastore::set_aside`](crate::Datastore::set_aside).
pub(crate) fn list_set_aside(
    db: Database,
    kind: String,
    name: String,
) -> BoxStream<'static, Result<SetAside>> {
    let changes = try_stream! {
        db.check_reads_whole_store()?;
        let catalogue = db.store.latest_catalogue().await?;
        let id = catalogue.subscription_id(&kind, &name)?;
        let mut scan = QueueScan::new(&catalogue, id, Section::SetAside, usize::MAX)?;
        while let Some(page) = scan.next(&db.store).await? {
            for change in read(&db, page.into_iter().map(|entry| entry.key).collect()).await? {
                yield change;
            }
        }
    };
    changes.boxed()
}

/// The first change of each of these queues, if it is still set aside.
async fn read(db: &Database, keys: Vec<AnyKey>) -> Result<Vec<SetAside>> {
    let view = db.store.backend.view().await?;
    let mut gets = Gets::new(&*view, &keys);
    let mut entities = Vec::new();
    for key in &keys {
        entities.extend(gets.next().await?.map(|stored| (key.clone(), stored)));
    }
    let mut queues = with_times(&*view, entities).await?;
    queues.retain(|(_, queue, _)| queue.state == QueueState::SetAside);
    let describe = |(key, queue, time): (AnyKey, Queue, Timestamp)| SetAside {
        key: Queue::entity_of(&key),
        time,
        attempts: queue.attempts,
        reason: queue.failure.unwrap_or_default(),
        waiting: queue.length.cast_unsigned() - 1,
        queue: key,
        change: queue.first,
        db: db.clone(),
    };
    Ok(queues.into_iter().map(describe).collect())
}
