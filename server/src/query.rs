//! From the protocol's query to the store's.

use std::collections::BTreeSet;

use kinstore::database::{Aggregation, AnyFilter, AnyQuery, Batch, Database, Direction, Operator};
use kinstore::{AnyKey, Cost, Cursor, Value, limits};
use prost::Message;

use crate::failure::{Failure, Result};
use crate::partition::{NAMESPACES, Partition};
use crate::proto;
use crate::proto::entity_result::ResultType;
use crate::proto::filter::FilterType;
use crate::proto::{composite_filter, property_filter, property_order};

pub(crate) const KEY: &str = "__key__";
/// The most results of one reply. The client asks for the rest from its end cursor.
const BATCH_RESULTS: usize = 500;

#[derive(Clone)]
pub(crate) struct Translated {
    pub(crate) query: AnyQuery,
    pub(crate) result_type: ResultType,
    /// The store's name for the namespace that it runs in. A query of the namespaces has none.
    namespace: Option<String>,
    /// Its size in the protocol.
    pub(crate) request_bytes: usize,
}

impl Translated {
    /// `summed` has the properties that an aggregation adds up. As in Datastore, the query is
    /// sorted by those too.
    pub(crate) fn new(
        partition: &Partition,
        id: Option<&proto::PartitionId>,
        given: &proto::Query,
        summed: &[&str],
    ) -> Result<Self> {
        if given.find_nearest.is_some() {
            return Err(Failure::unimplemented("nearest-neighbour search"));
        }
        if given.order.len().max(given.projection.len()).max(given.distinct_on.len())
            > limits::QUERY_TERMS
        {
            return Err(too_many_terms());
        }
        let mut namespace = Some(partition.namespace(id)?);
        let mut query = match &given.kind[..] {
            [] => AnyQuery::kindless(),
            [kind] if kind.name == NAMESPACES => {
                namespace = None;
                AnyQuery::new(NAMESPACES).filter(partition.namespaces())
            }
            [kind] if !kind.name.is_empty() => AnyQuery::new(&kind.name),
            _ => {
                return Err(Failure::invalid(
                    "a query has at most one kind, whose name is not empty",
                ));
            }
        };
        let mut filters =
            Filters { partition, ancestors: Vec::new(), inequalities: BTreeSet::new(), terms: 0 };
        if let Some(filter) = &given.filter
            && let Some(filter) = filters.translate(filter)?
        {
            query = query.filter(filter);
        }
        for ancestor in filters.ancestors.iter().collect::<BTreeSet<_>>() {
            query = query.ancestor(ancestor);
        }
        query = sorted(query, given, &filters.inequalities, summed)?;

        let (query, result_type) = projected(query, given)?;
        let query = query.distinct_on(given.distinct_on.iter().map(|property| &property.name));
        let query = windowed(query, given)?;
        Ok(Self { query, result_type, namespace, request_bytes: given.encoded_len() })
    }

    /// The handle to run it on. Only an unconfined one sees the other namespaces.
    pub(crate) fn confine(&self, db: &Database) -> Result<Database> {
        match &self.namespace {
            Some(namespace) => Ok(db.namespace(namespace)?),
            None => Ok(db.clone()),
        }
    }

    pub(crate) async fn batch(&self, db: &Database) -> Result<Batch> {
        Ok(self.confine(db)?.batch(&self.query, BATCH_RESULTS).await?)
    }

    pub(crate) async fn aggregate(
        &self,
        db: &Database,
        aggregations: &[Aggregation],
    ) -> Result<(Vec<Value>, Cost)> {
        Ok(self.confine(db)?.aggregate_over(&self.query, aggregations).await?)
    }
}

/// Datastore sorts by each property with an inequality, in the order of their names, after the
/// sorts that are given.
fn sorted(
    mut query: AnyQuery,
    given: &proto::Query,
    inequalities: &BTreeSet<&str>,
    summed: &[&str],
) -> Result<AnyQuery> {
    let mut names = Vec::new();
    for order in &given.order {
        let is_descending = order.direction() == property_order::Direction::Descending;
        let name = name_of(order.property.as_ref())?;
        let direction = if is_descending { Direction::Descending } else { Direction::Ascending };
        query = query.order(name, direction);
        names.push(name);
    }
    let distinct = Vec::from_iter(given.distinct_on.iter().map(|property| property.name.as_str()));
    // One inequality alone needs no sort, and can then be served by an index in either direction.
    let is_alone = inequalities.len() == 1
        && names.is_empty()
        && summed.is_empty()
        && (distinct.is_empty() || inequalities.iter().all(|name| distinct.contains(name)));
    if !is_alone {
        // The distinct properties must come before any other sort.
        let mut implied = if inequalities.is_empty() { Vec::new() } else { distinct };
        implied.extend(inequalities.iter().copied().filter(|name| *name != KEY));
        implied.extend_from_slice(summed);
        for name in implied {
            if !names.contains(&name) {
                query = query.order(name, Direction::Ascending);
                names.push(name);
            }
        }
    }
    // An index serves the inequalities on the first sort. The others are tested on each entity.
    let is_served = |name: &&str| names.first().is_none_or(|first| first == name);
    Ok(if inequalities.iter().all(is_served) { query } else { query.allow_filtering() })
}

