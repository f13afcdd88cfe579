//! Partition keys and row keys.
//!
//! | Partition | Row | Holds |
//! |---|---|---|
//! | `cleanup` | `p`, and `l` + id | an unfinished vacuum's progress, and the index rows that it has seen listed |
//! | `kinstore` | `store` | the format, the number of shards and the catalogue |
//! | | `c` + id + number | a part of a catalogue that is too large for that row |
//! | `g` + hash of a root key | `h` | the group's head, whose ETag every write to the group changes |
//! | | `e` + hash of the kind + key | an entity, or its tombstone |
//! | | `x` + index + `a` + entry | an entry of an ancestor index, with the entity if it is small |
//! | `i` + kind + `-` + shard | `x` + index + `a` or `d` + entry + stamp | any other entry |
//! | | `f`, and `f` + generation | the fence: the kind's generation, and a row named after it |
//! | `t` + commit id | `r` | the record of a commit that takes several batches |
//! | | `s` + number | a staged entity: the new value of one that it writes |
//!
//! Numbers are fixed-width hexadecimal. Bytes are base64 in the alphabet `.0-9A-Z_a-z`, which
//! keeps their order, and then `-`, which sorts before all of those. A row key has room for 512
//! characters, so bytes from [`CUT`] on are replaced by their hash and kept whole in a column.
//! Rows that share a cut are together but in no order, and a reader sorts them.

use std::ops::Range;

use base64::Engine;
use base64::alphabet::Alphabet;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::NO_PAD;
use bytes::Bytes;
use kinstore_core::AnyKey;
use kinstore_core::backend::IndexRef;
use kinstore_core::manifest::Direction;
use sha2::{Digest, Sha256};

pub(crate) const STORE_PARTITION: &str = "kinstore";
pub(crate) const STORE: &str = "store";
/// It sorts before the groups, so a vacuum does not read what it has just saved there.
pub(crate) const CHECKPOINT_PARTITION: &str = "cleanup";
pub(crate) const PROGRESS: &str = "p";
pub(crate) const HEAD: &str = "h";
pub(crate) const FENCE: &str = "f";
pub(crate) const RECORD: &str = "r";
pub(crate) const CUT: usize = 330;
/// How long the start of an entity's or an entry's row key is, before its bytes.
const PREFIX: usize = 10;
/// How long the stamp at the end of an index row's key is.
const STAMP_DIGITS: usize = 16;

const ORDERED: GeneralPurpose =
    match Alphabet::new(".0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz") {
        Ok(alphabet) => GeneralPurpose::new(&alphabet, NO_PAD),
        Err(_) => panic!("the alphabet has 64 distinct characters"),
    };

/// Two groups that shared a hash would only share a partition and a head.
pub(crate) fn group(key: &AnyKey) -> String {
    format!("g{}", hash(key.root().as_bytes(), 12))
}

pub(crate) fn is_group(partition: &str) -> bool {
    partition.starts_with('g')
}

pub(crate) fn shard(kind: IndexRef, shard: u8) -> String {
    format!("i{:08x}-{shard:02x}", kind.id)
}

pub(crate) fn shard_of(kind: IndexRef, key: &AnyKey, shards: u8) -> String {
    let digest = Sha256::digest(key.as_bytes());
    let number = u16::from_be_bytes([digest[0], digest[1]]) % u16::from(shards);
    shard(kind, number as u8)
}

pub(crate) fn is_shard(partition: &str) -> bool {
    partition.starts_with('i')
}

pub(crate) fn part(id: u64, number: u16) -> String {
    format!("c{id:016x}{number:04x}")
}

pub(crate) fn is_part(row_key: &str) -> bool {
    row_key.starts_with('c')
}

pub(crate) fn listed(id: u64) -> String {
    format!("l{id:016x}")
}

pub(crate) fn commit(id: u64) -> String {
    format!("t{id:016x}")
}

pub(crate) fn is_commit(partition: &str) -> bool {
    partition.starts_with('t')
}

/// The id in a partition key that [`commit`] made.
pub(crate) fn commit_id_of(partition: &str) -> Option<u64> {
    u64::from_str_radix(partition.strip_prefix('t')?, 16).ok()
}

pub(crate) fn stage(number: u32) -> String {
    format!("s{number:08x}")
}

pub(crate) fn fence(generation: u32) -> String {
    format!("{FENCE}{generation:08x}")
}

/// The prefix of the rows of a kind's entities. It is a hash, so that a get needs no catalogue.
pub(crate) fn entities(kind: &str) -> String {
    format!("e{}-", hash(kind.as_bytes(), 6))
}

