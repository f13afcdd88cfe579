//! The typed builder and GQL.

use futures_util::TryStreamExt;
use kinstore::ErrorKind::Invalid;
use kinstore::prelude::*;
use kinstore::{Dynamic, Gql, Value};

use crate::models::*;
use crate::site::*;

/// The ids of a query's results.
async fn found(db: &Datastore, query: Query<Item>) -> Vec<i64> {
    ids(&query.fetch(db).await.unwrap())
}

pub async fn latest_ten_are_newest_first(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let book = Book::key("a");
    for name in ["a", "ab"] {
        db.insert_many_under(&Book::key(name), (0..15).map(|at| note(&format!("{name}{at}"))))
            .await?;
    }
    let texts = |notes: Vec<Entity<Note>>| {
        notes.iter().map(|it| it.text.clone()).collect::<Vec<_>>().join(" ")
    };
    let latest = Note::query().ancestor(&book).order(Note::CREATED.desc());
    assert_eq!(
        texts(latest.clone().limit(10).fetch(&db).await?),
        "a14 a13 a12 a11 a10 a9 a8 a7 a6 a5"
    );
    assert_eq!(texts(latest.clone().offset(13).limit(10).fetch(&db).await?), "a1 a0");
    assert_eq!(texts(latest.clone().limit(0).fetch(&db).await?), "");
    db.insert_under(&book, note("new")).await?;
    assert_eq!(latest.first(&db).await?.unwrap().text, "new");
    assert_eq!(latest.limit(10).fetch(&db).await?[0].text, "new");
    Ok(())
}

pub async fn ranges_keep_their_bounds(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, (0..4).map(priced)).await?;
    let all = Item::query();
    let price = Item::PRICE;
    assert_eq!(found(&db, all.clone().filter(price.ge(1)).filter(price.le(1))).await, [2]);
    assert_eq!(found(&db, all.clone().filter(price.lt(3))).await, [1, 2, 3]);
    assert_eq!(found(&db, all.clone().filter(price.gt(0)).order(price.desc())).await, [4, 3, 2]);
    assert_eq!(found(&db, all.clone().filter(price.gt(2).and(price.lt(1)))).await, [0; 0]);
    assert_eq!(
        found(&db, all.clone().filter(price.not_in([0, 2])).order(price.desc())).await,
        [4, 2]
    );
    assert_eq!(found(&db, all.filter(price.is_in(Vec::<i64>::new()))).await, [0; 0]);
    Ok(())
}

pub async fn negative_numbers_sort_first(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [20, -5, 0].map(|n| Item { weight: n as f64, ..priced(n) })).await?;
    assert_eq!(found(&db, Item::query().order(Item::PRICE.asc())).await, [2, 3, 1]);
    assert_eq!(found(&db, Item::query().order(Item::WEIGHT.asc())).await, [2, 3, 1]);
    assert_eq!(found(&db, Item::query().filter(Item::WEIGHT.eq(-0.0))).await, [3]);
    Ok(())
}

pub async fn columns_do_not_run_together(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let item =
        |(name, shelf): (&str, &str)| Item { name: name.into(), shelf: shelf.into(), ..priced(0) };
    stock(&db, [("ab", "c"), ("a", "bc")].map(item)).await?;
    assert_eq!(
        found(&db, Item::query().order(Item::NAME.asc()).order(Item::SHELF.asc())).await,
        [2, 1]
    );
    assert_eq!(
        found(&db, Item::query().filter(Item::NAME.eq("a")).order(Item::SHELF.asc())).await,
        [2]
    );
    Ok(())
}

pub async fn a_range_never_matches_none(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [None, Some(1), Some(5)].map(|rating| Item { rating, ..priced(0) })).await?;
    assert_eq!(found(&db, Item::query().filter(Item::RATING.lt(5))).await, [2]);
    assert_eq!(
        found(&db, Item::query().filter(Item::RATING.le(5)).order(Item::RATING.desc())).await,
        [3, 2]
    );
    assert_eq!(found(&db, Item::query().filter(Item::RATING.eq(None))).await, [1]);
    assert_eq!(found(&db, Item::query().filter(Item::RATING.ne(1))).await, [1, 3]);
    assert_eq!(
        found(&db, Gql::parse("SELECT * FROM Product WHERE rating < 5")?.entities()).await,
        [2]
    );
    Ok(())
}

