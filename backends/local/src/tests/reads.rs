//! How many rows and bytes a read takes from the engine, and on which thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::TryStreamExt;
use kinstore_core::backend::BATCH_BYTES;
use kinstore_core::{Datastore, Dynamic, Error, Gql, Handle, Manifest, Settings, Transaction};

use super::{Probe, key, open, value, valued};
use crate::{LocalBackend, LocalOptions, upkeep};

#[tokio::test]
async fn a_query_reads_no_more_of_a_larger_store() {
    const QUERIES: [&str; 9] = [
        "SELECT * FROM A",
        "SELECT * FROM A ORDER BY value DESC",
        "SELECT * FROM A WHERE value > 500",
        "SELECT * FROM A ORDER BY common DESC",
        "SELECT * FROM A WHERE common = TRUE AND rare = TRUE",
        "SELECT * FROM A WHERE rare = TRUE AND common = TRUE",
        "SELECT * FROM A WHERE common != FALSE OR rare = TRUE",
        "SELECT DISTINCT common FROM A",
        "SELECT * FROM A WHERE ANCESTOR IS KEY('P', 1) ORDER BY value DESC",
    ];
    let yaml = "indexes: [{kind: A, ancestor: yes, properties: [{name: value, direction: desc}]}]";
    let mut reads = Vec::new();
    for size in [1_000, 100_000] {
        let (db, probe) = open(yaml, 0).await;
        let entity =
            |id: i64| valued(id).set("common", true).set("rare", id % (size / 10) == 0).clone();
        db.put_many((1..=size).map(|id| (key(id), entity(id)))).await.unwrap();
        for gql in QUERIES {
            probe.reads.rows.store(0, SeqCst);
            let rows = Gql::parse(gql).unwrap().rows().limit(10).fetch(&db).await.unwrap();
            assert_eq!(rows.len(), if gql.contains("DISTINCT") { 1 } else { 10 }, "{gql}");
            reads.push(probe.reads.rows.load(SeqCst));
        }
    }
    let (small, large) = reads.split_at(QUERIES.len());
    for ((gql, small), large) in QUERIES.iter().zip(small).zip(large) {
        assert!(
            (1..=*small).contains(large) && *large <= 80,
            "{gql}: {small} rows, and then {large}"
        );
    }
}

/// Reads entities 1 to 100 in one batch, and opens the gate from another task of the same thread.
async fn get_many_through_the_gate(db: Datastore, probe: &Probe) {
    let keys: Vec<_> = (1..=100).map(key).collect();
    let reader = tokio::spawn(async move { db.get_many(&keys).await });
    probe.reads.gate.reached.notified().await;
    assert!(!reader.is_finished());
    probe.reads.gate.open();

    let entities = reader.await.unwrap().unwrap();
    assert_eq!(entities.len(), 100);
    for (id, entity) in (1_i64..).zip(entities) {
        assert_eq!(entity.unwrap().get("value"), Some(&id.into()));
    }
}

#[tokio::test]
async fn other_tasks_run_during_a_long_batch_of_quick_reads() {
    let (db, probe) = open("", 0).await;
    db.put_many((1..=100).map(|id| (key(id), valued(id)))).await.unwrap();
    // No one read is slow, but fifty are far more than a time slice.
    *probe.reads.delay.lock() = Duration::from_micros(100);
    probe.reads.gate.close_after(50);
    get_many_through_the_gate(db, &probe).await;
}

#[tokio::test]
async fn after_a_slow_read_other_tasks_run_during_a_whole_batch() {
    let (db, probe) = open("", 0).await;
    db.put_many((1..=100).map(|id| (key(id), valued(id)))).await.unwrap();
    *probe.reads.delay.lock() = Duration::from_millis(5);
    value(&db, 1).await;
    *probe.reads.delay.lock() = Duration::ZERO;
    probe.reads.gate.close_after(0);
    get_many_through_the_gate(db, &probe).await;
}

#[tokio::test]
async fn a_stream_holds_few_bytes_when_large_entities_follow_small_ones() {
    const LARGE: usize = 200_000;
    let (db, probe) = open("", 0).await;
    let entity = |id: i64| {
        let size = if id <= 1_100 { 0 } else { LARGE };
        valued(id).set("even", id % 2 == 0).set_unindexed("body", vec![0_u8; size]).clone()
    };
    db.put_many((1..=1_200).map(|id| (key(id), entity(id)))).await.unwrap();
    let queries = [
        "SELECT * FROM A",
        "SELECT * FROM A ORDER BY value",
        "SELECT * FROM A WHERE even IN (TRUE, FALSE)",
        "SELECT * WHERE ANCESTOR IS KEY('P', 1) AND __key__ != KEY('P', 1)",
    ];
    for gql in queries {
        probe.reads.bytes.store(0, SeqCst);
        let mut stream = Gql::parse(gql).unwrap().rows().stream(&db);
        let mut count = 0_usize;
        while stream.try_next().await.unwrap().is_some() {
            count += 1;
            let given = count.saturating_sub(1_100) * LARGE;
            let held = probe.reads.bytes.load(SeqCst).saturating_sub(given);
            assert!(held <= 4 * BATCH_BYTES, "{gql}: {held} bytes at result {count}");
        }
        assert_eq!(count, 1_200, "{gql}");
    }
}

