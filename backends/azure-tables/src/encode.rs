//! Rows as the service's JSON.
//!
//! Strings, booleans and 32-bit integers are plain JSON. Every other type is named in a sibling
//! member, as in `"N@odata.type":"Edm.Int64","N":"5"`. A double is always named, because `1.0`
//! would otherwise come back as an integer.

use std::io;

use base64::{display::Base64Display, engine::general_purpose::STANDARD};
use jiff::tz::Offset;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::ser::Formatter;

use crate::{Error, Result, Row, Value, value::EdmTime};

/// The body of a write.
pub(crate) fn body(row: &Row) -> Result<Vec<u8>> {
    let mut body = Vec::with_capacity(512);
    Json { row, with_metadata: false }
        .serialize(&mut serde_json::Serializer::with_formatter(&mut body, Ascii))
        .map_err(|error| Error::invalid("the row cannot be written as JSON").with_source(error))?;
    Ok(body)
}

/// Escapes all that is not ASCII, as Microsoft's Python client does. Azurite garbles a character
/// that is split between two network reads, and takes U+2028 in a batch for the end of a line.
struct Ascii;

impl Formatter for Ascii {
    fn write_string_fragment<W>(&mut self, writer: &mut W, text: &str) -> io::Result<()>
    where
        W: ?Sized + io::Write,
    {
        if text.is_ascii() {
            return writer.write_all(text.as_bytes());
        }
        for unit in text.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => writer.write_all(&[byte])?,
                _ => write!(writer, "\\u{unit:04x}")?,
            }
        }
        Ok(())
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Json { row: self, with_metadata: true }.serialize(serializer)
    }
}

struct Json<'a> {
    row: &'a Row,
    /// Whether to include the ETag and the timestamp, which only the service sets.
    with_metadata: bool,
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { row, with_metadata } = *self;
        let mut map = serializer.serialize_map(None)?;
        if with_metadata && let Some(etag) = row.etag() {
            map.serialize_entry("odata.etag", etag.as_str())?;
        }
        map.serialize_entry("PartitionKey", row.partition_key())?;
        map.serialize_entry("RowKey", row.row_key())?;
        if with_metadata && let Some(time) = row.timestamp() {
            let time = EdmTime(Offset::UTC.to_datetime(time));
            map.serialize_entry("Timestamp", &format_args!("{time}"))?;
        }
        for (name, value) in row.columns() {
            if !matches!(value, Value::String(_) | Value::Boolean(_) | Value::Int32(_)) {
                map.serialize_entry(&format_args!("{name}@odata.type"), value.type_name())?;
            }
            map.serialize_entry(name, &Untyped(value))?;
        }
        map.end()
    }
}

/// A value without the member that names its type.
struct Untyped<'a>(&'a Value);

impl Serialize for Untyped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) => serializer.serialize_str(text),
            Value::Binary(bytes) => serializer.collect_str(&Base64Display::new(bytes, &STANDARD)),
            Value::Boolean(flag) => serializer.serialize_bool(*flag),
            Value::Int32(n) => serializer.serialize_i32(*n),
            Value::Int64(n) => serializer.collect_str(n),
            Value::Double(x) if x.is_nan() => serializer.serialize_str("NaN"),
            Value::Double(f64::INFINITY) => serializer.serialize_str("Infinity"),
            Value::Double(f64::NEG_INFINITY) => serializer.serialize_str("-Infinity"),
            Value::Double(x) => serializer.serialize_f64(*x),
            Value::DateTime(time) => serializer.collect_str(&EdmTime(*time)),
            Value::Guid(id) => serializer.collect_str(id),
        }
    }
}
