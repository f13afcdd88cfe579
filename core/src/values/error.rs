//! The one error type, whose kinds are chosen by what the caller does next.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::index_definition::IndexDefinition;
use crate::values::AnyKey;

/// A result whose error is an [`Error`] unless it says otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms of what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request breaks a rule or a limit. Change it: repeating it will not help.
    /// [`Error::is_bad_input`] says whether its data is at fault, or the program.
    Invalid,
    /// The query needs an index. Add [`Error::missing_index`] to `index.yaml`.
    MissingIndex,
    /// The entity to update or delete is gone.
    NotFound,
    /// The key is taken. Choose another, or read what is there.
    AlreadyExists,
    /// Another entity has the same unique value. [`Error::properties`] says which to change.
    Duplicate,
    /// The write refers to an entity that does not exist, or the delete is of one that another
    /// still refers to. [`Error::other_key`] says which.
    BrokenReference,
    /// Something else wrote first, and this changed nothing. Read again and decide anew.
    Conflict,
    /// The store cannot serve now, and this changed nothing. Try again later.
    Unavailable,
    /// The store has been closed, or has failed for good, and this changed nothing. Open it again.
    Closed,
    /// The write may or may not have happened. Read before repeating it.
    OutcomeUnknown,
    /// A call that writes many entities stopped part-way. [`Error::written`] says which it wrote,
    /// and it wrote no other; the error's source says why it stopped.
    Incomplete,
    /// The store's format or contents do not suit this program. Change one of them.
    Incompatible,
    /// Stored bytes are damaged. Restore a backup.
    Corrupt,
}

/// What is wrong with one part of the data that a call was given, in words for whoever typed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FieldError {
    /// The stored name of the property, dotted if it is nested. There is none if the fault is not
    /// in one property.
    pub field: Option<String>,
    /// The message alone, as a validator gave it.
    pub message: String,
}

