use serde_json::{Value, json};

use crate::{Shell, line};

const EVERYTHING: &str = concat!(
    r#"{"key":{"partitionId":{"namespaceId":"n"},"path":[{"kind":"B","name":"a"},{"kind":"C","id":"9223372036854775807"}]},"#,
    r#""properties":{"blob":{"blobValue":"AP8=","excludeFromIndexes":true},"#,
    r#""empty":{"arrayValue":{"values":[]}},"#,
    r#""list":{"arrayValue":{"values":[{"nullValue":null,"excludeFromIndexes":true},{"doubleValue":"NaN","excludeFromIndexes":true}]}},"#,
    r#""nested":{"entityValue":{"properties":{"at":{"geoPointValue":{"latitude":1.5,"longitude":-2.0}}}}},"#,
    r#""never":{"timestampValue":"9999-12-31T23:59:59.999999Z"},"#,
    r#""other":{"keyValue":{"path":[{"kind":"A","id":"1"}]}},"zero":{"doubleValue":-0.0}}}"#,
    "\n"
);

#[test]
fn export_gives_back_what_was_imported() {
    let shell = Shell::new();
    let file = line(1, "") + EVERYTHING;
    shell.pipe(&file, &["import", "-"]).ok();
    assert_eq!(shell.run(&["export"]).ok(), file);
    assert_eq!(shell.run(&["export", "--namespace", "n"]).ok(), EVERYTHING);
}

#[test]
fn files_are_read_as_people_and_google_save_them() {
    let google = r#"{"key":{"partitionId":{"projectId":"p"},"path":[{"kind":"A","id":2}]},"properties":{"t":{"meaning":7,"timestampValue":"2020-01-01T02:00:00+02:00"},"n":{"nullValue":"NULL_VALUE"}}}"#;
    let shell = Shell::new();
    shell
        .pipe(format!("\u{feff}{}\r\n \r\n{google}", line(1, "").trim_end()), &["import", "-"])
        .ok();
    let second = line(
        2,
        r#""n":{"nullValue":null},"t":{"timestampValue":"2020-01-01T00:00:00.000000Z","meaning":7}"#,
    );
    assert_eq!(shell.run(&["export"]).ok(), line(1, "") + &second);
}

