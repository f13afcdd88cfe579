//! The file that claims a folder as a store, and holds its lock and its format version.
//!
//! RocksDB writes to a folder before it finds it locked, and opens any program's database. Checking
//! the marker first leaves a folder that is refused untouched.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::Path;

use kinstore_core::Result;

use crate::engine::{locked, sync_folder_of, unavailable};
use crate::rows;

pub(super) const MARKER: &str = "KINSTORE";
/// The version of the folder's layout. The version of the contents is a row of the database.
const FOLDER_FORMAT: u32 = 1;

/// A marker that is locked until it is dropped.
pub(super) struct Marker {
    pub(super) file: File,
}

impl Marker {
    /// Locks the folder's marker, and creates it empty if there is none.
    pub(super) fn lock(folder: &Path) -> Result<Self> {
        let mut options = File::options();
        options.read(true).append(true).create(true);
        let file = options.open(folder.join(MARKER)).map_err(unavailable)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { file }),
            Err(TryLockError::WouldBlock) => Err(locked()),
            Err(TryLockError::Error(error)) => Err(unavailable(error)),
        }
    }

    /// Refuses a later format. Returns whether there is a format at all: the marker stays empty
    /// until the database has been created.
    pub(super) fn check_format(&self) -> Result<bool> {
        let mut format = Vec::new();
        (&self.file).take(64).read_to_end(&mut format).map_err(unavailable)?;
        if format.is_empty() {
            return Ok(false);
        }
        rows::check_version(&format)?;
        Ok(true)
    }

    /// Records that the folder's database has been created.
    pub(super) fn write_format(&self, folder: &Path) -> Result<()> {
        (&self.file).write_all(rows::format_line(FOLDER_FORMAT).as_bytes()).map_err(unavailable)?;
        self.file.sync_all().map_err(unavailable)?;
        sync_folder_of(&folder.join(MARKER)).map_err(unavailable)
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // Closing is not enough. A child process that another thread is starting has a copy of the
        // file's descriptor for a moment, and that would keep the lock.
        self.file.unlock().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_the_descriptor_does_not_keep_the_lock() {
        let folder = tempfile::tempdir().unwrap();
        let marker = Marker::lock(folder.path()).unwrap();
        let _copy = marker.file.try_clone().unwrap();
        assert!(Marker::lock(folder.path()).is_err());
        drop(marker);
        assert!(Marker::lock(folder.path()).is_ok());
    }
}
