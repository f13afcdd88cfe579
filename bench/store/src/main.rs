//! Times kinstore beside its peers, on the same data in one run, and prints a Markdown table.
//!
//! The sides take turns in each round, and every read's results are compared across them.

mod data;
mod kin;
mod side;
mod sqlite;

use std::time::Duration;

use clap::Parser;

use crate::data::{Data, Digest, Row, skewed, uniform};
use crate::kin::Kinstore;
use crate::side::{Result, Side, timed};
use crate::sqlite::Sqlite;

/// kinstore's sides come first.
const OURS: usize = 2;

#[derive(Parser)]
struct Arguments {
    /// How many greetings to store
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(i64).range(1_000..))]
    entities: i64,
    /// How many times each side does each piece of work
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
}

struct Bench {
    sides: Vec<Box<dyn Side>>,
    rounds: u64,
}

fn main() -> Result<()> {
    let Arguments { entities, rounds } = Arguments::parse();
    // Beside the build, since a system's temporary folder may be in memory and never sync.
    let folder = tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?;
    let path = |name: &str| folder.path().join(name).display().to_string();
    let sides: Vec<Box<dyn Side>> = vec![
        Box::new(Kinstore::open("RocksDB", format!("rocksdb:{}", path("rocksdb")))?),
        Box::new(Kinstore::open("redb", format!("redb:{}", path("redb")))?),
        Box::new(Sqlite::<rusqlite::Connection>::open(path("rusqlite"))?),
        Box::new(Sqlite::<diesel::SqliteConnection>::open(path("diesel"))?),
    ];
    let names: Vec<_> = sides.iter().map(|side| side.name()).collect();
    println!(
        "| {entities} greetings, µs each | {} | RocksDB's lead | redb's lead |",
        names.join(" | ")
    );
    println!("|---|{}", "---:|".repeat(names.len() + OURS));

    let (mut bench, data) = (Bench { sides, rounds }, Data { entities });
    bench.load(data)?;
    bench.reads(data)?;
    bench.writes(data)
}

impl Bench {
    /// Each round loads the next part of the data. Their mean counts, since later parts cost more.
    fn load(&mut self, data: Data) -> Result<()> {
        let mut total = vec![Duration::ZERO; self.sides.len()];
        for ids in (1..=data.entities).collect::<Vec<_>>().chunks(50_000) {
            let rows: Vec<_> = ids.iter().map(|id| data.row(*id, 0)).collect();
            for (side, total) in self.sides.iter_mut().zip(&mut total) {
                let rows = rows.clone();
                *total += timed(|| side.load(rows))?;
            }
        }
        print_row("load", total.into_iter().map(|it| vec![it]).collect(), data.entities as usize);
        Ok(())
    }

    fn reads(&mut self, data: Data) -> Result<()> {
        let key = |id| (data.book_of(id), id);
        let book = |number: i64| format!("book-{}", number - 1);
        let get = |side: &mut dyn Side, keys: &[_], digest: Option<&mut _>| side.get(keys, digest);
        let latest = |side: &mut dyn Side, books: &[_], digest: Option<&mut _>| {
            side.latest_ten(books, digest)
        };
        self.read("get, skewed", false, get, |seed| {
            skewed(data.entities, seed).map(key).take(200_000).collect()
        })?;
        self.read("get, uniform", false, get, |seed| {
            uniform(data.entities, seed).map(key).take(200_000).collect()
        })?;
        self.read("latest ten", false, latest, |seed| {
            uniform(data.books(), seed).map(book).take(50_000).collect()
        })?;
        self.read("get, just reopened", true, get, |seed| {
            uniform(data.entities, seed).map(key).take(data.entities as usize / 20).collect()
        })?;
        self.read("latest ten, just reopened", true, latest, |_| {
            (1..=data.books()).map(book).collect()
        })
    }

    /// Round 0 compares the results, and warms the caches unless they are to be `cold`.
    fn read<T>(
        &mut self,
        work: &str,
        cold: bool,
        run: impl Fn(&mut dyn Side, &[T], Option<&mut Digest>) -> Result<()>,
        inputs: impl Fn(u64) -> Vec<T>,
    ) -> Result<()> {
        let (sample, mut digests) = (inputs(0), Vec::new());
        for side in &mut self.sides {
            let mut digest = Digest::default();
            run(&mut **side, &sample, Some(&mut digest))?;
            digests.push(digest.finish());
        }
        if digests
            .iter()
            .any(|digest| *digest != digests[0] || *digest == Digest::default().finish())
        {
            return Err(format!("{work}: the sides returned different results, or none").into());
        }
        self.measure(work, sample.len(), inputs, |side, inputs| {
            if cold {
                side.reopen()?;
            }
            timed(|| run(side, inputs, None))
        })
    }

    fn writes(&mut self, data: Data) -> Result<()> {
        for (work, writers, each) in
            [("durable put", 1, 1_000), ("durable put, 32 writers", 32, 100)]
        {
            let edits = |round| -> Vec<Vec<Row>> {
                let mut rows =
                    uniform(data.entities, round + writers).map(|id| data.row(id, round + writers));
                (0..writers).map(|_| rows.by_ref().take(each).collect()).collect()
            };
            self.measure(work, writers as usize * each, edits, |side, edits| {
                let edits = edits.clone();
                timed(|| side.put(edits))
            })?;
        }
        Ok(())
    }

    fn measure<T>(
        &mut self,
        work: &str,
        operations: usize,
        input: impl Fn(u64) -> T,
        run: impl Fn(&mut dyn Side, &T) -> Result<Duration>,
    ) -> Result<()> {
        let mut times = vec![Vec::new(); self.sides.len()];
        for round in 1..=self.rounds {
            let input = input(round);
            for (side, times) in self.sides.iter_mut().zip(&mut times) {
                times.push(run(&mut **side, &input)?);
            }
        }
        print_row(work, times, operations);
        Ok(())
    }
}

/// Each side's median with its range, and how many times as fast as the fastest peer ours are.
fn print_row(work: &str, mut times: Vec<Vec<Duration>>, operations: usize) {
    times.iter_mut().for_each(|times| times.sort());
    let micros = |time: &Duration| time.as_secs_f64() * 1e6 / operations as f64;
    let median = |times: &Vec<Duration>| micros(&times[times.len() / 2]);
    let cells = times.iter().map(|times| {
        let digits = [100.0, 10.0].iter().filter(|above| median(times) < **above).count();
        match times.as_slice() {
            [least, .., most] => format!(
                "{:.digits$} ({:.digits$}–{:.digits$})",
                median(times),
                micros(least),
                micros(most)
            ),
            _ => format!("{:.digits$}", median(times)),
        }
    });
    let peer = times[OURS..].iter().map(median).fold(f64::INFINITY, f64::min);
    let leads = times[..OURS].iter().map(|times| format!("{:.2}x", peer / median(times)));
    println!("| {work} | {} |", cells.chain(leads).collect::<Vec<_>>().join(" | "));
}
