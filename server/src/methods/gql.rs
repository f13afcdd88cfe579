//! From a GQL statement to the protocol's query.
//!
//! A client is given that query with the first results, and sends it back to get the next. So a
//! statement is run in that form from the start, and its cursors are the same.

use kinstore::__private::{Comparison, Condition, Resolved, Test};
use kinstore::database::{Aggregation, Direction};
use kinstore::{Cursor, Gql, Value};

use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::aggregation_query::aggregation::{Count, OfProperty, Operator};
use crate::proto::filter::FilterType;
use crate::proto::gql_query_parameter::ParameterType;
use crate::proto::{composite_filter, property_filter, property_order};
use crate::query::KEY;

pub(super) fn query(
    partition: &Partition,
    id: Option<&proto::PartitionId>,
    statement: &proto::GqlQuery,
) -> Result<proto::Query> {
    let resolved = resolve(partition, id, statement)?;
    if !resolved.aggregations.is_empty() {
        return Err(Failure::invalid("a statement with an aggregation is for RunAggregationQuery"));
    }
    query_of(partition, resolved)
}

pub(super) fn aggregation_query(
    partition: &Partition,
    id: Option<&proto::PartitionId>,
    statement: &proto::GqlQuery,
) -> Result<proto::AggregationQuery> {
    let mut resolved = resolve(partition, id, statement)?;
    let kind = resolved.spec.kind.clone().unwrap_or_default();
    let mut aggregations = Vec::new();
    for (alias, aggregation) in std::mem::take(&mut resolved.aggregations) {
        let operator = match aggregation {
            Aggregation::Count { up_to } => Operator::Count(Count {
                up_to: up_to.map(|most| most.try_into().unwrap_or(i64::MAX)),
            }),
            Aggregation::Sum(name) => {
                Operator::Sum(OfProperty { property: Some(reference(&kind, &name)) })
            }
            Aggregation::Average(name) => {
                Operator::Avg(OfProperty { property: Some(reference(&kind, &name)) })
            }
            _ => return Err(Failure::invalid("Datastore's aggregations are COUNT, SUM and AVG")),
        };
        aggregations
            .push(proto::aggregation_query::Aggregation { alias, operator: Some(operator) });
    }
    Ok(proto::AggregationQuery { nested_query: Some(query_of(partition, resolved)?), aggregations })
}

fn resolve(
    partition: &Partition,
    id: Option<&proto::PartitionId>,
    statement: &proto::GqlQuery,
) -> Result<Resolved> {
    let mut gql = Gql::parse(&statement.query_string)?.dynamic();
    if !statement.allow_literals {
        gql.__refuse_literals()?;
    }
    let positional =
        (1..).map(|position: usize| position.to_string()).zip(&statement.positional_bindings);
    let named = statement.named_bindings.iter().map(|(name, parameter)| (name.clone(), parameter));
    for (name, parameter) in positional.chain(named) {
        gql = match &parameter.parameter_type {
            Some(ParameterType::Value(value)) => gql.bind(name, partition.as_own().value(value)?),
            Some(ParameterType::Cursor(bytes)) => {
                gql.bind_cursor(name, Cursor::from_bytes(bytes.clone()))
            }
            None => return Err(Failure::invalid(format_args!("the binding {name} has no value"))),
        };
    }
    let resolved = gql.__resolve(id.map_or("", |id| &id.namespace_id))?;
    if resolved.projects.iter().any(|project| project != partition.project()) {
        return Err(Failure::unimplemented("literal for a key of another project; bind the key"));
    }
    Ok(resolved)
}

