//! A page of results, and the token that leads to the next.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{Error, Result, Row, endpoint::push_parameter, reply::Reply};

/// What one request of a query returned.
#[derive(Clone, Debug)]
pub struct Page<T = Row> {
    /// The rows, by partition key and then row key. There may be few or none, with more to come.
    pub rows: Vec<T>,
    /// Where the query goes on. Only `None` means that it is over.
    pub next: Option<Continuation>,
}

/// A position in a query, for [`Query::resume`](crate::Query::resume).
///
/// It prints as URL-safe text and parses back, so it can outlive the process. The text is not
/// encrypted, and gives away the keys of the next row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Continuation {
    partition: String,
    /// Empty at the start of a partition.
    row: String,
}

impl Continuation {
    pub(crate) fn of(reply: &Reply) -> Option<Self> {
        let token = |name| reply.header(name).unwrap_or_default().to_owned();
        let partition = token("x-ms-continuation-nextpartitionkey");
        let row = token("x-ms-continuation-nextrowkey");
        if partition.is_empty() && row.is_empty() {
            return None;
        }
        Some(Self { partition, row })
    }

    pub(crate) fn push_onto(&self, path: &mut String) {
        push_parameter(path, "NextPartitionKey", &self.partition);
        // The service refuses an empty NextRowKey.
        if !self.row.is_empty() {
            push_parameter(path, "NextRowKey", &self.row);
        }
    }
}

impl fmt::Display for Continuation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encode = |token| URL_SAFE_NO_PAD.encode(token);
        write!(f, "{}.{}", encode(&self.partition), encode(&self.row))
    }
}

impl FromStr for Continuation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let decode = |token| String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok();
        let invalid = || Error::invalid("the text is not a continuation token");
        let (partition, row) = text.split_once('.').ok_or_else(invalid)?;
        let partition = decode(partition).ok_or_else(invalid)?;
        let row = decode(row).ok_or_else(invalid)?;
        Ok(Self { partition, row })
    }
}
