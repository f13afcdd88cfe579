//! Reading redb's table as of one commit, with the backlog of that commit merged in.

use std::ops::Bound::{Excluded, Included};

use kinstore_core::Result;
use redb::{ReadOnlyTable, ReadableDatabase, ReadableTable, TableError};

use super::backlog::{Entries, LOGGED_ROWS, ROWS};
use super::{failure, guarded};
use crate::engine::{Part, Range, Snapshot, Visitor, Way};
use crate::rows;

type Table = ReadOnlyTable<&'static [u8], &'static [u8]>;

pub(super) struct RedbSnapshot {
    /// `None` until the first commit has created the table.
    table: Option<Table>,
    backlog: Entries,
    /// Whether the file has a log, of entries that the table may lack.
    pub(super) is_logged: bool,
}

pub(super) fn snapshot(database: &impl ReadableDatabase, backlog: Entries) -> Result<RedbSnapshot> {
    let transaction = database.begin_read().map_err(failure)?;
    for (name, is_logged) in [(LOGGED_ROWS, true), (ROWS, false)] {
        match transaction.open_table(name) {
            Ok(table) => return Ok(RedbSnapshot { table: Some(table), backlog, is_logged }),
            Err(TableError::Storage(error)) => return Err(failure(error)),
            Err(_) => {}
        }
    }
    let tables = transaction.list_tables().map_err(failure)?.count();
    let multimap_tables = transaction.list_multimap_tables().map_err(failure)?.count();
    if tables + multimap_tables > 0 {
        return Err(rows::foreign());
    }
    Ok(RedbSnapshot { table: None, backlog, is_logged: false })
}

impl Snapshot for RedbSnapshot {
    fn get(&self, key: &[u8], visit: &mut Visitor<'_>) -> Result<()> {
        let Some(table) = &self.table else { return Ok(()) };
        guarded(|| match table.get(key).map_err(failure)? {
            Some(value) => visit(key, value.value()).map(drop),
            None => Ok(()),
        })
    }

    fn scan(&self, range: Range<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let Some(table) = &self.table else { return Ok(()) };
        if range.part == Part::Entities || self.backlog.len() == 0 {
            return guarded(|| scan_table(table, range, visit).map(drop));
        }
        let waiting = self.backlog.range::<[u8], _>((Included(range.start), Excluded(range.end)));
        let waiting = waiting.map(|(key, value)| (&**key, &**value));
        guarded(|| match range.way {
            Way::Up => scan_both(table, waiting, range, visit),
            Way::Down => scan_both(table, waiting.rev(), range, visit),
        })
    }
}

/// Says whether it came to the end of the range.
fn scan_table(
    table: &Table,
    range: Range<'_>,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
) -> Result<bool> {
    let mut rows = table.range(range.start..range.end).map_err(failure)?;
    loop {
        let next = match range.way {
            Way::Up => rows.next(),
            Way::Down => rows.next_back(),
        };
        let Some(row) = next else { return Ok(true) };
        let (key, value) = row.map_err(failure)?;
        if !visit(key.value(), value.value())? {
            return Ok(false);
        }
    }
}

/// Merges the table's rows with those that wait in the backlog, which are newer.
fn scan_both<'a>(
    table: &Table,
    waiting: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    range: Range<'_>,
    visit: &mut Visitor<'_>,
) -> Result<()> {
    let mut waiting = waiting.peekable();
    let has_reached_end = scan_table(table, range, |key, value| {
        let is_due = |(waiting_key, _): &(&[u8], &[u8])| match range.way {
            Way::Up => *waiting_key <= key,
            Way::Down => *waiting_key >= key,
        };
        while let Some((waiting_key, waiting_value)) = waiting.next_if(is_due) {
            let goes_on = visit(waiting_key, waiting_value)?;
            if !goes_on || waiting_key == key {
                return Ok(goes_on);
            }
        }
        visit(key, value)
    })?;
    if has_reached_end {
        for (key, value) in waiting {
            if !visit(key, value)? {
                break;
            }
        }
    }
    Ok(())
}
