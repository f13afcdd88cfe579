//! The background clean-up: when to sweep, when to vacuum, and when to measure backlogs for the
//! metrics.
//!
//! Each waits for a signal that there may be work, so a store that is left alone soon makes no
//! request at all. A failure is logged, and the work is tried again later.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join, join3, select};
use tokio::time::{Instant, sleep};

use super::subscriptions::list_subscriptions;
use super::sweep::{NextExpiry, Sweep};
use super::vacuum_schedule::vacuum_when_due;
use crate::database::Database;
use crate::values::ErrorKind;

/// How long after a write, or a failure, a sweep comes at the soonest. A query can call one sooner.
const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// The least time between two sweeps.
const LEAST_REST: Duration = Duration::from_secs(1);
/// How many entities one commit of a sweep deletes, and so how many a writer may wait behind. On a
/// shared store each of them is several requests.
const LOCAL_BATCH: usize = 256;
const SHARED_BATCH: usize = 32;
/// How long after a write, or a failure, a process first thinks of a vacuum. A short program has
/// ended by then.
const VACUUM_DELAY: Duration = Duration::from_secs(10 * 60);

/// The least time between two measurements of the backlogs.
const BACKLOG_PERIOD: Duration = Duration::from_secs(15);
/// A measurement is followed by a rest of at least this many times its length.
const BACKLOG_REST: u32 = 20;

/// Runs until the store is closed, or it is dropped.
pub(super) async fn clean_up(db: Database) {
    // A backend with exact entries leaves no strays, and its vacuum may hold writers up.
    if db.store.capabilities.has_exact_entries {
        join(keep_sweeping(&db), keep_measuring_backlogs(&db)).await;
    } else {
        join3(keep_sweeping(&db), keep_measuring_backlogs(&db), keep_vacuuming(&db)).await;
    }
}

async fn keep_sweeping(db: &Database) {
    let cleanup = &db.store.cleanup;
    let batch = if db.store.capabilities.is_shared { SHARED_BATCH } else { LOCAL_BATCH };
    let mut next_expiry = None;
    loop {
        let periodic = wait_for_expiry(db, next_expiry.take());
        select(pin!(cleanup.met_expired.raised()), pin!(periodic)).await;
        cleanup.met_expired.lower();
        cleanup.may_expire.lower();

        let started = Instant::now();
        let mut sweep = Sweep::new(db, batch);
        match sweep.all_kinds().await {
            Ok(()) => {
                tracing::debug!(deleted = sweep.deleted, "swept in the background");
                next_expiry = sweep.next_expiry;
                // Queries may call for sweeps without end, so it rests as long as it has worked.
                sleep(started.elapsed().clamp(LEAST_REST, SWEEP_PERIOD)).await;
            }
            Err(error) if error.kind() == ErrorKind::Closed => return,
            Err(error) => {
                tracing::warn!(%error, "a background sweep failed, and will be tried again");
                sleep(SWEEP_PERIOD).await;
                cleanup.raise(&cleanup.met_expired);
            }
        }
    }
}

/// Returns, after at least a period, once something may have expired. It only reads the clock.
async fn wait_for_expiry(db: &Database, next_expiry: Option<NextExpiry>) {
    let may_expire = &db.store.cleanup.may_expire;
    let Some(next_expiry) = next_expiry else {
        may_expire.raised().await;
        return sleep(SWEEP_PERIOD).await;
    };
    loop {
        sleep(SWEEP_PERIOD).await;
        if may_expire.is_raised() || next_expiry.has_come(db.store.now()) {
            return;
        }
    }
}

async fn keep_vacuuming(db: &Database) {
    let cleanup = &db.store.cleanup;
    loop {
        cleanup.may_have_strays.raised().await;
        sleep(VACUUM_DELAY).await;
        match vacuum_when_due(&db.store).await {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Closed => return,
            Err(error) => {
                tracing::warn!(%error, "a background vacuum failed, and will be tried again");
                cleanup.raise(&cleanup.may_have_strays);
            }
        }
    }
}

async fn keep_measuring_backlogs(db: &Database) {
    let Some(metrics) = &db.store.metrics else { return };
    while let Ok(catalogue) = db.store.backend.catalogue() {
        let started = Instant::now();
        let has_subscriptions = catalogue.kinds.values().any(|kind| !kind.subscriptions.is_empty());
        let has_gauges = !metrics.subscriptions.lock().is_empty();
        // Listing the subscriptions sets their gauges.
        if (has_subscriptions || has_gauges)
            && let Err(error) = list_subscriptions(db).await
        {
            tracing::debug!(%error, "the backlogs could not be measured");
        }
        // A large backlog takes long to count, which must not hold its consumers back.
        sleep(BACKLOG_PERIOD.max(started.elapsed() * BACKLOG_REST)).await;
    }
}
