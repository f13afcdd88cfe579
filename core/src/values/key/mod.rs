//! Keys: a namespace and a path of (kind, id or name), held as the bytes that sort them.
//!
//! The bytes are the namespace, and then each element's kind and its id or name. The namespace and
//! the kinds are [escaped text](crate::values::ordered).
//!
//! | Id or name | Bytes |
//! |---|---|
//! | negative id | `00`, then all 8 bytes, big-endian |
//! | other id | one byte that is `01` plus the length, then the significant bytes, big-endian |
//! | name | `10`, then escaped text |
//!
//! So ids sort before names, a parent sorts just before its descendants, and only their bytes start
//! with the parent's.
//!
//! ```text
//! KEY('Book', 'a', 'Page', 258)  =  00  "Book" 00  10 "a" 00  "Page" 00  03 01 02
//! ```

mod app_engine;
mod id;
mod metadata;
mod text;

use std::borrow::{Borrow, Cow};

pub use self::id::{Id, ToId};
pub(crate) use self::metadata::Metadata;
use crate::values::error::{Error, Result};
use crate::values::{Buffer, limits, push_text, unescape};

const NEGATIVE_ID: u8 = 0x00;
const ID: u8 = 0x01;
const NAME: u8 = 0x10;

/// The key of an entity of any kind. Keys compare in Datastore's order.
///
/// Making a key never fails. One that breaks a [limit](crate::limits) is refused when it is used.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AnyKey(Buffer);

impl AnyKey {
    /// A root key in the default namespace.
    pub fn new(kind: &str, id: impl ToId) -> Self {
        Self::under(&[0], kind, &id.to_id())
    }

    /// The key of a child of this entity.
    #[must_use]
    pub fn child(&self, kind: &str, id: impl ToId) -> Self {
        Self::under(&self.0, kind, &id.to_id())
    }

