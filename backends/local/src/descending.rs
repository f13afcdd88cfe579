//! Descending scans of a built-in index, from rows that are stored only ascending.
//!
//! That halves what a property costs to write. Reading backwards gives the values in the right
//! order, but equal values with their keys reversed. So each run of equal values is turned around,
//! and a run that is cut off at either end is read forwards instead. However long the runs, this
//! reads at most twice the rows that it returns, and one more.

use std::ops::Range;

use kinstore_core::Result;
use kinstore_core::backend::{EntryParts, Row, Rows, Scan, after};
use kinstore_core::manifest::Direction;

use crate::engine::{Snapshot, Way};
use crate::rows;

/// The mirrored entries of the scan.
pub(crate) fn scan(snapshot: &dyn Snapshot, scan: &Scan<'_>) -> Result<Rows> {
    let read = |Range { start, end }: Range<&[u8]>, way, limit| {
        rows::read(snapshot, &Scan { start, end, limit, shared: 0, entities: false, ..*scan }, way)
    };
    let mut output = Output { rows: Rows::default(), scan, mirrored: Vec::new(), has_ended: false };
    let start = EntryParts::new(scan.start, Direction::Descending);
    let (first_run, last_run) =
        (run_of(start), run_of(EntryParts::new(scan.end, Direction::Descending)));

    let mut below = after(&first_run);
    if let Some(key) = start.key {
        let rows = read(&[&first_run, key].concat()[..]..&below[..], Way::Up, scan.limit)?;
        output.extend(rows.iter());
        if rows.has_more() {
            return Ok(output.finish(true));
        }
        below = first_run;
    }

    // One row more than is wanted tells whether the last run is whole.
    let rows = read(&last_run[..]..&below[..], Way::Down, scan.limit - output.rows.len() + 1)?;
    let (more, rows) = (rows.has_more(), Vec::from_iter(rows.iter()));
    let value = |entry| EntryParts::new(entry, Direction::Ascending).value;
    let mut runs = rows.chunk_by(|a, b| value(a.entry) == value(b.entry));
    let cut_off = if more { runs.next_back() } else { None };
    runs.for_each(|run| output.extend(run.iter().rev().copied()));

    if let Some([row, ..]) = cut_off.filter(|_| output.rows.len() < scan.limit && !output.has_ended)
    {
        let parts = EntryParts::new(row.entry, Direction::Ascending);
        let run = [parts.scope, parts.value].concat();
        output.extend(
            read(&run[..]..&after(&run)[..], Way::Up, scan.limit - output.rows.len())?.iter(),
        );
    }
    Ok(output.finish(more))
}

/// What the stored entries with a bound's value start with.
fn run_of(bound: EntryParts<'_>) -> Vec<u8> {
    EntryParts { key: None, ..bound }.mirrored().collect()
}

struct Output<'a> {
    rows: Rows,
    scan: &'a Scan<'a>,
    mirrored: Vec<u8>,
    has_ended: bool,
}

impl Output<'_> {
    fn extend<'r>(&mut self, rows: impl Iterator<Item = Row<'r>>) {
        for row in rows {
            self.mirrored.clear();
            self.mirrored.extend(EntryParts::new(row.entry, Direction::Ascending).mirrored());
            self.has_ended |= *self.mirrored >= *self.scan.end;
            if !self.has_ended {
                self.rows.push(Row {
                    entry: self.mirrored.get(self.scan.shared..).unwrap_or_default(),
                    stored: None,
                });
            }
        }
    }

    fn finish(mut self, more: bool) -> Rows {
        self.rows.set_more(more && !self.has_ended);
        self.rows
    }
}
