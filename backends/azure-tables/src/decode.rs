//! The service's JSON as rows.
//!
//! A column's type may be named anywhere in its row. The service names it just before the value,
//! and in that order the value is decoded at once. In any other order it is read as plain JSON, and
//! converted at the end of the row. A null is an absent column.

use std::{borrow::Cow, fmt, marker::PhantomData};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{civil::DateTime, fmt::temporal::Pieces, tz::Offset};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use crate::{BoxError, ETag, Error, Result, Row, Value, error::Quoted};

/// Reads the body of a reply.
pub(crate) fn json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    parse(body, PhantomData)
}

fn parse<'a, S: DeserializeSeed<'a>>(body: &'a [u8], seed: S) -> Result<S::Value> {
    let malformed = |why: &dyn fmt::Display| Error::decode(format!("malformed reply: {why}"));
    let text = str::from_utf8(body).map_err(|why| malformed(&why))?;
    let mut json = serde_json::Deserializer::from_str(text);
    let value = seed.deserialize(&mut json).map_err(|why| malformed(&why))?;
    json.end().map_err(|why| malformed(&why))?;
    Ok(value)
}

/// Reads a page, and converts each row while it is still in the processor's cache.
pub(crate) fn page<T>(body: &[u8], convert: fn(Row) -> Result<T>) -> Result<Vec<T>> {
    parse(body, PageVisitor { convert })?
}

/// Reads the rows of a page. A row that does not convert gives an `Err` as the visitor's value, and
/// not a serde error, since the JSON itself is sound.
struct PageVisitor<T> {
    convert: fn(Row) -> Result<T>,
}

impl<'de, T> DeserializeSeed<'de> for PageVisitor<T> {
    type Value = Result<Vec<T>>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Visits both the page and the array that is its member `value`.
impl<'de, T> Visitor<'de> for PageVisitor<T> {
    type Value = Result<Vec<T>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a page of rows")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut page: A) -> Result<Self::Value, A::Error> {
        let mut rows = None;
        while let Some(Text(name)) = page.next_key()? {
            if name == "value" {
                rows = Some(page.next_value_seed(Self { convert: self.convert })?);
            } else {
                page.next_value::<IgnoredAny>()?;
            }
        }
        rows.ok_or_else(|| de::Error::missing_field("value"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut rows = Vec::new();
        // A row most likely has as many columns as the one before.
        let mut columns = 0;
        while let Some(row) = array.next_element_seed(RowVisitor { columns })? {
            columns = row.columns.len();
            match (self.convert)(row) {
                Ok(row) => rows.push(row),
                Err(error) => {
                    // The parser must still reach the end of the array.
                    IgnoredAny.visit_seq(array)?;
                    return Ok(Err(error));
                }
            }
        }
        Ok(Ok(rows))
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        RowVisitor { columns: 8 }.deserialize(deserializer)
    }
}

struct RowVisitor {
    /// How many columns to make room for.
    columns: usize,
}

impl<'de> DeserializeSeed<'de> for RowVisitor {
    type Value = Row;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Row, D::Error> {
        deserializer.deserialize_map(self)
    }
}

const TYPE_SUFFIX: &str = "@odata.type";

impl<'de> Visitor<'de> for RowVisitor {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Row, A::Error> {
        let mut row = Row::new("", "");
        row.columns.reserve_exact(self.columns);
        let mut partition_key = None;
        let mut row_key = None;
        let mut timestamp = None;
        let mut bad_column = None;
        // The last annotation read, until its column's value uses it.
        let mut pending: Option<Annotation<'de>> = None;
        // Annotations that did not come just before their value.
        let mut out_of_order = Vec::new();

        while let Some(Text(name)) = map.next_key()? {
            match &*name {
                "PartitionKey" => partition_key = map.next_value()?,
                "RowKey" => row_key = map.next_value()?,
                "odata.etag" => row.etag = map.next_value::<Option<String>>()?.map(ETag::new),
                "Timestamp" => timestamp = map.next_value::<Option<Text>>()?,
                _ if name.ends_with(TYPE_SUFFIX) => {
                    let Text(type_name) = map.next_value()?;
                    let annotation = Annotation { member: name, type_name };
                    if let Some(unused) = pending.replace(annotation) {
                        out_of_order.push(unused);
                    }
                }
                _ if name.starts_with("odata.") => {
                    map.next_value::<IgnoredAny>()?;
                }
                _ => {
                    let annotation = pending.take_if(|annotation| annotation.column() == name);
                    let type_name = annotation.as_ref().map(|annotation| &*annotation.type_name);
                    match map.next_value::<Scalar>()?.typed(type_name) {
                        Ok(Some(value)) => row.set(&name, value),
                        Ok(None) => {}
                        // Reported at the end, when the row's keys are known.
                        Err(why) => bad_column = Some((name, why)),
                    }
                }
            }
        }

        row.partition_key =
            partition_key.ok_or_else(|| de::Error::missing_field("PartitionKey"))?;
        row.row_key = row_key.ok_or_else(|| de::Error::missing_field("RowKey"))?;
        let timestamp = timestamp.map(|Text(text)| text.parse()).transpose();
        row.timestamp = timestamp.map_err(|why| column_error(&row, "Timestamp", why))?;
        for annotation in out_of_order.iter().chain(&pending) {
            annotation
                .apply(&mut row)
                .map_err(|why| column_error(&row, annotation.column(), why))?;
        }
        match bad_column {
            Some((column, why)) => Err(column_error(&row, &column, why)),
            None => Ok(row),
        }
    }
}

#[cold]
fn column_error<E: de::Error>(row: &Row, column: &str, why: impl fmt::Display) -> E {
    E::custom(format_args!("column {} of {}: {why}", Quoted(column), row.name()))
}

/// A member that names a column's type.
struct Annotation<'a> {
    member: Cow<'a, str>,
    type_name: Cow<'a, str>,
}

impl Annotation<'_> {
    fn column(&self) -> &str {
        self.member.strip_suffix(TYPE_SUFFIX).unwrap_or_default()
    }

    /// Gives its type to a value that was read as plain JSON.
    fn apply(&self, row: &mut Row) -> Result<(), BoxError> {
        let scalar = match row.get(self.column()) {
            Some(Value::String(text)) => Scalar::Text(text.into()),
            Some(Value::Boolean(flag)) => Scalar::Boolean(*flag),
            Some(Value::Int32(n)) => Scalar::Integer((*n).into()),
            Some(Value::Int64(n)) => Scalar::Integer(*n),
            Some(Value::Double(x)) => Scalar::Float(*x),
            _ => Scalar::Null,
        };
        if let Some(value) = scalar.typed(Some(&self.type_name))? {
            row.set(self.column(), value);
        }
        Ok(())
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
    /// The value as the named Edm type, or by its JSON type if none is named. A null is `None`.
    #[inline]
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

/// Parses a time and converts it to UTC. It avoids `Timestamp`, which cannot hold the last day
/// of 9999.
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
