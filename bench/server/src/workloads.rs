//! What the client asks. Each entity has about 250 bytes, and two indexed properties.

use anyhow::{Result, ensure};
use googleapis_tonic_google_datastore_v1::google::datastore::v1::{
    self as api, commit_request, filter, key, mutation, property_filter, run_query_request,
    value::ValueType,
};

use crate::client::Client;

const PROJECT: &str = "bench";
const KIND: &str = "Item";
const SCORES: i64 = 1_000_000;
const PAGE: usize = 20;

#[derive(Clone, Copy)]
pub enum Workload {
    /// Looks up one random key.
    Lookup,
    /// Replaces one random entity.
    Commit,
    /// A page of entities by score, from a random one up.
    SortedQuery,
}

/// A query's reply with its results left as bytes, since decoding them would take more time than
/// serving them.
#[derive(prost::Message)]
struct QueryReply {
    #[prost(message, required, tag = "1")]
    batch: Batch,
}

#[derive(prost::Message)]
struct Batch {
    #[prost(bytes = "vec", repeated, tag = "2")]
    results: Vec<Vec<u8>>,
}

impl Workload {
    pub async fn call(self, client: &Client, entities: i64) -> Result<()> {
        let id = fastrand::i64(1..=entities);
        match self {
            Self::Lookup => ensure!(look_up(client, id).await?, "entity {id} is missing"),
            Self::Commit => put(client, [id]).await?,
            Self::SortedQuery => query(client).await?,
        }
        Ok(())
    }
}

pub async fn load(client: &Client, entities: i64) -> Result<()> {
    for first in (1..=entities).step_by(500) {
        put(client, (first..=entities).take(500)).await?;
    }
    Ok(())
}

/// Whether the entity is there.
pub async fn look_up(client: &Client, id: i64) -> Result<bool> {
    let request = api::LookupRequest {
        project_id: PROJECT.into(),
        keys: vec![key_of(id)],
        ..Default::default()
    };
    let reply: api::LookupResponse = client.call("Lookup", request).await?;
    Ok(reply.found.len() == 1)
}

async fn put(client: &Client, ids: impl IntoIterator<Item = i64>) -> Result<()> {
    let upsert = |id| api::Mutation {
        operation: Some(mutation::Operation::Upsert(entity(id))),
        ..Default::default()
    };
    let request = api::CommitRequest {
        project_id: PROJECT.into(),
        mode: commit_request::Mode::NonTransactional.into(),
        mutations: ids.into_iter().map(upsert).collect(),
        ..Default::default()
    };
    client.call::<api::CommitResponse>("Commit", request).await.map(drop)
}

async fn query(client: &Client) -> Result<()> {
    let score = || Some(api::PropertyReference { name: "score".into() });
    let least = api::PropertyFilter {
        property: score(),
        op: property_filter::Operator::GreaterThanOrEqual.into(),
        value: Some(value(ValueType::IntegerValue(fastrand::i64(0..SCORES * 9 / 10)))),
    };
    let query = api::Query {
        kind: vec![api::KindExpression { name: KIND.into() }],
        filter: Some(api::Filter { filter_type: Some(filter::FilterType::PropertyFilter(least)) }),
        order: vec![api::PropertyOrder {
            property: score(),
            direction: api::property_order::Direction::Ascending.into(),
        }],
        limit: Some(PAGE.try_into()?),
        ..Default::default()
    };
    let request = api::RunQueryRequest {
        project_id: PROJECT.into(),
        query_type: Some(run_query_request::QueryType::Query(query)),
        ..Default::default()
    };
    let reply: QueryReply = client.call("RunQuery", request).await?;
    ensure!(reply.batch.results.len() == PAGE, "a page has {} results", reply.batch.results.len());
    Ok(())
}

fn key_of(id: i64) -> api::Key {
    api::Key {
        partition_id: Some(api::PartitionId { project_id: PROJECT.into(), ..Default::default() }),
        path: vec![key::PathElement {
            kind: KIND.into(),
            id_type: Some(key::path_element::IdType::Id(id)),
        }],
    }
}

fn entity(id: i64) -> api::Entity {
    let text = value(ValueType::StringValue(
        std::iter::repeat_with(fastrand::alphabetic).take(200).collect(),
    ));
    let properties = [
        ("score", value(ValueType::IntegerValue(fastrand::i64(0..SCORES)))),
        ("owner", value(ValueType::StringValue(format!("owner {}", id % 1_000)))),
        ("text", api::Value { exclude_from_indexes: true, ..text }),
    ];
    api::Entity {
        key: Some(key_of(id)),
        properties: properties.into_iter().map(|(name, value)| (name.into(), value)).collect(),
    }
}

fn value(value_type: ValueType) -> api::Value {
    api::Value { value_type: Some(value_type), ..Default::default() }
}
