//! Reads from RocksDB's manifest which files the store needs.
//!
//! Each record of the manifest is an edit: a series of fields, each a tag and its values. The file
//! starts with a snapshot of the whole state, in the same form. The tags and their values are those
//! of `db/version_edit.cc`, less the ones for options that no store uses.

use std::collections::{BTreeMap, BTreeSet};

const COMPARATOR: u64 = 1;
const LOG_NUMBER: u64 = 2;
const NEXT_FILE_NUMBER: u64 = 3;
const LAST_SEQUENCE: u64 = 4;
const COMPACT_CURSOR: u64 = 5;
const DELETED_FILE: u64 = 6;
const PREVIOUS_LOG_NUMBER: u64 = 9;
const MIN_LOG_NUMBER_TO_KEEP: u64 = 10;
const NEW_FILE: u64 = 103;
const FAMILY: u64 = 200;
const FAMILY_ADD: u64 = 201;
const MAX_FAMILY: u64 = 203;
/// A tag with this bit has one byte string as its value, and may be skipped.
const SKIPPABLE: u64 = 1 << 13;
/// Ends the optional fields of a new file.
const END_OF_NEW_FILE: u64 = 1;

/// The state that the edits add up to.
#[derive(Default)]
pub(super) struct Manifest {
    /// The size of each table file in use, by its number.
    pub(super) tables: BTreeMap<u64, u64>,
    /// Table files that were in use earlier.
    pub(super) deleted_tables: BTreeSet<u64>,
    /// By the column family's id.
    pub(super) families: BTreeMap<u64, Family>,
    /// The sequence number of the latest write that is in a table file.
    pub(super) last_sequence: u64,
    /// The log that was started by the latest flush that wrote a table, or 0.
    pub(super) last_flush_log_number: u64,
    /// Whether any edit follows the snapshot.
    pub(super) has_edits: bool,
    min_log_number_to_keep: u64,
}

pub(super) struct Family {
    /// Write-ahead logs with lower numbers have nothing that is not in this family's tables.
    pub(super) log_number: u64,
    /// Whether that number is the snapshot's, and no edit has set it since.
    pub(super) is_from_snapshot: bool,
}

impl Manifest {
    /// Write-ahead logs with lower numbers are obsolete, and RocksDB does not read them.
    pub(super) fn first_log_number(&self) -> u64 {
        let lowest = self.families.values().map(|family| family.log_number).min();
        lowest.unwrap_or(0).max(self.min_log_number_to_keep)
    }

    /// Returns `None` if the record is not an edit.
    pub(super) fn apply(&mut self, record: &[u8]) -> Option<()> {
        let mut fields = Fields(record);
        let mut family = 0;
        let mut log_number = None;
        let mut adds_table = false;
        // Only the snapshot's records lack the next file number.
        let mut is_from_snapshot = true;
        while !fields.0.is_empty() {
            match fields.number()? {
                FAMILY => family = fields.number()?,
                LOG_NUMBER => log_number = Some(fields.number()?),
                NEXT_FILE_NUMBER => {
                    fields.number()?;
                    is_from_snapshot = false;
                }
                LAST_SEQUENCE => self.last_sequence = self.last_sequence.max(fields.number()?),
                MIN_LOG_NUMBER_TO_KEEP => {
                    self.min_log_number_to_keep = self.min_log_number_to_keep.max(fields.number()?);
                }
                NEW_FILE => {
                    self.add_table(&mut fields)?;
                    adds_table = true;
                }
                DELETED_FILE => {
                    let _level = fields.number()?;
                    let number = fields.number()?;
                    self.tables.remove(&number);
                    self.deleted_tables.insert(number);
                }
                COMPACT_CURSOR => {
                    let _level = fields.number()?;
                    fields.skip_bytes()?;
                }
                PREVIOUS_LOG_NUMBER | MAX_FAMILY => {
                    fields.number()?;
                }
                COMPARATOR | FAMILY_ADD => fields.skip_bytes()?,
                tag if tag & SKIPPABLE != 0 => fields.skip_bytes()?,
                _ => return None,
            }
        }
        if let Some(log_number) = log_number {
            self.families.insert(family, Family { log_number, is_from_snapshot });
            if adds_table && !is_from_snapshot {
                self.last_flush_log_number = self.last_flush_log_number.max(log_number);
            }
        }
        self.has_edits |= !is_from_snapshot;
        Some(())
    }

    fn add_table(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let _level = fields.number()?;
        let number = fields.number()?;
        let size = fields.number()?;
        self.tables.insert(number, size);
        // The smallest and largest keys, and then the smallest and largest sequence numbers.
        fields.skip_bytes()?;
        fields.skip_bytes()?;
        fields.number()?;
        fields.number()?;
        while fields.number()? != END_OF_NEW_FILE {
            fields.skip_bytes()?;
        }
        Some(())
    }
}

/// The rest of an edit.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    /// Reads a varint: 7 bits to a byte, lowest first, with the top bit set if more follow.
    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Some(number);
            }
        }
        None
    }

    /// Skips a byte string, which starts with its length.
    fn skip_bytes(&mut self) -> Option<()> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0 = self.0.get(length..)?;
        Some(())
    }
}