/// A failure, with its [kind](Error::kind), the key or index concerned, and its cause.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    key: Option<AnyKey>,
    /// Whether `key` has an automatic id which the refused write never took.
    is_key_unused: bool,
    other_key: Option<AnyKey>,
    position: Option<usize>,
    field_errors: Vec<FieldError>,
    index: Option<IndexDefinition>,
    properties: Vec<String>,
    /// Positions in a batch, with their keys.
    written: Vec<(usize, AnyKey)>,
    in_doubt: Vec<(usize, AnyKey)>,
    /// Whether the work was prepared under a catalogue that has changed since, and should be done
    /// anew.
    is_stale: bool,
    /// Whether a read may succeed if it starts again with a new view.
    is_view_lost: bool,
    /// Whether a delete would fit in several transactions, and does not in one.
    is_large_cascade: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Makes an error, for a backend or a custom property type.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            message,
            key: None,
            is_key_unused: false,
            other_key: None,
            position: None,
            field_errors: Vec::new(),
            index: None,
            properties: Vec::new(),
            written: Vec::new(),
            in_doubt: Vec::new(),
            is_stale: false,
            is_view_lost: false,
            is_large_cascade: false,
            source: None,
        }))
    }

    /// For a backend: the [`Unavailable`](ErrorKind::Unavailable) error of a view that cannot go
    /// on, although a new one could. A read that has returned nothing yet then starts again.
    pub fn view_lost(message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::Unavailable, message);
        error.0.is_view_lost = true;
        error
    }

    pub(crate) fn is_view_lost(&self) -> bool {
        self.0.is_view_lost
    }

    /// Adds the underlying cause.
    #[must_use]
    pub fn with_source(
        mut self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// Names the entity concerned, unless one is named already.
    #[must_use]
    pub fn with_key(mut self, key: &AnyKey) -> Self {
        self.0.key.get_or_insert_with(|| key.clone());
        self
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The entity concerned, if there is one. A refused insert with an automatic id has none.
    pub fn key(&self) -> Option<&AnyKey> {
        self.0.key.as_ref().filter(|_| !self.0.is_key_unused)
    }

    /// With a [duplicate](ErrorKind::Duplicate), the entity that owns the value, unless the same
    /// call inserts that entity. With a [broken reference](ErrorKind::BrokenReference), the entity
    /// that is missing, or the one that still refers to the entity being deleted.
    ///
    /// No message names this key, since a message may reach another user.
    pub fn other_key(&self) -> Option<&AnyKey> {
        self.0.other_key.as_ref()
    }

    /// Which of a call's writes was refused, counted from 0.
    pub fn position(&self) -> Option<usize> {
        self.0.position
    }

    /// Whether the call's data is at fault, and not the program or the store. A web app answers
    /// 422.
    ///
    /// Data is at fault if a validator refused it, if it is over a limit, is a duplicate or refers
    /// to nothing, or if it is text that cannot be read as a key, a cursor or a version.
    pub fn is_bad_input(&self) -> bool {
        !self.0.field_errors.is_empty()
    }

    /// What is wrong with [bad input](Self::is_bad_input), field by field. It is empty for any
    /// other error.
    pub fn field_errors(&self) -> &[FieldError] {
        &self.0.field_errors
    }

    /// With [`ErrorKind::MissingIndex`], the index that would serve the query.
    pub fn missing_index(&self) -> Option<&IndexDefinition> {
        self.0.index.as_ref()
    }

    /// The stored names of the properties that are a [duplicate](ErrorKind::Duplicate), or of
    /// those that validators refused.
    pub fn properties(&self) -> impl Iterator<Item = &str> {
        self.0.properties.iter().map(String::as_str)
    }

    /// The entities that a call such as `put_many` or `delete_many` wrote before it stopped, each
    /// with its position in the call. Those that are neither here nor [in doubt](Self::in_doubt)
    /// were not written.
    pub fn written(&self) -> &[(usize, AnyKey)] {
        &self.0.written
    }

    /// The entities that a call such as `put_many` may or may not have written. Read them before
    /// writing them again.
    pub fn in_doubt(&self) -> &[(usize, AnyKey)] {
        &self.0.in_doubt
    }

    pub(crate) fn with_batch(
        mut self,
        written: Vec<(usize, AnyKey)>,
        in_doubt: Vec<(usize, AnyKey)>,
    ) -> Self {
        self.0.written = written;
        self.0.in_doubt = in_doubt;
        self
    }

    /// Says that work stopped on this error after it had changed something. An outcome that is
    /// unknown stays so, since repeating the rest could write some of it twice.
    pub(crate) fn after(self, progress: impl fmt::Display) -> Self {
        let kind = match self.kind() {
            ErrorKind::OutcomeUnknown => ErrorKind::OutcomeUnknown,
            _ => ErrorKind::Incomplete,
        };
        Self::new(kind, format!("it stopped after {progress}")).with_source(self)
    }

    pub(crate) fn stale() -> Self {
        let mut error = Self::new(ErrorKind::Conflict, "the store's catalogue changed meanwhile");
        error.0.is_stale = true;
        error
    }

    /// The refusal of deletes that would fit in several transactions.
    pub(crate) fn large_cascade(message: impl Into<String>) -> Self {
        let mut error = Self::invalid(message);
        error.0.is_large_cascade = true;
        error
    }

    pub(crate) fn is_large_cascade(&self) -> bool {
        self.0.is_large_cascade
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.0.is_stale
    }

    /// Whether the same call may succeed later, with nothing changed in the program or the data.
    pub(crate) fn is_transient(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind(), Conflict | Unavailable | Closed | OutcomeUnknown | Incomplete)
    }

    /// Whether a long-running task, such as a watcher, should just try again after this error.
    pub(crate) fn is_worth_retrying(&self) -> bool {
        self.is_transient() && self.kind() != ErrorKind::Closed
    }

    /// Names the entity concerned, in place of any other.
    pub(crate) fn for_key(mut self, key: &AnyKey) -> Self {
        self.0.key = Some(key.clone());
        self
    }

    pub(crate) fn with_properties<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.0.properties = names.into_iter().map(str::to_owned).collect();
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        if kind != ErrorKind::Invalid {
            self.0.field_errors.clear();
        }
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_other_key(mut self, key: &AnyKey) -> Self {
        self.0.other_key = Some(key.clone());
        self
    }

    /// Says which write of a call was refused, and whether its id is automatic.
    pub(crate) fn at(mut self, position: usize, is_automatic: bool) -> Self {
        self.0.position = Some(position);
        self.0.is_key_unused = is_automatic && self.is_bad_input();
        self
    }

    /// Records the position of the refused write, if it is one of `writes`, which start at `offset`
    /// in their call. Each is a key, and whether its id is automatic.
    pub(crate) fn among<'a>(
        mut self,
        offset: usize,
        writes: impl Iterator<Item = (&'a AnyKey, bool)>,
    ) -> Self {
        for (position, (key, is_automatic)) in (offset..).zip(writes) {
            // An automatic id of a refused call is never used, so the caller is not given it.
            if is_automatic && self.other_key() == Some(key) {
                self.0.other_key = None;
            }
            if self.0.key.as_ref() == Some(key) {
                self = self.at(position, is_automatic);
            }
        }
        self
    }

    /// Marks the error as bad input, with a [`FieldError`] for each of these properties. With no
    /// names, there is one for the data as a whole.
    pub(crate) fn blaming<'a>(
        mut self,
        names: impl IntoIterator<Item = &'a str>,
        message: &str,
    ) -> Self {
        self = self.with_properties(names);
        let blame = |field| FieldError { field, message: message.to_owned() };
        self.0.field_errors = match self.0.properties.as_slice() {
            [] => vec![blame(None)],
            names => names.iter().map(|name| blame(Some(name.clone()))).collect(),
        };
        self
    }

    /// A refusal of data that may have come from a user. What follows a semicolon is advice to
    /// the programmer, which its [`FieldError`] leaves out.
    #[cold]
    pub(crate) fn bad_input(message: impl Into<String>) -> Self {
        let message = message.into();
        let (problem, _) = message.split_once("; ").unwrap_or((&message, ""));
        Self::invalid(&message).blaming([], problem)
    }

    /// Joins refusals of bad input into one error, with all their messages and field errors.
    pub(crate) fn all(refusals: impl IntoIterator<Item = Self>) -> Option<Self> {
        refusals.into_iter().reduce(|mut all, next| {
            all.0.message = format!("{}; {}", all.0.message, next.0.message);
            all.0.properties.extend(next.0.properties);
            all.0.field_errors.extend(next.0.field_errors);
            all
        })
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn corrupt(what: &str) -> Self {
        Self::new(ErrorKind::Corrupt, format!("{what} is damaged"))
    }

    pub(crate) fn needs_index(index: IndexDefinition) -> Self {
        let message = format!("this query needs an index; add it to index.yaml:\n\n{index}");
        let mut error = Self::new(ErrorKind::MissingIndex, message);
        error.0.index = Some(index);
        error
    }

    /// Says where the error arose, ahead of its message.
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    #[cold]
    pub(crate) fn in_property(mut self, name: &str) -> Self {
        for error in &mut self.0.field_errors {
            error.field = Some(match &error.field {
                Some(inner) => format!("{name}.{inner}"),
                None => name.to_owned(),
            });
        }
        self.within(format_args!("property `{name}`"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = self.key() {
            write!(f, "{key:?}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

/// Readable as it stands, since `unwrap` and a `main` that returns an error both print this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)?;
        let mut next = std::error::Error::source(self);
        while let Some(cause) = next {
            write!(f, ": {cause}")?;
            next = cause.source();
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// Ends a message about an unknown name with the nearest known one, if there is any.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let distance = |known: &&str| strsim::damerau_levenshtein(&name, &known.to_lowercase());
    let nearest = known.into_iter().min_by_key(distance);
    match nearest {
        Some(nearest) => format!("; did you mean `{nearest}`?"),
        None => String::new(),
    }
}
