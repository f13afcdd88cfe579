//! Adding, listing and dropping subscriptions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::build::build_kind;
use super::pass::delete_where;
use crate::backend::{View, set_gauge};
use crate::catalogue::{CHANGES, Catalogue, IndexState, QUEUES};
use crate::database::{Consumer, Database, EntityScan, Gets, QueueScan, Store, Terms, Work};
use crate::values::{AnyKey, Result, Stored, check_name};
use crate::write::{Queue, QueueState, QueueStep, RecordedChange, Section};

/// One subscription of a store, with its backlog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SubscriptionStatus {
    /// The kind whose changes it records.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Whether it records every change. If it is not ready, a call that adds or drops it is running
    /// or was cut short.
    pub state: IndexState,
    /// How many changes have not been acknowledged.
    pub backlog: u64,
    /// When the oldest of them was made.
    pub oldest: Option<Timestamp>,
    /// How many of them are set aside.
    pub set_aside: u64,
}

/// See [`Datastore::subscribe`](crate::Datastore::subscribe).
pub(crate) async fn subscribe(db: &Database, kind: &str, name: &str) -> Result<Consumer> {
    db.check_writes_whole_store()?;
    check_name("a kind", kind.as_bytes())?;
    check_name("a subscription's name", name.as_bytes())?;
    let store = &*db.store;
    store.latest_catalogue().await?;
    let add = |catalogue: &mut Catalogue| Ok(catalogue.add_subscription(kind, name));
    let (catalogue, subscription) = store.change_catalogue(add).await?;
    if subscription.state == IndexState::Building {
        shut_out_earlier_writes(store, kind).await?;
        let mark_ready = |catalogue: &mut Catalogue| {
            catalogue.mark_subscribed(subscription.id);
            Ok(())
        };
        store.change_catalogue(mark_ready).await?;
    }
    end_orphaned_leases(store, &catalogue).await?;
    Ok(Consumer::new(db.clone(), Terms::new(subscription.id, kind, name)))
}

/// See [`Datastore::unsubscribe`](crate::Datastore::unsubscribe).
pub(crate) async fn unsubscribe(db: &Database, kind: &str, name: &str) -> Result<()> {
    db.check_writes_whole_store()?;
    let store = &*db.store;
    store.latest_catalogue().await?;
    let (_, ids) =
        store.change_catalogue(|catalogue| catalogue.begin_unsubscribing(kind, name)).await?;
    shut_out_earlier_writes(store, kind).await?;
    for own_kind in [QUEUES, CHANGES] {
        delete_where(store, own_kind, |key| {
            Queue::subscription_of(key).is_some_and(|id| ids.contains(&id))
        })
        .await?;
    }
    let remove = |catalogue: &mut Catalogue| {
        for kind in catalogue.kinds.values_mut() {
            kind.subscriptions.retain(|subscription| !ids.contains(&subscription.id));
        }
        Ok(())
    };
    store.change_catalogue(remove).await.map(drop)
}

/// Returns once no write of a kind can land that follows an earlier catalogue.
async fn shut_out_earlier_writes(store: &Store, kind: &str) -> Result<()> {
    // A backend can keep its entries exact only if every commit follows the latest catalogue.
    if !store.capabilities.has_exact_entries {
        let _alone = store.building.lock().await;
        build_kind(store, kind, Work::Checking).await?;
    }
    Ok(())
}

/// Spares the consumers of a local store waiting for the leases of the program that had it open
/// last.
async fn end_orphaned_leases(store: &Store, catalogue: &Catalogue) -> Result<()> {
    let mut has_orphans = store.has_orphaned_leases.lock().await;
    if !*has_orphans {
        return Ok(());
    }
    for subscription in catalogue.kinds.values().flat_map(|kind| &kind.subscriptions) {
        let mut scan = QueueScan::new(catalogue, subscription.id, Section::Delayed, usize::MAX)?;
        while let Some(page) = scan.next(store).await? {
            let steps = page.into_iter().map(|entry| (entry.key, QueueStep::EndLease));
            for outcome in store.take_steps(steps).await {
                outcome?;
            }
        }
    }
    *has_orphans = false;
    Ok(())
}

