//! Each limit: reached, and passed.

use kinstore::ErrorKind::Invalid;
use kinstore::prelude::*;
use kinstore::{AnyKey, Dynamic, Error, Manifest, Value};

use crate::models::*;
use crate::site::*;

const EXPLODING: &str = "indexes:\n- kind: A\n  properties:\n  - name: x\n  - name: y\n";

fn with(name: &str, value: impl Into<Value>) -> Dynamic {
    Dynamic::new().set(name, value).clone()
}

fn nested(depth: usize) -> Dynamic {
    (0..depth).fold(with("n", 1), |inner, _| with("n", inner))
}

fn deep_key(depth: usize, name: &str) -> Key<Dynamic> {
    (1..depth).fold(AnyKey::new("A", name), |key, _| key.child("A", name)).into()
}

pub async fn the_largest_values_are_stored(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let largest = [
        (deep_key(1, "a"), Dynamic::new().set_unindexed("text", "é".repeat(474_900)).clone()),
        (deep_key(100, "b"), with("text", "\0".repeat(1_500))),
        (deep_key(4, &"c".repeat(1_500)), nested(20)),
    ];
    // The second time, each replaces an entity of its own size.
    for _ in 0..2 {
        db.put_many(largest.clone()).await?;
    }
    for (key, properties) in largest {
        assert_eq!(*db.get(&key).await?.unwrap(), properties);
    }
    let by_text = Dynamic::query("A").filter(Dynamic::property("text").eq("\0".repeat(1_500)));
    assert_eq!(by_text.keys_only().fetch(&db).await?, [deep_key(100, "b")]);
    assert_clean(&db).await
}

pub async fn every_limit_is_refused_by_name(site: &dyn Site) -> Outcome {
    let db =
        open_with(site, Manifest::from_yaml(EXPLODING).model::<Item>().model::<Note>(), settings())
            .await?;
    let numbers = |count| (0..count).collect::<Vec<i64>>();
    let texts = |count| (0..count).map(|at| format!("{at:01400}")).collect::<Vec<_>>();
    let entities = [
        (with("x", "a".repeat(1_501)), vec!["`x`", "1500", "indexed = false"]),
        (with("x", vec![0u8; 1_501]), vec!["`x`", "1500", "indexed = false"]),
        (
            Dynamic::new().set_unindexed("x", "a".repeat(950_000)).clone(),
            vec!["`x`", "950000", "move"],
        ),
        (with("z", numbers(20_001)), vec!["`z`", "20000", "fewer"]),
        (
            with("x", numbers(150)).set("y", numbers(150)).clone(),
            vec!["150 of `x` times 150 of `y`", "split"],
        ),
        (with("x", texts(30)).set("y", texts(30)).clone(), vec!["A(x, y)", "2097152", "split"]),
        (nested(21), vec!["`n`", "20 deep", "apart"]),
        (with("x", vec![numbers(1)]), vec!["`x`", "another list"]),
        (with(&"p".repeat(1_501), 1), vec!["property's name", "1500"]),
        (with("__x__", 1), vec!["reserved"]),
    ];
    for (properties, words) in entities {
        assert_fails(db.put(&deep_key(1, "a"), properties).await, Invalid, &words);
    }
    let keys = [
        (deep_key(101, "a"), "100 elements"),
        (deep_key(1, &"a".repeat(1_501)), "1500"),
        (deep_key(5, &"a".repeat(1_400)), "6144"),
        (deep_key(1, "a").in_namespace(&"n".repeat(101)), "100"),
    ];
    for (key, words) in keys {
        assert_fails(db.put(&key, Dynamic::new()).await, Invalid, &[words]);
    }

    let query = Item::query().dynamic();
    let crossed = query.clone().filter(Item::PRICE.is_in(0..32)).filter(Item::RATING.is_in(0..32));
    assert_fails(crossed.count(&db).await, Invalid, &["1000", "split"]);
    assert_fails(
        query.clone().filter(Item::PRICE.is_in(0..i64::MAX)).count(&db).await,
        Invalid,
        &["1000"],
    );
    assert_fails(
        query.clone().filter(Item::PRICE.not_in(0..1_001)).count(&db).await,
        Invalid,
        &["`cost`", "1000"],
    );
    let many = (0..101).fold(query, |query, price| query.filter(Item::PRICE.gt(price)));
    assert_fails(many.count(&db).await, Invalid, &["100", "split"]);

    for notes in [vec![note(""); 10_001], vec![note(&"a".repeat(900_000)); 12]] {
        let outcome =
            db.transaction::<_, Error>(async |tx| tx.insert_many(notes.clone()).await).await;
        assert_fails(outcome, Invalid, &["10000 entities", "split"]);
    }
    assert_eq!(Dynamic::kindless().count(&db).await?, 0);
    Ok(())
}
