use kinstore::ErrorKind;
use kinstore_tests::{append, audit, open};

use crate::Place;

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_of_a_busy_store_is_consistent() {
    let sources = Place::for_each_engine().map(|place| (place.url(), place.scheme, Some(place)));
    for (url, scheme, _place) in sources.chain([("memory:".to_owned(), "redb", None)]) {
        let (db, mut writers) = (open(&url).await.unwrap(), tokio::task::JoinSet::new());
        for writer in 2..=4 {
            let db = db.clone();
            writers.spawn(async move { while append(&db, writer).await.is_ok() {} });
        }
        for round in 1..=3 {
            let backup = Place::new(scheme);
            append(&db, 1).await.unwrap();
            db.backup(backup.path()).await.unwrap();
            assert_eq!(
                db.backup(backup.path()).await.unwrap_err().kind(),
                ErrorKind::AlreadyExists
            );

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
}
