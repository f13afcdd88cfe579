//! Queries that read more than they return, and queries with a thousand values.

use std::sync::Arc;

use futures_util::TryStreamExt;
use kinstore::ErrorKind::Invalid;
use kinstore::prelude::*;
use kinstore::{Gql, Query, Result};

use crate::metered::Meter;
use crate::models::*;
use crate::site::*;

/// Checks every way to run a query against the ids that it should give.
async fn assert_gives(db: &Datastore, query: &Query<Item>, expected: &[i64]) -> Result<()> {
    let query = query.clone().dynamic();
    assert_eq!(ids(&query.fetch(db).await?), expected);
    assert_eq!(ids(&query.stream(db).try_collect::<Vec<_>>().await?), expected);
    assert_eq!(query.count(db).await?, expected.len() as u64);
    assert_eq!(ids(&query.clone().offset(1).limit(2).fetch(db).await?), expected[1..3]);
    let keys = query.clone().keys_only().fetch(db).await?;
    assert_eq!(Vec::from_iter(keys.iter().map(id)), expected);

    let mut cursor = None;
    for expected in expected.chunks(expected.len().div_ceil(3)) {
        let page = query.page(db, expected.len(), cursor.as_ref()).await?;
        assert_eq!(ids(&page.items), expected);
        cursor = page.next;
    }
    assert_eq!(cursor, None);
    Ok(())
}

fn weighed(price: i64) -> Item {
    Item { weight: (price % 10) as f64, ..priced(price) }
}

pub async fn a_second_inequality_is_a_filter_where_that_is_allowed(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, (1..=60).map(weighed)).await?;
    let dear = Item::query().filter(Item::PRICE.gt(20)).order(Item::PRICE.desc());
    let heavy = dear.filter(Item::WEIGHT.ge(9.0)).dynamic();
    assert_fails(heavy.fetch(&db).await, Invalid, &["`weight`", "allow_filtering"]);

    let heavy = heavy.allow_filtering();
    assert_gives(&db, &heavy, &[59, 49, 39, 29]).await?;
    let expected = "Filter weight >= 9.0\n  IndexScan Product(cost desc), built in: cost > 20\n";
    assert_eq!(heavy.explain(&db).await?.to_string(), expected);

    let gql =
        "SELECT SUM(cost) AS sum FROM Product WHERE weight >= 9 AND cost > 20 ALLOW FILTERING";
    assert_eq!(Gql::parse(gql)?.aggregate(&db).await?.get("sum"), Some(&176.into()));
    Ok(())
}

pub async fn an_unindexed_property_is_filtered_only_where_that_is_allowed(
    site: &dyn Site,
) -> Outcome {
    let db = open(site).await?;
    let long = "b".repeat(5_000);
    db.put_many((1..).map(Note::key).zip(["a", &long, "ab", "c"].map(note))).await?;
    let wanted = Note::query().filter(Note::TEXT.starts_with("a").or(Note::TEXT.eq(&long)));
    assert_eq!(ids(&wanted.clone().allow_filtering().fetch(&db).await?), [1, 2, 3]);
    assert_fails(wanted.dynamic().fetch(&db).await, Invalid, &["`Note.text`", "allow_filtering"]);

    let run = async |rest: &str| {
        Gql::parse(&format!("SELECT * FROM Note {rest}"))?.dynamic().rows().count(&db).await
    };
    assert_eq!(run("WHERE text IN ('a', 'c') ALLOW FILTERING").await?, 2);
    assert_fails(run("WHERE txet = 'a' ALLOW FILTERING").await, Invalid, &["no property `txet`"]);
    assert_fails(
        run("WHERE text > 'a' ORDER BY text ALLOW FILTERING").await,
        Invalid,
        &["indexed = false"],
    );
    Ok(())
}

pub async fn retain_comes_before_limits_counts_and_deletes(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, (1..=60).map(weighed)).await?;
    let light = Item::query().order(Item::PRICE.desc()).retain(|item| item.weight < 1.0);
    let light = light.retain(|item| id(item.key()) != 30);
    assert_gives(&db, &light, &[60, 50, 40, 20, 10]).await?;
    assert!(light.explain(&db).await?.to_string().starts_with("Filter by a closure\n"));
    assert_eq!(light.sum(&db, Item::PRICE).await?, 180);

    let last = light.page(&db, 4, None).await?.next.unwrap();
    assert_eq!(ids(&light.page_before(&db, 2, &last).await?.items), [40, 20]);
    assert_eq!(light.delete(&db).await?, 5);
    assert_eq!(Item::query().count(&db).await?, 55);
    Ok(())
}

pub async fn a_page_of_many_values_costs_their_number_plus_its_results(site: &dyn Site) -> Outcome {
    let shelves = 1_000 / site.slowness() as i64;
    let items = 8 * shelves;
    let meter = Arc::<Meter>::default();
    let db = Datastore::open(meter.around(site.connect().await?), manifest(), settings()).await?;
    let shelf = |number: i64| format!("{:04}", number % shelves);
    stock(&db, (1..=items).map(|price| Item { shelf: shelf(price), ..priced(price) })).await?;
    let most_rows = 3 * (shelves as usize + 20);

    let feed =
        Item::query().filter(Item::SHELF.is_in((0..shelves).map(shelf))).order(Item::PRICE.desc());
    meter.take_rows();
    let page = feed.page(&db, 20, None).await?;
    assert_eq!(ids(&page.items), Vec::from_iter((items - 19..=items).rev()));
    assert!(meter.take_rows() <= most_rows);
    let page = feed.page(&db, 20, page.next.as_ref()).await?;
    assert_eq!(ids(&page.items), Vec::from_iter((items - 39..=items - 20).rev()));
    assert!(meter.take_rows() <= most_rows);

    let others = Item::query()
        .filter(Item::SHELF.not_in((0..shelves).filter(|number| *number != 7).map(shelf)));
    assert_gives(&db, &others, &Vec::from_iter((0..8).map(|round| 7 + round * shelves))).await?;
    meter.take_rows();
    assert_eq!(others.limit(20).fetch(&db).await?.len(), 8);
    assert!(meter.take_rows() <= most_rows);

    let odd =
        Item::query().filter(Item::PRICE.not_in((1..=shelves).map(|number| 2 * number))).limit(40);
    assert_eq!(ids(&odd.fetch(&db).await?), Vec::from_iter((1..80).step_by(2)));
    assert_eq!(odd.limit(usize::MAX).count(&db).await?, 7 * shelves as u64);

    let by_key =
        Item::query().filter(Item::KEY.is_in((1..=shelves).map(|number| Item::key(3 * number))));
    assert_gives(&db, &by_key, &Vec::from_iter((1..=shelves).map(|number| 3 * number))).await?;
    assert_eq!(by_key.count(&db).await?, shelves as u64);
    Ok(())
}
