//! Durable subscriptions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryStreamExt};
use kinstore::ErrorKind::{Invalid, NotFound};
use kinstore::prelude::*;
use kinstore::{Clock, Contents, Delivery, Dynamic, Error, Manifest, Result, Subscription, limits};
use kinstore_core::Settings;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::fleet::{Fleet, only};
use crate::metered::Meter;
use crate::models::*;
use crate::site::*;

/// Leases and back-offs end only when the test moves the clock of these settings.
fn stopped() -> Settings {
    let mut settings = settings();
    settings.clock = Clock::stopped_at(second(0));
    settings.poll_interval = Duration::from_millis(30);
    settings
}

async fn next<M: Contents>(subscription: &mut Subscription<M>) -> Result<Delivery<M>> {
    timeout(Duration::from_secs(120), subscription.next()).await.expect("no change came")
}

async fn assert_quiet<M: Contents>(subscription: &mut Subscription<M>) {
    let outcome = timeout(Duration::from_millis(150), subscription.next()).await;
    assert!(outcome.is_err(), "{outcome:?}");
}

/// Takes and acknowledges `count` changes, and asserts that no more come. Returns each entity's
/// changes in order, as its `value` before and after.
async fn take<M: Contents, T>(
    subscription: &mut Subscription<M>,
    count: usize,
    value: fn(&M) -> T,
) -> Result<BTreeMap<Key<M>, Vec<[Option<T>; 2]>>> {
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..count {
        let change = next(subscription).await?;
        let before_and_after = [change.before().map(value), change.after().map(value)];
        changes.entry(change.key().clone()).or_default().push(before_and_after);
        change.ack().await?;
    }
    assert_quiet(subscription).await;
    Ok(changes)
}

async fn backlog(db: &Datastore) -> Result<u64> {
    Ok(db.subscriptions().await?.iter().map(|status| status.backlog).sum())
}

pub async fn every_writer_records_each_change_in_order(site: &dyn Site) -> Outcome {
    let settings = stopped();
    let clock = settings.clock.clone();
    let fleet = Fleet::new(site).await?;
    let earlier = fleet.open_with(manifest(), settings.clone()).await?;
    let tool = fleet.open_with(Manifest::of_store(), settings.clone()).await?;
    let key = Counter::key(1);
    earlier.put(&key, Counter { value: 1 }).await?;
    let db = fleet.open_with(manifest(), settings).await?;
    let mut subscriptions =
        [db.subscribe::<Counter>("a").await?, db.subscribe::<Counter>("b").await?];

    clock.set(second(5));
    earlier.put(&key, Counter { value: 2 }).await?;
    clock.set(second(6));
    let failed = earlier.transaction::<(), Error>(async |tx| {
        tx.put(&key, Counter { value: -1 }).await?;
        tx.insert_at(&key, Counter::default()).await.map(drop)
    });
    assert!(failed.await.is_err());
    tool.put(&Dynamic::key("Counter", 1), Dynamic::new().set_unindexed("value", 3).clone()).await?;
    tool.delete_many([1, 2].map(|id| Dynamic::key("Counter", id))).await?;
    earlier.put_many([4, 5].map(|value| (key.clone(), Counter { value }))).await?;
    let foreign = earlier.namespace("tenant")?.insert(Counter { value: 9 }).await?;
    earlier.insert(priced(1)).await?;

    let status = &tool.subscriptions().await?[0];
    assert_eq!((&*status.name, status.backlog, status.oldest), ("a", 6, Some(second(5))));
    assert_eq!(tool.export().try_fold(0, async |count, _| Ok(count + 1)).await?, 3);
    assert_clean(&db).await?;
    let steps = [
        [Some(1), Some(2)],
        [Some(2), Some(3)],
        [Some(3), None],
        [None, Some(4)],
        [Some(4), Some(5)],
    ];
    let expected =
        BTreeMap::from([(key, steps.to_vec()), (foreign.key().clone(), vec![[None, Some(9)]])]);
    for subscription in &mut subscriptions {
        assert_eq!(take(subscription, 6, |counter| counter.value).await?, expected);
    }
    assert_eq!(backlog(&db).await?, 0);
    assert_fails(
        db.namespace("tenant")?.subscribe::<Counter>("a").await,
        Invalid,
        &["whole store"],
    );
    assert_fails(db.read_only().subscribe::<Counter>("a").await, Invalid, &["read-only"]);
    Ok(())
}

