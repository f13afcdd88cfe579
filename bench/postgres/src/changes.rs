//! A subscription beside an outbox table that is read with `SKIP LOCKED`, and how soon a watch
//! hears of another connection's write.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use kinstore::prelude::*;
use kinstore::{Manifest, Subscription};
use tokio::task::JoinSet;
use tokio_postgres::{Client, NoTls};

use crate::data::Result;
use crate::work::median;

const CHANGES: i64 = 1_000_000;
/// How many are written, and then consumed, at a time.
const ROUND: i64 = 32_000;
const CONSUMERS: i64 = 32;
const TEXT: &str = "a line of about the length that people type in a chat";

#[derive(Model)]
struct Line {
    #[model(indexed = false)]
    text: String,
}

fn lines(count: i64) -> impl Iterator<Item = Line> {
    (0..count).map(|_| Line { text: TEXT.to_owned() })
}

pub async fn run(url: &str) -> Result<()> {
    let open = || kinstore::open(url, Manifest::from_yaml("").model::<Line>());
    let db = open().await?;
    time_updates(&db, &open().await?).await?;
    let subscription = db.subscribe::<Line>("bench").await?;
    let outbox = connect(url).await?;
    outbox
        .batch_execute("CREATE TABLE outbox (id bigserial PRIMARY KEY, change text NOT NULL)")
        .await?;

    println!("\n| Changes a second | kinstore | Outbox table |\n|---|---:|---:|");
    let compare = async |name: &str, consumers, count: i64| -> Result<()> {
        db.insert_many(lines(count)).await?;
        fill_outbox(&outbox, count).await?;
        let ours = consume(&subscription, consumers, count).await?;
        let theirs = consume_outbox(url, consumers, count).await?;
        println!("| {name} | {ours:.0} | {theirs:.0} |");
        Ok(())
    };
    compare("One consumer", 1, 3_000).await?;
    compare("32 consumers", CONSUMERS, ROUND).await?;
    for _ in 1..=CHANGES / ROUND {
        db.insert_many(lines(ROUND)).await?;
        consume(&subscription, CONSUMERS, ROUND).await?;
        // The outbox gets the same dead rows in a quicker way.
        fill_outbox(&outbox, ROUND).await?;
        outbox.batch_execute("DELETE FROM outbox").await?;
    }
    compare("32 consumers, after a million", CONSUMERS, ROUND).await
}

/// Times each write through `other` until a watch on `db` has its update.
async fn time_updates(db: &Datastore, other: &Datastore) -> Result<()> {
    let key = Line::key(1);
    let mut live = db.watch(&key);
    live.try_next().await?;
    let mut millis = Vec::new();
    for line in lines(200) {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let started = Instant::now();
        other.put(&key, line).await?;
        live.try_next().await?;
        millis.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let worst = millis.iter().copied().fold(0.0, f64::max);
    println!("A write and its update take {:.1} ms, and at worst {worst:.1}.", median(millis));
    Ok(())
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn fill_outbox(outbox: &Client, count: i64) -> Result<()> {
    let insert = "INSERT INTO outbox (change) SELECT $1 FROM generate_series(1, $2::bigint)";
    outbox.execute(insert, &[&TEXT, &count]).await?;
    Ok(())
}

async fn consume(subscription: &Subscription<Line>, consumers: i64, count: i64) -> Result<f64> {
    let mut tasks = JoinSet::new();
    for _ in 0..consumers {
        let mut subscription = subscription.clone();
        tasks.spawn(async move {
            for _ in 0..count / consumers {
                subscription.next().await?.ack().await?;
            }
            Ok(())
        });
    }
    rate(tasks, count).await
}

/// Each change is locked, handled and deleted in a transaction of its own.
async fn consume_outbox(url: &str, consumers: i64, count: i64) -> Result<f64> {
    let mut clients = Vec::new();
    for _ in 0..consumers {
        clients.push(connect(url).await?);
    }
    let mut tasks = JoinSet::new();
    for mut client in clients {
        tasks.spawn(async move {
            let take = "DELETE FROM outbox WHERE id = (SELECT id FROM outbox ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING change";
            let take = client.prepare(take).await?;
            for _ in 0..count / consumers {
                let transaction = client.transaction().await?;
                transaction.query_one(&take, &[]).await?;
                transaction.commit().await?;
            }
            Ok(())
        });
    }
    rate(tasks, count).await
}

/// Waits for the consumers, and gives the changes a second.
async fn rate(tasks: JoinSet<Result<()>>, count: i64) -> Result<f64> {
    let started = Instant::now();
    for outcome in tasks.join_all().await {
        outcome?;
    }
    Ok(count as f64 / started.elapsed().as_secs_f64())
}
