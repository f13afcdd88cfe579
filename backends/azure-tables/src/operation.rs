//! The six ways to write a row, and the request that each becomes.

use std::fmt;

use reqwest::Method;

use crate::{
    ETag, Error, Result, Row, encode,
    endpoint::row_path,
    error::Quoted,
    limits,
    transport::{Body, JSON, Request},
};

/// Which version of an existing row a write applies to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IfMatch {
    /// This version. Any other is a [`Conflict`](crate::ErrorKind::Conflict).
    ETag(ETag),
    /// Any version, so long as the row exists.
    Any,
}

impl From<ETag> for IfMatch {
    fn from(etag: ETag) -> Self {
        Self::ETag(etag)
    }
}

impl From<&ETag> for IfMatch {
    fn from(etag: &ETag) -> Self {
        Self::ETag(etag.clone())
    }
}

impl IfMatch {
    /// The value of `If-Match`. An ETag may come from a user's input, so this refuses one that
    /// would act as the wildcard, as no condition, or as a further header in a batch.
    fn header(&self) -> Result<&str> {
        let Self::ETag(etag) = self else { return Ok("*") };
        let text = etag.as_str();
        if text.is_empty() || text == "*" || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid(format!("{} is not an ETag", Quoted(text))));
        }
        Ok(text)
    }
}

/// One write in a [batch](crate::Table::batch). Each has a method of the same name on
/// [`Table`](crate::Table).
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// Adds a row that must not exist.
    Insert(Row),
    /// Replaces all columns of an existing row.
    Replace(Row, IfMatch),
    /// Sets some columns of an existing row.
    Merge(Row, IfMatch),
    /// Inserts a row, or replaces whatever is there.
    Upsert(Row),
    /// Inserts a row, or merges into whatever is there.
    UpsertMerge(Row),
    /// Deletes the existing row that has this one's keys. Its columns play no part.
    Delete(Row, IfMatch),
}

impl Operation {
    /// The row that is written or deleted.
    pub fn row(&self) -> &Row {
        self.as_write().row
    }

    pub(crate) fn as_write(&self) -> Write<'_> {
        match self {
            Self::Insert(row) => Write::new(Verb::Insert, row, None),
            Self::Replace(row, version) => Write::new(Verb::Replace, row, Some(version)),
            Self::Merge(row, version) => Write::new(Verb::Merge, row, Some(version)),
            Self::Upsert(row) => Write::new(Verb::Replace, row, None),
            Self::UpsertMerge(row) => Write::new(Verb::Merge, row, None),
            Self::Delete(row, version) => Write::new(Verb::Delete, row, Some(version)),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Insert,
    Replace,
    Merge,
    Delete,
}

/// An operation as the protocol sees it: a replace or merge with no condition is an upsert.
#[derive(Clone, Copy)]
pub(crate) struct Write<'a> {
    verb: Verb,
    row: &'a Row,
    if_match: Option<&'a IfMatch>,
}

impl<'a> Write<'a> {
    pub(crate) fn new(verb: Verb, row: &'a Row, if_match: Option<&'a IfMatch>) -> Self {
        Self { verb, row, if_match }
    }

    /// Checks the write against the service's limits, and encodes it.
    pub(crate) fn request(self, table: &str) -> Result<Request<'a>> {
        let Self { verb, row, if_match } = self;
        limits::check_keys(row.partition_key(), row.row_key())?;
        let address = || row_path(table, row.partition_key(), row.row_key());
        let mut request = match verb {
            Verb::Insert => Request::new(Method::POST, table.to_owned()),
            Verb::Replace => Request::new(Method::PUT, address()),
            Verb::Merge => Request::new(Method::PATCH, address()),
            Verb::Delete => Request::new(Method::DELETE, address()),
        };
        request.if_match = if_match.map(IfMatch::header).transpose()?;
        if verb != Verb::Delete {
            limits::check_columns(row)?;
            request.body = Some(Body { content_type: JSON, content: encode::body(row)?.into() });
        }
        Ok(request)
    }
}

impl fmt::Display for Write<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match (self.verb, self.if_match) {
            (Verb::Insert, _) => "inserting",
            (Verb::Delete, _) => "deleting",
            (Verb::Replace, Some(_)) => "replacing",
            (Verb::Merge, Some(_)) => "merging",
            (Verb::Replace | Verb::Merge, None) => "upserting",
        };
        write!(f, "{action} {}", self.row.name())
    }
}
