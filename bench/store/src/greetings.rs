//! A guestbook on kinstore and its peers. The sides take turns in each round, and their results are
//! compared.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::data::{Data, Product, scattered};
use crate::options::{CACHE_BYTES, Options};
use crate::report::Times;
use crate::side::{Op, Result, Sink, Store};
use crate::sides::{ALL, Role, Side};
use crate::work::{BATCH, READS, WRITES, Writes};

/// How many of a round's reads have their results compared.
const COMPARED: usize = 200;
const WARM_ROUNDS: u64 = 3;

const LOADED: &str = "loaded";
/// A third of the greetings have been updated and a fifth deleted, and the store opened again.
const CHURNED: &str = "churned";
/// Then opened with a cache of a tenth of the data.
const CRAMPED: &str = "cramped";
const STATES: [&str; 3] = [LOADED, CHURNED, CRAMPED];

/// A side with its store.
struct Open {
    side: Side,
    path: PathBuf,
    /// `None` only while the store is being reopened.
    store: Option<Box<dyn Store>>,
}

struct Bench<'a> {
    options: &'a Options,
    data: Data,
    sides: Vec<Open>,
    times: Times,
    ids: WriteIds,
}

/// Chooses the greetings that the timed writes go to.
struct WriteIds {
    /// The last id that has been inserted.
    inserted: i64,
    /// How many stored greetings have been picked to update or delete.
    picked: i64,
}

pub fn compare(options: &Options, entities: i64, folder: &Path) -> Result<()> {
    let folder = tempfile::tempdir_in(folder)?;
    let mut sides = Vec::new();
    for side in ALL.into_iter().filter(|side| options.has_side(side.name)) {
        let path = folder.path().join(side.name.replace(' ', "-"));
        sides.push(Open { store: Some((side.open)(&path, CACHE_BYTES)?), side, path });
    }
    let data = Data { entities };
    let times = Times::default();
    let ids = WriteIds { inserted: entities, picked: 0 };
    let mut bench = Bench { options, data, sides, times, ids };
    bench.run()?;
    bench.print()
}

impl Open {
    fn store(&mut self) -> Result<&mut dyn Store> {
        Ok(&mut **self.store.as_mut().ok_or("the store is closed")?)
    }

    fn reopen(&mut self, cache_bytes: usize) -> Result<()> {
        self.store = None;
        self.store = Some((self.side.open)(&self.path, cache_bytes)?);
        Ok(())
    }
}

impl WriteIds {
    fn next(&mut self, row: &Writes, data: Data) -> i64 {
        if row.inserts {
            self.inserted += 1;
            return self.inserted;
        }
        // Of each five ids, two are for deletes and two for updates. The fifth is deleted in bulk.
        self.picked += 1;
        let groups = data.entities / 5;
        let group = scattered(self.picked, groups) - 1;
        let first_of_two = if row.name == "delete" { 1 } else { 3 };
        let passes = self.picked / groups;
        5 * group + first_of_two + passes % 2
    }
}

