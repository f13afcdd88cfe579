//! The suite on the local backends, and the checks of the suite itself.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod executors;
mod formats;
mod planning;
mod sabotage;

use std::sync::Arc;

use async_trait::async_trait;
use kinstore::Result;
use kinstore_core::backend::Backend;
use kinstore_local::{LocalBackend, LocalOptions};
use kinstore_suite::Site;
use tempfile::TempDir;

enum Local {
    Memory(Arc<LocalBackend>),
    Redb(TempDir),
    #[cfg(feature = "rocksdb")]
    RocksDb(TempDir),
}

impl Local {
    fn memory() -> Self {
        Self::Memory(Arc::new(LocalBackend::memory(&LocalOptions::default()).unwrap()))
    }

    fn redb() -> Self {
        Self::Redb(TempDir::new().unwrap())
    }

    #[cfg(feature = "rocksdb")]
    fn rocksdb() -> Self {
        Self::RocksDb(TempDir::new().unwrap())
    }
}

#[async_trait]
impl Site for Local {
    async fn connect(&self) -> Result<Arc<dyn Backend>> {
        let options = &LocalOptions::default();
        Ok(match self {
            Self::Memory(backend) => backend.clone(),
            Self::Redb(folder) => {
                Arc::new(LocalBackend::redb(folder.path().join("a.redb"), options).await?)
            }
            #[cfg(feature = "rocksdb")]
            Self::RocksDb(folder) => Arc::new(LocalBackend::rocksdb(folder, options).await?),
        })
    }
}

mod memory {
    kinstore_suite::tests!(crate::Local::memory());
}

mod redb {
    kinstore_suite::tests!(crate::Local::redb());
}

#[cfg(feature = "rocksdb")]
mod rocksdb {
    kinstore_suite::tests!(crate::Local::rocksdb());
}
