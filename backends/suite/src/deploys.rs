//! Opens that overlap, fail or come from an earlier version, each race made to happen.

use kinstore::ErrorKind::{Duplicate, Incompatible, Invalid, Unavailable};
use kinstore::prelude::*;
use kinstore::{Dynamic, Manifest, Work};

use crate::fleet::{Fleet, only};
use crate::models::Book;
use crate::site::*;

const BY_NICK: &str = "{kind: User, properties: [{name: email}, {name: nick}]}";

#[derive(Model, Clone)]
#[model(kind = "User")]
struct Plain {
    email: String,
    nick: String,
    age: Option<i64>,
}

/// It fails to open, since the users share an email.
#[derive(Model)]
#[model(kind = "User")]
struct UniqueEmail {
    #[model(unique)]
    email: String,
    nick: String,
    age: i64,
}

#[derive(Model)]
#[model(kind = "User")]
struct Nicknamed {
    email: String,
    #[model(unique)]
    nick: String,
    age: i64,
}

fn plain(nick: impl ToString, age: Option<i64>) -> Plain {
    Plain { email: "same".into(), nick: nick.to_string(), age }
}

async fn with_users(site: &dyn Site) -> kinstore::Result<(Fleet<'_>, Datastore)> {
    let fleet = Fleet::new(site).await?;
    let db = fleet.open(only::<Plain>("")).await?;
    db.put_many((1..=3).map(|id| (Plain::key(id), plain(id, Some(id))))).await?;
    Ok((fleet, db))
}

pub async fn a_replica_never_opens_without_its_constraint(site: &dyn Site) -> Outcome {
    let (fleet, running) = with_users(site).await?;
    for work in [Work::Checking, Work::Indexing, Work::Reserving] {
        let twin = fleet.open(only::<UniqueEmail>(BY_NICK));
        let (held, twin) = fleet.open_around(only::<UniqueEmail>(BY_NICK), work, twin).await;
        assert_fails(twin, Duplicate, &["`email`"]);
        assert_fails(held, Duplicate, &["`email`"]);
    }
    running.insert(plain("late", None)).await?;
    assert_clean(&running).await
}

pub async fn a_failed_open_leaves_what_another_program_relies_on(site: &dyn Site) -> Outcome {
    let (fleet, running) = with_users(site).await?;
    // The other program opens before the failing one has proposed anything, and then again after
    // the failing one has put its index and its type in place.
    for work in [Work::Checking, Work::Reserving] {
        let other = fleet.open(only::<Nicknamed>(BY_NICK));
        let (failed, other) = fleet.open_around(only::<UniqueEmail>(BY_NICK), work, other).await;
        assert_fails(failed, Duplicate, &["`email`"]);

        let other = other?;
        let by_nick =
            Nicknamed::query().filter(Nicknamed::EMAIL.eq("same")).order(Nicknamed::NICK.asc());
        assert_eq!(by_nick.dynamic().count(&other).await?, 3);
        assert_fails(running.insert(plain(1, Some(1))).await, Duplicate, &["`nick`"]);
        assert_fails(running.insert(plain("new", None)).await, Incompatible, &["`age`"]);
        assert_clean(&other).await?;

        running.remove_unique("User", &["nick"]).await?;
        running.drop_indexes(&running.plan_indexes(&[]).await?.unused).await?;
        running.allow_rollback().await?;
        fleet.open(only::<Plain>("")).await?;
    }
    Ok(())
}

#[derive(Model)]
#[model(kind = "Pass")]
struct Expiring {
    #[model(expires)]
    until: Timestamp,
    code: i64,
}

#[derive(Model)]
#[model(kind = "Pass")]
struct Lasting {
    until: Timestamp,
    code: i64,
}

const PAST: Timestamp = Timestamp::UNIX_EPOCH;

