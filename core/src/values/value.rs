//! Values whose type is known only at run time.

use std::fmt::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::civil::{DateTime, datetime};
use jiff::{SignedDuration, Timestamp};

use super::error::{Error, Result};
use crate::values::{AnyKey, Dynamic, Encoded, Encoder, Literal, Type};

/// The value of a property. `Display` writes it as GQL, and with `{:#}` leaves a time or plain text
/// bare.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value. Unlike a missing property it is indexed, and sorts first.
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number. It never equals a float.
    Integer(i64),
    /// Microseconds since 1970 began, in UTC.
    Timestamp(i64),
    /// A floating-point number. In an index NaN equals itself and sorts first, and -0.0 is 0.0.
    Float(f64),
    /// Text.
    String(String),
    /// Bytes.
    Bytes(Vec<u8>),
    /// The key of an entity.
    Key(AnyKey),
    /// A place on the earth.
    GeoPoint(GeoPoint),
    /// Several values, none of them a list.
    List(Vec<Value>),
    /// A nested entity, whose properties are queried by dotted names.
    Entity(Dynamic),
}

/// A place on the earth, in degrees. Points sort by latitude, then by longitude.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GeoPoint {
    /// From -90 to 90.
    pub latitude: f64,
    /// From -180 to 180.
    pub longitude: f64,
}

impl GeoPoint {
    pub(crate) fn check(self) -> Result<()> {
        if self.latitude.abs() <= 90.0 && self.longitude.abs() <= 180.0 {
            return Ok(());
        }
        Err(Error::bad_input("a latitude is from -90 to 90, and a longitude from -180 to 180"))
    }
}

impl Value {
    pub(crate) fn encode(&self, out: Encoder<'_>) -> Result<()> {
        match self {
            Self::Null => out.null(),
            Self::Bool(value) => out.bool(*value),
            Self::Integer(value) => out.number(Type::Integer, *value),
            Self::Timestamp(micros) => {
                civil(*micros).ok_or_else(|| Error::bad_input("the year is beyond 9999"))?;
                out.number(Type::Timestamp, *micros);
            }
            Self::Float(value) => out.float(*value),
            Self::String(text) => out.raw(Type::String, text.as_bytes()),
            Self::Bytes(bytes) => out.raw(Type::Bytes, bytes),
            Self::Key(key) => out.key(key)?,
            Self::GeoPoint(point) => out.geo_point(*point)?,
            Self::List(items) => out.list(items, Self::encode_element)?,
            Self::Entity(properties) => out.entity(|out| properties.encode(out))?,
        }
        Ok(())
    }

    pub(super) fn encode_element(&self, out: Encoder<'_>) -> Result<()> {
        match self {
            Self::List(_) => Err(Error::invalid("a list cannot hold another list")),
            _ => self.encode(out),
        }
    }

    pub(crate) fn to_literal(&self) -> Result<Literal> {
        Literal::new(|out| self.encode(out))
    }

    pub(crate) fn decode(value: Encoded<'_>) -> Result<Self> {
        Self::decode_nested(value, 0)
    }

    pub(super) fn decode_nested(value: Encoded<'_>, depth: usize) -> Result<Self> {
        Ok(match value.ty() {
            Type::Null => Self::Null,
            Type::Bool => Self::Bool(value.bool()?),
            Type::Integer => Self::Integer(value.number(Type::Integer)?),
            Type::Timestamp => Self::Timestamp(value.number(Type::Timestamp)?),
            Type::Float => Self::Float(value.float()?),
            Type::String => Self::String(value.str()?.to_owned()),
            Type::Bytes => Self::Bytes(value.payload().to_vec()),
            Type::Key => Self::Key(value.key()?),
            Type::GeoPoint => Self::GeoPoint(value.geo_point()?),
            Type::List => {
                let items = value.elements().map(|item| Self::decode_nested(item?, depth));
                Self::List(items.collect::<Result<_>>()?)
            }
            Type::Entity => Self::Entity(Dynamic::decode_nested(value.entity()?, depth + 1)?),
        })
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    bool => Bool, i32 => Integer, u32 => Integer, i64 => Integer, f64 => Float,
    f32 => Float, &str => String, &String => String, String => String, &[u8] => Bytes,
    Vec<u8> => Bytes, AnyKey => Key, GeoPoint => GeoPoint, Dynamic => Entity
}

impl From<Timestamp> for Value {
    fn from(time: Timestamp) -> Self {
        Self::Timestamp(micros(time))
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |at: usize| if at == 0 { "" } else { ", " };
        match self {
            Self::Timestamp(micros) if f.alternate() => Rfc3339(*micros).fmt(f),
            Self::String(text) if f.alternate() && is_plain(text) => f.write_str(text),
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => f.write_str(if *value { "TRUE" } else { "FALSE" }),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Timestamp(micros) => write!(f, "DATETIME('{}')", Rfc3339(*micros)),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::String(text) => Quoted(text).fmt(f),
            Self::Bytes(bytes) => {
                write!(f, "BLOB('{}')", Base64Display::new(bytes, &BASE64_URL_SAFE_NO_PAD))
            }
            Self::Key(key) => write!(f, "{key:?}"),
            Self::GeoPoint(at) => write!(f, "GEOPT({:?}, {:?})", at.latitude, at.longitude),
            Self::List(items) => {
                f.write_str("ARRAY(")?;
                for (at, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(at))?;
                }
                f.write_str(")")
            }
            Self::Entity(properties) => {
                f.write_str("{")?;
                for (at, (name, value, _)) in properties.iter().enumerate() {
                    write!(f, "{}{}: {value}", comma(at), Quoted(name))?;
                }
                f.write_str("}")
            }
        }
    }
}

/// Whether `c` is a control character, or reorders the text around it.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether all of the text can be seen without quotes.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.trim() == text && !text.contains(is_control)
}

/// Text as a GQL string, with no control character left raw.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.contains(is_control) {
            return write!(f, "'{}'", self.0.replace('\'', "''"));
        }
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(f, "{}", c.escape_default())?,
                _ if is_control(c) => write!(f, "\\u{:04x}", u32::from(c))?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}

// Stored time is converted through `DateTime`, which unlike `Timestamp` reaches the last moment
// of 9999: a common way to write "never".
const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

/// Whole microseconds, rounded down.
#[inline]
pub(crate) fn micros(time: Timestamp) -> i64 {
    time.as_second() * 1_000_000 + i64::from(time.subsec_nanosecond().div_euclid(1_000))
}

/// The date and time in UTC, unless the year is outside -9999 to 9999.
pub(crate) fn civil(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

pub(crate) fn civil_micros(time: DateTime) -> i64 {
    time.duration_since(EPOCH).as_nanos().div_euclid(1_000) as i64
}

/// Reads a date with an optional time and offset. Returns its microseconds, and whether the text
/// had an offset. Without one it is read as UTC.
pub(crate) fn parse_time(text: &str) -> Result<(i64, bool), jiff::Error> {
    let pieces = jiff::fmt::temporal::Pieces::parse(text)?;
    let local = civil_micros(pieces.date().to_datetime(pieces.time().unwrap_or_default()));
    let offset = pieces.to_numeric_offset().map(|offset| i64::from(offset.seconds()));
    Ok((local - offset.unwrap_or(0) * 1_000_000, offset.is_some()))
}

/// Microseconds as `2010-07-17T04:40:04.000500Z`.
pub(crate) struct Rfc3339(pub(crate) i64);

impl fmt::Display for Rfc3339 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match civil(self.0) {
            Some(time) => write!(f, "{time:.6}Z"),
            None => write!(f, "{} microseconds", self.0),
        }
    }
}
