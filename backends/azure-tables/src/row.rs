//! A row of any shape.

use std::fmt;

use compact_str::CompactString;
use jiff::Timestamp;

use crate::{
    ColumnType, Error, Field, Result, Value,
    error::{Quoted, RowName},
};

/// The version of a row, as the service names it. It is opaque, and changes with every write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ETag(String);

impl ETag {
    /// Takes back an ETag that was handed out as text, to a web form for instance.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text that the service sent.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ETag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Two keys and any number of named values. The rows of a table need not have the same columns.
///
/// A row that was read also has an ETag and a timestamp. They take no part in `==`, and a write
/// sends neither. With serde, a row is JSON in the service's own form.
///
/// ```
/// use kinstore_azure_tables::Row;
///
/// let row = Row::new("eu", "17").with("Visits", 3_i64);
/// assert_eq!(row.read::<i64>("Visits")?, 3);
/// assert_eq!(row.read::<Option<String>>("Name")?, None);
/// assert_eq!(
///     serde_json::to_string(&row)?,
///     r#"{"PartitionKey":"eu","RowKey":"17","Visits@odata.type":"Edm.Int64","Visits":"3"}"#,
/// );
/// # Ok::<(), kinstore_azure_tables::BoxError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Row {
    pub(crate) partition_key: CompactString,
    pub(crate) row_key: CompactString,
    pub(crate) etag: Option<ETag>,
    pub(crate) timestamp: Option<Timestamp>,
    /// No two have the same name. A row has so few that a search beats a map.
    pub(crate) columns: Vec<(CompactString, Value)>,
}

impl Row {
    /// A row with no columns. Keys and columns are checked when the row is written.
    pub fn new(partition_key: impl AsRef<str>, row_key: impl AsRef<str>) -> Self {
        Self {
            partition_key: CompactString::new(partition_key),
            row_key: CompactString::new(row_key),
            etag: None,
            timestamp: None,
            columns: Vec::new(),
        }
    }

    /// The row with one more column.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.set(name, value);
        self
    }

    /// The `PartitionKey`.
    pub fn partition_key(&self) -> &str {
        &self.partition_key
    }

    /// The `RowKey`.
    pub fn row_key(&self) -> &str {
        &self.row_key
    }

    /// The version that was read.
    pub fn etag(&self) -> Option<&ETag> {
        self.etag.as_ref()
    }

    /// When the service last changed the row.
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.timestamp
    }

    /// The value of a column.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.columns().find_map(|(column, value)| (column == name).then_some(value))
    }

    /// The value of a column as a Rust type. Read an `Option` if the row may lack the column.
    pub fn read<T: Field>(&self, name: &str) -> Result<T> {
        let column_error = |why: &dyn fmt::Display| {
            Error::decode(format!("column {} of {}: {why}", Quoted(name), self.name()))
        };
        let value = match self.get(name) {
            Some(value) => Some(T::Present::from_value(value).map_err(|why| column_error(&why))?),
            None => None,
        };
        T::from_present(value).ok_or_else(|| column_error(&"it is missing"))
    }

    /// Adds a column, or changes its value.
    #[inline]
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        match self.columns.iter_mut().find(|(column, _)| column == name) {
            Some((_, old)) => *old = value.into(),
            None => self.columns.push((name.into(), value.into())),
        }
    }

    /// Takes a column out of the row.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let index = self.columns().position(|(column, _)| column == name)?;
        Some(self.columns.remove(index).1)
    }

    /// The columns in the order that they were set or read, without the keys and the timestamp.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.columns.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub(crate) fn name(&self) -> RowName<'_> {
        RowName(&self.partition_key, &self.row_key)
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.partition_key == other.partition_key
            && self.row_key == other.row_key
            && self.columns.len() == other.columns.len()
            && self.columns().all(|(name, value)| other.get(name) == Some(value))
    }
}
