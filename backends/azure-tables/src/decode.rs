//! The service's JSON as rows.
//!
//! A member's type may be named before or after it, so a row's members are gathered first, as
//! slices of the reply, and typed afterwards. A null is an absent column.

use std::{borrow::Cow, fmt};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{Timestamp, civil::DateTime, fmt::temporal::Pieces, tz::Offset};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};

use crate::{BoxError, ETag, Error, Result, Row, Value, error::Quoted};

/// Parses the body of a reply.
pub(crate) fn json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let malformed = |why: &dyn fmt::Display| Error::decode(format!("malformed reply: {why}"));
    let text = str::from_utf8(body).map_err(|why| malformed(&why))?;
    serde_json::from_str(text).map_err(|why| malformed(&why))
}

/// The body of a reply that lists rows or tables.
#[derive(Deserialize)]
pub(crate) struct Listing<T> {
    pub(crate) value: T,
}

/// An array of rows, read with one scratch space.
pub(crate) struct Rows(pub(crate) Vec<Row>);

impl<'de> Deserialize<'de> for Rows {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Rows {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        let mut members = Members::default();
        while let Some(row) = array.next_element_seed(&mut members)? {
            self.0.push(row);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Members::default().deserialize(deserializer)
    }
}

/// One row's columns and type names. Both are empty between rows.
#[derive(Default)]
struct Members<'de> {
    columns: Vec<(Cow<'de, str>, Scalar<'de>)>,
    types: Vec<(Cow<'de, str>, Cow<'de, str>)>,
}

const TYPE_SUFFIX: &str = "@odata.type";

impl<'de> DeserializeSeed<'de> for &mut Members<'de> {
    type Value = Row;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Row, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for &mut Members<'de> {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Row, A::Error> {
        let (mut partition_key, mut row_key, mut etag, mut timestamp) = (None, None, None, None);
        while let Some(Text(name)) = map.next_key()? {
            match &*name {
                "PartitionKey" => partition_key = Some(map.next_value::<Text>()?),
                "RowKey" => row_key = Some(map.next_value::<Text>()?),
                "Timestamp" => timestamp = map.next_value::<Option<Text>>()?,
                "odata.etag" => etag = map.next_value::<Option<String>>()?,
                _ if name.ends_with(TYPE_SUFFIX) => {
                    self.types.push((name, map.next_value::<Text>()?.0));
                }
                _ if name.starts_with("odata.") => _ = map.next_value::<de::IgnoredAny>()?,
                _ => self.columns.push((name, map.next_value()?)),
            }
        }

        let mut row = Row::new(
            partition_key.ok_or_else(|| de::Error::missing_field("PartitionKey"))?.0,
            row_key.ok_or_else(|| de::Error::missing_field("RowKey"))?.0,
        );
        let misfit = |row: &Row, name: &str, why: &dyn fmt::Display| {
            de::Error::custom(format_args!("column {} of {}: {why}", Quoted(name), row.name()))
        };
        let timestamp = timestamp.map(|Text(text)| text.parse::<Timestamp>()).transpose();
        row.timestamp = timestamp.map_err(|why| misfit(&row, "Timestamp", &why))?;
        row.etag = etag.map(ETag::new);
        row.columns.reserve_exact(self.columns.len());
        for (name, scalar) in self.columns.drain(..) {
            let named = self.types.iter().find(|(member, _)| {
                member.len() == name.len() + TYPE_SUFFIX.len() && member.starts_with(&*name)
            });
            match scalar.typed(named.map(|(_, type_name)| &**type_name)) {
                Ok(Some(value)) => row.set(&name, value),
                Ok(None) => {}
                Err(why) => return Err(misfit(&row, &name, &why)),
            }
        }
        self.types.clear();
        Ok(row)
    }
}

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A JSON value whose Edm type is not yet known.
enum Scalar<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
}

impl Scalar<'_> {
    fn typed(self, type_name: Option<&str>) -> Result<Option<Value>, BoxError> {
        Ok(Some(match (self, type_name) {
            (Self::Null, _) => return Ok(None),
            (Self::Text(text), None | Some("Edm.String")) => Value::String(text.into_owned()),
            (Self::Text(text), Some("Edm.Binary")) => Value::Binary(STANDARD.decode(&*text)?),
            (Self::Text(text), Some("Edm.DateTime")) => Value::DateTime(utc(&text)?),
            (Self::Text(text), Some("Edm.Guid")) => Value::Guid(text.parse()?),
            (Self::Text(text), Some("Edm.Int64")) => Value::Int64(text.parse()?),
            (Self::Text(text), Some("Edm.Double")) => Value::Double(text.parse()?),
            // Azurite hands these two back in whichever form their writer used.
            (Self::Text(text), Some("Edm.Int32")) => Value::Int32(text.parse()?),
            (Self::Text(text), Some("Edm.Boolean")) => Value::Boolean(text.parse()?),
            (Self::Boolean(flag), None | Some("Edm.Boolean")) => Value::Boolean(flag),
            (Self::Integer(n), None) => n.try_into().map_or(Value::Int64(n), Value::Int32),
            (Self::Integer(n), Some("Edm.Int32")) => Value::Int32(n.try_into()?),
            (Self::Integer(n), Some("Edm.Int64")) => Value::Int64(n),
            (Self::Integer(n), Some("Edm.Double")) => Value::Double(n as f64),
            (Self::Float(x), None | Some("Edm.Double")) => Value::Double(x),
            (_, Some(name)) => return Err(format!("the value is not an {}", Quoted(name)).into()),
        }))
    }
}

/// Parses by way of the pieces, since the last day of 9999 is no `Timestamp`.
fn utc(text: &str) -> Result<DateTime, jiff::Error> {
    let pieces = Pieces::parse(text)?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    match pieces.to_numeric_offset() {
        None | Some(Offset::UTC) => Ok(local),
        Some(offset) => local.checked_sub(offset.duration_since(Offset::UTC)),
    }
}

impl<'de> Deserialize<'de> for Scalar<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl<'de> Visitor<'de> for ScalarVisitor {
    type Value = Scalar<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a number, a boolean or null")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Scalar::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Scalar::Boolean(flag))
    }

    fn visit_i64<E>(self, n: i64) -> Result<Self::Value, E> {
        Ok(Scalar::Integer(n))
    }

    fn visit_u64<E>(self, n: u64) -> Result<Self::Value, E> {
        Ok(n.try_into().map_or(Scalar::Float(n as f64), Scalar::Integer))
    }

    fn visit_f64<E>(self, x: f64) -> Result<Self::Value, E> {
        Ok(Scalar::Float(x))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Scalar::Text(Cow::Borrowed(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Scalar::Text(Cow::Owned(text.to_owned())))
    }
}
