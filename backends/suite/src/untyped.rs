//! The database API, which has no models.

use std::time::Duration;

use futures_util::TryStreamExt;
use kinstore::ErrorKind::{
    AlreadyExists, Conflict, Duplicate, Invalid, MissingIndex, NotFound, Unavailable,
};
use kinstore::database::{AnyFilter, AnyQuery, Database, Operator, Write};
use kinstore::manifest::Direction;
use kinstore::prelude::*;
use kinstore::{AnyKey, Dynamic, Gql, Manifest, Result, Value};

use crate::fleet::{Fleet, only};
use crate::site::*;

fn shelf() -> AnyKey {
    AnyKey::new("Shelf", 1)
}

fn jar(id: i64) -> AnyKey {
    shelf().child("Jar", id)
}

fn weighing(grams: impl Into<Value>) -> Dynamic {
    Dynamic::new().set("grams", grams).clone()
}

async fn open_tool(site: &dyn Site) -> Result<Database> {
    Ok(open_with(site, Manifest::of_store(), settings()).await?.database().clone())
}

async fn write_all(db: &Database, writes: impl IntoIterator<Item = Write>) -> Result<()> {
    for outcome in db.write(writes.into_iter().collect()).await {
        outcome?;
    }
    Ok(())
}

async fn ids_of(db: &Database, query: AnyQuery) -> Result<Vec<i64>> {
    Ok(db.fetch(&query).await?.iter().filter_map(|result| result.key.id().number()).collect())
}

pub async fn each_untyped_write_has_its_own_outcome(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    struct Jar {
        #[model(unique)]
        grams: i64,
    }

    let fleet = Fleet::new(site).await?;
    fleet.open(only::<Jar>("")).await?;
    let db = fleet.open(Manifest::of_store()).await?.database().clone();
    let first = db.write(vec![Write::put(jar(1), weighing(1))]).await.remove(0)?.version.unwrap();

    let writes_and_errors = [
        (Write::insert(Some(shelf()), "Jar", weighing(2)), None),
        (Write::insert_at(jar(1), weighing(3)), Some(AlreadyExists)),
        (Write::update(jar(1), first, weighing(4)), None),
        (Write::delete_version(jar(1), first), Some(Conflict)),
        (Write::update(jar(9), first, weighing(5)), Some(NotFound)),
        (Write::put(jar(2), weighing(4)), Some(Duplicate)),
        (Write::put(jar(3), weighing("heavy")), Some(Invalid)),
        (Write::put(jar(0), weighing(6)), Some(Invalid)),
        (Write::insert(None, "__unique__", Dynamic::new()), Some(Invalid)),
        (Write::put(jar(4), weighing(1)), None),
        (Write::delete(jar(8)), None),
    ];
    let (writes, errors): (Vec<_>, Vec<_>) = writes_and_errors.into_iter().unzip();
    let outcomes = db.write(writes).await;
    assert_eq!(
        Vec::from_iter(outcomes.iter().map(|it| it.as_ref().err().map(|it| it.kind()))),
        errors
    );

    let inserted = outcomes[0].clone()?;
    assert_eq!(inserted.key.parent(), Some(shelf()));
    assert_eq!(db.get(&inserted.key).await?.map(|entity| entity.version), inserted.version);
    let stored = db.get_many(&[jar(1), jar(2), jar(4)]).await?;
    let properties = stored.into_iter().map(|entity| entity.map(|it| it.properties));
    assert!(properties.eq([Some(weighing(4)), None, Some(weighing(1))]));
    Ok(())
}

