//! From App Engine's entities to those of Cloud Datastore's API, as Google's own `datastore_pbs.py`
//! converts them. A meaning that only names a type is dropped, and any other is kept.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kinstore::{Annotation, AnyKey, Dynamic, GeoPoint, Id, Value, limits};
use prost::Message;

use super::proto::{Entity, Property, PropertyValue, Reference, UserValue};
use crate::failure::{Failure, Result};

const TIME: i32 = 7;
const POINT: i32 = 9;
const BLOB: i32 = 14;
const BYTE_STRING: i32 = 16;
const NESTED_ENTITY: i32 = 19;
const USER: i32 = 20;
const COMPRESSED: i32 = 22;
const POINT_WITHOUT_MEANING: i32 = 23;
const EMPTY_LIST: i32 = 24;

/// The microseconds of the years 1 to 9999. Any other time stays an integer with its meaning.
const TIMES: RangeInclusive<i64> = -62_135_596_800_000_000..=253_402_300_799_999_999;

/// All the values of one name.
#[derive(Default)]
struct Gathered {
    values: Vec<Value>,
    annotations: Vec<Annotation>,
    is_list: bool,
}

pub(super) fn decode(record: &[u8]) -> Result<(AnyKey, Dynamic)> {
    let (key, properties) = decode_at_depth(record, 0)?;
    Ok((key.ok_or_else(|| Failure::usage("the entity has no key"))?, properties))
}

fn decode_at_depth(record: &[u8], depth: usize) -> Result<(Option<AnyKey>, Dynamic)> {
    if depth > limits::NESTING {
        return Err(Failure::usage(format_args!(
            "entities nest more than {} deep",
            limits::NESTING
        )));
    }
    let entity = Entity::decode(record)
        .map_err(|error| Failure::usage(format_args!("it is no Datastore entity: {error}")))?;
    let indexed = entity.indexed.into_iter().map(|property| (property, true));
    let unindexed = entity.unindexed.into_iter().map(|property| (property, false));
    let mut by_name = BTreeMap::<String, Gathered>::new();
    for (mut property, is_indexed) in indexed.chain(unindexed) {
        let name = std::mem::take(&mut property.name);
        if property.meaning == EMPTY_LIST {
            by_name.entry(name).or_default().is_list = true;
            continue;
        }
        let is_list = property.multiple;
        let (value, meaning) = convert(property, is_indexed, depth)
            .map_err(|failure| failure.within(format_args!("property `{name}`")))?;
        let gathered = by_name.entry(name).or_default();
        gathered.is_list |= is_list || !gathered.values.is_empty();
        gathered.values.push(value);
        gathered.annotations.push(Annotation { meaning, exclude_from_indexes: !is_indexed });
    }

    let mut properties = Dynamic::new();
    for (name, Gathered { mut values, annotations, is_list }) in by_name {
        if !is_list && let Some(value) = values.pop() {
            properties.set_annotated(name, value, annotations[0], &[]);
        } else {
            properties.set_annotated(
                name,
                Value::List(values),
                Annotation::default(),
                &annotations,
            );
        }
    }
    let key = match entity.key {
        Some(reference) => own_key(reference)?,
        None => None,
    };
    Ok((key, properties))
}

/// A value, and what is left of its meaning.
fn convert(property: Property, is_indexed: bool, depth: usize) -> Result<(Value, i32)> {
    let meaning = property.meaning;
    Ok(match property.value.unwrap_or_default() {
        PropertyValue { boolean: Some(flag), .. } => (flag.into(), meaning),
        PropertyValue { integer: Some(micros), .. }
            if meaning == TIME && TIMES.contains(&micros) =>
        {
            (Value::Timestamp(micros), 0)
        }
        PropertyValue { integer: Some(number), .. } => (number.into(), meaning),
        PropertyValue { double: Some(number), .. } => (number.into(), meaning),
        PropertyValue { reference: Some(reference), .. } => {
            let path = reference.elements.into_iter().map(|it| (it.kind, it.id, it.name));
            let key = key_of(&reference.namespace, path.collect())?;
            (key.ok_or_else(|| Failure::usage("its key has no path"))?.into(), 0)
        }
        PropertyValue { bytes: Some(bytes), .. } if property.meaning_uri == "ZLIB" => {
            (Value::Bytes(bytes), COMPRESSED)
        }
        PropertyValue { bytes: Some(bytes), .. } => {
            convert_bytes(bytes, meaning, is_indexed, depth)?
        }
        PropertyValue { point: Some(point), .. } => {
            let point = GeoPoint { latitude: point.latitude, longitude: point.longitude };
            (point.into(), if meaning == POINT { 0 } else { POINT_WITHOUT_MEANING })
        }
        PropertyValue { user: Some(user), .. } => (user_entity(user).into(), USER),
        _ => (Value::Null, 0),
    })
}

/// One field holds text, bytes and nested entities, which the meaning tells apart.
fn convert_bytes(
    bytes: Vec<u8>,
    meaning: i32,
    is_indexed: bool,
    depth: usize,
) -> Result<(Value, i32)> {
    Ok(match meaning {
        NESTED_ENTITY => {
            let (key, mut nested) = decode_at_depth(&bytes, depth + 1)?;
            nested.set_nested_key(key);
            (nested.into(), 0)
        }
        BYTE_STRING if !is_indexed => (Value::Bytes(bytes), meaning),
        BLOB | BYTE_STRING => (Value::Bytes(bytes), 0),
        _ => match String::from_utf8(bytes) {
            Ok(text) => (text.into(), meaning),
            Err(error) => (Value::Bytes(error.into_bytes()), 0),
        },
    })
}

fn user_entity(user: UserValue) -> Dynamic {
    let mut entity = Dynamic::new();
    entity.set_unindexed("email", user.email).set_unindexed("auth_domain", user.auth_domain);
    if user.internal_id != 0 {
        entity.set_unindexed("internal_id", user.internal_id);
    }
    let optional = [
        ("user_id", user.user_id),
        ("federated_identity", user.federated_identity),
        ("federated_provider", user.federated_provider),
    ];
    for (name, text) in optional {
        if let Some(text) = text {
            entity.set_unindexed(name, text);
        }
    }
    entity
}

fn own_key(reference: Reference) -> Result<Option<AnyKey>> {
    let elements = reference.path.unwrap_or_default().elements;
    key_of(&reference.namespace, elements.into_iter().map(|it| (it.kind, it.id, it.name)).collect())
}

/// The key with this path of kinds, ids and names, unless it is empty.
fn key_of(namespace: &str, path: Vec<(String, i64, Option<String>)>) -> Result<Option<AnyKey>> {
    // Each step copies the key so far, so a long path is refused first.
    if path.len() > limits::KEY_DEPTH {
        return Err(Failure::usage(format_args!(
            "a key has at most {} elements",
            limits::KEY_DEPTH
        )));
    }
    let mut key: Option<AnyKey> = None;
    for (kind, number, name) in path {
        let id = name.map_or(Id::Number(number), |name| Id::Name(name.into()));
        key = Some(match key {
            Some(parent) => parent.child(&kind, id),
            None => AnyKey::new(&kind, id).in_namespace(namespace),
        });
    }
    Ok(key)
}
