//! Index entries that are committed, and have yet to be inserted into redb's table.
//!
//! In a large table each new entry lands on a page of its own, which the commit must copy, write
//! and sync. So a large commit appends its entries to a *log* in the same file and transaction, and
//! they wait in memory, where scans see them. Later commits move them into the table in key order,
//! many to a page. Entities and deletes always go straight to the table, so a get never looks here,
//! and a scan never steps over a deleted row.
//!
//! Once the log has its full size, a *lap* through the backlog starts. When the lap ends, the
//! records from before it are not needed. Opening a file replays its whole log, which is harmless
//! for the entries that had been moved. An idle or closed store has no log.

use std::ops::Bound::{Included, Unbounded};

use immutable_chunkmap::map::Map;
use kinstore_core::backend::Catalogue;
use redb::{Error, ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction};
use smallvec::SmallVec;

use crate::engine::{Batch, Part};

type Rows<'a> = TableDefinition<'a, &'static [u8], &'static [u8]>;
type Table<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;
/// The puts and deletes of one commit's entries.
type Record<'a> = Vec<(&'a [u8], Option<&'a [u8]>)>;
/// A map whose clones share their memory. Most keys and values need no allocation.
pub(super) type Entries = Map<SmallVec<[u8; 64]>, SmallVec<[u8; 8]>, 16>;

pub(super) const ROWS: Rows<'_> = TableDefinition::new("kinstore");
/// The table's name while there is a log. [`ROWS`] then holds only the number of the latest format,
/// so that a release which would overlook the log refuses the file.
pub(super) const LOGGED_ROWS: Rows<'_> = TableDefinition::new("kinstore-rows");
pub(super) const LOG: TableDefinition<'_, u64, Record<'static>> =
    TableDefinition::new("kinstore-log");

/// A log is started by a commit of at least this many new entries, if the table has
/// [`ROWS_PER_ENTRY`] rows for each. In a smaller table they share pages anyway.
const LEAST_ENTRIES: usize = 16;
const ROWS_PER_ENTRY: u64 = 25;
/// About how much memory an entry takes here, besides its key.
const ENTRY_BYTES: usize = 96;
/// How much is moved in one commit while the store is idle. A write that arrives waits for that.
const IDLE_STEP_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct Backlog {
    entries: Entries,
    /// About the most that the log, and so the entries, may take. If it is 0, nothing is put off.
    most_bytes: usize,
    log: Option<Log>,
}

#[derive(Clone, Default)]
struct Log {
    next_record: u64,
    /// What has been logged since the last lap started.
    recent_bytes: usize,
    lap: Option<Lap>,
}

#[derive(Clone)]
struct Lap {
    /// The least key that is still to be moved.
    from: Vec<u8>,
    /// The first record that was logged after the lap started.
    first_kept: u64,
}