#[test]
fn every_number_may_be_a_string() {
    let values = |latitude, number, null| {
        let point =
            format!(r#""at":{{"geoPointValue":{{"latitude":{latitude},"longitude":-2.0}}}}"#);
        line(1, &format!(r#"{point},"f":{{"doubleValue":{number}}},"n":{{"nullValue":{null}}}"#))
    };
    let shell = Shell::new();
    shell.pipe(values(r#""1.5""#, r#""25e-1""#, "0"), &["import", "-"]).ok();
    assert_eq!(shell.run(&["export"]).ok(), values("1.5", "2.5", "null"));
}

#[test]
fn an_empty_array_is_never_exported_as_unindexed() {
    let shell = Shell::new();
    shell
        .pipe(line(1, r#""a":{"arrayValue":{},"excludeFromIndexes":true}"#), &["import", "-"])
        .ok();
    assert_eq!(shell.run(&["export"]).ok(), line(1, r#""a":{"arrayValue":{"values":[]}}"#));
}

#[test]
fn json_is_read_in_any_layout() {
    let lines = line(1, "") + &line(2, r#""a":{"stringValue":"é"}"#);
    let [one, two] = [0, 1].map(|at| lines.lines().nth(at).unwrap().parse::<Value>().unwrap());
    let results = json!([{"entity": one, "cursor": "AA", "version": "1"}, {"entity": two}]);
    let missing = json!([{"entity": {"key": {"path": [{"kind": "A", "id": "3"}]}}}]);
    let files = [
        json!([one, two]).to_string(),
        format!("{:#}", json!([one, two])),
        format!("{one:#}\n{two:#}"),
        lines.replace('\n', "\r"),
        format!(
            "{:#}",
            json!({"batch": {"entityResultType": "FULL", "entityResults": results}, "query": {}})
        ),
        json!({"found": results, "missing": missing, "readTime": "2024-01-01T00:00:00Z"})
            .to_string(),
        format!("{}\n{}\n", results[0], results[1]),
    ];
    let utf_16 = "\u{feff}".encode_utf16().chain(lines.encode_utf16()).flat_map(u16::to_le_bytes);
    for file in files.map(String::into_bytes).into_iter().chain([utf_16.collect()]) {
        let shell = Shell::new();
        shell.pipe(file, &["import", "-"]).ok();
        assert_eq!(shell.run(&["export"]).ok(), lines);
    }
}

#[test]
fn a_reply_with_parts_of_entities_is_refused_and_an_unfinished_one_is_noted() {
    let entity: Value = line(1, "").parse().unwrap();
    let reply = |result_type| {
        let batch = json!({
            "entityResultType": result_type,
            "entityResults": [{"entity": entity}],
            "moreResults": "NOT_FINISHED",
        });
        Shell::new().pipe(json!({"batch": batch}).to_string(), &["import", "-"])
    };
    reply("KEY_ONLY").fails(2, &["only parts of entities", "before that: 0"]);
    reply("FULL").fails(0, &["more results", "imported: 1"]);
}

#[test]
fn bad_json_of_any_layout_is_located() {
    let good = line(1, "");
    let cases = [
        (format!("[\n{good},\n{}]", line(2, r#""x":{"integerValue":"a"}"#)), "line 4, column"),
        (format!("[\n{good},\n{{\"name\": \"Ann\"}}]"), "\"name\" is no member"),
        (format!("[\n{good},\n{{\"key\""), "cut short"),
        (format!("[\n{good},\n{}", "[".repeat(1_000)), "recursion limit"),
        (format!("[\n{good},\n\"{}", "a".repeat(17 << 20)), "at most 16777216 bytes"),
    ];
    for (file, words) in cases {
        Shell::new().pipe(file, &["import", "-"]).fails(2, &[words, "before that: 1"]);
    }
}

#[test]
fn a_bad_line_is_named_and_only_those_before_it_are_stored() {
    let long = format!(r#""x":{{"stringValue":"{}"}}"#, "a".repeat(1_501));
    let bad_lines = [
        (line(3, &long), "1500"),
        (line(3, r#""x":{"integerValue":"1.5"}"#), "an integer"),
        (line(3, r#""x":{"stringVal":"a"}"#), "stringVal"),
        (line(3, r#""x":{"nullValue":null},"x":{"nullValue":null}"#), "twice"),
        (
            line(3, r#""x":{"stringValue":"a","meaning":1,"meaning":2}"#),
            "duplicate field `meaning`",
        ),
        (line(3, r#""x":{"timestampValue":"2020-01-01 10:00"}"#), "offset"),
        (line(3, r#""x":{"doubleValue":"1e999"}"#), "1e999"),
        (line(3, r#""x":{"nullValue":"text"}"#), "must be null"),
        (line(0, ""), "1 or more"),
        ("[".repeat(100_000) + "\n", "expected"),
    ];
    for (bad, words) in bad_lines {
        let shell = Shell::new();
        let good = line(1, "") + &line(2, "");
        let ran = shell.pipe(format!("{good}\n{bad}{}", line(4, "")), &["import", "-"]);
        ran.fails(2, &["line 4", words, "before that: 2"]);
        assert_eq!(shell.run(&["export"]).ok(), good);
    }
}

#[test]
fn a_file_of_something_else_creates_no_store() {
    let shell = Shell::new();
    let others: [(&[u8], &str); 8] = [
        (b"```json\n{}\n```", "code fence"),
        (b"{\"\xe9\": 1}", "not UTF-8"),
        (b"{\0\"\0", "UTF-16"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"PK\x03\x04\x14\0", "workbook"),
        (b"<?xml version=\"1.0\"?>", "XML"),
        (b"<?xml version=\"1.0\"?>\n<datastore-indexes/>", "datastore-indexes.xml"),
        (b"Dear Ann\n", "--kind"),
    ];
    for (file, words) in others {
        shell.pipe(file, &["import", "-"]).fails(2, &[words]);
    }
    shell
        .pipe("<datastore-indexes/>", &["indexes", "show", "-"])
        .fails(2, &["datastore-indexes.xml"]);
    shell.pipe(line(1, ""), &["import", "-", "--kind", "B"]).fails(2, &["it is JSON"]);
    shell.run(&["import", "absent.jsonl"]).fails(2, &["absent.jsonl"]);
    assert!(!shell.has_store());
    shell.pipe("", &["import", "-"]).ok();
    assert!(shell.has_store());
}
