use serde_json::{Value, json};

use crate::Shell;
use crate::export_writer::{bytes, everything, key, log, number, property};

const PART: &str = "dump/all_namespaces/all_kinds";

/// An export with these files, whose metadata says that they hold so many entities.
fn with_export(outputs: &[Vec<u8>], entities: i64) -> Shell {
    let shell = Shell::new();
    let mut listed = Vec::new();
    for (number, output) in outputs.iter().enumerate() {
        shell.write(&format!("{PART}/output-{number}"), output);
        listed.extend(bytes(2, format!("output-{number}")));
    }
    shell.write(&format!("{PART}/all.export_metadata"), bytes(2, listed));
    let part = [bytes(2, "all_namespaces/all_kinds/all.export_metadata"), number(3, entities)];
    shell
        .write("dump/dump.overall_export_metadata", log(&[b"3".to_vec(), bytes(1, part.concat())]));
    shell
}

#[test]
fn every_type_is_converted_as_google_converts_it() {
    let shell = with_export(&[log(&[everything(-5)])], 1);
    shell.run(&["import", "dump"]).ok();
    let unindexed = |text| json!({"stringValue": text, "excludeFromIndexes": true});
    let expected = json!({
        "key": {"path": [{"kind": "A", "id": "-5"}]},
        "properties": {
            "at": {"geoPointValue": {"latitude": 1.5, "longitude": -2.0}},
            "blob": {"blobValue": "YQ==", "excludeFromIndexes": true},
            "empty": {"arrayValue": {"values": []}},
            "far": {"integerValue": "9223372036854775807", "meaning": 7},
            "list": {"arrayValue": {"values": [
                {"booleanValue": true},
                {"doubleValue": 0.5},
                {"stringValue": "text", "excludeFromIndexes": true, "meaning": 15},
            ]}},
            "nested": {"entityValue": {"key": {"path": [{"kind": "Inner"}]}, "properties": {"n": {"integerValue": "1"}}}},
            "null": {"nullValue": null},
            "one": {"arrayValue": {"values": [{"integerValue": "-7"}]}},
            "other": {"keyValue": {"partitionId": {"namespaceId": "n"}, "path": [{"kind": "B", "name": "b"}]}},
            "time": {"timestampValue": "1970-01-01T00:00:01.000001Z"},
            "user": {"meaning": 20, "entityValue": {"properties": {
                "auth_domain": unindexed("example.com"),
                "email": unindexed("a@example.com"),
            }}},
            "zip": {"blobValue": "eJw=", "excludeFromIndexes": true, "meaning": 22},
        },
    });
    assert_eq!(shell.run(&["export"]).ok().parse::<Value>().unwrap(), expected);
}

#[test]
fn an_export_is_read_from_any_of_its_paths() {
    let large =
        [key("A", 2), property(15, "text", 15, false, bytes(3, "a".repeat(100_000)))].concat();
    let outputs =
        [log(&[key("A", 1), large, key("__Stat_Total__", 1)]), Vec::new(), log(&[key("B", 1)])];
    let shell = with_export(&outputs, 4);
    for path in [".", "dump", "dump/dump.overall_export_metadata", PART] {
        shell.run(&["import", path]).fails(0, &["imported: 3", "__Stat_Total__"]);
    }
    shell.run(&["import", &format!("{PART}/output-2")]).fails(0, &["imported: 1"]);
    let exported = shell.run(&["export"]).ok();
    assert_eq!(exported.lines().count(), 3);
    assert!(exported.contains(&"a".repeat(100_000)));
}

#[test]
fn damage_is_named_and_a_mended_export_imports_again() {
    let whole = log(&[key("A", 1), key("A", 2)]);
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    let cases = [
        (flipped, "record 2: the file is damaged at byte 25: its checksum is wrong"),
        (whole[..whole.len() - 1].to_vec(), "ends within a record"),
        (log(&[key("A", 1)]), "lists 2 entities here, but the files hold 1"),
        (log(&[key("A", 1), key("A", 0)]), "output-0, record 2"),
        (log(&[key("A", 1), b"text".to_vec()]), "no Datastore entity"),
    ];
    for (output, words) in cases {
        let shell = with_export(&[output], 2);
        shell.run(&["import", "dump"]).fails(2, &[words, "before that: 1"]);
        shell.write(&format!("{PART}/output-0"), &whole);
        shell.run(&["import", "dump"]).ok();
        assert_eq!(shell.run(&["export"]).ok().lines().count(), 2);
    }
}

#[test]
fn an_incomplete_export_is_refused_before_anything_is_stored() {
    let shell = with_export(&[log(&[key("A", 1)]), Vec::new()], 1);
    std::fs::remove_file(shell.folder.path().join(PART).join("output-1")).unwrap();
    shell.run(&["import", "dump"]).fails(2, &["output-1", "the whole export"]);
    shell.write(&format!("{PART}/all.export_metadata"), bytes(2, bytes(2, "../other")));
    shell.run(&["import", "dump"]).fails(2, &["outside the export"]);
    shell.write("photos/cat.png", "");
    shell.run(&["import", "photos"]).fails(2, &["not that of a managed export"]);
    assert!(!shell.has_store());
}
