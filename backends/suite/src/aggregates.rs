//! Declared aggregates: counts and sums that are kept up, and the largest groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use futures_util::future::try_join_all;
use kinstore::ErrorKind::{Conflict, Invalid, MissingIndex, NotFound, Unavailable};
use kinstore::database::{AnyQuery, Write};
use kinstore::prelude::*;
use kinstore::{Dynamic, Error, Gql, Handle, Result, Work};

use crate::fleet::{Fleet, only};
use crate::metered::Meter;
use crate::site::*;

#[derive(Model, Clone, Debug, Default)]
#[expect(clippy::duplicated_attributes, reason = "two aggregates may share a field")]
#[model(
    aggregate(by()),
    aggregate(by(tags)),
    aggregate(by(author), sum(likes)),
    aggregate(by(author, tags))
)]
struct Essay {
    author: Option<String>,
    tags: Vec<String>,
    likes: i64,
}

/// The same kind, before it had aggregates.
#[derive(Model, Clone, Default)]
#[model(kind = "Essay")]
struct Uncounted {
    author: Option<String>,
    tags: Vec<String>,
    likes: i64,
}

/// The same kind, with one aggregate.
#[derive(Model)]
#[model(kind = "Essay", aggregate(by(tags), sum(likes)))]
struct Tagged {
    tags: Vec<String>,
    likes: i64,
}

/// An empty `author` stands for none, and spaces part the `tags`.
fn essay(author: &str, tags: &str, likes: i64) -> Essay {
    let author = if author.is_empty() { None } else { Some(author.to_owned()) };
    Essay { author, tags: tags.split_whitespace().map(String::from).collect(), likes }
}

fn uncounted(tags: &str, likes: i64) -> Uncounted {
    Uncounted { tags: essay("", tags, 0).tags, likes, author: None }
}

/// The tags "0", "1" and so on.
fn numbered_tags(count: usize) -> String {
    Vec::from_iter((0..count).map(|tag| tag.to_string())).join(" ")
}

async fn open_metered(site: &dyn Site) -> Result<(Datastore, Arc<Meter>)> {
    let meter = Arc::<Meter>::default();
    let db = Datastore::open(
        meter.around(site.connect().await?),
        kinstore::manifest!(Essay),
        settings(),
    )
    .await?;
    Ok((db, meter))
}

fn listed(groups: &[(String, u64)]) -> String {
    Vec::from_iter(groups.iter().map(|(tag, count)| format!("{tag} {count}"))).join(", ")
}

async fn popular(db: &Handle) -> Result<String> {
    Ok(listed(&Essay::query().count_by(Essay::TAGS).fetch(db).await?))
}

async fn stock(db: &Handle) -> Result<()> {
    let essays = [
        essay("ann", "rust db rust", 5),
        essay("ann", "rust", -2),
        essay("bo", "rust web db", 9),
        essay("", "", 1),
    ];
    db.put_many((1..).map(Essay::key).zip(essays)).await.map(drop)
}

pub async fn a_count_or_a_sum_that_an_aggregate_fits_scans_nothing(site: &dyn Site) -> Outcome {
    let (db, meter) = open_metered(site).await?;
    stock(&db).await?;
    db.namespace("other")?.insert(essay("ann", "rust", 100)).await?;
    let by_ann = Essay::query().filter(Essay::AUTHOR.eq("ann"));
    let tagged = |tags: &[&str]| Essay::query().filter(Essay::TAGS.contains_any(tags));
    meter.take_rows();
    assert_eq!(Essay::query().count(&db).await?, 4);
    assert_eq!(Essay::query().order(Essay::LIKES.desc()).offset(1).limit(9).count(&db).await?, 3);
    assert_eq!((tagged(&["rust"]).count(&db).await?, tagged(&["go"]).count(&db).await?), (3, 0));
    assert_eq!(
        (by_ann.sum(&db, Essay::LIKES).await?, by_ann.average(&db, Essay::LIKES).await?),
        (3, Some(1.5))
    );
    assert_eq!(by_ann.clone().filter(Essay::TAGS.contains("db")).count(&db).await?, 1);
    let several = Essay::query().filter(Essay::AUTHOR.is_in([Some("bo"), None, Some("bo")]));
    assert_eq!(several.sum(&db, Essay::LIKES).await?, 10);
    let gql =
        Gql::parse("SELECT COUNT(*) AS n, SUM(likes) AS likes FROM Essay WHERE author = 'bo'")?;
    assert_eq!(gql.aggregate(&db).await?, *Dynamic::new().set("n", 1).set("likes", 9));
    assert_eq!(meter.take_rows(), 0);

    // No total has the answer to any of these.
    assert_eq!(tagged(&["rust", "db"]).count(&db).await?, 3);
    assert_eq!(tagged(&["rust"]).filter(Essay::TAGS.contains("web")).count(&db).await?, 1);
    assert_eq!(tagged(&["rust"]).sum(&db, Essay::LIKES).await?, 12);
    assert_eq!(Essay::query().order(Essay::TAGS.asc()).count(&db).await?, 3);
    assert_eq!(Essay::query().ancestor(&Essay::key(1)).count(&db).await?, 1);
    assert_eq!(by_ann.clone().retain(|essay| essay.likes > 0).count(&db).await?, 1);
    assert_eq!(by_ann.limit(1).sum(&db, Essay::LIKES).await?, 5);
    assert_clean(&db).await
}

