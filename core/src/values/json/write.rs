//! Writes the JSON.

use std::borrow::Cow;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::values::dynamic::Property;
use crate::values::value::{Rfc3339, Value};
use crate::values::{Annotation, AnyKey, Dynamic, Id};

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

/// An entity without a key, such as the result of an aggregate. A nested entity is written with its
/// [nested key](Dynamic::nested_key), if it has one.
pub fn properties(properties: &Dynamic) -> Json<'_> {
    Json { key: properties.nested_key().map(KeyJson), properties: PropertiesJson(properties) }
}

/// One value, such as `{"integerValue":"7"}`.
pub fn value(value: &Value) -> impl Serialize {
    ValueJson { value, annotation: Annotation::default(), property: None }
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
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("kind", &self.kind)?;
        let member = if self.id.number().is_some() { "id" } else { "name" };
        // The key of a nested entity may be incomplete.
        if self.id != Id::Number(0) {
            map.serialize_entry(member, &format_args!("{}", self.id))?;
        }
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
        let members = self.0.properties().map(|(name, property)| {
            let annotation = property.annotation();
            (name, ValueJson { value: &property.value, annotation, property: Some(property) })
        });
        serializer.collect_map(members)
    }
}

struct ValueJson<'a> {
    value: &'a Value,
    annotation: Annotation,
    /// The property that holds the value, and so the annotations of a list's elements. An element
    /// has none.
    property: Option<&'a Property>,
}

impl Serialize for ValueJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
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
                let element = |(position, value)| ValueJson {
                    value,
                    annotation: self
                        .property
                        .map(|list| list.element_annotation(position))
                        .unwrap_or_default(),
                    property: None,
                };
                let items: Vec<_> = items.iter().enumerate().map(element).collect();
                map.serialize_entry("arrayValue", &Member("values", items))
            }
        }?;
        if self.annotation.exclude_from_indexes {
            map.serialize_entry("excludeFromIndexes", &true)?;
        }
        if self.annotation.meaning != 0 {
            map.serialize_entry("meaning", &self.annotation.meaning)?;
        }
        map.end()
    }
}
