//! Connections that are cut at chosen moments, a server that restarts, and deadlocks.

use std::time::Duration;

use kinstore::ErrorKind::{AlreadyExists, OutcomeUnknown, Unavailable};
use kinstore::postgres::tokio_postgres::{self, NoTls};
use kinstore_postgres_testkit::Fault;

use crate::*;

/// Only a commit of this note has its text.
fn marked() -> Note {
    Note { rank: 1, text: MARK.to_owned() }
}

const MARK: &str = "the marked note";

/// Gives a fault to the next commit of a marked note, and another to all that follows.
fn disturb_commit(proxy: &Proxy, fault: Fault, afterwards: Fault) {
    let mut has_struck = false;
    proxy.script(move |request| {
        if has_struck {
            return afterwards;
        }
        has_struck = has(request, MARK);
        if has_struck { fault } else { Fault::None }
    });
}

#[tokio::test]
async fn a_commit_whose_connection_is_cut_is_made_exactly_once() {
    for fault in [Fault::CutRequest, Fault::CutReply, Fault::Delay] {
        let (db, proxy) = Site::new().open_through_proxy(Options::new()).await;
        let mut delivered = 0;

        disturb_commit(&proxy, fault, Fault::None);
        db.insert_at(&note_key(1), marked()).await.unwrap();
        // With the entity gone, only its receipt keeps a late commit from bringing it back.
        db.delete(note_key(1)).await.unwrap();
        delivered += proxy.deliver_delayed();
        assert_eq!(highest().count(&db).await.unwrap(), 0, "{fault:?}");

        db.put(&note_key(2), marked()).await.unwrap();
        disturb_commit(&proxy, fault, Fault::None);
        db.modify(&note_key(2), |note| note.rank += 1).await.unwrap();
        delivered += proxy.deliver_delayed();
        assert_eq!(ranks(&highest().fetch(&db).await.unwrap()), [2], "{fault:?}");

        assert_eq!(delivered, if fault == Fault::Delay { 2 } else { 0 });
        assert_clean(&db).await;
    }
}

#[tokio::test]
async fn a_lost_reply_is_made_up_for_even_if_the_entity_has_been_deleted_since() {
    let site = Site::new();
    let (db, proxy) = site.open_through_proxy(Options::new()).await;
    let other = site.open().await;
    disturb_commit(&proxy, Fault::CutReply, Fault::CutRequest);
    let take = async {
        while other.get(&note_key(1)).await.unwrap().is_none() {}
        other.delete(note_key(1)).await.unwrap();
        proxy.script(|_| Fault::None);
    };
    let key = note_key(1);
    let (inserted, ()) = tokio::join!(db.insert_at(&key, marked()), take);
    inserted.unwrap();
    assert_eq!(db.get(&key).await.unwrap(), None);
}

#[tokio::test]
async fn a_lost_reply_still_tells_which_writes_were_refused() {
    let (db, proxy) = Site::new().open_through_proxy(Options::new()).await;
    let [taken, free, elsewhere] = [note_key(1), note_key(2), Book::key(2).child(1)];
    db.put(&taken, note(5)).await.unwrap();
    disturb_commit(&proxy, Fault::CutReply, Fault::None);
    // The first call goes alone, so the other two share a commit.
    let (first, refused, inserted) = tokio::join!(
        db.put(&elsewhere, note(0)),
        db.insert_at(&taken, marked()),
        db.insert_at(&free, marked())
    );
    first.unwrap();
    assert_fails(refused, AlreadyExists, "already");
    inserted.unwrap();
    assert_eq!(ranks(&highest().fetch(&db).await.unwrap()), [5, 1]);
}

#[tokio::test]
async fn an_outcome_is_unknown_only_if_the_write_was_sent_and_nothing_can_be_learnt() {
    let site = Site::new();
    let patient = site.open().await;
    let (db, proxy) =
        site.open_through_proxy(Options::new().deadline(Duration::from_secs(3))).await;
    disturb_commit(&proxy, Fault::CutReply, Fault::CutRequest);
    assert_fails(db.put(&note_key(1), marked()).await, OutcomeUnknown, "read it back");
    // Now no connection can be made.
    assert_fails(db.put(&note_key(2), marked()).await, Unavailable, "connection");

    disturb_commit(&proxy, Fault::Silence, Fault::None);
    assert_fails(
        db.modify(&note_key(1), |note| note.rank += 1).await,
        OutcomeUnknown,
        "read it back",
    );
    db.put(&note_key(3), note(3)).await.unwrap();
    assert_eq!(ranks(&highest().fetch(&patient).await.unwrap()), [3, 2]);
}

