//! Transactions, one behaviour at a time. [`crate::histories`] checks them all together.

use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore::ErrorKind::{Conflict, Invalid};
use kinstore::database::{AnyFilter, AnyQuery, Operator, Write};
use kinstore::manifest::Direction;
use kinstore::prelude::*;
use kinstore::{AnyKey, Dynamic, Error, Handle, Result, Value};

use crate::models::*;
use crate::site::*;

/// Adds to a counter, which starts at zero.
async fn add(db: &Handle, key: &Key<Counter>, amount: i64) -> Result<()> {
    let value = db.get(key).await?.map_or(0, |counter| counter.value) + amount;
    db.put(key, Counter { value }).await.map(drop)
}

/// Runs this many tasks at once, each with its number.
async fn race<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    tasks: i64,
    task: impl Fn(i64) -> F,
) -> Result<Vec<T>> {
    let running = (0..tasks).map(|number| tokio::spawn(task(number)));
    let outcomes = try_join_all(running).await.unwrap();
    outcomes.into_iter().collect()
}

pub async fn a_transaction_sees_its_own_writes(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let book = Book::key("a");
    db.put_many([(1, 10), (2, 20), (3, 30)].map(|(id, size)| (book.child(id), Folder { size })))
        .await?;
    let largest = Folder::query().ancestor(&book).order(Folder::SIZE.desc());
    let moved = db.transaction::<_, Error>(async |tx| {
        tx.delete(book.child::<Folder>(3)).await?;
        tx.insert_at(&book.child(4), Folder { size: 15 }).await?;
        let moved = tx.modify(&book.child::<Folder>(1), |folder| folder.size = 25).await?;
        assert_eq!(tx.get(&book.child::<Folder>(3)).await?, None);
        assert_eq!(ids(&largest.fetch(tx).await?), [1, 2, 4]);
        assert_eq!(Dynamic::kindless().ancestor(&book).count(tx).await?, 3);
        assert_eq!(ids(&largest.fetch(&db).await?), [3, 2, 1]);
        assert_eq!(ids(&Folder::query().order(Folder::SIZE.desc()).fetch(tx).await?), [1, 2, 4]);
        assert_eq!(Dynamic::kindless().count(tx).await?, 3);
        Ok(moved)
    });
    assert_eq!(Some(moved.await?), db.get(&book.child(1)).await?);
    assert_eq!(ids(&largest.fetch(&db).await?), [1, 2, 4]);
    assert_clean(&db).await
}

pub async fn a_failed_transaction_leaves_nothing(site: &dyn Site) -> Outcome {
    #[derive(Debug, PartialEq)]
    enum Refusal {
        Mine,
        Store,
    }

    impl From<Error> for Refusal {
        fn from(_: Error) -> Self {
            Self::Store
        }
    }

    async fn write(tx: &Transaction) -> Result<()> {
        tx.put_many([1, 2].map(|id| (Item::key(id), priced(2)))).await?;
        tx.get(&Item::key(1)).await.map(drop)
    }

    let db = open(site).await?;
    let before = db.put(&Item::key(1), priced(1)).await?;

    let refused = db.transaction::<(), Refusal>(async |tx| {
        write(tx).await?;
        Err(Refusal::Mine)
    });
    assert_eq!(refused.await, Err(Refusal::Mine));

    let clone = db.clone();
    let panicking = async move {
        let transaction = clone.transaction::<(), Error>(async |tx| {
            let outcome = write(tx).await;
            panic!("on purpose, after {outcome:?}")
        });
        transaction.await
    };
    assert!(tokio::spawn(panicking).await.unwrap_err().is_panic());

    let written = tokio::sync::Notify::new();
    let stuck = db.transaction::<(), Error>(async |tx| {
        write(tx).await?;
        written.notify_one();
        std::future::pending().await
    });
    tokio::select! {
        outcome = stuck => panic!("it ended: {outcome:?}"),
        () = written.notified() => {}
    }

    assert_eq!(db.get(&Item::key(1)).await?.as_ref(), Some(&before));
    assert_eq!(Item::query().order(Item::PRICE.asc()).fetch(&db).await?, [before]);
    db.transaction(async |tx| write(tx).await).await?;
    assert_clean(&db).await
}

pub async fn a_contended_counter_is_exact(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let each = 100 / site.slowness() as i64;
    let task = |_| {
        let db = db.clone();
        let key = Counter::key("hits");
        async move {
            for _ in 0..each {
                db.transaction(async |tx| add(tx, &key, 1).await).await?;
            }
            Ok(())
        }
    };
    race(64, task).await?;
    assert_eq!(db.get(&Counter::key("hits")).await?.unwrap().value, 64 * each);
    Ok(())
}

