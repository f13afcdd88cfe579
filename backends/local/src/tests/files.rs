//! How much of the disk and of the cache a store takes.

use std::path::Path;
use std::sync::Arc;

use futures_util::TryStreamExt;
use kinstore_core::{Datastore, Dynamic, ErrorKind, Manifest, Settings};

use super::{key, value, valued};
use crate::{LocalBackend, LocalOptions};

const SCHEMES: &[&str] = &[
    "redb",
    #[cfg(feature = "rocksdb")]
    "rocksdb",
];

async fn backend(scheme: &str, path: &Path, options: &LocalOptions) -> LocalBackend {
    match scheme {
        #[cfg(feature = "rocksdb")]
        "rocksdb" => LocalBackend::rocksdb(path, options).await.unwrap(),
        "redb" => LocalBackend::redb(path, options).await.unwrap(),
        _ => LocalBackend::memory(options).unwrap(),
    }
}

async fn open(scheme: &str, path: &Path) -> Datastore {
    let backend = Arc::new(backend(scheme, path, &LocalOptions::default()).await);
    Datastore::open(backend, Manifest::from_yaml(""), Settings::default()).await.unwrap()
}

/// The size of a file, or of each file in a folder.
fn sizes(path: &Path) -> Vec<u64> {
    match path.read_dir() {
        Ok(files) => files.map(|file| file.unwrap().metadata().unwrap().len()).collect(),
        Err(_) => vec![path.metadata().unwrap().len()],
    }
}

#[tokio::test]
async fn vacuum_gives_back_the_space_of_deleted_entities() {
    let mut random = fastrand::Rng::with_seed(1);
    let body = Vec::from_iter((0..10_000).map(|_| random.u8(..)));
    for scheme in SCHEMES {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let db = open(scheme, &path).await;
        let entity = |id| valued(id).set_unindexed("body", body.clone()).clone();
        db.put_many((1..=2_000).map(|id| (key(id), entity(id)))).await.unwrap();
        db.delete_many((1..=1_990).map(key)).await.unwrap();
        db.vacuum().await.unwrap();

        let size: u64 = sizes(&path).iter().sum();
        assert!(size < 1 << 20, "{scheme} has {size} bytes");
        db.put(&key(1), valued(1)).await.unwrap();
        assert_eq!(Dynamic::query("A").count(&db).await.unwrap(), 11);
        assert!(db.verify().await.unwrap().is_clean());
    }
}

#[tokio::test]
async fn a_stream_outlives_a_vacuum_of_redb_or_else_holds_it_off() {
    let folder = tempfile::tempdir().unwrap();
    let db = open("redb", &folder.path().join("store")).await;
    db.put_many((1..=3_000).map(|id| (key(id), valued(id)))).await.unwrap();
    let mut stream = Dynamic::query("A").stream(&db);
    stream.try_next().await.unwrap();
    db.vacuum().await.unwrap();

    db.delete(key(3_000)).await.unwrap();
    assert_eq!(db.vacuum().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(stream.try_collect::<Vec<_>>().await.unwrap().len(), 2_999);
    db.vacuum().await.unwrap();
    assert_eq!(value(&db, 1).await, Some(1.into()));
}

#[cfg(feature = "rocksdb")]
#[tokio::test]
async fn many_short_runs_leave_few_files() {
    let folder = tempfile::tempdir().unwrap();
    for id in 1..=60 {
        let db = open("rocksdb", folder.path()).await;
        db.put(&key(id), valued(id)).await.unwrap();
        db.close().await.unwrap();
        let files = sizes(folder.path()).len();
        assert!(files <= 40, "{files} files after {id} runs");
    }
    let db = open("rocksdb", folder.path()).await;
    assert_eq!(Dynamic::query("A").count(&db).await.unwrap(), 60);
}

#[tokio::test]
async fn the_caches_together_keep_to_the_size_that_is_asked_for() {
    for scheme in SCHEMES.iter().chain(&["memory"]) {
        for cache_bytes in [0, 1 << 20, 8 << 20, 256 << 20] {
            let folder = tempfile::tempdir().unwrap();
            let options = LocalOptions { cache_bytes, ..LocalOptions::default() };
            let backend = backend(scheme, &folder.path().join("store"), &options).await;
            let total = backend.costs.cache_bytes + backend.shared.caches.bytes;
            assert!(
                (cache_bytes / 10 * 9..=cache_bytes).contains(&total),
                "{scheme}: {total} of {cache_bytes}"
            );
        }
    }
}