pub async fn a_failed_change_comes_again_and_is_set_aside(site: &dyn Site) -> Outcome {
    let settings = stopped();
    let clock = settings.clock.clone();
    let db = open_with(site, manifest(), settings).await?;
    let mut jobs =
        db.subscribe::<Counter>("jobs").await?.attempts(3).backoff(Duration::from_secs(2));
    db.put_many([1, 2].map(|value| (Counter::key(1), Counter { value }))).await?;
    let first = next(&mut jobs).await?;
    let id = first.id();
    assert_eq!(first.attempts(), 1);
    drop(first);

    // The failed change holds up only its own entity.
    db.put(&Counter::key(2), Counter { value: 7 }).await?;
    assert_eq!(
        take(&mut jobs, 1, |counter| counter.value).await?[&Counter::key(2)],
        [[None, Some(7)]]
    );
    for (attempts, time) in [(2, 2), (3, 6)] {
        clock.set(second(time - 1));
        assert_quiet(&mut jobs).await;
        clock.set(second(time));
        let again = next(&mut jobs).await?;
        assert_eq!((again.id(), again.attempts()), (id.clone(), attempts));
        again.fail("é".repeat(1_000));
    }
    clock.set(second(100_000));
    assert_quiet(&mut jobs).await;

    let set_aside = async || loop {
        match db.set_aside("Counter", "jobs").try_next().await {
            Ok(None) => sleep(Duration::from_millis(10)).await,
            found => return found.map(Option::unwrap),
        }
    };
    let aside = set_aside().await?;
    assert_eq!(
        (&aside.key, aside.attempts, aside.waiting, aside.time),
        (Counter::key(1).as_any(), 3, 1, second(0))
    );
    assert!(aside.reason.starts_with('é'));
    assert_eq!(db.subscriptions().await?[0].set_aside, 1);
    aside.retry().await?;
    let mut jobs = jobs.attempts(1);
    let retried = next(&mut jobs).await?;
    assert_eq!((retried.id(), retried.attempts()), (id, 1));
    drop(retried);
    set_aside().await?.discard().await?;
    assert_eq!(
        take(&mut jobs, 1, |counter| counter.value).await?[&Counter::key(1)],
        [[Some(1), Some(2)]]
    );
    assert_clean(&db).await
}

pub async fn a_lease_that_runs_out_goes_to_another_consumer(site: &dyn Site) -> Outcome {
    let settings = stopped();
    let clock = settings.clock.clone();
    let fleet = Fleet::new(site).await?;
    let slow_db = fleet.open_with(manifest(), settings.clone()).await?;
    let db = fleet.open_with(manifest(), settings).await?;
    let mut slow = slow_db.subscribe::<Counter>("jobs").await?;
    let mut jobs = db.subscribe::<Counter>("jobs").await?;
    db.put_many([1, 2].map(|value| (Counter::key(1), Counter { value }))).await?;
    let handle = async |db: &Datastore, change: &Delivery<Counter>| {
        db.transaction(async |tx| {
            tx.insert(priced(0)).await?;
            // Even if its failure is ignored, nothing is stored.
            change.ack_in(tx).await.ok();
            Ok::<_, Error>(())
        })
        .await
    };
    // The first change lies in its queue, and the second in a part.
    for start in [0, 100] {
        clock.set(second(start));
        let late = next(&mut slow).await?;
        clock.set(second(start + 20));
        late.renew().await?;
        clock.set(second(start + 49));
        assert_quiet(&mut jobs).await;
        clock.set(second(start + 50));
        let change = next(&mut jobs).await?;
        assert_eq!((change.id(), change.attempts()), (late.id(), 2));
        assert_fails(late.renew().await, NotFound, &["another consumer"]);
        assert_fails(handle(&slow_db, &late).await, NotFound, &["another consumer"]);
        handle(&db, &change).await?;
        assert_fails(handle(&db, &change).await, NotFound, &["has been acknowledged"]);
        late.ack().await?;
    }
    assert_eq!((Item::query().count(&db).await?, backlog(&db).await?), (2, 0));
    Ok(())
}

