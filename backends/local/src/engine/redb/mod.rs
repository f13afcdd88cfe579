//! redb, in a file or in memory. Both parts share one table.

mod backlog;
mod snapshot;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use kinstore_core::{Error, ErrorKind, Result};
use parking_lot::{Mutex, RwLock};
use redb::backends::InMemoryBackend;
use redb::{Builder, CompactionMode, Database, DatabaseError, WriteTransaction};

use self::backlog::Backlog;
use self::snapshot::snapshot;
use super::{
    Batch, Costs, Engine, Part, Range, Snapshot, corrupt, folder_beside, locked, sync_folder_of,
    unavailable,
};
use crate::{LocalOptions, rows};

/// How much of a backup is held in memory between its commits.
const COPY_BYTES: usize = 16 << 20;
/// A store in memory is its own cache, and needs another only for the pages of a commit.
const MEMORY_CACHE_BYTES: usize = 16 << 20;

pub(crate) struct Redb {
    /// Only a compaction takes the lock exclusively.
    database: RwLock<Database>,
    /// The lock is held through a commit, so that a snapshot gets the backlog of its moment.
    writer: Mutex<Writer>,
    cache_bytes: usize,
}

struct Writer {
    backlog: Backlog,
    /// After a failed commit the file's log may hold more than the backlog, and must be kept.
    has_failed: bool,
}

impl Redb {
    fn new(database: Database, page_cache_bytes: usize, backlog_bytes: usize) -> Self {
        let writer = Writer { backlog: Backlog::new(backlog_bytes), has_failed: false };
        Self {
            database: database.into(),
            writer: writer.into(),
            cache_bytes: page_cache_bytes + backlog_bytes,
        }
    }

    pub(crate) fn in_memory(options: &LocalOptions) -> Result<Self> {
        let cache_bytes = MEMORY_CACHE_BYTES.min(options.cache_bytes / 2);
        let mut builder = Builder::new();
        builder.set_cache_size(cache_bytes);
        let database = builder.create_with_backend(InMemoryBackend::new()).map_err(failure)?;
        Ok(Self::new(database, cache_bytes, 0))
    }

    pub(crate) fn open(path: &Path, options: &LocalOptions) -> Result<Self> {
        if path.is_dir() {
            return Err(rows::foreign());
        }
        let is_new = path.metadata().map_or(true, |file| file.len() == 0);
        if is_new {
            options.require_create()?;
            create(path)?;
        } else {
            // Opening to write changes the file, so check its format read-only first. A file that
            // was not closed cannot be read until redb has recovered it.
            guarded(|| match Builder::new().open_read_only(path) {
                Ok(database) => {
                    rows::check_format(&snapshot(&database, Default::default())?).map(drop)
                }
                Err(DatabaseError::RepairAborted) => Ok(()),
                Err(error) => Err(failure(error)),
            })?;
        }
        let page_cache_bytes = options.cache_bytes / 4;
        let mut builder = Builder::new();
        builder.set_cache_size(page_cache_bytes);
        // redb does not check pages as it reads them, and a damaged page can hide rows.
        builder.set_check_integrity_on_open(options.check_file);
        let database = guarded(|| builder.create(path).map_err(failure));
        let database = database.map_err(|error| name_damaged_row(path, error))?;
        let is_logged = guarded(|| {
            let snapshot = snapshot(&database, Default::default())?;
            rows::check_format(&snapshot)?;
            Ok(snapshot.is_logged)
        })?;
        let engine = Self::new(database, page_cache_bytes, options.cache_bytes / 8);
        if is_logged {
            engine.write(|_, transaction| backlog::replay_log(transaction))?;
        }
        Ok(engine)
    }

