//! Descending scans of a built-in index, from rows that are stored only ascending.
//!
//! That halves what a property costs to write. Reading backwards gives the values in the right
//! order, but equal values with their keys reversed. So each run of equal values is turned around,
//! and a run that is cut off at either end is read forwards instead. However long the runs, this
//! reads at most twice the rows that it returns, and one more.

use std::ops::Range;

use kinstore_core::Result;
use kinstore_core::backend::{EntryParts, Scan, after};
use kinstore_core::manifest::Direction;

use crate::engine::{Snapshot, Way};
use crate::rows::RowBuffer;

/// The mirrored entries of the scan, and whether there may be more.
pub(crate) fn scan(snapshot: &dyn Snapshot, scan: &Scan<'_>) -> Result<(RowBuffer, bool)> {
    let read = |range: Range<&[u8]>, way, limit| {
        RowBuffer::read(snapshot, scan.index, range, way, limit, false)
    };
    let mut output = Output { rows: RowBuffer::default(), end: scan.end, has_ended: false };
    let start = EntryParts::new(scan.start, Direction::Descending);
    let (first_run, last_run) =
        (run_of(start), run_of(EntryParts::new(scan.end, Direction::Descending)));

    let mut below = after(&first_run);
    if let Some(key) = start.key {
        let (rows, more) = read(&[&first_run, key].concat()[..]..&below[..], Way::Up, scan.limit)?;
        output.extend(rows.entries());
        if more {
            return Ok(output.finish(true));
        }
        below = first_run;
    }

    // One row more than is wanted tells whether the last run is whole.
    let (rows, more) =
        read(&last_run[..]..&below[..], Way::Down, scan.limit - output.rows.len() + 1)?;
    let entries: Vec<_> = rows.entries().collect();
    let value = |entry| EntryParts::new(entry, Direction::Ascending).value;
    let mut runs = entries.chunk_by(|a, b| value(a) == value(b));
    let cut_off = if more { runs.next_back() } else { None };
    runs.for_each(|run| output.extend(run.iter().rev().copied()));

    if let Some([entry, ..]) =
        cut_off.filter(|_| output.rows.len() < scan.limit && !output.has_ended)
    {
        let parts = EntryParts::new(entry, Direction::Ascending);
        let run = [parts.scope, parts.value].concat();
        let (rows, _) = read(&run[..]..&after(&run)[..], Way::Up, scan.limit - output.rows.len())?;
        output.extend(rows.entries());
    }
    Ok(output.finish(more))
}

/// What the stored entries with a bound's value start with.
fn run_of(bound: EntryParts<'_>) -> Vec<u8> {
    EntryParts { key: None, ..bound }.mirrored().collect()
}

struct Output<'a> {
    rows: RowBuffer,
    end: &'a [u8],
    has_ended: bool,
}

impl Output<'_> {
    fn extend<'e>(&mut self, entries: impl Iterator<Item = &'e [u8]>) {
        for entry in entries {
            let parts = EntryParts::new(entry, Direction::Ascending);
            self.has_ended |= parts.mirrored().ge(self.end.iter().copied());
            if !self.has_ended {
                self.rows.push(parts.mirrored());
            }
        }
    }

    fn finish(self, more: bool) -> (RowBuffer, bool) {
        (self.rows, more && !self.has_ended)
    }
}
