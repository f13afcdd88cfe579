//! References, deleting many, expiry, and what follows a commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::TryStreamExt;
use kinstore::ErrorKind::{Duplicate, Invalid, NotFound};
use kinstore::prelude::*;
use kinstore::{Clock, Dynamic, Error, Manifest, Result};

use crate::models::*;
use crate::site::*;

#[derive(Model, Clone, Debug, PartialEq)]
#[model(parent = Book)]
struct Ticket {
    #[model(unique)]
    code: i64,
    #[model(expires)]
    until: Option<Timestamp>,
}

fn ticket(code: i64, until: Option<i64>) -> Ticket {
    Ticket { code, until: until.map(second) }
}

async fn open_at(site: &dyn Site, clock: &Clock, manifest: Manifest) -> Result<Datastore> {
    let mut settings = settings();
    settings.clock = clock.clone();
    open_with(site, manifest, settings).await
}

pub async fn references_are_loaded_together(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    db.put_many([1, 2].map(|id| (Book::key(id), Book))).await?;
    let referring_to =
        |id: Option<i64>| Everything { book: id.map(Book::key), ..Everything::default() };
    db.insert_many([Some(1), Some(1), Some(3), None].map(referring_to)).await?;
    let page = Everything::query().page(&db, 10, None).await?;
    let books = db.get_map(page.items.iter().filter_map(|it| it.book.as_ref())).await?;
    assert_eq!(Vec::from_iter(books.into_keys()), [Book::key(1)]);
    Ok(())
}

pub async fn keys_entities_and_pages_survive_serde(site: &dyn Site) -> Outcome {
    #[derive(Model, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Card {
        book: Key<Book>,
    }

    let db = open_with(site, Manifest::from_yaml("").model::<Card>(), settings()).await?;
    db.insert_many(["a/b?c", "ž"].map(|name| Card { book: Book::key(name) })).await?;
    let page = Card::query().page(&db, 1, None).await?;
    assert_eq!(serde_json::from_str::<Page<Entity<Card>>>(&serde_json::to_string(&page)?)?, page);
    let text = Book::key("a/b?c").to_string();
    assert!(text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
    assert_eq!(text.parse::<Key<Book>>()?, Book::key("a/b?c"));
    assert_fails(text.parse::<Key<Card>>(), Invalid, &["not the key of a `Card`"]);
    Ok(())
}

pub async fn a_query_or_a_subtree_is_deleted(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let [a, ab] = ["a", "ab"].map(Book::key);
    let count = 1_200 / site.slowness() as i64;
    db.put_many((1..=count).map(|size| (a.child(size), Folder { size }))).await?;
    db.put_many([a.clone(), ab.clone()].map(|key| (key, Book))).await?;
    db.put(&a.child::<Folder>(1).child(1), Folder { size: 0 }).await?;
    db.insert_many_under(&a, [note("x")]).await?;
    db.insert_many_under(&ab, [note("y")]).await?;

    assert_eq!(Folder::query().filter(Folder::SIZE.gt(10)).delete(&db).await?, count as u64 - 10);
    assert_eq!(Folder::query().order(Folder::SIZE.desc()).limit(1).delete(&db).await?, 1);
    assert_eq!(db.transaction(async |tx| tx.delete_tree(&a.child::<Folder>(1)).await).await?, 2);
    assert_eq!(db.delete_tree(&a).await?, 10);
    assert_eq!(Dynamic::kindless().count(&db).await?, 2);
    assert_clean(&db).await
}