pub async fn a_transaction_gives_up_at_its_deadline(site: &dyn Site) -> Outcome {
    let mut settings = settings();
    let deadline = Duration::from_millis(200) * site.slowness() as u32;
    settings.transaction_deadline = deadline;
    let db = open_with(site, manifest(), settings).await?;
    let key = Counter::key(1);
    let always_beaten = db.transaction(async |tx| {
        add(tx, &key, -1_000_000).await?;
        add(&db, &key, 1).await
    });
    assert_fails(always_beaten.await, Conflict, &[&format!("{deadline:?}"), "changed nothing"]);
    assert!(db.get(&key).await?.unwrap().value > 0);
    Ok(())
}

pub async fn racing_get_or_insert_has_one_winner(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let task = |value| {
        let db = db.clone();
        async move { db.get_or_insert(&Counter::key(1), Counter { value }).await }
    };
    let entities = race(16, task).await?;
    assert_eq!(entities, vec![db.get(&Counter::key(1)).await?.unwrap(); 16]);
    Ok(())
}

pub async fn commits_may_be_large(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let book = Book::key("a");
    let by_tag = Item::query().ancestor(&book).order(Item::TAGS.desc()).project(Item::TAGS);
    for tags in [100..300, 250..450, 0..0] {
        let tags: Vec<_> = tags.rev().map(|tag| tag.to_string()).collect();
        db.put(&book.child(1), Item { tags: tags.clone(), ..priced(0) }).await?;
        assert!(by_tag.fetch(&db).await?.into_iter().map(|(_, tag)| tag).eq(tags));
    }
    for notes in [vec![note(&"a".repeat(949_000)); 4], vec![note("b"); 500]] {
        let written =
            db.transaction(async |tx| tx.insert_many_under(&book, notes.clone()).await).await?;
        let newest = Note::query().ancestor(&book).order(Note::CREATED.desc()).limit(notes.len());
        assert!(newest.fetch(&db).await?.iter().eq(written.iter().rev()));
    }
    assert_clean(&db).await
}

pub async fn transfers_across_groups_keep_the_total(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let each = 40 / site.slowness().min(10) as i64;
    let task = |task: i64| {
        let db = db.clone();
        async move {
            for round in 0..each {
                let from = Counter::key(1 + (task + round) % 8);
                let to = Counter::key(1 + (task * 3 + round + 1) % 8);
                let transfer = async |tx: &Transaction| {
                    add(tx, &from, -round).await?;
                    add(tx, &to, round).await?;
                    add(tx, &Counter::key("transfers"), 1).await
                };
                db.transaction(transfer).await?;
            }
            Ok(())
        }
    };
    race(16, task).await?;
    assert_eq!(db.get(&Counter::key("transfers")).await?.unwrap().value, 16 * each);
    assert_eq!(Counter::query().sum(&db, Counter::VALUE).await?, 16 * each);
    Ok(())
}