#[tokio::test]
async fn a_read_survives_a_cut_at_any_of_its_requests() {
    let (db, proxy) = Site::new().open_through_proxy(Options::new()).await;
    db.put_many((1..=20).map(|id| (note_key(id), note(id)))).await.unwrap();
    let either = Note::query().filter(Note::RANK.is_in([3, 17])).order(Note::RANK.asc());
    for victim in 0..16 {
        let mut requests = 0..;
        proxy.script(
            move |_| if requests.next() == Some(victim) { Fault::CutReply } else { Fault::None },
        );
        assert_eq!(ranks(&either.fetch(&db).await.unwrap()), [3, 17]);
        assert_eq!(db.get(&note_key(4)).await.unwrap().unwrap().rank, 4);
        assert_eq!(ranks(&highest().limit(2).fetch(&db).await.unwrap()), [20, 19]);
        assert_eq!(db.transaction(async |tx| highest().count(tx).await).await.unwrap(), 20);
    }
}

#[tokio::test]
async fn a_silent_connection_holds_up_no_other_call() {
    let (db, proxy) = Site::new().open_through_proxy(Options::new()).await;
    let (sender, mut silenced) = tokio::sync::mpsc::unbounded_channel();
    proxy.script(move |request| {
        if has(request, MARK) && sender.send(()).is_ok() { Fault::Silence } else { Fault::None }
    });
    let mut stuck = Vec::new();
    for id in 1..=3 {
        let db = db.clone();
        stuck.push(tokio::spawn(async move { db.put(&note_key(id), marked()).await }));
        silenced.recv().await;
    }
    // The server holds no lock for a client that has not had its reply.
    for id in 1..=3 {
        db.put(&note_key(id), note(id)).await.unwrap();
    }
    assert!(stuck.iter().all(|task| !task.is_finished()));
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_wait_out_a_restart_of_the_server() {
    let server = Server::start(&["fsync=off"]).unwrap();
    let db = kinstore::open(server.fresh_url(), manifest()).await.unwrap();
    db.put(&note_key(1), note(1)).await.unwrap();
    server.crash().unwrap();
    let calls = tokio::spawn(async move {
        let [first, second] = [1, 2].map(note_key);
        let modify = db.modify(&first, |note| note.rank += 10);
        tokio::try_join!(db.put(&second, note(2)), modify, db.get(&first), db.verify()).unwrap();
        ranks(&highest().fetch(&db).await.unwrap())
    });
    server.restart().unwrap();
    assert_eq!(calls.await.unwrap(), [11, 2]);
}

/// kinstore's own commits never deadlock, so this has another client lock rows in the wrong order.
#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_loses_a_deadlock_is_sent_again() {
    let server = Server::start(&["fsync=off", "deadlock_timeout=2s"]).unwrap();
    server.sql_as_superuser("GRANT SET ON PARAMETER deadlock_timeout TO app").unwrap();
    let url = url(server.port());
    let db = kinstore::open(&url, manifest()).await.unwrap();
    db.put_many([1, 2].map(|id| (note_key(id), note(id)))).await.unwrap();
    let (rival, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(connection);
    let lock = |order: &str| {
        format!(
            "SELECT FROM kinstore.kinstore WHERE key_length IS NULL AND position('Book' IN key) > 0 \
            AND position('Note' IN key) > 0 ORDER BY key {order} LIMIT 1 FOR UPDATE"
        )
    };
    rival
        .batch_execute(&format!("SET deadlock_timeout = '1h'; BEGIN; {}", lock("DESC")))
        .await
        .unwrap();

    let writer = db.clone();
    let write = tokio::spawn(async move {
        writer.put_many([1, 2].map(|id| (note_key(id), note(id * 10)))).await
    });
    let waiting = "SELECT FROM pg_locks WHERE NOT granted";
    while rival.query(waiting, &[]).await.unwrap().is_empty() {}
    rival.batch_execute(&format!("{}; COMMIT", lock("ASC"))).await.unwrap();

    write.await.unwrap().unwrap();
    assert!(server.log().unwrap().contains("deadlock detected"));
    assert_eq!(ranks(&highest().fetch(&db).await.unwrap()), [20, 10]);
}
