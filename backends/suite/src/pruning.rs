//! What takes a place in the catalogue, and getting it back.

use kinstore::ErrorKind::{Incompatible, Invalid, NotFound};
use kinstore::limits::CATALOGUE_ENTRIES;
use kinstore::prelude::*;
use kinstore::{Dynamic, Manifest};

use crate::fleet::{Fleet, only};
use crate::models::*;
use crate::site::*;

fn with(names: impl IntoIterator<Item: Into<String>>) -> Dynamic {
    let mut entity = Dynamic::new();
    for name in names {
        entity.set(name.into(), 1);
    }
    entity
}

pub async fn what_stores_nothing_adds_nothing_to_the_catalogue(site: &dyn Site) -> Outcome {
    let backend = site.connect().await?;
    let db = Datastore::open(backend.clone(), Manifest::of_store(), settings()).await?;
    let absent = Dynamic::key("Absent", 1);
    db.delete(&absent).await?;
    db.transaction(async |tx| tx.delete(&absent).await).await?;
    let outdated = Entity::new(absent, "0000000000000001".parse()?, with(["a"]));
    assert_fails(db.delete(&outdated).await, NotFound, &[]);
    assert_fails(db.update(outdated).await, NotFound, &[]);
    assert_eq!(backend.latest_catalogue().await?.indexes().count(), 0);
    Ok(())
}

pub async fn unused_kinds_and_properties_are_pruned(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let modelled = fleet.open(only::<Counter>("")).await?;
    let running = fleet.open(Manifest::of_store()).await?;
    let [gone, kept] = ["Gone", "Kept"].map(|kind| Dynamic::key(kind, 1));
    running.put_many([(gone.clone(), with(["a"])), (kept.clone(), with(["a", "b"]))]).await?;
    running.delete(&gone).await?;
    running.put(&kept, with(["a"])).await?;

    let tool = fleet.open(Manifest::of_store()).await?;
    tool.vacuum().await?;
    assert_fails(tool.prune_kinds(&["Kept"]).await, Invalid, &["has entities"]);
    assert_fails(modelled.prune_kinds(&["Counter"]).await, Invalid, &["has a model"]);
    assert_eq!(tool.prune_kinds(&[]).await?, 3);
    assert!(tool.indexes().await?.iter().map(|index| index.definition.summary()).eq(["Kept(a)"]));
    assert_eq!(tool.prune_kinds(&["Counter"]).await?, 1);
    assert_fails(modelled.insert(Counter::default()).await, Incompatible, &["pruned"]);

    // A program that has not heard of the prune adds again what it uses.
    running.put_many([(gone, with(["a"])), (kept, with(["b"]))]).await?;
    for (kind, name) in [("Gone", "a"), ("Kept", "b")] {
        assert_eq!(
            Dynamic::query(kind).filter(Dynamic::property(name).eq(1)).count(&tool).await?,
            1
        );
    }
    assert_clean(&tool).await
}

pub async fn the_catalogue_holds_as_many_entries_as_its_limit_says(site: &dyn Site) -> Outcome {
    use kinstore::manifest::{Column, Direction, IndexDefinition};

    // Indexes without entries fill it as well as any, and cost no rows.
    let index = |number: usize| IndexDefinition {
        kind: "Wide".into(),
        ancestor: true,
        properties: vec![Column::new(format!("{number:0300}"), Direction::Ascending)],
    };
    let db = open_with(site, Manifest::of_store(), settings()).await?;
    db.add_indexes(&Vec::from_iter((1..CATALOGUE_ENTRIES).map(index))).await?;
    assert_fails(
        db.put(&Dynamic::key("Other", 1), Dynamic::new()).await,
        Invalid,
        &["5000", "prune_kinds"],
    );
    drop(db);

    let db = open_with(site, Manifest::of_store(), settings()).await?;
    assert_eq!(db.indexes().await?.len(), CATALOGUE_ENTRIES - 1);
    assert_eq!(db.prune_kinds(&["Wide"]).await?, CATALOGUE_ENTRIES as u64);
    db.put(&Dynamic::key("Other", 1), Dynamic::new()).await?;
    Ok(())
}
