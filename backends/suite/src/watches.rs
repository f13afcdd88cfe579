//! Live queries.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use futures_util::stream::{BoxStream, StreamExt};
use kinstore::ErrorKind::{Closed, Invalid, MissingIndex};
use kinstore::prelude::*;
use kinstore::{Clock, Manifest, Result};
use kinstore_core::Settings;
use tokio::time::timeout;

use crate::fleet::{Fleet, only};
use crate::metered::Meter;
use crate::models::*;
use crate::site::*;

type Live<T> = BoxStream<'static, Result<T>>;

fn polling() -> Settings {
    let mut settings = settings();
    settings.poll_interval = Duration::from_millis(30);
    settings
}

async fn next<T>(live: &mut Live<T>) -> Result<T> {
    timeout(Duration::from_secs(120), live.next())
        .await
        .expect("no update came")
        .expect("the watch ended")
}

/// Asserts that no update comes within several polls.
async fn assert_quiet<T>(live: &mut Live<T>) {
    assert!(timeout(Duration::from_millis(150), live.next()).await.is_err(), "an update came");
}

pub async fn a_watch_follows_another_programs_writes(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let db = fleet.open_with(manifest(), polling()).await?;
    let other = fleet.open(manifest()).await?;
    let mut cheapest = Item::query().order(Item::PRICE.asc()).limit(2).watch(&db);
    assert_eq!(next(&mut cheapest).await?, []);
    other.put(&Item::key(1), priced(5)).await?;
    assert_eq!(ids(&next(&mut cheapest).await?), [1]);
    other
        .transaction(async |tx| {
            tx.put_many([(Item::key(2), priced(1)), (Item::key(3), priced(9))]).await
        })
        .await?;
    assert_eq!(ids(&next(&mut cheapest).await?), [2, 1]);

    other.put(&Item::key(4), priced(7)).await?;
    other.namespace("tenant")?.insert(priced(0)).await?;
    assert_quiet(&mut cheapest).await;

    // A consumer that has been away is given the latest state, and not those that it missed.
    for id in [1, 2] {
        other.delete(Item::key(id)).await?;
    }
    assert_eq!(ids(&next(&mut cheapest).await?), [4, 3]);

    let unindexed = Item::query().dynamic().order(Item::WEIGHT.asc()).order(Item::RATING.desc());
    let mut refused = unindexed.watch(&db);
    assert_fails(next(&mut refused).await, MissingIndex, &["weight"]);
    assert!(refused.next().await.is_none());
    assert_fails(
        db.transaction(async |tx| next(&mut Item::query().watch(tx)).await).await,
        Invalid,
        &["transaction"],
    );

    db.close().await?;
    assert!(matches!(next(&mut cheapest).await, Err(error) if error.kind() == Closed));
    Ok(())
}

pub async fn a_count_a_key_and_a_projection_are_watched(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(aggregate(by(tag), sum(likes)))]
    struct Post {
        tag: String,
        likes: i64,
    }
    let post = |tag: &str, likes| Post { tag: tag.into(), likes };
    let db = open_with(site, only::<Post>(""), polling()).await?.namespace("tenant")?;
    let key = db.key::<Post>(1);
    let mut count = Post::query().filter(Post::TAG.eq("a")).watch_count(&db);
    let mut groups = Post::query().count_by(Post::TAG).watch(&db);
    let mut tags = Post::query().project(Post::TAG).watch(&db);
    let mut entity = db.watch(&key);
    assert_eq!(next(&mut count).await?, 0);
    assert!(next(&mut entity).await?.is_none());

    db.put(&key, post("a", 0)).await?;
    assert_eq!(next(&mut count).await?, 1);
    assert_eq!(next(&mut groups).await?, [("a".to_owned(), 1)]);
    assert_eq!(next(&mut tags).await?, [(key.clone(), "a".to_owned())]);
    assert_eq!(next(&mut entity).await?.unwrap().likes, 0);

    db.put(&key, post("a", 1)).await?;
    assert_eq!(next(&mut entity).await?.unwrap().likes, 1);
    tokio::join!(assert_quiet(&mut count), assert_quiet(&mut groups), assert_quiet(&mut tags));

    db.delete(&key).await?;
    assert_eq!(next(&mut count).await?, 0);
    assert_eq!(next(&mut groups).await?, []);
    assert!(next(&mut entity).await?.is_none());
    Ok(())
}

