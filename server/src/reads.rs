//! What a transaction has told its client.
//!
//! A transaction cannot read an index that was built after it began. It can begin again unnoticed,
//! if every read that it has made gives the same answer when it is made again.

use std::hash::{DefaultHasher, Hash, Hasher};

use kinstore::database::{Aggregation, Batch, Database};
use kinstore::{AnyKey, Value, Version};

use crate::failure::Result;
use crate::query::Translated;

/// A transaction that has read more than this cannot begin again.
const MOST_READS: usize = 1_000;
const MOST_QUERY_BYTES: usize = 64 << 10;

/// A read, and its answer.
#[derive(Clone)]
pub(crate) enum Read {
    Lookup { key: AnyKey, version: Option<Version> },
    Batch { query: Translated, hash: u64 },
    Aggregation { query: Translated, aggregations: Vec<Aggregation>, values: String },
}

impl Read {
    pub(crate) fn batch(query: &Translated, batch: &Batch) -> Self {
        Self::Batch { query: query.clone(), hash: hash_of(batch) }
    }

    pub(crate) fn aggregation(
        query: &Translated,
        aggregations: &[Aggregation],
        values: &[Value],
    ) -> Self {
        Self::Aggregation {
            query: query.clone(),
            aggregations: aggregations.to_vec(),
            values: text_of(values),
        }
    }

    async fn is_unchanged(&self, db: &Database) -> Result<bool> {
        Ok(match self {
            Self::Lookup { key, version } => {
                db.get(key).await?.map(|entity| entity.version) == *version
            }
            Self::Batch { query, hash } => hash_of(&query.batch(db).await?) == *hash,
            Self::Aggregation { query, aggregations, values } => {
                text_of(&query.aggregate(db, aggregations).await?.0) == *values
            }
        })
    }
}

/// Values are compared as text, since NaN is not equal to itself.
fn text_of(values: &[Value]) -> String {
    format!("{values:?}")
}

fn hash_of(batch: &Batch) -> u64 {
    let mut hasher = DefaultHasher::new();
    (batch.skipped, &batch.skipped_cursor, batch.has_more).hash(&mut hasher);
    for (result, cursor) in &batch.results {
        (cursor, &result.key, result.version).hash(&mut hasher);
        // A version stands for the properties, but a projection has none.
        if result.version.is_none() {
            format!("{:?}", result.properties).hash(&mut hasher);
        }
    }
    hasher.finish()
}

#[derive(Clone, Default)]
pub(crate) struct Reads {
    reads: Vec<Read>,
    query_bytes: usize,
    /// Whether there have been too many to keep.
    has_overflowed: bool,
}

impl Reads {
    pub(crate) fn add(&mut self, read: Read) {
        if let Read::Batch { query, .. } | Read::Aggregation { query, .. } = &read {
            self.query_bytes += query.request_bytes;
        }
        self.has_overflowed |=
            self.reads.len() == MOST_READS || self.query_bytes > MOST_QUERY_BYTES;
        if !self.has_overflowed {
            self.reads.push(read);
        }
    }

    /// Makes them all again in another transaction, whose commit then checks them too.
    pub(crate) async fn are_unchanged(&self, db: &Database) -> Result<bool> {
        if self.has_overflowed {
            return Ok(false);
        }
        for read in &self.reads {
            if !read.is_unchanged(db).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
