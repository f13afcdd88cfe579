//! One table, with rows of any shape.

use std::{
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use reqwest::Method;

use crate::{
    ETag, ErrorKind, Filter, IfMatch, Operation, Query, Result, Row, TableRow, TypedTable, batch,
    column, decode,
    endpoint::row_path,
    error::RowName,
    limits::check_keys,
    operation::{Verb, Write},
    reply::Reply,
    transport::{Request, Transport},
};

/// A table, from [`Client::table`](crate::Client::table). A clone is cheap.
///
/// Every write but a delete returns the row's new ETag. A write that is cancelled, by dropping
/// its future, may still be applied.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) transport: Transport,
    pub(crate) name: Arc<str>,
}

impl Table {
    /// The table's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same table, with its rows as `T`.
    pub fn typed<T: TableRow>(&self) -> TypedTable<T> {
        TypedTable::new(self.clone())
    }

    /// Reads one row. A missing row is `None`; a missing table is an error.
    pub async fn get(&self, partition_key: &str, row_key: &str) -> Result<Option<Row>> {
        let read = |reply: Reply| {
            let mut row: Row = decode::json(&reply.body)?;
            if row.etag.is_none() {
                row.etag = Some(reply.etag()?);
            }
            Ok(row)
        };
        let fetch = async {
            check_keys(partition_key, row_key)?;
            let request = Request::new(Method::GET, row_path(&self.name, partition_key, row_key));
            self.transport.send(&request, read).await
        };
        match fetch.await {
            Ok(row) => Ok(Some(row)),
            Err(error) if error.kind() == ErrorKind::RowNotFound => Ok(None),
            Err(error) => {
                let row = RowName(partition_key, row_key);
                Err(error.context(format_args!("reading {row} in {}", self.name)))
            }
        }
    }

    /// Adds a row, or fails with [`ErrorKind::AlreadyExists`].
    pub async fn insert(&self, row: &Row) -> Result<ETag> {
        self.write(Write::new(Verb::Insert, row, None), Reply::etag).await
    }

    /// Replaces all columns of an existing row.
    pub async fn replace(&self, row: &Row, version: impl Into<IfMatch>) -> Result<ETag> {
        self.write(Write::new(Verb::Replace, row, Some(&version.into())), Reply::etag).await
    }

    /// Sets the given columns of an existing row, and keeps the others.
    pub async fn merge(&self, row: &Row, version: impl Into<IfMatch>) -> Result<ETag> {
        self.write(Write::new(Verb::Merge, row, Some(&version.into())), Reply::etag).await
    }

    /// Inserts a row, or replaces whatever is there.
    pub async fn upsert(&self, row: &Row) -> Result<ETag> {
        self.write(Write::new(Verb::Replace, row, None), Reply::etag).await
    }

    /// Inserts a row, or merges into whatever is there.
    pub async fn upsert_merge(&self, row: &Row) -> Result<ETag> {
        self.write(Write::new(Verb::Merge, row, None), Reply::etag).await
    }

    /// Deletes an existing row. A missing one is [`ErrorKind::RowNotFound`].
    pub async fn delete(
        &self,
        partition_key: &str,
        row_key: &str,
        version: impl Into<IfMatch>,
    ) -> Result<()> {
        let row = Row::new(partition_key, row_key);
        self.write(Write::new(Verb::Delete, &row, Some(&version.into())), |_| Ok(())).await
    }

    /// Applies up to 100 operations on distinct rows of one partition: all of them, or none.
    ///
    /// Returns each operation's new ETag, `None` for a delete. On failure,
    /// [`Error::operation`](crate::Error::operation) tells which one was at fault. An empty batch
    /// sends nothing.
    pub async fn batch(&self, operations: &[Operation]) -> Result<Vec<Option<ETag>>> {
        let outcome = batch::submit(&self.transport, &self.name, operations).await;
        outcome.map_err(|error| error.context(format_args!("batch in {}", self.name)))
    }

    /// Queries one partition.
    pub fn partition(&self, partition_key: &str) -> Query {
        self.scan().filter(Filter::partition(partition_key))
    }

    /// Queries the rows of one partition whose row keys lie in a range, such as `"a".."b"`.
    ///
    /// The service seeks to the range. It compares keys as text, so `"111"` comes before `"2"`.
    pub fn range<K: AsRef<str>>(&self, partition_key: &str, keys: impl RangeBounds<K>) -> Query {
        let start = match keys.start_bound() {
            Bound::Included(key) => Some(column("RowKey").ge(key.as_ref())),
            Bound::Excluded(key) => Some(column("RowKey").gt(key.as_ref())),
            Bound::Unbounded => None,
        };
        let end = match keys.end_bound() {
            Bound::Included(key) => Some(column("RowKey").le(key.as_ref())),
            Bound::Excluded(key) => Some(column("RowKey").lt(key.as_ref())),
            Bound::Unbounded => None,
        };
        let mut query = self.partition(partition_key);
        if let Some(start) = start {
            query = query.filter(start);
        }
        if let Some(end) = end {
            query = query.filter(end);
        }
        query
    }

    /// Queries the whole table. The service reads every row, however few the filter lets through,
    /// unless the filter itself bounds `PartitionKey`.
    pub fn scan(&self) -> Query {
        Query::new(self.clone())
    }

    async fn write<T>(&self, write: Write<'_>, read: fn(&Reply) -> Result<T>) -> Result<T> {
        let send = async {
            let request = write.request(&self.name)?;
            self.transport.send(&request, |reply| read(&reply)).await
        };
        send.await.map_err(|error| error.context(format_args!("{write} in {}", self.name)))
    }
}
