//! The little that this backend asks of the Table service.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use kinstore_core::Result;

const BATCH_ROWS: usize = 100;
/// Below the service's 4 MiB, by [`Write::size`].
const BATCH_BYTES: usize = 3_800_000;

/// Reads are retried by the implementation. Writes are sent once.
#[async_trait]
pub(crate) trait Service: Send + Sync + 'static {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Row>>;

    /// Up to `limit` rows of a range, or of the whole table, and where to resume. A page may be
    /// short or empty and still continue.
    async fn page(&self, span: Option<&Span>, limit: usize, resume: Option<String>)
    -> Result<Page>;

    /// Applies writes to one partition atomically. An error is `OutcomeUnknown` if they may have
    /// been applied, or may yet be.
    async fn batch(&self, partition: &str, writes: &[Write]) -> Result<Reply>;
}

pub(crate) struct Span {
    pub(crate) partition: String,
    pub(crate) keys: Range<String>,
}

pub(crate) struct Page {
    pub(crate) rows: Vec<Row>,
    pub(crate) resume: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub(crate) partition: String,
    pub(crate) key: String,
    pub(crate) etag: String,
    /// How long ago it was written.
    pub(crate) age: Duration,
    pub(crate) cells: Cells,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Cells {
    /// The backend's metadata, as JSON.
    pub(crate) meta: Option<Bytes>,
    /// A key or an entry that the row key is too short for.
    pub(crate) name: Option<Bytes>,
    /// An entity.
    pub(crate) data: Option<Bytes>,
    /// The end of a very large entity. Azurite refuses to replace a row by one with over 1 MiB of
    /// JSON, so a row is given this in a second step, while a mark keeps readers from its data.
    pub(crate) tail: Option<Bytes>,
    /// A commit's mark on an entity, a record's decision, or filler that gives a row a new ETag.
    pub(crate) mark: Option<Bytes>,
}

#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) key: String,
    pub(crate) verb: Verb,
    pub(crate) cells: Cells,
}

/// An operation and its precondition. Given an ETag, the row must still have it. A merge or a
/// delete without one requires only that the row exists.
#[derive(Clone, Debug)]
pub(crate) enum Verb {
    /// The row must not exist.
    Insert,
    /// Whether or not it exists.
    Upsert,
    Replace(String),
    Merge(Option<String>),
    Delete(Option<String>),
}

pub(crate) enum Reply {
    /// The new ETag of each row that was not deleted.
    Applied(Vec<Option<String>>),
    /// A precondition failed, and so nothing was applied.
    Refused,
    /// The same, where the precondition was that a row exists.
    RowMissing,
}

impl Cells {
    pub(crate) fn size(&self) -> usize {
        self.lengths().sum()
    }

    /// The length of each cell that is present.
    fn lengths(&self) -> impl Iterator<Item = usize> {
        let Self { meta, name, data, tail, mark } = self;
        [meta, name, data, tail, mark].into_iter().flatten().map(Bytes::len)
    }
}

impl Verb {
    /// Writes a row as long as it is as it was read: with this ETag, or absent.
    pub(crate) fn if_unchanged(etag: Option<&String>) -> Self {
        match etag {
            Some(etag) => Self::Replace(etag.clone()),
            None => Self::Insert,
        }
    }
}

impl Write {
    /// A write with no cells.
    pub(crate) fn bare(key: impl Into<String>, verb: Verb) -> Self {
        Self { key: key.into(), verb, cells: Cells::default() }
    }

    /// A write of the `mark` cell alone.
    pub(crate) fn marking(key: impl Into<String>, verb: Verb, mark: impl Into<Bytes>) -> Self {
        Self { key: key.into(), verb, cells: Cells { mark: Some(mark.into()), ..Cells::default() } }
    }

    /// Whether it has to be made in two steps: see [`Cells::tail`].
    pub(crate) fn is_too_large(&self) -> bool {
        self.cells.tail.is_some() && matches!(self.verb, Verb::Replace(_))
    }

    /// An upper bound on its bytes in a batch: its cells in base64, its headers, and its key twice.
    fn size(&self) -> usize {
        let encoded: usize = self.cells.lengths().map(|length| length * 27 / 20).sum();
        encoded + 3_000
    }
}

/// Whether these fit one batch, with a place left for the head or the fence.
pub(crate) fn fits<'a>(writes: impl IntoIterator<Item = &'a Write>) -> bool {
    let mut rows = 0;
    let mut bytes = 0;
    for write in writes {
        rows += 1;
        bytes += write.size();
        if rows >= BATCH_ROWS || bytes > BATCH_BYTES || write.is_too_large() {
            return false;
        }
    }
    true
}

/// Splits items, in order, into batches that [fit](fits). An item's writes stay together.
pub(crate) fn pack<T>(
    items: impl IntoIterator<Item = T>,
    writes: impl Fn(&T) -> &[Write],
) -> Vec<Vec<T>> {
    let mut batches: Vec<Vec<T>> = Vec::new();
    for item in items {
        match batches.last_mut() {
            Some(batch) if fits(batch.iter().chain([&item]).flat_map(&writes)) => batch.push(item),
            _ => batches.push(vec![item]),
        }
    }
    batches
}

/// [`pack`], for writes that need not stay together.
pub(crate) fn pack_each(writes: impl IntoIterator<Item = Write>) -> Vec<Vec<Write>> {
    pack(writes, std::slice::from_ref)
}
