//! What only a view of the engine can show: how many rows are read, and what happens around a sync.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use kinstore_core::{
    AnyKey, Datastore, Dynamic, Error, ErrorKind, Gql, Key, Manifest, Result, Settings, Value,
};
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::engine::redb::Redb;
use crate::engine::{Batch, Costs, Engine, Part, Range, Snapshot, Visitor, unavailable};
use crate::{LocalBackend, LocalOptions};

/// An engine that counts, whose reads and syncs can be held up, and whose syncs can fail.
struct Probe {
    engine: Redb,
    reads: Arc<ReadProbe>,
    commits: AtomicUsize,
    sync_gate: Gate,
    fails: AtomicBool,
}

/// Blocks one thread, as a slow disk would, until the test opens it.
#[derive(Default)]
struct Gate {
    /// How many more threads pass before one is blocked. The gate is open if this is `None`.
    passes_left: Mutex<Option<usize>>,
    reached: Notify,
    opened: Condvar,
}

impl Gate {
    fn close_after(&self, passes: usize) {
        *self.passes_left.lock() = Some(passes);
    }

    fn open(&self) {
        *self.passes_left.lock() = None;
        self.opened.notify_all();
    }

    fn pass(&self) {
        let mut passes_left = self.passes_left.lock();
        match *passes_left {
            None => {}
            Some(0) => {
                self.reached.notify_one();
                // The time limit only turns a deadlock into a failure.
                let wait = self.opened.wait_for(&mut passes_left, Duration::from_secs(60));
                assert!(!wait.timed_out(), "the task that opens the gate never ran");
            }
            Some(passes) => *passes_left = Some(passes - 1),
        }
    }
}

/// What all the snapshots of a [`Probe`] share.
#[derive(Default)]
struct ReadProbe {
    rows: AtomicUsize,
    /// How long each get takes, at least.
    delay: Mutex<Duration>,
    gate: Gate,
}

struct ProbedSnapshot {
    snapshot: Box<dyn Snapshot>,
    reads: Arc<ReadProbe>,
}

impl Engine for Probe {
    fn costs(&self) -> Costs {
        Costs { carried_bytes: 1_024, ..self.engine.costs() }
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        let snapshot = self.engine.snapshot()?;
        Ok(Box::new(ProbedSnapshot { snapshot, reads: self.reads.clone() }))
    }

    /// The rows are in the engine before the "sync" ends, which is the worst case for readers.
    fn commit(&self, batch: &Batch) -> Result<()> {
        self.commits.fetch_add(1, SeqCst);
        self.engine.commit(batch)?;
        self.sync_gate.pass();
        if self.fails.load(SeqCst) { Err(unavailable("no sync")) } else { Ok(()) }
    }

    fn copy_to(&self, path: &Path) -> Result<()> {
        self.engine.copy_to(path)
    }
}

impl Snapshot for ProbedSnapshot {
    fn get(&self, key: &[u8], visit: &mut Visitor<'_>) -> Result<()> {
        self.reads.rows.fetch_add(1, SeqCst);
        let delay = *self.reads.delay.lock();
        std::thread::sleep(delay);
        self.reads.gate.pass();
        self.snapshot.get(key, visit)
    }

    fn scan(&self, range: Range<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.snapshot.scan(range, &mut |key, value| {
            self.reads.rows.fetch_add(1, SeqCst);
            visit(key, value)
        })
    }
}

async fn open(yaml: &'static str, cache_bytes: usize) -> (Datastore, Arc<Probe>) {
    let probe = Arc::new(Probe {
        engine: Redb::in_memory().unwrap(),
        reads: Arc::default(),
        commits: 0.into(),
        sync_gate: Gate::default(),
        fails: false.into(),
    });
    let options = LocalOptions { cache_bytes, ..LocalOptions::default() };
    let backend = Arc::new(LocalBackend::start("probe".into(), probe.clone(), &options).unwrap());
    let db =
        Datastore::open(backend, Manifest::from_yaml(yaml), Settings::default()).await.unwrap();
    (db, probe)
}

fn key(id: i64) -> Key<Dynamic> {
    AnyKey::new("P", 1).child("A", id).into()
}

fn valued(value: i64) -> Dynamic {
    Dynamic::new().set("value", value).clone()
}

async fn value(db: &kinstore_core::Handle, id: i64) -> Option<Value> {
    db.get(&key(id)).await.unwrap().and_then(|entity| entity.get("value").cloned())
}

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