pub async fn a_watch_notices_expiry(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    struct Session {
        #[model(expires)]
        until: Timestamp,
    }
    let mut settings = settings();
    settings.clock = Clock::stopped_at(second(0));
    settings.poll_interval = Duration::MAX;
    let clock = settings.clock.clone();
    let db = open_with(site, only::<Session>(""), settings).await?;
    db.put_many((1..=3).map(|id| (Session::key(id), Session { until: second(id * 10) }))).await?;

    // The entity that expires first is not among these results.
    let mut skipping = Session::query().offset(1).watch(&db);
    let mut count = Session::query().watch_count(&db);
    assert_eq!(ids(&next(&mut skipping).await?), [2, 3]);
    assert_eq!(next(&mut count).await?, 3);
    assert_quiet(&mut count).await;
    clock.set(second(10));
    assert_eq!(ids(&next(&mut skipping).await?), [3]);
    assert_eq!(next(&mut count).await?, 2);
    Ok(())
}

pub async fn equal_watches_share_their_work(site: &dyn Site) -> Outcome {
    let meter = Arc::<Meter>::default();
    let mut settings = settings();
    settings.poll_interval = Duration::MAX;
    let db = Datastore::open(
        meter.around(site.connect().await?),
        Manifest::from_yaml("").model::<Counter>(),
        settings,
    )
    .await?;
    let of_book = |id| Counter::query().ancestor(&Book::key(id));
    db.put(&Book::key(2).child(1), Counter::default()).await?;
    let mut watches = Vec::from_iter((0..50).map(|_| of_book(1).watch(&db)));
    let mut closures = [true, false].map(|is_kept| of_book(2).retain(move |_| is_kept).watch(&db));
    let retained = try_join_all(closures.iter_mut().map(next)).await?;
    assert_eq!(Vec::from_iter(retained.iter().map(Vec::len)), [1, 0]);
    try_join_all(watches.iter_mut().map(next)).await?;

    // One watcher begins a run, and is never polled again.
    db.put(&Book::key(1).child(1), Counter::default()).await?;
    meter.take_rows();
    let mut stalled = watches.pop().unwrap();
    stalled.next().now_or_never();
    for results in try_join_all(watches.iter_mut().map(next)).await? {
        assert_eq!(ids(&results), [1]);
    }
    let rows = meter.take_rows();
    assert!((1..5).contains(&rows), "{rows} rows were read");
    Ok(())
}

pub async fn a_watch_under_churn_rests_on_the_last_state(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let db = fleet.open_with(manifest(), polling()).await?;
    let other = fleet.open(manifest()).await?;
    let last = 300 / site.slowness() as i64;
    let key = Book::key(1).child::<Counter>(1);
    let write = async {
        for value in 1..=last {
            other.put(&key, Counter { value }).await?;
            // A watch that starts after a write shows it at once.
            if value % 10 == 0 {
                assert_eq!(next(&mut db.watch(&key)).await?.unwrap().value, value);
            }
        }
        Ok::<_, kinstore::Error>(())
    };
    let watch = async || {
        let mut live = db.watch(&key);
        let mut seen = -1;
        while seen < last {
            let value = next(&mut live).await?.map_or(0, |counter| counter.value);
            assert!(value > seen, "{value} came after {seen}");
            seen = value;
        }
        Ok(())
    };
    tokio::try_join!(write, watch(), watch())?;
    Ok(())
}
