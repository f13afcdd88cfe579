//! Tells a torn write, which was never acknowledged, from damage to a record that was.
//!
//! A crash during a write can leave bytes missing in three ways: the file ends early, it is zeros
//! from some byte to its end, or some of its sectors are zeros. A bad fragment is torn only if it
//! lacks bytes in one of these ways, and no flipped bit explains it. When both could be true, it
//! counts as damage, because refusing a store loses nothing.

use std::ops::Range;

use super::log::{Fragment, HEADER, block_end, mask, unmask};

/// The smallest unit that a disk writes whole. Larger sectors and pages are multiples of it.
const SECTOR: usize = 512;
/// CRC-32C's polynomial, with its bits reversed as the CRC has them.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// Whether a crash could have left the bad fragment at this offset.
pub(super) fn is_torn(file: &[u8], offset: usize) -> bool {
    let Some(fragment) = Fragment::at(file, offset) else { return true };
    // No record is all zeros after its first header, so no flipped bit explains this.
    if end_of_data(file) < offset + HEADER {
        return true;
    }
    let header_is_torn = lacks_bytes(file, offset..offset + HEADER);
    let payload_is_torn = fragment.is_plausible() && lacks_bytes(file, offset..fragment.end());
    if !header_is_torn && !payload_is_torn {
        return false;
    }
    // A damaged length can point past the end of the file, and a payload can have zeros of its own.
    !matches_at_some_length(file, &fragment) && !is_one_bit_off(file, &fragment)
}

/// Whether another record was written after the one whose fragment at this offset is bad.
pub(super) fn has_later_record(file: &[u8], offset: usize) -> bool {
    let Some(bad) = Fragment::at(file, offset) else { return false };
    let header_is_whole = !lacks_bytes(file, offset..offset + HEADER);
    if header_is_whole && bad.ends_record() && bad.end() < end_of_data(file) {
        return true;
    }
    // The bad fragment's length cannot be trusted, so the next record could start anywhere.
    (offset + 1..file.len())
        .filter_map(|start| Fragment::at(file, start))
        .any(|fragment| fragment.starts_record() && fragment.checked_payload(file).is_some())
}

/// Whether part of the range looks as if it never reached the disk.
fn lacks_bytes(file: &[u8], range: Range<usize>) -> bool {
    if end_of_data(file) < range.end {
        return true;
    }
    // The first sector may start with earlier records, which stay even if this write is lost.
    let mut start = range.start;
    while start < range.end {
        let end = (start + 1).next_multiple_of(SECTOR).min(file.len());
        if file[start..end].iter().all(|byte| *byte == 0) {
            return true;
        }
        start = end;
    }
    false
}

/// The file's length without its trailing zeros.
fn end_of_data(file: &[u8]) -> usize {
    file.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}

/// Whether the checksum is right for a payload of any length. If so, the fragment is all there.
fn matches_at_some_length(file: &[u8], fragment: &Fragment) -> bool {
    let end = block_end(fragment.offset).min(file.len());
    let mut crc = 0;
    for byte in file.get(fragment.checked_start()..end).unwrap_or_default() {
        crc = crc32c::crc32c_append(crc, &[*byte]);
        if mask(crc) == fragment.checksum {
            return true;
        }
    }
    false
}

/// Whether flipping one bit of the checksum, the type or the payload would make them match.
fn is_one_bit_off(file: &[u8], fragment: &Fragment) -> bool {
    let Some(checked) = file.get(fragment.checked_start()..fragment.end()) else { return false };
    let crc = crc32c::crc32c(checked);
    if (mask(crc) ^ fragment.checksum).count_ones() == 1 {
        return true;
    }
    // A CRC is linear: how a flipped bit changes it depends only on how far that bit is from the
    // end. Each step of the CRC's shift register gives the change for a bit one place earlier.
    let difference = crc ^ unmask(fragment.checksum);
    let mut change: u32 = 1;
    for _ in 0..checked.len() * 8 {
        let carry = if change & 1 == 1 { POLYNOMIAL } else { 0 };
        change = (change >> 1) ^ carry;
        if change == difference {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::super::RocksDb;
    use super::super::log::{BLOCK, Log};
    use super::*;
    use crate::LocalOptions;
    use crate::engine::{Batch, Engine, Part};

    /// The write-ahead log of a store with one commit for each value.
    fn log_of(values: &[&[u8]]) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let engine = RocksDb::open(folder.path(), &LocalOptions::default()).unwrap();
        for value in values {
            let mut batch = Batch::default();
            batch.put(Part::Entities, &[b"key"], &[value]);
            engine.commit(&batch).unwrap();
        }
        let file = std::fs::read(folder.path().join("000004.log")).unwrap();
        assert_eq!(Log::read(&file).records.len(), values.len());
        file
    }

    /// The length that the log would be cut to, or `None` if it would be refused.
    fn kept_length(file: &[u8]) -> Option<usize> {
        let log = Log::read(file);
        match log.stopped_at {
            Some(offset) if !is_torn(file, offset) || has_later_record(file, offset) => None,
            _ => Some(log.end),
        }
    }

    #[test]
    fn a_flipped_bit_is_damage_even_in_a_last_record_of_zeros() {
        let mut file = log_of(&[b"first", &[0; 2 * SECTOR]]);
        for bit in 0..file.len() * 8 {
            file[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(kept_length(&file), None, "bit {bit}");
            file[bit / 8] ^= 1 << (bit % 8);
        }
    }

    #[test]
    fn every_cut_of_the_last_record_is_a_tear_wherever_it_starts_in_a_block() {
        let overhead = log_of(&[b"first", &[0xff; BLOCK / 2]]).len() - BLOCK / 2;
        for room in [0, 1, HEADER - 1, HEADER, HEADER + 1, 50, 200] {
            let start = BLOCK - room;
            // The third record starts with its sequence number, 3, so no cut loses just one bit.
            let file = log_of(&[b"first", &vec![0xff; start - overhead], &[0xff; 100]]);
            for cut in start..file.len() {
                for length in [cut, file.len(), 2 * BLOCK + 1] {
                    let mut torn = file[..cut].to_vec();
                    torn.resize(length, 0);
                    assert_eq!(kept_length(&torn), Some(start), "{room}, {cut}, {length}");
                }
            }
        }
    }

    #[test]
    fn a_tear_that_loses_only_one_bit_counts_as_damage() {
        let mut file = log_of(&[&[0xff, 0x01]]);
        *file.last_mut().unwrap() = 0;
        assert_eq!(kept_length(&file), None);
    }
}
