//! A table in memory, and an unreliable way to reach it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use kinstore_core::{Error, ErrorKind, Result};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::history::{History, is_marked};
use crate::names::{PROGRESS, is_entity};
use crate::service::{Cells, Page, Reply, Row, Service, Span, Verb, Write};

#[derive(Clone)]
pub(super) struct World(Arc<Mutex<Table>>);

pub(super) struct Table {
    pub(super) seed: u64,
    pub(super) random: fastrand::Rng,
    /// By partition and key, with when each was written.
    pub(super) rows: BTreeMap<(String, String), (Row, Instant)>,
    pub(super) history: History,
    pub(super) is_reliable: bool,
    /// What befalls the requests of a reliable table all the same.
    pub(super) trouble: Trouble,
    pub(super) requests: usize,
    /// How many of those were gets, and how many began a scan of the whole table.
    pub(super) gets: usize,
    pub(super) table_scans: usize,
    /// How often a vacuum has found the checkpoint of another.
    pub(super) resumed_vacuums: usize,
    /// The partition and the time of every batch that was applied.
    pub(super) trace: Vec<(String, Duration)>,
    /// How often a write over a marked row was refused because the mark had just been resolved.
    pub(super) races_to_resolve: usize,
    /// Every ETag that a marked row has had.
    marked: BTreeSet<String>,
    started: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Trouble {
    /// How long each request takes.
    pub(super) latency: Duration,
    /// Of a hundred batches, how many are answered as busy and not applied.
    pub(super) throttled: u64,
    /// No request is answered once this many have been made.
    pub(super) hangs_after: Option<usize>,
    /// The next batch with such a write takes a minute to arrive.
    pub(super) slow_write: Option<fn(&Write) -> bool>,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let table = Table {
            seed,
            random,
            rows: BTreeMap::new(),
            history: History::default(),
            is_reliable: false,
            trouble: Trouble::default(),
            requests: 0,
            gets: 0,
            table_scans: 0,
            resumed_vacuums: 0,
            trace: Vec::new(),
            races_to_resolve: 0,
            marked: BTreeSet::new(),
            started: None,
        };
        Self(Arc::new(table.into()))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock()
    }

    /// A number below `end`.
    pub(super) fn pick(&self, end: u64) -> u64 {
        self.lock().random.u64(..end)
    }

    /// Waits for up to this many milliseconds.
    pub(super) async fn dawdle(&self, most: u64) {
        sleep(Duration::from_millis(self.pick(most))).await;
    }

    /// Mostly quick, and now and then slower than a commit may go without a heartbeat.
    async fn travel(&self) {
        let is_reliable = self.lock().is_reliable;
        let most = match self.pick(1_000) {
            _ if is_reliable => return,
            0 => 8_000,
            1..50 => 400,
            _ => 6,
        };
        self.dawdle(most).await;
    }
}

impl Table {
    fn read(&self, (row, written): &(Row, Instant)) -> Row {
        Row { age: written.elapsed(), ..row.clone() }
    }

    fn apply(&mut self, partition: &str, writes: &[Write]) -> Reply {
        let keys: BTreeSet<_> = writes.iter().map(|write| &write.key).collect();
        assert!(
            (1..=100).contains(&writes.len()) && keys.len() == writes.len(),
            "Azure refuses this batch"
        );
        assert!(!writes.iter().any(Write::is_too_large), "Azurite refuses this batch");
        let place = |write: &Write| (partition.to_owned(), write.key.clone());
        for write in writes {
            let etag = self.rows.get(&place(write)).map(|(row, _)| &row.etag);
            let holds = match &write.verb {
                Verb::Insert => etag.is_none(),
                Verb::Upsert => true,
                Verb::Merge(None) | Verb::Delete(None) => etag.is_some(),
                Verb::Replace(wanted) | Verb::Merge(Some(wanted)) | Verb::Delete(Some(wanted)) => {
                    etag == Some(wanted)
                }
            };
            if !holds {
                if let Verb::Replace(wanted) = &write.verb
                    && self.marked.contains(wanted)
                {
                    self.races_to_resolve += 1;
                }
                return if etag.is_none() { Reply::RowMissing } else { Reply::Refused };
            }
        }
        let time = self.started.get_or_insert_with(Instant::now).elapsed();
        self.trace.push((partition.to_owned(), time));
        let etag = self.trace.len().to_string();
        let mut etags = Vec::new();
        for write in writes {
            self.write_row(partition, write, &etag);
            let is_delete = matches!(write.verb, Verb::Delete(_));
            etags.push(if is_delete { None } else { Some(etag.clone()) });
        }
        Reply::Applied(etags)
    }

