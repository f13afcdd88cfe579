//! The backlog's bounds, and what it leaves in the file.

use std::path::Path;

use redb::{ReadableDatabase, ReadableTable, TableHandle};

use super::Redb;
use super::backlog::{LOG, ROWS};
use crate::LocalOptions;
use crate::engine::{Batch, Engine, Part, Range};

const CACHE_BYTES: usize = 1 << 20;
const ENTITIES: u32 = 2_000;

fn open(path: &Path) -> Redb {
    Redb::open(path, &LocalOptions { cache_bytes: CACHE_BYTES, ..LocalOptions::default() }).unwrap()
}

/// A store that is large enough for commits of 50 entries to be put off.
fn create(path: &Path) -> Redb {
    let engine = open(path);
    let mut batch = Batch::default();
    batch.set_format(1);
    for number in 0..ENTITIES {
        batch.put(Part::Entities, &[&[1], &number.to_be_bytes()], &[]);
    }
    engine.commit(&batch).unwrap();
    engine
}

fn add_entries(engine: &Redb, random: &mut fastrand::Rng) {
    let mut batch = Batch::default();
    for _ in 0..50 {
        batch.put(Part::Entries, &[&[2], &random.u64(..).to_be_bytes()], &[]);
    }
    batch.sort();
    engine.commit(&batch).unwrap();
}

fn count_entries(engine: &Redb) -> usize {
    let mut count = 0;
    let mut visit = |_: &[u8], _: &[u8]| {
        count += 1;
        Ok(true)
    };
    let range = Range { start: &[2], ..Range::whole(Part::Entries) };
    engine.snapshot().unwrap().scan(range, &mut visit).unwrap();
    count
}

fn tables(engine: &Redb) -> Vec<String> {
    let transaction = engine.database.read().begin_read().unwrap();
    transaction.list_tables().unwrap().map(|table| table.name().to_owned()).collect()
}

#[test]
fn the_backlog_and_its_log_keep_to_their_share_of_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let engine = create(&folder.path().join("store"));
    let mut random = fastrand::Rng::with_seed(1);
    let most_entries = CACHE_BYTES / 8 / 96;
    for _ in 0..200 {
        add_entries(&engine, &mut random);
        let log = engine.database.read().begin_read().unwrap().open_table(LOG).unwrap();
        let logged: usize = log.iter().unwrap().map(|row| row.unwrap().1.value().len()).sum();
        let waiting = engine.writer.lock().backlog.entries().len();
        assert!(waiting <= logged && logged <= most_entries, "{waiting} of {logged}");
    }
    assert_eq!(count_entries(&engine), 10_000);
}

#[test]
fn a_pause_a_close_and_the_next_open_each_end_the_log() {
    let endings: [fn(Redb, &Path) -> Redb; 3] = [
        |engine, _| {
            while engine.tidy().unwrap() {}
            engine
        },
        |engine, _| {
            engine.shut_down();
            engine
        },
        |engine, path| {
            drop(engine);
            open(path)
        },
    ];
    for end in endings {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let engine = create(&path);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30 {
            add_entries(&engine, &mut random);
        }
        assert_eq!(tables(&engine).len(), 3);
        let engine = end(engine, &path);
        assert_eq!(tables(&engine), ["kinstore"]);
        assert_eq!(count_entries(&engine), 1_500);
    }
}

#[test]
fn a_release_that_knows_only_format_1_finds_a_later_one_while_there_is_a_log() {
    let folder = tempfile::tempdir().unwrap();
    let engine = create(&folder.path().join("store"));
    let format = || {
        let table = engine.database.read().begin_read().unwrap().open_table(ROWS).unwrap();
        table.get(&b"\0format"[..]).unwrap().unwrap().value()[..17].to_vec()
    };
    add_entries(&engine, &mut fastrand::Rng::with_seed(1));
    assert_eq!(format(), b"kinstore format 2");
    engine.shut_down();
    assert_eq!(format(), b"kinstore format 1");
}
