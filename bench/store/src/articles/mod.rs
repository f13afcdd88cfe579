//! A blog's feeds, filters, totals and searches, beside SQLite with FTS5.
//!
//! Each round draws its questions anew, but nothing stops one from recurring. Common tags and words
//! often do, and the popular tags are the same question every time.

mod data;
mod kin;
mod sqlite;

use std::path::Path;
use std::time::Instant;

use fastrand::Rng;

use self::data::{Article, READS, Read};
use crate::options::Options;
use crate::report::Times;
use crate::side::{Result, Sink};
use crate::work::TASKS;

/// How many articles a commit of the load has.
const COMMIT: i64 = 500;
const COLUMN: &str = "fresh";
/// How many writes each task makes in a round.
const WRITES: i64 = 50;

/// An open store of articles.
trait Store {
    fn put(&mut self, articles: Vec<Article>) -> Result<()>;
    fn read(&self, reads: &[Read], sink: &mut Sink) -> Result<()>;
    /// Makes each write in a durable commit of its own. There is a list of numbers for each task.
    fn write(&mut self, write: Write, numbers: Vec<Vec<i64>>) -> Result<()>;
}

#[derive(Clone, Copy)]
enum Write {
    /// In a transaction, count the bookings of the room with this number, and add one if there is
    /// none.
    Book,
    /// Insert a vote. All are for one choice.
    Vote,
    /// The same, and keep the total of the choice: by an aggregate, or in SQLite by a trigger.
    CountedVote,
}

pub fn compare(options: &Options, articles: i64, folder: &Path) -> Result<()> {
    let temporary = tempfile::tempdir_in(folder)?;
    let folder =
        options.kept_folder("articles", articles).unwrap_or_else(|| temporary.path().into());
    std::fs::create_dir_all(&folder)?;
    let is_loaded = folder.read_dir()?.next().is_some();
    let sides = Vec::from_iter(
        ["RocksDB", "redb", "rusqlite"].into_iter().filter(|side| options.has_side(side)),
    );
    let open = |side: &str| match side {
        "rusqlite" => sqlite::open(&folder.join(side)),
        _ => kin::open(&side.to_lowercase(), &folder.join(side)),
    };
    let mut times = Times::default();
    if !is_loaded {
        for side in &sides {
            let mut store = open(side)?;
            let started = Instant::now();
            for first in (1..=articles).step_by(COMMIT as usize) {
                store.put((first..first + COMMIT).map(Article::numbered).collect())?;
            }
            times.add(
                "load, in commits of 500",
                COLUMN,
                side,
                started.elapsed(),
                articles as usize,
            );
        }
    }

    let mut stores = Vec::new();
    for side in &sides {
        stores.push((*side, open(side)?));
    }
    time_reads(options, articles, &stores, &mut times)?;
    time_writes(options, &mut stores, &mut times)?;
    times.print_times(&format!("{articles} articles: µs"), COLUMN, &sides);
    times.print(&format!("{articles} articles: lead over rusqlite"), &["RocksDB", "redb"], |row| {
        ["RocksDB", "redb"].map(|side| times.lead(row, COLUMN, side, &["rusqlite"])).to_vec()
    });
    Ok(())
}

type Stores = [(&'static str, Box<dyn Store>)];

fn time_reads(options: &Options, articles: i64, stores: &Stores, times: &mut Times) -> Result<()> {
    let mut random = Rng::with_seed(0);
    for work in READS.iter().filter(|work| options.has_row(work.name)) {
        let mut draw =
            || Vec::from_iter((0..work.calls).map(|_| (work.read)(articles, &mut random)));
        let checked = draw();
        let mut expected = None;
        for (side, store) in stores {
            let mut sink = Sink::checking();
            store.read(&checked, &mut sink)?;
            sink.check(&mut expected, work.name, side)?;
        }
        for _ in 0..options.rounds {
            let reads = draw();
            for (side, store) in stores {
                let started = Instant::now();
                store.read(&reads, &mut Sink::default())?;
                times.add(work.name, COLUMN, side, started.elapsed(), work.calls);
            }
        }
    }
    Ok(())
}

fn time_writes(options: &Options, stores: &mut Stores, times: &mut Times) -> Result<()> {
    for (name, write, tasks) in [
        ("query in a transaction, one task", Write::Book, 1),
        ("query in a transaction, 32 tasks", Write::Book, TASKS),
        ("insert, 32 tasks", Write::Vote, TASKS),
        ("insert into one group, 32 tasks", Write::CountedVote, TASKS),
    ] {
        if !options.has_row(name) {
            continue;
        }
        for _ in 0..options.rounds {
            let draw = |_| Vec::from_iter((0..WRITES).map(|_| fastrand::i64(..)));
            let numbers = Vec::from_iter((0..tasks).map(draw));
            for (side, store) in stores.iter_mut() {
                let started = Instant::now();
                store.write(write, numbers.clone())?;
                times.add(name, COLUMN, side, started.elapsed(), tasks * WRITES as usize);
            }
        }
    }
    Ok(())
}