pub async fn the_largest_groups_come_first(site: &dyn Site) -> Outcome {
    let (db, meter) = open_metered(site).await?;
    assert_eq!(popular(&db).await?, "");
    stock(&db).await?;
    assert_eq!(popular(&db).await?, "rust 3, db 2, web 1");
    let authors = Essay::query().count_by(Essay::AUTHOR).fetch(&db).await?;
    assert_eq!(authors, [(Some("ann".into()), 2), (None, 1), (Some("bo".into()), 1)]);
    let of_bo = Essay::query().filter(Essay::AUTHOR.eq("bo")).count_by(Essay::TAGS);
    let page = of_bo.page(&db, 2, None).await?;
    assert_eq!(listed(&page.items), "db 1, rust 1");
    assert_eq!(listed(&of_bo.page(&db, 2, page.next.as_ref()).await?.items), "web 1");
    assert_eq!(of_bo.count(&db).await?, 3);
    assert_eq!(
        of_bo.limit(2).explain(&db).await?.to_string(),
        "Limit 2\n  Totals by tags, from the largest down\n"
    );

    let gql =
        Gql::parse("SELECT tags, COUNT(*) AS essays FROM Essay GROUP BY tags LIMIT 1 OFFSET 1")?;
    assert_eq!(
        gql.rows().fetch(&db).await?[0].1,
        *Dynamic::new().set("tags", "db").set("essays", 2)
    );

    db.delete(Essay::key(3)).await?;
    db.put(&Essay::key(2), essay("", &numbered_tags(60), 0)).await?;
    db.put(&Essay::key(4), essay("", "db", 0)).await?;
    meter.take_rows();
    assert_eq!(
        listed(&Essay::query().count_by(Essay::TAGS).limit(2).fetch(&db).await?),
        "db 2, 0 1"
    );
    assert!(meter.take_rows() <= 4);

    let tags = || Essay::query().count_by(Essay::TAGS).dynamic();
    assert_fails(
        Essay::query().count_by(Essay::LIKES).dynamic().fetch(&db).await,
        MissingIndex,
        &["aggregate(by(likes))"],
    );
    assert_fails(
        tags().filter(Essay::LIKES.eq(1)).fetch(&db).await,
        MissingIndex,
        &["aggregate(by(likes, tags))"],
    );
    assert_fails(
        tags().filter(Essay::AUTHOR.gt("a")).fetch(&db).await,
        Invalid,
        &["single equalities"],
    );
    assert_fails(tags().order(Essay::TAGS.asc()).fetch(&db).await, Invalid, &["no sort"]);
    assert_fails(tags().retain(|_| true).fetch(&db).await, Invalid, &["retain"]);
    assert_fails(tags().sum(&db, Essay::LIKES).await, Invalid, &["groups"]);
    assert_clean(&db).await
}