    /// Makes a write whose precondition holds.
    fn write_row(&mut self, partition: &str, write: &Write, etag: &str) {
        let place = (partition.to_owned(), write.key.clone());
        let old = self.rows.remove(&place).map(|(row, _)| row.cells);
        let Cells { meta, name, data, tail, mark } = write.cells.clone();
        let cells = match (&write.verb, old) {
            (Verb::Delete(_), _) => None,
            (Verb::Merge(_), Some(old)) => Some(Cells {
                meta: meta.or(old.meta),
                name: name.or(old.name),
                data: data.or(old.data),
                tail: tail.or(old.tail),
                mark: mark.or(old.mark),
            }),
            _ => Some(Cells { meta, name, data, tail, mark }),
        };
        if is_entity(&write.key) {
            self.history.note(&write.key, cells.as_ref());
            if cells.as_ref().is_some_and(is_marked) {
                self.marked.insert(etag.to_owned());
            }
        }
        if let Some(cells) = cells {
            let row = Row {
                partition: partition.to_owned(),
                key: write.key.clone(),
                etag: etag.to_owned(),
                age: Duration::ZERO,
                cells,
            };
            self.rows.insert(place, (row, Instant::now()));
        }
    }
}

/// One process's way to the table.
pub(super) struct Connection {
    pub(super) world: World,
    pub(super) has_crashed: Arc<AtomicBool>,
}

impl Connection {
    /// A request that has been sent arrives even if its process crashes.
    async fn request<T: Send + 'static>(
        &self,
        serve: impl FnOnce(&mut Table) -> T + Send + 'static,
    ) -> T {
        let (is_hung, latency) = {
            let mut table = self.world.lock();
            table.requests += 1;
            let is_hung = table.trouble.hangs_after.is_some_and(|most| table.requests > most);
            (is_hung, table.trouble.latency)
        };
        if is_hung || self.has_crashed.load(Relaxed) {
            std::future::pending::<()>().await;
        }
        if !latency.is_zero() {
            sleep(latency).await;
        }
        let world = self.world.clone();
        let served = tokio::spawn(async move {
            world.travel().await;
            serve(&mut world.lock())
        });
        let reply = served.await.unwrap();
        self.world.travel().await;
        reply
    }
}

#[async_trait]
impl Service for Connection {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Row>> {
        let place = (partition.to_owned(), key.to_owned());
        let row =
            self.request(move |table| table.rows.get(&place).map(|row| table.read(row))).await;
        let mut table = self.world.lock();
        table.gets += 1;
        table.resumed_vacuums += usize::from(key == PROGRESS && row.is_some());
        Ok(row)
    }

    async fn page(
        &self,
        span: Option<&Span>,
        limit: usize,
        resume: Option<String>,
    ) -> Result<Page> {
        self.world.lock().table_scans += usize::from(span.is_none() && resume.is_none());
        let place = |partition: &str, key: &str| (partition.to_owned(), key.to_owned());
        let mut range = match span {
            Some(Span { partition, keys }) => {
                place(partition, &keys.start)..place(partition, &keys.end)
            }
            None => place("", "")..place("~", ""),
        };
        if let Some((partition, key)) = resume.as_deref().and_then(|token| token.split_once(' ')) {
            range.start = place(partition, key);
        }
        let page = move |table: &mut Table| {
            let limit = if table.is_reliable {
                limit
            } else {
                [0, 1, 2, limit, limit][table.random.usize(..5)].min(limit)
            };
            let mut rows = table.rows.range(range);
            let page = rows.by_ref().take(limit).map(|(_, row)| table.read(row)).collect();
            Page {
                rows: page,
                resume: rows.next().map(|((partition, key), _)| format!("{partition} {key}")),
            }
        };
        Ok(self.request(page).await)
    }

    async fn batch(&self, partition: &str, writes: &[Write]) -> Result<Reply> {
        let slow_write = self.world.lock().trouble.slow_write;
        if slow_write.is_some_and(|is_slow| writes.iter().any(is_slow)) {
            self.world.lock().trouble.slow_write = None;
            sleep(Duration::from_secs(60)).await;
        }
        let partition = partition.to_owned();
        let writes = writes.to_vec();
        let world = self.world.clone();
        let apply = move |table: &mut Table| table.apply(&partition, &writes);
        let is_reliable = world.lock().is_reliable;
        let is_throttled = world.pick(100) < world.lock().trouble.throttled;
        match world.pick(25) {
            _ if is_throttled => self.request(|_| ()).await,
            _ if is_reliable => return Ok(self.request(apply).await),
            // The request is lost.
            0 => self.request(|_| ()).await,
            // The reply is lost.
            1 => drop(self.request(apply).await),
            // The request arrives after its sender has given up on it.
            2 => {
                let late = async move {
                    world.dawdle(1_500).await;
                    apply(&mut world.lock());
                };
                self.request(|_| drop(tokio::spawn(late))).await;
            }
            _ => return Ok(self.request(apply).await),
        }
        Err(Error::new(ErrorKind::OutcomeUnknown, "no reply"))
    }
}
