//! Flushes the drive's own cache, on systems where RocksDB's syncs do not.
//!
//! On macOS, `fsync` only hands data to the drive, which may lose it in a power cut. `F_FULLFSYNC`
//! on any file stores everything that was synced to that drive before it. The `rocksdb` crate
//! builds RocksDB without that call (<https://github.com/rust-rocksdb/rust-rocksdb/issues/1105>),
//! but Rust's `sync_all` makes it.
//!
//! RocksDB also deletes a log or a table as soon as it has synced the files that replace it. So its
//! deletions are turned off, and let through only just after the drive has been flushed.

use std::fs::File;

use kinstore_core::Result;
use rocksdb::{ColumnFamily, DB, properties};

use super::failure;
use crate::engine::unavailable;

/// Whether this system needs it.
pub(super) const NEEDS_FLUSHING: bool = cfg!(target_vendor = "apple");

pub(super) struct DriveCache {
    /// Any file on the store's drive.
    file: File,
}

impl DriveCache {
    /// Flushes what opening wrote, and holds back the database's deletions from now on.
    pub(super) fn new(db: &DB, file: File) -> Result<Self> {
        db.disable_file_deletions().map_err(failure)?;
        file.sync_all().map_err(unavailable)?;
        Ok(Self { file })
    }

    /// Makes all that RocksDB has synced durable, and then deletes the files it no longer needs.
    pub(super) fn flush(&self, db: &DB, families: [&ColumnFamily; 2]) -> Result<()> {
        let before = versions(db, families)?;
        self.file.sync_all().map_err(unavailable)?;
        // A table that was finished meanwhile may still be in the cache. The next flush covers it.
        if versions(db, families)? == before {
            db.enable_file_deletions().map_err(failure)?;
            db.disable_file_deletions().map_err(failure)?;
        }
        Ok(())
    }
}

/// Numbers that change whenever a family's set of files does.
fn versions(db: &DB, families: [&ColumnFamily; 2]) -> Result<Vec<Option<u64>>> {
    let version =
        |family| db.property_int_value_cf(family, properties::CURRENT_SUPER_VERSION_NUMBER);
    families.into_iter().map(version).collect::<Result<_, _>>().map_err(failure)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::RocksDb;
    use crate::LocalOptions;
    use crate::engine::{Batch, Engine, Part};

    fn open(folder: &Path) -> RocksDb {
        RocksDb::open_with(folder, &LocalOptions::default(), true).unwrap()
    }

    fn batch() -> Batch {
        let mut batch = Batch::default();
        batch.put(Part::Entities, &[b"key"], &[b"value"]);
        batch
    }

    fn count_logs(folder: &Path) -> usize {
        let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "log")).count()
    }

    #[test]
    fn a_replaced_log_is_kept_until_the_drive_is_flushed() {
        let folder = tempfile::tempdir().unwrap();
        let engine = open(folder.path());
        engine.commit(&batch()).unwrap();
        for _ in 0..2 {
            engine.0.db.flush().unwrap();
            assert_eq!(count_logs(folder.path()), 2);
            engine.commit(&batch()).unwrap();
            assert_eq!(count_logs(folder.path()), 1);
        }
        // Closing replaces the log too.
        engine.shut_down();
        assert_eq!(count_logs(folder.path()), 1);
    }

    /// Linux cannot sync `/dev/null`.
    #[cfg(target_os = "linux")]
    #[test]
    fn a_commit_fails_and_nothing_is_deleted_if_the_drive_cannot_be_flushed() {
        let folder = tempfile::tempdir().unwrap();
        let mut engine = open(folder.path());
        let open_folder = std::sync::Arc::get_mut(&mut engine.0).unwrap();
        open_folder.drive_cache.as_mut().unwrap().file = std::fs::File::open("/dev/null").unwrap();
        let error = engine.commit(&batch()).unwrap_err();
        assert_eq!(error.kind(), kinstore_core::ErrorKind::Unavailable);
        engine.shut_down();
        assert_eq!(count_logs(folder.path()), 2);
    }
}
