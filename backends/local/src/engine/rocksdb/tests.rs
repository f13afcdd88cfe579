//! What churn costs a scan, in steps of RocksDB's own iterator.

use std::collections::BTreeSet;

use rocksdb::perf::{PerfContext, PerfMetric, PerfStatsLevel, set_perf_stats};
use tempfile::TempDir;

use super::RocksDb;
use crate::LocalOptions;
use crate::engine::{Batch, Engine, Part, Range, Way};

fn open() -> (RocksDb, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (RocksDb::open(folder.path(), &LocalOptions::default()).unwrap(), folder)
}

fn commit(
    engine: &RocksDb,
    deletes: impl IntoIterator<Item = u32>,
    puts: impl IntoIterator<Item = u32>,
) {
    let mut batch = Batch::default();
    for key in deletes {
        batch.delete(Part::Entries, &[&key.to_be_bytes()]);
    }
    for key in puts {
        batch.put(Part::Entries, &[&key.to_be_bytes()], &[]);
    }
    batch.sort();
    engine.commit(&batch).unwrap();
}

fn first(engine: &RocksDb, count: usize, way: Way) -> Vec<u32> {
    let mut keys = Vec::new();
    let mut visit = |key: &[u8], _: &[u8]| {
        keys.push(u32::from_be_bytes(key.try_into().unwrap()));
        Ok(keys.len() < count)
    };
    engine
        .snapshot()
        .unwrap()
        .scan(Range { way, ..Range::whole(Part::Entries) }, &mut visit)
        .unwrap();
    keys
}

/// How many tombstones this thread steps over during some work.
fn tombstones_met(work: impl FnOnce()) -> u64 {
    set_perf_stats(PerfStatsLevel::EnableCount);
    let mut context = PerfContext::default();
    context.reset();
    work();
    context.metric(PerfMetric::InternalDeleteSkippedCount)
}

#[test]
fn a_queue_costs_its_reader_and_its_writer_no_more_as_it_ages() {
    // The last is a queue that is often empty.
    for (step, length) in [(100, 100), (1, 100), (1, 0)] {
        let (engine, _folder) = open();
        commit(&engine, [], 0..length);
        for head in (0..300).map(|round| round * step) {
            let writing = tombstones_met(|| {
                commit(&engine, [], head + length..head + length + step);
                commit(&engine, head..head + step, []);
            });
            let expected = Vec::from_iter((length > 0).then_some(head + step));
            let reading = tombstones_met(|| assert_eq!(first(&engine, 1, Way::Up), expected));
            if head >= 100 {
                assert_eq!(reading, 0, "at {head}");
                assert!(writing <= 2 * u64::from(step) + 20, "{writing} at {head}");
            }
        }
    }
}

#[test]
fn a_gap_outlives_a_commit_that_puts_several_rows_in_it() {
    // Two indexes of one queue. The first one's tail borders on the second one's head.
    const SECOND: u32 = 1 << 24;
    let both = |jobs: std::ops::Range<u32>| jobs.flat_map(|job| [job, SECOND + job]);
    for length in [0, 100] {
        let (engine, _folder) = open();
        commit(&engine, [], both(0..length));
        for head in (0..100).map(|round| round * 20) {
            let writing =
                tombstones_met(|| commit(&engine, [], both(head + length..head + length + 20)));
            let rows = 2 * (length as usize + 20);
            let reading = tombstones_met(|| assert_eq!(first(&engine, rows, Way::Up).len(), rows));
            if head >= 200 {
                assert_eq!(reading, 0, "at {head}");
                assert!(writing <= 40, "{writing} at {head}");
            }
            commit(&engine, both(head..head + 20), []);
        }
    }
}

#[test]
fn a_top_ten_costs_no_more_after_many_updates() {
    let mut random = fastrand::Rng::with_seed(1);
    let rising = Vec::from_iter(2_000_000..2_002_000);
    let falling = Vec::from_iter(rising.iter().rev().copied());
    let scattered = Vec::from_iter((0..2_000).map(|_| random.u32(900_000..1_000_000) | 1));
    for scores in [rising, falling, scattered] {
        let (engine, _folder) = open();
        commit(&engine, [], (0..100).map(|player| player * 10_000));
        for pair in scores.windows(2) {
            commit(&engine, [pair[0]], [pair[1]]);
        }
        let met = tombstones_met(|| assert_eq!(first(&engine, 10, Way::Down).len(), 10));
        assert!(met <= 10, "{met}");
    }
}

#[test]
fn a_pause_merges_the_files_only_once_enough_has_been_written() {
    let (engine, _folder) = open();
    let levels = || Vec::from_iter(engine.0.db.live_files().unwrap().iter().map(|file| file.level));
    commit(&engine, [], 0..100);
    engine.tidy().unwrap();
    assert!(levels().is_empty());

    commit(&engine, [], 0..100_000);
    engine.0.db.flush_cf(engine.0.families().unwrap()[1].handle).unwrap();
    commit(&engine, [], 50_000..150_000);
    engine.tidy().unwrap();
    assert_eq!(levels(), [6]);
}

#[test]
fn merging_small_files_does_not_rewrite_a_large_store() {
    const ROWS: u32 = 2_400;
    let (engine, _folder) = open();
    let db = &engine.0.db;
    let family = engine.0.families().unwrap()[Part::Entries as usize];
    // With these, a store of 24 MB has the shape of one of gigabytes: many files, and two levels.
    let sizes = [("target_file_size_base", "2000000"), ("max_bytes_for_level_base", "8000000")];
    db.set_options_cf(family.handle, &sizes).unwrap();
    let mut value = [0; 10_000];
    fastrand::Rng::with_seed(1).fill(&mut value);
    let mut batch = Batch::default();
    for key in 0..ROWS {
        batch.put(Part::Entries, &[&key.to_be_bytes()], &[&value]);
    }
    engine.commit(&batch).unwrap();
    engine.compact().unwrap();
    let names = || BTreeSet::from_iter(db.live_files().unwrap().into_iter().map(|file| file.name));
    let large = names();

    // Each round stands for a short run that changes one row.
    for key in (0..ROWS).step_by(200) {
        commit(&engine, [], [key]);
        db.flush_cf(family.handle).unwrap();
        db.wait_for_compact(&Default::default()).unwrap();
        family.merge_small_files().unwrap();
    }
    assert!(large.len() >= 8 && large.is_subset(&names()));
}

#[test]
fn a_scan_that_meets_a_long_run_of_tombstones_has_it_purged() {
    const ROWS: u32 = 5_000;
    let (engine, _folder) = open();
    commit(&engine, [], 0..=ROWS);
    commit(&engine, 0..ROWS, []);
    // As if the committer's samples had missed this run.
    *engine.0.gaps.lock() = Default::default();
    let wants_purge = || engine.snapshot().unwrap().wants_purge();
    let read = || tombstones_met(|| assert_eq!(first(&engine, 1, Way::Up), [ROWS]));
    assert!(!wants_purge());
    // The first purge flushes the memtable. RocksDB only moves that file, so the second rewrites
    // it.
    for _ in 0..2 {
        assert_eq!(read(), u64::from(ROWS));
        assert!(wants_purge());
        engine.purge().unwrap();
        engine.0.db.wait_for_compact(&Default::default()).unwrap();
    }
    assert_eq!(read(), 0);
    assert!(!wants_purge());
}