/// The query with its projection, and the type of its results.
fn projected(query: AnyQuery, given: &proto::Query) -> Result<(AnyQuery, ResultType)> {
    if given.projection.is_empty() {
        return Ok((query, ResultType::Full));
    }
    let mut names = Vec::new();
    for projection in &given.projection {
        names.push(name_of(projection.property.as_ref())?);
    }
    names.retain(|name| *name != KEY);
    if names.is_empty() {
        return Ok((query.keys_only(), ResultType::KeyOnly));
    }
    // The store needs the distinct properties to be projected too.
    let distinct = given.distinct_on.iter().map(|property| property.name.as_str());
    let unprojected = distinct.filter(|name| *name != KEY && !names.contains(name));
    let all = names.iter().copied().chain(unprojected);
    Ok((query.project(all), ResultType::Projection))
}

fn windowed(mut query: AnyQuery, given: &proto::Query) -> Result<AnyQuery> {
    let count = |number: i32| {
        usize::try_from(number)
            .map_err(|_| Failure::invalid("a limit or an offset is not negative"))
    };
    query = query.offset(count(given.offset)?);
    if let Some(limit) = given.limit {
        query = query.limit(count(limit)?);
    }
    if !given.start_cursor.is_empty() {
        query = query.start_at(Cursor::from_bytes(given.start_cursor.clone()));
    }
    if !given.end_cursor.is_empty() {
        query = query.end_at(Cursor::from_bytes(given.end_cursor.clone()));
    }
    Ok(query)
}

/// What the filters of one query have come to so far.
struct Filters<'a> {
    partition: &'a Partition,
    ancestors: Vec<AnyKey>,
    /// The properties that have an inequality.
    inequalities: BTreeSet<&'a str>,
    terms: usize,
}

impl<'a> Filters<'a> {
    /// There is none if it only names an ancestor.
    fn translate(&mut self, filter: &'a proto::Filter) -> Result<Option<AnyFilter>> {
        match &filter.filter_type {
            Some(FilterType::PropertyFilter(test)) => self.test(test),
            Some(FilterType::CompositeFilter(all))
                if all.op() == composite_filter::Operator::And =>
            {
                let parts = all
                    .filters
                    .iter()
                    .map(|part| self.translate(part))
                    .collect::<Result<Vec<_>>>()?;
                Ok(parts.into_iter().flatten().reduce(AnyFilter::and))
            }
            Some(FilterType::CompositeFilter(any))
                if any.op() == composite_filter::Operator::Or && !any.filters.is_empty() =>
            {
                self.any(&any.filters)
            }
            Some(FilterType::CompositeFilter(_)) => Err(Failure::invalid(
                "a composite filter is AND, or else OR of at least one filter",
            )),
            None => Ok(None),
        }
    }

    fn any(&mut self, filters: &'a [proto::Filter]) -> Result<Option<AnyFilter>> {
        let mut parts = Vec::new();
        let mut with_ancestor = 0;
        for filter in filters {
            let before = self.ancestors.len();
            parts.push(self.translate(filter)?);
            with_ancestor += usize::from(self.ancestors.len() > before);
        }
        if with_ancestor != 0 && with_ancestor != filters.len() {
            return Err(Failure::invalid(
                "every side of an OR has the same ancestor, or none has any",
            ));
        }
        // A side with no test lets everything through.
        let parts: Option<Vec<_>> = parts.into_iter().collect();
        Ok(parts.and_then(|parts| parts.into_iter().reduce(AnyFilter::or)))
    }

    fn test(&mut self, test: &'a proto::PropertyFilter) -> Result<Option<AnyFilter>> {
        use property_filter::Operator as Given;

        self.terms += 1;
        if self.terms > limits::QUERY_TERMS {
            return Err(too_many_terms());
        }
        let name = name_of(test.property.as_ref())?;
        let value = test.value.as_ref().ok_or_else(|| Failure::invalid("a filter has no value"))?;
        let value = self.partition.value(value)?;
        let operator = match test.op() {
            Given::Equal => Operator::Equal,
            Given::In => Operator::In,
            Given::NotEqual => Operator::NotEqual,
            Given::NotIn => Operator::NotIn,
            Given::LessThan => Operator::Less,
            Given::LessThanOrEqual => Operator::AtMost,
            Given::GreaterThan => Operator::Greater,
            Given::GreaterThanOrEqual => Operator::AtLeast,
            Given::HasAncestor
                if name == KEY
                    && let Value::Key(ancestor) = value =>
            {
                self.ancestors.push(ancestor);
                return Ok(None);
            }
            Given::HasAncestor => {
                return Err(Failure::invalid("HAS_ANCESTOR compares `__key__` with a key"));
            }
            Given::Unspecified => return Err(Failure::invalid("a filter has no operator")),
        };
        if !matches!(operator, Operator::Equal | Operator::In) {
            self.inequalities.insert(name);
        }
        Ok(Some(AnyFilter::new(name, operator, value)))
    }
}

pub(crate) fn name_of(property: Option<&proto::PropertyReference>) -> Result<&str> {
    property
        .map(|property| property.name.as_str())
        .filter(|name| !name.is_empty())
        .ok_or_else(|| Failure::invalid("a property has no name"))
}

fn too_many_terms() -> Failure {
    Failure::invalid(format_args!(
        "a query has at most {} filters, sorts or projections",
        limits::QUERY_TERMS
    ))
}
