//! The service's limits. Every request is checked against them before it is sent.
//!
//! Azurite enforces few of them, so without these checks a program that works there could fail
//! on Azure. The service measures text in UTF-16 code units.

use crate::{Error, Result, Row, Value, error::Quoted, value::EdmTime};

/// UTF-16 units in a partition key or a row key.
pub const MAX_KEY_UNITS: usize = 512;
/// UTF-16 units in a column's name.
pub const MAX_NAME_UNITS: usize = 255;
/// Columns in a row, besides the keys and the timestamp.
pub const MAX_COLUMNS: usize = 252;
/// Bytes in a binary value, or in a string as UTF-16.
pub const MAX_VALUE_BYTES: usize = 64 * 1024;
/// Bytes in a row, as the service counts them.
pub const MAX_ROW_BYTES: usize = 1024 * 1024;
/// Operations in a batch.
pub const MAX_BATCH_OPERATIONS: usize = 100;
/// Bytes in a batch as it is sent: JSON, with binary values in base64 and six bytes for each
/// UTF-16 unit outside ASCII.
pub const MAX_BATCH_BYTES: usize = 4 * 1024 * 1024 - 1;
/// Rows in a page.
pub const MAX_PAGE_ROWS: usize = 1000;
/// Comparisons in a query, those on its partition and row-key range included.
pub const MAX_COMPARISONS: usize = 15;
/// Columns that a query selects, the two keys included.
pub const MAX_SELECTED: usize = 255;

/// A row's size in bytes, by the formula that Azure bills with.
fn row_size(row: &Row) -> usize {
    let column_size = |(name, value): (&str, &Value)| {
        let size = match value {
            Value::String(text) => 4 + 2 * utf16_units(text),
            Value::Binary(bytes) => 4 + bytes.len(),
            Value::Boolean(_) => 1,
            Value::Int32(_) => 4,
            Value::Int64(_) | Value::Double(_) | Value::DateTime(_) => 8,
            Value::Guid(_) => 16,
        };
        8 + 2 * utf16_units(name) + size
    };
    let keys = utf16_units(row.partition_key()) + utf16_units(row.row_key());
    4 + 2 * keys + row.columns().map(column_size).sum::<usize>()
}

fn utf16_units(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.encode_utf16().count() }
}

/// A UTF-16 unit takes one to three bytes of UTF-8, so most lengths need no counting.
fn longer_than(text: &str, max_units: usize) -> bool {
    text.len() > max_units && (text.len() > 3 * max_units || utf16_units(text) > max_units)
}

pub(crate) fn check_count(count: usize, max: usize, what: &str) -> Result<()> {
    if count > max {
        return Err(Error::invalid(format!("{count} {what}, and the limit is {max}")));
    }
    Ok(())
}

pub(crate) fn check_table_name(name: &str) -> Result<()> {
    let refuse = |why: &str| Err(Error::invalid(format!("the table name {} {why}", Quoted(name))));
    if name.eq_ignore_ascii_case("tables") {
        return refuse("is reserved");
    }
    let is_valid = (3..=63).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !is_valid {
        return refuse("must be 3 to 63 ASCII letters and digits, starting with a letter");
    }
    Ok(())
}

pub(crate) fn check_keys(partition_key: &str, row_key: &str) -> Result<()> {
    check_key("PartitionKey", partition_key)?;
    check_key("RowKey", row_key)
}

pub(crate) fn check_key(name: &str, key: &str) -> Result<()> {
    if longer_than(key, MAX_KEY_UNITS) {
        return Err(Error::invalid(format!("{name} is longer than {MAX_KEY_UNITS} UTF-16 units")));
    }
    match key.chars().find(|&c| matches!(c, '/' | '\\' | '#' | '?') || c.is_control()) {
        Some(c) => Err(Error::invalid(format!("{name} contains {c:?}, which no key may"))),
        None => Ok(()),
    }
}

pub(crate) fn check_column_name(name: &str) -> Result<()> {
    let refuse = |why: &str| Err(Error::invalid(format!("the column name {} {why}", Quoted(name))));
    if longer_than(name, MAX_NAME_UNITS) {
        return refuse(&format!("is longer than {MAX_NAME_UNITS} UTF-16 units"));
    }
    let is_identifier = name.starts_with(|c| c == '_' || unicode_ident::is_xid_start(c))
        && name.chars().all(unicode_ident::is_xid_continue);
    if !is_identifier {
        return refuse("must be letters, digits and underscores, not starting with a digit");
    }
    Ok(())
}

pub(crate) fn check_value(name: &str, value: &Value) -> Result<()> {
    let why = match value {
        Value::String(text) if longer_than(text, MAX_VALUE_BYTES / 2) => {
            format!("the string is longer than {} UTF-16 units (64 KiB)", MAX_VALUE_BYTES / 2)
        }
        Value::Binary(bytes) if bytes.len() > MAX_VALUE_BYTES => {
            format!("{} bytes, and the limit is {MAX_VALUE_BYTES}", bytes.len())
        }
        Value::DateTime(time) if time.year() < 1601 => {
            format!("{} is before the year 1601, where Edm.DateTime starts", EdmTime(*time))
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("column {}: {why}", Quoted(name))))
}

pub(crate) fn check_columns(row: &Row) -> Result<()> {
    check_count(row.columns().len(), MAX_COLUMNS, "columns")?;
    for (name, value) in row.columns() {
        if matches!(name, "PartitionKey" | "RowKey" | "Timestamp") {
            return Err(Error::invalid(format!("the column name {name:?} is reserved")));
        }
        check_column_name(name)?;
        check_value(name, value)?;
    }
    check_count(row_size(row), MAX_ROW_BYTES, "bytes in the row")
}
