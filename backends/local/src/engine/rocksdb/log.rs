//! Reads RocksDB's log format, in which both the write-ahead logs and the manifest are written.
//!
//! A file is a series of 32 KiB blocks. A record is stored as one fragment, or as several if it
//! crosses the end of a block. Fewer than 7 bytes at the end of a block are padding. A fragment is:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | the masked CRC-32C of the type and the payload |
//! | 2 | the payload's length, which the checksum does not cover |
//! | 1 | the type: the whole record, or its first, a middle or its last fragment |
//! | the length | the payload |
//!
//! RocksDB knows more types, for options that no store uses. Its source for all this is
//! `db/log_format.h` and `db/log_writer.cc`.
//!
//! Reading stops at the first bad fragment, and leaves it to [`super::tear`] to say why it is bad.

use std::borrow::Cow;

pub(super) const BLOCK: usize = 32 << 10;
pub(super) const HEADER: usize = 7;

const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

/// What can be read from a file.
#[derive(Default)]
pub(super) struct Log<'a> {
    pub(super) records: Vec<Record<'a>>,
    /// Where the last of the records ends.
    pub(super) end: usize,
    /// Where reading stopped, if the file goes on after `end`.
    pub(super) stopped_at: Option<usize>,
}

pub(super) struct Record<'a> {
    pub(super) offset: usize,
    pub(super) payload: Cow<'a, [u8]>,
}

impl<'a> Log<'a> {
    pub(super) fn read(file: &'a [u8]) -> Self {
        let mut log = Self::default();
        let mut unfinished: Option<Record<'a>> = None;
        let mut offset = 0;
        while let Some(fragment) = Fragment::at(file, offset) {
            let Some(payload) = fragment.checked_payload(file) else { break };
            let record = match (fragment.kind, unfinished.take()) {
                (WHOLE | FIRST, None) => Record { offset, payload: payload.into() },
                (MIDDLE | LAST, Some(mut record)) => {
                    record.payload.to_mut().extend_from_slice(payload);
                    record
                }
                _ => break,
            };
            if fragment.ends_record() {
                log.records.push(record);
                log.end = fragment.end();
            } else {
                unfinished = Some(record);
            }
            offset = skip_padding(fragment.end());
        }
        if log.end < file.len() {
            log.stopped_at = Some(offset);
        }
        log
    }
}

/// The header of a fragment, which may be wrong in any field.
pub(super) struct Fragment {
    pub(super) offset: usize,
    pub(super) checksum: u32,
    length: usize,
    kind: u8,
}

impl Fragment {
    /// Returns `None` if the file ends before the header does.
    pub(super) fn at(file: &[u8], offset: usize) -> Option<Self> {
        let header: &[u8; HEADER] = file.get(offset..)?.first_chunk()?;
        let [checksum @ .., low, high, kind] = *header;
        let checksum = u32::from_le_bytes(checksum);
        let length = u16::from_le_bytes([low, high]).into();
        Some(Self { offset, checksum, length, kind })
    }

    /// Where the bytes that the checksum covers start: at the type.
    pub(super) fn checked_start(&self) -> usize {
        self.offset + HEADER - 1
    }

    pub(super) fn end(&self) -> usize {
        self.offset + HEADER + self.length
    }

    pub(super) fn starts_record(&self) -> bool {
        matches!(self.kind, WHOLE | FIRST)
    }

    pub(super) fn ends_record(&self) -> bool {
        matches!(self.kind, WHOLE | LAST)
    }

    /// Whether RocksDB could have written this type and length at this offset.
    pub(super) fn is_plausible(&self) -> bool {
        match self.kind {
            WHOLE | LAST => self.end() <= block_end(self.offset),
            FIRST | MIDDLE => self.end() == block_end(self.offset),
            _ => false,
        }
    }

    /// The payload, if the fragment is all there and matches its checksum.
    pub(super) fn checked_payload<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        if !self.is_plausible() {
            return None;
        }
        let checked = file.get(self.checked_start()..self.end())?;
        if mask(crc32c::crc32c(checked)) != self.checksum {
            return None;
        }
        checked.get(1..)
    }
}

/// Where the block that holds this offset ends.
pub(super) fn block_end(offset: usize) -> usize {
    (offset / BLOCK + 1) * BLOCK
}

fn skip_padding(offset: usize) -> usize {
    if block_end(offset) - offset < HEADER { block_end(offset) } else { offset }
}

const MASK_DELTA: u32 = 0xa282_ead8;

/// Turns a CRC into the form that is stored.
pub(super) fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(MASK_DELTA)
}

pub(super) fn unmask(checksum: u32) -> u32 {
    checksum.wrapping_sub(MASK_DELTA).rotate_left(15)
}
