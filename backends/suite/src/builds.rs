//! Index builds that take more than one batch, or that other work overlaps.

use kinstore::ErrorKind::{Invalid, MissingIndex, Unavailable};
use kinstore::prelude::*;
use kinstore::{IndexState, Result, Work};

use crate::fleet::{Fleet, only};
use crate::models::{Book, ids};
use crate::site::*;

const BY_RANK: &str = "{kind: Line, ancestor: yes, properties: [{name: rank, direction: desc}]}";

#[derive(Model, Clone)]
#[model(parent = Book)]
struct Line {
    rank: i64,
    #[model(indexed = false)]
    text: String,
}

fn line(id: i64, rank: i64) -> (Key<Line>, Line) {
    (Book::key(1).child(id), Line { rank, text: String::new() })
}

async fn by_rank(db: &Datastore) -> Result<Vec<i64>> {
    let query = Line::query().ancestor(&Book::key(1)).order(Line::RANK.desc()).dynamic();
    Ok(ids(&query.fetch(db).await?))
}

async fn open_without_building(fleet: &Fleet<'_>) -> Result<Datastore> {
    fleet.open_with(only::<Line>(BY_RANK), deferring_builds()).await
}

pub async fn a_build_that_is_cut_short_resumes_and_serves_nothing_meanwhile(
    site: &dyn Site,
) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let count = 1_100;
    fleet.open(only::<Line>("")).await?.put_many((1..=count).map(|id| line(id, id))).await?;
    fleet.crash_during(only::<Line>(BY_RANK), Work::Indexing).await;

    // The old version does not wait for an index that it has no use for.
    let (old, reported) = fleet.open_watching(only::<Line>(""), Work::Indexing).await?;
    assert_eq!(reported, None);
    old.put_many([line(1, count + 1)]).await?;
    let status = old.indexes().await?.pop().unwrap();
    let (done, total) = status.progress.unwrap();
    assert_eq!(status.state, IndexState::Building);
    assert_eq!(total, count as u64);
    assert!(0 < done && done < total, "{done} of {total}");
    assert_fails(
        by_rank(&open_without_building(&fleet).await?).await,
        Unavailable,
        &["still being built"],
    );

    let (db, reported) = fleet.open_watching(only::<Line>(BY_RANK), Work::Indexing).await?;
    assert_eq!(reported, Some(done));
    assert_eq!(by_rank(&db).await?, Vec::from_iter([1].into_iter().chain((2..=count).rev())));
    Ok(())
}

pub async fn a_build_runs_beside_writes(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let count = 2_400 / site.slowness().pow(2) as i64;
    let old = fleet.open(only::<Line>("")).await?;
    old.put_many((1..=count).map(|id| line(id, id))).await?;
    let db = open_without_building(&fleet).await?;
    let write = async |db: &Datastore, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..12 {
            let (key, line) = line(random.i64(1..count + 9), random.i64(0..count));
            if random.u8(..3) == 0 {
                db.delete(key).await?;
            } else {
                db.put(&key, line).await?;
            }
        }
        Ok(())
    };
    tokio::try_join!(write(&old, 1), db.build_indexes(), write(&db, 2))?;
    let mut all = Line::query().fetch(&db).await?;
    all.sort_by_key(|line| -line.rank);
    assert_eq!(by_rank(&db).await?, ids(&all));
    assert_clean(&db).await
}

pub async fn an_abandoned_build_that_cannot_succeed_does_not_stop_the_old_version(
    site: &dyn Site,
) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Line", parent = Book)]
    struct Searched {
        text: String,
    }

    let fleet = Fleet::new(site).await?;
    let key = Book::key(1).child(1);
    let long = Line { rank: 1, text: "x".repeat(2_000) };
    fleet.open(only::<Line>("")).await?.put(&key, long.clone()).await?;
    let new = fleet.open_with(only::<Searched>(""), deferring_builds()).await?;

    let old = fleet.open(only::<Line>("")).await?;
    assert_eq!(old.get(&key).await?.unwrap().text, long.text);
    assert!(old.indexes().await?.iter().all(|index| index.state == IndexState::Ready));
    old.put(&key, long).await?;
    assert_fails(
        Searched::query().order(Searched::TEXT.asc()).count(&new).await,
        MissingIndex,
        &["`text`"],
    );
    assert_fails(
        fleet.open(only::<Searched>("")).await,
        Invalid,
        &["'Line', 1)", "`text`", "1500"],
    );
    assert_clean(&old).await
}
