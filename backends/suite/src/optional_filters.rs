//! Filters that may be absent, and all or any of many.

use futures_util::StreamExt;
use kinstore::Filter;
use kinstore::prelude::*;

use crate::models::*;
use crate::site::*;

fn any_price(prices: &[i64]) -> Query<Item> {
    Item::query().filter(Filter::any(prices.iter().map(|price| Item::PRICE.eq(price))))
}

pub async fn filters_may_be_absent_or_many(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, (0..4).map(priced)).await?;

    let at_least =
        |price: Option<i64>| Item::query().filter_if_some(price.map(|it| Item::PRICE.ge(it)));
    assert_eq!(ids(&at_least(Some(2)).fetch(&db).await?), [3, 4]);
    assert_eq!(ids(&at_least(None).fetch(&db).await?), [1, 2, 3, 4]);

    let between = Filter::all([Item::PRICE.gt(0), Item::PRICE.lt(3)]);
    assert_eq!(ids(&Item::query().filter(between).fetch(&db).await?), [2, 3]);
    assert_eq!(ids(&any_price(&[0, 3, 9]).fetch(&db).await?), [1, 4]);
    Ok(())
}

pub async fn all_of_no_filters_keeps_everything_and_any_keeps_nothing(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, (0..4).map(priced)).await?;
    assert_eq!(Item::query().filter(Filter::<Item>::all([])).count(&db).await?, 4);
    let one = Filter::any([]).or(Item::PRICE.eq(1));
    assert_eq!(ids(&Item::query().filter::<Item>(one).fetch(&db).await?), [2]);

    let nothing = any_price(&[]);
    assert!(nothing.fetch(&db).await?.is_empty());
    assert!(nothing.stream(&db).next().await.is_none());
    assert!(!nothing.page(&db, 2, None).await?.has_more());
    assert!(nothing.clone().order(Item::PRICE.desc()).keys_only().first(&db).await?.is_none());
    assert_eq!(nothing.count(&db).await?, 0);
    assert_eq!(nothing.sum(&db, Item::PRICE).await?, 0);
    assert_eq!(nothing.max(&db, Item::PRICE).await?, None);
    assert_eq!(db.transaction(async |tx| nothing.count(tx).await).await?, 0);
    assert_eq!(nothing.delete(&db).await?, 0);
    nothing.explain(&db).await?;
    assert_eq!(Item::query().count(&db).await?, 4);
    Ok(())
}
