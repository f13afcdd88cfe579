//! The one error type, whose kinds are chosen by what the caller does next.

use std::fmt;
use std::sync::Arc;

use crate::key::AnyKey;
use crate::manifest::IndexDefinition;

/// A result whose error is an [`Error`] unless it says otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms of what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request breaks a rule or a limit. Change it: repeating it will not help.
    Invalid,
    /// The query needs an index. Add [`Error::missing_index`] to `index.yaml`.
    MissingIndex,
    /// The entity to update or delete is gone.
    NotFound,
    /// The key is taken. Choose another, or read what is there.
    AlreadyExists,
    /// Another entity has the same unique value. [`Error::properties`] says which to change.
    Duplicate,
    /// Something else wrote first, and this changed nothing. Read again and decide anew.
    Conflict,
    /// The store cannot serve now, and this changed nothing. Try again later.
    Unavailable,
    /// The store has been closed, or has failed for good, and this changed nothing. Open it again.
    Closed,
    /// The write may or may not have happened. Read before repeating it.
    OutcomeUnknown,
    /// The store's format or contents do not suit this program. Change one of them.
    Incompatible,
    /// Stored bytes are damaged. Restore a backup.
    Corrupt,
}

/// A failure, with its [kind](Error::kind), the key or index concerned, and its cause.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    key: Option<AnyKey>,
    index: Option<IndexDefinition>,
    properties: Vec<String>,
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
            index: None,
            properties: Vec::new(),
            source: None,
        }))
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

    /// The entity concerned, if there is one.
    pub fn key(&self) -> Option<&AnyKey> {
        self.0.key.as_ref()
    }

    /// With [`ErrorKind::MissingIndex`], the index that would serve the query.
    pub fn missing_index(&self) -> Option<&IndexDefinition> {
        self.0.index.as_ref()
    }

    /// The stored names of the properties that are a [duplicate](ErrorKind::Duplicate), or of the
    /// one that a validator refused.
    pub fn properties(&self) -> impl Iterator<Item = &str> {
        self.0.properties.iter().map(String::as_str)
    }

    pub(crate) fn with_properties<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.0.properties = names.into_iter().map(str::to_owned).collect();
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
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
    pub(crate) fn in_property(self, name: &str) -> Self {
        self.within(format_args!("property `{name}`"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = &self.0.key {
            write!(f, "{key:?}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

/// Readable as it stands, since `unwrap` and a `main` that returns an error both print this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)?;
        std::iter::successors(std::error::Error::source(self), |cause| cause.source())
            .try_for_each(|cause| write!(f, ": {cause}"))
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
    nearest.map_or_else(String::new, |nearest| format!("; did you mean `{nearest}`?"))
}
