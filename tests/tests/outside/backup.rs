//! Backups that are taken while the store is being written.

use kinstore::ErrorKind;
use kinstore_tests::{append, audit, open};

use crate::Place;

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_of_a_busy_store_is_consistent() {
    for place in Place::for_each_engine() {
        assert_backups_are_consistent(&place.url(), place.scheme).await;
    }
    assert_backups_are_consistent("memory:", "redb").await;
}

async fn assert_backups_are_consistent(url: &str, backup_scheme: &'static str) {
    let db = open(url).await.unwrap();
    let mut writers = tokio::task::JoinSet::new();
    for writer in 2..=4 {
        let db = db.clone();
        writers.spawn(async move { while append(&db, writer).await.is_ok() {} });
    }
    for round in 1..=3 {
        let backup = Place::new(backup_scheme);
        append(&db, 1).await.unwrap();
        db.backup(backup.path()).await.unwrap();
        let refused = db.backup(backup.path()).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::AlreadyExists);

        let copy = open(&backup.url()).await.unwrap();
        assert_eq!(audit(&copy, 1).await.unwrap(), Some(round));
        for writer in 2..=4 {
            assert!(audit(&copy, writer).await.unwrap().is_some(), "a commit is partial");
        }
        assert!(copy.verify().await.unwrap().is_clean());
    }
    db.close().await.unwrap();
    writers.join_all().await;
}
