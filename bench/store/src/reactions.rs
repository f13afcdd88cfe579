//! Watches and subscriptions: how soon an update comes, what idle watches cost a writer, and how
//! fast changes are consumed, at first and after many.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::{ready, try_join_all};
use kinstore::Subscription;
use kinstore::prelude::*;

use crate::options::Options;
use crate::side::{RUNTIME, Result};

const IDLE_WATCHES: i64 = 10_000;
/// How many changes are written, and then consumed, at a time.
const ROUND: i64 = 32_000;
const CONSUMERS: i64 = 32;

#[derive(Model)]
struct Room;

#[derive(Model)]
#[model(parent = Room)]
struct Line {
    number: i64,
    #[model(indexed = false)]
    text: String,
}

fn line(number: i64) -> Line {
    Line { number, text: "a line of about the length that people type in a chat".to_owned() }
}

fn latest(room: i64) -> Query<Line> {
    Line::query().ancestor(&Room::key(room)).order(Line::NUMBER.desc()).limit(10)
}

pub fn compare(options: &Options, changes: i64, folder: &Path) -> Result<()> {
    for side in ["RocksDB", "redb"].into_iter().filter(|side| options.has_side(side)) {
        let folder = tempfile::tempdir_in(folder)?;
        let url = format!("{}:{}", side.to_lowercase(), folder.path().join(side).display());
        println!("\n{side}, watches and {changes} changes\n\n| Work | Result |\n|---|---:|");
        RUNTIME.block_on(async {
            let db = kinstore::open(url, kinstore::manifest!(Room, Line)).await?;
            time_updates(&db).await?;
            time_idle_watches(&db).await?;
            time_consumers(&db, changes).await
        })?;
    }
    Ok(())
}

/// From the start of a write to the arrival of its update.
async fn time_updates(db: &Datastore) -> Result<()> {
    let mut live = latest(1).watch(db);
    live.try_next().await?;
    let mut times = Vec::new();
    for number in 0..500 {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let started = Instant::now();
        db.insert_under(&Room::key(1), line(number)).await?;
        live.try_next().await?;
        times.push(started.elapsed());
    }
    times.sort();
    println!("| A write and its update: median, worst | {:.2?}, {:.2?} |", times[250], times[499]);
    Ok(())
}

/// Rounds with and without the watches alternate.
async fn time_idle_watches(db: &Datastore) -> Result<()> {
    let mut ratios = [Vec::new(), Vec::new()];
    for _ in 0..9 {
        let without = time_writes(db).await?;
        let mut watches = Vec::new();
        for room in 0..IDLE_WATCHES {
            let mut live = latest(100 + room).watch(db);
            live.try_next().await?;
            watches.push(tokio::spawn(live.try_for_each(|_| ready(Ok(())))));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        let with = time_writes(db).await?;
        for watch in watches {
            watch.abort();
            watch.await.ok();
        }
        for (at, ratios) in ratios.iter_mut().enumerate() {
            ratios.push(with[at].div_duration_f64(without[at]));
        }
    }
    for (work, mut ratios) in ["insert", "insert_many"].into_iter().zip(ratios) {
        ratios.sort_by(f64::total_cmp);
        println!("| Time of {work} beside {IDLE_WATCHES} idle watches | {:.2}x |", ratios[4]);
    }
    Ok(())
}

/// The time of some single inserts, and that of some batches.
async fn time_writes(db: &Datastore) -> Result<[Duration; 2]> {
    let started = Instant::now();
    for number in 0..300 {
        db.insert_under(&Room::key(2), line(number)).await?;
    }
    let lone = started.elapsed();
    for _ in 0..10 {
        db.insert_many_under(&Room::key(2), (0..500).map(line)).await?;
    }
    Ok([lone, started.elapsed() - lone])
}

async fn time_consumers(db: &Datastore, changes: i64) -> Result<()> {
    let lines = db.subscribe::<Line>("bench").await?;
    db.insert_many_under(&Room::key(3), (0..3_000).map(line)).await?;
    println!("| Changes a second, one consumer | {:.0} |", consume(&lines, 1, 3_000).await?);
    // One more round than the changes need, to show the rate after all of them.
    let rounds = (changes + ROUND - 1) / ROUND + 1;
    for round in 0..rounds {
        let started = Instant::now();
        let entities = (0..ROUND).map(|number| {
            let room = Room::key(number % 1_000 + 1);
            (room.child(round * ROUND + number + 1), line(number))
        });
        db.put_many(entities).await?;
        let written = ROUND as f64 / started.elapsed().as_secs_f64();
        let consumed = consume(&lines, CONSUMERS, ROUND).await?;
        if round == 0 || round == rounds - 1 {
            let done = round * ROUND;
            println!(
                "| After {done}: written, and consumed by {CONSUMERS} | {written:.0}, {consumed:.0} |"
            );
        }
    }
    Ok(())
}

/// Gives the changes a second.
async fn consume(lines: &Subscription<Line>, consumers: i64, changes: i64) -> Result<f64> {
    let started = Instant::now();
    let consumer = |_| {
        let mut lines = lines.clone();
        tokio::spawn(async move {
            for _ in 0..changes / consumers {
                lines.next().await?.ack().await?;
            }
            Ok::<_, kinstore::Error>(())
        })
    };
    for outcome in try_join_all((0..consumers).map(consumer)).await? {
        outcome?;
    }
    Ok(changes as f64 / started.elapsed().as_secs_f64())
}
