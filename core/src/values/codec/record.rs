//! An entity's properties as bytes.
//!
//! A record is a sequence of properties, each a length-prefixed name and a value. A value is a
//! [`Type`] byte, a length and a payload; the type's high bit marks a property as unindexed.
//! Lengths are LEB128. Records describe themselves, so that a program can keep, index and export
//! properties that it knows nothing about.
//!
//! | Type | Payload |
//! |---|---|
//! | null | none |
//! | bool | `00` or `01` |
//! | integer, timestamp (microseconds) | zigzag, little-endian, without trailing zero bytes |
//! | float, geo point | 8 bytes little-endian; twice for a point |
//! | string, bytes, key | the bytes |
//! | list | values, end to end |
//! | nested entity | a record |
//!
//! Three things are there only because Datastore can hold them. A value's *meaning* comes before
//! its type, as `0b` and 4 bytes little-endian. An element of an indexed list may have the high bit
//! too. And a nested entity's key is its unindexed property `__key__`.
//!
//! Nothing here panics on damaged input.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::values::error::{Error, ErrorKind, Result};
use crate::values::value::GeoPoint;
use crate::values::{Annotation, AnyKey, limits};

const UNINDEXED: u8 = 0x80;
/// Stands in the place of a type, and says that a meaning comes first.
const MEANING: u8 = 0x0b;
/// The meaning of bytes that are compressed with zlib.
const COMPRESSED: i32 = 22;

/// The type of a stored value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Type {
    Null = 0,
    Bool = 1,
    Integer = 2,
    Timestamp = 3,
    Float = 4,
    String = 5,
    Bytes = 6,
    Key = 7,
    GeoPoint = 8,
    List = 9,
    Entity = 10,
}

impl Type {
    const ALL: [Self; 11] = {
        use Type::*;
        [Null, Bool, Integer, Timestamp, Float, String, Bytes, Key, GeoPoint, List, Entity]
    };
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Integer => "an integer",
            Self::Timestamp => "a timestamp",
            Self::Float => "a float",
            Self::String => "a string",
            Self::Bytes => "a byte string",
            Self::Key => "a key",
            Self::GeoPoint => "a geo point",
            Self::List => "a list",
            Self::Entity => "a nested entity",
        })
    }
}

/// Writes the properties of a record.
#[derive(Debug)]
pub struct RecordWriter<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
}

impl<'a> RecordWriter<'a> {
    pub(crate) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, depth: 0 }
    }

    /// Whether it writes a nested entity.
    pub(crate) fn is_nested(&self) -> bool {
        self.depth > 0
    }

    /// Starts a property. The encoder must then be given its value.
    #[inline]
    pub(crate) fn property(&mut self, name: &[u8], indexed: bool) -> Encoder<'_> {
        push_length(name.len(), self.out);
        self.out.extend_from_slice(name);
        Encoder { out: self.out, flag: if indexed { 0 } else { UNINDEXED }, depth: self.depth }
    }
}

/// Writes exactly one value.
#[derive(Debug)]
pub struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    /// [`UNINDEXED`] or 0, to be set in the type byte.
    flag: u8,
    depth: usize,
}

impl Encoder<'_> {
    #[inline]
    pub(crate) fn raw(self, ty: Type, payload: &[u8]) {
        self.out.push(ty as u8 | self.flag);
        push_length(payload.len(), self.out);
        self.out.extend_from_slice(payload);
    }

    pub(crate) fn copy(self, value: Encoded<'_>) {
        self.annotated(value.annotation()).raw(value.ty, value.payload);
    }

    /// Gives the value that comes next this annotation.
    #[inline]
    pub(crate) fn annotated(mut self, annotation: Annotation) -> Self {
        if annotation.meaning != 0 {
            self.out.push(MEANING);
            self.out.extend_from_slice(&annotation.meaning.to_le_bytes());
        }
        if annotation.exclude_from_indexes {
            self.flag = UNINDEXED;
        }
        self
    }

    pub(crate) fn null(self) {
        self.raw(Type::Null, &[]);
    }

    pub(crate) fn bool(self, value: bool) {
        self.raw(Type::Bool, &[value.into()]);
    }

    /// Writes an integer, or the microseconds of a timestamp.
    #[inline]
    pub(crate) fn number(self, ty: Type, value: i64) {
        let (payload, length) = zigzag(value);
        self.raw(ty, &payload[..length]);
    }

    pub(crate) fn float(self, value: f64) {
        self.raw(Type::Float, &value.to_le_bytes());
    }

    pub(crate) fn geo_point(self, point: GeoPoint) -> Result<()> {
        point.check()?;
        let halves = [point.latitude.to_le_bytes(), point.longitude.to_le_bytes()];
        self.raw(Type::GeoPoint, halves.as_flattened());
        Ok(())
    }

    pub(crate) fn key(self, key: &AnyKey) -> Result<()> {
        key.check_as_value()?;
        self.raw(Type::Key, key.as_bytes());
        Ok(())
    }

    pub(crate) fn list<T>(
        self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(T, Encoder<'_>) -> Result<()>,
    ) -> Result<()> {
        let depth = self.depth;
        self.container(Type::List, |out| {
            for item in items {
                write(item, Encoder { out, flag: 0, depth })?;
            }
            Ok(())
        })
    }

    /// Writes a nested entity.
    pub fn entity(self, write: impl FnOnce(&mut RecordWriter<'_>) -> Result<()>) -> Result<()> {
        let depth = self.depth + 1;
        if depth > limits::NESTING {
            return Err(too_deep());
        }
        self.container(Type::Entity, |out| write(&mut RecordWriter { out, depth }))
    }

    fn container(self, ty: Type, fill: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.out.push(ty as u8 | self.flag);
        let start = self.out.len();
        fill(self.out)?;
        let end = self.out.len();
        // The length is known only now, so it is appended and then rotated to before the payload.
        push_length(end - start, self.out);
        let width = self.out.len() - end;
        self.out[start..].rotate_right(width);
        Ok(())
    }
}

/// A number's zigzag bytes, and how many of them are stored: trailing zero bytes are left off.
#[inline]
pub(super) fn zigzag(value: i64) -> ([u8; 8], usize) {
    let zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    (zigzag.to_le_bytes(), 8 - zigzag.leading_zeros() as usize / 8)
}

pub(crate) fn too_deep() -> Error {
    let limit = limits::NESTING;
    Error::bad_input(format!("entities nest more than {limit} deep; store the inner ones apart"))
}

/// One value, not yet decoded.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a> {
    ty: Type,
    payload: &'a [u8],
    meaning: i32,
    /// Whether it is an element that its list leaves out of indexes.
    is_excluded: bool,
}

