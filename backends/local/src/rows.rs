//! The rows of a local store.
//!
//! | Key | Payload |
//! |---|---|
//! | `00` `"format"` | `kinstore format 1` and a line feed |
//! | `00` `"catalogue"` | the catalogue |
//! | the id of a kind's key index, a key | the entity |
//! | the id of a built-in index, an entry | nothing |
//! | the id of a composite index, an entry | the entity if it is small, or nothing |
//!
//! An id below 240 is one byte; any other is `f0` and four bytes, big-endian. Every payload is
//! followed by a checksum of itself and its key: the low 32 bits of the payload's XXH3, seeded
//! with the entry's XXH3 seeded with the id, little-endian.

use std::ops::Range;

use bytes::Bytes;
use kinstore_core::backend::{Catalogue, Change, IndexClass, IndexRef, Row, Rows, Stored, after};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::engine::{Batch, Snapshot, Way};

const VERSION: u32 = 1;
const FORMAT_PREFIX: &str = "kinstore format ";
const META: u32 = 0;
const FORMAT: &[u8] = b"format";
const CATALOGUE: &[u8] = b"catalogue";
const LONG_ID: u8 = 0xf0;
/// The most that the copies of one entity in one index may come to. A query through the index
/// then needs no get, which would cost more than all the rest of it.
const CARRIED_BYTES: usize = 1_024;
/// A scan stops early once it has this much.
const SCAN_BYTES: usize = 4 << 20;

type RowKey = SmallVec<[u8; 128]>;

pub(crate) fn row_key(id: u32, entry: &[u8]) -> RowKey {
    let mut key = RowKey::new();
    match u8::try_from(id) {
        Ok(short) if short < LONG_ID => key.push(short),
        _ => {
            key.push(LONG_ID);
            key.extend_from_slice(&id.to_be_bytes());
        }
    }
    key.extend_from_slice(entry);
    key
}

fn checksum(id: u32, entry: &[u8], payload: &[u8]) -> [u8; 4] {
    (xxh3_64_with_seed(payload, xxh3_64_with_seed(entry, id.into())) as u32).to_le_bytes()
}

/// The entry and the payload of a row that passes its checksum.
#[inline]
pub(crate) fn unseal<'a>(key: &'a [u8], value: &'a [u8]) -> Result<(&'a [u8], &'a [u8])> {
    let (id, entry) = match key {
        [LONG_ID, a, b, c, d, entry @ ..] => (u32::from_be_bytes([*a, *b, *c, *d]), entry),
        [id, entry @ ..] => (u32::from(*id), entry),
        [] => (META, key),
    };
    match value.split_last_chunk() {
        Some((payload, sum)) if *sum == checksum(id, entry, payload) => Ok((entry, payload)),
        _ => Err(damaged(entry)),
    }
}

/// Names the entity by the key that every entry ends in. Which index it is in may not be known.
#[cold]
fn damaged(entry: &[u8]) -> Error {
    let error = Error::new(ErrorKind::Corrupt, "a stored row fails its checksum");
    let is_sound = |key: &AnyKey| key.to_string().parse::<AnyKey>().is_ok();
    let mut endings = (0..entry.len()).filter_map(|at| AnyKey::from_bytes(&entry[at..]).ok());
    match endings.find(is_sound) {
        Some(key) => error.with_key(&key),
        None => error,
    }
}

impl Batch {
    fn put_row(&mut self, id: u32, entry: &[u8], payload: &[u8]) {
        self.put(&[&row_key(id, &[]), entry], &[payload, &checksum(id, entry, payload)]);
    }

    fn delete_row(&mut self, id: u32, entry: &[u8]) {
        self.delete(&[&row_key(id, &[]), entry]);
    }

    /// Adds the rows of a change, and tells `touched` of each. With `is_rewritten` false the
    /// entity itself is as it was.
    pub(crate) fn add_change(
        &mut self,
        key: &AnyKey,
        change: &Change<'_>,
        is_rewritten: bool,
        mut touched: impl FnMut(IndexRef, &[u8]),
    ) {
        let entity = change.stored.as_ref().map_or(&[][..], Stored::as_bytes);
        if is_rewritten {
            match change.stored {
                Some(_) => self.put_row(change.kind.id, key.as_bytes(), entity),
                None => self.delete_row(change.kind.id, key.as_bytes()),
            }
            touched(change.kind, key.as_bytes());
        }
        for entry in change.removed() {
            self.delete_row(entry.index.id, entry.bytes);
            touched(entry.index, entry.bytes);
        }
        for entry in change.after.iter() {
            let can_carry = entry.index.class != IndexClass::BuiltIn;
            if (can_carry && is_rewritten) || !change.before.contains(entry) {
                let carries = can_carry
                    && change.after.of_index(entry.index).len() * entity.len() <= CARRIED_BYTES;
                self.put_row(entry.index.id, entry.bytes, if carries { entity } else { &[] });
                touched(entry.index, entry.bytes);
            }
        }
    }

    /// Stores a catalogue, and empties the indexes that it has lost.
    pub(crate) fn set_catalogue(&mut self, old: &Catalogue, new: &Catalogue) -> Result<()> {
        self.put_row(META, FORMAT, format().as_bytes());
        self.put_row(META, CATALOGUE, &new.to_bytes()?);
        let kept: foldhash::HashSet<_> = new.indexes().map(|(_, index)| index).collect();
        for (_, lost) in old.indexes().filter(|(_, index)| !kept.contains(index)) {
            let prefix = row_key(lost.id, &[]);
            self.cleared.push(prefix.to_vec()..after(&prefix));
        }
        Ok(())
    }
}

