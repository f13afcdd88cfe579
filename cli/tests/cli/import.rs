use crate::{Shell, line};

const EVERYTHING: &str = concat!(
    r#"{"key":{"partitionId":{"namespaceId":"n"},"path":[{"kind":"B","name":"a"},{"kind":"C","id":"9223372036854775807"}]},"#,
    r#""properties":{"blob":{"blobValue":"AP8=","excludeFromIndexes":true},"#,
    r#""empty":{"arrayValue":{"values":[]},"excludeFromIndexes":true},"#,
    r#""list":{"arrayValue":{"values":[{"nullValue":null,"excludeFromIndexes":true},{"doubleValue":"NaN","excludeFromIndexes":true}]}},"#,
    r#""nested":{"entityValue":{"properties":{"at":{"geoPointValue":{"latitude":1.5,"longitude":-2.0}}}}},"#,
    r#""never":{"timestampValue":"9999-12-31T23:59:59.999999Z"},"#,
    r#""other":{"keyValue":{"path":[{"kind":"A","id":"1"}]}},"zero":{"doubleValue":-0.0}}}"#,
    "\n"
);

#[test]
fn export_gives_back_what_was_imported() {
    let (shell, file) = (Shell::new(), line(1, "") + EVERYTHING);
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
    let second =
        line(2, r#""n":{"nullValue":null},"t":{"timestampValue":"2020-01-01T00:00:00.000000Z"}"#);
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
fn json_that_is_not_one_entity_a_line_is_explained() {
    let entity = line(1, "");
    let files = [
        format!("[\n{entity}]\n"),
        entity.replace('{', "{\n"),
        entity.repeat(2).replace('\n', "\r"),
    ];
    for file in files {
        Shell::new().pipe(file, &["import", "-"]).fails(2, &["line 1", "one whole entity"]);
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
        (line(3, r#""x":{"timestampValue":"2020-01-01 10:00"}"#), "offset"),
        (line(3, r#""x":{"doubleValue":"1e999"}"#), "1e999"),
        (line(3, r#""x":{"nullValue":"text"}"#), "must be null"),
        (line(0, ""), "1 or more"),
        ("[".repeat(100_000) + "\n", "expected"),
    ];
    for (bad, words) in bad_lines {
        let (shell, good) = (Shell::new(), line(1, "") + &line(2, ""));
        let ran = shell.pipe(format!("{good}\n{bad}{}", line(4, "")), &["import", "-"]);
        ran.fails(2, &["line 4", words, "before that: 2"]);
        assert_eq!(shell.run(&["export"]).ok(), good);
    }
}

#[test]
fn a_file_of_something_else_creates_no_store() {
    let shell = Shell::new();
    shell.pipe(b"\xff\xfe{\0", &["import", "-"]).fails(2, &["line 1", "UTF-8"]);
    shell.run(&["import", "absent.jsonl"]).fails(2, &["absent.jsonl"]);
    assert!(!shell.has_store());
    shell.pipe("", &["import", "-"]).ok();
    assert!(shell.has_store());
}
