use std::cmp::Ordering;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::ordered;
use super::record::{Record, RecordWriter};
use crate::values::Direction::{Ascending, Descending};
use crate::values::value::{GeoPoint, Value};
use crate::values::{Annotation, AnyKey, Dynamic, Id};

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn key() -> impl Strategy<Value = AnyKey> {
    let number = prop_oneof![1..3i64, 250..260i64, 1..i64::MAX, -260..0i64, i64::MIN..0]
        .prop_map(Id::Number);
    let id = prop_oneof![number, "[\0\u{1}\u{2}aé]{1,2}".prop_map(|name| Id::Name(name.into()))];
    ("[ab]{0,1}", prop::collection::vec(("[\0AB]{1,2}", id), 1..4)).prop_map(|(namespace, path)| {
        AnyKey::from_path(&namespace, path.iter().map(|(kind, id)| (kind.as_str(), id.clone())))
            .unwrap()
    })
}

pub(crate) fn scalar() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        prop_oneof![-2..2i64, any::<i64>()].prop_map(Value::Integer),
        (-(1i64 << 55)..1 << 57).prop_map(Value::Timestamp),
        any::<f64>().prop_map(Value::Float),
        "[\0\u{1}\u{2}a'\"\\\\\u{10ffff}]{0,3}".prop_map(Value::String),
        prop::collection::vec(prop_oneof![0..3u8, 254..=255u8], 0..4).prop_map(Value::Bytes),
        (-90.0..90.0, -180.0..180.0).prop_map(|(latitude, longitude)| GeoPoint {
            latitude,
            longitude
        }
        .into()),
        key().prop_map(Value::Key),
    ]
}

/// Datastore's order, written out. Where it has a tie between two types, the plainer one is first.
fn expected_order(a: &Value, b: &Value) -> Ordering {
    let parts = |value: &Value| match value {
        Value::Null => (0, 0, vec![], [0.0; 2], false),
        Value::Integer(number) => (1, *number, vec![], [0.0; 2], false),
        Value::Timestamp(number) => (1, *number, vec![], [0.0; 2], true),
        Value::Bool(flag) => (2, 0, vec![], [0.0; 2], *flag),
        Value::String(text) => (3, 0, text.clone().into_bytes(), [0.0; 2], false),
        Value::Bytes(bytes) => (3, 0, bytes.clone(), [0.0; 2], true),
        Value::Float(number) => (4, 0, vec![], [*number, 0.0], false),
        Value::GeoPoint(at) => (5, 0, vec![], [at.latitude, at.longitude], false),
        _ => (6, 0, vec![], [0.0; 2], false),
    };
    match (a, b) {
        (Value::Key(a), Value::Key(b)) => {
            a.namespace().cmp(&b.namespace()).then(a.path().cmp(b.path()))
        }
        _ => parts(a).partial_cmp(&parts(b)).unwrap(),
    }
}

