use crate::{Shell, line};

#[test]
fn a_query_has_a_column_for_every_property_and_no_formula() {
    let shell = Shell::new();
    let first = line(1, r#""n":{"integerValue":"-1"},"text":{"stringValue":"=1+1"}"#);
    let zipped = r#"{"blobValue":"eJzLSM3JyQcABiwCFQ==","meaning":22}"#;
    let second = line(2, &format!(r#""@a":{{"stringValue":" -1"}},"text":{zipped}"#));
    shell.pipe(first + &second, &["import", "-"]).ok();
    let csv = |gql| shell.run(&["query", gql, "--format", "csv"]).ok();
    let expected = "__key__,n,text,'@a\n\"KEY('A', 1)\",-1,'=1+1,\n\"KEY('A', 2)\",,hello,' -1\n";
    assert_eq!(csv("SELECT * FROM A"), expected);
    assert_eq!(csv("SELECT COUNT(*) AS total FROM A"), "total\n2\n");
    shell.run(&["kinds", "--format", "csv"]).fails(2, &["`query` and `export`"]);
}

#[test]
fn an_export_as_csv_imports_again() {
    let values = [
        r#"{"stringValue":""}"#,
        r#"{"stringValue":"'=a, \"b\"\r\n"}"#,
        r#"{"stringValue":"'a"}"#,
        r#"{"stringValue":"\t+1"}"#,
        r#"{"nullValue":null}"#,
        r#"{"booleanValue":true}"#,
        r#"{"integerValue":"-9223372036854775808"}"#,
        r#"{"doubleValue":"-Infinity"}"#,
        r#"{"doubleValue":-1e-7}"#,
        r#"{"blobValue":"+/8="}"#,
        r#"{"timestampValue":"9999-12-31T23:59:59.999999Z"}"#,
        r#"{"keyValue":{"partitionId":{"namespaceId":"n"},"path":[{"kind":"B","name":"it's\n"}]}}"#,
        r#"{"geoPointValue":{"latitude":1.5,"longitude":-2.0}}"#,
        r#"{"arrayValue":{"values":[{"entityValue":{"properties":{"a":{"integerValue":"1"}}}}]}}"#,
    ];
    let entities = (2..).zip(values).map(|(id, value)| line(id, &format!(r#""-v":{value}"#)));
    let file = line(1, "") + &entities.collect::<String>();
    let source = Shell::new();
    source.pipe(&file, &["import", "-"]).ok();
    let csv = source.run(&["export", "--format", "csv"]).ok();
    assert!(csv.starts_with("__key__,'-v,'-v@type\n") && csv.contains(",'-inf,"), "{csv}");

    let target = Shell::new();
    target.pipe(csv, &["import", "-"]).ok();
    assert_eq!(target.run(&["export"]).ok(), file);
}

#[test]
fn a_key_of_the_default_namespace_stays_there_when_another_is_imported() {
    let owner = r#"{"partitionId":{"namespaceId":"n"},"path":[{"kind":"A","id":"1"}]}"#;
    let plan = r#"{"keyValue":{"path":[{"kind":"Plan","id":"5"}]}}"#;
    let file = format!("{{\"key\":{owner},\"properties\":{{\"plan\":{plan}}}}}\n");
    let shell = Shell::new();
    shell.pipe(&file, &["import", "-"]).ok();
    let csv = shell.run(&["--namespace", "n", "export", "--format", "csv"]).ok();
    shell.pipe(csv, &["--namespace", "n", "import", "-"]).ok();
    assert_eq!(shell.run(&["export"]).ok(), file);
}

#[test]
fn properties_named_like_a_tables_keys_import_again() {
    let file = line(1, r#""PartitionKey":{"stringValue":"p"},"RowKey":{"stringValue":"r"}"#);
    let source = Shell::new();
    source.pipe(&file, &["import", "-"]).ok();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all.csv");
    std::fs::write(&path, source.run(&["export", "--format", "csv"]).ok()).unwrap();

    let target = Shell::new();
    target.run(&["import", path.to_str().unwrap()]).ok();
    assert_eq!(target.run(&["export"]).ok(), file);
}

#[test]
fn an_export_refuses_a_name_that_would_not_import_again() {
    for name in ["a ", " a", "a@type"] {
        let shell = Shell::new();
        shell.pipe(line(1, &format!(r#""{name}":{{"integerValue":"1"}}"#)), &["import", "-"]).ok();
        shell.run(&["export", "--format", "csv"]).fails(2, &[name, "export as JSON"]);
    }
}
