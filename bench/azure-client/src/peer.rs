//! The same work, with azure_data_tables and serde.
//!
//! azure_data_tables leaves Edm types to its user, so the struct has the annotations and
//! conversions that it needs to store the same values.

use std::sync::Arc;

use anyhow::{Context, Result};
use azure_core::TransportOptions;
use azure_data_tables::{clients::TableServiceClientBuilder, prelude::*};
use azure_storage::{CloudLocation, StorageCredentials};
use futures_util::StreamExt;
use kinstore_azure_tables::{jiff::Timestamp, uuid::Uuid};
use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};

use crate::{ACCOUNT, Contender, KEY, TABLE};

#[serde_as]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Customer {
    partition_key: String,
    row_key: String,
    name: String,
    email: String,
    age: i32,
    active: bool,
    discount: f64,
    #[serde_as(as = "DisplayFromStr")]
    points: i64,
    #[serde_as(as = "DisplayFromStr")]
    since: Timestamp,
    #[serde_as(as = "DisplayFromStr")]
    code: Uuid,
    #[serde(rename = "odata.etag", skip_serializing)]
    _etag: String,
    #[serde_as(as = "DisplayFromStr")]
    #[serde(rename = "Timestamp", skip_serializing)]
    _timestamp: Timestamp,
    #[serde(rename = "Points@odata.type", skip_deserializing)]
    points_type: &'static str,
    #[serde(rename = "Since@odata.type", skip_deserializing)]
    since_type: &'static str,
    #[serde(rename = "Code@odata.type", skip_deserializing)]
    code_type: &'static str,
}

struct Peer(TableClient);

/// By default, this client opens a connection for each request.
pub(crate) fn connect(endpoint: &str) -> impl Contender + use<> {
    Peer(builder(endpoint).build().table_client(TABLE))
}

/// With an HTTP client that keeps its connections.
pub(crate) fn connect_pooled(endpoint: &str) -> impl Contender + use<> {
    let transport = TransportOptions::new(Arc::new(reqwest::Client::new()));
    Peer(builder(endpoint).transport(transport).build().table_client(TABLE))
}

fn builder(endpoint: &str) -> TableServiceClientBuilder {
    let location = CloudLocation::Custom { account: ACCOUNT.into(), uri: endpoint.into() };
    TableServiceClientBuilder::with_location(location, StorageCredentials::access_key(ACCOUNT, KEY))
}

impl Contender for Peer {
    async fn get(&self) -> Result<i64> {
        let row = self.0.partition_key_client("europe").entity_client("00000001");
        Ok(row.get::<Customer>().await?.entity.points)
    }

    async fn insert(&self) -> Result<i64> {
        let customer = Customer {
            partition_key: "europe".into(),
            row_key: "00000001".into(),
            name: "Customer 1".into(),
            email: "customer1@example.com".into(),
            age: 30,
            active: true,
            discount: 0.25,
            points: 1,
            since: Timestamp::UNIX_EPOCH,
            code: Uuid::max(),
            _etag: String::new(),
            _timestamp: Timestamp::UNIX_EPOCH,
            points_type: "Edm.Int64",
            since_type: "Edm.DateTime",
            code_type: "Edm.Guid",
        };
        self.0.insert::<_, ()>(&customer)?.return_entity(false).await?;
        Ok(0)
    }

    async fn page(&self) -> Result<i64> {
        let mut pages = self.0.query().filter("PartitionKey eq 'europe'").into_stream::<Customer>();
        let page = pages.next().await.context("no page")??;
        Ok(page.entities.iter().map(|customer| customer.points).sum())
    }
}