pub async fn update_removes_old_index_entries(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let with = |tag| Item::query().filter(Item::TAGS.contains(tag)).order(Item::PRICE.asc());
    stock(&db, [tagged(1, &["a", "b"])]).await?;
    assert_eq!((found(&db, with("a")).await, found(&db, with("c")).await), (vec![1], vec![]));
    stock(&db, [Item { name: "renamed".into(), ..tagged(1, &["b", "c"]) }]).await?;
    assert_eq!((found(&db, with("a")).await, found(&db, with("c")).await), (vec![], vec![1]));
    assert_eq!(with("b").fetch(&db).await?[0].name, "renamed");
    db.delete(Item::key(1)).await?;
    assert_eq!(found(&db, with("b")).await, [0; 0]);
    assert_clean(&db).await
}

pub async fn lists_match_by_element(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [tagged(3, &["a", "z"]), tagged(2, &["m"]), tagged(1, &[]), tagged(0, &["a", "m"])])
        .await?;
    let all = Item::query();
    let tags = Item::TAGS;
    assert_eq!(
        found(&db, all.clone().filter(tags.contains("a")).filter(tags.contains("z"))).await,
        [1]
    );
    assert_eq!(found(&db, all.clone().filter(tags.gt("a")).filter(tags.lt("z"))).await, [2, 4]);
    assert_eq!(found(&db, all.clone().order(tags.desc())).await, [1, 2, 4]);
    let cheap = all.filter(tags.contains_any(["a", "m"])).filter(Item::PRICE.lt(3));
    assert_eq!(found(&db, cheap.order(Item::PRICE.asc())).await, [4, 2]);
    Ok(())
}

pub async fn or_with_a_sort_works_in_every_form(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let named = |item| Item { name: "x".into(), ..item };
    stock(&db, [tagged(5, &["a"]), named(priced(7)), priced(9), named(tagged(6, &["a"]))]).await?;
    let query = Item::query()
        .filter(Item::TAGS.contains("a").or(Item::NAME.eq("x")))
        .order(Item::PRICE.desc());
    assert_eq!(found(&db, query.clone()).await, [2, 4, 1]);
    assert_eq!(query.clone().keys_only().fetch(&db).await?, [2, 4, 1].map(Item::key));
    assert_eq!(query.count(&db).await?, 3);
    let first = query.page(&db, 2, None).await?;
    let second = query.page(&db, 2, first.next.as_ref()).await?;
    assert_eq!(
        (ids(&first.items), ids(&second.items), second.has_more()),
        (vec![2, 4], vec![1], false)
    );
    assert_eq!(query.page_before(&db, 2, &second.previous.unwrap()).await?, first);
    Ok(())
}

pub async fn keys_filter_and_sort(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [5, 3, 4].map(priced)).await?;
    assert_eq!(found(&db, Item::query().filter(Item::KEY.gt(Item::key(1)))).await, [2, 3]);
    assert_eq!(found(&db, Item::query().order(Item::KEY.desc())).await, [3, 2, 1]);
    let some = Item::KEY.is_in([1, 2, 9].map(Item::key));
    assert_eq!(found(&db, Item::query().filter(some).order(Item::PRICE.asc())).await, [2, 1]);
    Ok(())
}

pub async fn an_ancestor_query_includes_the_ancestor(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let book = Book::key("a");
    let top = book.child::<Folder>(1);
    let inner = top.child::<Folder>(2);
    let folders = [(top.clone(), 20), (inner.child(3), 30), (inner, 10), (book.child(4), 0)];
    db.put_many(folders.map(|(key, size)| (key, Folder { size }))).await?;
    db.put(&book.child(5), note("a")).await?;
    assert_eq!(
        ids(&Folder::query().ancestor(&top).order(Folder::SIZE.desc()).fetch(&db).await?),
        [3, 1, 2]
    );
    assert_eq!(
        ids(&Folder::query().ancestor(&book).order(Folder::SIZE.desc()).fetch(&db).await?),
        [3, 1, 2, 4]
    );
    assert_eq!(ids(&Dynamic::kindless().ancestor(&book).fetch(&db).await?), [1, 2, 3, 4, 5]);
    assert_clean(&db).await
}

