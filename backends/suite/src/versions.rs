//! Two versions of one model on one store, through the changes that need no rewrite.

use kinstore::ErrorKind::{Incompatible, Invalid, MissingIndex, NotFound, Unavailable};
use kinstore::prelude::*;
use kinstore::{Dynamic, Manifest, Result, Value};

use crate::fleet::{Fleet, only};
use crate::models::ids;
use crate::site::*;

const BY_STARS: &str = "{kind: Post, properties: [{name: topic}, {name: stars, direction: desc}]}";

#[derive(PropertyType, Clone, Debug, Default, PartialEq)]
struct OldPlace {
    city: String,
}

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(kind = "Post")]
struct Old {
    name: String,
    #[model(indexed = false)]
    topic: String,
    places: Vec<OldPlace>,
}

#[derive(PropertyType, Clone, Debug, Default, PartialEq)]
struct Place {
    city: String,
    floor: Option<i64>,
}

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(kind = "Post")]
struct New {
    #[model(rename = "name", unique)]
    title: String,
    topic: String,
    places: Vec<Place>,
    #[model(default = 0)]
    stars: i64,
    editor: Option<String>,
}

fn old(name: &str) -> Old {
    Old { name: name.into(), topic: "t".into(), places: vec![OldPlace { city: "Oslo".into() }] }
}

fn new(title: &str, stars: i64) -> New {
    let places = vec![Place { city: "Oslo".into(), floor: Some(stars) }];
    New { title: title.into(), topic: "t".into(), places, stars, editor: Some("ed".into()) }
}

async fn by_stars(db: &Datastore) -> Result<Vec<i64>> {
    let query = New::query().filter(New::TOPIC.eq("t")).order(New::STARS.desc()).dynamic();
    Ok(ids(&query.fetch(db).await?))
}

/// Each query must find exactly the entities that gets show to match.
async fn assert_queries_agree_with_gets(db: &Datastore) -> Outcome {
    let mut all: Vec<_> = db.get_many((1..=9).map(New::key)).await?.into_iter().flatten().collect();
    let matching =
        |test: fn(&New) -> bool| all.iter().filter(|it| test(it)).cloned().collect::<Vec<_>>();
    assert_eq!(
        New::query().filter(New::STARS.eq(0)).fetch(db).await?,
        matching(|it| it.stars == 0)
    );
    assert_eq!(
        New::query().filter(New::EDITOR.eq(None)).fetch(db).await?,
        matching(|it| it.editor.is_none())
    );
    let on_no_floor = New::query().filter(New::PLACES.dot(Place::FLOOR).eq(None));
    assert_eq!(on_no_floor.fetch(db).await?, matching(|it| it.places[0].floor.is_none()));
    for post in &all {
        assert_eq!(New::get_by_title(db, &post.title).await?.as_ref(), Some(post));
    }
    all.sort_by_key(|post| -post.stars);
    assert_eq!(by_stars(db).await?, ids(&all));
    assert_clean(db).await
}

pub async fn two_versions_share_a_store_through_each_compatible_change(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<Old>("")).await?;
    running.put_many([(Old::key(1), old("a")), (Old::key(2), old("b"))]).await?;

    let db = fleet.open(only::<New>(BY_STARS)).await?;
    assert_queries_agree_with_gets(&db).await?;
    db.put_many([(New::key(2), new("b", 5)), (New::key(3), new("c", 7))]).await?;

    // The version that was running all along, and then a roll-back to it.
    for (round, old_db) in [(4, running), (5, fleet.open(only::<Old>("")).await?)] {
        old_db.put(&Old::key(round), old(&format!("new {round}"))).await?;
        old_db.put(&Old::key(2), old(&format!("put {round}"))).await?;
        old_db.modify(&Old::key(3), |post| post.name = format!("updated {round}")).await?;
        assert_fails(
            old_db.put(&Old::key(9), old("a")).await,
            kinstore::ErrorKind::Duplicate,
            &["`name`"],
        );
        assert_eq!(ids(&Old::query().filter(Old::NAME.eq("a")).fetch(&old_db).await?), [1]);
        let kept =
            db.get_many([2, 3].map(New::key)).await?.into_iter().flatten().map(Entity::into_inner);
        assert!(kept.eq([new(&format!("put {round}"), 5), new(&format!("updated {round}"), 7)]));
        assert_queries_agree_with_gets(&db).await?;
    }
    assert_eq!(by_stars(&db).await?, [3, 2, 1, 4, 5]);
    assert_queries_agree_with_gets(&fleet.open(only::<New>(BY_STARS)).await?).await
}

pub async fn a_variant_finds_its_new_option_in_old_entities(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Animal")]
    enum Before {
        Cat,
        Dog,
    }

    #[derive(Model)]
    #[model(kind = "Animal")]
    enum After {
        Cat {
            #[model(default = 9)]
            lives: u8,
        },
        Dog {
            trick: Option<String>,
        },
    }

    let fleet = Fleet::new(site).await?;
    fleet
        .open(only::<Before>(""))
        .await?
        .put_many([(Before::key(1), Before::Cat), (Before::key(2), Before::Dog)])
        .await?;
    let db = fleet.open(only::<After>("")).await?;
    assert_eq!(ids(&After::query().filter(After::LIVES.eq(9)).fetch(&db).await?), [1]);
    assert_eq!(ids(&After::query().filter(After::TRICK.eq(None)).fetch(&db).await?), [2]);
    assert_clean(&db).await
}

