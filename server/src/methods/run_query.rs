//! `RunQuery`.

use kinstore::database::Batch;
use prost::Message;

use super::masks::Mask;
use super::{REPLY_BYTES, explain, gql};
use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::entity_result::ResultType;
use crate::proto::query_result_batch::MoreResultsType;
use crate::proto::run_query_request::QueryType;
use crate::proto::value::ValueType;
use crate::query::Translated;
use crate::reader::{Reader, Reading};
use crate::reads::Read;
use crate::service::Service;
use crate::values::{INDEX_VALUE, Properties};

pub(crate) async fn run_query(
    service: &Service,
    partition: &Partition,
    request: proto::RunQueryRequest,
) -> Result<proto::RunQueryResponse> {
    let id = request.partition_id.as_ref();
    let (given, is_gql) = match request.query_type {
        None => return Err(Failure::invalid("the request has no query")),
        Some(QueryType::Query(query)) => (query, false),
        Some(QueryType::GqlQuery(statement)) => (gql::query(partition, id, &statement)?, true),
    };
    let translated = Translated::new(partition, id, &given, &[])?;
    let mask = Mask::new(request.property_mask.as_ref())?;
    if mask.is_some() && translated.result_type != ResultType::Full {
        return Err(Failure::invalid("a query has a projection or a property mask, and not both"));
    }
    let options = request.explain_options;
    let reader = Reader::new(service, partition, request.read_options).await?;
    let run = async |reading: &Reading| {
        let plan = explain::plan(&reading.db, &translated, options).await?;
        if options.is_some_and(|options| !options.analyze) {
            return Ok((plan, None));
        }
        let batch = translated.batch(&reading.db).await?;
        reading.remember(|| Read::batch(&translated, &batch));
        Ok((plan, Some(batch)))
    };
    let (plan, batch) = reader.query(run).await?;
    let cost = batch.as_ref().map(|batch| batch.cost);
    let batch = match batch {
        Some(batch) => {
            batch_to_proto(partition, &given, translated.result_type, mask.as_ref(), batch)?
        }
        None => proto::QueryResultBatch {
            entity_result_type: translated.result_type.into(),
            more_results: MoreResultsType::NoMoreResults.into(),
            ..Default::default()
        },
    };
    let results = batch.entity_results.len() as u64;
    let reads = (results + batch.skipped_results as u64).max(1);
    Ok(proto::RunQueryResponse {
        explain_metrics: plan.map(|plan| explain::metrics(plan, cost, results, reads)),
        batch: Some(batch),
        query: is_gql.then_some(given),
        transaction: reader.finish(),
    })
}

fn batch_to_proto(
    partition: &Partition,
    given: &proto::Query,
    result_type: ResultType,
    mask: Option<&Mask>,
    batch: Batch,
) -> Result<proto::QueryResultBatch> {
    let mut has_more = batch.has_more;
    let mut entity_results = Vec::with_capacity(batch.results.len());
    let mut bytes = 0;
    for (found, cursor) in batch.results {
        let mut properties = Mask::select(mask, partition.properties_to_proto(&found.properties)?);
        if result_type == ResultType::Projection {
            // The store projects the distinct properties too.
            properties.retain(|name, _| {
                given.projection.iter().flat_map(|it| &it.property).any(|it| it.name == *name)
            });
            as_in_an_index(&mut properties);
        }
        let result = proto::EntityResult {
            cursor: cursor.into_bytes(),
            ..partition.entity_result(&found.key, found.version, properties)
        };
        bytes += result.encoded_len();
        if bytes > REPLY_BYTES && !entity_results.is_empty() {
            has_more = true;
            break;
        }
        entity_results.push(result);
    }
    let more_results = match has_more {
        true if given.limit == Some(entity_results.len() as i32) => {
            MoreResultsType::MoreResultsAfterLimit
        }
        true => MoreResultsType::NotFinished,
        false if !given.end_cursor.is_empty() => MoreResultsType::MoreResultsAfterCursor,
        false => MoreResultsType::NoMoreResults,
    };
    let skipped_cursor = batch.skipped_cursor.map(|cursor| cursor.into_bytes());
    let last_cursor = entity_results.last().map(|result| &result.cursor);
    Ok(proto::QueryResultBatch {
        end_cursor: last_cursor.or(skipped_cursor.as_ref()).unwrap_or(&given.start_cursor).clone(),
        skipped_cursor: skipped_cursor.unwrap_or_default(),
        skipped_results: batch.skipped as i32,
        entity_result_type: result_type.into(),
        more_results: more_results.into(),
        entity_results,
    })
}

/// Datastore projects a time as its microseconds, and clients turn those back.
fn as_in_an_index(properties: &mut Properties) {
    for value in properties.values_mut() {
        if let Some(ValueType::TimestampValue(time)) = value.value_type {
            let micros = time.seconds * 1_000_000 + i64::from(time.nanos / 1_000);
            *value = proto::Value {
                meaning: INDEX_VALUE,
                ..proto::Value::of(ValueType::IntegerValue(micros))
            };
        }
    }
}
