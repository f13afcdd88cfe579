//! Long keys, and the rows that are left to clean up.

use kinstore::database::{AnyQuery, Direction, Write};
use kinstore::{AnyKey, Dynamic};

use crate::*;

/// Keys that share more than a stored key holds lie in the order of their hashes.
#[tokio::test]
async fn keys_with_a_long_common_start_page_in_order() {
    let db = kinstore::open(Site::new().url(), Manifest::of_store()).await.unwrap();
    let parent = AnyKey::new("A", "a".repeat(1_500)).child("A", "b".repeat(1_500));
    let keys = Vec::from_iter((1..=40).map(|id| parent.child("B", id)));
    let jar = || {
        let mut jar = Dynamic::new();
        jar.set("weight", 1);
        jar
    };
    let puts = keys.iter().map(|key| Write::put(key.clone(), jar()));
    assert!(db.database().write(puts.collect()).await.iter().all(Result::is_ok));

    let all = AnyQuery::new("B");
    let orders = [Direction::Ascending, Direction::Descending]
        .map(|direction| all.clone().order("weight", direction));
    for query in orders.iter().chain([&all]) {
        let mut found = Vec::new();
        let mut cursor = None;
        loop {
            let page = db.database().page(query, 7, cursor.as_ref()).await.unwrap();
            found.extend(page.items.into_iter().map(|result| result.key));
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        assert!(found == keys);
        assert_eq!(db.database().count(query).await.unwrap(), 40);
    }
    let in_transaction = db.database().begin().await.unwrap();
    assert_eq!(in_transaction.fetch(&all.ancestor(&parent).limit(5)).await.unwrap().len(), 5);
    in_transaction.commit().await.unwrap();
    assert_clean(&db).await;
}

#[tokio::test]
async fn a_dropped_index_leaves_no_rows_and_vacuum_takes_what_a_crash_left() {
    let site = Site::new();
    let db = site.open().await;
    db.put_many((1..=10).map(|id| (note_key(id), note(id)))).await.unwrap();
    let count_entries = || site.sql("SELECT count(*) FROM kinstore WHERE key_length IS NOT NULL");
    assert_eq!(count_entries(), "20");
    site.sql("CREATE TABLE before AS SELECT * FROM kinstore");
    drop_indexes(&site.url()).await;
    assert_eq!(count_entries(), "10");

    // As if the process had died before it deleted the rows, and another a day ago.
    site.sql("INSERT INTO kinstore SELECT * FROM before ON CONFLICT DO NOTHING");
    site.sql("INSERT INTO receipts VALUES (1, now() - interval '25 hours'), (2, now() - interval '23 hours')");
    assert_eq!(db.vacuum().await.unwrap(), 11);
    assert_eq!(count_entries(), "10");
    assert_eq!(site.sql("SELECT stamp FROM receipts WHERE stamp < 3"), "2");
    assert_clean(&db).await;
}

#[tokio::test]
async fn receipts_do_not_pile_up() {
    let site = Site::new();
    let db = site.open().await;
    for id in 1..=300 {
        db.put(&note_key(id), note(id)).await.unwrap();
    }
    assert!(site.sql("SELECT count(*) FROM receipts").parse::<u32>().unwrap() <= 129);
}
