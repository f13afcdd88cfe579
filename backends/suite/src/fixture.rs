//! The contents of the stores that are committed as fixtures of a format.
//!
//! A fixture is never written again once its format is released, so whatever changes here must
//! still describe the same store. `KINSTORE_WRITE_FIXTURES=1` writes one that does not exist yet.

use kinstore::prelude::*;
use kinstore::{Dynamic, ErrorKind, GeoPoint, IndexState, Manifest};

use crate::fleet::Fleet;
use crate::site::*;

#[derive(Model)]
struct Shelf;

#[derive(PropertyType, Clone, Debug, PartialEq)]
struct Place {
    city: String,
    at: GeoPoint,
}

#[derive(Model, Clone, Debug, PartialEq)]
#[model(parent = Shelf, index(ancestor, desc(year)), index(tags, desc(weight)))]
struct Volume {
    #[model(unique)]
    title: String,
    #[model(computed = |it: &Self| it.title.is_empty())]
    is_untitled: bool,
    #[model(default = 1900)]
    year: i64,
    weight: f64,
    tags: Vec<String>,
    #[model(indexed = false)]
    cover: Vec<u8>,
    printed: Vec<Place>,
    lent_from: Option<Key<Shelf>>,
    #[model(expires)]
    until: Option<Timestamp>,
}

#[derive(Model, Clone, Debug, PartialEq)]
enum Loan {
    Open { days: Option<i64> },
    Closed,
}

/// The fixture has this index unfinished.
const BY_YEAR: &str = "indexes: [{kind: Volume, properties: [{name: is_untitled}, {name: year}]}]";

fn manifest(yaml: &'static str) -> Manifest {
    Manifest::from_yaml(yaml).model::<Volume>().model::<Loan>()
}

/// The second has a long key and title, the third is too large to be copied into an index, and the
/// fourth has expired.
fn volume(number: usize) -> (Key<Volume>, Volume) {
    let title = format!("{number}\0é").repeat(if number == 2 { 100 } else { 1 });
    let key = if number == 2 {
        Shelf::key("a").child(&title)
    } else {
        Shelf::key("a").child(number as i64)
    };
    let volume = Volume {
        title,
        is_untitled: false,
        year: 2_000 - number as i64,
        weight: number as f64 - 1.5,
        tags: vec!["all".into(), number.to_string()],
        cover: vec![0xfe; if number == 3 { 5_000 } else { 3 }],
        printed: vec![Place {
            city: "Oslo".into(),
            at: GeoPoint { latitude: 59.9, longitude: 10.7 },
        }],
        lent_from: (number == 1).then(|| Shelf::key(7)),
        until: (number == 4).then_some(Timestamp::UNIX_EPOCH),
    };
    (key, volume)
}

fn remark() -> (Key<Dynamic>, Dynamic) {
    (
        Dynamic::key("Remark", 1).in_namespace("n"),
        Dynamic::new().set("stars", 4).set_unindexed("text", "fine").clone(),
    )
}

/// Whether a fixture that is missing is to be written.
pub fn is_to_be_written(path: &std::path::Path) -> bool {
    !path.exists() && std::env::var_os("KINSTORE_WRITE_FIXTURES").is_some()
}

/// Fills an empty store.
pub async fn fill(site: &dyn Site) -> Outcome {
    let (fleet, mut settings) = (Fleet::new(site).await?, settings());
    let db = fleet.open(manifest("")).await?;
    db.put_many((1..=5).map(volume)).await?;
    db.delete(volume(5).0).await?;
    db.put_many([(Loan::key(1), Loan::Open { days: None }), (Loan::key(2), Loan::Closed)]).await?;
    db.put_many([remark()]).await?;
    settings.defer_builds = true;
    fleet.open_with(manifest(BY_YEAR), settings).await?;
    Ok(db.close().await?)
}

/// Checks that a filled store is whole, and goes on working.
pub async fn check(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let tool = fleet.open(Manifest::of_store()).await?;
    let (states, report) = (tool.indexes().await?, tool.verify().await?);
    assert_eq!(states.iter().filter(|index| index.state == IndexState::Building).count(), 1);
    assert_eq!((report.entities, report.unique_values, report.faults), (7, 3, 0));

    let db = fleet.open(manifest(BY_YEAR)).await?;
    // Had the models' declarations been read differently, they would have needed new indexes.
    assert_eq!(db.indexes().await?.len(), states.len());
    let found = async |query: Query<Volume>| {
        query.fetch(&db).await.map(|all| Vec::from_iter(all.into_iter().map(Entity::into_parts)))
    };
    assert_eq!(found(Volume::query().dynamic()).await?, [1, 3, 2].map(volume));
    assert_eq!(
        found(Volume::query().ancestor(&Shelf::key("a")).order(Volume::YEAR.desc()).dynamic())
            .await?,
        [1, 2, 3].map(volume)
    );
    assert_eq!(
        found(
            Volume::query()
                .filter(Volume::TAGS.contains("all"))
                .order(Volume::WEIGHT.desc())
                .dynamic()
        )
        .await?,
        [3, 2, 1].map(volume)
    );
    assert_eq!(
        found(
            Volume::query()
                .filter(Volume::IS_UNTITLED.eq(false))
                .order(Volume::YEAR.asc())
                .dynamic()
        )
        .await?,
        [3, 2, 1].map(volume)
    );
    assert_eq!(
        found(Volume::query().order(Volume::TITLE.desc()).dynamic()).await?,
        [3, 2, 1].map(volume)
    );
    assert_eq!(
        Volume::query().filter(Volume::PRINTED.dot(Place::CITY).eq("Oslo")).count(&db).await?,
        3
    );
    assert_eq!(
        Loan::query().filter(Loan::DAYS.eq(None)).keys_only().fetch(&db).await?,
        [Loan::key(1)]
    );
    let rated = Dynamic::query("Remark").filter(Dynamic::property("stars").eq(4));
    assert_eq!(rated.first(&*db.namespace("n")?).await?.map(Entity::into_parts), Some(remark()));

    assert_fails(db.insert(volume(2).1).await, ErrorKind::Duplicate, &["`title`"]);
    db.put_many([volume(5)]).await?;
    db.delete(volume(1).0).await?;
    db.sweep().await?;
    assert_eq!(db.verify().await?.entities, 6, "the one that has expired is gone");
    assert_clean(&db).await
}
