//! Structs in a table that other programs share.

use kinstore_azure_tables::{ErrorKind, Row, TableRow};

use super::Scratch;
use crate::failure;

#[derive(TableRow, Clone, Debug, PartialEq)]
struct Customer {
    #[row(partition_key)]
    region: String,
    #[row(row_key)]
    id: u32,
    first_name: String,
    discount: Option<f64>,
}

fn customer(id: u32, discount: Option<f64>) -> Customer {
    Customer { region: "eu".into(), id, first_name: "Štěpán".into(), discount }
}

#[tokio::test]
async fn updates_keep_the_columns_that_the_struct_does_not_know() {
    let table = Scratch::new().await;
    let theirs = Row::new("eu", "1").with("Photo", vec![1, 2]).with("Points", 5_i64);
    table.insert(&theirs.clone().with("FirstName", "Ann").with("Discount", 1)).await.unwrap();

    let customers = table.typed::<Customer>();
    let mut stored = customers.get("eu", "1").await.unwrap().unwrap();
    stored.first_name = "Anna".into();
    customers.update(&mut stored).await.unwrap();
    stored.discount = None;
    customers.update(&mut stored).await.unwrap();
    assert_eq!(table.get("eu", "1").await.unwrap(), Some(theirs.clone().with("FirstName", "Anna")));

    customers.upsert_merge(&customer(1, None)).await.unwrap();
    assert_eq!(table.get("eu", "1").await.unwrap(), Some(theirs.with("FirstName", "Štěpán")));
}

#[tokio::test]
async fn a_stale_struct_neither_updates_nor_deletes() {
    let table = Scratch::new().await;
    let customers = table.typed::<Customer>();
    let mut stale = customers.insert(customer(1, None)).await.unwrap();
    table.upsert_merge(&Row::new("eu", "1").with("Theirs", true)).await.unwrap();
    failure(customers.update(&mut stale).await, ErrorKind::Conflict, &[]);
    failure(customers.delete(&stale).await, ErrorKind::Conflict, &[]);

    customers.delete(&customers.get("eu", "1").await.unwrap().unwrap()).await.unwrap();
    assert!(customers.get("eu", "1").await.unwrap().is_none());
}

#[tokio::test]
async fn typed_queries_feed_a_batch_of_updates() {
    let table = Scratch::new().await;
    let customers = table.typed::<Customer>();
    for (id, discount) in [(1, Some(0.1)), (2, Some(0.9)), (3, None)] {
        customers.insert(customer(id, discount)).await.unwrap();
    }
    let mut updates = Vec::new();
    let generous = customers.partition("eu").filter(Customer::DISCOUNT.gt(0.5));
    for mut stored in generous.all().await.unwrap() {
        stored.discount = Some(0.5);
        updates.push(stored.to_update().unwrap());
    }
    customers.untyped().batch(&updates).await.unwrap();
    let rest = customers.range("eu", "2"..).all().await.unwrap();
    let rest: Vec<_> = rest.into_iter().map(|stored| stored.into_inner()).collect();
    assert_eq!(rest, [customer(2, Some(0.5)), customer(3, None)]);

    table.insert(&Row::new("af", "4")).await.unwrap();
    failure(
        customers.scan().all().await,
        ErrorKind::Decode,
        &["FirstName", "\"af\"", table.name()],
    );
}