pub async fn a_removed_property_is_gone_from_entities_and_indexes(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<New>(BY_STARS)).await?;
    running.put(&New::key(1), new("a", 5)).await?;
    assert_fails(
        running.remove_property("Post", "stars").await,
        Invalid,
        &["out of the model first"],
    );

    let db = fleet.open(only::<Old>("")).await?;
    assert_fails(db.remove_property("Pots", "stars").await, NotFound, &["did you mean `Post`"]);
    assert_fails(db.remove_property("Post", "stras").await, NotFound, &["did you mean `stars`"]);
    assert_fails(db.remove_unique("Post", &["topic"]).await, NotFound, &["`topic`"]);
    db.modify(&Dynamic::key("Post", 1), |post| {
        post.set_unindexed("secret", 1);
    })
    .await?;
    db.remove_property("Post", "secret").await?;
    assert_fails(db.remove_property("Post", "secret").await, NotFound, &["`secret`"]);
    db.remove_property("Post", "stars").await?;
    db.remove_property("Post", "places.floor").await?;
    let stored = db.get(&Dynamic::key("Post", 1)).await?.unwrap();
    let mut place = Dynamic::new();
    place.set("city", "Oslo");
    assert_eq!(
        (stored.get("stars"), stored.get("places")),
        (None, Some(&Value::from(vec![place])))
    );
    assert_eq!(stored.get("editor"), Some(&"ed".into()));
    let indexed: Vec<_> = db.indexes().await?.iter().map(|it| it.definition.summary()).collect();
    assert!(indexed.iter().all(|it| !it.contains("stars") && !it.contains("floor")), "{indexed:?}");
    assert_fails(running.put(&New::key(1), new("a", 6)).await, Incompatible, &["has been removed"]);
    assert_clean(&db).await?;

    let db = fleet.open(only::<New>(BY_STARS)).await?;
    assert_eq!(db.get(&New::key(1)).await?.unwrap().stars, 0);
    assert_queries_agree_with_gets(&db).await
}

pub async fn a_write_that_could_leave_a_computed_property_stale_is_refused(
    site: &dyn Site,
) -> Outcome {
    #[derive(Model, Clone)]
    #[model(kind = "Post")]
    struct Sorted {
        name: String,
        #[model(computed = |it: &Self| it.name.to_lowercase())]
        lower: String,
    }

    #[derive(Model, Clone)]
    #[model(kind = "Post")]
    struct Plain {
        name: String,
    }

    let fleet = Fleet::new(site).await?;
    let plain = |name: &str| Plain { name: name.into() };
    let running = fleet.open(only::<Plain>("")).await?;
    let db = fleet.open(only::<Sorted>("")).await?;
    db.put(&Sorted::key(1), Sorted { name: "A".into(), lower: String::new() }).await?;
    let rolled_back = fleet.open(only::<Plain>("")).await?;
    for old_db in [&running, &rolled_back] {
        assert_fails(
            old_db.put(&Plain::key(1), plain("B")).await,
            Incompatible,
            &["`lower`", "stale"],
        );
        assert_fails(
            old_db.modify(&Plain::key(1), |it| *it = plain("B")).await,
            Incompatible,
            &["`lower`"],
        );
        assert_fails(old_db.insert(plain("B")).await, Incompatible, &["`lower`"]);
        old_db.put(&Plain::key(1), plain("A")).await?;
    }

    // A program with the model can tell whether a dynamic write is right. A tool cannot.
    let key = Dynamic::key("Post", 1);
    let tool = fleet.open(Manifest::of_store()).await?;
    let post =
        |name: &str, lower: &str| Dynamic::new().set("name", name).set("lower", lower).clone();
    assert_fails(db.put(&key, post("B", "a")).await, Invalid, &["`lower`", "computes"]);
    db.put(&key, post("B", "b")).await?;
    assert_fails(tool.put(&key, post("C", "c")).await, Incompatible, &["`lower`", "stale"]);
    tool.put(&key, post("B", "b")).await?;
    assert_eq!(ids(&Sorted::query().filter(Sorted::LOWER.eq("b")).fetch(&db).await?), [1]);

    tool.remove_property("Post", "lower").await?;
    rolled_back.put(&Plain::key(1), plain("C")).await?;
    assert_eq!(db.verify().await?.faults, 1, "its model needs the property still");
    assert_clean(&rolled_back).await
}

pub async fn a_pruned_index_is_refused_and_then_built_again(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let running = fleet.open(only::<New>(BY_STARS)).await?;
    running.put(&New::key(1), new("a", 1)).await?;
    assert_eq!(running.plan_indexes(&[]).await?, Default::default());
    assert_fails(running.drop_indexes(&running.indexes().await?).await, Invalid, &["unused"]);

    let db = fleet.open(only::<Old>("")).await?;
    let long = Old { topic: "x".repeat(2_000), ..old("long") };
    assert_fails(db.put(&Old::key(2), long.clone()).await, Invalid, &["`topic`", "1500"]);
    let unused = db.plan_indexes(&[]).await?.unused;
    assert!(
        unused
            .iter()
            .map(|it| it.definition.summary())
            .eq(["Post(topic)", "Post(topic, stars desc)"])
    );
    db.drop_indexes(&unused).await?;
    db.put_many([(Old::key(2), long), (Old::key(3), old("c"))]).await?;
    // It must not answer from an index that the last write has passed by.
    assert!(matches!(by_stars(&running).await.unwrap_err().kind(), MissingIndex | Unavailable));
    db.delete(Old::key(2)).await?;
    db.vacuum().await?;
    assert_clean(&db).await?;

    let db = fleet.open(only::<New>(BY_STARS)).await?;
    assert_eq!(by_stars(&db).await?, [1, 3]);
    assert_clean(&db).await
}
