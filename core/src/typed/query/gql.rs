//! GQL statements as typed queries.

use super::Query;
use crate::database::{AnyQuery, Output, QueryResult};
use crate::planning::Gql;
use crate::typed::Contents;
use crate::typed::handle::Handle;
use crate::typed::key::Key;
use crate::values::{Dynamic, Error, Result};

impl Gql {
    /// A `SELECT *` as a query for a model, or for [`Dynamic`] entities.
    pub fn entities<M: Contents>(&self) -> Query<M> {
        let mut query = AnyQuery::from(self);
        if self.is_aggregate() || !query.returns_entities() {
            let message = "only `SELECT *` returns entities; use `rows` or `aggregate`";
            query = query.refuse(Error::invalid(message));
        } else if let Some(schema) = M::schema()
            && query.spec.kind.as_deref() != Some(schema.kind)
        {
            let message = format!("the model needs a statement with `FROM {}`", schema.kind);
            query = query.refuse(Error::invalid(message));
        }
        Query::of_entities(query)
    }

    /// Any `SELECT` as a query for keys with the selected properties. For an aggregate, these are
    /// the results that it aggregates.
    pub fn rows(&self) -> Query<Dynamic, (Key<Dynamic>, Dynamic)> {
        let query = AnyQuery::from(self);
        let output = if query.returns_entities() {
            Output::of_entity(|_, found| QueryResult::of_entity(found).map(into_row))
        } else if self.is_grouped() {
            Output::of_entity(|plan, found| QueryResult::of_group(plan, found).map(into_row))
        } else {
            Output::of_entry(|plan, found| QueryResult::of_entry(plan, found).map(into_row))
        };
        Query::new(query, output)
    }

    /// The value of each `COUNT`, `SUM`, `AVG`, `MIN` and `MAX`, under its alias or `property_1`
    /// and so on.
    #[track_caller]
    pub fn aggregate<'a>(
        &'a self,
        db: &'a Handle,
    ) -> impl Future<Output = Result<Dynamic>> + Send + use<'a> {
        db.database().aggregate(self)
    }
}

fn into_row(result: QueryResult) -> (Key<Dynamic>, Dynamic) {
    (result.key.into(), result.properties)
}
