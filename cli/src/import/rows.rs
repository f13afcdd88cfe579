//! Reading entities from a plain Azure table. A row's key is `KEY('Partition', its PartitionKey,
//! the kind, its RowKey)`, so a partition becomes an entity group.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use kinstore::azure_tables::{Row, Table};
use kinstore::{AnyKey, Dynamic, Value, from_column, limits};

use super::{Batches, Item};

/// Gives the columns that had values too long to index.
pub(super) async fn read(
    table: Table,
    kind: String,
    namespace: String,
    batches: Batches,
) -> BTreeSet<String> {
    let (mut pages, mut numbers, mut unindexed) = (table.scan().pages(), 1.., BTreeSet::new());
    while let Some(page) = pages.next().await {
        let item = |(row, number): (&Row, _)| {
            let key = AnyKey::new("Partition", name(row.partition_key()))
                .child(&kind, name(row.row_key()));
            Item {
                number,
                key: key.in_namespace(&namespace).into(),
                properties: properties(row, &mut unindexed),
            }
        };
        let batch = page.map(|page| page.rows.iter().zip(&mut numbers).map(item).collect());
        if batches.send(batch.map_err(Into::into)).await.is_err() {
            break;
        }
    }
    unindexed
}

/// A key's name may be neither empty nor like `__x__`. Those get a backslash, which no table's key has.
fn name(key: &str) -> String {
    let is_reserved = key.is_empty() || key.starts_with("__") && key.ends_with("__");
    if is_reserved { format!("\\{key}") } else { key.to_owned() }
}

fn properties(row: &Row, unindexed: &mut BTreeSet<String>) -> Dynamic {
    let mut properties = Dynamic::new();
    for (name, column) in row.columns() {
        let value = from_column(column.clone());
        let size = match &value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        if size > limits::INDEXED_VALUE_BYTES {
            unindexed.insert(name.to_owned());
            properties.set_unindexed(name, value);
        } else {
            properties.set(name, value);
        }
    }
    if let Some(written) = row.timestamp() {
        properties.set("Timestamp", written);
    }
    properties
}