pub async fn projections_are_typed(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [tagged(2, &["b", "a", "b"]), tagged(1, &["a"])]).await?;
    let pairs = Item::query().order(Item::TAGS.asc()).project((Item::TAGS, Item::PRICE));
    let rows = |rows: Vec<(Key<Item>, (String, i64))>| {
        format!("{:?}", rows.iter().map(|(key, it)| (id(key), it)).collect::<Vec<_>>())
    };
    assert_eq!(rows(pairs.fetch(&db).await?), r#"[(2, ("a", 1)), (1, ("a", 2)), (1, ("b", 2))]"#);
    assert_eq!(
        rows(pairs.distinct_on(Item::TAGS).fetch(&db).await?),
        r#"[(2, ("a", 1)), (1, ("b", 2))]"#
    );
    assert_eq!(
        Item::query().project(Item::RATING).distinct().fetch(&db).await?,
        [(Item::key(1), None)]
    );

    let written = db.insert(note("a")).await?;
    assert_eq!(Note::query().project(Note::CREATED).first(&db).await?.unwrap().1, written.created);
    Ok(())
}

pub async fn prefixes_match_text(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let names = ["a", "ab", "ab\0", "ab\u{10ffff}z", "ac", ""];
    stock(&db, names.map(|name| Item { name: name.into(), ..priced(0) })).await?;
    let starting = |prefix| Item::query().filter(Item::NAME.starts_with(prefix));
    assert_eq!(found(&db, starting("ab")).await, [2, 3, 4]);
    assert_eq!(found(&db, starting("ab").order(Item::NAME.desc())).await, [4, 3, 2]);
    assert_eq!(found(&db, starting("ab\0")).await, [3]);
    assert_eq!(found(&db, starting("")).await, [6, 1, 2, 3, 4, 5]);
    Ok(())
}

pub async fn aggregates_add_up(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    assert_eq!(Item::query().average(&db, Item::PRICE).await?, None);
    let item = |(price, rating)| Item { rating, weight: 0.5, ..priced(price) };
    stock(&db, [(i64::MAX, Some(1)), (1, None), (-2, Some(4))].map(item)).await?;
    assert_eq!(Item::query().sum(&db, Item::PRICE).await?, i64::MAX - 1);
    assert_fails(
        Item::query().limit(2).sum(&db, Item::PRICE).await,
        Invalid,
        &["`cost`", "does not fit"],
    );
    assert_eq!(Item::query().sum(&db, Item::WEIGHT).await?, 1.5);
    assert_eq!(Item::query().average(&db, Item::RATING).await?, Some(2.5));
    assert_eq!(Item::query().offset(1).count(&db).await?, 2);

    let gql = "AGGREGATE COUNT(*) AS n, COUNT_UP_TO(1), SUM(rating), AVG(weight) \
               OVER (SELECT * FROM Product WHERE cost < 5)";
    let mut expected = Dynamic::new();
    expected.set("n", 2).set("property_1", 1).set("property_2", 4).set("property_3", 0.5);
    assert_eq!(Gql::parse(gql)?.aggregate(&db).await?, expected);
    Ok(())
}

pub async fn a_stream_gives_every_result(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    db.put_many((1..=1_600).map(|id| (Book::key("a").child(id), Folder { size: id % 3 }))).await?;
    let query = Folder::query().ancestor(&Book::key("a")).order(Folder::SIZE.desc()).limit(1_500);
    let streamed: Vec<_> = query.stream(&db).try_collect().await?;
    let mut expected: Vec<i64> = (1..=1_600).collect();
    expected.sort_by_key(|id| -(id % 3));
    assert_eq!(ids(&streamed), expected[..1_500]);
    assert_eq!(query.fetch(&db).await?, streamed);
    Ok(())
}

