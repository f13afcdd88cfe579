//! One row at a time.

use kinstore_azure_tables::{ErrorKind, IfMatch, Operation, Row, Value, column, limits};
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

use super::{AWKWARD_KEYS, Scratch};
use crate::{failure, strategies};

fn row() -> Row {
    Row::new("p", "r")
}

#[tokio::test]
async fn a_write_applies_only_to_the_version_that_it_names() {
    let table = Scratch::new().await;
    let first = table.insert(&row().with("A", 1)).await.unwrap();
    failure(
        table.insert(&row()).await,
        ErrorKind::AlreadyExists,
        &["inserting row (\"p\", \"r\")"],
    );

    let second = table.merge(&row().with("B", 2), &first).await.unwrap();
    let read = table.get("p", "r").await.unwrap().unwrap();
    assert_eq!((&read, read.etag()), (&row().with("A", 1).with("B", 2), Some(&second)));
    assert!(read.timestamp().is_some());

    failure(table.replace(&row(), &first).await, ErrorKind::Conflict, &["412"]);
    failure(table.merge(&row(), &first).await, ErrorKind::Conflict, &[]);
    failure(table.delete("p", "r", &first).await, ErrorKind::Conflict, &[]);

    let third = table.replace(&row().with("C", 3), second).await.unwrap();
    assert_eq!(table.get("p", "r").await.unwrap(), Some(row().with("C", 3)));
    table.delete("p", "r", &third).await.unwrap();
    failure(table.replace(&row(), third).await, ErrorKind::RowNotFound, &[]);
    failure(table.merge(&row(), IfMatch::Any).await, ErrorKind::RowNotFound, &[]);
}

#[tokio::test]
async fn upserts_insert_and_then_merge_or_replace() {
    let table = Scratch::new().await;
    table.upsert_merge(&row().with("A", 1)).await.unwrap();
    table.upsert_merge(&row().with("B", 2)).await.unwrap();
    assert_eq!(table.get("p", "r").await.unwrap(), Some(row().with("A", 1).with("B", 2)));
    table.upsert(&row().with("C", 3)).await.unwrap();
    assert_eq!(table.get("p", "r").await.unwrap(), Some(row().with("C", 3)));
}

#[tokio::test]
async fn a_double_of_one_comes_back_a_double() {
    let table = Scratch::new().await;
    table.insert(&row().with("Rate", 1.0)).await.unwrap();
    assert_eq!(table.get("p", "r").await.unwrap().unwrap().get("Rate"), Some(&Value::Double(1.0)));
    assert_eq!(table.partition("p").all().await.unwrap()[0].get("Rate"), Some(&Value::Double(1.0)));
}

#[tokio::test]
async fn awkward_keys_work_in_get_filter_and_delete() {
    let table = Scratch::new().await;
    for key in AWKWARD_KEYS {
        table.insert(&Row::new(key, key)).await.unwrap();
    }
    for key in AWKWARD_KEYS {
        assert_eq!(table.get(key, key).await.unwrap(), Some(Row::new(key, key)));
        let found = table.scan().filter(column("RowKey").eq(key)).all().await.unwrap();
        assert_eq!(found, [Row::new(key, key)]);
        assert_eq!(table.partition(key).all().await.unwrap(), found);
        table.delete(key, key, found[0].etag().unwrap()).await.unwrap();
        assert_eq!(table.get(key, key).await.unwrap(), None);
    }
}

#[tokio::test]
async fn random_rows_of_different_shapes_come_back_the_same() {
    let table = Scratch::new().await;
    let mut runner = TestRunner::new(strategies::seeded(1));
    for round in 0..60 {
        let row = strategies::row().new_tree(&mut runner).unwrap().current();
        if round % 2 == 0 {
            table.upsert(&row).await.unwrap();
        } else {
            table.batch(&[Operation::Insert(row.clone())]).await.unwrap();
        }
        let key = row.row_key();
        assert_eq!(table.range("p", key..=key).all().await.unwrap(), std::slice::from_ref(&row));
        table.delete("p", key, IfMatch::Any).await.unwrap();
    }
}

#[tokio::test]
async fn rows_at_the_limits_are_accepted() {
    let table = Scratch::new().await;
    let with = |row: Row, count, value: Value| {
        (0..count).fold(row, |row, n| row.with(&format!("C{n}"), value.clone()))
    };
    for row in [
        with(Row::new("p", "wide"), limits::MAX_COLUMNS, 1.into()),
        with(Row::new("p", "large"), 16, vec![7; 64_000].into()),
        Row::new("p", "k".repeat(limits::MAX_KEY_UNITS))
            .with(&"N".repeat(255), "日".repeat(32_000)),
    ] {
        table.insert(&row).await.unwrap();
        assert!(table.get("p", row.row_key()).await.unwrap() == Some(row));
    }
}
