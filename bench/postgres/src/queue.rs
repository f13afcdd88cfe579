//! What it costs to read the head of a queue, as a million jobs pass through it.
//!
//! A deleted row stays in the index until the server vacuums, and the head's scan has to step over
//! it.

use std::time::Instant;

use kinstore::Manifest;
use kinstore::prelude::*;
use kinstore_postgres_testkit::Server;

use crate::compare::megabytes;
use crate::data::Result;
use crate::work::median;

const JOBS: i64 = 1_000_000;
/// How many jobs are waiting at any time, and how many are added and taken at once.
const BATCH: i64 = 1_000;

#[derive(Model)]
struct Job {
    due: i64,
}

pub async fn run(server: &Server, url: &str) -> Result<()> {
    let db = kinstore::open(url, Manifest::from_yaml("").model::<Job>()).await?;
    let add =
        async |first: i64| db.insert_many((first..first + BATCH).map(|due| Job { due })).await;
    let report = async |when: &str| -> Result<()> {
        let size = megabytes(server, "kinstore.kinstore")?;
        println!("| {when} | {:.0} | {size:.1} |", head_micros(&db).await?);
        Ok(())
    };
    println!("| Jobs done | The head, in µs | MB |\n|---|---:|---:|");
    add(0).await?;
    report("0").await?;
    let started = Instant::now();
    for done in (BATCH..=JOBS).step_by(BATCH as usize) {
        add(done).await?;
        let oldest = Job::query().order(Job::DUE.asc()).limit(BATCH as usize).fetch(&db).await?;
        db.delete_many(oldest.iter().map(Entity::key)).await?;
        if done % (JOBS / 4) == 0 {
            report(&done.to_string()).await?;
        }
    }
    let rate = JOBS as f64 / started.elapsed().as_secs_f64();
    db.vacuum().await?;
    report("after `vacuum`").await?;
    println!("\n{rate:.0} jobs a second were added, read and deleted.");
    Ok(())
}

async fn head_micros(db: &Datastore) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..101 {
        let started = Instant::now();
        let head = Job::query().order(Job::DUE.asc()).limit(1).fetch(db).await?;
        times.push(started.elapsed().as_secs_f64() * 1e6);
        head.first().ok_or("the queue is empty")?;
    }
    Ok(median(times))
}
