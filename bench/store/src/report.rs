//! The times, as a Markdown table.

use std::time::Duration;

use crate::sides::{Role, Side};

/// What has happened to the stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Loaded,
    /// A third of the greetings have been updated, and a fifth deleted.
    Churned,
    Reopened,
    /// Opened again before each round, so that every read misses the side's own caches.
    Cold,
    /// Opened with a cache of a tenth of the data.
    Cramped,
}

const STATES: [State; 5] =
    [State::Loaded, State::Churned, State::Reopened, State::Cold, State::Cramped];

pub struct Report {
    sides: Vec<Side>,
    /// A row, a state, a side, and microseconds for each call.
    times: Vec<(&'static str, State, usize, f64)>,
    pub disk: Vec<u64>,
}

impl Report {
    pub fn new(sides: Vec<Side>) -> Self {
        Self { sides, times: Vec::new(), disk: Vec::new() }
    }

    pub fn add(
        &mut self,
        row: &'static str,
        state: State,
        side: usize,
        time: Duration,
        calls: usize,
    ) {
        self.times.push((row, state, side, time.as_secs_f64() * 1e6 / calls as f64));
    }

    /// The median, and half of the range as a share of that.
    fn time(&self, row: &str, state: State, side: usize) -> Option<(f64, f64)> {
        let mut times = Vec::from_iter(
            self.times.iter().filter(|it| (it.0, it.1, it.2) == (row, state, side)).map(|it| it.3),
        );
        times.sort_by(f64::total_cmp);
        let median = *times.get(times.len() / 2)?;
        Some((median, (times[times.len() - 1] - times[0]) / 2.0 / median))
    }

    fn cell(&self, row: &str, state: State, side: usize) -> String {
        let Some((median, spread)) = self.time(row, state, side) else { return String::new() };
        let digits = [100.0, 10.0].iter().filter(|above| median < **above).count();
        format!("{median:.digits$}")
            + &if spread > 0.0 { format!(" ±{:.0}%", spread * 100.0) } else { String::new() }
    }

    /// How many times as fast as the fastest of its rivals a side is.
    fn lead(
        &self,
        row: &str,
        state: State,
        name: &str,
        is_rival: impl Fn(&Side) -> bool,
    ) -> String {
        let best = |is_meant: &dyn Fn(&Side) -> bool| {
            let sides = self.sides.iter().enumerate().filter(|(_, side)| is_meant(side));
            sides.filter_map(|(side, _)| Some(self.time(row, state, side)?.0)).reduce(f64::min)
        };
        best(&is_rival)
            .zip(best(&|side| side.name == name))
            .map_or_else(String::new, |(rival, own)| format!("{:.2}", rival / own))
    }

    /// Shows a row's times as soon as they are known.
    pub fn log(&self, row: &str, state: State) {
        let cells = self
            .sides
            .iter()
            .enumerate()
            .map(|(at, side)| format!("{} {}", side.name, self.cell(row, state, at)));
        eprintln!("{state:?}, {row}: {}", cells.collect::<Vec<_>>().join(", "));
    }

    pub fn print(&self, entities: i64) {
        let mut rows = Vec::new();
        for (row, ..) in &self.times {
            rows.extend((!rows.contains(row)).then_some(*row));
        }
        let line =
            |first: &str, cells: Vec<String>| println!("| {first} | {} |", cells.join(" | "));
        let header = |first: &str, names: Vec<String>| {
            let rule = "---:|".repeat(names.len());
            line(first, names);
            println!("|---|{rule}");
        };

        header(
            &format!("{entities} greetings: lead"),
            STATES.iter().map(|state| format!("{state:?}")).collect(),
        );
        for row in &rows {
            let leads = |state: &State| {
                let rocksdb = self.lead(row, *state, "RocksDB", |side| side.role == Role::Peer);
                let redb = self.lead(row, *state, "redb", |side| side.name == "native_db");
                if redb.is_empty() { rocksdb } else { format!("{rocksdb} ({redb})") }
            };
            line(row, STATES.iter().map(leads).collect());
        }
        println!();
        header(
            &format!("{entities} greetings, loaded: µs"),
            self.sides.iter().map(|side| side.name.to_owned()).collect(),
        );
        for row in &rows {
            line(
                row,
                (0..self.sides.len()).map(|side| self.cell(row, State::Loaded, side)).collect(),
            );
        }
        if !self.disk.is_empty() {
            line(
                "MB on disk, churned",
                self.disk.iter().map(|bytes| format!("{:.1}", *bytes as f64 / 1e6)).collect(),
            );
        }
        println!();
    }
}
