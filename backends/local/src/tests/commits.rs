//! What happens around a sync.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::FutureExt;
use kinstore_core::{Datastore, Dynamic, Error, ErrorKind, Gql, Result};

use super::{Probe, key, open, value, valued};
use crate::engine::{Batch, Engine, Part, Range};

/// Starts a put, and returns once its sync is under way and held up.
async fn hold_a_sync(
    db: &Datastore,
    probe: &Probe,
    value: i64,
) -> tokio::task::JoinHandle<Result<()>> {
    probe.sync_gate.close_after(0);
    let db = db.clone();
    let put = tokio::spawn(async move { db.put(&key(1), valued(value)).await.map(drop) });
    probe.sync_gate.reached.notified().await;
    put
}

#[tokio::test]
async fn waiting_commits_share_one_sync_and_nobody_reads_one_early() {
    let (db, probe) = open("", 1 << 20).await;
    db.put(&key(1), valued(1)).await.unwrap();
    let newest = Gql::parse("SELECT * FROM A WHERE value = 2").unwrap().rows();
    let first = hold_a_sync(&db, &probe, 2).await;
    let commits = probe.commits.load(SeqCst);
    let mut others = Box::pin(futures_util::future::try_join_all(
        (2..=20).map(|id| db.put_many([(key(id), valued(0))])),
    ));
    assert!((&mut others).now_or_never().is_none());
    assert_eq!((value(&db, 1).await, newest.count(&db).await.unwrap()), (Some(1.into()), 0));

    probe.sync_gate.open();
    first.await.unwrap().unwrap();
    assert_eq!((value(&db, 1).await, newest.count(&db).await.unwrap()), (Some(2.into()), 1));
    others.await.unwrap();
    assert_eq!(probe.commits.load(SeqCst), commits + 1);
}

/// The test's runtime has one thread, so the gate opens only if the sync leaves that thread free.
#[tokio::test]
async fn other_tasks_run_during_a_lone_writers_slow_sync() {
    let (db, probe) = open("", 0).await;
    // However many quick syncs come first, the next may be slow.
    probe.sync_gate.close_after(200);
    let writer = tokio::spawn(async move {
        for value in 0..=200 {
            db.put(&key(1), valued(value)).await.unwrap();
        }
    });
    probe.sync_gate.reached.notified().await;
    assert!(!writer.is_finished());
    probe.sync_gate.open();
    writer.await.unwrap();
}

#[tokio::test]
async fn a_cancelled_commit_is_whole_and_the_queue_is_bounded() {
    let (db, probe) = open("", 1 << 20).await;
    db.put(&key(1), valued(1)).await.unwrap();
    let first = hold_a_sync(&db, &probe, 2).await;
    for id in (2..1_000).step_by(2) {
        let pair = async |tx: &kinstore_core::Transaction| {
            tx.put_many([id, id + 1].map(|id| (key(id), valued(0)))).await
        };
        assert!(tokio::task::unconstrained(db.transaction(pair)).now_or_never().is_none());
    }
    probe.sync_gate.open();
    first.await.unwrap().unwrap();
    db.put(&key(1), valued(3)).await.unwrap();
    // Those that found room in the queue are stored whole, and the rest not at all.
    assert_eq!(Dynamic::query("A").count(&db).await.unwrap(), 1 + 2 * 256);
    assert!(db.verify().await.unwrap().is_clean());
}

