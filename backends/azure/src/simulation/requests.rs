//! How many requests each sort of query takes, on a service that does not fail. `docs/azure.md` has
//! the same figures.

use std::time::Duration;

use kinstore::prelude::*;
use kinstore::{Error, Manifest, Result};
use tokio::time::Instant;

use super::costs::requests;
use super::process::Process;
use super::run;
use super::service::World;

#[derive(Model)]
#[model(aggregate(by(tags)), aggregate(by(author), sum(likes)), index(author, desc(date)))]
struct Article {
    #[model(search, indexed = false)]
    title: String,
    author: i64,
    tags: Vec<String>,
    likes: i64,
    date: i64,
}

#[derive(Model)]
struct Booking {
    room: i64,
}

fn article(id: i64) -> Article {
    let title = if id % 4 == 0 { "async rust" } else { "sync go" };
    Article {
        title: title.into(),
        author: id % 200,
        tags: vec![format!("t{}", id % 30)],
        likes: id % 10,
        date: id,
    }
}

async fn start(world: &World) -> Result<Datastore> {
    world.lock().is_reliable = true;
    let db = Process::new(world, Manifest::from_yaml("").model::<Article>().model::<Booking>())
        .db()
        .await?;
    db.put_many((1..=400).map(|id| (Article::key(id), article(id)))).await?;
    tokio::time::sleep(Duration::from_millis(1)).await;
    Ok(db)
}

/// A call's requests, and its round trips.
async fn cost<T>(world: &World, call: impl Future<Output = Result<T>>) -> Result<(usize, u128)> {
    // This is short enough for the catalogue's lease to outlast the test.
    world.lock().trouble.latency = Duration::from_millis(1);
    let timed = async {
        let started = Instant::now();
        call.await.map(|_| started.elapsed().as_millis())
    };
    let (round_trips, requests) = requests(world, timed).await?;
    Ok((requests, round_trips))
}

#[test]
fn queries_take_the_requests_that_the_manual_says() {
    run(0, async |world| {
        let db = start(&world).await?;
        let newest = Article::query().order(Article::DATE.desc()).limit(20);
        let feed = newest.clone().filter(Article::AUTHOR.is_in(0..200));
        let liked = newest.filter(Article::LIKES.ge(5)).allow_filtering();
        let by_author = Article::query().filter(Article::AUTHOR.eq(7));
        let search = Article::query().filter(Article::TITLE.matches("async ru")).limit(20);
        let costs = [
            cost(&world, feed.fetch(&db)).await?,
            cost(&world, liked.fetch(&db)).await?,
            cost(&world, by_author.sum(&db, Article::LIKES)).await?,
            cost(&world, Article::query().count_by(Article::TAGS).limit(20).fetch(&db)).await?,
            cost(&world, search.fetch(&db)).await?,
        ];
        assert_eq!(costs, [(220, 9), (42, 4), (1, 1), (1, 1), (22, 2)]);
        Ok(())
    });
}

#[test]
fn writes_take_the_requests_that_the_manual_says() {
    run(0, async |world| {
        let db = start(&world).await?;
        let book = async |tx: &Transaction| {
            assert_eq!(Booking::query().filter(Booking::ROOM.eq(7)).count(tx).await?, 0);
            tx.insert(Booking { room: 7 }).await
        };
        let costs = [
            cost(&world, db.transaction::<_, Error>(book)).await?,
            cost(&world, db.insert(article(1))).await?,
        ];
        assert_eq!(costs, [(13, 11), (12, 6)]);
        Ok(())
    });
}

#[test]
fn a_transaction_over_ten_thousand_groups_commits() {
    run(0, async |world| {
        world.lock().is_reliable = true;
        let db = Process::new(&world, Manifest::from_yaml("").model::<Booking>()).db().await?;
        let bookings = || (1..=10_000).map(|room| (Booking::key(room), Booking { room }));
        let (_, requests) =
            requests(&world, db.transaction(async |tx| tx.put_many(bookings()).await)).await?;
        assert!(requests <= 31_000, "{requests} requests");
        assert_eq!(Booking::query().filter(Booking::ROOM.gt(9_990)).count(&db).await?, 10);
        Ok(())
    });
}
