//! What a query really reads, and how large a store is.

use kinstore::Gql;
use kinstore::database::AnyQuery;
use kinstore::prelude::*;

use crate::fleet::only;
use crate::models::*;
use crate::site::*;

pub async fn an_analysis_says_what_each_scan_read(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(aggregate(by()))]
    struct Row {
        number: i64,
    }
    let db = open_with(site, only::<Row>(""), settings()).await?;
    db.insert_many((0..30).map(|number| Row { number })).await?;
    let query = Row::query().filter(Row::NUMBER.is_in([3, 99]).or(Row::NUMBER.eq(4))).offset(1);
    assert_eq!(query.explain(&db).await?.cost(), None);
    let analysis = query.analyze(&db).await?;
    let cost = analysis.cost().unwrap();
    assert_eq!((cost.results, cost.entries_read), (1, 2));
    let text = analysis.to_string();
    assert!(
        text.contains("number = 3 (read 1)") && text.contains("number = 99 (read 0)"),
        "{text}"
    );

    let count = AnyQuery::from(&Gql::parse("SELECT COUNT(*) FROM Row")?.dynamic());
    let analysis = db.database().analyze(&count).await?;
    let cost = analysis.cost().unwrap();
    assert_eq!((cost.results, cost.entries_read, cost.gets), (30, 0, 1));
    assert!(analysis.to_string().starts_with("Totals of an aggregate\n"), "{analysis}");

    let several = AnyQuery::from(&Gql::parse("SELECT COUNT(*), MAX(number) FROM Row")?.dynamic());
    let text = db.database().analyze(&several).await?.to_string();
    let passes = "Each of:\n  Totals of an aggregate\n  Limit 1\n    \
                  IndexScan Row(number desc), built in: all\n";
    assert!(text.starts_with(passes), "{text}");
    Ok(())
}

pub async fn stats_add_up_every_kind_and_index(site: &dyn Site) -> Outcome {
    let db = open_with(
        site,
        only::<Item>("{kind: Product, ancestor: yes, properties: [{name: cost}]}"),
        settings(),
    )
    .await?;
    db.put(&Book::key(1).child(1), tagged(1, &["a", "b", "c"])).await?;
    db.namespace("tenant")?.insert(tagged(2, &[])).await?;
    Item::query().filter(Item::TAGS.eq("a")).fetch(&db).await?;
    let stats = db.stats().await?;
    let [product] = &stats[..] else { panic!("{stats:?}") };
    assert_eq!((&*product.kind, product.entities, product.bytes), ("Product", 2, 178));
    let of = |name: &str| {
        let index =
            product.indexes.iter().find(|index| index.definition.summary() == name).unwrap();
        (index.entries, index.bytes, index.is_used)
    };
    // An entry is the namespace or the ancestor, the value, and a key of 18 bytes.
    assert_eq!(of("Product(tags)"), (3, 3 * (1 + 4 + 18), true));
    assert_eq!(of("Product(ancestor, cost)"), (1, 9 + 10 + 18, false));
    Ok(())
}
