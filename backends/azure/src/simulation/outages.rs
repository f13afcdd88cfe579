//! One kind of trouble at a time, on the simulation's clock: hangs, throttling, slow requests and
//! rivals that never rest.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use kinstore::ErrorKind::{Conflict, Incompatible, OutcomeUnknown, Unavailable};
use kinstore::prelude::*;
use kinstore::{AnyKey, Dynamic, Error, Manifest, Result};
use tokio::time::{Instant, sleep};

use super::process::Process;
use super::service::World;
use super::{Verdict, run, simulate};
use crate::entity::HEARTBEAT_TIMEOUT;
use crate::names::{STORE, STORE_PARTITION};
use crate::service::Verb;
use crate::vacuum::TOMBSTONE_LIFE;

#[derive(Model)]
struct Group;

#[derive(Model, Clone)]
#[model(parent = Group)]
struct Row {
    number: i64,
}

#[derive(Model)]
struct User {
    #[model(unique)]
    number: i64,
}

fn manifest() -> Manifest {
    Manifest::from_yaml("").model::<Row>().model::<User>()
}

async fn start(world: &World) -> Result<Datastore> {
    world.lock().is_reliable = true;
    Process::new(world, manifest()).with_default_deadline().db().await
}

/// One of the operations 0 to 10. Those from 6 on write the number 9.
async fn operate(db: &Datastore, operation: usize) -> Result<()> {
    let sorted = Row::query().order(Row::NUMBER.desc());
    let both = async |tx: &Transaction| {
        tx.put_many([1, 2].map(|id| (Row::key(id), Row { number: 9 }))).await
    };
    match operation {
        0 => db.get(&Row::key(1)).await.map(drop),
        1 => sorted.fetch(db).await.map(drop),
        2 => sorted.stream(db).try_collect::<Vec<_>>().await.map(drop),
        3 => User::get_by_number(db, 1).await.map(drop),
        4 => db.verify().await.map(drop),
        5 => db.vacuum().await.map(drop),
        6 => db.put(&Row::key(1), Row { number: 9 }).await.map(drop),
        7 => db.insert(Row { number: 9 }).await.map(drop),
        8 => db.insert(User { number: 9 }).await.map(drop),
        9 => db.modify(&Row::key(1), |row| row.number = 9).await.map(drop),
        _ => db.transaction(both).await.map(drop),
    }
}

#[test]
fn wherever_the_service_hangs_an_operation_ends_by_its_deadline_and_tells_the_truth() {
    for operation in 0..=10 {
        let mut has_hung = true;
        for answered in 0.. {
            if !has_hung {
                break;
            }
            run(0, async |world| {
                let db = start(&world).await?;
                db.put_many([1, 2].map(|id| (Row::key(id), Row { number: id }))).await?;
                let requests = world.lock().requests;
                world.lock().trouble.hangs_after = Some(requests + answered);
                let started = Instant::now();
                let outcome = operate(&db, operation).await;
                has_hung = outcome.is_err();
                assert!(started.elapsed() <= Duration::from_secs(31), "operation {operation}");
                assert!(has_hung || answered > 0, "operation {operation} made no request");

                world.lock().trouble.hangs_after = None;
                let nines = Row::query().filter(Row::NUMBER.eq(9)).count(&db).await?
                    + User::query().count(&db).await?;
                match outcome.map_err(|error| error.kind()) {
                    Ok(()) => assert_eq!(nines > 0, operation >= 6),
                    Err(Unavailable) => assert_eq!(nines, 0),
                    Err(kind) => {
                        assert!(kind == OutcomeUnknown && operation >= 6, "{operation}: {kind:?}")
                    }
                }
                Ok(())
            });
        }
    }
}