pub async fn explain_names_indexes_and_ranges(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let latest = Note::query().ancestor(&Book::key("a")).order(Note::CREATED.desc()).limit(10);
    let expected = "Limit 10\n  IndexScan Note(ancestor, created desc): under KEY('Book', 'a')\n";
    assert_eq!(latest.explain(&db).await?.to_string(), expected);
    let either = Item::SHELF.eq("s").and(Item::RATING.eq(3)).or(Item::WEIGHT.gt(1.5));
    let expected = "\
Union of, without duplicates:
  Zigzag on __key__
    IndexScan Product(shelf), built in: shelf = 's'
    IndexScan Product(rating), built in: rating = 3
  IndexScan Product(weight), built in: weight > 1.5
";
    assert_eq!(Item::query().filter(either).explain(&db).await?.to_string(), expected);
    Ok(())
}

pub async fn gql_converts_literals_to_declared_types(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [Item { weight: 2.0, ..priced(3) }]).await?;
    let run = async |rest: &str| {
        Gql::parse(&format!("SELECT * FROM {rest}"))?.dynamic().rows().count(&db).await
    };
    assert_eq!(run("Product WHERE weight = 2 AND cost = 3.0").await?, 1);
    assert_fails(run("Product WHERE cost = 3.5").await, Invalid, &["`cost`", "an integer", "3.5"]);
    assert_fails(run("Product WHERE cost = '3'").await, Invalid, &["`cost`", "an integer"]);
    assert_fails(run("Product WHERE cots = 3").await, Invalid, &["did you mean `cost`"]);
    assert_fails(run("Note ORDER BY text").await, Invalid, &["`Note.text`", "indexed = false"]);
    assert_fails(
        Gql::parse("SELECT * FROM Note")?.entities::<Item>().fetch(&db).await,
        Invalid,
        &["FROM Product"],
    );
    Ok(())
}

