//! Reading and writing by key.

use kinstore::ErrorKind::{AlreadyExists, Conflict, Invalid, NotFound};
use kinstore::prelude::*;
use kinstore::{Clock, Dynamic, GeoPoint, Value, Version};

use crate::models::*;
use crate::site::*;

pub async fn every_type_reads_back_as_written(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let full = Everything {
        flag: true,
        small: i8::MIN,
        large: i64::MAX as u64,
        single: 0.1,
        double: -0.0,
        text: "a\0\u{1}ž😀".into(),
        bytes: vec![0, 1, 255],
        time: "1969-12-31T23:59:59.1234567Z".parse()?,
        place: GeoPoint { latitude: -90.0, longitude: 179.5 },
        book: Some(Book::key("a")),
        numbers: vec![3, i64::MIN, 3],
        blobs: vec![vec![], vec![0]],
        r#type: Some(false),
    };
    let written = db.put(&Everything::key("full"), full.clone()).await?;
    assert_eq!(*written, Everything { time: "1969-12-31T23:59:59.123456Z".parse()?, ..full });
    let read = db.get(written.key()).await?.unwrap();
    assert_eq!(read, written);
    assert!(read.double.is_sign_negative());

    let empty = db.insert(Everything::default()).await?;
    assert_eq!(db.get(empty.key()).await?, Some(empty));
    let too_large = Everything { large: u64::MAX, ..Everything::default() };
    assert_fails(db.insert(too_large).await, Invalid, &["`large`", "does not fit"]);
    assert_clean(&db).await
}

pub async fn insert_refuses_a_taken_key(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let key = Item::key(7);
    db.insert_at(&key, priced(1)).await?;
    let error =
        assert_fails(db.insert_at(&key, priced(2)).await, AlreadyExists, &["KEY('Product', 7)"]);
    assert_eq!(error.key(), Some(key.as_any()));
    assert_eq!(db.get(&key).await?.unwrap().price, 1);
    assert_eq!(db.get(&Item::key("7")).await?, None);
    db.delete(&key).await?;
    assert_eq!(db.insert_at(&key, priced(3)).await?.price, 3);
    Ok(())
}

pub async fn automatic_ids_are_small_and_never_overwrite(site: &dyn Site) -> Outcome {
    // With one seed, the second run draws the very ids that the first did.
    for price in [1, 2] {
        let mut settings = settings();
        settings.seed = Some(7);
        let db = open_with(site, manifest(), settings).await?;
        let items = db.insert_many(vec![priced(price); 5]).await?;
        assert!(ids(&items).iter().all(|id| (1..1 << 53).contains(id)));
        let read = db.get_many(items.iter().map(Entity::key)).await?;
        assert_eq!(read, items.into_iter().map(Some).collect::<Vec<_>>());
    }
    let db = open(site).await?;
    assert_eq!(Item::query().sum(&db, Item::PRICE).await?, 15);
    assert_clean(&db).await
}

pub async fn many_are_read_written_and_deleted(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let keys: Vec<_> = [1, 2, 1, 3].map(Item::key).into();
    db.put_many(keys.iter().cloned().zip((10..).map(priced))).await?;
    db.delete_many([&keys[1], &Item::key(99)]).await?;
    let prices: Vec<_> =
        db.get_many(&keys).await?.iter().map(|it| it.as_ref().map(|it| it.price)).collect();
    assert_eq!(prices, [Some(12), None, Some(12), Some(13)]);

    let book = Book::key("a");
    let notes = db.insert_many_under(&book, [note("x"), note("y")]).await?;
    assert!(notes.iter().all(|note| note.key().parent::<Book>().as_ref() == Some(&book)));
    assert_eq!(Note::query().ancestor(&book).count(&db).await?, 2);
    assert_eq!(db.put_many(Vec::<(Key<Item>, Item)>::new()).await?, []);
    assert_clean(&db).await
}

pub async fn a_refused_batch_writes_nothing(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [priced(1)]).await?;
    let at = |ids: [i64; 2]| ids.map(|id| (Item::key(id), priced(2)));
    assert_fails(db.insert_many_at(at([2, 1])).await, AlreadyExists, &["1"]);
    assert_fails(db.insert_many_at(at([3, 3])).await, AlreadyExists, &["3"]);
    let long = Item { name: "x".repeat(1_501), ..priced(2) };
    assert_fails(db.insert_many([priced(2), long]).await, Invalid, &["`name`"]);
    assert_eq!(Item::query().count(&db).await?, 1);
    Ok(())
}

pub async fn stamps_follow_the_clock(site: &dyn Site) -> Outcome {
    let [first, second, chosen] =
        [100, 200, 50].map(|second| Timestamp::from_second(second).unwrap());
    let clock = Clock::stopped_at(first);
    let mut settings = settings();
    settings.clock = clock.clone();
    let db = open_with(site, manifest(), settings).await?;
    let created = db.insert(note("a")).await?;
    assert_eq!((created.created, created.edited), (first, Some(first)));

    clock.set(second);
    let replaced = db.put(created.key(), note("b")).await?;
    assert_eq!((replaced.created, replaced.edited, &*replaced.text), (first, Some(second), "b"));
    assert_eq!(db.get(created.key()).await?.as_ref(), Some(&replaced));
    assert_eq!(Note::query().filter(Note::CREATED.eq(first)).fetch(&db).await?, [replaced]);
    assert_eq!(db.insert(Note { created: chosen, ..note("c") }).await?.created, chosen);
    assert_clean(&db).await
}