/// Counts the entities of value 1 that have ids in this range.
async fn count_between(db: &Handle, low: i64, high: i64) -> u64 {
    let gql =
        Gql::parse("SELECT __key__ FROM A WHERE value = 1 AND __key__ >= :1 AND __key__ < :2");
    gql.unwrap().bind(1, key(low)).bind(2, key(high)).rows().count(db).await.unwrap()
}

#[tokio::test]
async fn a_long_count_reads_only_its_edges_and_what_has_been_written() {
    let (db, probe) = open("", 4 << 20).await;
    db.put_many((1..=15_000).map(|id| (key(id), valued(1)))).await.unwrap();
    assert_eq!(count_between(&db, 1, 15_001).await, 15_000);
    for id in [4_000, 8_000, 12_000] {
        db.delete(key(id)).await.unwrap();
        probe.reads.rows.store(0, SeqCst);
        assert_eq!(count_between(&db, 500, 14_500).await, 14_000 - id as u64 / 4_000);
        let rows = probe.reads.rows.load(SeqCst);
        assert!(rows <= 3_000, "{rows}");
    }
}

#[tokio::test]
async fn counts_and_offsets_stay_exact_under_churn() {
    const ENTITIES: i64 = 9_000;
    let (db, _) = open("", 4 << 20).await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut model = BTreeMap::from_iter((1..=ENTITIES).map(|id| (id, (id % 10).min(1))));
    db.put_many(model.iter().map(|(id, value)| (key(*id), valued(*value)))).await.unwrap();
    for _ in 0..150 {
        let id = random.i64(1..=ENTITIES);
        if random.u8(..3) > 0 {
            let value = random.i64(0..=1);
            model.insert(id, value);
            db.put(&key(id), valued(value)).await.unwrap();
        } else {
            model.remove(&id);
            db.delete(key(id)).await.unwrap();
        }
        let low = random.i64(1..ENTITIES / 2);
        let high = random.i64(low..=ENTITIES + 1);
        let expected = model.range(low..high).filter(|(_, value)| **value == 1).count();
        assert_eq!(count_between(&db, low, high).await, expected as u64);

        let offset = random.usize(..model.len());
        let found = Dynamic::query("A").keys_only().offset(offset).first(&db).await.unwrap();
        assert_eq!(found, model.keys().nth(offset).map(|id| key(*id)));
    }
}

#[tokio::test]
async fn an_old_snapshot_neither_uses_nor_leaves_a_wrong_count() {
    let (db, _) = open("", 4 << 20).await;
    db.put_many((1..=5_000).map(|id| (key(id), valued(id)))).await.unwrap();
    let all = || Dynamic::query("A").ancestor(&Dynamic::key("P", 1));
    let body = async |tx: &Transaction| {
        db.delete(key(1_500)).await?;
        let mut counts = Vec::new();
        for handle in [&**tx, &*db, &**tx, &*db] {
            counts.push(all().count(handle).await?);
        }
        Ok::<_, Error>(counts)
    };
    assert_eq!(db.transaction(body).await.unwrap(), [5_000, 4_999, 5_000, 4_999]);
}

/// The same rows, behind an empty cache.
async fn reopen(db: Datastore, probe: &Arc<Probe>) -> (Datastore, Arc<LocalBackend>) {
    db.close().await.unwrap();
    let backend = LocalBackend::start("probe".into(), probe.clone(), &LocalOptions::default());
    let backend = Arc::new(backend.unwrap());
    let db = Datastore::open(backend.clone(), Manifest::from_yaml(""), Settings::default()).await;
    (db.unwrap(), backend)
}

#[tokio::test]
async fn a_warmed_cache_serves_every_get_and_nothing_stale() {
    let (db, probe) = open("", 0).await;
    db.put_many((1..=600).map(|id| (key(id), valued(id)))).await.unwrap();
    let (db, backend) = reopen(db, &probe).await;

    // An entity is deleted between the scan that reads it and its way into the cache.
    let old = backend.shared.state().unwrap();
    db.delete(key(1)).await.unwrap();
    old.offer_to_cache(old.catalogue.keys_of("A").unwrap(), &[]).unwrap();
    assert_eq!(value(&db, 1).await, None);

    upkeep::warm(&backend.shared).unwrap();
    probe.reads.rows.store(0, SeqCst);
    for id in 2..=600 {
        assert_eq!(value(&db, id).await, Some(id.into()));
    }
    assert_eq!(probe.reads.rows.load(SeqCst), 0);
}

#[tokio::test]
async fn a_query_that_meets_many_deleted_rows_starts_a_purge() {
    let (db, probe) = open("", 1 << 20).await;
    db.put(&key(1), valued(1)).await.unwrap();
    probe.reads.wants_purge.store(true, SeqCst);
    Dynamic::query("A").first(&db).await.unwrap();
    // The time limit only turns a hang into a failure.
    tokio::time::timeout(Duration::from_secs(60), probe.purged.notified()).await.unwrap();
}
