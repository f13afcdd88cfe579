//! A guestbook on kinstore and its peers. The sides take turns in each round, and their results are compared.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::data::Data;
use crate::options::{CACHE_BYTES, Options};
use crate::report::Times;
use crate::side::{Op, Result, Sink, Store};
use crate::sides::{ALL, Role, Side};
use crate::work::{BATCH, READS, WRITES};

/// How many of a round's reads have their results compared.
const COMPARED: usize = 200;
const WARM_ROUNDS: u64 = 3;

const LOADED: &str = "loaded";
/// A third of the greetings have been updated and a fifth deleted, and the store opened again.
const CHURNED: &str = "churned";
/// Then opened with a cache of a tenth of the data.
const CRAMPED: &str = "cramped";
const STATES: [&str; 3] = [LOADED, CHURNED, CRAMPED];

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
    /// The last id that has been inserted, and how many stored greetings have been picked to write.
    inserted: i64,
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
    let mut bench = Bench { options, data, sides, times, inserted: entities, picked: 0 };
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

impl Bench<'_> {
    fn run(&mut self) -> Result<()> {
        let (data, products) = (self.data, self.data.products());
        self.sides.iter_mut().try_for_each(|it| it.store()?.stock(&products))?;
        self.in_bulk("bulk load", 1..=data.entities, |ids| {
            Op::PutMany(ids.iter().map(|id| data.row(*id, 0)).collect())
        })?;
        self.all_rows(LOADED)?;
        let scattered = |every| {
            (1..=data.entities).map(move |it| it * 7_919 % data.entities + 1).step_by(every)
        };
        self.in_bulk("bulk update", scattered(3), |ids| {
            Op::PutMany(ids.iter().map(|id| data.row(*id, 1)).collect())
        })?;
        let doomed = scattered(1).filter(|id| id % 5 == 0);
        self.in_bulk("bulk delete", doomed, |ids| {
            Op::DeleteMany(ids.iter().map(|id| (data.book_of(*id), *id)).collect())
        })?;
        self.sides.iter_mut().try_for_each(|it| it.reopen(CACHE_BYTES))?;
        self.all_rows(CHURNED)?;
        // A greeting takes about 250 bytes of SQLite's file.
        self.sides.iter_mut().try_for_each(|it| it.reopen(data.entities as usize * 25))?;
        self.all_rows(CRAMPED)
    }

    fn print(mut self) -> Result<()> {
        let entities = self.data.entities;
        let times = &self.times;
        let peers =
            Vec::from_iter(ALL.iter().filter(|side| side.role == Role::Peer).map(|side| side.name));
        times.print(&format!("{entities} greetings: lead"), &STATES, |row| {
            let leads = |state| match ["RocksDB", "redb"]
                .map(|side| times.lead(row, state, side, &peers))
            {
                [rocksdb, redb] if redb.is_empty() => rocksdb,
                [rocksdb, redb] => format!("{rocksdb} ({redb})"),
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
        let (ids, mut totals) = (Vec::from_iter(ids), vec![Duration::ZERO; self.sides.len()]);
        for part in ids.chunks(250 * BATCH) {
            let ops: Vec<_> = part.chunks(BATCH).map(&op).collect();
            for (open, total) in self.sides.iter_mut().zip(&mut totals) {
                *total += open.store()?.run(vec![ops.clone()], Sink::default)?.0;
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
                if (1..WARM_ROUNDS).contains(&round) && matches!(ops[0], Op::Stream) {
                    continue;
                }
                ops.truncate(self.data.entities as usize / 2);

                if round == 0 {
                    self.check(row, &ops[..ops.len().min(COMPARED)])?;
                }
                for open in self.sides.iter_mut().filter(|it| (it.side.can)(&ops[0])) {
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
                let first = self.sides[0]
                    .store()?
                    .run(vec![vec![Op::Latest(book.clone())]], Sink::default)?;
                dates.insert(book.clone(), first.1.last_date);
            }
            *date = dates[book];
        }
        Ok(ops)
    }

    fn check(&mut self, row: &str, ops: &[Op]) -> Result<()> {
        let mut first = None;
        for open in self.sides.iter_mut().filter(|it| (it.side.can)(&ops[0])) {
            open.store()?.prepare(ops)?;
            let (_, sink) = open.store()?.run(vec![ops.to_vec()], Sink::checking)?;
            sink.check(&mut first, row, open.side.name)?;
        }
        Ok(())
    }

    /// No two tasks write one greeting, so every side ends up with the same ones, which the next
    /// full stream compares.
    fn writes(&mut self, state: &'static str) -> Result<()> {
        for row in WRITES.iter().filter(|row| self.options.has_row(row.name)) {
            for round in 0..self.options.rounds {
                let data = self.data;
                let mut next_id = || match row.inserts {
                    true => {
                        self.inserted += 1;
                        self.inserted
                    }
                    // Skips the ids that are deleted in bulk, and gives deletes and updates
                    // different ids.
                    false => {
                        self.picked += 1;
                        let fifths = data.entities / 5;
                        let (is_delete, fifth) =
                            (row.name == "delete", self.picked * 7_919 % fifths);
                        5 * fifth
                            + if is_delete {
                                1 + self.picked / fifths % 2
                            } else {
                                3 + self.picked / fifths % 2
                            }
                    }
                };
                let task =
                    |_| (0..row.calls).map(|_| (row.op)(data, next_id(), round + 2)).collect();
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

fn size(path: &Path) -> Result<u64> {
    match path.read_dir() {
        Ok(files) => files.map(|file| size(&file?.path())).sum(),
        Err(_) => Ok(path.metadata()?.len()),
    }
}