    /// The same path in another namespace.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        let mut bytes = namespace_prefix(namespace);
        bytes.extend_from_slice(self.split().1);
        Self(bytes)
    }

    /// The namespace, which is empty by default.
    pub fn namespace(&self) -> Cow<'_, str> {
        text(self.split().0)
    }

    /// The kind of the entity: that of the path's last element.
    pub fn kind(&self) -> Cow<'_, str> {
        self.last_element().map(|element| text(element.kind)).unwrap_or_default()
    }

    /// The id or name of the path's last element.
    pub fn id(&self) -> Id<'_> {
        self.last_element().map_or(Id::Number(0), |element| element.id())
    }

    /// Each element's kind and id, from the root down.
    pub fn path(&self) -> impl Iterator<Item = (Cow<'_, str>, Id<'_>)> {
        self.elements().map(|element| (text(element.kind), element.id()))
    }

    /// The key one step nearer the root.
    pub fn parent(&self) -> Option<Self> {
        self.ancestors().last().map(|bytes| Self(Buffer::from_slice(bytes)))
    }

    /// The root of the path, which names the entity group.
    #[must_use]
    pub fn root(&self) -> Self {
        Self(Buffer::from_slice(self.ancestors().next().unwrap_or(&self.0)))
    }

    /// Whether this is `ancestor`, or descends from it.
    pub fn is_under(&self, ancestor: &AnyKey) -> bool {
        self.0.starts_with(&ancestor.0)
    }

    /// The bytes that a backend stores. They sort as the keys do.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Reads what [`as_bytes`](Self::as_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let key = Self(Buffer::from_slice(bytes));
        // Equal keys must have equal bytes, so only the canonical encoding is accepted.
        let mut rebuilt = namespace_prefix(&key.namespace());
        let prefix_length = rebuilt.len();
        for (kind, id) in key.path() {
            push_element(&kind, &id, &mut rebuilt);
        }
        if rebuilt.len() > prefix_length && *rebuilt == *bytes {
            Ok(key)
        } else {
            Err(Error::corrupt("a stored key"))
        }
    }

    /// Takes bytes that a backend has vouched for. If they are not a key, the accessors return
    /// nonsense but do not panic.
    #[inline]
    pub(crate) fn from_stored(bytes: &[u8]) -> Self {
        Self(Buffer::from_slice(bytes))
    }

    /// Builds a key from a path, or nothing from an empty one.
    pub(crate) fn from_path<'a>(
        namespace: &str,
        path: impl IntoIterator<Item = (&'a str, Id<'a>)>,
    ) -> Option<Self> {
        let mut bytes = namespace_prefix(namespace);
        let prefix_length = bytes.len();
        for (kind, id) in path {
            push_element(kind, &id, &mut bytes);
        }
        (bytes.len() > prefix_length).then_some(Self(bytes))
    }

    /// The key of a child of `parent`, which is a key's bytes or a namespace's prefix.
    pub(crate) fn under(parent: &[u8], kind: &str, id: &Id<'_>) -> Self {
        let mut bytes = Buffer::from_slice(parent);
        push_element(kind, id, &mut bytes);
        Self(bytes)
    }

    /// What every key of this namespace starts with.
    pub(crate) fn namespace_prefix(&self) -> &[u8] {
        &self.0[..self.0.len() - self.split().1.len()]
    }

    /// The bytes of each ancestor, from the root down, without the key itself.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &[u8]> {
        let inner = self.elements().filter(|element| element.bytes_after > 0);
        inner.map(|element| &self.0[..self.0.len() - element.bytes_after])
    }

    /// Whether it is of one of the store's own kinds, whose names are reserved.
    pub(crate) fn is_internal(&self) -> bool {
        is_reserved(&self.kind())
    }

    /// Refuses a key that breaks a limit or uses a reserved name.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_with(Purpose::Entity)
    }

    /// Like [`check`](Self::check), for a key that is a value, which may be of a
    /// [metadata kind](Metadata).
    pub(crate) fn check_as_value(&self) -> Result<()> {
        self.check_with(Purpose::Value)
    }

    /// Like [`check`](Self::check), for the key of a nested entity, whose last id may be 0 to say
    /// that it has none.
    pub(crate) fn check_nested(&self) -> Result<()> {
        self.check_with(Purpose::Nested)
    }

    /// Whether any element of its path has a negative id.
    pub(crate) fn has_negative_id(&self) -> bool {
        self.elements().any(|element| matches!(element.id, RawId::Number(..0)))
    }

    fn check_with(&self, purpose: Purpose) -> Result<()> {
        if self.0.len() > limits::KEY_BYTES {
            let size = self.0.len();
            let limit = limits::KEY_BYTES;
            return Err(Error::bad_input(format!(
                "a key of {size} bytes is over the limit of {limit}; use shorter names"
            )));
        }
        self.check_path(purpose).map_err(|error| error.with_key(self))
    }

    fn check_path(&self, purpose: Purpose) -> Result<()> {
        check_namespace(self.split().0)?;
        for (depth, element) in self.elements().enumerate() {
            if depth == limits::KEY_DEPTH {
                return Err(Error::bad_input(format!(
                    "a key has at most {depth} elements; keep the parent's key in a property"
                )));
            }
            let kind = unescape(element.kind);
            let is_metadata = || str::from_utf8(&kind).ok().and_then(Metadata::of_kind).is_some();
            if purpose != Purpose::Value || !is_metadata() {
                check_name("a kind", &kind)?;
            }
            let may_be_incomplete = purpose == Purpose::Nested && element.bytes_after == 0;
            match element.id {
                RawId::Name(name) => check_name("a key's name", &unescape(name))?,
                RawId::Number(0) if !may_be_incomplete => {
                    return Err(Error::bad_input("an id must be 1 or more, or negative"));
                }
                RawId::Number(_) => {}
            }
        }
        Ok(())
    }

    /// The escaped namespace, and the path.
    #[inline]
    fn split(&self) -> (&[u8], &[u8]) {
        let mut path = self.0.as_slice();
        let namespace = take_text(&mut path).unwrap_or_default();
        (namespace, path)
    }

    #[inline]
    fn last_element(&self) -> Option<Element<'_>> {
        self.elements().find(|element| element.bytes_after == 0)
    }

    #[inline]
    fn elements(&self) -> impl Iterator<Item = Element<'_>> {
        let mut rest = self.split().1;
        std::iter::from_fn(move || {
            let kind = take_text(&mut rest)?;
            let id = match *rest.split_off_first()? {
                NAME => RawId::Name(take_text(&mut rest)?),
                tag => {
                    let digits = rest.split_off(..id_length(tag))?;
                    RawId::Number(digits.iter().fold(0, |id, byte| (id << 8) | i64::from(*byte)))
                }
            };
            Some(Element { kind, id, bytes_after: rest.len() })
        })
    }
}

/// What a key is checked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Entity,
    Nested,
    Value,
}

impl Clone for AnyKey {
    #[inline]
    fn clone(&self) -> Self {
        // `SmallVec`'s own `clone` copies byte by byte.
        Self(Buffer::from_slice(&self.0))
    }
}

impl Borrow<[u8]> for AnyKey {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

struct Element<'a> {
    kind: &'a [u8],
    id: RawId<'a>,
    /// How many bytes of the key follow this element.
    bytes_after: usize,
}

