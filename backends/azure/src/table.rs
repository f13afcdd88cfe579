//! The real service, through the client. A cell is stored as binary columns `Data0`, `Data1` and
//! so on, since one column holds 64 KiB.

use async_trait::async_trait;
use bytes::Bytes;
use kinstore_azure_tables::{
    self as tables, Client, ETag, IfMatch, Operation, Retry, Table, Value,
};
use kinstore_core::{Error, ErrorKind, Result};

use crate::service::{Cells, Page, Reply, Row, Service, Span, Verb, Write};

const COLUMN_BYTES: usize = 64_000;

pub(crate) struct AzureTable {
    reader: Table,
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
        self.reader.get(partition, key).await.map_err(client_error)?.map(read).transpose()
    }

    async fn page(
        &self,
        span: Option<&Span>,
        limit: usize,
        resume: Option<String>,
    ) -> Result<Page> {
        let query = span.map_or_else(
            || self.reader.scan(),
            |it| self.reader.range(&it.partition, it.keys.clone()),
        );
        let resume = resume
            .map(|token| token.parse::<tables::Continuation>())
            .transpose()
            .map_err(client_error)?;
        let page = query
            .page_size(limit.clamp(1, 1_000))
            .resume(resume)
            .page()
            .await
            .map_err(client_error)?;
        let rows = page.rows.into_iter().map(read).collect::<Result<_>>()?;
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
                    tokio::time::sleep(wait.min(std::time::Duration::from_secs(30))).await;
                }
                Err(client_error(error))
            }
        }
    }
}

fn operation(partition: &str, Write { key, verb, cells }: &Write) -> Operation {
    let mut row = tables::Row::new(partition, key);
    for (name, cell) in [
        ("Meta", &cells.meta),
        ("Name", &cells.name),
        ("Data", &cells.data),
        ("Tail", &cells.tail),
        ("Mark", &cells.mark),
    ] {
        for (at, chunk) in cell.iter().flat_map(|cell| cell.chunks(COLUMN_BYTES)).enumerate() {
            row.set(&format!("{name}{at}"), Value::Binary(chunk.to_vec()));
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

fn read(mut row: tables::Row) -> Result<Row> {
    let mut cell = |name: &str| {
        let chunks = (0..).map_while(|at| match row.remove(&format!("{name}{at}"))? {
            Value::Binary(chunk) => Some(chunk),
            _ => None,
        });
        chunks
            .reduce(|mut whole, chunk| {
                whole.extend(chunk);
                whole
            })
            .map(Bytes::from)
    };
    let cells = Cells {
        meta: cell("Meta"),
        name: cell("Name"),
        data: cell("Data"),
        tail: cell("Tail"),
        mark: cell("Mark"),
    };
    let etag = row.etag().ok_or_else(|| {
        Error::new(ErrorKind::Unavailable, "the service gave a row without an ETag")
    })?;
    let age = row
        .timestamp()
        .and_then(|written| jiff::Timestamp::now().duration_since(written).try_into().ok());
    let (partition, key) = (row.partition_key().to_owned(), row.row_key().to_owned());
    Ok(Row { partition, key, etag: etag.to_string(), age: age.unwrap_or_default(), cells })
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

/// Whether [`client_error`] made this of a missing table.
pub(crate) fn is_missing_table(error: &Error) -> bool {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<tables::Error>());
    cause.is_some_and(|cause| cause.kind() == tables::ErrorKind::TableNotFound)
}
