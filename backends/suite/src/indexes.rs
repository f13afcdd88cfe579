//! Indexes that are missing, new, or cannot be built.

use kinstore::ErrorKind::{Incompatible, Invalid, MissingIndex};
use kinstore::prelude::*;
use kinstore::{Manifest, Result};

use crate::models::*;
use crate::site::*;

const BY_SHELF: &str =
    "- kind: Product\n  properties:\n  - name: shelf\n  - name: cost\n    direction: desc\n";

#[derive(Model, Clone)]
#[model(kind = "Post")]
struct Before {
    #[model(indexed = false)]
    title: String,
}

#[derive(Model, Debug)]
#[model(kind = "Post")]
struct After {
    title: String,
    topic: Option<String>,
}

#[derive(Model)]
#[model(kind = "Post")]
struct Retyped {
    title: i64,
}

async fn open_for<M: Model>(site: &dyn Site, entries: &str) -> Result<Datastore> {
    open_with(site, Manifest::from_yaml(format!("indexes:\n{entries}")).model::<M>(), settings())
        .await
}

async fn dearest_first(db: &kinstore::Handle) -> Result<Vec<i64>> {
    let query = Item::query().filter(Item::SHELF.eq("")).order(Item::PRICE.desc()).dynamic();
    query.fetch(db).await.map(|items| ids(&items))
}

pub async fn a_query_without_its_index_is_refused(site: &dyn Site) -> Outcome {
    drop(open_for::<Item>(site, BY_SHELF).await?);
    // The store has the index, but this program's manifest does not.
    let db = open_for::<Item>(site, "").await?;
    let error = assert_fails(dearest_first(&db).await, MissingIndex, &[BY_SHELF]);
    assert_eq!(error.missing_index().unwrap().to_string(), BY_SHELF);
    assert_fails(db.insert(note("a")).await, Invalid, &["Note", "not in the manifest"]);
    drop(db);
    let misspelt = open_for::<Item>(site, &BY_SHELF.replace("shelf", "shelv")).await;
    assert_fails(misspelt, Invalid, &["index.yaml:4", "did you mean `shelf`"]);
    Ok(())
}

pub async fn an_index_is_built_before_it_serves(site: &dyn Site) -> Outcome {
    let count = 2_400 / site.slowness() as i64;
    stock(&open_for::<Item>(site, "").await?, (1..=count).map(priced)).await?;
    assert_eq!(
        dearest_first(&*open_for::<Item>(site, BY_SHELF).await?).await?,
        (1..=count).rev().collect::<Vec<_>>()
    );
    // A program that does not know the index still keeps it right.
    stock(&open_for::<Item>(site, "").await?, [priced(9_999)]).await?;
    let db = open_for::<Item>(site, BY_SHELF).await?;
    assert_eq!(dearest_first(&db).await?[..2], [1, count]);
    assert_clean(&db).await
}

pub async fn a_newly_indexed_property_finds_old_entities(site: &dyn Site) -> Outcome {
    for id in [1, 2] {
        open_for::<Before>(site, "")
            .await?
            .put(&Before::key(id), Before { title: "a".into() })
            .await?;
        let db = open_for::<After>(site, "").await?;
        let query = After::query().filter(After::TITLE.eq("a")).filter(After::TOPIC.eq(None));
        assert_eq!(query.count(&db).await?, id as u64);
        assert_clean(&db).await?;
    }
    Ok(())
}

pub async fn a_failed_build_leaves_the_store_usable(site: &dyn Site) -> Outcome {
    let long = Before { title: "x".repeat(2_000) };
    let posts = [(Before::key(1), Before { title: "a".into() }), (Before::key(2), long.clone())];
    open_for::<Before>(site, "").await?.put_many(posts).await?;
    assert_fails(
        open_for::<After>(site, "").await,
        Invalid,
        &["KEY('Post', 2)", "`title`", "1500"],
    );
    let db = open_for::<Before>(site, "").await?;
    db.put(&Before::key(2), long).await?;
    db.delete(Before::key(2)).await?;
    drop(db);
    let db = open_for::<After>(site, "").await?;
    assert_eq!(After::query().order(After::TITLE.asc()).count(&db).await?, 1);
    assert_clean(&db).await
}

pub async fn a_model_that_cannot_read_the_data_is_refused(site: &dyn Site) -> Outcome {
    drop(open_for::<Retyped>(site, "").await?);
    open_for::<Before>(site, "").await?.put(&Before::key(1), Before { title: "a".into() }).await?;
    assert_fails(
        open_for::<Retyped>(site, "").await,
        Incompatible,
        &["KEY('Post', 1)", "`title`", "an integer"],
    );
    let both = Manifest::from_yaml("").model::<Before>().model::<After>();
    assert_fails(open_with(site, both, settings()).await, Invalid, &["both the kind `Post`"]);
    assert_eq!(open_for::<Before>(site, "").await?.get(&Before::key(1)).await?.unwrap().title, "a");
    Ok(())
}

pub async fn development_mode_builds_on_demand(site: &dyn Site) -> Outcome {
    let mut settings = settings();
    settings.development = true;
    let db = open_with(site, Manifest::from_yaml("").model::<Item>(), settings).await?;
    stock(&db, [1, 2].map(priced)).await?;
    assert_eq!(dearest_first(&db).await?, [2, 1]);
    let under = Item::query().ancestor(&Item::key(1)).order(Item::WEIGHT.desc()).dynamic();
    assert_eq!(db.transaction(async |tx| under.count(tx).await).await?, 1);
    assert_clean(&db).await
}
