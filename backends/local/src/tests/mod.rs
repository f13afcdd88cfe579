//! What only a view of the engine can show: how many rows are read, and what happens around a sync.

mod commits;
mod files;
mod reads;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use kinstore_core::{AnyKey, Datastore, Dynamic, Key, Manifest, Result, Settings, Value};
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::engine::redb::Redb;
use crate::engine::{Batch, Costs, Engine, Range, Snapshot, Visitor, unavailable};
use crate::{LocalBackend, LocalOptions};

/// An engine that counts, whose reads and syncs can be held up, and whose syncs can fail.
struct Probe {
    engine: Redb,
    reads: Arc<ReadProbe>,
    commits: AtomicUsize,
    sync_gate: Gate,
    fails: AtomicBool,
    purged: Notify,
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
    bytes: AtomicUsize,
    /// How long each get takes, at least.
    delay: Mutex<Duration>,
    gate: Gate,
    wants_purge: AtomicBool,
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

    fn tidy(&self) -> Result<bool> {
        self.engine.tidy()
    }

    fn purge(&self) -> Result<()> {
        self.purged.notify_one();
        Ok(())
    }

    fn compact(&self) -> Result<()> {
        self.engine.compact()
    }

    fn shut_down(&self) {
        self.engine.shut_down();
    }
}

impl Snapshot for ProbedSnapshot {
    fn get(&self, key: &[u8], visit: &mut Visitor<'_>) -> Result<()> {
        self.reads.rows.fetch_add(1, SeqCst);
        let delay = *self.reads.delay.lock();
        std::thread::sleep(delay);
        self.reads.gate.pass();
        self.snapshot.get(key, &mut |key, value| {
            self.reads.bytes.fetch_add(value.len(), SeqCst);
            visit(key, value)
        })
    }

    fn scan(&self, range: Range<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.snapshot.scan(range, &mut |key, value| {
            self.reads.rows.fetch_add(1, SeqCst);
            self.reads.bytes.fetch_add(value.len(), SeqCst);
            visit(key, value)
        })
    }

    fn wants_purge(&self) -> bool {
        self.reads.wants_purge.load(SeqCst)
    }
}

async fn open(yaml: &'static str, cache_bytes: usize) -> (Datastore, Arc<Probe>) {
    let options = LocalOptions { cache_bytes, ..LocalOptions::default() };
    let probe = Arc::new(Probe {
        engine: Redb::in_memory(&options).unwrap(),
        reads: Arc::default(),
        commits: 0.into(),
        sync_gate: Gate::default(),
        fails: false.into(),
        purged: Notify::new(),
    });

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
