//! `query` and `explain`.

use futures_util::TryStreamExt;
use kinstore::{Dynamic, json};

use crate::failure::Result;
use crate::input;
use crate::output::Output;
use crate::store::Store;
use crate::table::Table;

pub(crate) async fn query(store: &Store, gql: &str, output: &mut Output) -> Result<()> {
    let (gql, db, mut table) = (input::statement(gql)?, store.open().await?, Table::new(output));
    if gql.is_aggregate() {
        let totals = gql.aggregate(&db).await?;
        table.row(&json::properties(&totals), || cells(&totals))?;
    } else {
        let mut rows = gql.rows().stream(&db);
        while let Some((key, properties)) = rows.try_next().await? {
            let cells = || [("__key__", format!("{key:?}"))].into_iter().chain(cells(&properties));
            table.row(&json::entity(key.as_any(), &properties), cells)?;
        }
    }
    table.finish()
}

pub(crate) async fn explain(store: &Store, gql: &str, output: &mut Output) -> Result<()> {
    let (gql, db) = (input::statement(gql)?, store.open().await?);
    let explanation = gql.rows().explain(&db).await?;
    output.result(&explanation, || &explanation)
}

fn cells(properties: &Dynamic) -> impl Iterator<Item = (&str, String)> {
    properties.iter().map(|(name, value, _)| (name, format!("{value:#}")))
}
