//! The kinds of work, and timing one of them on one side.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use crate::data::{Client, Result, book_of, row};

/// How many greetings each side is loaded with.
pub const LOADED: i64 = 100_000;
/// How many a bulk load sends at a time.
pub const BATCH: usize = 1_000;
/// How many tasks work at once, where several do.
pub const TASKS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Get,
    LatestTen,
    Insert,
}

/// A client for each task.
pub struct Side<C> {
    clients: Vec<C>,
    next_id: Arc<AtomicI64>,
}

impl<C: Client> Side<C> {
    /// Connects a side whose inserts take the ids from `first_id` on.
    pub async fn new(
        first_id: i64,
        tasks: usize,
        connect: impl AsyncFn() -> Result<C>,
    ) -> Result<Self> {
        let mut clients = Vec::new();
        for _ in 0..tasks {
            clients.push(connect().await?);
        }
        Ok(Self { clients, next_id: Arc::new(first_id.into()) })
    }

    /// Loads some more batches from one task, and gives the greetings a second.
    pub async fn load(&mut self, batches: usize) -> Result<f64> {
        let mut elapsed = Duration::ZERO;
        for _ in 0..batches {
            let first = self.next_id.fetch_add(BATCH as i64, Ordering::Relaxed);
            let rows = (first..first + BATCH as i64).map(row).collect();
            let started = Instant::now();
            self.clients[0].insert_many(rows).await?;
            elapsed += started.elapsed();
        }
        Ok((batches * BATCH) as f64 / elapsed.as_secs_f64())
    }

    /// Fails unless the side gives the right answers.
    pub async fn check(&mut self) -> Result<()> {
        let book = book_of(1);
        let newest = (1..=LOADED).rev().filter(|id| book_of(*id) == book);
        let latest_ten = Vec::from_iter(newest.take(10).map(row));
        let client = &mut self.clients[0];
        if client.get(&book, 1).await? != Some(row(1))
            || client.latest_ten(&book).await? != latest_ten
        {
            return Err("a side gave a wrong answer".into());
        }
        Ok(())
    }

    /// Works from some tasks for a while, and gives the operations a second.
    pub async fn time(&mut self, work: Work, tasks: usize, duration: Duration) -> Result<f64> {
        let started = Instant::now();
        let spawn = |client| {
            tokio::spawn(work_until(client, work, self.next_id.clone(), started + duration))
        };
        let running = Vec::from_iter(self.clients.drain(..tasks).map(spawn));
        let mut total = 0;
        for task in running {
            let (client, done) = task.await??;
            self.clients.insert(0, client);
            total += done;
        }
        Ok(total as f64 / started.elapsed().as_secs_f64())
    }
}

async fn work_until<C: Client>(
    mut client: C,
    work: Work,
    next_id: Arc<AtomicI64>,
    end: Instant,
) -> Result<(C, u64)> {
    let mut done = 0;
    while Instant::now() < end {
        let id = fastrand::i64(1..=LOADED);
        match work {
            Work::Get => drop(client.get(&book_of(id), id).await?.ok_or("a greeting is missing")?),
            Work::LatestTen => drop(client.latest_ten(&book_of(id)).await?),
            Work::Insert => client.insert(row(next_id.fetch_add(1, Ordering::Relaxed))).await?,
        }
        done += 1;
    }
    Ok((client, done))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
