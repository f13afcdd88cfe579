//! Each engine beside a `BTreeMap`, under random commits.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;

use super::redb::Redb;
use super::{Batch, Engine, Part, Range, Snapshot, Way};
use crate::LocalOptions;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

const KEYS: u16 = 600;

/// Some keys are the successors of others, as a child's entry can be.
fn key(number: u16) -> Vec<u8> {
    let mut key = [&[1], &(number / 2).to_be_bytes()[..]].concat();
    if number % 2 == 1 {
        key.push(0);
    }
    key
}

/// Runs of puts and of deletes, which may overlap.
fn random_batch(random: &mut Rng, model: &mut Model) -> Batch {
    let mut batch = Batch::default();
    for _ in 0..random.usize(1..5) {
        let is_delete = random.u8(..5) < 3;
        let first = random.u16(..KEYS);
        let length = if random.bool() { 1 } else { random.u16(1..60) };
        for key in (first..first + length).map(key) {
            if is_delete {
                batch.delete(Part::Entries, &[&key]);
                model.remove(&key);
            } else {
                let value = vec![random.u8(..)];
                batch.put(Part::Entries, &[&key], &[&value]);
                model.insert(key, value);
            }
        }
    }
    if random.u8(..50) == 0 {
        let first = random.u16(..KEYS);
        let cleared = key(first)..key(first + 40);
        model.retain(|key, _| !cleared.contains(key));
        batch.cleared.push(cleared);
    }
    batch.sort();
    batch
}

fn check_a_scan(snapshot: &dyn Snapshot, model: &Model, random: &mut Rng) {
    let first = random.u16(..KEYS);
    let start = key(first);
    let end = key(first + random.u16(1..KEYS));
    let way = if random.bool() { Way::Up } else { Way::Down };
    let limit = random.usize(1..200);

    let mut found = Vec::new();
    let range = Range { part: Part::Entries, start: &start, end: &end, way, is_walk: false };
    let mut visit = |key: &[u8], value: &[u8]| {
        found.push((key.to_vec(), value.to_vec()));
        Ok(found.len() < limit)
    };
    snapshot.scan(range, &mut visit).unwrap();

    let mut expected =
        Vec::from_iter(model.range(start..end).map(|(key, value)| (key.clone(), value.clone())));
    if way == Way::Down {
        expected.reverse();
    }
    expected.truncate(limit);
    assert_eq!(found, expected);
}

fn every_snapshot_matches_its_model<E: Engine>(
    open: fn(&Path, &LocalOptions) -> kinstore_core::Result<E>,
) {
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let options = LocalOptions { cache_bytes: 1 << 20, ..LocalOptions::default() };
        let mut model = Model::new();
        // Each run ends as a killed program's would.
        for _ in 0..3 {
            let engine = open(&folder.path().join("store"), &options).unwrap();
            engine.commit(&ballast()).unwrap();
            run(&engine, &mut model, &mut random);
        }
    }
}

/// Rows that no scan meets. With them the store is large enough for redb to put entries off.
fn ballast() -> Batch {
    let mut batch = Batch::default();
    batch.set_format(1);
    for number in 0..3_000_u16 {
        batch.put(Part::Entities, &[&[2], &number.to_be_bytes()], &[]);
    }
    batch
}

fn run(engine: &dyn Engine, model: &mut Model, random: &mut Rng) {
    let mut old_snapshot = engine.snapshot().unwrap();
    let mut old_model = model.clone();
    for _ in 0..150 {
        check_a_scan(&*old_snapshot, &old_model, random);
        engine.commit(&random_batch(random, model)).unwrap();
        if random.u8(..100) == 0 {
            engine.tidy().unwrap();
        }
        let snapshot = engine.snapshot().unwrap();
        for _ in 0..5 {
            check_a_scan(&*snapshot, model, random);
        }
        if random.u8(..10) == 0 {
            old_snapshot = snapshot;
            old_model = model.clone();
        }
    }
}

#[test]
fn every_snapshot_of_redb_matches_its_model() {
    every_snapshot_matches_its_model(Redb::open);
}

#[cfg(feature = "rocksdb")]
#[test]
fn every_snapshot_of_rocksdb_matches_its_model() {
    every_snapshot_matches_its_model(super::rocksdb::RocksDb::open);
}