fn query_of(partition: &Partition, resolved: Resolved) -> Result<proto::Query> {
    let Resolved { spec, is_keys_only, start, end, offset, limit, .. } = resolved;
    if spec.count_by.is_some() {
        return Err(Failure::invalid("Datastore's GQL has no GROUP BY"));
    }
    let kind = spec.kind.as_deref().unwrap_or_default();
    let mut filters = Vec::new();
    if let Some(ancestor) = spec.ancestor {
        let operator = property_filter::Operator::HasAncestor;
        filters.push(test(partition, reference(kind, KEY), operator, &Value::Key(ancestor))?);
    }
    for condition in &spec.conditions {
        filters.extend(filter_of(partition, kind, condition)?);
    }
    let projected =
        is_keys_only.then_some(KEY).into_iter().chain(spec.projection.iter().map(|name| &**name));
    let order = spec.sorts.iter().map(|sort| {
        let direction = match sort.direction {
            Direction::Ascending => property_order::Direction::Ascending,
            Direction::Descending => property_order::Direction::Descending,
        };
        proto::PropertyOrder {
            property: Some(reference(kind, &sort.name)),
            direction: direction.into(),
        }
    });
    let count = |count: usize| {
        i32::try_from(count).map_err(|_| Failure::invalid("a limit or an offset is too large"))
    };
    Ok(proto::Query {
        kind: Vec::from_iter(
            spec.kind.iter().map(|kind| proto::KindExpression { name: kind.to_string() }),
        ),
        projection: projected
            .map(|name| proto::Projection { property: Some(reference(kind, name)) })
            .collect(),
        filter: composite(composite_filter::Operator::And, filters),
        order: order.collect(),
        distinct_on: spec.distinct.iter().map(|name| reference(kind, name)).collect(),
        start_cursor: start.map(Cursor::into_bytes).unwrap_or_default(),
        end_cursor: end.map(Cursor::into_bytes).unwrap_or_default(),
        offset: count(offset)?,
        limit: limit.map(count).transpose()?,
        find_nearest: None,
    })
}

/// There is none for a condition that always holds.
fn filter_of(
    partition: &Partition,
    kind: &str,
    condition: &Condition,
) -> Result<Option<proto::Filter>> {
    use property_filter::Operator::*;

    let (name, given) = match condition {
        Condition::Test(name, test) => (name, test),
        Condition::All(parts) | Condition::Any(parts) => {
            let operator = match condition {
                Condition::Any(_) => composite_filter::Operator::Or,
                _ => composite_filter::Operator::And,
            };
            let parts =
                parts.iter().filter_map(|part| filter_of(partition, kind, part).transpose());
            return Ok(composite(operator, parts.collect::<Result<_>>()?));
        }
    };
    let (operator, value) = match given {
        Test::In(values) if let [only] = &values[..] => (Equal, only.__to_value()?),
        Test::NotIn(values) if let [only] = &values[..] => (NotEqual, only.__to_value()?),
        Test::In(values) | Test::NotIn(values) => {
            let values =
                values.iter().map(|value| value.__to_value()).collect::<kinstore::Result<_>>()?;
            (if matches!(given, Test::In(_)) { In } else { NotIn }, Value::List(values))
        }
        Test::Compare(Comparison::Less, value) => (LessThan, value.__to_value()?),
        Test::Compare(Comparison::AtMost, value) => (LessThanOrEqual, value.__to_value()?),
        Test::Compare(Comparison::Greater, value) => (GreaterThan, value.__to_value()?),
        Test::Compare(Comparison::AtLeast, value) => (GreaterThanOrEqual, value.__to_value()?),
        Test::StartsWith(_) => {
            return Err(Failure::invalid("Datastore's GQL has no test of a prefix"));
        }
    };
    test(partition, reference(kind, name), operator, &value).map(Some)
}

fn test(
    partition: &Partition,
    property: proto::PropertyReference,
    operator: property_filter::Operator,
    value: &Value,
) -> Result<proto::Filter> {
    let value = Some(partition.as_own().value_to_proto(value)?);
    let test = proto::PropertyFilter { property: Some(property), op: operator.into(), value };
    Ok(proto::Filter { filter_type: Some(FilterType::PropertyFilter(test)) })
}

fn composite(
    operator: composite_filter::Operator,
    mut filters: Vec<proto::Filter>,
) -> Option<proto::Filter> {
    if filters.len() <= 1 {
        return filters.pop();
    }
    let composite = proto::CompositeFilter { op: operator.into(), filters };
    Some(proto::Filter { filter_type: Some(FilterType::CompositeFilter(composite)) })
}

/// A statement may put its kind in front of a property, as in `Note.title`.
fn reference(kind: &str, name: &str) -> proto::PropertyReference {
    let bare = name.strip_prefix(kind).and_then(|rest| rest.strip_prefix('.'));
    proto::PropertyReference { name: bare.filter(|_| !kind.is_empty()).unwrap_or(name).to_owned() }
}
