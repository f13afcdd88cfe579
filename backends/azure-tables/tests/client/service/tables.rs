//! Creating, listing and deleting tables.

use kinstore_azure_tables::{ErrorKind, IfMatch, Operation, Row};
use kinstore_azure_testkit::{Paging, fresh_table_name};

use super::{Rig, Scratch};
use crate::failure;

#[tokio::test]
async fn a_table_is_created_once_listed_and_deleted() {
    let scratch = Scratch::new().await;
    let client = &scratch.client;
    let name = fresh_table_name("kinstoretest");
    client.create_table_if_missing(&name).await.unwrap();
    client.create_table_if_missing(&name).await.unwrap();
    failure(client.create_table(&name).await, ErrorKind::AlreadyExists, &[&name]);
    assert!(client.list_tables().await.unwrap().contains(&name));
    client.delete_table(&name).await.unwrap();
    assert!(!client.list_tables().await.unwrap().contains(&name));
}

#[tokio::test]
async fn a_missing_table_is_not_a_missing_row() {
    let scratch = Scratch::new().await;
    assert_eq!(scratch.get("p", "r").await.unwrap(), None);
    failure(scratch.delete("p", "r", IfMatch::Any).await, ErrorKind::RowNotFound, &[]);

    let name = fresh_table_name("kinstoretest");
    let missing = scratch.client.table(&name).unwrap();
    let row = Row::new("p", "r");
    for result in [
        missing.get("p", "r").await.map(drop),
        missing.insert(&row).await.map(drop),
        missing.merge(&row, IfMatch::Any).await.map(drop),
        missing.delete("p", "r", IfMatch::Any).await,
        missing.batch(&[Operation::Upsert(row)]).await.map(drop),
        missing.partition("p").all().await.map(drop),
        scratch.client.delete_table(&name).await,
    ] {
        failure(result, ErrorKind::TableNotFound, &[&name]);
    }
}

#[tokio::test]
async fn a_table_that_is_being_deleted_does_not_count_as_existing() {
    let Rig { client, table, proxy: _proxy } = Rig::new().await;
    client.delete_table(table.name()).await.unwrap();
    failure(client.create_table_if_missing(table.name()).await, ErrorKind::TableBeingDeleted, &[]);
}

#[tokio::test]
async fn listing_follows_continuations() {
    let rig = Rig::new().await;
    let second = rig.client.create_table(&fresh_table_name("rig")).await.unwrap();
    rig.proxy.set_paging(Paging::WORST);
    let names = rig.client.list_tables().await.unwrap();
    for table in [&rig.table, &second] {
        assert_eq!(names.iter().filter(|name| *name == table.name()).count(), 1);
    }
    assert!(rig.requests() > names.len());
}
