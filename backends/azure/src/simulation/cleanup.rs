//! The background clean-up, over days of the simulation's clock.

use std::time::Duration;

use kinstore::prelude::*;
use kinstore::{Clock, Manifest, Result};
use tokio::time::{Instant, sleep};

use super::process::Process;
use super::run;
use super::service::World;

/// In minutes.
const HOUR: u64 = 60;
const DAY: u64 = 24 * HOUR;

#[derive(Model)]
struct Session {
    #[model(expires)]
    until: Timestamp,
}

#[derive(Model)]
struct Note {
    number: i64,
}

/// A reliable table, and a clock that its processes share.
struct Site {
    world: World,
    clock: Clock,
    started: Instant,
}

fn minute(minute: u64) -> Timestamp {
    Timestamp::from_second(60 * minute as i64).unwrap()
}

impl Site {
    /// The store has the model `M`, which a process that does no clean-up has declared.
    async fn new<M: Model>(world: World) -> Result<Self> {
        world.lock().is_reliable = true;
        let site = Self { world, clock: Clock::stopped_at(minute(0)), started: Instant::now() };
        site.start::<M>(false).await?;
        site.world.lock().table_scans = 0;
        Ok(site)
    }

    async fn start<M: Model>(&self, has_cleanup: bool) -> Result<Datastore> {
        let process = Process::new(&self.world, Manifest::from_yaml("").model::<M>());
        process.with_default_deadline().with_clock(&self.clock).with_cleanup(has_cleanup).db().await
    }

    /// Lets some minutes pass, and gives the requests that were made in them.
    async fn pass(&self, minutes: u64) -> usize {
        let before = self.world.lock().requests;
        for _ in 0..minutes {
            sleep(Duration::from_secs(60)).await;
            self.clock.set(minute(self.started.elapsed().as_secs() / 60));
        }
        self.world.lock().requests - before
    }

    fn vacuums(&self) -> usize {
        self.world.lock().table_scans
    }

    async fn stored_sessions(&self) -> Result<u64> {
        Ok(self.start::<Session>(false).await?.verify().await?.entities)
    }
}

#[test]
fn entities_are_deleted_soon_after_they_expire_and_waiting_for_that_costs_nothing() {
    run(0, async |world| {
        let site = Site::new::<Session>(world).await?;
        let db = site.start::<Session>(true).await?;
        db.insert(Session { until: minute(5 * HOUR) }).await?;
        db.namespace("other")?.insert(Session { until: minute(2 * HOUR) }).await?;
        site.pass(HOUR).await;
        assert_eq!(site.pass(HOUR - 1).await, 0);
        assert_eq!(site.stored_sessions().await?, 2);
        site.pass(4).await;
        assert_eq!(site.stored_sessions().await?, 1);
        site.pass(3 * HOUR).await;
        assert_eq!(site.stored_sessions().await?, 0);

        // One more vacuum follows those deletes, and then there is nothing left to do.
        site.pass(DAY).await;
        assert_eq!(site.pass(3 * DAY).await, 0);
        Ok(())
    });
}

#[test]
fn a_process_that_only_reads_a_store_without_expiry_makes_no_request_of_its_own() {
    run(0, async |world| {
        let site = Site::new::<Note>(world).await?;
        let db = site.start::<Note>(true).await?;
        Note::query().fetch(&db).await?;
        db.transaction(async |tx| tx.get(&Note::key(1)).await).await?;
        assert_eq!(site.pass(3 * DAY).await, 0);
        Ok(())
    });
}

#[test]
fn nothing_is_cleaned_up_when_that_is_off_or_read_only_or_closed() {
    run(0, async |world| {
        let site = Site::new::<Session>(world).await?;
        let off = site.start::<Session>(false).await?;
        off.insert(Session { until: minute(0) }).await?;
        let read_only = site.start::<Session>(true).await?.read_only();
        for db in [&off, &read_only] {
            assert_eq!(Session::query().count(db).await?, 0);
        }
        let closed = site.start::<Session>(true).await?;
        closed.clone().close().await?;
        assert_eq!(site.pass(3 * DAY).await, 0);

        // A read-only handle does not wake the clean-up that another handle keeps going.
        let db = site.start::<Session>(true).await?;
        Session::query().count(&db.read_only()).await?;
        sleep(Duration::from_secs(5)).await;
        assert_eq!(site.stored_sessions().await?, 1);
        Session::query().count(&db).await?;
        sleep(Duration::from_secs(5)).await;
        assert_eq!(site.stored_sessions().await?, 0);
        Ok(())
    });
}

#[test]
fn many_processes_share_one_vacuum_a_day_and_a_short_one_starts_none() {
    run(0, async |world| {
        let site = Site::new::<Note>(world).await?;
        for number in 0..20 {
            let short = site.start::<Note>(true).await?;
            short.put(&Note::key(1), Note { number }).await?;
            site.pass(9).await;
        }
        assert_eq!(site.vacuums(), 0);

        let mut fleet = Vec::new();
        for _ in 0..5 {
            fleet.push(site.start::<Note>(true).await?);
        }
        fleet[0].delete(Note::key(1)).await?;
        for hour in 0..3 * 24 {
            for db in &fleet {
                db.put(&Note::key(2), Note { number: hour }).await?;
            }
            site.pass(HOUR).await;
        }
        assert_eq!(site.vacuums(), 3);
        // The tombstone has gone. The note and the schedule are left.
        let entities =
            site.world.lock().rows.keys().filter(|(_, key)| key.starts_with('e')).count();
        assert_eq!(entities, 2);
        Ok(())
    });
}

#[test]
fn a_sweep_and_a_vacuum_that_fail_are_tried_again() {
    run(0, async |world| {
        let site = Site::new::<Session>(world).await?;
        let db = site.start::<Session>(true).await?;
        db.insert(Session { until: minute(0) }).await?;
        site.world.lock().trouble.hangs_after = Some(0);
        let failed = site.pass(HOUR).await;
        assert!((2..=2 * HOUR as usize).contains(&failed), "{failed} requests");

        site.world.lock().trouble.hangs_after = None;
        site.pass(HOUR).await;
        assert_eq!((site.stored_sessions().await?, site.vacuums()), (0, 1));
        Ok(())
    });
}

#[test]
fn another_process_takes_over_the_vacuum_of_one_that_died() {
    run(0, async |world| {
        let site = Site::new::<Note>(world).await?;
        let dying = site.start::<Note>(true).await?;
        dying.insert_many((0..2_000).map(|number| Note { number })).await?;
        site.world.lock().trouble.latency = Duration::from_secs(10);
        while site.world.lock().rows.keys().all(|(_, key)| key != crate::names::PROGRESS) {
            site.pass(1).await;
        }
        drop(dying);

        site.world.lock().trouble.latency = Duration::ZERO;
        let heir = site.start::<Note>(true).await?;
        heir.insert(Note { number: 0 }).await?;
        site.pass(HOUR).await;
        assert_eq!(site.vacuums(), 1);
        assert_eq!(site.world.lock().resumed_vacuums, 1);
        Ok(())
    });
}
