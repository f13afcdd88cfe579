//! LevelDB's log format, in which an export keeps its records.
//!
//! A log is blocks of 32 KiB. A block holds *fragments*, each with a header of 7 bytes: a masked
//! CRC-32C of its type and data, its length, and its type. A record is one full fragment, or else a
//! first, any middle ones and a last. Zeros fill what is left of a block.

use std::io::Read;

use crate::failure::{Failure, Result};
use crate::import::limit::ENTITY_INPUT_BYTES;

const BLOCK_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 7;

const FULL: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

pub(super) struct LogReader<R> {
    file: R,
    block: Vec<u8>,
    /// Where the block starts in the file.
    block_start: u64,
    /// Where the next fragment starts in the block.
    position: usize,
    record: Vec<u8>,
}

impl<R: Read> LogReader<R> {
    pub(super) fn new(file: R) -> Self {
        Self { file, block: Vec::new(), block_start: 0, position: 0, record: Vec::new() }
    }

    /// The next record, unless the log has ended.
    pub(super) fn next_record(&mut self) -> Result<Option<&[u8]>> {
        self.record.clear();
        let mut has_begun = false;
        loop {
            let Some(fragment_type) = self.append_fragment()? else {
                return if has_begun { Err(self.cut_short()) } else { Ok(None) };
            };
            match (fragment_type, has_begun) {
                (FULL, false) | (LAST, true) => return Ok(Some(&self.record)),
                (FIRST, false) | (MIDDLE, true) => has_begun = true,
                _ => return Err(self.damaged("a part of a record is missing")),
            }
            if self.record.len() > ENTITY_INPUT_BYTES {
                return Err(Failure::usage(format_args!(
                    "a record has at most {ENTITY_INPUT_BYTES} bytes"
                )));
            }
        }
    }

    /// Adds the next fragment's data to the record, and gives its type.
    fn append_fragment(&mut self) -> Result<Option<u8>> {
        while self.block[self.position..].iter().all(|byte| *byte == 0) {
            if !self.read_block()? {
                return Ok(None);
            }
        }
        let rest = &self.block[self.position..];
        let Some((header, rest)) = rest.split_first_chunk::<HEADER_BYTES>() else {
            return Err(self.overrun());
        };
        let [c0, c1, c2, c3, low, high, fragment_type] = *header;
        let Some(data) = rest.get(..usize::from(u16::from_le_bytes([low, high]))) else {
            return Err(self.overrun());
        };
        if checksum(fragment_type, data) != u32::from_le_bytes([c0, c1, c2, c3]) {
            return Err(self.damaged("its checksum is wrong"));
        }
        self.record.extend_from_slice(data);
        self.position += HEADER_BYTES + data.len();
        Ok(Some(fragment_type))
    }

    /// Says whether there was another block.
    fn read_block(&mut self) -> Result<bool> {
        self.block_start += self.block.len() as u64;
        self.block.clear();
        self.position = 0;
        let mut block = self.file.by_ref().take(BLOCK_BYTES as u64);
        block.read_to_end(&mut self.block).map_err(Failure::usage)?;
        // Padding follows a fragment. A download that was never finished can leave a whole block of
        // zeros.
        if !self.block.is_empty() && self.block.iter().all(|byte| *byte == 0) {
            return Err(self.damaged("a whole block is zeros"));
        }
        Ok(!self.block.is_empty())
    }

    /// The failure for a fragment that does not end within its block.
    fn overrun(&self) -> Failure {
        if self.block.len() < BLOCK_BYTES {
            self.cut_short()
        } else {
            self.damaged("its length is wrong")
        }
    }

    fn cut_short(&self) -> Failure {
        self.damaged("it ends within a record")
    }

    fn damaged(&self, problem: &str) -> Failure {
        let offset = self.block_start + self.position as u64;
        Failure::usage(format_args!(
            "the file is damaged at byte {offset}: {problem}; download it again"
        ))
    }
}

/// LevelDB *masks* a checksum, so that a log of logs does not confuse it.
fn checksum(fragment_type: u8, data: &[u8]) -> u32 {
    let crc = crc32c::crc32c_append(crc32c::crc32c(&[fragment_type]), data);
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}
