//! The rows of a local store, whose bytes `docs/format.md` gives.
//!
//! A row's key is the id of an index and an entry. Its payload is the entity in a kind's key index,
//! and in a composite index too if the entity is small. Each payload ends in a checksum.

use kinstore_core::backend::{
    BATCH_BYTES, Catalogue, Change, IndexClass, IndexRef, Row, Rows, Scan, Stored, after,
};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::engine::{Batch, Part, Range, Snapshot, Way};

const FORMAT_PREFIX: &str = "kinstore format ";
/// The index of the store's own rows, its format and its catalogue. They lie among the entities.
const META: IndexRef = IndexRef { id: 0, class: IndexClass::Keys };
const FORMAT: &[u8] = b"format";
const CATALOGUE: &[u8] = b"catalogue";
/// An index id below this is one byte. Any other is this byte and then four more.
const LONG_ID: u8 = 0xf0;

/// A scan of this many entities is taken to be one page of a bulk scan.
const BULK_ROWS: usize = 128;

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

/// The id of a row's index, and its entry.
#[inline]
pub(crate) fn split_key(key: &[u8]) -> (u32, &[u8]) {
    match key {
        [LONG_ID, a, b, c, d, entry @ ..] => (u32::from_be_bytes([*a, *b, *c, *d]), entry),
        [id, entry @ ..] => (u32::from(*id), entry),
        [] => (META.id, key),
    }
}

fn part_of(index: IndexRef) -> Part {
    if index.class == IndexClass::Keys { Part::Entities } else { Part::Entries }
}

fn checksum(id: u32, entry: &[u8], payload: &[u8]) -> [u8; 4] {
    let entry_hash = xxh3_64_with_seed(entry, id.into());
    let row_hash = xxh3_64_with_seed(payload, entry_hash);
    (row_hash as u32).to_le_bytes()
}

/// The entry and the payload of a row that passes its checksum.
#[inline]
pub(crate) fn split_checked<'a>(key: &'a [u8], value: &'a [u8]) -> Result<(&'a [u8], &'a [u8])> {
    let (id, entry) = split_key(key);
    match value.split_last_chunk() {
        Some((payload, sum)) if *sum == checksum(id, entry, payload) => Ok((entry, payload)),
        _ => Err(damaged(entry)),
    }
}

/// The error for a row that fails its checksum. Every entry ends in its entity's key, so this names
/// the entity by the longest suffix that is a valid key.
#[cold]
fn damaged(entry: &[u8]) -> Error {
    let error = Error::new(ErrorKind::Corrupt, "a stored row fails its checksum");
    let is_valid = |key: &AnyKey| key.to_string().parse::<AnyKey>().is_ok();
    let mut suffixes = (0..entry.len()).filter_map(|at| AnyKey::from_bytes(&entry[at..]).ok());
    match suffixes.find(is_valid) {
        Some(key) => error.with_key(&key),
        None => error,
    }
}

impl Batch {
    fn put_row(&mut self, index: IndexRef, entry: &[u8], payload: &[u8]) {
        let prefix = row_key(index.id, &[]);
        let checksum = checksum(index.id, entry, payload);
        self.put(part_of(index), &[&prefix, entry], &[payload, &checksum]);
    }

    fn delete_row(&mut self, index: IndexRef, entry: &[u8]) {
        self.delete(part_of(index), &[&row_key(index.id, &[]), entry]);
    }

    /// Adds the rows of a change, and calls `on_row` for each. If `is_rewritten` is false, the
    /// entity itself is unchanged and only its index entries may differ.
    pub(crate) fn add_change(
        &mut self,
        key: &AnyKey,
        change: &Change<'_>,
        is_rewritten: bool,
        carried_bytes: usize,
        mut on_row: impl FnMut(IndexRef, &[u8]),
    ) {
        let entity = change.stored.as_ref().map_or(&[][..], Stored::as_bytes);
        if is_rewritten {
            match change.stored {
                Some(_) => self.put_row(change.kind, key.as_bytes(), entity),
                None => self.delete_row(change.kind, key.as_bytes()),
            }
            on_row(change.kind, key.as_bytes());
        }
        for entry in change.removed() {
            self.delete_row(entry.index, entry.bytes);
            on_row(entry.index, entry.bytes);
        }
        for (entry, carried) in change.added(is_rewritten, carried_bytes) {
            self.put_row(entry.index, entry.bytes, carried.map_or(&[], Stored::as_bytes));
            on_row(entry.index, entry.bytes);
        }
    }

    pub(crate) fn set_format(&mut self, format: u32) {
        self.put_row(META, FORMAT, format_line(format).as_bytes());
    }

    /// Stores a catalogue, and empties the indexes that it no longer lists.
    pub(crate) fn set_catalogue(&mut self, old: &Catalogue, new: &Catalogue) -> Result<()> {
        self.set_format(new.format());
        self.put_row(META, CATALOGUE, &new.to_bytes()?);
        let kept: foldhash::HashSet<_> = new.indexes().map(|(_, index)| index).collect();
        for (_, lost) in old.indexes().filter(|(_, index)| !kept.contains(index)) {
            let prefix = row_key(lost.id, &[]);
            self.cleared.push(prefix.to_vec()..after(&prefix));
        }
        Ok(())
    }
}