pub async fn cascades_and_sweeps_give_deletes(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    struct Loan {
        #[model(on_delete = cascade)]
        book: Key<Book>,
        #[model(expires)]
        until: Timestamp,
    }
    let settings = stopped();
    let clock = settings.clock.clone();
    let db = open_with(site, only::<Loan>("").model::<Book>(), settings).await?;
    db.put_many([1, 2].map(|id| (Book::key(id), Book))).await?;
    let loan = |book, until| Loan { book: Book::key(book), until: second(until) };
    db.put_many([
        (Loan::key(1), loan(1, 99)),
        (Loan::key(2), loan(2, 10)),
        (Loan::key(3), loan(2, 10)),
    ])
    .await?;
    let mut loans = db.subscribe::<Loan>("loans").await?;

    db.delete(Book::key(1)).await?;
    clock.set(second(10));
    db.put(&Loan::key(3), loan(2, 20)).await?;
    assert_eq!(db.sweep().await?, 1);
    let changes = take(&mut loans, 4, |loan| loan.until.as_second()).await?;
    let expected =
        [vec![[Some(99), None]], vec![[Some(10), None]], vec![[Some(10), None], [None, Some(20)]]];
    assert_eq!(Vec::from_iter(changes.into_values()), expected);
    Ok(())
}

pub async fn changes_of_the_largest_entities_are_delivered(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(parent = Book, on_delete = cascade)]
    struct Scan {
        #[model(indexed = false)]
        bytes: Vec<u8>,
    }
    const SIZE: usize = limits::ENTITY_BYTES - 1_550;
    let db = open_with(site, only::<Scan>("").model::<Book>(), stopped()).await?;
    let book = db.put(&Book::key(1), Book).await?.into_parts().0;
    let key = book.child::<Scan>("n".repeat(limits::NAME_BYTES));
    let mut scans = db.subscribe::<Scan>("scans").await?;
    for byte in [1, 2] {
        db.put(&key, Scan { bytes: vec![byte; SIZE] }).await?;
    }
    db.delete(&key).await?;
    let sum = |scan: &Scan| scan.bytes.iter().map(|byte| usize::from(*byte)).sum::<usize>();
    assert_eq!(
        take(&mut scans, 3, sum).await?[&key],
        [[None, Some(SIZE)], [Some(SIZE), Some(2 * SIZE)], [Some(2 * SIZE), None]]
    );
    if site.is_shared() {
        return assert_clean(&db).await;
    }

    // A cascade that is too large to record at once goes in steps.
    db.unsubscribe("Scan", "scans").await?;
    let count = limits::RECORDED_BYTES / SIZE + 1;
    db.insert_many_under(&book, (0..count).map(|_| Scan { bytes: vec![0; SIZE] })).await?;
    db.subscribe::<Scan>("scans").await?;
    assert_fails(
        db.transaction(async |tx| tx.delete(&book).await).await,
        Invalid,
        &["subscription", "split"],
    );
    db.delete(&book).await?;
    assert_eq!(backlog(&db).await?, count as u64);
    Ok(())
}

