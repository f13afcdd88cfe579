//! Structs as the rows of a table that other programs share.
//!
//! A struct may know only some of a row's columns. [`Stored`] therefore keeps the row as it was
//! read, and an update writes that row back with only the changed fields replaced.

use std::{
    fmt,
    marker::PhantomData,
    ops::{Deref, DerefMut, RangeBounds},
    str::FromStr,
};

use crate::{ColumnType, ETag, Error, Field, Operation, Query, Result, Row, Table};

/// A struct that maps onto a row. [Derive](macro@crate::TableRow) it.
pub trait TableRow: Sized + Send + Sync + 'static {
    /// The keys, and a column for each field that has a value.
    fn to_row(&self) -> Row;

    /// Reads the keys and the columns that the struct knows.
    fn from_row(row: &Row) -> Result<Self>;
}

/// A `T` together with the row that it came from. It derefs to the `T`.
#[derive(Clone, Debug)]
pub struct Stored<T> {
    value: T,
    row: Row,
}

impl<T: TableRow> Stored<T> {
    /// Reads a row as a `T`, such as one from a table whose rows have several shapes.
    pub fn from_row(row: Row) -> Result<Self> {
        Ok(Self { value: T::from_row(&row)?, row })
    }

    /// The row as last read or written, with its ETag and the columns that `T` does not know.
    /// It has a timestamp only if it was read.
    pub fn row(&self) -> &Row {
        &self.row
    }

    /// The `T` alone.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// What [`TypedTable::update`] would send, for use in a batch.
    pub fn to_update(&self) -> Result<Operation> {
        Ok(Operation::Replace(self.updated_row()?, self.etag()?.into()))
    }

    fn etag(&self) -> Result<&ETag> {
        let missing = || Error::invalid(format!("{} has no ETag; read it again", self.row.name()));
        self.row.etag().ok_or_else(missing)
    }

    /// The stored row, with the fields that have changed.
    ///
    /// Changes are found by comparing what `T` would have written when it was read with what it
    /// would write now. So an untouched field stays exactly as it is stored: in its Edm type, in
    /// being absent, or in how a key is spelled.
    fn updated_row(&self) -> Result<Row> {
        let before = T::from_row(&self.row)?.to_row();
        let after = self.value.to_row();
        if before.partition_key() != after.partition_key() || before.row_key() != after.row_key() {
            let from = self.row.name();
            let to = after.name();
            return Err(Error::invalid(format!("an update cannot turn {from} into {to}")));
        }
        let mut row = self.row.clone();
        let became_none = |name: &str| before.get(name).is_some() && after.get(name).is_none();
        row.columns.retain(|(name, _)| !became_none(name));
        for (name, value) in after.columns() {
            if before.get(name) != Some(value) {
                row.set(name, value.clone());
            }
        }
        Ok(row)
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Stored<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// A table whose rows are `T`, from [`Table::typed`]. A clone is cheap.
pub struct TypedTable<T> {
    table: Table,
    rows: PhantomData<fn() -> T>,
}

impl<T: TableRow> TypedTable<T> {
    pub(crate) fn new(table: Table) -> Self {
        Self { table, rows: PhantomData }
    }

    /// The same table with rows of any shape, for batches and projections.
    pub fn untyped(&self) -> &Table {
        &self.table
    }

    /// Reads one row. A missing row is `None`; a missing table is an error.
    pub async fn get(&self, partition_key: &str, row_key: &str) -> Result<Option<Stored<T>>> {
        let row = self.table.get(partition_key, row_key).await?;
        let stored = row.map(Stored::from_row).transpose();
        stored.map_err(|error| error.context(format_args!("reading {}", self.table.name)))
    }

    /// Adds a row, or fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
    pub async fn insert(&self, value: T) -> Result<Stored<T>> {
        let mut row = value.to_row();
        row.etag = Some(self.table.insert(&row).await?);
        Ok(Stored { value, row })
    }

    /// Writes the fields that changed, and keeps every other column as it is. A field that became
    /// `None` loses its column.
    ///
    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) if the row has changed since it was
    /// read. On success `stored` has the new ETag, and can be updated again.
    pub async fn update(&self, stored: &mut Stored<T>) -> Result<()> {
        let row = stored.updated_row()?;
        let etag = self.table.replace(&row, stored.etag()?).await?;
        stored.row = Row { etag: Some(etag), timestamp: None, ..row };
        Ok(())
    }

    /// Inserts a row, or merges into whatever is there, without reading it. A field that is `None`
    /// leaves its column as it is.
    pub async fn upsert_merge(&self, value: &T) -> Result<ETag> {
        self.table.upsert_merge(&value.to_row()).await
    }

    /// Deletes a row, unless it has changed since it was read.
    pub async fn delete(&self, stored: &Stored<T>) -> Result<()> {
        self.table.delete(stored.row.partition_key(), stored.row.row_key(), stored.etag()?).await
    }

    /// Queries one partition.
    pub fn partition(&self, partition_key: &str) -> Query<Stored<T>> {
        self.table.partition(partition_key).convert_with(Stored::from_row)
    }

    /// Queries a range of row keys, as [`Table::range`] does.
    pub fn range<K: AsRef<str>>(
        &self,
        partition_key: &str,
        keys: impl RangeBounds<K>,
    ) -> Query<Stored<T>> {
        self.table.range(partition_key, keys).convert_with(Stored::from_row)
    }

    /// Queries the whole table, at the cost that [`Table::scan`] describes.
    pub fn scan(&self) -> Query<Stored<T>> {
        self.table.scan().convert_with(Stored::from_row)
    }
}

impl<T> Clone for TypedTable<T> {
    fn clone(&self) -> Self {
        Self { table: self.table.clone(), rows: PhantomData }
    }
}

impl<T> fmt::Debug for TypedTable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedTable").field(&self.table).finish()
    }
}

/// Reads a key field.
pub fn parse_key<K: FromStr<Err: fmt::Display>>(row: &Row, name: &str, key: &str) -> Result<K> {
    key.parse().map_err(|why| Error::decode(format!("{name} of {}: {why}", row.name())))
}

/// Reads a field marked `#[row(default)]`.
pub fn read_or_default<T: Field + Default>(row: &Row, name: &str) -> Result<T> {
    if row.get(name).is_some() { row.read(name) } else { Ok(T::default()) }
}

/// Writes a field, unless it is `None`.
pub fn write_field<T: Field>(row: &mut Row, name: &str, field: &T) {
    if let Some(value) = field.present() {
        row.set(name, value.to_value());
    }
}
