//! Reads the JSON. Unknown and repeated members are refused, since skipping one would lose data.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, IgnoredAny, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::values::error::{Error, Result};
use crate::values::text::decode_base64;
use crate::values::value::{GeoPoint, Value, parse_time};
use crate::values::{Annotation, AnyKey, Dynamic, Id};

/// Reads one entity. An error names the column.
pub fn from_str(json: &str) -> Result<(AnyKey, Dynamic)> {
    let entity: EntityJson = serde_json::from_str(json).map_err(|error| located(&error, false))?;
    let KeyJson(key) = entity.key.ok_or_else(|| Error::bad_input(NO_KEY))?;
    Ok((key, entity.properties.0))
}

/// Reads one value, such as `{"integerValue":"7"}`, without its [annotations](Annotation).
pub fn value_from_str(json: &str) -> Result<Value> {
    let read: ValueJson = serde_json::from_str(json).map_err(|error| located(&error, false))?;
    Ok(read.value)
}

pub(super) const NO_KEY: &str = "the entity has no `key`";

/// The parser's error, with its line and column first. Line 1 is named only if `names_first_line`.
pub(super) fn located(error: &serde_json::Error, names_first_line: bool) -> Error {
    let line = error.line();
    let column = error.column();
    let text = error.to_string();
    let text = text.trim_end_matches(&format!(" at line {line} column {column}"));
    let line = if line > 1 || names_first_line { format!("line {line}, ") } else { String::new() };
    Error::bad_input(format!("{line}column {column}: {text}"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an entity: an object with `key` and `properties`")]
struct EntityJson {
    key: Option<KeyJson>,
    #[serde(default)]
    properties: PropertiesJson,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a nested entity: an object with `properties`")]
struct NestedJson {
    key: Option<NestedKeyJson>,
    #[serde(default)]
    properties: PropertiesJson,
}

#[derive(Deserialize)]
#[serde(try_from = "KeyFields")]
pub(super) struct KeyJson(pub(super) AnyKey);

/// The key of a nested entity, whose last element may have no id. An empty path is no key.
#[derive(Deserialize)]
#[serde(try_from = "KeyFields")]
struct NestedKeyJson(Option<AnyKey>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a key: an object with `path`")]
struct KeyFields {
    #[serde(default, alias = "partition_id")]
    partition_id: Option<Partition>,
    #[serde(default)]
    path: Vec<PathElement>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Partition {
    #[serde(rename = "namespaceId", alias = "namespace_id")]
    namespace: Option<String>,
    // A store is one database of one project.
    #[serde(rename = "projectId", alias = "project_id")]
    _project: IgnoredAny,
    #[serde(rename = "databaseId", alias = "database_id")]
    _database: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PathElement {
    kind: String,
    id: Option<Integer>,
    name: Option<String>,
}

impl KeyFields {
    /// The key, unless its path is empty. If it `may_be_incomplete`, a missing id becomes 0.
    fn key(&self, may_be_incomplete: bool) -> Result<Option<AnyKey>> {
        let mut path = Vec::with_capacity(self.path.len());
        for element in &self.path {
            let id = match (&element.id, &element.name) {
                (Some(Integer(id)), None) => Id::Number(*id),
                (None, Some(name)) => Id::Name(name.into()),
                (None, None) if may_be_incomplete => Id::Number(0),
                _ => {
                    let message = "each element of a key's path has either an `id` or a `name`";
                    return Err(Error::bad_input(message));
                }
            };
            path.push((element.kind.as_str(), id));
        }
        let namespace =
            self.partition_id.as_ref().and_then(|partition| partition.namespace.as_deref());
        Ok(AnyKey::from_path(namespace.unwrap_or(""), path))
    }
}

impl TryFrom<KeyFields> for KeyJson {
    type Error = Error;

    fn try_from(fields: KeyFields) -> Result<Self> {
        let key = fields.key(false)?;
        let key = key.ok_or_else(|| Error::bad_input("a key's path must not be empty"))?;
        key.check_as_value()?;
        Ok(Self(key))
    }
}

impl TryFrom<KeyFields> for NestedKeyJson {
    type Error = Error;

    fn try_from(fields: KeyFields) -> Result<Self> {
        let key = fields.key(true)?;
        if let Some(key) = &key {
            key.check_nested()?;
        }
        Ok(Self(key))
    }
}

#[derive(Default)]
pub(super) struct PropertiesJson(pub(super) Dynamic);

impl<'de> Deserialize<'de> for PropertiesJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for PropertiesJson {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of properties")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if self.0.get(&name).is_some() {
                return Err(de::Error::custom(format_args!("property {name:?} comes twice")));
            }
            let ValueJson { value, annotation, elements } = map.next_value()?;
            self.0.set_annotated(name, value, annotation, &elements);
        }
        Ok(self)
    }
}

struct ValueJson {
    value: Value,
    annotation: Annotation,
    /// For an array, the annotations of its elements.
    elements: Vec<Annotation>,
}

/// Google's JSON allows each name in both spellings.
#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Member {
    #[serde(alias = "null_value")]
    NullValue,
    #[serde(alias = "boolean_value")]
    BooleanValue,
    #[serde(alias = "integer_value")]
    IntegerValue,
    #[serde(alias = "double_value")]
    DoubleValue,
    #[serde(alias = "timestamp_value")]
    TimestampValue,
    #[serde(alias = "key_value")]
    KeyValue,
    #[serde(alias = "string_value")]
    StringValue,
    #[serde(alias = "blob_value")]
    BlobValue,
    #[serde(alias = "geo_point_value")]
    GeoPointValue,
    #[serde(alias = "entity_value")]
    EntityValue,
    #[serde(alias = "array_value")]
    ArrayValue,
    #[serde(alias = "exclude_from_indexes")]
    ExcludeFromIndexes,
    Meaning,
}

/// Google's JSON writes a null as `null`, `"NULL_VALUE"` or `0`. This reads the last two.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Null;

impl TryFrom<serde_json::Value> for Null {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let is_null = value == "NULL_VALUE" || value == 0;
        if is_null { Ok(Self) } else { Err("a `nullValue` must be null") }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ArrayJson {
    #[serde(default)]
    values: Vec<ValueJson>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with `latitude` and `longitude`")]
struct PointJson {
    latitude: Double,
    longitude: Double,
}

impl<'de> Deserialize<'de> for ValueJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = ValueJson;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a typed value, such as {"stringValue": "text"}"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<ValueJson, A::Error> {
        let refuse = |message: &str| de::Error::custom(message);
        let mut found = None;
        let mut is_excluded = None;
        let mut meaning = None;
        let mut elements = Vec::new();
        while let Some(member) = map.next_key()? {
            let value = match member {
                Member::NullValue => map.next_value::<Option<Null>>().map(|_| Value::Null)?,
                Member::BooleanValue => Value::Bool(map.next_value()?),
                Member::IntegerValue => Value::Integer(map.next_value::<Integer>()?.0),
                Member::DoubleValue => Value::Float(map.next_value::<Double>()?.0),
                Member::StringValue => Value::String(map.next_value()?),
                Member::KeyValue => Value::Key(map.next_value::<KeyJson>()?.0),
                Member::GeoPointValue => {
                    let PointJson { latitude, longitude } = map.next_value()?;
                    Value::GeoPoint(GeoPoint { latitude: latitude.0, longitude: longitude.0 })
                }
                Member::TimestampValue => {
                    let text: Cow<'_, str> = map.next_value()?;
                    // `true` means that the text has an offset.
                    let Ok((micros, true)) = parse_time(&text) else {
                        return Err(refuse(
                            "a timestamp has a date, a time and an offset: 2010-07-17T04:40:04Z",
                        ));
                    };
                    Value::Timestamp(micros)
                }
                Member::BlobValue => {
                    let text: Cow<'_, str> = map.next_value()?;
                    let bytes =
                        decode_base64(&text).ok_or_else(|| refuse("a blob must be base64"))?;
                    Value::Bytes(bytes)
                }
                Member::EntityValue => {
                    let NestedJson { key, properties: PropertiesJson(mut nested) } =
                        map.next_value()?;
                    nested.set_nested_key(key.and_then(|key| key.0));
                    Value::Entity(nested)
                }
                Member::ArrayValue => {
                    let ArrayJson { values } = map.next_value()?;
                    elements = values.iter().map(|element| element.annotation).collect();
                    Value::List(values.into_iter().map(|element| element.value).collect())
                }
                Member::ExcludeFromIndexes => {
                    if is_excluded.replace(map.next_value()?).is_some() {
                        return Err(de::Error::duplicate_field("excludeFromIndexes"));
                    }
                    continue;
                }
                Member::Meaning => {
                    let Integer(given) = map.next_value()?;
                    let given =
                        given.try_into().map_err(|_| refuse("a `meaning` has at most 32 bits"))?;
                    if meaning.replace(given).is_some() {
                        return Err(de::Error::duplicate_field("meaning"));
                    }
                    continue;
                }
            };
            if found.replace(value).is_some() {
                return Err(refuse("a value has only one type"));
            }
        }
        let value = found.ok_or_else(|| refuse("a value needs a type, such as `stringValue`"))?;
        let annotation = Annotation {
            exclude_from_indexes: is_excluded.unwrap_or_default(),
            meaning: meaning.unwrap_or_default(),
        };
        Ok(ValueJson { value, annotation, elements })
    }
}

/// Defines a number that may come as a JSON number or as a string.
macro_rules! number {
    ($name:ident($rust:ty), $expected:literal, $($visit:ident($from:ty) => $convert:expr),*) => {
        #[derive(Default)]
        struct $name($rust);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Self::default())
            }
        }

        impl Visitor<'_> for $name {
            type Value = Self;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str($expected)
            }

            $(fn $visit<E: de::Error>(self, value: $from) -> Result<Self, E> {
                let number: Option<$rust> = $convert(value);
                let invalid = || E::invalid_value(Unexpected::Other(&value.to_string()), &self);
                number.map(Self).ok_or_else(invalid)
            })*
        }
    };
}

number! {
    Integer(i64), "an integer of at most 64 bits",
    visit_i64(i64) => Some,
    visit_u64(u64) => |number: u64| number.try_into().ok(),
    visit_str(&str) => |text: &str| text.parse().ok()
}

number! {
    Double(f64), r#"a number, "NaN", "Infinity" or "-Infinity""#,
    visit_f64(f64) => Some,
    visit_i64(i64) => |number: i64| Some(number as f64),
    visit_u64(u64) => |number: u64| Some(number as f64),
    visit_str(&str) => parse_double
}

/// Refuses digits that overflow, which `parse` would read as infinity.
fn parse_double(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let has_overflowed = !number.is_finite() && text.contains(char::is_numeric);
    if has_overflowed { None } else { Some(number) }
}