pub async fn a_backlog_goes_through_migrations(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Fee")]
    struct InEuros {
        amount: i64,
    }
    #[derive(Model)]
    #[model(kind = "Fee")]
    struct InCents {
        amount: i64,
    }
    let settings = stopped();
    let fleet = Fleet::new(site).await?;
    let old = fleet.open_with(only::<InEuros>(""), settings.clone()).await?;
    let mut old_fees = old.subscribe::<InEuros>("fees").await?.attempts(1);
    old.put(&InEuros::key(1), InEuros { amount: 3 }).await?;
    let to_cents = |old: Entity<InEuros>| Ok(InCents { amount: old.amount * 100 });
    let db = fleet.open_with(only::<InCents>("").migrate("cents", to_cents), settings).await?;
    let mut fees = db.subscribe::<InCents>("fees").await?;
    let changes = take(&mut fees, 2, |fee| fee.amount).await?;
    assert_eq!(changes[&InCents::key(1)], [[None, Some(300)], [Some(300), Some(300)]]);

    // The old version never takes cents for euros.
    db.put(&InCents::key(2), InCents { amount: 5 }).await?;
    while db.subscriptions().await?[0].set_aside == 0 {
        assert_quiet(&mut old_fees).await;
    }
    assert!(db.set_aside("Fee", "fees").try_next().await?.unwrap().reason.contains("migration"));
    Ok(())
}

pub async fn consumers_share_the_work_and_count_each_change_once(site: &dyn Site) -> Outcome {
    const ENTITIES: i64 = 6;
    let writes = (100 / site.slowness() as i64).max(4);
    let fleet = Fleet::new(site).await?;
    let programs = [
        fleet.open_with(manifest(), stopped()).await?,
        fleet.open_with(manifest(), stopped()).await?,
    ];
    let db = &programs[0];
    db.subscribe::<Counter>("jobs").await?;
    let write = async |id| {
        for value in 1..=writes {
            db.put(&Counter::key(id), Counter { value }).await?;
        }
        Ok::<_, Error>(())
    };
    // Each entity's item has the value of its last change that was handled.
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    let consume = async |db: &Datastore| -> Result<()> {
        let mut jobs = db.subscribe::<Counter>("jobs").await?.backoff(Duration::ZERO).attempts(100);
        loop {
            let change = jobs.next().await?;
            // One change in eight is dropped unacknowledged, and has to come again.
            if random.lock().u8(..8) == 0 {
                continue;
            }
            let value = change.after().unwrap().value;
            let item = Item::key(id(change.key()));
            let handle = async |tx: &Transaction| {
                change.ack_in(tx).await?;
                let last = tx.get(&item).await?.map_or(0, |item| item.price);
                tx.put(&item, priced(value)).await?;
                Ok::<_, Error>(last)
            };
            assert_eq!(db.transaction(handle).await?, value - 1);
        }
    };
    let all_done = async {
        try_join_all((1..=ENTITIES).map(write)).await?;
        while backlog(db).await? > 0 {
            sleep(Duration::from_millis(20)).await;
        }
        Ok::<_, Error>(())
    };
    tokio::select! {
        outcome = all_done => outcome?,
        failure = try_join_all(programs.iter().chain(&programs).map(consume)) => drop(failure?),
    }
    assert_eq!(Item::query().filter(Item::PRICE.eq(writes)).count(db).await?, ENTITIES as u64);
    assert_clean(db).await
}

pub async fn a_dropped_subscription_leaves_nothing(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let db = fleet.open_with(Manifest::of_store(), stopped()).await?;
    let tool = fleet.open(Manifest::of_store()).await?;
    let mut jobs = db.subscribe_dynamic("Job", "jobs").await?;
    assert_eq!(tool.prune_kinds(&[]).await?, 0);
    assert_fails(tool.prune_kinds(&["Job"]).await, Invalid, &["subscription"]);
    let key = Dynamic::key("Job", 1);
    db.put_many([(key.clone(), Dynamic::new()), (key.clone(), Dynamic::new())]).await?;
    let change = next(&mut jobs).await?;

    assert_fails(tool.unsubscribe("Job", "job").await, NotFound, &["did you mean `jobs`"]);
    tool.unsubscribe("Job", "jobs").await?;
    db.delete(&key).await?;
    change.ack().await?;
    assert_fails(next(&mut jobs).await, NotFound, &["dropped"]);
    assert_eq!(tool.subscriptions().await?, []);

    let backend = fleet.connect().await?;
    backend.vacuum().await?;
    let view = backend.view().await?;
    assert_eq!(view.catalogue().format(), 1);
    for kind in ["__queue__", "__change__"] {
        let catalogue = view.catalogue();
        let keys = catalogue.keys_of(kind).unwrap();
        let rows = view.scan(kinstore_core::backend::Scan::first(keys, &[])).await?;
        assert!(rows.is_empty(), "a row of {kind} is left");
    }
    assert_quiet(&mut db.subscribe_dynamic("Job", "jobs").await?).await;
    Ok(())
}

