//! The head of an index that is churned: a queue of constant length, and a top ten with one busy
//! entry.

use std::path::Path;
use std::time::{Duration, Instant};

use kinstore::prelude::*;
use rusqlite::Connection;

use crate::options::{CACHE_BYTES, Options};
use crate::report::Times;
use crate::side::{RUNTIME, Result};
use crate::sides::connect;

/// How many jobs there are at any time.
const LENGTH: i64 = 100;
/// A run is timed in this many parts, of which the first, the worst and the last are shown.
const PARTS: i64 = 100;
const COLUMNS: [&str; 3] = ["first", "worst", "last"];

#[derive(Model)]
struct Job {
    due: i64,
}

/// A store of jobs, each with an id and a time when it is due.
trait Jobs {
    /// Stores jobs, each given as its id and its due time, in one commit.
    fn put(&mut self, jobs: &[(i64, i64)]) -> Result<()>;
    fn delete(&mut self, ids: &[i64]) -> Result<()>;
    fn earliest(&self) -> Result<Option<i64>>;
    fn latest_ten(&self) -> Result<Vec<i64>>;
}

/// One sort of churn.
struct Churn {
    /// The names of its rows in the table.
    reads: &'static str,
    writes: &'static str,
    steps: i64,
    /// Makes the writes of one step. Steps are numbered from 1.
    write: fn(&mut dyn Jobs, i64) -> Result<()>,
    /// Reads the head after a step, and says whether it is right.
    read: fn(&dyn Jobs, i64) -> Result<bool>,
}

pub fn compare(options: &Options, jobs: i64, folder: &Path) -> Result<()> {
    let queue = Churn {
        reads: "queue, first job",
        writes: "queue, 100 jobs in and 100 out",
        steps: jobs / LENGTH,
        write: |jobs, step| {
            jobs.put(&Vec::from_iter(ids(step).map(|id| (id, id))))?;
            jobs.delete(&Vec::from_iter(ids(step - 1)))
        },
        read: |jobs, step| Ok(jobs.earliest()? == ids(step).next()),
    };
    let board = Churn {
        reads: "top ten",
        writes: "top ten, one update",
        steps: jobs / 50,
        write: |jobs, step| jobs.put(&[(1, LENGTH + step)]),
        read: |jobs, step| Ok(jobs.latest_ten()?.starts_with(&[LENGTH + step, LENGTH])),
    };
    let sides = Vec::from_iter(
        ["RocksDB", "redb", "rusqlite"].into_iter().filter(|side| options.has_side(side)),
    );
    let mut times = Times::default();
    for churn in [queue, board] {
        for side in &sides {
            let folder = tempfile::tempdir_in(folder)?;
            churn.run(side, &mut *open(side, &folder.path().join("jobs"))?, &mut times)?;
        }
    }
    times.print(&format!("{jobs} jobs: first, worst and last µs"), &sides, |row| {
        let cell = |side: &&str| COLUMNS.map(|column| times.cell(row, column, side)).join(", ");
        sides.iter().map(cell).collect()
    });
    Ok(())
}

/// The ids of the jobs that are in the queue after a step.
fn ids(step: i64) -> impl Iterator<Item = i64> {
    step * LENGTH + 1..=(step + 1) * LENGTH
}

impl Churn {
    fn run(&self, side: &'static str, jobs: &mut dyn Jobs, times: &mut Times) -> Result<()> {
        jobs.put(&Vec::from_iter(ids(0).map(|id| (id, id))))?;
        let mut writes = Vec::new();
        let mut reads = Vec::new();
        for step in 1..=self.steps {
            let started = Instant::now();
            (self.write)(jobs, step)?;
            writes.push(started.elapsed());
            let started = Instant::now();
            let is_right = (self.read)(jobs, step)?;
            reads.push(started.elapsed());
            if !is_right {
                return Err(format!("{}: {side} gave the wrong head", self.reads).into());
            }
        }
        for (row, mut steps) in [(self.reads, reads), (self.writes, writes)] {
            let parts = steps.chunks_mut((self.steps / PARTS).max(1) as usize);
            let medians = Vec::from_iter(parts.map(median));
            let shown = [medians.first(), medians.iter().max(), medians.last()];
            for (column, time) in COLUMNS.into_iter().zip(shown.into_iter().flatten()) {
                times.add(row, column, side, *time, 1);
            }
        }
        Ok(())
    }
}

fn median(times: &mut [Duration]) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

fn open(side: &str, path: &Path) -> Result<Box<dyn Jobs>> {
    if side == "rusqlite" {
        let schema = "CREATE TABLE jobs (id INTEGER PRIMARY KEY, due INTEGER NOT NULL);
                      CREATE INDEX by_due ON jobs (due);";
        return Ok(Box::new(connect(path, CACHE_BYTES, schema)?));
    }
    let url = format!("{side}:{}", path.display());
    Ok(Box::new(RUNTIME.block_on(kinstore::open(url, kinstore::manifest!()))?))
}

impl Jobs for Datastore {
    fn put(&mut self, jobs: &[(i64, i64)]) -> Result<()> {
        RUNTIME
            .block_on(self.put_many(jobs.iter().map(|&(id, due)| (Job::key(id), Job { due }))))?;
        Ok(())
    }

    fn delete(&mut self, ids: &[i64]) -> Result<()> {
        Ok(RUNTIME.block_on(self.delete_many(ids.iter().map(Job::key)))?)
    }

    fn earliest(&self) -> Result<Option<i64>> {
        let first = RUNTIME.block_on(Job::query().order(Job::DUE.asc()).first(self))?;
        Ok(first.map(|job| job.due))
    }

    fn latest_ten(&self) -> Result<Vec<i64>> {
        let jobs = RUNTIME.block_on(Job::query().order(Job::DUE.desc()).limit(10).fetch(self))?;
        Ok(jobs.iter().map(|job| job.due).collect())
    }
}

impl Jobs for Connection {
    fn put(&mut self, jobs: &[(i64, i64)]) -> Result<()> {
        let sql = "INSERT INTO jobs VALUES (?1, ?2) ON CONFLICT DO UPDATE SET due = ?2";
        let transaction = self.transaction()?;
        for job in jobs {
            transaction.prepare_cached(sql)?.execute(*job)?;
        }
        Ok(transaction.commit()?)
    }

    fn delete(&mut self, ids: &[i64]) -> Result<()> {
        let transaction = self.transaction()?;
        for id in ids {
            transaction.prepare_cached("DELETE FROM jobs WHERE id = ?")?.execute([id])?;
        }
        Ok(transaction.commit()?)
    }

    fn earliest(&self) -> Result<Option<i64>> {
        let mut first = self.prepare_cached("SELECT due FROM jobs ORDER BY due LIMIT 1")?;
        Ok(first.query_map([], |row| row.get(0))?.next().transpose()?)
    }

    fn latest_ten(&self) -> Result<Vec<i64>> {
        let mut latest = self.prepare_cached("SELECT due FROM jobs ORDER BY due DESC LIMIT 10")?;
        Ok(latest.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }
}