impl Bench<'_> {
    fn run(&mut self) -> Result<()> {
        let products = self.data.products();
        self.load(&products)?;
        self.all_rows(LOADED)?;
        self.churn()?;
        self.reopen(CACHE_BYTES)?;
        self.all_rows(CHURNED)?;
        // A greeting takes about 250 bytes of SQLite's file.
        self.reopen(self.data.entities as usize * 25)?;
        self.all_rows(CRAMPED)
    }

    fn load(&mut self, products: &[Product]) -> Result<()> {
        let data = self.data;
        for open in &mut self.sides {
            open.store()?.stock(products)?;
        }
        self.in_bulk("bulk load", 1..=data.entities, |ids| {
            Op::PutMany(ids.iter().map(|id| data.row(*id, 0)).collect())
        })
    }

    /// Updates a third of the greetings and deletes a fifth, in a scattered order.
    fn churn(&mut self) -> Result<()> {
        let data = self.data;
        let all_ids = || (1..=data.entities).map(move |number| scattered(number, data.entities));
        self.in_bulk("bulk update", all_ids().step_by(3), |ids| {
            Op::PutMany(ids.iter().map(|id| data.row(*id, 1)).collect())
        })?;
        self.in_bulk("bulk delete", all_ids().filter(|id| id % 5 == 0), |ids| {
            Op::DeleteMany(ids.iter().map(|id| (data.book_of(*id), *id)).collect())
        })
    }

    fn reopen(&mut self, cache_bytes: usize) -> Result<()> {
        self.sides.iter_mut().try_for_each(|open| open.reopen(cache_bytes))
    }

    fn print(mut self) -> Result<()> {
        let entities = self.data.entities;
        let times = &self.times;
        let peers =
            Vec::from_iter(ALL.iter().filter(|side| side.role == Role::Peer).map(|side| side.name));
        times.print(&format!("{entities} greetings: lead"), &STATES, |row| {
            let leads = |state| {
                let [rocksdb, redb] =
                    ["RocksDB", "redb"].map(|side| times.lead(row, state, side, &peers));
                if redb.is_empty() { rocksdb } else { format!("{rocksdb} ({redb})") }
            };
            STATES.map(leads).to_vec()
        });
        let names = Vec::from_iter(self.sides.iter().map(|open| open.side.name));
        times.print_times(&format!("{entities} greetings, loaded: µs"), LOADED, &names);
        let mut sizes = Vec::new();
        for open in &mut self.sides {
            open.store = None;
            sizes.push(format!("{:.1}", size(&open.path)? as f64 / 1e6));
        }
        println!("| MB on disk, churned | {} |", sizes.join(" | "));
        Ok(())
    }

    /// The sides take turns, one part of the ids at a time. Each side's total time is reported,
    /// since later parts cost more.
    fn in_bulk(
        &mut self,
        row: &'static str,
        ids: impl Iterator<Item = i64>,
        op: impl Fn(&[i64]) -> Op,
    ) -> Result<()> {
        let ids = Vec::from_iter(ids);
        let mut totals = vec![Duration::ZERO; self.sides.len()];
        for part in ids.chunks(250 * BATCH) {
            let ops: Vec<_> = part.chunks(BATCH).map(&op).collect();
            for (open, total) in self.sides.iter_mut().zip(&mut totals) {
                let (time, _) = open.store()?.run(vec![ops.clone()], Sink::default)?;
                *total += time;
            }
        }
        for (open, total) in self.sides.iter().zip(totals) {
            self.times.add(row, LOADED, open.side.name, total, ids.len());
        }
        Ok(())
    }

    fn all_rows(&mut self, state: &'static str) -> Result<()> {
        self.reads(state)?;
        self.writes(state)
    }

    /// The first rounds are not counted: they compare the results, and warm the caches.
    fn reads(&mut self, state: &'static str) -> Result<()> {
        for (row, reads) in READS {
            if !self.options.has_row(row) {
                continue;
            }
            for round in 0..WARM_ROUNDS + self.options.rounds {
                let mut ops = self.with_dates(reads(self.data, round))?;
                // One full stream is enough to warm the caches.
                if (1..WARM_ROUNDS).contains(&round) && matches!(ops[0], Op::Stream) {
                    continue;
                }
                ops.truncate(self.data.entities as usize / 2);

                if round == 0 {
                    self.check(row, &ops[..ops.len().min(COMPARED)])?;
                }
                for open in self.sides.iter_mut().filter(|open| (open.side.can)(&ops[0])) {
                    let own = ops[..ops.len().div_ceil(open.side.slowness)].to_vec();

                    open.store()?.prepare(&own)?;
                    let calls = own.len();
                    let (time, sink) = open.store()?.run(vec![own], Sink::default)?;
                    if round >= WARM_ROUNDS {
                        let count =
                            if let Op::Stream = ops[0] { sink.results as usize } else { calls };
                        self.times.add(row, state, open.side.name, time, count);
                    }
                }
            }
        }
        Ok(())
    }

    /// Gives each `NextPage` the date at which its guestbook's first page ends.
    fn with_dates(&mut self, mut ops: Vec<Op>) -> Result<Vec<Op>> {
        let mut dates = std::collections::HashMap::new();
        for op in &mut ops {
            let Op::NextPage(book, date) = op else { continue };
            if !dates.contains_key(book) {
                let first_page = vec![Op::Latest(book.clone())];
                let (_, sink) = self.sides[0].store()?.run(vec![first_page], Sink::default)?;
                dates.insert(book.clone(), sink.last_date);
            }
            *date = dates[book];
        }
        Ok(ops)
    }

    fn check(&mut self, row: &str, ops: &[Op]) -> Result<()> {
        let mut expected = None;
        for open in self.sides.iter_mut().filter(|open| (open.side.can)(&ops[0])) {
            open.store()?.prepare(ops)?;
            let (_, sink) = open.store()?.run(vec![ops.to_vec()], Sink::checking)?;
            sink.check(&mut expected, row, open.side.name)?;
        }
        Ok(())
    }

    /// No two tasks write one greeting, so every side ends up with the same ones, which the next
    /// full stream compares.
    fn writes(&mut self, state: &'static str) -> Result<()> {
        for row in WRITES.iter().filter(|row| self.options.has_row(row.name)) {
            for round in 0..self.options.rounds {
                let data = self.data;
                // The load wrote revision 0, and the bulk update writes revision 1.
                let revision = round + 2;
                let mut next_op = || (row.op)(data, self.ids.next(row, data), revision);
                let task = |_| (0..row.calls).map(|_| next_op()).collect();
                let tasks: Vec<Vec<_>> = (0..row.tasks).map(task).collect();
                for open in &mut self.sides {
                    let (time, _) = open.store()?.run(tasks.clone(), Sink::default)?;
                    self.times.add(row.name, state, open.side.name, time, row.tasks * row.calls);
                }
            }
        }
        self.check("what was written", &[Op::Stream])
    }
}

/// The bytes of a file, or of all the files in a folder.
fn size(path: &Path) -> Result<u64> {
    match path.read_dir() {
        Ok(files) => files.map(|file| size(&file?.path())).sum(),
        Err(_) => Ok(path.metadata()?.len()),
    }
}
