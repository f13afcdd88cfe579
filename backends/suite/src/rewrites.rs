//! Changes that stored entities do not suit, and rewriting them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kinstore::ErrorKind::{AlreadyExists, Duplicate, Incompatible, Invalid};
use kinstore::prelude::*;
use kinstore::{Dynamic, Manifest, Result, Work};

use crate::fleet::{Fleet, only};
use crate::models::{Book, ids};
use crate::site::*;

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(kind = "Offer")]
struct Old {
    price: String,
    count: i64,
    #[model(auto_now)]
    edited: Timestamp,
}

#[derive(Model, Clone, Debug, PartialEq)]
#[model(kind = "Offer")]
struct New {
    price: i64,
    count: i64,
    #[model(computed = |it: &Self| it.price * it.count)]
    total: i64,
    #[model(auto_now)]
    edited: Timestamp,
}

#[derive(Model, Clone, Debug, PartialEq)]
#[model(kind = "Offer", parent = Book)]
struct Shelved {
    #[model(unique)]
    count: i64,
}

fn old(price: impl ToString, count: i64) -> Old {
    Old { price: price.to_string(), count, ..Old::default() }
}

/// It changes `count` too, so that an entity that it met twice would show.
fn upgrade() -> Manifest {
    only::<New>("").model::<Old>().rewrite(|old: Entity<Old>| {
        Ok(New { price: old.price.parse()?, count: old.count + 1, total: 0, edited: old.edited })
    })
}

async fn stock(fleet: &Fleet<'_>, offers: impl IntoIterator<Item = Old>) -> Result<Datastore> {
    let db = fleet.open(only::<Old>("")).await?;
    db.put_many((1..).map(Old::key).zip(offers)).await?;
    Ok(db)
}

pub async fn each_incompatible_change_names_its_way_out(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let running = stock(&fleet, [old(1, 300)]).await?;
    macro_rules! refuses {
        ($problem:literal, $($model:tt)*) => {{
            #[derive(Model)]
            #[model(kind = "Offer")]
            $($model)*
            let words = ["KEY('Offer', 1)", "`Offer`", $problem, "`Manifest::rewrite`"];
            assert_fails(fleet.open(only::<Changed>("")).await, Incompatible, &words);
        }};
    }
    refuses!(
        "`price`: it is declared as an integer, but is a string",
        struct Changed {
            price: i64,
        }
    );
    refuses!(
        "`count`",
        struct Changed {
            count: u8,
        }
    );
    refuses!(
        "`seller`: it is declared as a string, but is missing",
        struct Changed {
            seller: String,
        }
    );
    refuses!(
        "`double`: it does not have the value that the model computes",
        struct Changed {
            count: i64,
            #[model(computed = |it: &Self| Some(it.count * 2))]
            double: Option<i64>,
        }
    );
    refuses!(
        "the parent `Book`, and this entity is a root",
        #[model(parent = Book)]
        struct Changed;
    );
    running.put(&Old::key(2), old(2, 2)).await?;
    assert_clean(&running).await
}

pub async fn a_rewrite_changes_a_type_and_rolls_back(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let running = stock(&fleet, [old(30, 1), old(4, 1)]).await?;
    let key = Dynamic::key("Offer", 1);
    running
        .modify(&key, |offer| {
            offer.set("note", "kept");
        })
        .await?;
    let edited = running.get(&Old::key(1)).await?.unwrap().edited;

    for _ in 0..2 {
        let db = fleet.open(upgrade()).await?;
        assert_eq!(
            *db.get(&New::key(1)).await?.unwrap(),
            New { price: 30, count: 2, total: 60, edited }
        );
        assert_eq!(db.get(&key).await?.unwrap().get("note"), Some(&"kept".into()));
        assert_eq!(ids(&New::query().order(New::PRICE.asc()).fetch(&db).await?), [2, 1]);
        assert_eq!(ids(&New::query().filter(New::TOTAL.eq(8)).fetch(&db).await?), [2]);
        assert_clean(&db).await?;
    }
    assert_fails(
        running.put(&Old::key(3), old(1, 1)).await,
        Incompatible,
        &["declared anew", "`price`"],
    );
    assert_fails(fleet.open(only::<Old>("")).await, Incompatible, &["`price`"]);

    let back = only::<Old>("")
        .rewrite(|new: Entity<New>| Ok(Old { edited: new.edited, ..old(new.price, new.count) }));
    let db = fleet.open(back).await?;
    db.remove_property("Offer", "total").await?;
    db.put(&Old::key(3), old(1, 1)).await?;
    assert_eq!(ids(&Old::query().order(Old::PRICE.asc()).fetch(&db).await?), [3, 1, 2]);
    assert_clean(&db).await
}

