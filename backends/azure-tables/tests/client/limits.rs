//! What the service would refuse is refused by name, before anything is sent.

use kinstore_azure_tables::{
    Client, ClientBuilder, Credential, ETag, ErrorKind, IfMatch, Operation, Result, Retry, Row,
    Table, column, jiff::civil::date,
};
use tokio::net::TcpSocket;

use crate::failure;

/// A client for a port of our own that nobody listens on, so whatever is sent is `Unavailable`.
fn offline() -> (Client, Table, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("http://{}/a", socket.local_addr().unwrap());
    let builder = ClientBuilder::new(&endpoint, Credential::key("a", "AAAA").unwrap()).unwrap();
    let client = builder.retry(Retry::never()).build().unwrap();
    let table = client.table("People").unwrap();
    (client, table, socket)
}

#[track_caller]
fn refused<T>(result: Result<T>, phrases: &[&str]) -> Option<usize> {
    failure(result, ErrorKind::InvalidInput, phrases).operation()
}

fn row() -> Row {
    Row::new("p", "r")
}

fn wide(key: usize, columns: usize, bytes: usize) -> Row {
    let row = Row::new("p", key.to_string());
    (0..columns).fold(row, |row, n| row.with(&format!("C{n}"), vec![0; bytes]))
}

#[tokio::test]
async fn a_write_that_never_connected_is_known_not_to_be_applied() {
    let (_, table, _socket) = offline();
    failure(table.insert(&row()).await, ErrorKind::Unavailable, &["could not connect"]);
}

#[tokio::test]
async fn a_year_before_1601_is_refused() {
    let (_, table, _socket) = offline();
    let born = row().with("Born", date(1600, 12, 31).at(23, 59, 59, 0));
    refused(table.insert(&born).await, &["\"Born\"", "1601", "People"]);
}

#[tokio::test]
async fn a_value_over_64_kib_is_refused() {
    let (_, table, _socket) = offline();
    for text in ["x".repeat(65_536), "x".repeat(32_769), "😀".repeat(16_385)] {
        refused(table.insert(&row().with("Notes", text)).await, &["\"Notes\"", "64 KiB"]);
    }
    refused(table.upsert(&row().with("Photo", vec![0; 65_537])).await, &["\"Photo\"", "65536"]);
}

#[tokio::test]
async fn a_key_with_a_forbidden_character_is_refused() {
    let (_, table, _socket) = offline();
    refused(table.insert(&Row::new("p", "C#")).await, &["RowKey contains '#'"]);
    for key in ["a/b", "a\\b", "a?", "a\n", "\u{7f}", "\u{9f}"] {
        refused(table.get(key, "r").await, &["PartitionKey contains"]);
        refused(table.partition(key).all().await, &["PartitionKey contains"]);
        refused(table.delete("p", key, IfMatch::Any).await, &["RowKey contains"]);
    }
    refused(table.get("p", &"😀".repeat(257)).await, &["RowKey is longer than 512"]);
}

#[tokio::test]
async fn bad_names_are_refused() {
    let (client, table, _socket) = offline();
    for name in ["a-b", "a b", "1a", "a.b", "", "a@odata.type", "Timestamp", &"a".repeat(256)] {
        refused(table.insert(&row().with(name, 1)).await, &["column name"]);
    }
    refused(table.scan().select(["a,b"]).all().await, &["column name \"a,b\""]);
    for name in ["ab", "1ab", "a-b", "TABLES", "a')", &"a".repeat(64)] {
        refused(client.table(name), &["table name"]);
        refused(client.delete_table(name).await, &["table name"]);
    }
}

#[tokio::test]
async fn a_row_that_is_too_wide_or_too_large_is_refused() {
    let (_, table, _socket) = offline();
    refused(table.insert(&wide(0, 253, 1)).await, &["253 columns"]);
    refused(table.insert(&wide(0, 16, 65_536)).await, &["bytes in the row", "1048576"]);
}

#[tokio::test]
async fn an_etag_cannot_be_a_wildcard_or_a_header() {
    let (_, table, _socket) = offline();
    for text in ["*", "", "a\r\nPrefer: b"] {
        let operation = Operation::Replace(row(), ETag::new(text).into());
        refused(table.replace(&row(), ETag::new(text)).await, &["not an ETag"]);
        refused(table.batch(&[operation]).await, &["not an ETag"]);
    }
}

#[tokio::test]
async fn a_bad_batch_names_its_operation() {
    let (_, table, _socket) = offline();
    let after_insert = |second| [Operation::Insert(row()), second];
    let apart = after_insert(Operation::Insert(Row::new("q", "s")));
    assert_eq!(refused(table.batch(&apart).await, &["one partition"]), Some(1));
    let twice = after_insert(Operation::Delete(row(), IfMatch::Any));
    assert_eq!(refused(table.batch(&twice).await, &["a row once"]), Some(1));

    let many: Vec<_> = (0..101).map(|key| Operation::Insert(wide(key, 0, 0))).collect();
    refused(table.batch(&many).await, &["101 operations"]);
    let heavy: Vec<_> = (0..4).map(|key| Operation::Insert(wide(key, 15, 64_000))).collect();
    assert_eq!(refused(table.batch(&heavy).await, &["bytes in the batch"]), Some(3));
    assert_eq!(table.batch(&[]).await.unwrap(), []);
}

#[tokio::test]
async fn a_bad_query_is_refused() {
    let (_, table, _socket) = offline();
    refused(table.scan().page_size(0).all().await, &["page size"]);
    refused(table.scan().page_size(1001).all().await, &["page size"]);
    refused(table.scan().select((0..254).map(|n| format!("C{n}"))).all().await, &["256 selected"]);
    let crowded =
        (0..13).fold(table.range("p", "a".."b"), |query, n| query.filter(column("A").ne(n)));
    refused(crowded.all().await, &["16 comparisons"]);
    refused(table.scan().filter(column("A").eq(vec![0; 40_000])).all().await, &["URL is too long"]);
}
