//! An ordered map of bytes, which knows nothing of entities.

pub(crate) mod redb;
#[cfg(feature = "rocksdb")]
pub(crate) mod rocksdb;
#[cfg(feature = "rocksdb")]
mod rocksdb_logs;

use std::fs::File;
use std::io;
use std::path::Path;

use kinstore_core::{Error, ErrorKind, Result};

pub(crate) trait Engine: Send + Sync + 'static {
    fn costs(&self) -> Costs;

    /// Everything committed so far, and nothing later.
    fn snapshot(&self) -> Result<Box<dyn Snapshot>>;

    /// Applies the whole batch or none of it, and returns once it is synced. After an error,
    /// either may be what a reopened store shows.
    fn commit(&self, batch: &Batch) -> Result<()>;

    /// Makes a store at `path`, which does not exist, with everything committed so far.
    fn copy_to(&self, path: &Path) -> Result<()>;
}

/// What sets one engine apart from another.
#[derive(Clone, Copy)]
pub(crate) struct Costs {
    /// It has one part in this many of the store's cache for its own.
    pub(crate) cache_share: usize,
    /// The most that the copies of one entity in one composite index may come to. A query through
    /// the index then needs no get.
    pub(crate) carried_bytes: usize,
}

/// Called with each row's key and value. It returns whether to go on.
pub(crate) type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<bool> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Up,
    Down,
}

/// Which rows a key is among. No key is in both, so an engine may keep them together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// Those that are also read one by one.
    Entities,
    Entries,
}

/// Keys to scan, of which there is at least one.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "rocksdb"), expect(dead_code, reason = "redb needs no hints"))]
pub(crate) struct Range<'a> {
    pub(crate) part: Part,
    pub(crate) start: &'a [u8],
    pub(crate) end: &'a [u8],
    pub(crate) way: Way,
    /// Whether its rows are unlikely to be read again soon.
    pub(crate) is_walk: bool,
}

impl Range<'_> {
    pub(crate) fn whole(part: Part) -> Self {
        Self { part, start: &[], end: &[0xff; 8], way: Way::Up, is_walk: true }
    }
}

pub(crate) trait Snapshot: Send + Sync {
    /// Visits the row of this key among the entities, if there is one.
    fn get(&self, key: &[u8], visit: &mut Visitor<'_>) -> Result<()>;

    fn scan(&self, range: Range<'_>, visit: &mut Visitor<'_>) -> Result<()>;
}

/// Writes to commit together. Of those to one key, the last counts.
#[derive(Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    writes: Vec<Write>,
    /// Ranges of entries to empty, after the writes.
    pub(crate) cleared: Vec<std::ops::Range<Vec<u8>>>,
}

/// A key in the batch's bytes, and where the value that follows it ends, unless it is a delete.
struct Write {
    part: Part,
    key: std::ops::Range<usize>,
    end: Option<usize>,
}

impl Batch {
    /// Adds a row whose key and value are given in parts.
    pub(crate) fn put(&mut self, part: Part, key: &[&[u8]], value: &[&[u8]]) {
        let key = self.append(key);
        let end = Some(self.append(value).end);
        self.writes.push(Write { part, key, end });
    }

    pub(crate) fn delete(&mut self, part: Part, key: &[&[u8]]) {
        let key = self.append(key);
        self.writes.push(Write { part, key, end: None });
    }

    fn append(&mut self, parts: &[&[u8]]) -> std::ops::Range<usize> {
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        start..self.bytes.len()
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Both engines insert faster in key order. The sort is stable, so the last write stays last.
    pub(crate) fn sort(&mut self) {
        self.writes.sort_by(|a, b| self.bytes[a.key.clone()].cmp(&self.bytes[b.key.clone()]));
    }

    /// Each key, with its value unless it is deleted.
    fn iter(&self) -> impl Iterator<Item = (Part, &[u8], Option<&[u8]>)> {
        let value = |write: &Write| write.end.map(|end| &self.bytes[write.key.end..end]);
        self.writes
            .iter()
            .map(move |write| (write.part, &self.bytes[write.key.clone()], value(write)))
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(crate) fn unavailable(cause: impl Into<Cause>) -> Error {
    Error::new(ErrorKind::Unavailable, "the storage failed").with_source(cause)
}

fn corrupt(cause: impl Into<Cause>) -> Error {
    Error::new(ErrorKind::Corrupt, "the store's files are damaged").with_source(cause)
}

fn locked() -> Error {
    let message =
        "it is open already, here or in another process; a local store has one user at a time";
    Error::new(ErrorKind::Unavailable, message)
}

/// A temporary folder on the path's own file system, whose folders it creates.
pub(crate) fn folder_beside(path: &Path) -> Result<tempfile::TempDir> {
    let path = std::path::absolute(path).map_err(unavailable)?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder)).map_err(unavailable)
}

/// Makes a new or renamed entry of the path's folder survive a power cut.
pub(crate) fn sync_folder_of(path: &Path) -> io::Result<()> {
    match std::path::absolute(path)?.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}
