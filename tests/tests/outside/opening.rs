//! What `open` accepts, and what it refuses without touching.

use futures_util::TryStreamExt;
use kinstore::{ErrorKind, Manifest, Model, Options};
use kinstore_tests::{Tally, append, audit, open};
use redb::TableDefinition;

use crate::Place;

async fn assert_refused_untouched(place: &Place, kind: ErrorKind, words: &str) {
    let before = place.files();
    let error = open(&place.url()).await.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    assert!(place.files() == before, "{error}: the files changed");
}

fn write_redb(place: &Place, table: &str, key: &[u8], value: &[u8]) {
    let database = redb::Database::create(place.path()).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(TableDefinition::<&[u8], &[u8]>::new(table))
        .unwrap()
        .insert(key, value)
        .unwrap();
    transaction.commit().unwrap();
}

#[tokio::test]
async fn a_store_in_use_is_refused_until_it_is_closed() {
    for place in Place::for_each_engine() {
        let db = open(&place.url()).await.unwrap();
        assert_refused_untouched(&place, ErrorKind::Unavailable, "open already").await;
        append(&db, 1).await.unwrap();
        db.clone().close().await.unwrap();
        assert_eq!(append(&db, 1).await.unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(audit(&open(&place.url()).await.unwrap(), 1).await.unwrap(), Some(1));
    }
}

#[tokio::test]
async fn a_closed_store_opens_again_whatever_still_reads_it() -> kinstore::Result<()> {
    for place in Place::for_each_engine() {
        let db = open(&place.url()).await?;
        db.insert_many((0..5_000).map(|last| Tally { last })).await?;
        let mut old_stream = Tally::query().stream(&db);
        let mut export = db.export();
        old_stream.try_next().await?;
        export.try_next().await?;
        append(&db, 1).await?;
        let mut new_stream = Tally::query().stream(&db);
        new_stream.try_next().await?;

        let tx = db.database().begin().await?;
        tx.get(Tally::key(1).as_any()).await?;
        tokio::try_join!(db.clone().close(), db.clone().close())?;
        let reopened = open(&place.url()).await?;
        assert_eq!(audit(&reopened, 1).await?, Some(1));
        assert_eq!(tx.commit().await.err().map(|error| error.kind()), Some(ErrorKind::Closed));
        for stream in [old_stream, new_stream] {
            let rest = stream.try_collect::<Vec<_>>().await;
            assert_eq!(rest.err().map(|error| error.kind()), Some(ErrorKind::Closed));
        }
    }
    Ok(())
}

#[tokio::test]
async fn something_else_is_refused() {
    for place in Place::for_each_engine() {
        for text in ["short", &"a longer letter\n".repeat(1_000)] {
            std::fs::write(place.path(), text).unwrap();
            assert_refused_untouched(&place, ErrorKind::Incompatible, "something other").await;
        }
        std::fs::remove_file(place.path()).unwrap();
        std::fs::create_dir(place.path()).unwrap();
        std::fs::write(place.path().join("CURRENT"), "MANIFEST-000005\n").unwrap();
        assert_refused_untouched(&place, ErrorKind::Incompatible, "something other").await;
    }
    for table in ["theirs", "kinstore"] {
        let place = Place::new("redb");
        write_redb(&place, table, b"key", b"value");
        assert_refused_untouched(&place, ErrorKind::Incompatible, "something other").await;
    }
}

#[tokio::test]
async fn a_later_format_is_refused() {
    for place in Place::for_each_engine() {
        let place = place.with_entries(1).await;
        match place.scheme {
            "redb" => write_redb(&place, "kinstore", b"\0format", b"kinstore format 3\n"),
            _ => std::fs::write(place.path().join("KINSTORE"), "kinstore format 3\n").unwrap(),
        }
        assert_refused_untouched(&place, ErrorKind::Incompatible, "format 3").await;
    }
}

#[tokio::test]
async fn a_store_is_created_only_if_that_is_wanted() {
    for place in Place::for_each_engine() {
        let error =
            Options::new().create(false).open(place.url(), Manifest::of_store()).await.unwrap_err();
        assert_eq!((error.kind(), place.path().exists()), (ErrorKind::NotFound, false));
        let deep = format!("{}/in/new folders", place.url());
        assert_eq!(append(&open(&deep).await.unwrap(), 1).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_bad_url_is_explained_and_not_repeated() {
    for url in
        ["", "data.redb", "redb:", "redb://data", "memory:x", "AccountName=a;AccountKey=secret:"]
    {
        let error = open(url).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains("redb:"),
            "{url}: {error}"
        );
        assert!(!format!("{error:?}").contains("secret"));
    }
}