pub async fn deleting_a_parent_leaves_its_children(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let book = Book::key(1);
    db.put(&book, Book).await?;
    let child = db.insert_under(&book, note("a")).await?;
    db.delete(&book).await?;
    assert!(db.get(&book).await?.is_none());
    assert_eq!(Note::query().ancestor(&book).fetch(&db).await?, [child]);
    Ok(())
}

pub async fn namespaces_are_apart(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let a = db.namespace("a")?;
    let ab = db.namespace("ab")?;
    for (handle, price) in [(&db, 0), (&a, 1), (&ab, 2)] {
        handle.put(&handle.key(1), priced(price)).await?;
        handle.insert(priced(price)).await?;
    }
    for (handle, price) in [(&db, 0), (&a, 1), (&ab, 2)] {
        for query in [Item::query(), Item::query().order(Item::PRICE.desc())] {
            let prices: Vec<_> = query.fetch(handle).await?.iter().map(|item| item.price).collect();
            assert_eq!(prices, [price, price]);
        }
    }
    let foreign = ab.key::<Item>(1);
    assert_eq!(db.get(&foreign).await?.unwrap().price, 2);
    assert_fails(a.get(&foreign).await, Invalid, &["confined"]);
    assert_fails(a.delete(Item::key(1)).await, Invalid, &["confined"]);
    assert_fails(Item::query().ancestor(&foreign).fetch(&a).await, Invalid, &["confined"]);
    assert_fails(
        Item::query().filter(Item::KEY.eq(&foreign)).fetch(&a).await,
        Invalid,
        &["namespace"],
    );
    assert_fails(a.namespace("ab"), Invalid, &["confined"]);
    assert_fails(db.namespace("a b"), Invalid, &["namespace"]);
    assert_clean(&db).await
}

pub async fn entities_survive_reopening(site: &dyn Site) -> Outcome {
    let written = open(site).await?.insert(priced(5)).await?;
    let db = open(site).await?;
    assert_eq!(Item::query().filter(Item::PRICE.eq(5)).fetch(&db).await?, [written]);
    Ok(())
}

pub async fn put_keeps_properties_that_the_model_lacks(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let key = Dynamic::key("Counter", 1);
    let mut properties = Dynamic::new();
    properties.set("value", 1).set("extra", "kept");
    db.put(&key, properties.clone()).await?;
    db.put(&Counter::key(1), Counter { value: 2 }).await?;
    let found =
        Dynamic::query("Counter").filter(Dynamic::property("extra").eq("kept")).fetch(&db).await?;
    assert_eq!(found[0].get("value"), Some(&Value::Integer(2)));

    properties.set("value", "two");
    assert_fails(db.put(&key, properties).await, Invalid, &["`value`", "an integer", "a string"]);
    assert_clean(&db).await
}

pub async fn invalid_keys_are_refused(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let cases =
        [(Item::key(0), "1 or more"), (Item::key(""), "empty"), (Item::key("__x__"), "reserved")];
    for (key, problem) in cases {
        assert_fails(db.put(&key, priced(1)).await, Invalid, &[problem]);
        assert_fails(db.get(&key).await, Invalid, &[problem]);
    }
    Ok(())
}

pub async fn a_stale_version_conflicts(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let key = Item::key(1);
    let first = db.put(&key, priced(1)).await?;
    let second = db.update(first.clone()).await?;
    assert_fails(db.update(first.clone()).await, Conflict, &["written since"]);
    assert_fails(db.delete(&first).await, Conflict, &[]);

    let version: Version = second.version().etag().parse()?;
    assert!("+000000000000001".parse::<Version>().is_err());
    let third = db.update(Entity::new(key.clone(), version, priced(3))).await?;
    db.delete((&key, third.version())).await?;
    assert_fails(db.update(third.clone()).await, NotFound, &[]);
    assert_fails(db.delete(&third).await, NotFound, &[]);

    db.put(&key, priced(3)).await?;
    for stale in [first, second, third] {
        assert_fails(db.update(stale).await, Conflict, &[]);
    }
    assert_eq!(db.modify(&key, |item| item.price += 1).await?.price, 4);
    assert_fails(db.modify(&Item::key(2), |_| ()).await, NotFound, &[]);
    assert_clean(&db).await
}

pub async fn allocated_ids_are_never_repeated(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let (a, b) = tokio::try_join!(db.allocate_ids::<Item>(10), db.allocate_ids::<Item>(5))?;
    drop(db);
    let db = open(site).await?;
    let c = db.allocate_ids::<Item>(1).await?;
    let all: std::collections::BTreeSet<_> = a.chain(b).chain(c).collect();
    assert_eq!(all.len(), 16);
    assert!(*all.last().unwrap() < id(db.insert(priced(1)).await?.key()));
    assert_eq!(Dynamic::kindless().count(&db).await?, 1);
    Ok(())
}