fn read_row<T>(
    snapshot: &dyn Snapshot,
    index: IndexRef,
    entry: &[u8],
    read: fn(&[u8]) -> Result<T>,
) -> Result<Option<T>> {
    let mut found = None;
    snapshot.get(&row_key(index.id, entry), &mut |key, value| {
        let (_, payload) = split_checked(key, value)?;
        found = Some(read(payload)?);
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
    let decode = |bytes: &[u8]| Stored::from_bytes(bytes).map(Stored::to_shared);
    read_row(snapshot, kind, key.as_bytes(), decode).map_err(|error| error.with_key(key))
}

/// The catalogue, or nothing if the store has never been written.
pub(crate) fn read_catalogue(snapshot: &dyn Snapshot) -> Result<Option<Catalogue>> {
    if !check_format(snapshot)? {
        return Ok(None);
    }
    match read_row(snapshot, META, CATALOGUE, Catalogue::from_bytes)? {
        Some(catalogue) => Ok(Some(catalogue)),
        None => Err(Error::new(ErrorKind::Corrupt, "the catalogue is missing")),
    }
}

pub(crate) fn format_line(format: u32) -> String {
    format!("{FORMAT_PREFIX}{format}\n")
}

/// Refuses rows of another program or a later format, and says whether there are any rows.
pub(crate) fn check_format(snapshot: &dyn Snapshot) -> Result<bool> {
    let mut has_format = false;
    // The checksum is not checked, because a later format may compute it differently.
    snapshot.get(&row_key(META.id, FORMAT), &mut |_, value| {
        has_format = true;
        check_version(value)?;
        Ok(false)
    })?;
    if has_format {
        return Ok(true);
    }
    let mut has_rows = false;
    snapshot.scan(Range::whole(Part::Entities), &mut |_, _| {
        has_rows = true;
        Ok(false)
    })?;
    if has_rows { Err(foreign()) } else { Ok(false) }
}

/// Checks that the first line of `text` names a format that this release can read.
pub(crate) fn check_version(text: &[u8]) -> Result<()> {
    let line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let line = String::from_utf8_lossy(line);
    let format =
        line.strip_prefix(FORMAT_PREFIX).and_then(|number| number.trim().parse::<u32>().ok());
    match format {
        Some(1..=Catalogue::LATEST_FORMAT) => Ok(()),
        Some(later @ 1..) => Err(Catalogue::later_format(later)),
        _ => Err(foreign()),
    }
}

pub(crate) fn foreign() -> Error {
    Error::new(
        ErrorKind::Incompatible,
        "it holds something other than a kinstore store of this backend",
    )
}

/// Reads up to `limit` rows of a range of the scan's index, without their first `shared` bytes.
pub(crate) fn read(snapshot: &dyn Snapshot, scan: &Scan<'_>, way: Way) -> Result<Rows> {
    let Scan { index, limit, shared, entities, .. } = *scan;
    let mut rows = Rows::default();
    if scan.start >= scan.end {
        return Ok(rows);
    }
    let start = row_key(index.id, scan.start);
    let end = row_key(index.id, scan.end);
    // A bulk scan of a whole kind would push everything else out of the engine's cache.
    let is_walk = index.class == IndexClass::Keys && limit >= BULK_ROWS;

    let range = Range { part: part_of(index), start: &start, end: &end, way, is_walk };
    // A count needs only its last row, to go on from.
    let to_skip = if scan.is_count { limit - 1 } else { 0 };
    let most_rows = limit - to_skip;
    let expected_rows = if is_walk { most_rows } else { most_rows.min(BULK_ROWS) };
    let mut skipped = 0;
    snapshot.scan(range, &mut |key, value| {
        if skipped < to_skip {
            skipped += 1;
            return Ok(true);
        }
        let (entry, entity) = split_checked(key, value)?;
        let entry = entry.get(shared..).unwrap_or_default();
        let stored =
            if entities && !entity.is_empty() { Some(Stored::from_bytes(entity)?) } else { None };
        let row = Row { entry, stored };
        if rows.is_empty() {
            reserve_like(&mut rows, &row, expected_rows);
        }
        rows.push(row);
        let is_full = rows.len() == most_rows || rows.as_bytes().len() > BATCH_BYTES;
        if is_full {
            rows.set_more(true);
        }
        Ok(!is_full)
    })?;
    if skipped > 0 {
        rows.set_skipped(skipped);
    }
    Ok(rows)
}

/// Makes room for `count` rows of the size of `first`, up to about an eighth of [`BATCH_BYTES`].
fn reserve_like(rows: &mut Rows, first: &Row<'_>, count: usize) {
    let entity_size = first.stored.map_or(0, |stored| stored.as_bytes().len() + 32);
    let size = first.entry.len() + entity_size;
    let most = 1 + BATCH_BYTES / 8 / (size + 1);
    rows.reserve(count.min(most), size);
}
