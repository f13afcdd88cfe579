//! `query`.

use futures_util::TryStreamExt;
use kinstore::database::{AnyQuery, QueryResult};
use kinstore::{Dynamic, json};

use crate::failure::Result;
use crate::input;
use crate::output::Output;
use crate::store::Store;
use crate::table::Table;

pub(crate) async fn query(store: &Store, gql: &str, output: &mut Output) -> Result<()> {
    let gql = input::statement(gql)?;
    let db = store.open_database().await?;
    let mut table = Table::new(output);
    if gql.is_aggregate() {
        let totals = db.aggregate(&gql).await?;
        table.row(&json::properties(&totals), || cells(&totals))?;
    } else {
        let mut rows = db.stream(&AnyQuery::from(&gql));
        while let Some(QueryResult { key, properties, .. }) = rows.try_next().await? {
            if gql.is_grouped() {
                table.row(&json::properties(&properties), || cells(&properties))?;
                continue;
            }
            let cells = || [("__key__", format!("{key:?}"))].into_iter().chain(cells(&properties));
            table.row(&json::entity(&key, &properties), cells)?;
        }
    }
    table.finish()
}

fn cells(properties: &Dynamic) -> impl Iterator<Item = (&str, String)> {
    properties.iter().map(|(name, value, _)| (name, format!("{value:#}")))
}
