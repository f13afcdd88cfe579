//! From the text of a cell to a value of a given type.
//!
//! Each spelling that can mean only one value is read. One that can mean two, such as `01/02/2024`
//! or `1,234`, is refused unless an option says which.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use kinstore::__private::to_sortable_decimal;
use kinstore::database::DeclaredType;
use kinstore::jiff::civil::{DateTime, datetime};
use kinstore::jiff::fmt::strtime;
use kinstore::jiff::fmt::temporal::Pieces;
use kinstore::jiff::tz::Offset;
use kinstore::{GeoPoint, Gql, Value, json};

use super::CsvOptions;

/// A value, or what is wrong with its text.
pub(super) type Parsed<T = Value> = Result<T, String>;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum CellType {
    #[value(alias = "text")]
    String,
    #[value(alias = "int")]
    Integer,
    #[value(alias = "double")]
    Float,
    Decimal,
    #[value(alias = "bool")]
    Boolean,
    #[value(aliases = ["date", "datetime"])]
    Timestamp,
    Bytes,
    Key,
    Point,
    /// One value in Cloud Datastore's JSON.
    Json,
    #[value(skip)]
    Null,
}

impl CellType {
    /// The type that a cell of a `Name@type` column names: one of Azure's, or one that `export`
    /// adds.
    pub(super) fn named(name: &str) -> Parsed<Self> {
        Ok(match name.strip_prefix("Edm.").unwrap_or(name) {
            "String" | "Guid" => Self::String,
            "Int32" | "Int64" => Self::Integer,
            "Double" => Self::Float,
            "Boolean" => Self::Boolean,
            "DateTime" => Self::Timestamp,
            "Binary" => Self::Bytes,
            "Key" => Self::Key,
            "Json" => Self::Json,
            "Null" => Self::Null,
            _ => {
                return Err("is none of String, Int32, Int64, Double, Boolean, DateTime, Binary, Guid, Key, \
                            Json and Null"
                    .to_owned());
            }
        })
    }

    pub(super) fn declared(ty: DeclaredType) -> Self {
        match ty {
            DeclaredType::Bool => Self::Boolean,
            DeclaredType::Integer => Self::Integer,
            DeclaredType::Float => Self::Float,
            DeclaredType::Decimal => Self::Decimal,
            DeclaredType::Timestamp => Self::Timestamp,
            DeclaredType::String => Self::String,
            DeclaredType::Bytes => Self::Bytes,
            DeclaredType::Key => Self::Key,
            DeclaredType::GeoPoint => Self::Point,
            DeclaredType::Entity => Self::Json,
        }
    }
}

impl fmt::Display for CellType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().as_ref().map_or("null", |value| value.get_name()))
    }
}

/// How one file writes its values.
pub(super) struct CellReader<'a> {
    pub(super) options: &'a CsvOptions,
    /// The namespace of a `KEY(..)` that names none.
    pub(super) namespace: String,
}

