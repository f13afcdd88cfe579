//! One error type, whose kind is chosen by what the caller can do next.

use std::{fmt, time::Duration};

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from the user's own [`TokenProvider`](crate::TokenProvider) or
/// [`ColumnType`](crate::ColumnType).
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong.
///
/// A write that fails with any kind but [`OutcomeUnknown`](Self::OutcomeUnknown) changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or a request was refused, by this client or by the service. Change it.
    InvalidInput,
    /// The table exists, and the row to replace, merge or delete does not.
    RowNotFound,
    /// The table does not exist.
    TableNotFound,
    /// A table of this name is still being deleted, which takes 40 seconds or more.
    TableBeingDeleted,
    /// The row to insert, or the table to create, is already there.
    AlreadyExists,
    /// The row has changed since its ETag was read. Read it again.
    Conflict,
    /// The credential was refused, lacks a permission, or could not be obtained.
    Unauthorized,
    /// The service was busy or out of reach, and nothing was applied. Try again later.
    Unavailable,
    /// A write may have been applied, or may yet be. Read the row to find out.
    ///
    /// This follows a time-out, a lost reply or any 5xx status, throttling included. It also
    /// covers whatever a retry then ran into, since that may be the write's own first attempt.
    OutcomeUnknown,
    /// A reply was malformed, or a column does not fit the type that it was read as.
    Decode,
    /// An answer that the protocol does not provide for, such as a redirect.
    Unexpected,
}

/// A failure, with the operation, table and row that it belongs to. It holds no credential.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Details {
    kind: ErrorKind,
    message: String,
    answer: Option<Answer>,
    operation: Option<usize>,
    source: Option<BoxError>,
}

/// What the service said about a request that it did not carry out.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) code: Option<String>,
    pub(crate) request_id: Option<String>,
    pub(crate) retry_after: Option<Duration>,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The index of the operation that failed a batch, when it is known.
    pub fn operation(&self) -> Option<usize> {
        self.0.operation
    }

    /// The HTTP status of the last attempt. For a batch, it is the failing operation's own.
    pub fn status(&self) -> Option<u16> {
        Some(self.0.answer.as_ref()?.status)
    }

    /// The service's error code for the last attempt, such as `EntityAlreadyExists`.
    pub fn code(&self) -> Option<&str> {
        self.0.answer.as_ref()?.code.as_deref()
    }

    /// The id by which Azure's logs know the last attempt.
    pub fn request_id(&self) -> Option<&str> {
        self.0.answer.as_ref()?.request_id.as_deref()
    }

    /// How long the service asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.answer.as_ref()?.retry_after
    }

    /// Whether the service said that it is overloaded, with status 503 or 429.
    pub fn is_throttled(&self) -> bool {
        matches!(self.status(), Some(429 | 503))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { kind, message, answer: None, operation: None, source: None }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn decode(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Decode, message)
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_answer(mut self, answer: Answer) -> Self {
        self.0.answer = Some(answer);
        self
    }

    pub(crate) fn with_operation(mut self, index: usize) -> Self {
        self.0.operation = Some(index);
        self
    }

    pub(crate) fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into());
        self
    }

    /// Puts the place before the message.
    pub(crate) fn context(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }
}

/// Shows the user's text in a message: quoted, escaped, and cut when it is long.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(80) {
            Some((end, _)) => write!(f, "{:?}…", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// Shows a row by its partition key and row key.
pub(crate) struct RowName<'a>(pub(crate) &'a str, pub(crate) &'a str);

impl fmt::Display for RowName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "row ({}, {})", Quoted(self.0), Quoted(self.1))
    }
}
