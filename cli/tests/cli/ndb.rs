//! Entities that Python's `google-cloud-ndb` serializes, imported and then read by models.

use std::collections::BTreeMap;
use std::process::Command;

use kinstore::jiff::civil::{Date, DateTime, Time, date, time};
use kinstore::prelude::*;
use kinstore::{AnyKey, GeoPoint, Manifest};
use serde_json::Value;

use crate::Shell;

#[derive(PropertyType, Clone, Debug, PartialEq)]
struct Place {
    city: String,
}

#[derive(PropertyType, Clone, Debug, PartialEq)]
struct Slot {
    start: i64,
    label: Option<String>,
    room: Place,
    #[model(indexed = false)]
    notes: String,
}

#[derive(PropertyType, Clone, Debug, PartialEq)]
struct Week {
    tags: Vec<String>,
    slots: Vec<Slot>,
}

#[derive(PropertyType, Clone, Debug, PartialEq)]
struct User {
    email: String,
    user_id: Option<String>,
}

#[derive(Model, Clone, Debug, PartialEq)]
struct Sample {
    flag: bool,
    number: i64,
    ratio: f64,
    unset: Vec<String>,
    text: String,
    zipped_text: String,
    blob: Vec<u8>,
    zipped_blobs: Vec<Vec<u8>>,
    #[model(serde)]
    options: BTreeMap<String, i64>,
    #[model(serde)]
    no_options: Option<bool>,
    #[model(serde)]
    zipped_options: Vec<BTreeMap<String, i64>>,
    pickled: Vec<u8>,
    never: DateTime,
    day: Date,
    time: Time,
    point: GeoPoint,
    other: AnyKey,
    user: User,
    generic: String,
    #[model(computed = |sample: &Sample| sample.number * 2)]
    doubled: i64,
    home: Place,
    no_home: Option<Place>,
    week: Week,
    no_slots: Vec<Slot>,
    #[model(indexed = false)]
    local_weeks: Vec<Week>,
}

#[derive(Model, Debug, PartialEq)]
enum Pet {
    #[model(rename = "Pet")]
    Plain {
        name: String,
    },
    Cat {
        name: String,
        lives: u8,
    },
}

fn written_by_ndb() -> String {
    let python =
        std::env::var("KINSTORE_GOOGLE_PYTHON").expect("run `. scripts/setup-google` first");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/ndb_entities.py");
    let output = Command::new(python).arg(script).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Entities in order, without what differs between two spellings of the same JSON.
fn comparable(lines: &str) -> Vec<Value> {
    let lines = lines
        .replace(r#""partitionId": {"projectId": "demo"}, "#, "")
        .replace(r#""projectId": "demo", "#, "")
        .replace(r#""arrayValue": {}"#, r#""arrayValue": {"values": []}"#)
        .replace(".000000Z", "Z");
    let mut entities: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    entities.sort_by_key(|entity| entity["key"].to_string());
    entities
}

fn expected_sample(text: String) -> Sample {
    let place = |city: &str| Place { city: city.to_owned() };
    let slots = vec![
        Slot {
            start: 9,
            label: Some("am".to_owned()),
            room: place("Moss"),
            notes: "one".to_owned(),
        },
        Slot { start: 14, label: None, room: place("Ski"), notes: "two".to_owned() },
    ];
    let week = Week { tags: vec!["a".to_owned(), "b".to_owned()], slots };
    let options = |number| BTreeMap::from([("a".to_owned(), number)]);
    Sample {
        flag: true,
        number: 21,
        ratio: 2.0,
        unset: Vec::new(),
        text,
        zipped_text: "blåbær".to_owned(),
        blob: vec![0, 255],
        zipped_blobs: vec![b"hello".to_vec(), Vec::new()],
        options: options(1),
        no_options: None,
        zipped_options: vec![options(2), options(3)],
        pickled: b"\x80\x05K\x07.".to_vec(),
        never: date(9999, 12, 31).at(23, 59, 59, 999_999_000),
        day: date(2024, 1, 31),
        time: time(9, 30, 0, 0),
        point: GeoPoint { latitude: 59.9, longitude: 10.7 },
        other: AnyKey::new("Book", "a").child("Page", 7).in_namespace("acme"),
        user: User { email: "ann@example.com".to_owned(), user_id: None },
        generic: "any".to_owned(),
        doubled: 42,
        home: place("Oslo"),
        no_home: None,
        week: week.clone(),
        no_slots: Vec::new(),
        local_weeks: vec![week],
    }
}

#[test]
fn what_ndb_writes_is_exported_as_it_came_and_read_by_models() {
    let shell = Shell::new();
    let file = written_by_ndb();
    shell.pipe(&file, &["import", "-"]).ok();
    let manifest = || Manifest::from_yaml("").model::<Sample>().model::<Pet>();
    shell.with_models(manifest(), async |_| {});
    assert_eq!(comparable(&shell.run(&["export"]).ok()), comparable(&file));
    shell.run(&["verify"]).ok();

    shell.with_models(manifest(), async |db| {
        let sample = db.get(&Sample::key(1)).await.unwrap().unwrap();
        let expected = expected_sample(sample.text.clone());
        assert_eq!(*sample, expected);
        // The text is what `urlsafe()` gave for that key.
        assert_eq!(sample.text.parse::<AnyKey>().unwrap(), expected.other);
        let city = Sample::WEEK.dot(Week::SLOTS).dot(Slot::ROOM).dot(Place::CITY);
        assert_eq!(Sample::query().filter(city.eq("Ski")).count(db).await.unwrap(), 1);
        assert_eq!(*db.update(sample).await.unwrap(), expected);

        let pets = Pet::query().fetch(db).await.unwrap();
        assert_eq!(*pets[0], Pet::Plain { name: "Rex".to_owned() });
        assert_eq!(*pets[1], Pet::Cat { name: "Tom".to_owned(), lives: 9 });
    });
    assert!(!shell.run(&["export"]).ok().contains("week.slots"));
    shell.run(&["verify"]).ok();
}
