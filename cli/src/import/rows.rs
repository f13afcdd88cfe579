//! Reading entities from a plain Azure table. A row's key is `KEY('Partition', its PartitionKey,
//! the kind, its RowKey)`, so a partition becomes an entity group.

use std::collections::BTreeSet;

use kinstore::azure_tables::{Row, Table, Value as ColumnValue};
use kinstore::{AnyKey, Dynamic, Value, from_column, limits};

use super::batch::{BATCH_BYTES, Batch, Batches, Item};

/// How many rows the first page has, and the most that the service gives.
const FIRST_PAGE: usize = 16;
const MAX_PAGE: usize = 1_000;

/// Gives the columns that had values too long to index.
pub(super) async fn read(
    table: Table,
    kind: String,
    namespace: String,
    batches: Batches,
) -> BTreeSet<String> {
    let mut numbers = 1..;
    let mut unindexed = BTreeSet::new();
    let mut page_size = FIRST_PAGE;
    let mut resume = None;
    loop {
        let page = match table.scan().page_size(page_size).resume(resume).page().await {
            Ok(page) => page,
            Err(error) => {
                batches.send(Err(error.into())).await.ok();
                return unindexed;
            }
        };
        let mut items = Vec::with_capacity(page.rows.len());
        for (row, number) in page.rows.iter().zip(&mut numbers) {
            let key = key_of(&kind, row.partition_key(), row.row_key()).in_namespace(&namespace);
            let properties = properties(row, &mut unindexed);
            items.push(Item { number, key: key.into(), properties });
        }
        let batch = Batch { unit: "row".into(), items };
        page_size = next_page_size(page_size, page.rows.iter().map(size_of_row));
        resume = page.next;
        drop(page.rows);
        if batches.send(Ok(batch)).await.is_err() || resume.is_none() {
            return unindexed;
        }
    }
}

/// The service limits a page only in rows. So pages start small, and grow as far as a batch has
/// room for rows like the largest of the last page.
fn next_page_size(last: usize, row_sizes: impl Iterator<Item = usize>) -> usize {
    let largest = row_sizes.max().unwrap_or(0).max(1);
    (BATCH_BYTES / largest).clamp(1, MAX_PAGE.min(last * 4))
}

fn size_of_row(row: &Row) -> usize {
    let size = |value: &ColumnValue| match value {
        ColumnValue::String(text) => text.len(),
        ColumnValue::Binary(bytes) => bytes.len(),
        _ => 8,
    };
    row.columns().map(|(name, value)| name.len() + size(value)).sum()
}

pub(super) fn key_of(kind: &str, partition_key: &str, row_key: &str) -> AnyKey {
    AnyKey::new("Partition", name(partition_key)).child(kind, name(row_key))
}

/// A key's name may be neither empty nor like `__x__`. Those get a backslash, which no table's key
/// has.
fn name(key: &str) -> String {
    let is_reserved = key.is_empty() || (key.starts_with("__") && key.ends_with("__"));
    if is_reserved { format!("\\{key}") } else { key.to_owned() }
}

fn properties(row: &Row, unindexed: &mut BTreeSet<String>) -> Dynamic {
    let mut properties = Dynamic::new();
    for (name, column) in row.columns() {
        let value = from_column(column.clone());
        if is_too_long_to_index(&value) {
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

pub(super) fn is_too_long_to_index(value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() > limits::INDEXED_VALUE_BYTES,
        Value::Bytes(bytes) => bytes.len() > limits::INDEXED_VALUE_BYTES,
        Value::List(items) => items.iter().any(is_too_long_to_index),
        Value::Entity(nested) => {
            nested.iter().any(|(_, value, indexed)| indexed && is_too_long_to_index(value))
        }
        _ => false,
    }
}

pub(super) fn unindexed_note(column: &str) -> String {
    format!(
        "values of {column:?} that are too long for an index were stored unindexed, so no filter finds them"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_grow_over_small_rows_and_shrink_over_large_ones() {
        assert_eq!(next_page_size(FIRST_PAGE, [100, 200].into_iter()), 64);
        assert_eq!(next_page_size(256, [100, 200].into_iter()), MAX_PAGE);
        assert_eq!(next_page_size(MAX_PAGE, [100, 900_000].into_iter()), 4);
    }
}
