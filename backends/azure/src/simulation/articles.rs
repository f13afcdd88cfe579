//! Processes write articles, while a later version adds aggregates and search to them, and any may
//! crash.
//!
//! Each shelf holds at most two articles, which transactions check by counting: the first version
//! by a scan, and the second by a total. Queries never give a wrong result. Once the faults stop,
//! totals, searches, long lists of values and filters all agree with a plain scan.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore::ErrorKind::OutcomeUnknown;
use kinstore::prelude::*;
use kinstore::{Error, ErrorKind, Manifest, Result};
use tokio::time::sleep;

use super::Verdict;
use super::process::Process;
use super::service::World;

const IDS: u64 = 8;
const SHELVES: u64 = 3;
const ROOM: u64 = 2;
const WORDS: [&str; 3] = ["ox", "oy", "z"];

#[derive(Model)]
#[model(kind = "Article")]
struct Before {
    shelf: u64,
    title: String,
    likes: i64,
}

#[derive(Model, Debug)]
#[model(aggregate(by(shelf), sum(likes)))]
struct Article {
    shelf: u64,
    #[model(search)]
    title: String,
    likes: i64,
}

fn later() -> Manifest {
    Manifest::from_yaml("").model::<Article>()
}

pub(super) async fn scenario(world: World) -> Verdict {
    let run = async {
        let mut first = Process::new(&world, Manifest::from_yaml("").model::<Before>());
        for _ in 0..3 {
            allow_unknown_outcome(write_before(&world, &first.db().await?).await)?;
        }
        let processes = [
            (first, false),
            (Process::new(&world, later()), true),
            (Process::new(&world, later()), true),
        ];
        try_join_all(processes.map(|(process, is_later)| play(&world, process, is_later))).await?;
        sleep(Duration::from_secs(30)).await;
        world.lock().is_reliable = true;
        last_look(&Process::new(&world, later()).db().await?).await
    };
    run.await.map_err(|error| format!("{error:?}"))
}

fn allow_unknown_outcome(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.kind() == OutcomeUnknown { Ok(()) } else { Err(error) })
}

fn check(holds: bool, what: impl std::fmt::Debug) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::Corrupt, format!("wrong: {what:?}"))) }
}

async fn play(world: &World, mut process: Process, is_later: bool) -> Result<()> {
    for _ in 0..6 {
        world.dawdle(50).await;
        let act = async |db: Datastore| {
            if is_later { act_later(world, &db).await } else { write_before(world, &db).await }
        };
        process.risk(act).await.map_or(Ok(()), allow_unknown_outcome)?;
    }
    Ok(())
}

fn draw(world: &World) -> (i64, Before) {
    let word = || WORDS[world.pick(3) as usize];
    let title = format!("{} {}", word(), word());
    let id = 1 + world.pick(IDS) as i64;
    let shelf = world.pick(SHELVES);
    let likes = world.pick(9) as i64;
    (id, Before { shelf, title, likes })
}

async fn write_before(world: &World, db: &Datastore) -> Result<()> {
    if world.pick(4) == 0 {
        return db.delete(Before::key(draw(world).0)).await.map(drop);
    }
    let put = async |tx: &Transaction| {
        let (id, article) = draw(world);
        let on_shelf = Before::query().filter(Before::SHELF.eq(article.shelf));
        if on_shelf.keys_only().fetch(tx).await?.len() < ROOM as usize {
            tx.put(&Before::key(id), article).await?;
        }
        Ok(())
    };
    db.transaction(put).await
}

async fn act_later(world: &World, db: &Datastore) -> Result<()> {
    let put = async |tx: &Transaction| {
        let (id, Before { shelf, title, likes }) = draw(world);
        let count = Article::query().filter(Article::SHELF.eq(shelf)).count(tx).await?;
        if count < ROOM {
            tx.put(&Article::key(id), Article { shelf, title, likes }).await?;
        }
        Ok(())
    };
    match world.pick(8) {
        0 => db.delete(Article::key(draw(world).0)).await.map(drop),
        1 => db.vacuum().await.map(drop),
        2 => {
            let shelves = Article::query().count_by(Article::SHELF).fetch(db).await?;
            check(shelves.iter().all(|(_, count)| (1..=ROOM).contains(count)), &shelves)
        }
        3 => {
            let found = search().fetch(db).await?;
            check(found.iter().all(|article| is_searched_for(article)), &found)
        }
        4 => {
            let mut report = db.verify().await?;
            report.examples.retain(|fault| fault.to_string().contains("aggregate"));
            check(report.examples.is_empty(), &report)
        }
        _ => db.transaction(put).await,
    }
}

/// All shelves but the first, in a list of many values.
fn search() -> Query<Article> {
    let on_shelves = Article::query()
        .filter(Article::SHELF.is_in(1..40u64))
        .filter(Article::TITLE.matches("Z o"));
    on_shelves.filter(Article::LIKES.ge(3)).order(Article::KEY.asc()).allow_filtering()
}

fn is_searched_for(Article { shelf, title, likes }: &Article) -> bool {
    *shelf > 0 && title.contains('z') && title.contains('o') && *likes >= 3
}

async fn last_look(db: &Datastore) -> Result<()> {
    let all = Article::query().fetch(db).await?;
    let mut counts = BTreeMap::new();
    for article in &all {
        *counts.entry(article.shelf).or_insert(0) += 1;
    }
    check(counts.values().all(|count| *count <= ROOM), &all)?;
    let shelves = Article::query().count_by(Article::SHELF).fetch(db).await?;
    check(BTreeMap::from_iter(shelves.iter().copied()) == counts, (&shelves, &all))?;
    let likes =
        Article::query().filter(Article::SHELF.is_in(0..SHELVES)).sum(db, Article::LIKES).await?;
    check(likes == all.iter().map(|article| article.likes).sum::<i64>(), (likes, &all))?;
    let found = search().fetch(db).await?;
    let expected = all.iter().filter(|article| is_searched_for(article));
    check(found.iter().map(Entity::key).eq(expected.map(Entity::key)), (&found, &all))?;

    db.delete_many(all.iter().map(Entity::key)).await?;
    let report = db.verify().await?;
    check(report.is_clean() && report.totals == 0, &report)
}