fn read_row(snapshot: &dyn Snapshot, id: u32, entry: &[u8]) -> Result<Option<Bytes>> {
    let mut found = None;
    snapshot.get(&row_key(id, entry), &mut |key, value| {
        found = Some(Bytes::copy_from_slice(unseal(key, value)?.1));
        Ok(false)
    })?;
    Ok(found)
}

pub(crate) fn read_entity(
    snapshot: &dyn Snapshot,
    catalogue: &Catalogue,
    key: &AnyKey,
) -> Result<Option<Stored>> {
    let Some(kind) = catalogue.keys_of(&key.kind()) else { return Ok(None) };
    let payload = read_row(snapshot, kind.id, key.as_bytes());
    payload
        .and_then(|it| it.map(Stored::from_bytes).transpose())
        .map_err(|error| error.with_key(key))
}

/// The catalogue, or nothing if the store has never been written.
pub(crate) fn read_catalogue(snapshot: &dyn Snapshot) -> Result<Option<Catalogue>> {
    if !check_format(snapshot)? {
        return Ok(None);
    }
    let bytes = read_row(snapshot, META, CATALOGUE)?.unwrap_or_default();
    Catalogue::from_bytes(&bytes).map(Some)
}

pub(crate) fn format() -> String {
    format!("{FORMAT_PREFIX}{VERSION}\n")
}

/// Refuses rows of another program or a later format, and says whether there are any rows.
pub(crate) fn check_format(snapshot: &dyn Snapshot) -> Result<bool> {
    let (mut has_format, mut has_rows) = (false, false);
    // Read before its checksum, which a later format may work out differently.
    snapshot.get(&row_key(META, FORMAT), &mut |_, value| {
        has_format = true;
        check_version(value).map(|()| false)
    })?;
    if !has_format {
        snapshot.scan(&[][..]..&[0xff; 8][..], Way::Up, &mut |_, _| {
            has_rows = true;
            Ok(false)
        })?;
    }
    if has_rows { Err(foreign()) } else { Ok(has_format) }
}

/// Checks the first line of `text`.
pub(crate) fn check_version(text: &[u8]) -> Result<()> {
    let line =
        String::from_utf8_lossy(text.split(|byte| *byte == b'\n').next().unwrap_or_default());
    match line.strip_prefix(FORMAT_PREFIX).and_then(|number| number.trim().parse::<u32>().ok()) {
        Some(VERSION) => Ok(()),
        Some(later @ VERSION..) => Err(Error::new(
            ErrorKind::Incompatible,
            format!(
                "it has format {later}, and this kinstore reads only format {VERSION}; upgrade kinstore"
            ),
        )),
        _ => Err(foreign()),
    }
}

pub(crate) fn foreign() -> Error {
    Error::new(
        ErrorKind::Incompatible,
        "it holds something other than a kinstore store of this backend",
    )
}

/// Rows being read, packed so that all of them share one allocation.
#[derive(Default)]
pub(crate) struct RowBuffer {
    bytes: Vec<u8>,
    /// Where each entry is, and where the entity that follows it ends.
    spans: Vec<(Range<usize>, usize)>,
}

impl RowBuffer {
    pub(crate) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(crate) fn entries(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.spans.iter().map(|(entry, _)| &self.bytes[entry.clone()])
    }

    pub(crate) fn push(&mut self, entry: impl IntoIterator<Item = u8>) {
        let start = self.bytes.len();
        self.bytes.extend(entry);
        self.spans.push((start..self.bytes.len(), self.bytes.len()));
    }

    /// Reads up to `limit` rows of an index, and says whether it stopped before the range's end.
    pub(crate) fn read(
        snapshot: &dyn Snapshot,
        index: IndexRef,
        range: Range<&[u8]>,
        way: Way,
        limit: usize,
        entities: bool,
    ) -> Result<(Self, bool)> {
        let (mut buffer, mut more) = (Self::default(), false);
        if range.is_empty() {
            return Ok((buffer, more));
        }
        let (start, end) = (row_key(index.id, range.start), row_key(index.id, range.end));
        snapshot.scan(&start[..]..&end[..], way, &mut |key, value| {
            let (entry, entity) = unseal(key, value)?;
            let entity = if entities { entity } else { &[] };
            if buffer.spans.is_empty() {
                let rows = limit.min(128);
                buffer.spans.reserve(rows);
                buffer.bytes.reserve((rows * (entry.len() + entity.len() + 16)).min(64 << 10));
            }
            let at = buffer.bytes.len();
            buffer.bytes.extend_from_slice(entry);
            buffer.bytes.extend_from_slice(entity);
            buffer.spans.push((at..at + entry.len(), buffer.bytes.len()));
            more = buffer.len() == limit || buffer.bytes.len() > SCAN_BYTES;
            Ok(!more)
        })?;
        Ok((buffer, more))
    }

    /// The rows, and about how much memory they hold.
    pub(crate) fn finish(self, more: bool) -> Result<(Rows, usize)> {
        let size = self.bytes.capacity() + self.spans.len() * size_of::<Row>();
        let (bytes, mut rows) = (Bytes::from(self.bytes), Vec::with_capacity(self.spans.len()));
        for (entry, end) in self.spans {
            let stored = (end > entry.end).then(|| Stored::from_bytes(bytes.slice(entry.end..end)));
            rows.push(Row { stored: stored.transpose()?, entry: bytes.slice(entry) });
        }
        Ok((Rows { rows, more }, size))
    }
}
