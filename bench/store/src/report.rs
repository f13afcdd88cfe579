//! Times, and Markdown tables of them.

use std::time::Duration;

#[derive(Default)]
pub struct Times(Vec<Time>);

/// One round of one side.
struct Time {
    row: &'static str,
    column: &'static str,
    side: &'static str,
    micros_per_call: f64,
}

impl Times {
    pub fn add(
        &mut self,
        row: &'static str,
        column: &'static str,
        side: &'static str,
        time: Duration,
        calls: usize,
    ) {
        let micros_per_call = time.as_secs_f64() * 1e6 / calls as f64;
        self.0.push(Time { row, column, side, micros_per_call });
    }

    /// Each round's time, from the least up.
    fn rounds(&self, row: &str, column: &str, side: &str) -> Vec<f64> {
        let times = self
            .0
            .iter()
            .filter(|time| time.row == row && time.column == column && time.side == side);
        let mut rounds = Vec::from_iter(times.map(|time| time.micros_per_call));
        rounds.sort_by(f64::total_cmp);
        rounds
    }

    fn median(&self, row: &str, column: &str, side: &str) -> Option<f64> {
        let rounds = self.rounds(row, column, side);
        rounds.get(rounds.len() / 2).copied()
    }

    /// The median, and half of the range as a percentage of the median: `4.30 ±12%`.
    pub fn cell(&self, row: &str, column: &str, side: &str) -> String {
        let Some(median) = self.median(row, column, side) else { return String::new() };
        match self.rounds(row, column, side)[..] {
            [least, .., most] => {
                format!("{} ±{:.0}%", rounded(median), (most - least) / median * 50.0)
            }
            _ => rounded(median),
        }
    }

    /// How many times as fast as the fastest of its rivals a side is.
    pub fn lead(&self, row: &str, column: &str, side: &str, rivals: &[&str]) -> String {
        let best =
            rivals.iter().filter_map(|rival| self.median(row, column, rival)).reduce(f64::min);
        match (best, self.median(row, column, side)) {
            (Some(best), Some(own)) => rounded(best / own),
            _ => String::new(),
        }
    }

    /// Prints a table with a line for each row, in the order in which they were timed.
    pub fn print(&self, title: &str, headers: &[&str], cells: impl Fn(&str) -> Vec<String>) {
        println!("\n| {title} | {} |", headers.join(" | "));
        println!("|---|{}", "---:|".repeat(headers.len()));
        let mut printed = Vec::new();
        for Time { row, .. } in &self.0 {
            if !printed.contains(row) {
                println!("| {row} | {} |", cells(row).join(" | "));
                printed.push(row);
            }
        }
    }

    /// Prints each side's times in one column.
    pub fn print_times(&self, title: &str, column: &str, sides: &[&str]) {
        self.print(title, sides, |row| {
            sides.iter().map(|side| self.cell(row, column, side)).collect()
        });
    }
}

/// With about three significant digits.
fn rounded(number: f64) -> String {
    let decimals: usize = if number < 10.0 {
        2
    } else if number < 100.0 {
        1
    } else {
        0
    };
    format!("{number:.decimals$}")
}
