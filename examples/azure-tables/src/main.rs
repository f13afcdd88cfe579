//! A tour of plain Azure tables: customers, a message log and a device's readings.
//!
//! It uses the account in `AZURE_STORAGE_CONNECTION_STRING`, which is
//! `UseDevelopmentStorage=true` for a local Azurite, and leaves three tables there.

mod customers;
mod messages;
mod readings;

use kinstore_azure_tables::Client;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::from_env()?;
    println!("Tables: {:?}", client.list_tables().await?);
    customers::run(&client).await?;
    messages::run(&client).await?;
    readings::run(&client).await
}