pub(crate) fn is_entity(row_key: &str) -> bool {
    row_key.starts_with('e')
}

/// The prefix of an index's rows in one direction.
pub(crate) fn entries(index: IndexRef, direction: Direction) -> String {
    let letter = if direction == Direction::Ascending { 'a' } else { 'd' };
    format!("x{:08x}{letter}", index.id)
}

pub(crate) fn is_entry(row_key: &str) -> bool {
    row_key.starts_with('x')
}

/// How a row is named after a key or an entry.
pub(crate) struct RowName {
    pub(crate) key: String,
    /// The whole bytes, for the row's `name` cell, if the row key has them cut.
    pub(crate) name: Option<Bytes>,
}

pub(crate) fn row(prefix: &str, bytes: &[u8], stamp: Option<u64>) -> RowName {
    let mut key = format!("{prefix}{}-", cut(bytes));
    let mut name = None;
    if bytes.len() >= CUT {
        key.push_str(&hash(bytes, 18));
        name = Some(Bytes::copy_from_slice(bytes));
    }
    if let Some(stamp) = stamp {
        key.push_str(&format!("{stamp:016x}"));
    }
    RowName { key, name }
}

/// The key of a stamped row, as [`row`] would make it with no stamp.
pub(crate) fn without_stamp(row_key: &str) -> &str {
    row_key.get(..row_key.len().saturating_sub(STAMP_DIGITS)).unwrap_or_default()
}

/// The row keys that hold a range of bytes, and perhaps others that share a cut with its ends.
pub(crate) fn range(prefix: &str, bytes: Range<&[u8]>) -> Range<String> {
    let past_cut = if bytes.end.len() > CUT { "." } else { "" };
    let start = format!("{prefix}{}", cut(bytes.start));
    let end = format!("{prefix}{}{past_cut}", cut(bytes.end));
    start..end
}

/// The bytes of a row key that [`row`] made, up to the cut.
pub(crate) fn bytes_of(row_key: &str) -> Option<Vec<u8>> {
    let (encoded, _) = row_key.get(PREFIX..)?.split_once('-')?;
    ORDERED.decode(encoded).ok()
}

/// The index and the direction of an entry's row.
pub(crate) fn index_of(row_key: &str) -> Option<(u32, Direction)> {
    let direction =
        if row_key.get(9..PREFIX)? == "a" { Direction::Ascending } else { Direction::Descending };
    let id = u32::from_str_radix(row_key.get(1..9)?, 16).ok()?;
    Some((id, direction))
}

pub(crate) fn stamp_of(row_key: &str) -> Option<u64> {
    let start = row_key.len().checked_sub(STAMP_DIGITS)?;
    u64::from_str_radix(row_key.get(start..)?, 16).ok()
}

fn cut(bytes: &[u8]) -> String {
    ORDERED.encode(&bytes[..bytes.len().min(CUT)])
}

fn hash(bytes: &[u8], length: usize) -> String {
    ORDERED.encode(&Sha256::digest(bytes)[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_row_keys_holds_its_bytes_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let prefix = entities("A");
        let mut bytes = || -> Vec<u8> {
            let shared = vec![7; if random.bool() { CUT - 2 } else { 0 }];
            shared
                .into_iter()
                .chain((0..random.usize(..5)).map(|_| [0, 1, 255][random.usize(..3)]))
                .collect()
        };
        for _ in 0..20_000 {
            let start = bytes();
            let middle = bytes();
            let end = bytes();
            let RowName { key, name } = row(&prefix, &middle, Some(u64::MAX));
            assert!(key.len() <= 512 && stamp_of(&key) == Some(u64::MAX));
            assert_eq!(name.map(Vec::from).or_else(|| bytes_of(&key)), Some(middle.clone()));
            let is_held = range(&prefix, &start..&end).contains(&key);
            let is_within = (&start..&end).contains(&&middle);
            assert!(is_held == is_within || (is_held && middle.len() >= CUT));
            if cut(&start) != cut(&middle) {
                assert_eq!(row(&prefix, &start, None).key.cmp(&key), start.cmp(&middle));
            }
        }
    }

    #[test]
    fn the_names_are_those_of_format_1() {
        let key = AnyKey::new("A", 1);
        assert_eq!(
            [group(&key), row(&entities("A"), key.as_bytes(), None).key],
            ["g0kiRz4DzFfcCCVl0", "eKOfeo78Z-.33..V3-"]
        );
    }
}
