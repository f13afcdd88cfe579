//! kinstore beside its peers. The sides take turns in each round, and their results are compared.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use crate::data::Data;
use crate::report::{Report, State};
use crate::side::{Op, Result, Sink, Store};
use crate::sides::{ALL, Side};
use crate::work::{BATCH, READS, WRITES};

/// kinstore's default, and so every side's.
pub const CACHE_BYTES: usize = 256 << 20;
/// How many of a round's reads have their results compared.
const COMPARED: usize = 200;
const WARM_ROUNDS: u64 = 3;

#[derive(Args)]
pub struct Options {
    /// How many greetings to store; each number gives a table
    #[arg(long, value_delimiter = ',', default_values_t = [10_000, 1_000_000], value_parser = clap::value_parser!(i64).range(10_000..))]
    entities: Vec<i64>,
    /// How many times each side does each piece of work
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// Only these sides
    #[arg(long, value_delimiter = ',')]
    sides: Vec<String>,
    /// Only the rows whose names have one of these words
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// Only on a freshly loaded store
    #[arg(long)]
    fresh: bool,
}

struct Open {
    side: Side,
    path: PathBuf,
    /// There is none only while it is being opened again.
    store: Option<Box<dyn Store>>,
}

struct Bench<'a> {
    options: &'a Options,
    data: Data,
    sides: Vec<Open>,
    report: Report,
    /// The last id that has been inserted, and how many stored greetings have been picked to write.
    inserted: i64,
    picked: i64,
}

pub fn compare(options: &Options, folder: &Path) -> Result<()> {
    let chosen = ALL
        .into_iter()
        .filter(|side| options.sides.is_empty() || options.sides.iter().any(|it| it == side.name));
    for &entities in &options.entities {
        let folder = tempfile::tempdir_in(folder)?;
        let open = |side: Side| {
            let path = folder.path().join(side.name.replace(' ', "-"));
            Ok(Open { store: Some((side.open)(&path, CACHE_BYTES)?), side, path })
        };
        let (sides, report) = (
            chosen.clone().map(open).collect::<Result<_>>()?,
            Report::new(chosen.clone().collect()),
        );
        let mut bench = Bench {
            options,
            data: Data { entities },
            sides,
            report,
            inserted: entities,
            picked: 0,
        };
        bench.run()?;
        bench.report.print(entities);
    }
    Ok(())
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
        self.all_rows(State::Loaded)?;
        if self.options.fresh {
            return Ok(());
        }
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
        self.all_rows(State::Churned)?;

        self.sides.iter_mut().try_for_each(|it| it.reopen(CACHE_BYTES))?;
        self.report.disk = self.sides.iter().map(|it| size(&it.path)).collect::<Result<_>>()?;
        self.all_rows(State::Reopened)?;
        self.reads(State::Cold)?;
        // A greeting takes about 250 bytes of SQLite's file.
        self.sides.iter_mut().try_for_each(|it| it.reopen(data.entities as usize * 25))?;
        self.all_rows(State::Cramped)
    }

    fn wants(&self, row: &str) -> bool {
        self.options.rows.is_empty() || self.options.rows.iter().any(|word| row.contains(word))
    }

    /// The sides take turns at a part each. Their whole times count, since later parts cost more.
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
        (0..)
            .zip(totals)
            .for_each(|(side, total)| self.report.add(row, State::Loaded, side, total, ids.len()));
        self.report.log(row, State::Loaded);
        Ok(())
    }

    fn all_rows(&mut self, state: State) -> Result<()> {
        self.reads(state)?;
        self.writes(state)
    }

    /// The first rounds are not counted: they compare the results, and warm the caches.
    fn reads(&mut self, state: State) -> Result<()> {
        for (row, reads) in READS {
            if !self.wants(row)
                || (state == State::Cold
                    && !["get, uniform", "latest ten", "equality and sort"].contains(&row))
            {
                continue;
            }
            for round in 0..WARM_ROUNDS + self.options.rounds {
                let mut ops = self.with_dates(reads(self.data, round))?;
                if (1..WARM_ROUNDS).contains(&round) && matches!(ops[0], Op::Stream) {
                    continue;
                }
                ops.truncate(self.data.entities as usize / 2);
                if state == State::Cold {
                    // So few that hardly any repeats another.
                    ops.truncate(self.data.books() as usize / 5);
                }
                if round == 0 {
                    self.check(row, &ops[..ops.len().min(COMPARED)])?;
                }
                for (side, open) in
                    self.sides.iter_mut().enumerate().filter(|(_, it)| (it.side.can)(&ops[0]))
                {
                    let own = ops[..ops.len().div_ceil(open.side.slowness)].to_vec();
                    if state == State::Cold {
                        open.reopen(CACHE_BYTES)?;
                    }
                    open.store()?.prepare(&own)?;
                    let calls = own.len();
                    let (time, sink) = open.store()?.run(vec![own], Sink::default)?;
                    if round >= WARM_ROUNDS {
                        let count =
                            if let Op::Stream = ops[0] { sink.results as usize } else { calls };
                        self.report.add(row, state, side, time, count);
                    }
                }
            }
            self.report.log(row, state);
        }
        Ok(())
    }

    /// Gives each next page the date at which the first one ends.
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
            if sink.results == 0 || *first.get_or_insert(sink.digest) != sink.digest {
                return Err(format!(
                    "{row}: {} returned other results than the first side, or none",
                    open.side.name
                )
                .into());
            }
        }
        Ok(())
    }

    /// No two tasks write one greeting, so every side ends up with the same ones, which the next
    /// full stream compares.
    fn writes(&mut self, state: State) -> Result<()> {
        for row in WRITES.iter().filter(|row| self.wants(row.name)).collect::<Vec<_>>() {
            for round in 0..self.options.rounds {
                let data = self.data;
                let mut next_id = || match row.inserts {
                    true => {
                        self.inserted += 1;
                        self.inserted
                    }
                    // Not one of those that are deleted in bulk, nor one that this deletes and
                    // others update.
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
                for (side, open) in self.sides.iter_mut().enumerate() {
                    let (time, _) = open.store()?.run(tasks.clone(), Sink::default)?;
                    self.report.add(row.name, state, side, time, row.tasks * row.calls);
                }
            }
            self.report.log(row.name, state);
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
