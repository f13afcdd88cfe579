//! Building a composite index on RocksDB beside writers, killed half-way and then resumed.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kinstore::prelude::*;
use kinstore::{Manifest, Options};

use crate::data::{Data, uniform};
use crate::memory::peak_megabytes;
use crate::side::Result;
use crate::sides::kin::{Greeting, pair};
use crate::work::BATCH;

const INDEX: &str =
    "indexes: [{kind: Greeting, properties: [{name: author}, {name: date, direction: desc}]}]";
const WRITERS: u64 = 4;

async fn open(path: &Path, yaml: &'static str, options: Options) -> Result<Datastore> {
    let manifest = Manifest::from_yaml(yaml).model::<Greeting>();
    Ok(options.open(format!("rocksdb:{}", path.display()), manifest).await?)
}

pub async fn measure(data: Data, folder: &Path) -> Result<()> {
    let path = folder.join("store");
    load(data, &path).await?;
    build_in_two_processes(data, &path)?;
    check_index(&path).await
}

/// Stores the greetings without the index, and times the writers while nothing is being built.
async fn load(data: Data, path: &Path) -> Result<()> {
    let db = open(path, "", Options::new()).await?;
    for ids in Vec::from_iter(1..=data.entities).chunks(BATCH) {
        db.put_many(ids.iter().map(|id| pair(data.row(*id, 0)))).await?;
    }
    let (_, latencies) =
        beside_writers(&db, data, tokio::time::sleep(Duration::from_secs(2))).await?;
    println!("with no build: {latencies}");
    Ok(db.close().await?)
}

/// Kills one builder half-way, and lets a second finish.
fn build_in_two_processes(data: Data, path: &Path) -> Result<()> {
    let mut builder = Command::new(std::env::current_exe()?);
    builder.args(["builder", &data.entities.to_string()]).arg(path).stdout(Stdio::piped());
    let start = Instant::now();
    for is_killed in [true, false] {
        let mut child = builder.spawn()?;
        for line in BufReader::new(child.stdout.take().ok_or("no output")?).lines() {
            let line = line?;
            match line.parse::<i64>() {
                Ok(done) if is_killed && done * 2 >= data.entities => {
                    println!("killed at {done}, after {:.2?}", start.elapsed());
                    child.kill()?;
                    break;
                }
                Ok(_) => {}
                Err(_) => println!("{line}, {:.2?} after the first start", start.elapsed()),
            }
        }
        if child.wait()?.success() == is_killed {
            return Err("the builder did not end as it should".into());
        }
    }
    Ok(())
}

/// Fails unless the index lists every entity.
async fn check_index(path: &Path) -> Result<()> {
    let db = open(path, INDEX, Options::new().defer_builds(true)).await?;
    let query =
        Greeting::query().order(Greeting::AUTHOR.asc()).order(Greeting::DATE.desc()).dynamic();
    let count = query.count(&db).await?;
    let report = db.verify().await?;
    println!(
        "the index lists {count} of {} entities, with {} faults",
        report.entities, report.faults
    );
    if count == report.entities && report.is_clean() {
        Ok(())
    } else {
        Err("the index is not whole".into())
    }
}

/// The child process. It prints how many entities it has done, and at last its figures.
pub async fn builder(data: Data, path: &Path) -> Result<()> {
    let options =
        Options::new().defer_builds(true).on_progress(|progress| println!("{}", progress.done));
    let db = open(path, INDEX, options).await?;
    let (built, latencies) = beside_writers(&db, data, db.build_indexes()).await?;
    built?;
    println!(
        "during the build: {latencies}; built with at most {} MB, caches included",
        peak_megabytes()?
    );
    Ok(db.close().await?)
}

/// Runs some work while tasks edit greetings as fast as they can, and says how long their puts
/// took.
async fn beside_writers<T>(
    db: &Datastore,
    data: Data,
    work: impl Future<Output = T>,
) -> Result<(T, String)> {
    let is_done = Arc::new(AtomicBool::new(false));
    let mut writers = tokio::task::JoinSet::new();
    for seed in 0..WRITERS {
        let db = db.clone();
        let is_done = is_done.clone();
        writers.spawn(async move {
            let mut times = Vec::new();
            let ids = uniform(data.entities, seed ^ u64::from(std::process::id()));
            for id in ids.take_while(|_| !is_done.load(Relaxed)) {
                let (key, greeting) = pair(data.row(id, 1 + seed));
                let started = Instant::now();
                db.put(&key, greeting).await?;
                times.push(started.elapsed());
            }
            Ok::<_, kinstore::Error>(times)
        });
    }
    let outcome = work.await;
    is_done.store(true, Relaxed);
    let times: Vec<Vec<Duration>> =
        writers.join_all().await.into_iter().collect::<kinstore::Result<_>>()?;
    Ok((outcome, describe_latencies(times.concat())))
}

fn describe_latencies(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let [median, high, most] = [50, 99, 100].map(|rank| times[(times.len() - 1) * rank / 100]);
    format!(
        "{} puts from {WRITERS} tasks, median {median:.2?}, 99th percentile {high:.2?}, most {most:.2?}",
        times.len()
    )
}