/// Annotations do not count, since no model sees them.
impl PartialEq for Encoded<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.payload == other.payload
    }
}

impl Eq for Encoded<'_> {}

impl<'a> Encoded<'a> {
    #[inline]
    pub(crate) fn new(ty: Type, payload: &'a [u8]) -> Self {
        Self { ty, payload, meaning: 0, is_excluded: false }
    }

    /// The value's meaning and, for an element of a list, whether it is excluded from indexes.
    /// Whether a whole property is indexed is in its [`Field`].
    #[inline]
    pub(crate) fn annotation(self) -> Annotation {
        Annotation { meaning: self.meaning, exclude_from_indexes: self.is_excluded }
    }

    /// Whether the value is compressed bytes, or a list whose meaning marks all its elements as
    /// compressed.
    #[inline]
    pub(crate) fn is_compressed(self) -> bool {
        self.meaning == COMPRESSED && matches!(self.ty, Type::Bytes | Type::List)
    }

    #[inline]
    pub(crate) fn ty(self) -> Type {
        self.ty
    }

    #[inline]
    pub(crate) fn payload(self) -> &'a [u8] {
        self.payload
    }

    /// The payload, if the value has the type.
    #[inline]
    pub(crate) fn expect(self, ty: Type) -> Result<&'a [u8]> {
        if self.ty == ty { Ok(self.payload) } else { Err(self.type_mismatch(ty)) }
    }

    #[cold]
    fn type_mismatch(self, ty: Type) -> Error {
        Error::new(ErrorKind::Incompatible, format!("{} is stored, not {ty}", self.ty))
    }

    pub(crate) fn bool(self) -> Result<bool> {
        Ok(self.expect(Type::Bool)? == [1])
    }

    /// Reads an integer, or the microseconds of a timestamp.
    #[inline]
    pub(crate) fn number(self, ty: Type) -> Result<i64> {
        let payload = self.expect(ty)?;
        if payload.len() > 8 {
            return Err(damaged());
        }
        let zigzag = payload.iter().rfold(0, |word, byte| (word << 8) | u64::from(*byte));
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    pub(crate) fn float(self) -> Result<f64> {
        self.expect(Type::Float)?.try_into().map(f64::from_le_bytes).map_err(|_| damaged())
    }

    #[inline]
    pub(crate) fn str(self) -> Result<&'a str> {
        str::from_utf8(self.expect(Type::String)?).map_err(|_| damaged())
    }

    pub(crate) fn key(self) -> Result<AnyKey> {
        AnyKey::from_bytes(self.expect(Type::Key)?)
    }

    pub(crate) fn geo_point(self) -> Result<GeoPoint> {
        let ([latitude, longitude], []) = self.expect(Type::GeoPoint)?.as_chunks() else {
            return Err(damaged());
        };
        Ok(GeoPoint {
            latitude: f64::from_le_bytes(*latitude),
            longitude: f64::from_le_bytes(*longitude),
        })
    }

    /// The elements of a list, or else the value itself.
    pub(crate) fn elements(self) -> impl Iterator<Item = Result<Encoded<'a>>> {
        let is_list = self.ty == Type::List;
        let mut single = if is_list { None } else { Some(self) };
        let mut rest = if is_list { self.payload } else { &[] };
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return single.take().map(Ok);
            }
            match take_value(&mut rest) {
                Some((element, indexed)) if element.ty != Type::List => {
                    Some(Ok(Encoded { is_excluded: !indexed, ..element }))
                }
                _ => {
                    rest = &[];
                    Some(Err(damaged()))
                }
            }
        })
    }

    /// The properties of a nested entity.
    pub fn entity(self) -> Result<Record<'a>> {
        self.expect(Type::Entity).map(Record)
    }
}