pub async fn gql_takes_bindings_and_cloud_spellings(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let hostile = "x' OR name = '";
    stock(&db, [tagged(1, &["a"]), tagged(2, &["b"]), Item { name: hostile.into(), ..priced(3) }])
        .await?;
    let bound = Gql::parse("SELECT * FROM Product WHERE name = :1")?.bind(1, hostile);
    assert_eq!(found(&db, bound.entities()).await, [3]);
    let listed =
        Gql::parse("SELECT * FROM Product WHERE cost IN @all ORDER BY cost DESC LIMIT @n")?;
    assert_eq!(
        found(&db, listed.clone().bind("all", vec![1, 3]).bind("n", 1).entities()).await,
        [3]
    );
    assert_fails(listed.rows().fetch(&db).await, Invalid, &["column 37", "no value"]);
    let spellings = [
        (r#"tags CONTAINS "a" OR (2 = `cost` AND rating IS NULL)"#, vec![1, 2]),
        (r#""b" IN tags"#, vec![2]),
        ("cost NOT IN ARRAY(1, 2)", vec![3]),
        ("__key__ HAS ANCESTOR KEY(PROJECT('p'), Product, 2)", vec![2]),
        ("KEY(Product, 1) HAS DESCENDANT __key__", vec![1]),
    ];
    for (condition, expected) in spellings {
        let gql = Gql::parse(&format!("select * from Product where {condition};"))?.dynamic();
        assert_eq!(ids(&gql.entities::<Item>().fetch(&db).await?), expected, "{condition}");
    }
    let cursor =
        Gql::parse("SELECT * FROM Product")?.rows().page(&db, 1, None).await?.next.unwrap();
    let resumed = Gql::parse("SELECT * FROM Product OFFSET @c + 1")?.bind_cursor("c", cursor);
    assert_eq!(found(&db, resumed.entities()).await, [3]);
    Ok(())
}

pub async fn nested_entities_are_queried_by_dotted_name(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let address = |city: &str| Dynamic::new().set("city", city).clone();
    let mut listed = Dynamic::new();
    let mut hidden = Dynamic::new();
    listed.set("homes", vec![address("Brno"), address("Oslo")]);
    hidden.set_unindexed("homes", address("Oslo"));
    db.put_many([(Dynamic::key("Person", 1), listed.clone()), (Dynamic::key("Person", 2), hidden)])
        .await?;
    let found = Dynamic::query("Person")
        .filter(Dynamic::property("homes.city").eq("Oslo"))
        .fetch(&db)
        .await?;
    assert_eq!((ids(&found), &*found[0]), (vec![1], &listed));
    assert_eq!(
        Dynamic::query("Person")
            .filter(Dynamic::property("age").eq(Value::Null))
            .count(&db)
            .await?,
        0
    );
    assert_clean(&db).await
}

pub async fn only_a_bare_gql_key_is_in_the_handles_namespace(site: &dyn Site) -> Outcome {
    let db = open(site).await?.namespace("n")?;
    let targets = ["n", "", "other"].map(|namespace| Book::key(1).in_namespace(namespace));
    for (id, target) in (1..).zip(&targets) {
        let link = Dynamic::new().set("to", target).clone();
        db.put(&Dynamic::key("Link", id).in_namespace("n"), link).await?;
    }
    let cases = [
        ("to = KEY(Book, 1)", vec![1]),
        ("to IN (KEY(Book, 1), KEY(NAMESPACE(''), Book, 1))", vec![1, 2]),
        ("to = KEY(Book, 1) OR to = :bound", vec![1, 2]),
        ("to = KEY(NAMESPACE('other'), Book, 1)", vec![3]),
    ];
    for (condition, expected) in cases {
        let gql = Gql::parse(&format!("SELECT * FROM Link WHERE {condition}"))?.dynamic();
        let links = gql.bind("bound", &targets[1]).entities::<Dynamic>().fetch(&db).await?;
        assert_eq!(ids(&links), expected, "{condition}");
    }
    Ok(())
}

pub async fn an_optional_text_is_compared_with_a_borrowed_one(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let ann = Some("ann".to_owned());
    db.put_many([
        (Note::key(1), Note { author: ann.clone(), ..note("") }),
        (Note::key(2), note("")),
    ])
    .await?;
    let found = async |filter: kinstore::Filter<Note>| {
        Note::query().filter(filter).dynamic().fetch(&db).await.map(|notes| ids(&notes))
    };
    assert_eq!(found(Note::AUTHOR.eq(ann.as_deref())).await?, [1]);
    assert_eq!(found(Note::AUTHOR.eq(&ann)).await?, [1]);
    assert_eq!(found(Note::AUTHOR.eq(None)).await?, [2]);
    assert_eq!(found(Note::AUTHOR.is_in([Some("ann"), None])).await?, [1, 2]);
    Ok(())
}

pub async fn the_least_and_the_greatest_pass_over_none(site: &dyn Site) -> Outcome {
    let meter = std::sync::Arc::<crate::metered::Meter>::default();
    let db = Datastore::open(meter.around(site.connect().await?), manifest(), settings()).await?;
    assert_eq!(Item::query().max(&db, Item::PRICE).await?, None);
    let item = |number: u8| {
        let rating = number.is_multiple_of(2).then_some(number);
        Item { rating, ..tagged(-i64::from(number), &["m", &number.to_string()]) }
    };
    stock(&db, (1..=41).map(item)).await?;

    meter.take_rows();
    assert_eq!(Item::query().min(&db, Item::PRICE).await?, Some(-41));
    assert_eq!(Item::query().min(&db, Item::RATING).await?, Some(2));
    assert_eq!(Item::query().filter(Item::RATING.lt(9)).max(&db, Item::RATING).await?, Some(8));
    assert!(meter.take_rows() < 20, "an index has each of those in order");

    let cheap = Item::query().filter(Item::PRICE.lt(-8));
    assert_eq!(cheap.min(&db, Item::RATING).await?, Some(10));
    assert_eq!(cheap.min(&db, Item::TAGS).await?.as_deref(), Some("10"));
    assert_eq!(cheap.max(&db, Item::KEY).await?, Some(Item::key(41)));
    assert_eq!(cheap.limit(3).max(&db, Item::PRICE).await?, Some(-39));
    assert_eq!(Item::query().filter(Item::RATING.eq(None)).max(&db, Item::RATING).await?, None);

    let row = Gql::parse("SELECT MIN(cost), COUNT(*), MAX(tags), MAX(nothing) FROM Product")?
        .aggregate(&db)
        .await?;
    let values = Vec::from_iter(
        (1..=4).map(|number| row.get(&format!("property_{number}")).unwrap().to_string()),
    );
    assert_eq!(values, ["-41", "41", "'m'", "NULL"]);
    Ok(())
}