pub async fn the_writers_of_one_group_never_conflict(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let programs = [fleet.open(only::<Tagged>("")).await?, fleet.open(only::<Tagged>("")).await?];
    let attempts = &AtomicUsize::new(0);
    let each = (8 / site.slowness()).max(1);
    let write = async |task: usize| {
        for round in 0..each {
            let put = async |tx: &Transaction| {
                attempts.fetch_add(1, SeqCst);
                let tagged = Tagged { tags: vec!["hot".into()], likes: 2 };
                tx.put(&Tagged::key(format!("{task}-{round}")), tagged).await
            };
            programs[task % 2].transaction(put).await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all((0..32).map(write)).await?;
    assert_eq!(attempts.load(SeqCst), 32 * each);
    let hot = Tagged::query().filter(Tagged::TAGS.contains("hot"));
    assert_eq!(hot.sum(&programs[0], Tagged::LIKES).await?, 64 * each as i64);
    assert_clean(&programs[1]).await
}

pub async fn a_total_that_a_transaction_reads_is_part_of_it(site: &dyn Site) -> Outcome {
    let (db, _) = open_metered(site).await?;
    let book = async |tx: &Transaction| {
        let taken = Essay::query().filter(Essay::TAGS.contains("seat")).count(tx).await?;
        if taken < 3 {
            tx.insert(essay("", &format!("seat {taken}"), 0)).await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all((0..8).map(|_| db.transaction(book))).await?;
    assert_eq!(popular(&db).await?, "seat 3, 0 1, 1 1, 2 1");
    assert_clean(&db).await
}

pub async fn a_race_to_empty_a_group_is_a_conflict_and_not_damage(site: &dyn Site) -> Outcome {
    let (db, _) = open_metered(site).await?;
    let key = db.insert(essay("ann", "rust", 1)).await?.key().clone();
    let tx = db.database().begin().await?;
    tx.write(vec![Write::delete(key.as_any().clone())]).await.remove(0)?;
    db.delete(&key).await?;

    let groups = Gql::parse("SELECT tags, COUNT(*) FROM Essay GROUP BY tags")?.dynamic();
    let outcomes =
        [tx.count(&AnyQuery::new("Essay")).await, tx.count(&AnyQuery::from(&groups)).await];
    let expected = if site.is_shared() { Err(Conflict) } else { Ok(0) };
    for outcome in outcomes {
        assert_eq!(outcome.map_err(|error| error.kind()), expected);
    }
    assert_fails(tx.commit().await, Conflict, &[]);
    assert_clean(&db).await
}

pub async fn an_aggregate_is_built_once_beside_writers_and_crashes(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let old = fleet.open(only::<Uncounted>("")).await?;
    let count = (2_400 / site.slowness() as i64).max(20);
    old.put_many((1..=count).map(|id| (Uncounted::key(id), uncounted("a", 1)))).await?;
    if count > 1_000 {
        fleet.crash_during(only::<Tagged>(""), Work::Counting).await;
    }
    // The build has counted some of the entities that this changes, and not yet others.
    let churn = async {
        old.put_many([1, count].map(|id| (Uncounted::key(id), uncounted("a b", 5)))).await?;
        old.delete_many([2, count - 1].map(Uncounted::key)).await?;
        old.put(&Uncounted::key(count + 1), uncounted("b", 7)).await?;
        assert_eq!(
            Uncounted::query().filter(Uncounted::TAGS.contains("a")).count(&old).await?,
            count as u64 - 2
        );
        // A second program builds the aggregate too.
        fleet.open(only::<Tagged>("")).await
    };
    let (first, second) = fleet.open_around(only::<Tagged>(""), Work::Counting, churn).await;
    old.put(&Uncounted::key(3), uncounted("b", 1)).await?;
    for db in [first?, second?] {
        assert_eq!(
            Tagged::query().count_by(Tagged::TAGS).fetch(&db).await?,
            [("a".into(), count as u64 - 3), ("b".into(), 4)]
        );
        assert_eq!(
            Tagged::query().filter(Tagged::TAGS.contains("b")).sum(&db, Tagged::LIKES).await?,
            18
        );
    }
    assert_eq!(old.verify().await?.totals, 2);
    assert_clean(&old).await
}

pub async fn a_deferred_aggregate_serves_once_it_is_built(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    fleet.open(only::<Uncounted>("")).await?.insert(uncounted("a", 1)).await?;
    let db = fleet.open_with(only::<Essay>(""), deferring_builds()).await?;
    db.insert(essay("", "a", 1)).await?;
    assert_fails(popular(&db).await, Unavailable, &["by(tags)", "being built"]);
    assert_eq!(Essay::query().count(&db).await?, 2);
    db.build_indexes().await?;
    assert_eq!(popular(&db).await?, "a 2");
    assert_clean(&db).await
}

pub async fn an_aggregate_that_fails_or_is_removed_leaves_nothing(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let old = fleet.open(only::<Uncounted>("")).await?;
    let format = async || Ok::<_, Error>(fleet.connect().await?.latest_catalogue().await?.format());
    let too_many = numbered_tags(1_001);
    old.put_many([
        (Uncounted::key(1), uncounted("a", 1)),
        (Uncounted::key(2), uncounted(&too_many, 1)),
    ])
    .await?;
    let error =
        assert_fails(fleet.open(only::<Tagged>("")).await, Invalid, &["1000 groups", "not added"]);
    assert_eq!((error.key(), format().await?), (Some(Uncounted::key(2).as_any()), 1));

    old.delete(Uncounted::key(2)).await?;
    let new = fleet.open(only::<Tagged>("")).await?;
    assert_eq!((format().await?, new.verify().await?.totals), (2, 1));
    assert_fails(
        old.put(&Uncounted::key(2), uncounted(&too_many, 1)).await,
        Invalid,
        &["`tags`", "1000 groups"],
    );

    assert_fails(
        new.remove_aggregate("Essay", &["tags"], None).await,
        NotFound,
        &["by(tags), sum(likes)"],
    );
    new.remove_aggregate("Essay", &["tags"], Some("likes")).await?;
    assert_eq!(format().await?, 1);
    assert_fails(
        Tagged::query().count_by(Tagged::TAGS).fetch(&new).await,
        MissingIndex,
        &["by(tags)"],
    );
    assert_eq!(Tagged::query().filter(Tagged::TAGS.contains("a")).count(&new).await?, 1);
    assert_clean(&new).await
}

pub async fn a_wrong_total_is_found_and_repaired(site: &dyn Site) -> Outcome {
    let (db, meter) = open_metered(site).await?;
    stock(&db).await?;
    meter.loses_totals.store(true, SeqCst);
    db.put(&Essay::key(3), essay("bo", "rust go db", 10)).await?;
    meter.loses_totals.store(false, SeqCst);

    // One sum is wrong. Each of two aggregates lacks a group, and has one too many.
    let report = db.verify().await?;
    assert_eq!((report.faults, report.entities), (5, 4), "{report:?}");
    assert!(
        report.examples.iter().any(|fault| fault.to_string().contains("by(author), sum(likes)"))
    );
    assert_eq!(db.repair().await?.faults, 5);
    assert_eq!(popular(&db).await?, "rust 3, db 2, go 1");
    assert_eq!(Essay::query().filter(Essay::AUTHOR.eq("bo")).sum(&db, Essay::LIKES).await?, 10);
    assert_clean(&db).await
}

type Essays = BTreeMap<i64, Essay>;

async fn write(db: &Handle, random: &mut Rng, essays: &mut Essays) -> Result<()> {
    let id = random.i64(1..20);
    if random.u8(..4) == 0 {
        essays.remove(&id);
        return db.delete(Essay::key(id)).await.map(drop);
    }
    let tags =
        Vec::from_iter((0..random.u8(..4)).map(|_| random.char('a'..='e').to_string())).join(" ");
    let author = ["", "ann", "bo"][random.usize(..3)];
    let written = essay(author, &tags, random.i64(-5..50));
    let stored = db.put(&Essay::key(id), written).await?;
    essays.insert(id, stored.into_inner());
    Ok(())
}

/// How many essays have each tag, the most frequent first.
fn tags_of(essays: &[&Essay]) -> Vec<(String, u64)> {
    let mut groups = Vec::new();
    for tag in ('a'..='e').map(String::from) {
        let count = essays.iter().filter(|essay| essay.tags.contains(&tag)).count();
        if count > 0 {
            groups.push((tag, count as u64));
        }
    }
    groups.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    groups
}

async fn compare(db: &Handle, author: Option<&str>, essays: &Essays) -> Result<()> {
    let theirs = Vec::from_iter(essays.values().filter(|essay| essay.author.as_deref() == author));
    let by_author = Essay::query().filter(Essay::AUTHOR.eq(author));
    assert_eq!(Essay::query().count(db).await?, essays.len() as u64);
    assert_eq!(
        by_author.sum(db, Essay::LIKES).await?,
        theirs.iter().map(|essay| essay.likes).sum::<i64>()
    );
    assert_eq!(
        by_author.max(db, Essay::LIKES).await?,
        theirs.iter().map(|essay| essay.likes).max()
    );
    assert_eq!(by_author.count_by(Essay::TAGS).fetch(db).await?, tags_of(&theirs));
    assert_eq!(popular(db).await?, listed(&tags_of(&Vec::from_iter(essays.values()))));
    Ok(())
}

pub async fn random_totals_agree_with_a_plain_scan(site: &dyn Site) -> Outcome {
    let (db, _) = open_metered(site).await?;
    let mut random = Rng::with_seed(1);
    let mut essays = Essays::new();
    for _ in 0..200 / site.slowness() {
        let author = [None, Some("ann"), Some("bo")][random.usize(..3)];
        write(&db, &mut random, &mut essays).await?;
        compare(&db, author, &essays).await?;
        let seed = random.u64(..);
        let with_own_writes = async |tx: &Transaction| {
            let mut random = Rng::with_seed(seed);
            let mut essays = essays.clone();
            for _ in 0..3 {
                write(tx, &mut random, &mut essays).await?;
            }
            compare(tx, author, &essays).await?;
            Ok::<_, Error>(essays)
        };
        essays = db.transaction(with_own_writes).await?;
    }
    assert_clean(&db).await
}