pub async fn a_failed_open_expires_nothing(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Pass")]
    struct Coded {
        #[model(expires)]
        until: Timestamp,
        #[model(unique)]
        code: i64,
    }

    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<Lasting>("")).await?;
    running
        .insert_many([PAST, Timestamp::MAX, Timestamp::MAX].map(|until| Lasting { until, code: 1 }))
        .await?;
    let (failed, swept) =
        fleet.open_around(only::<Coded>(""), Work::Reserving, running.sweep()).await;
    assert_fails(failed, Duplicate, &["(1)"]);
    assert_eq!(
        (swept?, running.sweep().await?, Lasting::query().count(&running).await?),
        (0, 0, 3)
    );
    Ok(())
}

pub async fn an_earlier_version_sweeps_and_hides_nothing_that_a_later_one_keeps(
    site: &dyn Site,
) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<Expiring>("")).await?;
    running.put(&Expiring::key(1), Expiring { until: PAST, code: 1 }).await?;
    let db = fleet.open(only::<Lasting>("")).await?;
    db.put(&Lasting::key(2), Lasting { until: PAST, code: 2 }).await?;

    for old in [running, fleet.open(only::<Expiring>("")).await?] {
        assert_eq!(old.sweep().await?, 0);
        assert!(old.get(&Expiring::key(2)).await?.is_some());
        let taken = old.insert_at(&Expiring::key(2), Expiring { until: PAST, code: 3 }).await;
        assert_fails(taken, kinstore::ErrorKind::AlreadyExists, &[]);
    }
    assert_eq!(Lasting::query().keys_only().fetch(&db).await?, [Lasting::key(2)]);
    Ok(())
}

pub async fn a_restart_of_an_earlier_version_changes_nothing_until_a_rollback_is_allowed(
    site: &dyn Site,
) -> Outcome {
    #[derive(Model)]
    #[model(kind = "User")]
    struct First {
        age: i64,
        height: i64,
        nick: String,
    }

    /// It widens one field, narrows another, drops one and requires a new one.
    #[derive(Model)]
    #[model(kind = "User")]
    struct Second {
        age: Option<i64>,
        height: u8,
        email: String,
    }

    let first = || First { age: 1, height: 300, nick: String::new() };
    let second = || Second { age: None, height: 1, email: String::new() };
    let fleet = Fleet::new(site).await?;
    fleet.open(only::<First>("")).await?;
    let db = fleet.open(only::<Second>("")).await?;
    let restarted = fleet.open(only::<First>("")).await?;
    assert_fails(
        restarted.insert(first()).await,
        Incompatible,
        &["later version", "allow-rollback"],
    );
    db.delete(db.insert(second()).await?).await?;

    db.allow_rollback().await?;
    fleet.open(only::<First>("")).await?.insert(first()).await?;
    assert_fails(db.insert(second()).await, Incompatible, &["`age`"]);
    Ok(())
}

pub async fn a_running_program_follows_whatever_is_removed_or_finished_elsewhere(
    site: &dyn Site,
) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Page", parent = Book)]
    struct Before {
        #[model(unique)]
        number: i64,
        text: String,
    }

    #[derive(Model)]
    #[model(kind = "Page", parent = Book)]
    struct After {
        number: i64,
        #[model(indexed = false)]
        text: String,
    }

    const BY_NUMBER: &str = "{kind: Page, ancestor: yes, properties: [{name: number}]}";
    let key = |id: i64| Book::key(id).child::<After>(1);
    let page = |number, length| After { number, text: "x".repeat(length) };
    let fleet = Fleet::new(site).await?;
    let before = fleet.open(only::<Before>(BY_NUMBER)).await?;
    // Each of these programs makes one kind of write as its first call after the removals below.
    let mut running = Vec::new();
    for _ in 0..5 {
        running.push(fleet.open(only::<After>("")).await?);
    }
    running[0].put_many((1..=4).map(|id| (key(id), page(id, 1)))).await?;
    assert_fails(running[0].insert(page(9, 2_000)).await, Invalid, &["1500"]);

    let tool = fleet.open(Manifest::of_store()).await?;
    tool.remove_unique("Page", &["number"]).await?;
    tool.drop_indexes(&tool.plan_indexes(&[]).await?.unused).await?;
    tool.vacuum().await?;
    running[0].delete(key(1)).await?;
    running[1].put(&key(2), page(7, 1)).await?;
    running[2].modify(&key(3), |page| page.number = 8).await?;
    running[3].insert_many([page(9, 1), page(9, 1)]).await?;
    running[4].transaction(async |tx| tx.insert(page(9, 2_000)).await).await?;
    assert_fails(Before::get_by_number(&before, 4).await, Incompatible, &["removed"]);

    let waiting = fleet.open_with(only::<After>(BY_NUMBER), deferring_builds()).await?;
    let sorted = After::query().ancestor(&Book::key(4)).order(After::NUMBER.asc()).dynamic();
    assert_fails(sorted.count(&waiting).await, Unavailable, &["still being built"]);
    tool.build_indexes().await?;
    assert_eq!((sorted.count(&waiting).await?, Dynamic::query("Page").count(&tool).await?), (1, 6));
    assert_clean(&tool).await
}