pub async fn a_rewrite_that_fails_on_any_entity_changes_none(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let running = stock(&fleet, [old(1, 1), old("free", 1)]).await?;
    let before = Old::query().fetch(&running).await?;
    let error = assert_fails(
        fleet.open(upgrade()).await,
        Incompatible,
        &["KEY('Offer', 2)", "the rewrite failed"],
    );
    assert!(format!("{error:?}").contains("invalid digit"));
    assert_eq!(Old::query().fetch(&running).await?, before);
    running.put(&Old::key(2), old(0, 1)).await?;
    assert_clean(&fleet.open(upgrade()).await?).await
}

pub async fn a_rewrite_that_is_cut_short_changes_each_entity_once(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let count = 270;
    stock(&fleet, (0..count).map(|price| old(price, 1))).await?;
    fleet.crash_during(upgrade(), Work::Rewriting).await;
    assert_fails(fleet.open(only::<New>("")).await, Incompatible, &["`price`", "is a string"]);
    let db = fleet.open(upgrade()).await?;
    assert_eq!(New::query().filter(New::COUNT.eq(2)).count(&db).await?, count);
    assert_clean(&db).await
}

pub async fn a_rewrite_moves_entities_with_their_descendants(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let running = stock(&fleet, [old(1, 10), old(2, 20)]).await?;
    let remark = |offer: &Key<Shelved>| Key::<Dynamic>::from(offer.as_any().child("Remark", "r"));
    running.put(&remark(&Shelved::key(2)), Dynamic::new()).await?;

    let book = Book::key("z");
    let shelve = only::<Shelved>("").rewrite(|old: Entity<Old>| {
        Ok((Book::key("z").child(old.key().id()), Shelved { count: old.count }))
    });
    let db = fleet.open(shelve).await?;
    let keys = Dynamic::kindless().keys_only().fetch(&db).await?;
    let moved = [1, 2].map(|id| Key::<Dynamic>::from(book.child::<Shelved>(id).as_any().clone()));
    assert_eq!(keys, [moved[0].clone(), moved[1].clone(), remark(&book.child(2))]);
    assert_eq!(db.get(&moved[1]).await?.unwrap().get("price"), Some(&"2".into()));
    assert_eq!(Shelved::get_by_count(&db, 20).await?.unwrap().key(), &book.child(2));
    assert_fails(running.insert(old(3, 30)).await, Incompatible, &["another parent"]);
    assert_fails(fleet.open(only::<Old>("")).await, Incompatible, &["no parent", "under a `Book`"]);
    assert_clean(&db).await
}