impl Backlog {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { entries: Entries::new(), most_bytes, log: None }
    }

    pub(super) fn entries(&self) -> &Entries {
        &self.entries
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.log.is_some()
    }

    pub(super) fn commit(
        &mut self,
        transaction: &WriteTransaction,
        batch: &Batch,
    ) -> Result<(), Error> {
        if !batch.cleared.is_empty() {
            // A replay would bring the cleared entries back.
            self.finish(transaction)?;
        } else if self.log.is_none() && self.is_worth_logging(transaction, batch)? {
            start_log(transaction)?;
            self.log = Some(Log::default());
        }
        let Some(log) = &mut self.log else { return write_directly(transaction, batch) };

        let mut table = transaction.open_table(LOGGED_ROWS)?;
        let mut record = Record::new();
        for (part, key, value) in batch.iter() {
            match (part, value) {
                (Part::Entities, _) => write_row(&mut table, key, value)?,
                (Part::Entries, Some(value)) => {
                    self.entries.insert_cow(SmallVec::from_slice(key), SmallVec::from_slice(value));
                }
                (Part::Entries, None) => {
                    if self.entries.get(key).is_some() {
                        self.entries.remove_cow(key);
                    }
                    table.remove(key)?;
                }
            }
            if part == Part::Entries {
                record.push((key, value));
            }
        }
        drop(table);
        if record.is_empty() {
            return Ok(());
        }
        transaction.open_table(LOG)?.insert(log.next_record, &record)?;
        let bytes: usize = record.iter().map(|(key, _)| weight(key)).sum();
        log.next_record += 1;
        log.recent_bytes += bytes;
        if log.lap.is_some() || log.recent_bytes >= self.most_bytes / 2 {
            // At twice the pace of new entries, a lap ends before as much again has been logged.
            self.advance_lap(transaction, 2 * bytes)?;
        }
        Ok(())
    }

    /// Moves some entries into the table, and ends the log once none is left.
    pub(super) fn work_off(&mut self, transaction: &WriteTransaction) -> Result<(), Error> {
        self.advance_lap(transaction, IDLE_STEP_BYTES)?;
        if self.entries.len() == 0 { self.finish(transaction) } else { Ok(()) }
    }

    /// Moves every entry into the table, and ends the log.
    pub(super) fn finish(&mut self, transaction: &WriteTransaction) -> Result<(), Error> {
        if self.log.take().is_none() {
            return Ok(());
        }
        let mut table = transaction.open_table(LOGGED_ROWS)?;
        for (key, value) in &std::mem::take(&mut self.entries) {
            table.insert(&**key, &**value)?;
        }
        drop(table);
        end_log(transaction)
    }

    fn is_worth_logging(
        &self,
        transaction: &WriteTransaction,
        batch: &Batch,
    ) -> Result<bool, Error> {
        let new = batch.iter().filter(|(part, _, value)| *part == Part::Entries && value.is_some());
        let count = new.count();
        // Entries are put off so that those of many commits are moved together.
        if count < LEAST_ENTRIES || count * ENTRY_BYTES > self.most_bytes / 8 {
            return Ok(false);
        }
        Ok(transaction.open_table(ROWS)?.len()? >= count as u64 * ROWS_PER_ENTRY)
    }

    /// Moves about this many bytes of entries into the table. It starts a lap if none is under way.
    fn advance_lap(&mut self, transaction: &WriteTransaction, bytes: usize) -> Result<(), Error> {
        let Some(log) = &mut self.log else { return Ok(()) };
        let lap = match log.lap.take() {
            Some(lap) => lap,
            None => {
                log.recent_bytes = 0;
                Lap { from: Vec::new(), first_kept: log.next_record }
            }
        };
        let mut table = transaction.open_table(LOGGED_ROWS)?;
        let mut moved_bytes = 0;
        let waiting = self.entries.clone();
        for (key, value) in waiting.range::<[u8], _>((Included(&*lap.from), Unbounded)) {
            if moved_bytes >= bytes {
                log.lap = Some(Lap { from: key.to_vec(), first_kept: lap.first_kept });
                return Ok(());
            }
            table.insert(&**key, &**value)?;
            self.entries.remove_cow(&**key);
            moved_bytes += weight(key);
        }
        transaction.open_table(LOG)?.retain_in(..lap.first_kept, |_, _| false)?;
        Ok(())
    }
}

/// Applies the log that a killed program has left, and ends it.
pub(super) fn replay_log(transaction: &WriteTransaction) -> Result<(), Error> {
    let mut table = transaction.open_table(LOGGED_ROWS)?;
    let log = transaction.open_table(LOG)?;
    for row in log.iter()? {
        let (_, record) = row?;
        for (key, value) in record.value() {
            write_row(&mut table, key, value)?;
        }
    }
    drop(table);
    drop(log);
    end_log(transaction)
}

fn start_log(transaction: &WriteTransaction) -> Result<(), Error> {
    transaction.rename_table(ROWS, LOGGED_ROWS)?;
    let mut format = Batch::default();
    format.set_format(Catalogue::LATEST_FORMAT);
    write_directly(transaction, &format)
}

fn end_log(transaction: &WriteTransaction) -> Result<(), Error> {
    transaction.delete_table(LOG)?;
    transaction.delete_table(ROWS)?;
    Ok(transaction.rename_table(LOGGED_ROWS, ROWS)?)
}

fn write_directly(transaction: &WriteTransaction, batch: &Batch) -> Result<(), Error> {
    let mut table = transaction.open_table(ROWS)?;
    for (_, key, value) in batch.iter() {
        write_row(&mut table, key, value)?;
    }
    for range in &batch.cleared {
        table.retain_in(range.start.as_slice()..range.end.as_slice(), |_, _| false)?;
    }
    Ok(())
}

fn write_row(table: &mut Table<'_>, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
    match value {
        Some(value) => table.insert(key, value)?,
        None => table.remove(key)?,
    };
    Ok(())
}

fn weight(key: &[u8]) -> usize {
    ENTRY_BYTES + key.len()
}
