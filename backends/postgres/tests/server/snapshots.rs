//! What queries and streams see while another process writes, and what they hold meanwhile.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::{BoxFuture, FutureExt};
use kinstore::ErrorKind::Unavailable;
use kinstore::database::{AnyFilter, AnyQuery, Operator};
use kinstore::{AnyKey, Dynamic};
use kinstore_postgres_testkit::Fault;

use crate::*;

const NOTES: i64 = 1_500;

async fn fill(db: &Datastore) {
    db.put_many((1..=NOTES).map(|id| (note_key(id), note(id)))).await.unwrap();
}

#[tokio::test]
async fn a_stream_reads_one_snapshot_and_blocks_no_writer() {
    let site = Site::new();
    let db = site.open().await;
    fill(&db).await;
    let mut stream = highest().stream(&db);
    assert_eq!(stream.try_next().await.unwrap().unwrap().rank, NOTES);

    let other = site.open().await;
    other.delete_many((1..=NOTES).map(note_key)).await.unwrap();
    drop_indexes(&site.url()).await;
    other.vacuum().await.unwrap();

    let rest: Vec<_> = stream.try_collect().await.unwrap();
    assert_eq!(ranks(&rest), Vec::from_iter((1..NOTES).rev()));
}

/// Before each of the query's requests, another process moves a note from one end of it to the
/// other.
#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_of_several_reads_sees_one_instant() {
    let site = Site::new();
    let (db, proxy) = site.open_through_proxy(Options::new()).await;
    fill(&db).await;
    let other = site.open().await;
    let runtime = tokio::runtime::Handle::current();
    let mut moved = 0;
    proxy.script(move |_| {
        moved += 1;
        runtime.block_on(other.put(&note_key(moved), note(NOTES + moved))).unwrap();
        Fault::None
    });
    let found = ranks(&highest().fetch(&db).await.unwrap());
    assert!(found[0] > NOTES);
    assert_eq!(found, Vec::from_iter((found[0] - NOTES + 1..=found[0]).rev()));
}

#[tokio::test]
async fn idle_streams_starve_nothing() {
    let db =
        Options::new().postgres_connections(1).open(Site::new().url(), manifest()).await.unwrap();
    fill(&db).await;
    // One has the pool's connection, and two are detached.
    let mut streams = [(); 3].map(|()| highest().stream(&db));
    for stream in &mut streams {
        stream.try_next().await.unwrap();
    }
    let mut transactions = Vec::new();
    for _ in 0..5 {
        let transaction = db.database().begin().await.unwrap();
        transaction.get(&AnyKey::new("Book", 1).child("Note", 1)).await.unwrap();
        transactions.push(transaction);
    }
    db.modify(&note_key(1), |note| note.text.push('a')).await.unwrap();

    // This needs a snapshot, and takes the connection of the stream that has been idle longest.
    assert_eq!(highest().fetch(&db).await.unwrap().len(), NOTES as usize);
    let [ended, kept @ ..] = streams;
    assert_fails(ended.try_collect::<Vec<_>>().await, Unavailable, "was idle");
    for stream in kept {
        assert_eq!(stream.try_collect::<Vec<_>>().await.unwrap().len(), NOTES as usize - 1);
    }
}

#[tokio::test]
async fn a_snapshot_that_is_never_idle_starves_no_other() {
    let site = Site::new();
    let mut options = PostgresOptions::default();
    options.connections = 1;
    options.deadline = Duration::from_secs(10);
    let backend = PostgresBackend::open(&site.url(), &options).await.unwrap();
    let keys = [AnyKey::new("Book", 1)];
    let busy = backend.view().await.unwrap();
    let read_for_ever = async {
        loop {
            busy.get_many(&keys, usize::MAX).await.unwrap();
        }
    };
    tokio::select! {
        second = backend.view() => drop(second.unwrap()),
        () = read_for_ever => {}
    }
    busy.get_many(&keys, usize::MAX).await.unwrap();
}

/// `buffered` leaves its calls like this while its consumer makes a call of its own.
#[tokio::test]
async fn calls_that_are_not_being_polled_starve_nothing() {
    let options = Options::new().postgres_connections(2).deadline(Duration::from_secs(10));
    let db = options.open(Site::new().url(), manifest()).await.unwrap();
    db.put_many((1..=3).map(|id| (note_key(id), note(id)))).await.unwrap();
    let either = Note::query().filter(Note::RANK.is_in([1, 2])).order(Note::RANK.asc());
    let key = note_key(3);

    let mut paused: Vec<BoxFuture<'_, Result<()>>> = Vec::new();
    for id in 1..=2 {
        let db = &db;
        let either = &either;
        let transaction = db.database().begin().await.unwrap();
        // After two reads, even a commit without writes goes to the server.
        for read in [1, 2] {
            transaction.get(&AnyKey::new("Book", 1).child("Note", read)).await.unwrap();
        }
        paused.push(transaction.commit().boxed());
        paused.push(async move { db.get(&note_key(id)).await.map(drop) }.boxed());
        paused.push(async move { db.put(&note_key(10 + id), note(0)).await.map(drop) }.boxed());
        paused.push(async move { highest().limit(1).fetch(db).await.map(drop) }.boxed());
        paused.push(async move { either.fetch(db).await.map(drop) }.boxed());
    }
    for call in &mut paused {
        assert!(call.now_or_never().is_none());
    }

    db.modify(&key, |note| note.rank += 1).await.unwrap();
    db.put(&key, note(5)).await.unwrap();
    assert_eq!(ranks(&highest().limit(1).fetch(&db).await.unwrap()), [5]);
    assert_eq!(ranks(&either.fetch(&db).await.unwrap()), [1, 2]);
    futures_util::future::try_join_all(paused).await.unwrap();
}

#[tokio::test]
async fn no_read_misses_what_another_process_has_added_to_the_catalogue() {
    let site = Site::new();
    let open = async || kinstore::open(site.url(), Manifest::of_store()).await.unwrap();
    let writer = open().await;
    let [getter, batch_getter, querier] = [open().await, open().await, open().await];
    let key = Dynamic::key("Jar", 1);
    let mut jar = Dynamic::new();
    jar.set("weight", 5);
    writer.put(&key, jar).await.unwrap();

    assert!(getter.get(&key).await.unwrap().is_some());
    assert!(batch_getter.get_many([&key]).await.unwrap()[0].is_some());
    let query = AnyQuery::new("Jar").filter(AnyFilter::new("weight", Operator::Equal, 5));
    assert_eq!(querier.database().count(&query).await.unwrap(), 1);
}