#[tokio::test]
async fn a_failed_sync_has_an_unknown_outcome_and_stops_writes() {
    let (db, probe) = open("", 1 << 20).await;
    db.put(&key(1), valued(1)).await.unwrap();
    probe.fails.store(true, SeqCst);
    assert_eq!(db.put(&key(1), valued(2)).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    probe.fails.store(false, SeqCst);
    assert_eq!(db.put(&key(2), valued(2)).await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!((value(&db, 1).await, value(&db, 2).await), (Some(1.into()), None));
}

#[tokio::test]
async fn one_group_conflicts_only_if_it_was_queried() {
    for (queries, expected) in [(false, 1), (true, 2)] {
        let (db, _) = open("", 1 << 20).await;
        let attempts = AtomicUsize::new(0);
        let body = async |tx: &kinstore_core::Transaction| {
            if queries {
                Dynamic::query("A").ancestor(&Dynamic::key("P", 1)).count(tx).await?;
            }
            tx.put(&key(1), valued(1)).await?;
            if attempts.fetch_add(1, SeqCst) == 0 {
                db.put(&key(2), valued(2)).await?;
            }
            Ok::<_, Error>(())
        };
        db.transaction(body).await.unwrap();
        assert_eq!(attempts.into_inner(), expected);
    }
}

#[tokio::test]
async fn an_old_snapshot_neither_reads_nor_fills_the_cache_with_the_wrong_entity() {
    let (db, _) = open("", 1 << 20).await;
    db.put_many([1, 2].map(|id| (key(id), valued(1)))).await.unwrap();
    let body = async |tx: &kinstore_core::Transaction| {
        db.put_many([1, 2].map(|id| (key(id), valued(2)))).await?;
        let reads =
            [value(&db, 1).await, value(tx, 1).await, value(tx, 2).await, value(&db, 2).await];
        Ok::<_, Error>(reads)
    };
    assert_eq!(db.transaction(body).await.unwrap(), [2, 1, 1, 2].map(|value| Some(value.into())));
}

#[tokio::test]
async fn a_missing_entry_and_a_stray_one_are_found_and_repaired() {
    let (db, probe) = open("", 0).await;
    db.put_many([1, 2].map(|id| (key(id), valued(id)))).await.unwrap();
    let mut rows = Vec::new();
    let mut keep = |key: &[u8], _: &[u8]| {
        rows.push(key.to_vec());
        Ok(true)
    };
    let after_own_rows = Range { start: &[1], ..Range::whole(Part::Entities) };
    probe.engine.snapshot().unwrap().scan(after_own_rows, &mut keep).unwrap();
    let [entity_1, _, _, entry_2] = rows.as_slice() else { panic!("{rows:?}") };
    let mut batch = Batch::default();
    batch.delete(Part::Entities, &[entity_1]);
    batch.delete(Part::Entities, &[entry_2]);
    probe.engine.commit(&batch).unwrap();
    db.put(&key(3), valued(3)).await.unwrap();

    let faults: Vec<_> = db.verify().await.unwrap().examples.iter().map(Error::to_string).collect();
    let expected = [
        "KEY('P', 1, 'A', 1): index A(value) has an entry that the entity does not",
        "KEY('P', 1, 'A', 2): index A(value) lacks an entry of this entity",
    ];
    assert_eq!(faults, expected);

    assert_eq!(db.repair().await.unwrap().faults, 2);
    assert_eq!(db.verify().await.unwrap().faults, 0);
    let by_value = Dynamic::query("A").order(Dynamic::property("value").asc()).keys_only();
    assert_eq!(by_value.fetch(&db).await.unwrap(), [key(2), key(3)]);
    assert_eq!(db.indexes().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_lone_writer_that_gets_company_keeps_its_order() {
    let (db, _) = open("", 0).await;
    for round in 0..50 {
        for _ in 0..12 {
            db.delete(key(2)).await.unwrap();
        }
        let key = key(1);
        let (first, second) =
            tokio::join!(biased; db.put(&key, valued(-1)), db.put(&key, valued(round)));
        assert!(first.is_ok() && second.is_ok());
        assert_eq!(value(&db, 1).await, Some(round.into()));
        for _ in 0..12 {
            db.delete(self::key(2)).await.unwrap();
        }
        // Cancelled at its first pause, it must not land after the next.
        drop(db.put(&key, valued(-1)).now_or_never());
        db.put(&key, valued(round)).await.unwrap();
        assert_eq!(value(&db, 1).await, Some(round.into()));
    }
}
