//! Writes with and without a reference, and a large cascade, beside SQLite's foreign keys.

use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use kinstore::prelude::*;
use rusqlite::Connection;

use crate::options::{CACHE_BYTES, Options};
use crate::report::Times;
use crate::side::{RUNTIME, Result};
use crate::sides::connect;

const COLUMN: &str = "fresh";
const COMMIT: i64 = 500;
/// How many writes of a round each have a commit of their own.
const SINGLES: i64 = 200;

#[derive(Model)]
struct Owner;

/// Holds its owner's key as a plain value.
#[derive(Model)]
struct Loose {
    owner: Key<Owner>,
}

/// Holds its owner's key as a reference, which the store enforces.
#[derive(Model)]
struct Bound {
    #[model(on_delete = cascade)]
    owner: Key<Owner>,
}

const SCHEMA: &str = "
    PRAGMA foreign_keys = ON;
    CREATE TABLE owners (id INTEGER PRIMARY KEY);
    CREATE TABLE loose (id INTEGER PRIMARY KEY, owner INTEGER NOT NULL);
    CREATE TABLE bound (id INTEGER PRIMARY KEY, owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE);
    CREATE INDEX loose_owner ON loose (owner);
    CREATE INDEX bound_owner ON bound (owner);
    INSERT INTO owners VALUES (1);";

/// A store with one owner.
trait Store {
    /// Stores entities that belong to the owner, in one durable call.
    fn add(&mut self, ids: Range<i64>, is_bound: bool) -> Result<()>;
    /// Deletes the owner, and says how many bound entities are left.
    fn delete_owner(&mut self) -> Result<u64>;
}

impl Store for Datastore {
    fn add(&mut self, ids: Range<i64>, is_bound: bool) -> Result<()> {
        let owner = || Owner::key(1);
        if is_bound {
            RUNTIME.block_on(
                self.put_many(ids.map(|id| (Bound::key(id), Bound { owner: owner() }))),
            )?;
        } else {
            RUNTIME.block_on(
                self.put_many(ids.map(|id| (Loose::key(id), Loose { owner: owner() }))),
            )?;
        }
        Ok(())
    }

    fn delete_owner(&mut self) -> Result<u64> {
        RUNTIME.block_on(self.delete(Owner::key(1)))?;
        Ok(RUNTIME.block_on(Bound::query().count(self))?)
    }
}

impl Store for Connection {
    fn add(&mut self, ids: Range<i64>, is_bound: bool) -> Result<()> {
        let table = if is_bound { "bound" } else { "loose" };
        let tx = self.transaction()?;
        let mut insert = tx.prepare_cached(&format!("INSERT INTO {table} VALUES (?, 1)"))?;
        for id in ids {
            insert.execute([id])?;
        }
        drop(insert);
        Ok(tx.commit()?)
    }

    fn delete_owner(&mut self) -> Result<u64> {
        self.execute("DELETE FROM owners", [])?;
        let left: i64 = self.query_row("SELECT count(*) FROM bound", [], |row| row.get(0))?;
        Ok(left.cast_unsigned())
    }
}

fn open(side: &str, path: &Path) -> Result<Box<dyn Store>> {
    if side == "rusqlite" {
        return Ok(Box::new(connect(path, CACHE_BYTES, SCHEMA)?));
    }
    let url = format!("{}:{}", side.to_lowercase(), path.display());
    let db = RUNTIME.block_on(kinstore::open(url, kinstore::manifest!(Owner, Loose, Bound)))?;
    RUNTIME.block_on(db.put(&Owner::key(1), Owner))?;
    Ok(Box::new(db))
}

pub fn compare(options: &Options, entities: i64, folder: &Path) -> Result<()> {
    let sides = ["RocksDB", "redb", "rusqlite"].into_iter();
    let sides = Vec::from_iter(sides.filter(|side| options.has_side(side)));
    let mut times = Times::default();
    for _ in 0..options.rounds {
        for side in &sides {
            let folder = tempfile::tempdir_in(folder)?;
            let mut store = open(side, &folder.path().join(side))?;
            for (row, ids, commit, is_bound) in [
                ("put", 1..SINGLES + 1, 1, false),
                ("put with a reference", 1..SINGLES + 1, 1, true),
                ("put_many of 500", SINGLES + 1..entities + 1, COMMIT, false),
                ("put_many of 500 with a reference", SINGLES + 1..entities + 1, COMMIT, true),
            ] {
                let started = Instant::now();
                for first in ids.clone().step_by(commit as usize) {
                    store.add(first..ids.end.min(first + commit), is_bound)?;
                }
                times.add(row, COLUMN, side, started.elapsed(), ids.count());
            }
            let started = Instant::now();
            if store.delete_owner()? > 0 {
                return Err(format!("{side} left some entities of a deleted owner").into());
            }
            times.add("cascade", COLUMN, side, started.elapsed(), entities as usize);
        }
    }
    times.print_times(&format!("{entities} entities of one owner: µs"), COLUMN, &sides);
    Ok(())
}
