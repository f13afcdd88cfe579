//! `tables`: plain Azure tables, which need not be kinstore stores.

use std::pin::pin;

use futures_util::TryStreamExt;
use kinstore::azure_tables::{Client, Filter, Row};
use kinstore::from_column;

use crate::arguments::Tables;
use crate::failure::Result;
use crate::output::Output;
use crate::table::Table;

pub(crate) async fn run(command: Tables, client: &Client, output: &mut Output) -> Result<()> {
    match command {
        Tables::List => {
            for name in client.list_tables().await? {
                output.result(&serde_json::json!({ "TableName": name }), || &name)?;
            }
        }
        Tables::Create { table } => {
            client.create_table(&table).await?;
        }
        Tables::Delete { table, consent } => {
            consent
                .ask(format_args!("Delete the table {table:?} and all of its rows, for good?"))?;
            client.delete_table(&table).await?;
        }
        Tables::Query { table, filter, select, limit } => {
            let mut query = client.table(&table)?.scan();
            if let Some(filter) = filter {
                query = query.filter(Filter::raw(filter));
            }
            if !select.is_empty() {
                query = query.select(select);
            }
            if let Some(limit) = limit {
                query = query.limit(limit);
            }
            let mut rows = pin!(query.stream());
            let mut table = Table::new(output);
            while let Some(row) = rows.try_next().await? {
                table.row(&row, || cells(&row))?;
            }
            table.finish()?;
        }
    }
    Ok(())
}

fn cells(row: &Row) -> impl Iterator<Item = (&str, String)> {
    let keys = [("PartitionKey", row.partition_key()), ("RowKey", row.row_key())];
    let keys = keys.into_iter().map(|(name, key)| (name, key.to_owned()));
    let columns =
        row.columns().map(|(name, value)| (name, format!("{:#}", from_column(value.clone()))));
    keys.chain(columns)
}
