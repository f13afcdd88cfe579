//! Writes the JSON.

use std::borrow::Cow;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::values::value::{Dynamic, Rfc3339, Value};
use crate::values::{AnyKey, Id};

/// An entity, ready to be serialized as Cloud Datastore's JSON.
#[derive(Debug, Serialize)]
pub struct Json<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<KeyJson<'a>>,
    properties: PropertiesJson<'a>,
}

/// An entity with its key.
pub fn entity<'a>(key: &'a AnyKey, properties: &'a Dynamic) -> Json<'a> {
    Json { key: Some(KeyJson(key)), properties: PropertiesJson(properties) }
}

/// An entity without a key: a nested one, or the result of an aggregate.
pub fn properties(properties: &Dynamic) -> Json<'_> {
    Json { key: None, properties: PropertiesJson(properties) }
}

#[derive(Debug)]
struct KeyJson<'a>(&'a AnyKey);

impl Serialize for KeyJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let namespace = self.0.namespace();
        if !namespace.is_empty() {
            map.serialize_entry("partitionId", &Member("namespaceId", namespace))?;
        }
        let path: Vec<_> = self.0.path().map(|(kind, id)| PathElement { kind, id }).collect();
        map.serialize_entry("path", &path)?;
        map.end()
    }
}

struct PathElement<'a> {
    kind: Cow<'a, str>,
    id: Id<'a>,
}

impl Serialize for PathElement<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("kind", &self.kind)?;
        let member = if self.id.number().is_some() { "id" } else { "name" };
        map.serialize_entry(member, &format_args!("{}", self.id))?;
        map.end()
    }
}

/// An object with one member.
struct Member<T>(&'static str, T);

impl<T: Serialize> Serialize for Member<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(self.0, &self.1)])
    }
}

#[derive(Debug)]
struct PropertiesJson<'a>(&'a Dynamic);

impl Serialize for PropertiesJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let members =
            self.0.iter().map(|(name, value, indexed)| (name, ValueJson { value, indexed }));
        serializer.collect_map(members)
    }
}

struct ValueJson<'a> {
    value: &'a Value,
    indexed: bool,
}

impl Serialize for ValueJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let indexed = self.indexed;
        let mut map = serializer.serialize_map(None)?;
        match self.value {
            Value::Null => map.serialize_entry("nullValue", &()),
            Value::Bool(flag) => map.serialize_entry("booleanValue", flag),
            Value::Integer(number) => {
                map.serialize_entry("integerValue", &format_args!("{number}"))
            }
            Value::Timestamp(micros) => {
                map.serialize_entry("timestampValue", &format_args!("{}", Rfc3339(*micros)))
            }
            Value::Float(number) => match *number {
                f64::INFINITY => map.serialize_entry("doubleValue", "Infinity"),
                f64::NEG_INFINITY => map.serialize_entry("doubleValue", "-Infinity"),
                _ if number.is_nan() => map.serialize_entry("doubleValue", "NaN"),
                _ => map.serialize_entry("doubleValue", number),
            },
            Value::String(text) => map.serialize_entry("stringValue", text),
            Value::Bytes(bytes) => {
                let text = Base64Display::new(bytes, &BASE64_STANDARD);
                map.serialize_entry("blobValue", &format_args!("{text}"))
            }
            Value::Key(key) => map.serialize_entry("keyValue", &KeyJson(key)),
            Value::GeoPoint(point) => map.serialize_entry("geoPointValue", point),
            Value::Entity(nested) => map.serialize_entry("entityValue", &properties(nested)),
            Value::List(items) => {
                let items: Vec<_> =
                    items.iter().map(|value| ValueJson { value, indexed }).collect();
                map.serialize_entry("arrayValue", &Member("values", items))
            }
        }?;
        // The mark belongs on an array's elements, if it has any to carry it.
        if !indexed && !matches!(self.value, Value::List(items) if !items.is_empty()) {
            map.serialize_entry("excludeFromIndexes", &true)?;
        }
        map.end()
    }
}
