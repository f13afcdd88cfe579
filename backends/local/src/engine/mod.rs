//! An ordered map of bytes, which knows nothing of entities.

pub(crate) mod redb;
#[cfg(feature = "rocksdb")]
pub(crate) mod rocksdb;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::Path;

use kinstore_core::{Error, ErrorKind, Result};

/// Greater than every key.
const END: &[u8] = &[0xff];

pub(crate) trait Engine: Send + Sync + 'static {
    /// How the layers above should tune themselves for this engine.
    fn costs(&self) -> Costs;

    /// Everything committed so far, and nothing later.
    fn snapshot(&self) -> Result<Box<dyn Snapshot>>;

    /// Applies the whole batch or none of it, and returns once it is synced. After an error,
    /// a reopened store may or may not have the batch.
    fn commit(&self, batch: &Batch) -> Result<()>;

    /// Makes a store at `path`, which does not exist, with everything committed so far.
    fn copy_to(&self, path: &Path) -> Result<()>;

    /// Does some work that was put off while commits were coming, and says whether more is left.
    /// It changes no row, and may run beside a commit.
    fn tidy(&self) -> Result<bool>;

    /// Starts to remove the deleted rows that [slow scans down](Snapshot::wants_purge). It changes
    /// no row, and may run beside a commit.
    fn purge(&self) -> Result<()> {
        Ok(())
    }

    /// Gives the space of deleted rows back to the file system.
    fn compact(&self) -> Result<()>;

    /// Called after the last commit. It leaves the files quick to open, and cuts short a
    /// [`tidy`](Self::tidy) that is under way.
    fn shut_down(&self);
}

/// Settings that differ between engines, because their reads and writes cost differently.
#[derive(Clone, Copy)]
pub(crate) struct Costs {
    /// How much of the store's cache the engine has taken for itself.
    pub(crate) cache_bytes: usize,
    /// An entity is copied into its rows of a composite index if the copies total at most this many
    /// bytes. A query through the index then needs no get.
    pub(crate) carried_bytes: usize,
    /// Whether it can [compact](Engine::compact) only while there is no snapshot and no commit.
    pub(crate) compacts_alone: bool,
}

/// Called with each row's key and value. It returns whether to go on.
pub(crate) type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<bool> + 'a;

/// The direction of a scan: ascending or descending key order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Up,
    Down,
}

/// The two groups of rows. No key is in both, so an engine may keep them in one table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// Entities and the store's own rows, which are read by key as well as scanned.
    Entities,
    /// Index entries, which are only scanned.
    Entries,
}

/// The keys to scan: from `start` up to but not including `end`, which must be greater.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "rocksdb"), expect(dead_code, reason = "redb needs no hints"))]
pub(crate) struct Range<'a> {
    pub(crate) part: Part,
    pub(crate) start: &'a [u8],
    pub(crate) end: &'a [u8],
    pub(crate) way: Way,
    /// Whether this is a bulk scan, whose rows should not be cached.
    pub(crate) is_walk: bool,
}

impl Range<'_> {
    pub(crate) fn whole(part: Part) -> Self {
        Self { part, start: &[], end: END, way: Way::Up, is_walk: true }
    }
}

pub(crate) trait Snapshot: Send + Sync {
    /// Visits the row of this key among the entities, if there is one.
    fn get(&self, key: &[u8], visit: &mut Visitor<'_>) -> Result<()>;

    fn scan(&self, range: Range<'_>, visit: &mut Visitor<'_>) -> Result<()>;

    /// Whether a scan has stepped over many deleted rows since the last [purge](Engine::purge).
    fn wants_purge(&self) -> bool {
        false
    }
}

/// Writes to commit together. If a key is written twice, the last write wins.
#[derive(Default)]
pub(crate) struct Batch {
    /// Every key and value, end to end.
    bytes: Vec<u8>,
    writes: Vec<Write>,
    /// Ranges of index entries to delete, after the writes.
    pub(crate) cleared: Vec<std::ops::Range<Vec<u8>>>,
}

/// Where one write's key and value are in the batch's bytes.
struct Write {
    part: Part,
    key: std::ops::Range<usize>,
    /// The value starts where the key ends. A delete has none.
    value_end: Option<usize>,
}

impl Batch {
    /// Adds a row whose key and value are each given as slices to join.
    pub(crate) fn put(&mut self, part: Part, key: &[&[u8]], value: &[&[u8]]) {
        let key = self.append(key);
        let value = self.append(value);
        self.writes.push(Write { part, key, value_end: Some(value.end) });
    }

    pub(crate) fn delete(&mut self, part: Part, key: &[&[u8]]) {
        let key = self.append(key);
        self.writes.push(Write { part, key, value_end: None });
    }

    fn append(&mut self, slices: &[&[u8]]) -> std::ops::Range<usize> {
        let start = self.bytes.len();
        for slice in slices {
            self.bytes.extend_from_slice(slice);
        }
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
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Part, &[u8], Option<&[u8]>)> {
        self.writes.iter().map(|write| {
            let key = &self.bytes[write.key.clone()];
            let value = write.value_end.map(|end| &self.bytes[write.key.end..end]);
            (write.part, key, value)
        })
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

/// Makes a temporary folder next to `path`, so that its files can be renamed or linked to `path`.
/// Missing parent folders are created.
pub(crate) fn folder_beside(path: &Path) -> Result<tempfile::TempDir> {
    let path = std::path::absolute(path).map_err(unavailable)?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder).map_err(unavailable)?;
    tempfile::tempdir_in(folder).map_err(unavailable)
}

/// Syncs the folder that holds `path`, so that creating or renaming `path` survives a power cut.
pub(crate) fn sync_folder_of(path: &Path) -> io::Result<()> {
    match std::path::absolute(path)?.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}
