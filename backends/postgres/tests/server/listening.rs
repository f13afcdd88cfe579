//! Watches that hear of other processes' writes by `LISTEN`. They never poll here.

use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};
use tokio::time::{sleep, timeout};

use crate::*;

async fn open_without_polling(site: &Site) -> Datastore {
    Options::new().poll_interval(Duration::MAX).open(site.url(), manifest()).await.unwrap()
}

async fn next(live: &mut BoxStream<'static, Result<Vec<Entity<Note>>>>) -> Vec<i64> {
    let result = timeout(Duration::from_secs(120), live.next()).await.unwrap();
    ranks(&result.unwrap().unwrap())
}

/// Waits until so many listening locks are held, and gives an expression for their sessions.
async fn await_listeners(site: &Site, count: usize) -> &'static str {
    let sessions = "pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 'kinstore'::regclass AND objid >= 64";
    let count_locks = format!("SELECT count(*) FROM (SELECT {sessions}) held");
    while site.sql(&count_locks).trim() != count.to_string() {
        sleep(Duration::from_millis(20)).await;
    }
    sessions
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_hears_of_writes_and_outlives_its_connection() {
    let site = Site::new();
    let db = open_without_polling(&site).await;
    let other = site.open().await;
    let mut live = highest().watch(&db);
    assert_eq!(next(&mut live).await, [] as [i64; 0]);
    for rank in 1..=3 {
        other.put(&note_key(1), note(rank)).await.unwrap();
        assert_eq!(next(&mut live).await, [rank]);
    }

    let sessions = await_listeners(&site, 1).await;
    site.sql(&format!("SELECT pg_terminate_backend(pid) FROM (SELECT {sessions}) held"));
    other.put(&note_key(1), note(4)).await.unwrap();
    assert_eq!(next(&mut live).await, [4]);

    // This is too many entities for one notice to list.
    await_listeners(&site, 1).await;
    other.put_many((1..=500).map(|id| (Book::key(id).child(1), note(5)))).await.unwrap();
    assert_eq!(next(&mut live).await, [5]);

    // Once nobody listens, commits notify nobody.
    drop(live);
    await_listeners(&site, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_hears_of_another_processs_write() {
    let site = Site::new();
    let db = open_without_polling(&site).await;
    let mut notes = db.subscribe::<Note>("notes").await.unwrap();
    let waiting = tokio::spawn(async move { notes.next().await });
    await_listeners(&site, 1).await;
    site.open().await.put(&note_key(1), note(7)).await.unwrap();
    let change = timeout(Duration::from_secs(120), waiting).await.unwrap().unwrap().unwrap();
    assert_eq!(change.after(), Some(&note(7)));
}