fn ordered_bytes(value: &Value, direction: crate::values::Direction) -> Vec<u8> {
    ordered::encode(value.to_literal().unwrap().get(), direction).unwrap().to_vec()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn bytes_sort_as_values_do(a in scalar(), b in scalar()) {
        let expected = expected_order(&a, &b);
        prop_assert_eq!(ordered_bytes(&a, Ascending).cmp(&ordered_bytes(&b, Ascending)), expected);
        prop_assert_eq!(ordered_bytes(&b, Descending).cmp(&ordered_bytes(&a, Descending)), expected);
    }

    #[test]
    fn a_column_splits_off_and_decodes(value in scalar(), rest: Vec<u8>) {
        for direction in [Ascending, Descending] {
            let bytes = ordered_bytes(&value, direction);
            let entry = [&*bytes, &rest].concat();
            prop_assert_eq!(ordered::split(&entry, direction).unwrap(), (&*bytes, &*rest));
        }
        let decoded = ordered::decode(&ordered_bytes(&value, Descending), Descending).unwrap();
        prop_assert_eq!(Value::decode(decoded.get()).unwrap(), value);
    }

    #[test]
    fn a_record_reads_back_and_damage_never_panics(values in prop::collection::vec(scalar(), 1..30), at: usize, byte: u8) {
        let (mut entity, mut bytes) = (Dynamic::new(), Vec::new());
        entity.set_unindexed("first", values[0].clone()).set("all", values);
        let annotation = Annotation { meaning: byte.into(), exclude_from_indexes: at % 2 == 0 };
        entity.set_annotated("mixed", vec![1, 2], Annotation::default(), &[annotation]);
        entity.set_annotated("meant", "text", annotation, &[]);
        let nested = entity.clone().set_nested_key(Some(AnyKey::new("Inner", 0))).clone();
        entity.set("nested", nested);
        entity.encode(&mut RecordWriter::new(&mut bytes)).unwrap();
        prop_assert_eq!(Dynamic::decode(Record(&bytes)).unwrap(), entity);

        let at = at % bytes.len();
        bytes[at] = byte;
        drop((Dynamic::decode(Record(&bytes)), AnyKey::from_bytes(&bytes[at..]), ordered::split(&bytes[at..], Ascending)));
        drop(format!("{:?}", AnyKey::from_stored(&bytes[at..])));
    }

    #[test]
    fn a_key_reads_back_from_its_text(key in key()) {
        prop_assert_eq!(&key.to_string().parse::<AnyKey>().unwrap(), &key);
        prop_assert!(key.is_under(&key.root()) && key.parent().is_none_or(|parent| parent < key));
    }
}

#[test]
fn the_bytes_are_those_of_format_1() {
    let key = AnyKey::new("Book", "a").child("Page", 258);
    assert_eq!(key.as_bytes(), b"\0Book\0\x10a\0Page\0\x03\x01\x02");
    assert_eq!(ordered_bytes(&(-1).into(), Ascending), b"\x20\x7f\xff\xff\xff\xff\xff\xff\xff\0");
    assert_eq!(ordered_bytes(&"a\0".into(), Ascending), b"\x40a\x01\x01\0\0");
    let mut bytes = Vec::new();
    Dynamic::new()
        .set("a", -2)
        .set_unindexed("b", "x")
        .encode(&mut RecordWriter::new(&mut bytes))
        .unwrap();
    assert_eq!(bytes, b"\x01a\x02\x01\x03\x01b\x85\x01x");
}

#[test]
fn nan_sorts_first_and_the_zeros_are_equal() {
    let bytes = |number: f64| ordered_bytes(&number.into(), Ascending);
    assert!(bytes(f64::NAN) == bytes(-f64::NAN) && bytes(f64::NAN) < bytes(f64::NEG_INFINITY));
    assert_eq!(bytes(-0.0), bytes(0.0));
}

#[test]
fn the_bytes_of_datastore_forms_are_those_of_format_2() {
    assert_eq!(AnyKey::new("A", -2).as_bytes(), b"\0A\0\0\xff\xff\xff\xff\xff\xff\xff\xfe");
    let element = Annotation { meaning: 15, exclude_from_indexes: true };
    let nested = Dynamic::new().set_nested_key(Some(AnyKey::new("B", 0))).clone();
    let mut bytes = Vec::new();
    Dynamic::new()
        .set_annotated("a", vec!["x", "y"], Annotation::default(), &[element])
        .set("b", nested)
        .encode(&mut RecordWriter::new(&mut bytes))
        .unwrap();
    let list = b"\x01a\x09\x0b\x0b\x0f\0\0\0\x85\x01x\x05\x01y";
    let entity = b"\x01b\x0a\x0e\x07__key__\x87\x04\0B\0\x01";
    assert_eq!(bytes, [&list[..], entity].concat());
}

#[test]
fn app_engines_keys_parse_with_or_without_padding() {
    let key = AnyKey::new("Book", "a").child("Page", 258).in_namespace("acme");
    for text in [
        "agdzfmRlbW8xchYLEgRCb29rIgFhDAsSBFBhZ2UYggIMogEEYWNtZQ",
        "agdzfmRlbW8xchYLEgRCb29rIgFhDAsSBFBhZ2UYggIMogEEYWNtZQ==",
    ] {
        assert_eq!(text.parse::<AnyKey>().unwrap(), key);
    }
    // The last element has no id.
    assert!("agRkZW1vcggLEgRCb29rDA".parse::<AnyKey>().is_err());
}
