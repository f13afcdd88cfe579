//! Transactions against the writes of other processes.

use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore::ErrorKind::Conflict;
use kinstore::database::{AnyQuery, Direction, Write};
use kinstore::{AnyKey, Dynamic, Error};
use kinstore_suite::histories::{self, Board, Reads};

use crate::*;

/// Whether a transaction that has run a query can still commit after `meanwhile`.
async fn commits(
    db: &Datastore,
    query: &AnyQuery,
    is_count: bool,
    meanwhile: impl AsyncFnOnce(),
) -> bool {
    let transaction = db.database().begin().await.unwrap();
    if is_count {
        transaction.count(query).await.unwrap();
    } else {
        transaction.fetch(query).await.unwrap();
    }
    let log = Write::put(AnyKey::new("Log", 1), Dynamic::new());
    transaction.write(vec![log]).await.remove(0).unwrap();
    meanwhile().await;
    match transaction.commit().await {
        Ok(()) => true,
        Err(error) if error.kind() == Conflict => false,
        Err(error) => panic!("{error:?}"),
    }
}

#[tokio::test]
async fn a_query_conflicts_only_with_writes_to_what_it_read() {
    let site = Site::new();
    let db = site.open().await;
    let other = site.open().await;
    db.put(&Dynamic::key("Log", 1), Dynamic::new()).await.unwrap();
    let top_two = AnyQuery::new("Note")
        .ancestor(&AnyKey::new("Book", 1))
        .order("rank", Direction::Descending)
        .limit(2);
    for text in [String::new(), "a".repeat(5_000)] {
        let note = |rank| Note { rank, text: text.clone() };
        for (id, rank, is_count, may_commit) in [
            // Past what it read, as a new entity and as a change.
            (4, 5, false, true),
            (1, 11, false, true),
            (4, 5, true, true),
            // Into the range, out of it, and in place.
            (4, 25, false, false),
            (4, 25, true, false),
            (3, 1, false, false),
            (3, 1, true, false),
            (2, 20, false, false),
        ] {
            db.delete(note_key(4)).await.unwrap();
            db.put_many((1..=3).map(|id| (note_key(id), note(id * 10)))).await.unwrap();
            let write = async || drop(other.put(&note_key(id), note(rank)).await.unwrap());
            assert_eq!(commits(&db, &top_two, is_count, write).await, may_commit, "{id} to {rank}");
        }
    }
}

#[tokio::test]
async fn a_query_conflicts_with_the_first_entity_of_a_new_kind() {
    let site = Site::new();
    let db = site.open().await;
    let other = site.open().await;
    db.put(&Dynamic::key("Log", 1), Dynamic::new()).await.unwrap();
    let book = AnyKey::new("Book", 1);
    let put = Write::put(book.child("Slip", 1), Dynamic::new());
    let write = async || drop(other.database().write(vec![put]).await.remove(0).unwrap());
    assert!(!commits(&db, &AnyQuery::kindless().ancestor(&book), false, write).await);
}

#[tokio::test]
async fn a_refused_commit_leaves_none_of_its_inserts() {
    let site = Site::new();
    let db = site.open().await;
    let transaction = db.database().begin().await.unwrap();
    let puts = [1, 2].map(|id| Write::put(AnyKey::new("Log", id), Dynamic::new()));
    assert!(transaction.write(puts.to_vec()).await.iter().all(Result::is_ok));
    site.open().await.put(&Dynamic::key("Log", 2), Dynamic::new()).await.unwrap();
    assert_fails(transaction.commit().await, Conflict, "Log");
    assert_eq!(db.get(&Dynamic::key("Log", 1)).await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn histories_of_several_processes_are_serializable() {
    let site = Site::new();
    let open = |_| kinstore::open(site.url(), histories::manifest());
    let handles = try_join_all((0..6).map(open)).await.unwrap();
    for (seed, reads) in
        (0..24).zip([Reads::Gets, Reads::Queries, Reads::Mixed].into_iter().cycle())
    {
        let play = |(db, number): (&Datastore, i64)| {
            let db = db.clone();
            tokio::spawn(async move {
                let record =
                    db.transaction(async |tx| Board(seed).play(tx, number, reads).await).await?;
                Ok::<_, Error>((number, record))
            })
        };
        let records = try_join_all(handles.iter().cycle().zip(1..=12).map(play)).await.unwrap();
        let committed = records.into_iter().map(Result::unwrap).collect();
        let last = Board(seed).last_look(&handles[0]).await.unwrap();
        assert_eq!(histories::check(&committed, &last), Ok(()), "seed {seed}");
    }
}

/// Each takes a seat only if the other's is empty. A trigger keeps each commit open after its
/// checks, so only their locks stop both from passing.
#[tokio::test(flavor = "multi_thread")]
async fn commits_that_overlap_on_the_server_do_not_skew() {
    let site = Site::new();
    let handles = [site.open().await, site.open().await];
    site.sql(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NEW; END';
        CREATE TRIGGER dawdle BEFORE INSERT ON receipts FOR EACH ROW EXECUTE FUNCTION dawdle()",
    );
    for (first_book, by_query) in [(10, false), (20, true)] {
        let sit = async |db: &Datastore, own: i64, other: i64| {
            let body = async |tx: &Transaction| {
                let is_empty = if by_query {
                    Note::query().ancestor(&Book::key(other)).count(tx).await? == 0
                } else {
                    tx.get(&Book::key(other).child::<Note>(1)).await?.is_none()
                };
                if is_empty {
                    tx.put(&Book::key(own).child(1), note(1)).await?;
                }
                Ok::<_, Error>(is_empty)
            };
            db.transaction(body).await.unwrap()
        };
        let second_book = first_book + 1;
        let (first, second) = tokio::join!(
            sit(&handles[0], first_book, second_book),
            sit(&handles[1], second_book, first_book)
        );
        assert_ne!(first, second);
    }
}

/// Each attempt gives the rival every chance to write, so only a reservation lets one commit.
#[tokio::test(flavor = "multi_thread")]
async fn a_slow_transaction_gets_past_the_quick_writes_of_another_process() {
    let site = Site::new();
    let db = site.open().await;
    let rival = site.open().await;
    let key = note_key(1);
    db.put(&key, note(0)).await.unwrap();
    let slow = db.transaction(async |tx| {
        tx.modify(&key, |note| note.text.push('a')).await?;
        tokio::time::timeout(Duration::from_millis(500), rival.put(&key, note(1))).await.ok();
        Ok::<_, Error>(())
    });
    slow.await.unwrap();
    rival.put(&key, note(2)).await.unwrap();
    assert_eq!(ranks(&highest().fetch(&db).await.unwrap()), [2]);
}

#[tokio::test]
async fn the_reservation_of_a_hung_client_runs_out() {
    let site = Site::new();
    let db = site.open().await;
    db.put(&note_key(1), note(0)).await.unwrap();
    let hung = kinstore_suite::Site::connect(&site).await.unwrap();
    let _attempt = hung.begin(&[AnyKey::new("Book", 1).child("Note", 1)]).await.unwrap();
    assert_eq!(site.sql("SELECT count(reserved_by) FROM kinstore"), "1");
    db.put(&note_key(1), note(1)).await.unwrap();
    assert_eq!(site.sql("SELECT count(reserved_by) FROM kinstore"), "0");
}