pub async fn a_query_can_be_made_at_run_time(site: &dyn Site) -> Outcome {
    use Operator::*;

    let db = open_tool(site).await?;
    write_all(&db, (1..=5).map(|id| Write::put(jar(id), weighing(id * 10)))).await?;
    let kind = String::from("Jar");
    let name = String::from("grams");
    let jars = || AnyQuery::new(&kind);
    let list = || Value::List(vec![20.into(), 40.into()]);
    let cases = [
        (Equal, 20.into(), vec![2]),
        (NotEqual, 20.into(), vec![1, 3, 4, 5]),
        (Less, 20.into(), vec![1]),
        (AtMost, 20.into(), vec![1, 2]),
        (Greater, 40.into(), vec![5]),
        (AtLeast, 40.into(), vec![4, 5]),
        (In, list(), vec![2, 4]),
        (NotIn, list(), vec![1, 3, 5]),
        (StartsWith, "2".into(), vec![]),
    ];
    for (operator, value, expected) in cases {
        assert_eq!(
            ids_of(&db, jars().filter(AnyFilter::new(&name, operator, value))).await?,
            expected
        );
    }
    for (operator, value) in [(Equal, list()), (In, 20.into()), (StartsWith, 2.into())] {
        assert_fails(
            db.count(&jars().filter(AnyFilter::new(&name, operator, value))).await,
            Invalid,
            &["`grams`"],
        );
    }

    assert_fails(db.fetch(&AnyQuery::new("__unique__")).await, Invalid, &["reserved"]);

    let heaviest = jars().order(&name, Direction::Descending);
    assert_eq!(ids_of(&db, heaviest.clone().offset(1).limit(2)).await?, [4, 3]);
    assert_fails(
        db.fetch(&heaviest.clone().ancestor(&shelf())).await,
        MissingIndex,
        &["ancestor: yes"],
    );
    let page = db.page(&heaviest, 2, None).await?;
    assert_eq!(page.items[0].version, db.get(&jar(5)).await?.map(|entity| entity.version));
    assert_eq!(ids_of(&db, heaviest.clone().start_at(page.next.unwrap())).await?, [3, 2, 1]);

    let projected: Vec<_> = db.stream(&heaviest.clone().project([&name])).try_collect().await?;
    assert_eq!((projected[0].version, &projected[0].properties), (None, &weighing(50)));
    assert_eq!(db.fetch(&heaviest.keys_only()).await?[0].properties, Dynamic::new());
    let gql = Gql::parse("SELECT SUM(grams) AS grams FROM Jar WHERE grams > 30")?.dynamic();
    assert_eq!(db.aggregate(&gql).await?, weighing(90));
    assert_eq!(ids_of(&db, AnyQuery::from(&gql)).await?, [4, 5]);
    Ok(())
}

pub async fn an_owned_transaction_commits_conflicts_or_rolls_back(site: &dyn Site) -> Outcome {
    let db = open_tool(site).await?;
    let on_shelf = || AnyQuery::new("Jar").ancestor(&shelf());
    write_all(&db, [Write::put(jar(1), weighing(1))]).await?;
    let winner = db.begin().await?;
    let loser = db.begin().await?;
    let undone = db.begin().await?;
    for (id, tx) in [(2, &winner), (3, &loser), (4, &undone)] {
        write_all(tx, [Write::delete(jar(1)), Write::put(jar(id), weighing(id))]).await?;
        assert_eq!(ids_of(tx, on_shelf()).await?, [id]);
    }
    assert_eq!(ids_of(&db, on_shelf()).await?, [1]);
    assert_fails(winner.begin().await, Invalid, &["inside another"]);

    let kept = Database::clone(&undone);
    undone.rollback();
    assert_fails(kept.get(&jar(1)).await, Invalid, &["has ended"]);
    // It can be handed to another task.
    tokio::spawn(winner.commit()).await??;
    assert_fails(loser.commit().await, Conflict, &[]);
    assert_eq!(ids_of(&db, on_shelf()).await?, [2]);
    Ok(())
}

pub async fn a_forgotten_transaction_ends_at_its_deadline(site: &dyn Site) -> Outcome {
    let mut settings = settings();
    settings.transaction_deadline = Duration::from_millis(20);
    let db = open_with(site, Manifest::of_store(), settings).await?;
    let tx = db.database().begin().await?;
    while tx.get(&jar(1)).await.is_ok() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_fails(
        write_all(&tx, [Write::put(jar(1), weighing(1))]).await,
        Unavailable,
        &["did not commit within"],
    );
    assert_fails(tx.commit().await, Unavailable, &["changed nothing"]);
    Ok(())
}

