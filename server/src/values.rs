//! Values and entities, to and from the protocol's.

use std::collections::BTreeMap;

use kinstore::{Annotation, AnyKey, Dynamic, GeoPoint, Id, Timestamp, Value, Version};

use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::value::ValueType;

pub(crate) type Properties = BTreeMap<String, proto::Value>;

/// The meaning of a value as an index has it, which only a projection gives.
pub(crate) const INDEX_VALUE: i32 = 18;

const MICROS_PER_SECOND: i64 = 1_000_000;
/// From the year 1 to the end of 9999.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
/// The start of 2027, in microseconds. No release put the time in a version before then.
const FIRST_TIMED_VERSION: i64 = 1_798_761_600 * MICROS_PER_SECOND;

impl proto::Value {
    pub(crate) fn of(value_type: ValueType) -> Self {
        Self { value_type: Some(value_type), ..Self::default() }
    }

    fn annotation(&self) -> Annotation {
        Annotation { meaning: self.meaning, exclude_from_indexes: self.exclude_from_indexes }
    }

    fn annotated(self, annotation: Annotation) -> Self {
        Self {
            meaning: annotation.meaning,
            exclude_from_indexes: annotation.exclude_from_indexes,
            ..self
        }
    }
}

impl Partition {
    /// prost limits how deep a message nests, and so how deep this recurs.
    pub(crate) fn value(&self, value: &proto::Value) -> Result<Value> {
        let Some(value_type) = &value.value_type else {
            return Err(Failure::invalid("a value has no type"));
        };
        Ok(match value_type {
            ValueType::NullValue(_) => Value::Null,
            ValueType::BooleanValue(flag) => Value::Bool(*flag),
            ValueType::IntegerValue(number) => Value::Integer(*number),
            ValueType::DoubleValue(number) => Value::Float(*number),
            ValueType::TimestampValue(time) => Value::Timestamp(micros_of(time)?),
            ValueType::KeyValue(key) => Value::Key(complete(self.key_value(key)?)?),
            ValueType::StringValue(text) => Value::String(text.clone()),
            ValueType::BlobValue(bytes) => Value::Bytes(bytes.clone()),
            ValueType::GeoPointValue(proto::LatLng { latitude, longitude }) => {
                Value::GeoPoint(GeoPoint { latitude: *latitude, longitude: *longitude })
            }
            ValueType::EntityValue(entity) => {
                let mut nested = self.properties(&entity.properties)?;
                let key = entity.key.as_ref().filter(|key| !key.path.is_empty());
                nested.set_nested_key(key.map(|key| self.key_value(key)).transpose()?);
                Value::Entity(nested)
            }
            ValueType::ArrayValue(array) => Value::List(
                array.values.iter().map(|item| self.value(item)).collect::<Result<_>>()?,
            ),
        })
    }

    pub(crate) fn properties(&self, properties: &Properties) -> Result<Dynamic> {
        let mut converted = Dynamic::new();
        for (name, given) in properties {
            let value = self
                .value(given)
                .map_err(|failure| failure.within(format_args!("property `{name}`")))?;
            let elements = match &given.value_type {
                Some(ValueType::ArrayValue(array)) => {
                    array.values.iter().map(proto::Value::annotation).collect()
                }
                _ => Vec::new(),
            };
            converted.set_annotated(name, value, given.annotation(), &elements);
        }
        Ok(converted)
    }

    pub(crate) fn value_to_proto(&self, value: &Value) -> Result<proto::Value> {
        Ok(proto::Value::of(match value {
            Value::Null => ValueType::NullValue(0),
            Value::Bool(flag) => ValueType::BooleanValue(*flag),
            Value::Integer(number) => ValueType::IntegerValue(*number),
            Value::Float(number) => ValueType::DoubleValue(*number),
            Value::Timestamp(micros) => ValueType::TimestampValue(time_to_proto(*micros)),
            Value::Key(key) => ValueType::KeyValue(self.key_to_proto(key)),
            Value::String(text) => ValueType::StringValue(text.clone()),
            Value::Bytes(bytes) => ValueType::BlobValue(bytes.clone()),
            Value::GeoPoint(point) => ValueType::GeoPointValue(proto::LatLng {
                latitude: point.latitude,
                longitude: point.longitude,
            }),
            Value::Entity(nested) => ValueType::EntityValue(proto::Entity {
                key: nested.nested_key().map(|key| self.key_to_proto(key)),
                properties: self.properties_to_proto(nested)?,
            }),
            Value::List(items) => {
                let values =
                    items.iter().map(|item| self.value_to_proto(item)).collect::<Result<_>>()?;
                ValueType::ArrayValue(proto::ArrayValue { values })
            }
            _ => {
                return Err(Failure::unimplemented("form in the protocol for one of these values"));
            }
        }))
    }

    pub(crate) fn properties_to_proto(&self, properties: &Dynamic) -> Result<Properties> {
        let mut converted = Properties::new();
        for (name, value, _) in properties.iter() {
            let mut value = self.value_to_proto(value)?.annotated(properties.annotation(name));
            if let Some(ValueType::ArrayValue(array)) = &mut value.value_type {
                for (position, item) in array.values.iter_mut().enumerate() {
                    *item = std::mem::take(item)
                        .annotated(properties.element_annotation(name, position));
                }
            }
            converted.insert(name.to_owned(), value);
        }
        Ok(converted)
    }

    pub(crate) fn entity_result(
        &self,
        key: &AnyKey,
        version: Option<Version>,
        properties: Properties,
    ) -> proto::EntityResult {
        proto::EntityResult {
            entity: Some(proto::Entity { key: Some(self.key_to_proto(key)), properties }),
            version: version.map_or(0, Version::number),
            update_time: version.and_then(update_time).map(time_to_proto),
            cursor: Vec::new(),
        }
    }
}

pub(crate) fn is_incomplete(key: &AnyKey) -> bool {
    key.id() == Id::Number(0)
}

pub(crate) fn complete(key: AnyKey) -> Result<AnyKey> {
    if is_incomplete(&key) {
        return Err(Failure::invalid(format_args!(
            "the key of a `{}` has no id or name",
            key.kind()
        )));
    }
    Ok(key)
}

/// Rounded down, as Datastore does.
pub(crate) fn micros_of(time: &prost_types::Timestamp) -> Result<i64> {
    if !SECONDS.contains(&time.seconds) || !(0..1_000_000_000).contains(&time.nanos) {
        return Err(Failure::invalid("a timestamp is from the year 1 to 9999"));
    }
    Ok(time.seconds * MICROS_PER_SECOND + i64::from(time.nanos / 1_000))
}

pub(crate) fn time_to_proto(micros: i64) -> prost_types::Timestamp {
    let nanos = micros.rem_euclid(MICROS_PER_SECOND) as i32 * 1_000;
    prost_types::Timestamp { seconds: micros.div_euclid(MICROS_PER_SECOND), nanos }
}

/// The system's time, which versions go by.
pub(crate) fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

/// When an entity was written. There is none if its version is plainly one of the random ones of
/// release 0.1.
pub(crate) fn update_time(version: Version) -> Option<i64> {
    const CLOCK_SKEW: i64 = 60 * 60 * MICROS_PER_SECOND;

    let time = version.number() / Version::PER_MICROSECOND;
    (FIRST_TIMED_VERSION..now() + CLOCK_SKEW).contains(&time).then_some(time)
}

/// The version of an entity that is absent now. No stored entity has one like it.
pub(crate) fn version_of_absence() -> i64 {
    (now() + 1) * Version::PER_MICROSECOND
}
