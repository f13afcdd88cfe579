//! kinstore from the outside.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod backup;
mod building;
mod compiling;
mod crashes;
mod damage;
#[cfg(target_os = "linux")]
mod faults;
mod opening;
mod renaming;
#[cfg(feature = "rocksdb")]
mod rocksdb_files;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// The place for one store on disk.
struct Place {
    scheme: &'static str,
    folder: TempDir,
}

impl Place {
    fn new(scheme: &'static str) -> Self {
        Self { scheme, folder: TempDir::new().unwrap() }
    }

    fn for_each_engine() -> impl Iterator<Item = Self> {
        let schemes = [
            "redb",
            #[cfg(feature = "rocksdb")]
            "rocksdb",
        ];
        schemes.into_iter().map(Self::new)
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    fn url(&self) -> String {
        format!("{}:{}", self.scheme, self.path().display())
    }

    /// Every file, with its bytes.
    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn read(path: &Path) -> Vec<(PathBuf, Vec<u8>)> {
            match path.read_dir() {
                Ok(entries) => entries.flat_map(|entry| read(&entry.unwrap().path())).collect(),
                Err(_) => vec![(path.to_owned(), std::fs::read(path).unwrap())],
            }
        }
        read(self.folder.path()).into_iter().collect()
    }

    /// Makes a closed store in which writer 1 has this many entries.
    async fn with_entries(self, count: i64) -> Self {
        let db = kinstore_tests::open(&self.url()).await.unwrap();
        for _ in 0..count {
            kinstore_tests::append(&db, 1).await.unwrap();
        }
        self
    }
}

/// The last entry that the `writer` program acknowledged for a writer.
fn acknowledged(output: &str, writer: i64) -> i64 {
    let prefix = format!("done {writer} ");
    output.lines().rev().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).unwrap_or(0)
}
