//! The background clean-up.

use std::sync::Arc;
use std::time::Duration;

use kinstore::prelude::*;
use kinstore::{Clock, Dynamic, Result};
use kinstore_core::Settings;
use tokio::time::sleep;

use crate::fleet::{Fleet, only};
use crate::metered::Meter;
use crate::site::*;

#[derive(Model)]
struct Session {
    #[model(expires)]
    until: Timestamp,
}

/// The time stands at the second in which sessions expire.
fn with_cleanup(background_cleanup: bool) -> Settings {
    let mut settings = settings();
    settings.clock = Clock::stopped_at(Timestamp::UNIX_EPOCH);
    settings.background_cleanup = background_cleanup;
    settings
}

/// Stores `count` expired sessions, and after them one that lasts.
async fn fill(db: &Datastore, count: i64) -> Result<()> {
    let until = |id| if id <= count { Timestamp::UNIX_EPOCH } else { Timestamp::MAX };
    db.put_many((1..=count + 1).map(|id| (Session::key(id), Session { until: until(id) }))).await?;
    Ok(())
}

/// Polls until `holds` is true. The limit only keeps a failing test from hanging.
async fn wait_until(mut holds: impl AsyncFnMut() -> Result<bool>) -> Outcome {
    for _ in 0..30_000 {
        if holds().await? {
            return Ok(());
        }
        sleep(Duration::from_millis(5)).await;
    }
    Err("it never happened".into())
}

pub async fn a_query_that_meets_expired_entities_has_them_deleted(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let open = async |meter: &Arc<Meter>, cleanup| {
        let backend = meter.around(fleet.connect().await?);
        Datastore::open(backend, only::<Session>(""), with_cleanup(cleanup)).await
    };
    let onlookers_meter = Arc::<Meter>::default();
    let onlooker = open(&onlookers_meter, false).await?;
    let count = 1_200 / site.slowness() as i64;
    fill(&onlooker, count).await?;
    let rows_for_first = async || {
        onlookers_meter.take_rows();
        let first = Session::query().first(&onlooker).await?.unwrap();
        assert_eq!(*first.key(), Session::key(count + 1));
        Result::<_>::Ok(onlookers_meter.take_rows())
    };
    assert!(rows_for_first().await? > count as usize);

    let meter = Arc::<Meter>::default();
    let db = open(&meter, true).await?;
    Session::query().first(&db).await?;
    wait_until(async || Ok(rows_for_first().await? == 1)).await?;
    assert!((1..=256).contains(&meter.take_most_mutations()));
    assert_clean(&db).await
}

pub async fn a_store_opens_again_at_once_in_the_middle_of_a_sweep(site: &dyn Site) -> Outcome {
    let count = 2_400 / site.slowness() as i64;
    fill(&open_with(site, only::<Session>(""), with_cleanup(false)).await?, count).await?;
    for is_closed in [false, false, true] {
        let meter = Arc::<Meter>::default();
        let connection = site.connect().await?;
        // A site in memory keeps its one connection, which cannot be reopened once it is closed.
        let can_close = Arc::strong_count(&connection) == 1;
        let db = Datastore::open(meter.around(connection), only::<Session>(""), with_cleanup(true))
            .await?;
        db.put(&Session::key(1), Session { until: Timestamp::UNIX_EPOCH }).await?;
        meter.take_most_mutations();
        // This query meets only the session just written, so it ends as the sweep begins.
        Dynamic::kindless().ancestor(&Session::key(1)).count(&db).await?;
        wait_until(async || Ok(meter.take_most_mutations() > 0)).await?;

        let other_handle = db.clone();
        if is_closed && can_close {
            db.close().await?;
            // The other handle has the backend, and nothing else has a view of it.
            assert_eq!(Arc::strong_count(&meter), 2);
        } else {
            drop(db);
        }
        drop(other_handle);
        assert_eq!(Arc::strong_count(&meter), 1);
    }
    let db = open_with(site, only::<Session>(""), with_cleanup(false)).await?;
    assert_eq!(Session::query().count(&db).await?, 1);
    assert_clean(&db).await
}