pub async fn untyped_writes_keep_their_order_beside_a_rival(site: &dyn Site) -> Outcome {
    let db = open_tool(site).await?;
    let rounds = 300 / site.slowness().pow(2);
    let rival = async {
        for _ in 0..rounds {
            write_all(&db, [Write::put(jar(1), weighing(0))]).await?;
        }
        Result::<()>::Ok(())
    };
    let insert_and_delete = async {
        for _ in 0..rounds {
            db.write(vec![Write::insert_at(jar(1), weighing(1)), Write::delete(jar(1))])
                .await
                .remove(1)?;
            assert_ne!(db.get(&jar(1)).await?.map(|entity| entity.properties), Some(weighing(1)));
        }
        Ok(())
    };
    tokio::try_join!(rival, insert_and_delete)?;
    Ok(())
}

pub async fn a_refusal_does_not_spoil_a_transaction_when_another_kind_appears(
    site: &dyn Site,
) -> Outcome {
    let db = open_tool(site).await?;
    write_all(&db, [Write::put(jar(1), weighing(1))]).await?;
    let tx = db.begin().await?;
    write_all(&db, [Write::insert(None, "Lid", Dynamic::new())]).await?;
    let too_long = Write::put(jar(2), weighing("x".repeat(2_000)));
    assert_fails(write_all(&tx, [too_long, Write::delete(jar(1))]).await, Invalid, &["1500"]);
    tx.commit().await?;
    assert_eq!(db.get(&jar(1)).await?, None);
    Ok(())
}

pub async fn versions_rise_with_each_write(site: &dyn Site) -> Outcome {
    // With a seed, the versions that a program draws are in no order.
    let mut settings = settings();
    settings.seed = Some(1);
    let db = open_with(site, Manifest::of_store(), settings).await?;
    let key = Dynamic::key("Note", 1);
    let mut last = 0;
    for round in 0..12 {
        let put = if round % 2 == 0 {
            db.put(&key, Dynamic::new()).await?
        } else {
            db.transaction(async |tx| tx.put(&key, Dynamic::new()).await).await?
        };
        assert_eq!(db.get(&key).await?.unwrap().version(), put.version());
        assert!(put.version().number() > last);
        last = put.version().number();
    }
    Ok(())
}

pub async fn a_batch_has_a_cursor_for_each_result(site: &dyn Site) -> Outcome {
    let db = open_with(site, Manifest::of_store(), settings()).await?;
    let note = |id: i64| Dynamic::new().set("third", id / 3).set("n", id).clone();
    db.put_many((1..=9).map(|id| (Dynamic::key("Note", id), note(id)))).await?;
    let db = db.database();
    let ids = |batch: &kinstore::database::Batch| {
        Vec::from_iter(batch.results.iter().filter_map(|(result, _)| result.key.id().number()))
    };
    let notes = AnyQuery::new("Note");
    let batch = db.batch(&notes.clone().offset(2).limit(5), 3).await?;
    assert_eq!((batch.skipped, ids(&batch), batch.has_more), (2, vec![3, 4, 5], true));
    let between =
        notes.clone().start_at(batch.skipped_cursor.unwrap()).end_at(batch.results[1].1.clone());
    assert_eq!(ids(&db.batch(&between, 9).await?), [3, 4]);
    let last = db.batch(&notes.clone().offset(7).limit(2), 3).await?;
    assert_eq!((ids(&last), last.has_more), (vec![8, 9], false));
    assert_eq!(db.batch(&notes.clone().offset(20), 3).await?.skipped, 9);

    let firsts = db.batch(&notes.distinct_on(["third"]), 9).await?;
    assert_eq!(ids(&firsts), [1, 3, 6, 9]);
    assert_eq!(firsts.results[1].0.properties.get("n"), Some(&3.into()));
    Ok(())
}