pub async fn an_old_version_that_keeps_writing_leaves_no_misfit(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let is_open = AtomicBool::new(false);
    let running = stock(&fleet, (0..20).map(|price| old(price, 1))).await?;
    let write = async |first: i64| {
        let mut written = Vec::new();
        for id in (first..).step_by(2) {
            let was_open = is_open.load(Relaxed);
            match running.put(&Old::key(id), old(id, 1)).await {
                Ok(_) if was_open => panic!("the old version wrote after the new one had opened"),
                Ok(_) => written.push(id),
                refused => {
                    assert_fails(refused, Incompatible, &["declared anew"]);
                    break;
                }
            }
        }
        written
    };
    let open = async {
        let opened = fleet.open(upgrade()).await;
        is_open.store(opened.is_ok(), Relaxed);
        opened
    };
    let (odd, even, db) = tokio::join!(write(11), write(12), open);
    let db = db?;
    let all = New::query().filter(New::COUNT.eq(2));
    let expected = std::collections::BTreeSet::from_iter((1..=20).chain(odd).chain(even));
    assert_eq!(ids(&all.fetch(&db).await?), Vec::from_iter(expected));
    assert_clean(&db).await
}

pub async fn a_rewrite_passes_over_the_expired(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Offer")]
    struct Timed {
        price: i64,
        #[model(expires)]
        edited: Timestamp,
    }

    let fleet = Fleet::new(site).await?;
    stock(&fleet, [old(1, 1)]).await?;
    let manifest =
        only::<Timed>("").rewrite(|old: Entity<Old>| Ok(Timed { price: 0, edited: old.edited }));
    let db = fleet.open(manifest).await?;
    assert_eq!((Timed::query().count(&db).await?, db.sweep().await?), (0, 1));
    Ok(())
}

pub async fn whatever_would_stop_a_rewrite_is_found_before_any_entity_changes(
    site: &dyn Site,
) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Offer")]
    struct Titled {
        price: Vec<u8>,
        #[model(unique)]
        count: i64,
    }

    let fleet = Fleet::new(site).await?;
    let shelf = Book::key(1);
    let running = stock(&fleet, (1..=140).map(|count| old(count, count))).await?;
    running
        .put(&Dynamic::key("Offer", 1).as_any().child("Remark", 1).into(), Dynamic::new())
        .await?;
    let before = Dynamic::kindless().fetch(&running).await?;
    let titled = |length: fn(i64) -> usize, count: fn(i64) -> i64| {
        only::<Titled>("").rewrite(move |old: Entity<Old>| {
            Ok(Titled { price: vec![0; length(old.count)], count: count(old.count) })
        })
    };
    let too_long = titled(|count| count as usize * 11, |count| count);
    assert_fails(fleet.open(too_long).await, Invalid, &["KEY('Offer', 137)", "1500"]);
    let duplicating = titled(|_| 1, |count| count % 139);
    assert_fails(fleet.open(duplicating).await, Duplicate, &["KEY('Offer', 140)", "`count`"]);
    let colliding = only::<Shelved>("").rewrite(move |old: Entity<Old>| {
        Ok((shelf.child(1 + old.count % 139), Shelved { count: old.count }))
    });
    assert_fails(
        fleet.open(colliding).await,
        AlreadyExists,
        &["KEY('Offer', 140)", "KEY('Book', 1, 'Offer', 2)"],
    );
    assert_eq!(Dynamic::kindless().fetch(&*fleet.open(only::<Old>("")).await?).await?, before);
    Ok(())
}

pub async fn a_failed_open_leaves_no_index_or_declaration_behind(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    struct Scrap {
        #[model(unique)]
        number: i64,
        text: String,
    }

    let fleet = Fleet::new(site).await?;
    let db = fleet.open(Manifest::of_store()).await?;
    let scrap = |text: &str| Dynamic::new().set("number", 1).set_unindexed("text", text).clone();
    db.put_many([1, 2].map(|id| (Dynamic::key("Scrap", id), scrap("")))).await?;
    let indexes = db.indexes().await?;
    assert_fails(fleet.open(only::<Scrap>("")).await, Duplicate, &["`number`"]);
    assert_eq!(db.indexes().await?, indexes);
    db.put(&Dynamic::key("Scrap", 3), scrap(&"x".repeat(2_000))).await?;
    assert_eq!(
        Dynamic::query("Scrap").filter(Dynamic::property("number").eq(1)).count(&db).await?,
        3
    );
    assert_clean(&db).await
}
