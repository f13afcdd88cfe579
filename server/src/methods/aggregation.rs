//! `RunAggregationQuery`.

use kinstore::database::Aggregation;

use super::{explain, gql};
use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::aggregation_query::aggregation::Operator;
use crate::proto::entity_result::ResultType;
use crate::proto::query_result_batch::MoreResultsType;
use crate::proto::run_aggregation_query_request::QueryType;
use crate::query::{KEY, Translated, name_of};
use crate::reader::{Reader, Reading};
use crate::reads::Read;
use crate::service::Service;
use crate::values::{Properties, now, time_to_proto};

const MOST_AGGREGATIONS: usize = 5;
/// Datastore counts this many index entries as one read.
const ENTRIES_PER_READ: u64 = 1_000;

pub(crate) async fn run_aggregation_query(
    service: &Service,
    partition: &Partition,
    request: proto::RunAggregationQueryRequest,
) -> Result<proto::RunAggregationQueryResponse> {
    let id = request.partition_id.as_ref();
    let (given, is_gql) = match request.query_type {
        None => return Err(Failure::invalid("the request has no query")),
        Some(QueryType::AggregationQuery(query)) => (query, false),
        Some(QueryType::GqlQuery(statement)) => {
            (gql::aggregation_query(partition, id, &statement)?, true)
        }
    };
    let nested = given
        .nested_query
        .as_ref()
        .ok_or_else(|| Failure::invalid("an aggregation has no nested query"))?;
    let aliases = aliases_of(&given)?;
    let aggregations = given.aggregations.iter().map(translate).collect::<Result<Vec<_>>>()?;
    let translated = translate_nested(partition, id, nested, &aggregations)?;
    let options = request.explain_options;
    let reader = Reader::new(service, partition, request.read_options).await?;
    let run = async |reading: &Reading| {
        let plan = explain::plan(&reading.db, &translated, options).await?;
        if options.is_some_and(|options| !options.analyze) {
            return Ok((plan, None));
        }
        let (values, cost) = translated.aggregate(&reading.db, &aggregations).await?;
        reading.remember(|| Read::aggregation(&translated, &aggregations, &values));
        Ok((plan, Some((values, cost))))
    };
    let (plan, outcome) = reader.query(run).await?;
    let (values, cost) = outcome.unzip();
    let mut aggregation_results = Vec::new();
    if let Some(values) = values {
        let mut aggregate_properties = Properties::new();
        for (alias, value) in aliases.into_iter().zip(values) {
            aggregate_properties.insert(alias, partition.value_to_proto(&value)?);
        }
        aggregation_results.push(proto::AggregationResult { aggregate_properties });
    }
    let reads = cost.map_or(0, |cost| cost.entries_read.div_ceil(ENTRIES_PER_READ)).max(1);
    let batch = proto::AggregationResultBatch {
        aggregation_results,
        more_results: MoreResultsType::NoMoreResults.into(),
        read_time: Some(time_to_proto(now())),
    };
    Ok(proto::RunAggregationQueryResponse {
        batch: Some(batch),
        explain_metrics: plan.map(|plan| explain::metrics(plan, cost, 1, reads)),
        query: is_gql.then_some(given),
        transaction: reader.finish(),
    })
}

/// The query whose results are aggregated.
fn translate_nested(
    partition: &Partition,
    id: Option<&proto::PartitionId>,
    nested: &proto::Query,
    aggregations: &[Aggregation],
) -> Result<Translated> {
    let summed = Vec::from_iter(aggregations.iter().filter_map(|aggregation| match aggregation {
        Aggregation::Sum(name) | Aggregation::Average(name) => Some(name.as_str()),
        _ => None,
    }));
    if summed.contains(&KEY) {
        // Clients' tests look for these words.
        return Err(Failure::invalid("Aggregations are not supported for the property `__key__`"));
    }
    let translated = Translated::new(partition, id, nested, &summed)?;
    if translated.result_type == ResultType::Projection || nested.distinct_on.is_empty() {
        return Ok(translated);
    }
    // The store aggregates over distinct values only where they are projected.
    let project = |it: &proto::PropertyReference| proto::Projection { property: Some(it.clone()) };
    let projection = nested.distinct_on.iter().map(project).collect();
    let projected = proto::Query { projection, ..nested.clone() };
    Translated::new(partition, id, &projected, &summed)
}

/// The name of each aggregation's result. Those without an alias are `property_1`, `property_2` and
/// so on.
fn aliases_of(query: &proto::AggregationQuery) -> Result<Vec<String>> {
    if !(1..=MOST_AGGREGATIONS).contains(&query.aggregations.len()) {
        return Err(Failure::invalid(format_args!(
            "a query has from 1 to {MOST_AGGREGATIONS} aggregations"
        )));
    }
    let mut unnamed = 0;
    let mut aliases = Vec::new();
    for aggregation in &query.aggregations {
        let mut alias = aggregation.alias.clone();
        if alias.is_empty() {
            unnamed += 1;
            alias = format!("property_{unnamed}");
        }
        if aliases.contains(&alias) {
            return Err(Failure::invalid(format_args!(
                "two aggregations have the alias {alias:?}"
            )));
        }
        aliases.push(alias);
    }
    Ok(aliases)
}

fn translate(aggregation: &proto::aggregation_query::Aggregation) -> Result<Aggregation> {
    let Some(operator) = &aggregation.operator else {
        return Err(Failure::invalid("an aggregation has no operator"));
    };
    Ok(match operator {
        Operator::Count(count) => {
            let up_to = count.up_to.map(u64::try_from).transpose();
            Aggregation::Count {
                up_to: up_to.map_err(|_| Failure::invalid("`up_to` is not negative"))?,
            }
        }
        Operator::Sum(sum) => Aggregation::Sum(name_of(sum.property.as_ref())?.to_owned()),
        Operator::Avg(average) => {
            Aggregation::Average(name_of(average.property.as_ref())?.to_owned())
        }
    })
}