impl CellReader<'_> {
    pub(super) fn value(&self, ty: CellType, cell: &str) -> Parsed {
        let text = cell.trim();
        match ty {
            CellType::String => Ok(cell.into()),
            CellType::Integer => self.integer(text).map(Value::Integer),
            CellType::Float => self.float(text).map(Value::Float),
            CellType::Decimal => self.decimal(text).map(Value::String),
            CellType::Boolean => boolean(text).map(Value::Bool),
            CellType::Timestamp => self.timestamp(text).map(Value::Timestamp),
            CellType::Bytes => BASE64_STANDARD
                .decode(text)
                .map(Value::Bytes)
                .map_err(|_| "is not base64".to_owned()),
            CellType::Key => {
                let key = Gql::key(text, &self.namespace);
                key.map(Value::Key)
                    .map_err(|_| "is not a valid key, such as KEY('Book', 7)".to_owned())
            }
            CellType::Point => self.point(text),
            CellType::Json => json::value_from_str(text)
                .map_err(|error| format!("is no value in Datastore's JSON: {error}")),
            CellType::Null if text.is_empty() => Ok(Value::Null),
            CellType::Null => Err("has the type Null, but is not empty".to_owned()),
        }
    }

    /// Reads a JSON array, each of whose elements is written as a cell of this type would be.
    pub(super) fn list(&self, ty: CellType, cell: &str) -> Parsed {
        let items: Vec<serde_json::Value> = serde_json::from_str(cell).map_err(|_| {
            r#"is not a list; write one as a JSON array, such as ["a", "b"]"#.to_owned()
        })?;
        let element = |item: &serde_json::Value| match item {
            serde_json::Value::Null => Ok(Value::Null),
            serde_json::Value::String(text) => self.value(ty, text),
            serde_json::Value::Number(number) if ty == CellType::Float => {
                Ok(number.as_f64().into())
            }
            other => self.value(ty, &other.to_string()),
        };
        let values = items.iter().map(element).collect::<Parsed<_>>();
        values.map(Value::List).map_err(|problem| format!("has an element that {problem}"))
    }

    fn integer(&self, text: &str) -> Parsed<i64> {
        // A spreadsheet may show 7 as 7.00. But 7.000 is seven thousand in much of the world.
        let mark = if self.options.decimal_comma { ',' } else { '.' };
        let whole = match text.split_once(mark) {
            Some((whole, "0" | "00")) => whole,
            _ => text,
        };
        whole.parse().map_err(|_| {
            "is not an integer of at most 64 bits, written in full and without separators"
                .to_owned()
        })
    }

    fn float(&self, text: &str) -> Parsed<f64> {
        let number: f64 = self.with_point(text)?.parse().map_err(|_| not_a_number())?;
        // Digits that overflow would be read as infinity.
        if !number.is_finite() && text.contains(char::is_numeric) {
            return Err("is too large for a float".to_owned());
        }
        Ok(number)
    }

    fn decimal(&self, text: &str) -> Parsed<String> {
        to_sortable_decimal(&self.with_point(text)?).ok_or_else(not_a_number)
    }

    fn point(&self, text: &str) -> Parsed {
        let (separator, example) = match self.options.decimal_comma {
            true => (';', "59,9; 10,7"),
            false => (',', "59.9, 10.7"),
        };
        let refusal = || format!("is not a point, such as {example:?}");
        let (latitude, longitude) = text.split_once(separator).ok_or_else(refusal)?;
        let latitude = self.float(latitude.trim()).map_err(|_| refusal())?;
        let longitude = self.float(longitude.trim()).map_err(|_| refusal())?;
        Ok(GeoPoint { latitude, longitude }.into())
    }

    /// The number with a point before its fraction.
    fn with_point(&self, text: &str) -> Parsed<String> {
        match self.options.decimal_comma {
            true if text.contains('.') => Err("has a point, although --decimal-comma is given".to_owned()),
            false if text.contains(',') => Err(
                "has a comma; give --decimal-comma if that starts the fraction, and write no separators of thousands"
                    .to_owned(),
            ),
            _ => Ok(text.replace(',', ".")),
        }
    }

    /// Microseconds since 1970. A time without an offset is in UTC, as a model's civil times are.
    fn timestamp(&self, text: &str) -> Parsed<i64> {
        let format = self.options.date_format.as_deref();
        let formatted = format.and_then(|format| formatted_time(format, text));
        let Some((time, offset)) = formatted.or_else(|| year_first_time(text)) else {
            return Err(not_a_date(format));
        };
        // `%Y` takes a year of any length, and would read 31/01/24 as in the first century.
        let year = time.year();
        if formatted.is_some() && (0..100).contains(&year) && !text.contains(&format!("{year:04}"))
        {
            return Err(
                "has a year of under four digits; write %y for that in --date-format".to_owned()
            );
        }
        let local =
            time.duration_since(datetime(1970, 1, 1, 0, 0, 0, 0)).as_nanos().div_euclid(1_000);
        Ok(local as i64 - i64::from(offset.seconds()) * 1_000_000)
    }
}

fn not_a_number() -> String {
    "is not a number, written without a unit or separators of thousands".to_owned()
}

fn not_a_date(format: Option<&str>) -> String {
    match format {
        Some(format) => format!("is not a date in the --date-format {format:?}"),
        None => "is not a date such as 2024-01-31 or 2024-01-31T09:30:00Z; say how it is written \
                 with --date-format, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'"
            .to_owned(),
    }
}

fn boolean(text: &str) -> Parsed<bool> {
    let is_among = |spellings: [&str; 6]| spellings.iter().any(|it| it.eq_ignore_ascii_case(text));
    if is_among(["true", "t", "yes", "y", "on", "1"]) {
        Ok(true)
    } else if is_among(["false", "f", "no", "n", "off", "0"]) {
        Ok(false)
    } else {
        Err("is not a boolean, such as true, false, yes, no, 1 or 0".to_owned())
    }
}

fn formatted_time(format: &str, text: &str) -> Option<(DateTime, Offset)> {
    let parsed = strtime::parse(format, text).ok()?;
    let has_only_a_zone = parsed.iana_time_zone().is_some() && parsed.offset().is_none();
    if has_only_a_zone {
        return None;
    }
    let time = parsed.to_datetime().ok()?;
    Some((time, parsed.offset().unwrap_or(Offset::UTC)))
}

/// Reads ISO 8601, or the same with slashes or dots in its date, or with ` UTC` after it.
fn year_first_time(text: &str) -> Option<(DateTime, Offset)> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    let text = match text.as_bytes().get(4)? {
        b'/' => &text.replacen('/', "-", 2),
        b'.' => &text.replacen('.', "-", 2),
        _ => text,
    };
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some((time, offset.unwrap_or(Offset::UTC)))
}