pub async fn reserved_ids_are_not_allocated(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let db = db.database();
    let next = db.allocate_ids("Note", 1).await?.end;
    db.reserve_ids("Note", &[7, next + 5, next + 2, (1 << 52) - 1, i64::MAX]).await?;
    assert_eq!(db.allocate_ids("Note", 1).await?.start, next + 6);
    Ok(())
}

pub async fn metadata_kinds_describe_the_store(site: &dyn Site) -> Outcome {
    let db = open_tool(site).await?;
    let mixed = [1.into(), "one".into(), Value::Null, 1.5.into(), true.into(), shelf().into()];
    let mut writes =
        Vec::from_iter((1..).zip(mixed).map(|(id, grams)| Write::put(jar(id), weighing(grams))));
    writes.push(Write::put(
        shelf(),
        Dynamic::new().set("height", 3).set_unindexed("note", "dusty").clone(),
    ));
    writes.push(Write::put(AnyKey::new("Crate", 1), weighing(1)));
    writes.push(Write::put(AnyKey::new("Sack", 1).in_namespace("cellar"), weighing(1)));
    write_all(&db, writes).await?;
    write_all(&db, [Write::delete(AnyKey::new("Crate", 1)), Write::delete(jar(4))]).await?;

    let query = |text: &str| AnyQuery::from(&Gql::parse(text).unwrap().dynamic());
    let names = async |db: &Database, text: &str| {
        let results = db.fetch(&query(text)).await?;
        let name = |key: &AnyKey| key.id().name().unwrap_or("#").to_owned();
        Result::<_>::Ok(Vec::from_iter(results.iter().map(|result| name(&result.key))))
    };
    assert_eq!(names(&db, "SELECT __key__ FROM __kind__").await?, ["Jar", "Shelf"]);
    assert_eq!(
        names(&db, "SELECT * FROM __kind__ WHERE __key__ > KEY(__kind__, 'Jar')").await?,
        ["Shelf"]
    );
    assert_eq!(
        names(&db, "SELECT * FROM __kind__ WHERE __key__ = KEY(__kind__, 'Crate')").await?,
        [""; 0]
    );
    assert_eq!(names(&db, "SELECT * FROM __namespace__").await?, ["#", "cellar"]);
    assert_eq!(names(&db, "SELECT * FROM __property__ LIMIT 1 OFFSET 1").await?, ["height"]);
    let cellar = db.namespace("cellar")?;
    assert_eq!(names(&cellar, "SELECT * FROM __kind__").await?, ["Sack"]);
    assert_eq!(names(&cellar, "SELECT * FROM __namespace__").await?, ["cellar"]);
    assert_eq!(db.count(&AnyQuery::new("__property__")).await?, 2);

    let jars = AnyKey::new("__kind__", "Jar");
    let found = db.fetch(&AnyQuery::new("__property__").ancestor(&jars)).await?;
    let types = ["NULL", "INT64", "BOOLEAN", "STRING", "REFERENCE"].map(Value::from);
    assert_eq!(found.len(), 1);
    assert_eq!(found[0].key, jars.child("__property__", "grams"));
    assert_eq!(
        found[0].properties.get("property_representation"),
        Some(&Value::List(types.into()))
    );

    for text in [
        "SELECT * FROM __unique__",
        "SELECT * FROM __kind__ ORDER BY __key__ DESC",
        "SELECT * FROM __kind__ WHERE a = 1",
    ] {
        assert_eq!(names(&db, text).await.unwrap_err().kind(), Invalid, "{text}");
    }
    assert_eq!(
        write_all(&db, [Write::put(jars, Dynamic::new())]).await.unwrap_err().kind(),
        Invalid
    );
    assert_eq!(db.watch(&AnyQuery::new("__kind__")).try_next().await.unwrap_err().kind(), Invalid);
    Ok(())
}