/// Queries in one transaction, lets `rival` write, and then commits a write of its own.
/// Returns whether the commit succeeded, as opposed to meeting a conflict.
async fn commits_beside(
    db: &Datastore,
    query: &AnyQuery,
    rival: impl AsyncFnOnce() -> Result<()>,
) -> Result<bool> {
    let tx = db.database().begin().await?;
    tx.fetch(query).await?;
    rival().await?;
    tx.write(vec![Write::put(AnyKey::new("Own", 1), Dynamic::new())]).await.remove(0)?;
    match tx.commit().await {
        Err(error) if error.kind() == Conflict => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

pub async fn a_query_without_an_ancestor_conflicts_only_with_what_it_could_have_found(
    site: &dyn Site,
) -> Outcome {
    let db = open(site).await?;
    stock(&db, (1..=40).map(|id| priced(10 * id))).await?;
    let put = async |id: i64, price: i64| db.put(&Item::key(id), priced(price)).await.map(drop);
    let costs = |operator, cost: i64| AnyFilter::new("cost", operator, cost);
    let band = AnyQuery::new("Product")
        .filter(costs(Operator::AtLeast, 100))
        .filter(costs(Operator::Less, 150));
    for direction in [Direction::Ascending, Direction::Descending] {
        let band = band.clone().order("cost", direction);
        assert!(
            commits_beside(&db, &band, async || put(50, 160).await.and(put(51, 90).await)).await?
        );
        assert!(!commits_beside(&db, &band, async || put(50, 149).await).await?, "one comes in");
        assert!(!commits_beside(&db, &band, async || put(50, 149).await).await?, "one is written");
        assert!(
            !commits_beside(&db, &band.keys_only(), async || put(50, 7).await).await?,
            "one leaves"
        );
    }

    let dearest = AnyQuery::new("Product").order("cost", Direction::Descending).limit(2);
    assert!(commits_beside(&db, &dearest, async || put(52, 5).await).await?);
    assert!(!commits_beside(&db, &dearest, async || put(53, 1_000).await).await?);
    assert!(
        !commits_beside(&db, &dearest, async || db.delete(Item::key(53)).await.map(drop)).await?
    );

    // The store has no index of a kind or a property until the rival writes it.
    let put_novel = async |property: &str| {
        let mut novel = Dynamic::new();
        novel.set(property, 1);
        db.put(&Dynamic::key("Novel", 1), novel).await.map(drop)
    };
    assert!(!commits_beside(&db, &AnyQuery::new("Novel"), async || put_novel("a").await).await?);
    let by_b = AnyQuery::new("Novel").filter(AnyFilter::new("b", Operator::Equal, 1));
    assert!(!commits_beside(&db, &by_b, async || put_novel("b").await).await?);
    assert!(commits_beside(&db, &dearest, async || put_novel("c").await).await?, "another kind");
    let put_new_kind = async || db.put(&Dynamic::key("Poem", 1), Dynamic::new()).await.map(drop);
    assert!(commits_beside(&db, &dearest, put_new_kind).await?);
    let put_new_kind = async || db.put(&Dynamic::key("Play", 1), Dynamic::new()).await.map(drop);
    assert!(!commits_beside(&db, &AnyQuery::kindless(), put_new_kind).await?);
    assert_clean(&db).await
}

pub async fn listing_the_kinds_conflicts_with_a_new_one(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let tx = db.database().begin().await?;
    assert!(tx.kinds().await?.is_empty());
    db.put(&Dynamic::key("Novel", 1), Dynamic::new()).await?;
    tx.write(vec![Write::put(AnyKey::new("Own", 1), Dynamic::new())]).await.remove(0)?;
    assert_eq!(tx.commit().await.map_err(|error| error.kind()), Err(Conflict));
    Ok(())
}

pub async fn racing_bookings_never_exceed_the_seats(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let task = |task: i64| {
        let db = db.clone();
        let shelf = format!("row {}", task % 2);
        let book = async move |tx: &Transaction| {
            let taken = Item::query().filter(Item::SHELF.eq(&shelf)).count(tx).await?;
            if taken < 3 {
                tx.insert(Item { shelf: shelf.clone(), ..priced(taken as i64) }).await?;
            }
            Ok(())
        };
        async move { db.transaction(book).await }
    };
    race(16, task).await?;
    let booked = Item::query().order(Item::PRICE.asc()).fetch(&db).await?;
    assert_eq!(Vec::from_iter(booked.iter().map(|item| item.price)), [0, 0, 1, 1, 2, 2]);
    assert_clean(&db).await
}

pub async fn a_transaction_writes_ten_thousand_entities(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let counters = |count| (1..=count).map(|id| (Book::key("a").child(id), Counter { value: 1 }));
    let put =
        async |count: i64| db.transaction(async |tx| tx.put_many(counters(count)).await).await;
    assert_fails(put(10_001).await, Invalid, &["at most 10000 entities"]);
    let count = (10_000 / site.slowness() as i64).max(600);
    put(count).await?;
    assert_eq!(Counter::query().ancestor(&Book::key("a")).sum(&db, Counter::VALUE).await?, count);
    Ok(())
}

pub async fn an_insert_between_a_get_and_a_query_is_not_taken_for_damage(
    site: &dyn Site,
) -> Outcome {
    let db = open(site).await?;
    let book = Book::key("a");
    let key = |id: i64| book.child::<Counter>(id);
    db.put(&key(1), Counter { value: 1 }).await?;
    let tx = db.database().begin().await?;
    assert_eq!(tx.get(key(9).as_any()).await?, None);
    db.put(&key(9), Counter { value: 1 }).await?;
    let others = Vec::from_iter((2..8).map(|id| Value::from(key(id).as_any().clone())));
    let query = AnyQuery::new("Counter").ancestor(book.as_any()).filter(AnyFilter::new(
        "__key__",
        Operator::NotIn,
        others,
    ));
    match tx.fetch(&query).await {
        Ok(results) if results.len() == 1 => {}
        Ok(_) => assert_eq!(tx.commit().await.unwrap_err().kind(), Conflict),
        Err(error) => assert_eq!(error.kind(), Conflict, "{error}"),
    }
    Ok(())
}
