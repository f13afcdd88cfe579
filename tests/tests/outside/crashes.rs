//! A process that is killed while it writes.

use std::process::{Command, Stdio};
use std::time::Duration;

use kinstore::prelude::*;
use kinstore_tests::{Receipt, Tally, audit, open, receive};

use crate::{Place, acknowledged};

const WRITERS: i64 = 8;

/// `KINSTORE_KILLS` sets how many times. A kill may come while the store is created or recovered.
#[tokio::test]
async fn a_killed_writer_loses_nothing_and_leaves_nothing_partial() {
    let kills: u64 = std::env::var("KINSTORE_KILLS").map_or(20, |kills| kills.parse().unwrap());
    for mut place in Place::for_each_engine() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut commits = 0;
        for kill in 0..kills {
            if kill % 5 == 0 {
                place = Place::new(place.scheme);
            }
            // Three kills in four wait for the load to begin, however slow the machine is.
            let waits_for_load = kill % 4 > 0;
            let longest_delay = if waits_for_load { 100_000 } else { 20_000 };
            let delay = Duration::from_micros(random.u64(..longest_delay));
            let output = run_and_kill_writer(&place, waits_for_load, delay);

            let db = open(&place.url()).await.unwrap();
            for writer in 1..=WRITERS {
                let stored = audit(&db, writer).await.unwrap().expect("a commit is partial");
                assert!(
                    stored >= acknowledged(&output, writer),
                    "{}, kill {kill}: a commit is lost",
                    place.scheme
                );
            }
            if kill % 5 == 4 {
                assert_each_change_is_received_once(&db).await;
            }
            assert!(db.verify().await.unwrap().is_clean());
            assert!(!output.contains("failed"));
            commits += output.matches("done").count();
        }
        println!("{}: {kills} kills, {commits} acknowledged commits", place.scheme);
    }
}

/// Starts the `writer` program, kills it after `delay`, and returns what it printed. With
/// `waits_for_load`, the delay starts at the first acknowledged commit.
fn run_and_kill_writer(place: &Place, waits_for_load: bool, delay: Duration) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Command::new(env!("CARGO_BIN_EXE_writer"))
        .args([&place.url(), &WRITERS.to_string(), "1000000"])
        .env("KINSTORE_TEST_CONSUMERS", "1")
        .stdout(Stdio::from(log.reopen().unwrap()))
        .spawn()
        .unwrap();
    let output = || std::fs::read_to_string(&log).unwrap();
    while waits_for_load && !output().contains("done") && writer.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    std::thread::sleep(delay);
    assert_eq!(writer.try_wait().unwrap(), None, "the writer ended by itself");
    writer.kill().unwrap();
    writer.wait().unwrap();
    output()
}

/// Takes the backlog that the killed consumers have left, and asserts that no change was missed,
/// repeated or overtaken.
async fn assert_each_change_is_received_once(db: &Datastore) {
    let mut tallies = db.subscribe("receipts").await.unwrap();
    for _ in 0..db.subscriptions().await.unwrap()[0].backlog {
        receive(db, tallies.next().await.unwrap()).await.unwrap();
    }
    for tally in Tally::query().fetch(db).await.unwrap() {
        let receipt = db.get(&Receipt::key(tally.key().id())).await.unwrap().unwrap();
        assert_eq!((receipt.changes, receipt.out_of_turn), (tally.last, 0));
    }
}