    /// Commits a transaction, and only then keeps what it did to the backlog.
    fn write(
        &self,
        work: impl FnOnce(&mut Backlog, &WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<()> {
        let database = self.database.read();
        let mut writer = self.writer.lock();
        if std::mem::replace(&mut writer.has_failed, true) {
            return Err(unavailable("an earlier commit failed"));
        }
        let mut backlog = writer.backlog.clone();
        let commit = || -> Result<(), redb::Error> {
            let transaction = database.begin_write()?;
            work(&mut backlog, &transaction)?;
            Ok(transaction.commit()?)
        };
        guarded(|| commit().map_err(failure))?;
        *writer = Writer { backlog, has_failed: false };
        Ok(())
    }
}

/// Creates the file in a temporary folder and then links it into place. Otherwise a crash could
/// leave half a file, which would be refused as another program's.
fn create(path: &Path) -> Result<()> {
    let beside = folder_beside(path)?;
    let made = beside.path().join("store");
    let database = Builder::new().create(&made).map_err(failure)?;
    database.close().map_err(failure)?;
    // If the link fails, another process was first, or an empty file is there. redb copes with
    // both.
    std::fs::hard_link(made, path).ok();
    sync_folder_of(path).map_err(unavailable)
}

/// Turns an error about the whole file into one about an entity, if a row fails its checksum.
fn name_damaged_row(path: &Path, error: Error) -> Error {
    if error.kind() != ErrorKind::Corrupt {
        return error;
    }
    match guarded(|| check_every_row(path)) {
        Err(row_error) if row_error.key().is_some() => row_error,
        _ => error,
    }
}

fn check_every_row(path: &Path) -> Result<()> {
    let database = Builder::new().open_read_only(path).map_err(failure)?;
    let snapshot = snapshot(&database, Default::default())?;
    snapshot.scan(Range::whole(Part::Entities), &mut |key, value| {
        rows::split_checked(key, value)?;
        Ok(true)
    })
}

impl Engine for Redb {
    fn costs(&self) -> Costs {
        // Entities are not copied into indexes: a get is cheap, and every extra page slows a
        // commit.
        Costs { cache_bytes: self.cache_bytes, carried_bytes: 0, compacts_alone: true }
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        let database = self.database.read();
        let writer = self.writer.lock();
        let snapshot = guarded(|| snapshot(&*database, writer.backlog.entries().clone()))?;
        Ok(Box::new(snapshot))
    }

    fn commit(&self, batch: &Batch) -> Result<()> {
        self.write(|backlog, transaction| backlog.commit(transaction, batch))
    }

    fn tidy(&self) -> Result<bool> {
        if !self.writer.lock().backlog.is_in_use() {
            return Ok(false);
        }
        self.write(Backlog::work_off)?;
        Ok(true)
    }

    fn compact(&self) -> Result<()> {
        self.write(Backlog::finish)?;
        guarded(|| self.database.write().compact(CompactionMode::Maximum).map_err(failure))?;
        Ok(())
    }

    fn shut_down(&self) {
        // A failure is harmless: the log has the whole backlog, and the next open replays it.
        if self.writer.lock().backlog.is_in_use() {
            self.write(Backlog::finish).ok();
        }
    }

    fn copy_to(&self, path: &Path) -> Result<()> {
        let database = Builder::new().set_cache_size(COPY_BYTES).create(path).map_err(failure)?;
        let copy = Self::new(database, COPY_BYTES, 0);
        let mut batch = Batch::default();
        // A scan of the entries meets every row of the table, and the backlog too.
        self.snapshot()?.scan(Range::whole(Part::Entries), &mut |key, value| {
            rows::split_checked(key, value)?;
            batch.put(Part::Entities, &[key], &[value]);
            if batch.size() > COPY_BYTES {
                copy.commit(&std::mem::take(&mut batch))?;
            }
            Ok(true)
        })?;
        copy.commit(&batch)?;
        copy.database.into_inner().close().map_err(failure)
    }
}

/// Turns a panic into an error. redb may panic on a page that was damaged after `open` checked it.
fn guarded<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation))
        .unwrap_or_else(|_| Err(corrupt("redb could not read a page")))
}

fn failure(error: impl Into<redb::Error>) -> Error {
    match error.into() {
        redb::Error::DatabaseAlreadyOpen | redb::Error::LockProtocolMismatch => locked(),
        redb::Error::UpgradeRequired(_) => rows::foreign(),
        // This is how redb says that the file is not a redb file.
        redb::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            rows::foreign()
        }
        error @ redb::Error::Corrupted(_) => corrupt(error),
        error => unavailable(error),
    }
}
