//! Descending scans of a built-in index, from rows that are stored only ascending.
//!
//! Storing one direction halves what a property costs to write. Reading backwards gives the values
//! in the right order, but equal values with their keys reversed. So each *run* of equal values is
//! turned around, and a run that is cut off at either end is read forwards instead. However long
//! the runs, this reads at most twice the rows that it returns, and one more.

use super::{Row, Rows, Scan, after};
use crate::index::EntryParts;
use crate::values::Direction::{Ascending, Descending};
use crate::values::{Direction, Result};

/// What [`scan_descending`] reads through.
pub trait ReadStored {
    /// Reads a range of the entries as they are stored, from its start (`Ascending`) or from its
    /// end.
    fn read(&self, range: &Scan<'_>, from: Direction) -> impl Future<Output = Result<Rows>> + Send;
}

/// Serves a descending [`Scan`] for a backend that stores built-in indexes only ascending.
/// The scan must be within one namespace.
pub async fn scan_descending(scan: &Scan<'_>, reader: &impl ReadStored) -> Result<Rows> {
    let stored = Scan { direction: Ascending, shared: 0, is_count: false, ..*scan };
    let mut output = Output { rows: Rows::default(), scan, mirrored: Vec::new(), has_ended: false };
    let first = EntryParts::new(scan.start, Descending);
    let first_run = run_prefix(first);
    let last_run = run_prefix(EntryParts::new(scan.end, Descending));

    // A scan that starts inside a run takes the rest of that run first.
    let mut end = after(&first_run);
    if let Some(key) = first.key {
        let start = [&first_run, key].concat();
        let rows = reader.read(&Scan { start: &start, end: &end, ..stored }, Ascending).await?;
        output.extend(rows.iter());
        if rows.has_more() {
            return Ok(output.finish(true));
        }
        end = first_run;
    }

    // One row more than is wanted tells whether the last run is whole.
    let limit = output.room() + 1;
    let rows =
        reader.read(&Scan { start: &last_run, end: &end, limit, ..stored }, Descending).await?;
    let has_more = rows.has_more();
    let rows = Vec::from_iter(rows.iter());
    let value_of = |entry| EntryParts::new(entry, Ascending).value;
    let mut runs = rows.chunk_by(|a, b| value_of(a.entry) == value_of(b.entry));
    let cut_off = if has_more { runs.next_back() } else { None };
    for run in runs {
        output.extend(run.iter().rev().copied());
    }

    // Reading backwards gave only the last keys of a run that was cut off, so read it forwards.
    if let Some([row, ..]) = cut_off
        && output.room() > 0
        && !output.has_ended
    {
        let parts = EntryParts::new(row.entry, Ascending);
        let run = [parts.scope, parts.value].concat();
        let whole_run = Scan { start: &run, end: &after(&run), limit: output.room(), ..stored };
        output.extend(reader.read(&whole_run, Ascending).await?.iter());
    }
    Ok(output.finish(has_more))
}

/// What the stored entries with a bound's value start with.
fn run_prefix(bound: EntryParts<'_>) -> Vec<u8> {
    EntryParts { key: None, ..bound }.mirrored().collect()
}

/// The mirrored entries, up to the end of the scan.
struct Output<'a> {
    rows: Rows,
    scan: &'a Scan<'a>,
    /// Reused for each entry.
    mirrored: Vec<u8>,
    has_ended: bool,
}

impl Output<'_> {
    /// How many more rows are wanted.
    fn room(&self) -> usize {
        self.scan.limit.saturating_sub(self.rows.len())
    }

    fn extend<'r>(&mut self, rows: impl Iterator<Item = Row<'r>>) {
        for row in rows {
            self.mirrored.clear();
            self.mirrored.extend(EntryParts::new(row.entry, Ascending).mirrored());
            self.has_ended |= *self.mirrored >= *self.scan.end;
            if !self.has_ended {
                let entry = self.mirrored.get(self.scan.shared..).unwrap_or_default();
                self.rows.push(Row { entry, stored: row.stored });
            }
        }
    }

    fn finish(mut self, has_more: bool) -> Rows {
        self.rows.set_more(has_more && !self.has_ended);
        self.rows
    }
}