pub async fn an_expired_entity_is_absent_at_once(site: &dyn Site) -> Outcome {
    let clock = Clock::stopped_at(second(0));
    let book = Book::key(1);
    let db = open_at(site, &clock, Manifest::from_yaml("").model::<Ticket>()).await?;
    let tickets = [(1, Some(10)), (2, Some(11)), (3, None)]
        .map(|(id, until)| (book.child(id), ticket(id, until)));
    let first = db.put_many(tickets).await?.remove(0);
    assert_fails(db.insert(ticket(1, None)).await, Duplicate, &[]);

    clock.set(second(10));
    assert_eq!((db.get(first.key()).await?, db.get_many([first.key()]).await?), (None, vec![None]));
    assert_eq!(Ticket::get_by_code(&db, 1).await?, None);
    assert_eq!(ids(&Ticket::query().order(Ticket::CODE.asc()).limit(1).fetch(&db).await?), [2]);
    assert_eq!(Ticket::query().project(Ticket::CODE).distinct().count(&db).await?, 2);
    assert_eq!(
        db.transaction(async |tx| Dynamic::kindless().ancestor(&book).count(tx).await).await?,
        2
    );
    assert_fails(db.update(first.clone()).await, NotFound, &[]);

    // The expired ticket's code is free. So is its key, but not for the code that is taken again.
    let heir = db.insert(ticket(1, None)).await?;
    assert_fails(db.insert_at(first.key(), ticket(1, None)).await, Duplicate, &[]);
    assert_eq!(db.sweep().await?, 1);
    assert_eq!(Ticket::get_by_code(&db, 1).await?, Some(heir));
    clock.set(second(11));
    db.insert_at(&book.child(2), ticket(2, Some(20))).await?;
    drop(db);

    clock.set(second(20));
    let tool = open_at(site, &clock, Manifest::of_store()).await?;
    assert_eq!(tool.export().try_collect::<Vec<_>>().await?.len(), 2);
    assert_clean(&tool).await
}

pub async fn a_sweep_frees_only_the_expired(site: &dyn Site) -> Outcome {
    let clock = Clock::stopped_at(second(0));
    let db = open_at(site, &clock, Manifest::from_yaml("").model::<Ticket>()).await?;
    let count = 600 / site.slowness() as i64;
    for handle in [db.clone(), db.namespace("a")?, db.namespace("b")?] {
        // Ticket 0 never expires, and each other one at the second of its code.
        let tickets = (0..count + 2).map(|code| ticket(code, (code > 0).then_some(code)));
        handle.insert_many(tickets).await?;
    }
    assert_eq!(db.sweep().await?, 0);
    clock.set(second(count));
    assert_eq!((db.sweep().await?, db.sweep().await?), (3 * count as u64, 0));
    // Two tickets in each namespace, each with the marker of its code.
    let report = db.verify().await?;
    assert_eq!((report.entities, report.unique_values), (6, 6));
    Ok(())
}

pub async fn the_expired_neither_come_back_nor_block_a_new_model(site: &dyn Site) -> Outcome {
    #[derive(Model)]
    #[model(kind = "Ticket")]
    struct Lasting {
        until: Option<Timestamp>,
    }

    #[derive(Model)]
    #[model(kind = "Ticket")]
    struct Seated {
        seat: i64,
    }

    let clock = Clock::stopped_at(second(10));
    let tickets = || open_at(site, &clock, Manifest::from_yaml("").model::<Ticket>());
    tickets().await?.insert(ticket(1, Some(5))).await?;
    let db = open_at(site, &clock, Manifest::from_yaml("").model::<Seated>()).await?;
    assert_eq!(Seated::query().count(&db).await?, 0);
    db.allow_rollback().await?;
    drop(db);

    tickets().await?.insert_many([ticket(1, Some(5)), ticket(1, Some(20))]).await?;
    let db = open_at(site, &clock, Manifest::from_yaml("").model::<Lasting>()).await?;
    let left = Lasting::query().fetch(&db).await?;
    assert_eq!(Vec::from_iter(left.iter().map(|it| it.until)), [Some(second(20))]);
    assert_clean(&db).await
}

pub async fn a_callback_runs_once_and_only_after_a_commit(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    let key = Counter::key(1);
    let attempts = AtomicUsize::new(0);
    let calls = Arc::new(AtomicUsize::new(0));
    let body = async |tx: &Transaction, value: i64| {
        let calls = calls.clone();
        tx.after_commit(move || assert_eq!(calls.fetch_add(1, SeqCst), 0));
        tx.put(&key, Counter { value }).await?;
        if attempts.fetch_add(1, SeqCst) == 0 {
            db.put(&key, Counter::default()).await?;
        }
        if value < 0 { Err(Error::new(Invalid, "refused")) } else { Ok(()) }
    };
    db.transaction(async |tx| body(tx, 1).await).await?;
    assert_fails(db.transaction(async |tx| body(tx, -1).await).await, Invalid, &["refused"]);
    assert_eq!((attempts.into_inner(), calls.load(SeqCst)), (3, 1));
    Ok(())
}
