//! The last part of a key: an id or a name.

use std::borrow::Cow;

/// What tells an entity from its siblings of the same kind: a number, or a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id<'a> {
    /// A number other than 0. It differs from the name with the same digits.
    Number(i64),
    /// A name: not empty, at most 1,500 bytes, and not of the reserved form `__x__`.
    Name(Cow<'a, str>),
}

impl Id<'_> {
    /// The number, if it is one.
    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// The name, if it is one.
    pub fn name(&self) -> Option<&str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}

/// Starts each name that [`Id::of_text`] has had to change.
#[cfg(feature = "store")]
const ESCAPE: char = '~';

#[cfg(feature = "store")]
impl<'a> Id<'a> {
    /// A valid name for any text, such as a user's. Different texts get different names.
    ///
    /// Most texts are their own name. One that is empty, is of the form `__x__` or starts with `~`
    /// gets a `~` in front. One that is too long becomes `~#` and its SHA-256.
    pub fn of_text(text: &'a str) -> Self {
        use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
        use sha2::{Digest, Sha256};

        let needs_escape = text.is_empty() || text.starts_with(ESCAPE) || super::is_reserved(text);
        let name: Cow<'_, str> =
            if needs_escape { format!("{ESCAPE}{text}").into() } else { text.into() };
        if name.len() <= crate::values::limits::NAME_BYTES {
            return Self::Name(name);
        }
        let digest = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text));
        Self::Name(format!("{ESCAPE}#{digest}").into())
    }

    /// The text that [`of_text`](Self::of_text) was given, unless it was too long to keep.
    pub fn text(&self) -> Option<&str> {
        let name = self.name()?;
        match name.strip_prefix(ESCAPE) {
            Some(digest) if digest.starts_with('#') => None,
            Some(text) => Some(text),
            None => Some(name),
        }
    }
}

/// What can identify an entity: an `i64`, a string or an [`Id`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the id of a key",
    note = "use an `i64` or a string"
)]
pub trait ToId {
    /// The id or name.
    fn to_id(&self) -> Id<'_>;
}

impl ToId for i64 {
    fn to_id(&self) -> Id<'_> {
        Id::Number(*self)
    }
}

impl ToId for str {
    fn to_id(&self) -> Id<'_> {
        Id::Name(self.into())
    }
}

impl ToId for String {
    fn to_id(&self) -> Id<'_> {
        Id::Name(self.into())
    }
}

impl ToId for Id<'_> {
    fn to_id(&self) -> Id<'_> {
        match self {
            Self::Number(number) => Id::Number(*number),
            Self::Name(name) => Id::Name(Cow::Borrowed(name)),
        }
    }
}

impl<T: ToId + ?Sized> ToId for &T {
    fn to_id(&self) -> Id<'_> {
        T::to_id(self)
    }
}
