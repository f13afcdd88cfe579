//! The real service, through the client. A cell is stored as binary columns `Data0`, `Data1` and
//! so on, since one column holds 64 KiB.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use kinstore_azure_tables::{
    self as tables, Client, ETag, IfMatch, Operation, Retry, Table, Value,
};
use kinstore_core::{Error, ErrorKind, Result};

use crate::service::{Cells, Page, Reply, Row, Service, Span, Verb, Write};

const COLUMN_BYTES: usize = 64_000;
/// The longest that a write waits when the service asks it to.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

pub(crate) struct AzureTable {
    reader: Table,
    /// The same table without retries, since [`Service::batch`] sends a write only once.
    writer: Table,
}

impl AzureTable {
    pub(crate) fn new(client: &Client, name: &str) -> Result<Self> {
        let writer = client.with_retry(Retry::never()).table(name).map_err(client_error)?;
        Ok(Self { reader: client.table(name).map_err(client_error)?, writer })
    }
}

#[async_trait]
impl Service for AzureTable {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Row>> {
        let row = self.reader.get(partition, key).await.map_err(client_error)?;
        row.map(parse_row).transpose()
    }

    async fn page(
        &self,
        span: Option<&Span>,
        limit: usize,
        resume: Option<String>,
    ) -> Result<Page> {
        let query = match span {
            Some(span) => self.reader.range(&span.partition, span.keys.clone()),
            None => self.reader.scan(),
        };
        let resume = match resume {
            Some(token) => Some(token.parse::<tables::Continuation>().map_err(client_error)?),
            None => None,
        };
        let query = query.page_size(limit.clamp(1, 1_000)).resume(resume);
        let page = query.page().await.map_err(client_error)?;
        let rows = page.rows.into_iter().map(parse_row).collect::<Result<_>>()?;
        Ok(Page { rows, resume: page.next.map(|next| next.to_string()) })
    }

    async fn batch(&self, partition: &str, writes: &[Write]) -> Result<Reply> {
        use tables::ErrorKind::{AlreadyExists, Conflict, RowNotFound};
        let operations: Vec<_> = writes.iter().map(|write| operation(partition, write)).collect();
        match self.writer.batch(&operations).await {
            Ok(etags) => {
                Ok(Reply::Applied(etags.into_iter().map(|etag| Some(etag?.to_string())).collect()))
            }
            Err(error) if matches!(error.kind(), AlreadyExists | Conflict) => Ok(Reply::Refused),
            Err(error) if error.kind() == RowNotFound => Ok(Reply::RowMissing),
            Err(error) => {
                // The caller will send it again, and must not do so sooner than it was asked to.
                if let Some(wait) = error.retry_after() {
                    tokio::time::sleep(wait.min(LONGEST_RETRY_AFTER)).await;
                }
                Err(client_error(error))
            }
        }
    }
}

fn operation(partition: &str, write: &Write) -> Operation {
    let Write { key, verb, cells } = write;
    let mut row = tables::Row::new(partition, key);
    for (name, cell) in [
        ("Meta", &cells.meta),
        ("Name", &cells.name),
        ("Data", &cells.data),
        ("Tail", &cells.tail),
        ("Mark", &cells.mark),
    ] {
        let Some(cell) = cell else { continue };
        for (number, chunk) in cell.chunks(COLUMN_BYTES).enumerate() {
            row.set(&format!("{name}{number}"), Value::Binary(chunk.to_vec()));
        }
    }
    let condition =
        |etag: &Option<String>| etag.as_ref().map_or(IfMatch::Any, |etag| ETag::new(etag).into());
    match verb {
        Verb::Insert => Operation::Insert(row),
        Verb::Upsert => Operation::Upsert(row),
        Verb::Replace(etag) => Operation::Replace(row, ETag::new(etag).into()),
        Verb::Merge(etag) => Operation::Merge(row, condition(etag)),
        Verb::Delete(etag) => Operation::Delete(row, condition(etag)),
    }
}

fn parse_row(mut row: tables::Row) -> Result<Row> {
    let cells = Cells {
        meta: take_cell(&mut row, "Meta"),
        name: take_cell(&mut row, "Name"),
        data: take_cell(&mut row, "Data"),
        tail: take_cell(&mut row, "Tail"),
        mark: take_cell(&mut row, "Mark"),
    };
    let Some(etag) = row.etag() else {
        return Err(Error::new(ErrorKind::Unavailable, "the service gave a row without an ETag"));
    };
    let age = row
        .timestamp()
        .and_then(|written| jiff::Timestamp::now().duration_since(written).try_into().ok());
    Ok(Row {
        partition: row.partition_key().to_owned(),
        key: row.row_key().to_owned(),
        etag: etag.to_string(),
        age: age.unwrap_or_default(),
        cells,
    })
}

/// Removes a cell's numbered columns from a row, and joins them.
fn take_cell(row: &mut tables::Row, name: &str) -> Option<Bytes> {
    let mut take_column = |number: usize| match row.remove(&format!("{name}{number}")) {
        Some(Value::Binary(chunk)) => Some(chunk),
        _ => None,
    };
    let mut cell = take_column(0)?;
    for chunk in (1..).map_while(take_column) {
        cell.extend(chunk);
    }
    Some(cell.into())
}

pub(crate) fn client_error(error: tables::Error) -> Error {
    let (kind, message) = match error.kind() {
        tables::ErrorKind::InvalidInput => (ErrorKind::Invalid, "Azure cannot be asked this"),
        // Without a status, the request was never sent.
        tables::ErrorKind::Unauthorized if error.status().is_none() => {
            (ErrorKind::Unavailable, "no token for Azure could be obtained")
        }
        tables::ErrorKind::Unexpected => {
            (ErrorKind::Incompatible, "the endpoint does not answer as Azure Table Storage does")
        }
        tables::ErrorKind::Unauthorized => {
            (ErrorKind::Incompatible, "Azure refuses the credentials")
        }
        tables::ErrorKind::TableNotFound => {
            (ErrorKind::Incompatible, "the store's table does not exist")
        }
        tables::ErrorKind::OutcomeUnknown => {
            (ErrorKind::OutcomeUnknown, "Azure may or may not have applied the write")
        }
        _ => (ErrorKind::Unavailable, "Azure did not serve the request"),
    };
    Error::new(kind, message).with_source(error)
}

/// Whether [`client_error`] made this error for a missing table.
pub(crate) fn is_missing_table(error: &Error) -> bool {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<tables::Error>());
    cause.is_some_and(|cause| cause.kind() == tables::ErrorKind::TableNotFound)
}