/// See [`Datastore::subscriptions`](crate::Datastore::subscriptions).
pub(crate) async fn list_subscriptions(db: &Database) -> Result<Vec<SubscriptionStatus>> {
    db.check_reads_whole_store()?;
    let view = db.store.latest_view().await?;
    let catalogue = view.catalogue();
    let mut by_id = BTreeMap::new();
    for (name, kind) in catalogue.user_kinds() {
        for subscription in &kind.subscriptions {
            let status = SubscriptionStatus {
                kind: name.to_owned(),
                name: subscription.name.clone(),
                state: subscription.state,
                backlog: 0,
                oldest: None,
                set_aside: 0,
            };
            by_id.insert(subscription.id, status);
        }
    }
    if let Some(keys) = catalogue.keys_of(QUEUES) {
        let mut scan = EntityScan::new(view.clone(), keys);
        while let Some(entities) = scan.next().await? {
            for (key, queue, time) in with_times(&*view, entities).await? {
                let Some(status) = Queue::subscription_of(&key).and_then(|id| by_id.get_mut(&id))
                else {
                    continue;
                };
                status.backlog = status.backlog.saturating_add(queue.length.cast_unsigned());
                status.set_aside += u64::from(queue.state == QueueState::SetAside);
                status.oldest = Some(status.oldest.map_or(time, |oldest| oldest.min(time)));
            }
        }
    }
    let mut statuses = Vec::from_iter(by_id.into_values());
    statuses.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
    update_gauges(&db.store, &statuses);
    Ok(statuses)
}

/// Sets the gauges of these subscriptions, and zeroes those of any that has been dropped.
fn update_gauges(store: &Store, statuses: &[SubscriptionStatus]) {
    let Some(metrics) = &store.metrics else { return };
    let mut listed = metrics.subscriptions.lock();
    let mut dropped = std::mem::take(&mut *listed);
    for SubscriptionStatus { kind, name, backlog, set_aside, oldest, .. } in statuses {
        let micros = oldest.map_or(0, |oldest| store.now().saturating_sub(oldest.as_microsecond()));
        set_gauges(kind, name, *backlog, *set_aside, micros.max(0) as f64 / 1e6);
        let subscription = (kind.clone(), name.clone());
        dropped.remove(&subscription);
        listed.insert(subscription);
    }
    for (kind, name) in dropped {
        set_gauges(&kind, &name, 0, 0, 0.0);
    }
}

fn set_gauges(kind: &str, name: &str, backlog: u64, set_aside: u64, oldest_seconds: f64) {
    let labels = [("kind", kind), ("subscription", name)];
    set_gauge("kinstore_subscription_backlog", &labels, backlog as f64);
    set_gauge("kinstore_subscription_set_aside", &labels, set_aside as f64);
    set_gauge("kinstore_subscription_oldest_seconds", &labels, oldest_seconds);
}

/// Decodes queues, and gives each with the time of its first change.
pub(super) async fn with_times(
    view: &dyn View,
    entities: Vec<(AnyKey, Stored)>,
) -> Result<Vec<(AnyKey, Queue, Timestamp)>> {
    let mut queues = Vec::with_capacity(entities.len());
    for (key, stored) in entities {
        let queue = Queue::decode(&stored).map_err(|error| error.with_key(&key))?;
        queues.push((key, queue));
    }
    let in_parts = queues.iter().filter(|(_, queue)| queue.inline.is_none());
    let part_keys = Vec::from_iter(in_parts.map(|(key, queue)| queue.first.part(key, 0)));
    let mut parts = Gets::new(view, &part_keys);
    let mut timed = Vec::with_capacity(queues.len());
    for (key, queue) in queues {
        let time = match &queue.inline {
            Some(bytes) => RecordedChange::time_in(bytes)?,
            None => match parts.next().await? {
                Some(part) => {
                    let (bytes, _) = part.as_part()?;
                    RecordedChange::time_in(bytes)?
                }
                // It is being acknowledged.
                None => queue.since,
            },
        };
        timed.push((key, queue, Timestamp::from_microsecond(time).unwrap_or_default()));
    }
    Ok(timed)
}