#[test]
fn a_batch_that_the_service_cuts_short_says_which_entities_are_stored() {
    run(0, async |world| {
        let db = start(&world).await?;
        let requests = world.lock().requests;
        world.lock().trouble.hangs_after = Some(requests + 1_500);
        let error = db.insert_many((0..2_500).map(|number| Row { number })).await.err().unwrap();
        world.lock().trouble.hangs_after = None;

        assert_eq!(error.kind(), OutcomeUnknown);
        assert!(error.written().len() > 1_000 && !error.in_doubt().is_empty());
        let stored = Row::query().order(Row::NUMBER.asc()).fetch(&db).await?;
        let stored = stored.iter().map(|row| (row.number as usize, row.key().as_any().clone()));
        assert_eq!(Vec::<(usize, AnyKey)>::from_iter(stored), error.written());
        Ok(())
    });
}

#[test]
fn throttling_costs_a_large_commit_only_the_requests_that_were_refused() {
    for (seed, throttled) in [(0, 1), (1, 10), (2, 30)] {
        run(seed, async |world| {
            let db = start(&world).await?;
            world.lock().trouble.throttled = throttled;
            let rows = || (1..=100).map(|id| (Row::key(id), Row { number: id }));
            db.transaction(async |tx| tx.put_many(rows()).await).await?;
            db.insert_many((0..100).map(|number| User { number })).await?;
            assert!(world.lock().requests < 2_500, "{}", world.lock().requests);
            Ok(())
        });
    }
}

#[test]
fn throttling_without_end_is_unavailable_and_no_conflict() {
    run(0, async |world| {
        let db = start(&world).await?;
        db.put(&Row::key(1), Row { number: 1 }).await?;
        world.lock().trouble.throttled = 100;
        for operation in 6..=10 {
            let error = operate(&db, operation).await.unwrap_err();
            assert!(error.kind() == Unavailable, "{operation}: {error:?}");
        }
        Ok(())
    });
}

#[test]
fn a_slow_transaction_commits_beside_another_process_that_never_rests() {
    let own = Group::key(1).child::<Row>(1);
    // The rival writes the same entity, or only one of the same group.
    for theirs in [own.clone(), Group::key(1).child(2)] {
        run(0, async |world| {
            let db = start(&world).await?;
            let rival = start(&world).await?;
            db.put_many([&own, &theirs].map(|key| (key.clone(), Row { number: 0 }))).await?;
            world.lock().trouble.latency = Duration::from_millis(1);
            let restless = async {
                loop {
                    rival.modify(&theirs, |row| row.number += 1).await?;
                    sleep(Duration::from_millis(20)).await;
                }
            };
            let slow = db.transaction(async |tx| {
                tx.modify(&own, |row| row.number += 1_000_000).await?;
                sleep(Duration::from_millis(500)).await;
                Ok::<_, Error>(())
            });
            tokio::select! {
                biased;
                failure = restless => return failure,
                outcome = slow => outcome?,
            }
            assert_eq!(db.get(&own).await?.unwrap().number / 1_000_000, 1);
            Ok(())
        });
    }
}

/// One vacuum is held up just before it deletes a stray row. Another deletes that and the
/// tombstone, and the entity is created again with the very same row.
pub(super) async fn overlapping_vacuums(world: World) -> Verdict {
    let scenario = async {
        world.lock().is_reliable = true;
        let db = Process::new(&world, manifest()).db().await?;
        db.put(&Row::key(1), Row { number: 1 }).await?;
        let mut strays = world.lock().rows.clone();
        strays.retain(|(_, key), _| key.starts_with('x'));
        db.delete(Row::key(1)).await?;
        sleep(TOMBSTONE_LIFE - Duration::from_secs(10)).await;
        world.lock().rows.extend(strays);

        world.lock().trouble.slow_write = Some(|write| matches!(write.verb, Verb::Delete(_)));
        let meanwhile = async {
            sleep(Duration::from_secs(20)).await;
            db.vacuum().await?;
            db.put(&Row::key(1), Row { number: 1 }).await
        };
        tokio::try_join!(biased; db.vacuum(), meanwhile)?;
        Row::query().filter(Row::NUMBER.eq(1)).count(&db).await
    };
    match scenario.await {
        Ok(1) => Ok(()),
        other => Err(format!("the index found {other:?}")),
    }
}