enum RawId<'a> {
    Number(i64),
    Name(&'a [u8]),
}

impl<'a> Element<'a> {
    fn id(&self) -> Id<'a> {
        match self.id {
            RawId::Number(number) => Id::Number(number),
            RawId::Name(name) => Id::Name(text(name)),
        }
    }
}

fn push_element(kind: &str, id: &Id<'_>, out: &mut Buffer) {
    push_text(kind.as_bytes(), out);
    match id {
        Id::Number(number) => {
            let leading_zero_bytes = number.leading_zeros() as usize / 8;
            let digits = &number.to_be_bytes()[leading_zero_bytes..];
            out.push(if *number < 0 { NEGATIVE_ID } else { ID + digits.len() as u8 });
            out.extend_from_slice(digits);
        }
        Id::Name(name) => {
            out.push(NAME);
            push_text(name.as_bytes(), out);
        }
    }
}

/// How many bytes follow the tag of an id.
#[inline]
fn id_length(tag: u8) -> usize {
    if tag == NEGATIVE_ID { size_of::<i64>() } else { usize::from(tag - ID) }
}

/// Takes escaped text and its terminator, and returns the text.
#[inline]
fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = bytes.iter().position(|byte| *byte == 0)?;
    let text = bytes.split_off(..end);
    bytes.split_off_first();
    text
}

fn text(escaped: &[u8]) -> Cow<'_, str> {
    match unescape(escaped) {
        // On valid text, `from_utf8_lossy` is several times slower than `from_utf8`.
        Cow::Borrowed(bytes) => match str::from_utf8(bytes) {
            Ok(text) => Cow::Borrowed(text),
            Err(_) => String::from_utf8_lossy(bytes),
        },
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    }
}

/// What every key of `namespace` starts with.
pub(crate) fn namespace_prefix(namespace: &str) -> Buffer {
    let mut prefix = Buffer::new();
    push_text(namespace.as_bytes(), &mut prefix);
    prefix
}

/// The length of the key that starts `bytes`, with the `00` that follows it in an index entry.
/// Every byte has been XORed with `mask`.
pub(crate) fn terminated_length(bytes: &[u8], mask: u8) -> Option<usize> {
    let mut at = past_text(bytes, 0, mask)?;
    while *bytes.get(at)? != mask {
        at = past_element(bytes, at, mask)?;
    }
    Some(at + 1)
}

/// The length of the root key that starts `bytes`. It may run past their end.
pub(crate) fn root_length(bytes: &[u8]) -> Option<usize> {
    past_element(bytes, past_text(bytes, 0, 0)?, 0)
}

/// The offset just after the path element that starts at `at`.
fn past_element(bytes: &[u8], at: usize, mask: u8) -> Option<usize> {
    let at = past_text(bytes, at, mask)?;
    match bytes.get(at)? ^ mask {
        NAME => past_text(bytes, at + 1, mask),
        tag => Some(at + 1 + id_length(tag)),
    }
}

/// The offset just after the terminator of the text that starts at `at`.
fn past_text(bytes: &[u8], at: usize, mask: u8) -> Option<usize> {
    Some(at + memchr::memchr(mask, bytes.get(at..)?)? + 1)
}

pub(crate) fn check_namespace(namespace: &[u8]) -> Result<()> {
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    if namespace.len() > limits::NAMESPACE_BYTES || !namespace.iter().all(allowed) {
        return Err(Error::bad_input(format!(
            "a namespace is at most {} letters, digits, dots, hyphens and underscores",
            limits::NAMESPACE_BYTES
        )));
    }
    if namespace.is_empty() { Ok(()) } else { check_name("a namespace", namespace) }
}

/// Whether a name is of the form `__x__`, which the store keeps for itself.
#[inline]
pub(crate) fn is_reserved(name: &str) -> bool {
    name.len() >= 4 && name.starts_with("__") && name.ends_with("__")
}

/// Checks a kind, a key's name or a property's name; `what` says which.
#[inline]
pub(crate) fn check_name(what: &str, name: &[u8]) -> Result<()> {
    let problem = match name {
        [] => "must not be empty".to_owned(),
        [b'_', b'_', .., b'_', b'_'] => "of the form `__x__` is reserved".to_owned(),
        _ if name.len() > limits::NAME_BYTES => {
            format!("has at most {} bytes, not {}; shorten it", limits::NAME_BYTES, name.len())
        }
        _ => return Ok(()),
    };
    Err(Error::bad_input(format!("{what} {problem}")))
}