pub async fn no_change_is_set_aside_before_it_is_delivered(site: &dyn Site) -> Outcome {
    let settings = stopped();
    let clock = settings.clock.clone();
    let fleet = Fleet::new(site).await?;
    let dying = fleet.open_with(manifest(), settings.clone()).await?;
    let db = fleet.open_with(manifest(), settings).await?;
    let mut dying_jobs = dying.subscribe::<Counter>("jobs").await?.attempts(1);
    let mut jobs = db.subscribe::<Counter>("jobs").await?.attempts(1);
    db.put(&Counter::key(1), Counter::default()).await?;

    // The store cannot tell this from a claim that was never handed out.
    let _lost = next(&mut dying_jobs).await?;
    clock.set(second(30));
    let again = next(&mut jobs).await?;
    assert_eq!(again.attempts(), 2);
    clock.set(second(60));
    while db.subscriptions().await?[0].set_aside == 0 {
        assert_quiet(&mut jobs).await;
    }
    Ok(())
}

pub async fn a_consumer_outlives_the_runtime_of_another(site: &dyn Site) -> Outcome {
    let db = open_with(site, manifest(), stopped()).await?;
    let mut jobs = db.subscribe::<Counter>("jobs").await?;
    let mut elsewhere = jobs.clone();
    let wait_once = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { assert!(elsewhere.next().now_or_never().is_none()) });
        elsewhere
    };
    let mut moved = std::thread::spawn(wait_once).join().unwrap();
    for subscription in [&mut jobs, &mut moved] {
        let written = db.insert(Counter::default()).await?;
        let change = next(subscription).await?;
        assert_eq!(change.key(), written.key());
        change.ack().await?;
    }
    Ok(())
}

pub async fn closing_gives_back_a_claim_that_is_under_way(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let meter = Arc::<Meter>::default();
    let db = fleet.open_with(manifest(), stopped()).await?;
    let closing =
        Datastore::open(meter.around(fleet.connect().await?), manifest(), stopped()).await?;
    let mut jobs = db.subscribe::<Counter>("jobs").await?;
    let mut closing_jobs = closing.subscribe::<Counter>("jobs").await?;
    db.put(&Counter::key(1), Counter::default()).await?;

    meter.answers_late.store(true, SeqCst);
    meter.stays_open.store(true, SeqCst);
    meter.take_most_mutations();
    let mut waiting = Box::pin(closing_jobs.next());
    assert!((&mut waiting).now_or_never().is_none());
    while meter.take_most_mutations() == 0 {
        sleep(Duration::from_millis(1)).await;
    }
    closing.close().await?;
    assert_eq!(next(&mut jobs).await?.attempts(), 1);
    Ok(())
}

pub async fn an_entity_that_moves_gives_changes_with_their_own_ids(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Shelf")]
    struct Loose;
    #[derive(Model)]
    #[model(parent = Book)]
    struct Shelf;
    let old = open_with(site, only::<Loose>(""), stopped()).await?;
    old.subscribe_dynamic("Label", "labels").await?;
    old.put(&Loose::key(1), Loose).await?;
    let label = Key::<Dynamic>::from(Loose::key(1).as_any().child("Label", 1));
    old.put(&label, Dynamic::new()).await?;
    drop(old);

    let shelve = |_: Entity<Loose>| Ok((Book::key(1).child::<Shelf>(1), Shelf));
    let manifest = only::<Shelf>("").model::<Book>().rewrite(shelve);
    let db = open_with(site, manifest, stopped()).await?;
    let mut labels = db.subscribe_dynamic("Label", "labels").await?;
    let mut ids = BTreeSet::new();
    for _ in 0..3 {
        let change = next(&mut labels).await?;
        ids.insert(change.id());
        change.ack().await?;
    }
    assert_eq!(ids.len(), 3);
    Ok(())
}
