//! From the protocol's query to the store's.

mod filters;

use std::collections::BTreeSet;

use kinstore::database::{Aggregation, AnyQuery, Batch, Database, Direction};
use kinstore::{Cost, Cursor, Value, limits};
use prost::Message;

use self::filters::{Filters, Ordered};
use crate::failure::{Failure, Result};
use crate::partition::{NAMESPACES, Partition};
use crate::proto;
use crate::proto::entity_result::ResultType;
use crate::proto::property_order;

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
        let filter = given.filter.clone().map(|filter| Ordered::new(filter).filter);
        let mut filters = Filters::new(partition);
        if let Some(filter) = &filter
            && let Some(filter) = filters.translate(filter)?
        {
            query = query.filter(filter);
        }
        for ancestor in filters.ancestors.iter().collect::<BTreeSet<_>>() {
            if namespace.as_ref().is_some_and(|own| *own != ancestor.namespace()) {
                return Err(Failure::invalid("an ancestor is in another namespace than its query"));
            }
            query = query.ancestor(ancestor);
        }
        query = sorted(query, given, &filters.inequalities, summed)?;

        let (query, result_type) = projected(query, given)?;
        let query = query.distinct_on(distinct_of(given)?);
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
        if given.kind.is_empty() && (name != KEY || is_descending) {
            // Clients' tests look for these words.
            return Err(Failure::invalid(
                "a kind is required for all orders except __key__ ascending",
            ));
        }
        query = query.order(name, direction);
        names.push(name);
    }
    let distinct = distinct_of(given)?;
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

/// The properties that results must differ in. No two have the same key and projected values, so a
/// query that asks for only that needs none.
fn distinct_of(given: &proto::Query) -> Result<Vec<&str>> {
    let names = Vec::from_iter(given.distinct_on.iter().map(|property| property.name.as_str()));
    if !names.contains(&KEY) {
        return Ok(names);
    }
    let mut projected = BTreeSet::from([KEY]);
    for projection in &given.projection {
        projected.insert(name_of(projection.property.as_ref())?);
    }
    if projected != BTreeSet::from_iter(names) {
        return Err(Failure::unimplemented("DISTINCT on `__key__` with other than the projection"));
    }
    Ok(Vec::new())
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
    let unprojected = distinct_of(given)?.into_iter().filter(|name| !names.contains(name));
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
