//! The keys of the store's rows, whose bytes `docs/format.md` gives.
//!
//! A row's *whole key* is the id of an index and an entry. A B-tree cannot hold the longest of
//! those, so a long one is stored as its first bytes and a hash, with the whole in a column of its
//! own. Long rows that start alike lie together, but in no order.

use sha2::{Digest, Sha256};

/// A whole key of more bytes than this is long. A B-tree entry holds about 2,700.
pub(crate) const SHORT_BYTES: usize = 2048;
/// The bytes of an index's id.
pub(crate) const ID_BYTES: usize = 4;
/// An entity is copied into its entries in a composite index if those copies come to no more than
/// this.
pub(crate) const CARRIED_BYTES: usize = 512;

/// The store's own rows have the index id 0.
pub(crate) const FORMAT: &[u8] = b"\0\0\0\0f";
pub(crate) const CATALOGUE: &[u8] = b"\0\0\0\0c";
/// An empty row that is written with the catalogue. Every read brings its stamp along.
pub(crate) const EPOCH: &[u8] = b"\0\0\0\0e";

pub(crate) fn whole_key(id: u32, entry: &[u8]) -> Vec<u8> {
    [&id.to_be_bytes(), entry].concat()
}

/// What a row has in the columns `key` and `long_key`.
#[derive(Clone)]
pub(crate) struct RowKey {
    pub(crate) key: Vec<u8>,
    pub(crate) long_key: Option<Vec<u8>>,
}

impl RowKey {
    pub(crate) fn new(whole: Vec<u8>) -> Self {
        if whole.len() <= SHORT_BYTES {
            return Self { key: whole, long_key: None };
        }
        let key = [&whole[..SHORT_BYTES], &Sha256::digest(&whole)].concat();
        Self { key, long_key: Some(whole) }
    }
}

/// The rows whose whole keys are from `start` up to `end`, which is left out.
#[derive(Clone)]
pub(crate) struct Range {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Vec<u8>,
}

impl Range {
    /// The range of just one row.
    pub(crate) fn of_row(whole: Vec<u8>) -> Self {
        Self { end: successor(&whole), start: whole }
    }

    /// The range of every row of an index.
    pub(crate) fn of_index(id: u32) -> Self {
        Self { start: whole_key(id, &[]), end: whole_key(id, &[0xff]) }
    }

    /// Whether comparing stored keys with its bounds is not enough to tell what is in it.
    pub(crate) fn has_long_bound(&self) -> bool {
        self.start.len() > SHORT_BYTES || self.end.len() > SHORT_BYTES
    }

    /// No row of the range has a stored key below this.
    pub(crate) fn low(&self) -> Vec<u8> {
        if self.start.len() <= SHORT_BYTES {
            return self.start.clone();
        }
        // The short row with just these bytes is below the range.
        successor(&self.start[..SHORT_BYTES])
    }

    /// Every row of the range has a stored key below this.
    pub(crate) fn high(&self) -> Vec<u8> {
        if self.end.len() <= SHORT_BYTES {
            return self.end.clone();
        }
        [&self.end[..SHORT_BYTES], &ABOVE_ANY_HASH].concat()
    }
}

/// A range that was read, and what it held.
#[derive(Clone)]
pub(crate) struct RangeRead {
    pub(crate) range: Range,
    pub(crate) count: i64,
    /// The sum of the rows' stamps, modulo 2 to the 63. Any write to the range changes this or the
    /// count.
    pub(crate) sum: i64,
}

impl RangeRead {
    pub(crate) fn new(range: Range, stamps: impl IntoIterator<Item = i64>) -> Self {
        let mut read = Self { range, count: 0, sum: 0 };
        for stamp in stamps {
            read.count += 1;
            read.sum = read.sum.wrapping_add(stamp) & i64::MAX;
        }
        read
    }
}

/// Bytes that are greater than any hash.
pub(crate) const ABOVE_ANY_HASH: [u8; 33] = [0xff; 33];

/// The least bytes above these.
pub(crate) fn successor(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This is the condition by which the SQL picks a range's rows.
    #[test]
    fn stored_bounds_and_long_keys_select_exactly_the_range() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut whole = || {
            let mut bytes = vec![1; SHORT_BYTES - 2];
            bytes.extend((0..random.usize(..5)).map(|_| [0, 1, 0xff][random.usize(..3)]));
            bytes
        };
        for _ in 0..3_000 {
            let range = Range { start: whole(), end: whole() };
            let candidate = whole();
            let row = RowKey::new(candidate.clone());
            let is_within = |key: &Vec<u8>| (&range.start..&range.end).contains(&key);
            let is_selected = (range.low()..range.high()).contains(&row.key)
                && row.long_key.as_ref().is_none_or(is_within);
            assert_eq!(is_selected, is_within(&candidate));
        }
    }
}
