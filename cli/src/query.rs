//! `query`.

use futures_util::TryStreamExt;
use kinstore::database::{AnyQuery, Database, QueryResult};
use kinstore::{Dynamic, Gql, json};

use crate::entities::readable;
use crate::failure::Result;
use crate::input;
use crate::output::Output;
use crate::spreadsheet::Spreadsheet;
use crate::store::Store;
use crate::table::Table;

pub(crate) async fn query(store: &Store, gql: &str, output: &mut Output) -> Result<()> {
    let gql = input::statement(gql)?;
    let db = store.open_database().await?;
    if output.is_csv() {
        return spreadsheet(&db, &gql).await?.finish(output);
    }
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
            let cells = || {
                [("__key__".to_owned(), format!("{key:?}"))].into_iter().chain(cells(&properties))
            };
            table.row(&json::entity(&key, &properties), cells)?;
        }
    }
    table.finish()
}

async fn spreadsheet(db: &Database, gql: &Gql) -> Result<Spreadsheet> {
    let mut sheet = Spreadsheet::plain()?;
    if gql.is_aggregate() {
        sheet.row(None, db.aggregate(gql).await?)?;
        return Ok(sheet);
    }
    let mut rows = db.stream(&AnyQuery::from(gql));
    while let Some(QueryResult { key, properties, .. }) = rows.try_next().await? {
        let key = if gql.is_grouped() { None } else { Some(&key) };
        sheet.row(key, properties)?;
    }
    Ok(sheet)
}

fn cells(properties: &Dynamic) -> Vec<(String, String)> {
    let shown = readable(properties);
    shown.iter().map(|(name, value, _)| (name.to_owned(), format!("{value:#}"))).collect()
}
