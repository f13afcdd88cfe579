//! The last part of a key: an id or a name.

use std::borrow::Cow;

/// What tells an entity from its siblings of the same kind: a positive number, or a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id<'a> {
    /// A number, from 1 up. It differs from the name with the same digits.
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