/// One property of a record.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) value: Encoded<'a>,
    pub(crate) indexed: bool,
}

impl<'a> Field<'a> {
    pub(crate) fn name(&self) -> Result<&'a str> {
        str::from_utf8(self.name).map_err(|_| damaged())
    }
}

/// The properties of a record that have not been read yet.
#[derive(Clone, Debug)]
pub struct Record<'a>(pub(crate) &'a [u8]);

impl<'a> Record<'a> {
    /// Takes the next property's value, if it has this name and is not damaged.
    #[inline(always)]
    pub(crate) fn next_if_named(&mut self, name: &str) -> Option<Encoded<'a>> {
        let (length, rest) = self.0.split_first()?;
        let mut rest = rest.strip_prefix(name.as_bytes())?;
        // A name whose length takes more than one byte is left to `find`.
        if usize::from(*length) != name.len() || *length >= 0x80 {
            return None;
        }
        let (value, _) = take_value(&mut rest)?;
        self.0 = rest;
        Some(value)
    }

    pub(crate) fn find(self, name: &[u8]) -> Result<Option<Encoded<'a>>> {
        for field in self {
            let field = field?;
            if field.name == name {
                return Ok(Some(field.value));
            }
        }
        Ok(None)
    }
}

impl<'a> Iterator for Record<'a> {
    type Item = Result<Field<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = take_bytes(&mut self.0).and_then(|name| {
            take_value(&mut self.0).map(|(value, indexed)| Field { name, value, indexed })
        });
        if field.is_none() {
            // Nothing after the damage can be read, so the iteration ends with this error.
            self.0 = &[];
        }
        Some(field.ok_or_else(damaged))
    }
}

/// One value that owns its bytes: the operand of a filter, or a property's default.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Literal {
    #[serde(rename = "type")]
    ty: Type,
    payload: Vec<u8>,
}

impl Literal {
    pub(crate) fn new(write: impl FnOnce(Encoder<'_>) -> Result<()>) -> Result<Self> {
        let mut payload = Vec::with_capacity(32);
        write(Encoder { out: &mut payload, flag: 0, depth: 0 })?;
        let (value, _) = take_value(&mut payload.as_slice()).ok_or_else(damaged)?;
        let ty = value.ty;
        let header = payload.len() - value.payload.len();
        payload.drain(..header);
        Ok(Self { ty, payload })
    }

    pub(crate) fn raw(ty: Type, payload: &[u8]) -> Self {
        Self { ty, payload: payload.to_vec() }
    }

    pub(crate) fn get(&self) -> Encoded<'_> {
        Encoded::new(self.ty, &self.payload)
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match crate::values::Value::decode(self.get()) {
            Ok(value) => write!(f, "{value}"),
            Err(_) => write!(f, "<{}>", self.ty),
        }
    }
}

#[inline]
fn push_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

/// Takes a LEB128 length, and then that many bytes.
#[inline]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *bytes.split_off_first()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return bytes.split_off(..length);
        }
    }
    None
}

/// Takes a value, and says whether it is marked as indexed.
#[inline(always)]
fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<(Encoded<'a>, bool)> {
    let tag = *bytes.split_off_first()?;
    let Some(ty) = Type::ALL.get(usize::from(tag & !UNINDEXED)) else {
        let (value, indexed, rest) = split_value_with_meaning(tag, bytes)?;
        *bytes = rest;
        return Some((value, indexed));
    };
    Some((Encoded::new(*ty, take_bytes(bytes)?), tag & UNINDEXED == 0))
}

/// Like [`take_value`], for a value whose first byte, `tag`, is not a type and so must be
/// [`MEANING`]. Also returns the bytes after the value.
#[cold]
fn split_value_with_meaning(tag: u8, bytes: &[u8]) -> Option<(Encoded<'_>, bool, &[u8])> {
    if tag != MEANING {
        return None;
    }
    let (meaning, mut rest) = bytes.split_first_chunk()?;
    // Calling `take_value` here would make it recursive, and keep it from being inlined.
    let tag = *rest.split_off_first()?;
    let ty = Type::ALL.get(usize::from(tag & !UNINDEXED))?;
    let payload = take_bytes(&mut rest)?;
    let value = Encoded { meaning: i32::from_le_bytes(*meaning), ..Encoded::new(*ty, payload) };
    Some((value, tag & UNINDEXED == 0, rest))
}

#[cold]
fn damaged() -> Error {
    Error::corrupt("the stored entity")
}