pub async fn a_failed_open_does_not_lock_an_earlier_release_out(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Pass")]
    struct Coded {
        until: Timestamp,
        #[model(unique)]
        code: u8,
    }

    let fleet = Fleet::new(site).await?;
    let format = async || fleet.connect().await?.latest_catalogue().await.map(|it| it.format());
    let running = fleet.open(only::<Expiring>("")).await?;
    running.insert_many([1, 1].map(|code| Expiring { until: Timestamp::MAX, code })).await?;
    assert_fails(fleet.open(only::<Coded>("")).await, Duplicate, &["`code`"]);
    assert_eq!(format().await?, 1);
    fleet.open(only::<Lasting>("")).await?;
    assert_eq!(format().await?, 2);
    Ok(())
}

pub async fn the_old_model_takes_back_the_features_of_an_open_that_died(
    site: &dyn Site,
) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Pass")]
    struct Narrow {
        until: Timestamp,
        code: u8,
        note: Option<String>,
    }

    let fleet = Fleet::new(site).await?;
    let format = async || fleet.connect().await?.latest_catalogue().await.map(|it| it.format());
    let running = fleet.open(only::<Lasting>("")).await?;
    running.insert(Lasting { until: PAST, code: 1 }).await?;
    fleet.crash_during(only::<Narrow>(""), Work::Indexing).await;
    assert_eq!(format().await?, 2);
    fleet.open(only::<Lasting>("")).await?;
    assert_eq!(format().await?, 1);
    Ok(())
}

pub async fn a_restart_rewrites_nothing_that_a_later_version_stored(site: &dyn Site) -> Outcome {
    let with_rewrite = || {
        only::<Nicknamed>("").rewrite(|old: Entity<Dynamic>| {
            Ok(Nicknamed { email: String::new(), nick: old.key().to_string(), age: 0 })
        })
    };
    let fleet = Fleet::new(site).await?;
    fleet.open(with_rewrite()).await?;
    let db = fleet.open(only::<Plain>("")).await?;
    let ageless = db.insert(plain(1, None)).await?;

    assert_fails(fleet.open(with_rewrite()).await, Incompatible, &["`age`", "later version"]);
    assert_eq!(db.get(ageless.key()).await?.unwrap().age, None);
    db.insert(plain(2, None)).await?;
    Ok(())
}

pub async fn a_new_build_with_an_earlier_model_is_a_new_version(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    fleet.open(only::<Lasting>("")).await?;
    fleet.open(only::<Expiring>("")).await?;

    let mut new_build = settings();
    new_build.build_id = Some(2);
    let db = fleet.open_with(only::<Lasting>(""), new_build).await?;
    fleet.open(only::<Expiring>("")).await?;
    let kept = db.insert(Lasting { until: PAST, code: 1 }).await?;
    assert_eq!(db.sweep().await?, 0);
    assert!(db.get(kept.key()).await?.is_some());
    Ok(())
}
