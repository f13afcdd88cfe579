//! The life of one row: insert, list, fetch, update and delete.

use anyhow::Context;
use kinstore_azure_tables::{Client, ErrorKind, TableRow};
use uuid::Uuid;

#[derive(TableRow)]
struct Customer {
    #[row(partition_key)]
    partition: String,
    #[row(row_key)]
    id: Uuid,
    first_name: String,
    last_name: String,
    discount: f64,
}

pub(crate) async fn run(client: &Client) -> anyhow::Result<()> {
    let customers = client.create_table_if_missing("Customers").await?.typed::<Customer>();
    let customer = Customer {
        partition: "partition1".into(),
        id: Uuid::new_v4(),
        first_name: "Štěpán".into(),
        last_name: "C#".into(),
        discount: 0.2,
    };
    let mut inserted = customers.insert(customer).await?;

    for customer in customers.partition("partition1").all().await? {
        let Customer { first_name, last_name, discount, .. } = customer.into_inner();
        println!("Listed {first_name} {last_name}, discount {discount}");
    }

    let fetched = customers.get("partition1", &inserted.id.to_string()).await?;
    let mut fetched = fetched.context("someone else has deleted the customer")?;
    println!("Fetched {} by the keys", fetched.first_name);

    fetched.discount = 0.25;
    customers.update(&mut fetched).await?;
    println!("Updated the discount to {}", fetched.discount);

    // The first copy still has the ETag from before that update.
    inserted.discount = 0.9;
    match customers.update(&mut inserted).await {
        Err(error) if error.kind() == ErrorKind::Conflict => println!("A stale update was refused"),
        other => other?,
    }

    customers.delete(&fetched).await?;
    println!("Deleted {}", fetched.first_name);
    Ok(())
}
