//! Reads that never recur beside reads that do, on a store that was churned and opened again.

mod data;
mod kin;
mod raw;
mod sqlite;

use std::path::Path;
use std::time::{Duration, Instant};

use self::data::{Item, READS, Read, Stock, Work};
use crate::options::{CACHE_BYTES, Options};
use crate::report::Times;
use crate::side::{Result, Sink};

/// How many items a commit has.
const COMMIT: usize = 500;
/// The sides take turns to write this many items.
const TURN: usize = 50_000;
const FRESH: &str = "fresh";
const RECURRING: &str = "recurring";

/// An open store of items.
trait Store {
    /// Stores the items in one durable commit.
    fn put(&mut self, items: Vec<Item>) -> Result<()>;
    fn read(&self, reads: &[Read], sink: &mut Sink) -> Result<()>;
}

type Opener = fn(&Path, usize) -> Result<Box<dyn Store>>;

const SIDES: [(&str, Opener); 5] = [
    ("RocksDB", |path, cache_bytes| kin::open("rocksdb", path, cache_bytes)),
    ("redb", |path, cache_bytes| kin::open("redb", path, cache_bytes)),
    ("rusqlite", sqlite::open),
    ("raw RocksDB", raw::open::<rocksdb::DB>),
    ("raw redb", raw::open::<redb::Database>),
];

struct Bench {
    stock: Stock,
    stores: Vec<(&'static str, Box<dyn Store>)>,
    times: Times,
}

pub fn compare(options: &Options, items: i64, folder: &Path) -> Result<()> {
    let temporary = tempfile::tempdir_in(folder)?;
    let folder = options.kept_folder("items", items).unwrap_or_else(|| temporary.path().into());
    std::fs::create_dir_all(&folder)?;
    let is_loaded = folder.read_dir()?.next().is_some();
    let open_all = || -> Result<Vec<_>> {
        let chosen = SIDES.into_iter().filter(|(name, _)| options.has_side(name));
        chosen.map(|(name, open)| Ok((name, open(&folder.join(name), CACHE_BYTES)?))).collect()
    };
    let stock = Stock { items };
    let mut bench = Bench { stock, stores: open_all()?, times: Times::default() };
    if !is_loaded {
        bench.write("load, in commits of 500", (1..=items).collect(), 0)?;
        let quarter = (0..items / 4).map(|number| stock.scattered(items - 1 - number));
        bench.write("overwrite, in commits of 500", quarter.collect(), 1)?;
    }

    let works = Vec::from_iter(READS.iter().filter(|work| options.has_row(work.name)));
    for work in &works {
        // No row of the table finds the caches warmed by another.
        bench.stores.clear();
        bench.stores = open_all()?;
        for round in 0..options.rounds {
            bench.read(work, FRESH, &work.fresh(stock, round as i64))?;
        }
        let recurring = work.recurring(stock);
        bench.check(work, &recurring)?;
        for _ in 0..options.rounds {
            bench.read(work, RECURRING, &recurring)?;
        }
    }
    bench.print();
    Ok(())
}

impl Bench {
    fn write(&mut self, row: &'static str, ids: Vec<i64>, revision: u64) -> Result<()> {
        let mut totals = vec![Duration::ZERO; self.stores.len()];
        for turn in ids.chunks(TURN) {
            let items = Vec::from_iter(turn.iter().map(|id| self.stock.item(*id, revision)));
            for ((_, store), total) in self.stores.iter_mut().zip(&mut totals) {
                let commits = Vec::from_iter(items.chunks(COMMIT).map(<[_]>::to_vec));
                let started = Instant::now();
                for commit in commits {
                    store.put(commit)?;
                }
                *total += started.elapsed();
            }
        }
        for ((side, _), total) in self.stores.iter().zip(totals) {
            self.times.add(row, FRESH, side, total, ids.len());
        }
        Ok(())
    }

    fn read(&mut self, work: &Work, column: &'static str, reads: &[Read]) -> Result<()> {
        for (side, store) in &self.stores {
            let mut sink = Sink::default();
            let started = Instant::now();
            store.read(reads, &mut sink)?;
            let time = started.elapsed();
            let calls =
                if let [Read::Stream] = reads { sink.results as usize } else { reads.len() };
            self.times.add(work.name, column, side, time, calls);
        }
        Ok(())
    }

    fn check(&self, work: &Work, reads: &[Read]) -> Result<()> {
        let mut expected = None;
        for (side, store) in &self.stores {
            let mut sink = Sink::checking();
            store.read(reads, &mut sink)?;
            sink.check(&mut expected, work.name, side)?;
        }
        Ok(())
    }

    fn print(&self) {
        let items = self.stock.items;
        let headers = ["RocksDB, recurring", "RocksDB, fresh", "redb, recurring", "redb, fresh"];
        self.times.print(&format!("{items} items: lead over rusqlite"), &headers, |row| {
            let leads = ["RocksDB", "redb"].map(|side| {
                [RECURRING, FRESH].map(|column| self.times.lead(row, column, side, &["rusqlite"]))
            });
            leads.concat()
        });
        let sides = Vec::from_iter(self.stores.iter().map(|(side, _)| *side));
        self.times.print_times(&format!("{items} items, fresh: µs"), FRESH, &sides);
    }
}
