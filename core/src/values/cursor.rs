//! Cursors, and the part of a query's results that is wanted.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::display::Base64Display;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::error::{Error, Result};
use super::text::serde_as_text;

/// A place between two results of one query.
///
/// It is a position, not a count, so it survives writes and the deletion of its neighbours.
/// `Display`, `FromStr` and serde use URL-safe text. Another query refuses it, and no edit of it
/// reaches outside what its query matches. It is not encrypted: it holds the key and the sort
/// values of a result that its holder was given.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Cursor(pub(crate) Vec<u8>);

impl Cursor {
    /// Its bytes, for a protocol that needs no text.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// Takes back what [`into_bytes`](Self::into_bytes) gave. A query refuses any other bytes.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub(crate) fn refused() -> Error {
        Error::bad_input("this cursor is damaged, or belongs to another query")
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64_URL_SAFE_NO_PAD).fmt(f)
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cursor({self})")
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        BASE64_URL_SAFE_NO_PAD.decode(text).map(Self).map_err(|_| Self::refused())
    }
}

serde_as_text!(Cursor);

/// Which results to return: those between the cursors, less the offset, up to the limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub(crate) start: Option<Cursor>,
    pub(crate) end: Option<Cursor>,
    pub(crate) offset: usize,
    pub(crate) limit: Option<usize>,
}

impl Window {
    /// Whether it leaves out no result.
    pub(crate) fn is_whole(&self) -> bool {
        !self.has_cursor() && self.offset == 0 && self.limit.is_none_or(|limit| limit == usize::MAX)
    }

    pub(crate) fn has_cursor(&self) -> bool {
        self.start.is_some() || self.end.is_some()
    }
}
