//! The work, with kinstore-azure-tables and its typed rows.

use anyhow::{Context, Result};
use kinstore_azure_tables::{
    ClientBuilder, Credential, TableRow, TypedTable, jiff::Timestamp, uuid::Uuid,
};

use crate::{ACCOUNT, Contender, KEY, TABLE};

#[derive(TableRow)]
struct Customer {
    #[row(partition_key)]
    region: String,
    #[row(row_key)]
    id: String,
    name: String,
    email: String,
    age: i32,
    active: bool,
    discount: f64,
    points: i64,
    since: Timestamp,
    code: Uuid,
}

struct Ours(TypedTable<Customer>);

pub(crate) fn connect(endpoint: &str) -> Result<impl Contender + use<>> {
    let client = ClientBuilder::new(endpoint, Credential::key(ACCOUNT, KEY)?)?.build()?;
    Ok(Ours(client.table(TABLE)?.typed()))
}

impl Contender for Ours {
    async fn get(&self) -> Result<i64> {
        Ok(self.0.get("europe", "00000001").await?.context("no row")?.points)
    }

    async fn insert(&self) -> Result<i64> {
        let customer = Customer {
            region: "europe".into(),
            id: "00000001".into(),
            name: "Customer 1".into(),
            email: "customer1@example.com".into(),
            age: 30,
            active: true,
            discount: 0.25,
            points: 1,
            since: Timestamp::UNIX_EPOCH,
            code: Uuid::max(),
        };
        self.0.insert(customer).await?;
        Ok(0)
    }

    async fn page(&self) -> Result<i64> {
        let page = self.0.partition("europe").page().await?;
        Ok(page.rows.iter().map(|customer| customer.points).sum())
    }
}