#[test]
fn overlapping_vacuums_hide_no_entity_that_is_created_again() {
    assert_eq!(simulate(0, overlapping_vacuums).0, Ok(()));
}

#[test]
fn a_copy_of_a_store_that_is_being_written_fails_and_can_be_finished() {
    run(0, async |world| {
        let db = start(&world).await?;
        db.put_many((1..=9).map(|id| (Row::key(id), Row { number: id }))).await?;
        let elsewhere = World::new(1);
        elsewhere.lock().is_reliable = true;
        let target =
            Process::new(&elsewhere, Manifest::of_store()).connect(Default::default()).await?;
        world.lock().trouble.latency = Duration::from_millis(10);
        // Neither end of the copy can find this entity.
        let passing = async {
            sleep(Duration::from_millis(15)).await;
            db.put(&Row::key(99), Row { number: 0 }).await?;
            db.delete(Row::key(99)).await
        };
        let (copied, passed) = tokio::join!(biased; db.copy_to(&target), passing);
        passed?;
        assert_eq!(copied.unwrap_err().kind(), Conflict);
        assert_eq!(db.copy_to(&target).await?, 9);
        Ok(())
    });
}

#[test]
fn a_running_process_refuses_a_store_that_has_moved_on_and_leaves_its_catalogue_alone() {
    let later_format =
        |meta: &mut Option<_>, _: &mut _| *meta = Some(r#"{"format":3,"shards":1}"#.into());
    let later_feature =
        |_: &mut _, data: &mut Option<_>| *data = Some(r#"{"requires":["later"]}"#.into());
    let changes: [fn(&mut _, &mut _); 2] = [later_format, later_feature];
    for change in changes {
        run(0, async |world| {
            world.lock().is_reliable = true;
            let db = Process::new(&world, Manifest::of_store()).db().await?;
            let place = (STORE_PARTITION.to_owned(), STORE.to_owned());
            if let Some((root, _)) = world.lock().rows.get_mut(&place) {
                change(&mut root.cells.meta, &mut root.cells.data);
                root.etag = "later".to_owned();
            }
            let refused = db.put(&Dynamic::key("A", 1), Dynamic::new()).await.unwrap_err();
            assert!(
                refused.kind() == Incompatible && refused.to_string().contains("upgrade"),
                "{refused:?}"
            );
            sleep(Duration::from_secs(1)).await;
            assert_eq!(db.get(&Dynamic::key("A", 1)).await.unwrap_err().kind(), Incompatible);
            assert_eq!(world.lock().rows[&place].0.etag, "later");
            Ok(())
        });
    }
}

/// Transactions that keep losing reserve their entities, and every commit here adds to one total.
#[test]
fn reservations_and_the_queue_for_a_total_never_wait_for_each_other() {
    #[derive(Model)]
    #[model(aggregate(by(), sum(likes)))]
    struct Post {
        likes: i64,
    }

    for seed in 0..3 {
        run(seed, async |world| {
            world.lock().is_reliable = true;
            let mut programs = Vec::new();
            for _ in 0..3 {
                let process = Process::new(&world, Manifest::from_yaml("").model::<Post>());
                programs.push(process.with_default_deadline().db().await?);
            }
            programs[0].put_many((1..=4).map(|id| (Post::key(id), Post { likes: 0 }))).await?;
            world.lock().trouble.latency = Duration::from_millis(1);

            let like = async |task: usize| {
                let key = Post::key(task as i64 % 4 + 1);
                for _ in 0..10 {
                    let started = Instant::now();
                    programs[task % 3].modify(&key, |post| post.likes += 1).await?;
                    assert!(started.elapsed() < HEARTBEAT_TIMEOUT, "{:?}", started.elapsed());
                }
                Ok(())
            };
            try_join_all((0..24).map(like)).await?;
            assert_eq!(Post::query().sum(&programs[0], Post::LIKES).await?, 240);
            Ok(())
        });
    }
}
