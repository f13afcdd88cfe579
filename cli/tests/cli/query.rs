use crate::{Shell, line};

#[test]
fn reading_never_creates_a_store() {
    let shell = Shell::new();
    for arguments in [
        &["query", "SELECT * FROM A"][..],
        &["explain", "SELECT * FROM A"],
        &["export"],
        &["verify"],
        &["verify", "--repair"],
        &["kinds"],
        &["get", "KEY(A, 1)"],
        &["delete", "KEY(A, 1)"],
        &["indexes", "status"],
        &["backup", "copy"],
        &["copy", "redb:copy"],
        &["console"],
    ] {
        shell.run(arguments).fails(1, &["redb:store", "no store"]);
    }
    assert_eq!(shell.folder.path().read_dir().unwrap().count(), 0);
    Shell { environment: Vec::new(), ..shell }.run(&["export"]).fails(2, &["--store"]);
}

#[test]
fn an_error_points_at_its_token() {
    let ran = Shell::new().run(&["query", "SELECT * FROM A\nWHERE x LIKE 'a%'"]);
    ran.fails(2, &["line 2, column 9", "WHERE x LIKE 'a%'\n  |         ^^^^"]);
}

#[test]
fn aggregates_are_one_result() {
    let shell = Shell::new();
    shell
        .pipe(
            line(1, r#""x":{"integerValue":"1"}"#) + &line(2, r#""x":{"doubleValue":2}"#),
            &["import", "-"],
        )
        .ok();
    let json = r#"{"properties":{"n":{"integerValue":"2"},"property_1":{"doubleValue":3.0}}}"#;
    assert_eq!(
        shell
            .run(&["query", "SELECT COUNT(*) AS n, SUM(x) FROM A", "--format", "json"])
            .ok()
            .trim_end(),
        json
    );
}

#[test]
fn an_aggregate_over_a_projection_takes_each_of_its_rows() {
    let list = r#""x":{"arrayValue":{"values":[{"integerValue":1},{"integerValue":2}]}}"#;
    let shell = Shell::new();
    shell.pipe(line(1, &format!(r#"{list},"y":{{"integerValue":10}}"#)), &["import", "-"]).ok();
    let over =
        |sums| shell.run(&["query", &format!("AGGREGATE {sums} OVER (SELECT x FROM A)")]).ok();
    assert_eq!(over("SUM(x) AS x"), "x\n-\n3\n");
    assert_eq!(over("SUM(x) AS x, SUM(y) AS y"), "x  y\n-  --\n3  20\n");
}

#[test]
fn results_are_a_table_of_all_their_properties() {
    let long = format!(r#""b":{{"stringValue":"{}"}},"a":{{"stringValue":""}}"#, "语".repeat(40));
    let shell = Shell::new();
    let time = r#""b":{"timestampValue":"2020-01-01T00:00:00Z"}"#;
    shell.pipe(line(1, time) + &line(2, &long), &["import", "-"]).ok();
    let table = "\
__key__      b                                                a
-----------  -----------------------------------------------  --
KEY('A', 1)  2020-01-01T00:00:00.000000Z
KEY('A', 2)  语语语语语语语语语语语语语语语语语语语语语语语…  ''
";
    assert_eq!(shell.run(&["query", "SELECT * FROM A"]).ok(), table);
}

#[test]
fn no_command_writes_a_control_character_raw() {
    let shell = Shell::new();
    let hostile = r"\u001b[2J\u009b\u007f\u202e\r";
    let entity = format!(
        r#"{{"key":{{"path":[{{"kind":"{hostile}","name":"{hostile}"}}]}},"properties":{{"{hostile}":{{"stringValue":"{hostile}"}}}}}}"#
    );
    shell.pipe(&entity, &["import", "-"]).ok();
    assert_eq!(shell.run(&["export"]).ok().trim_end(), entity);
    let key = format!(r#"KEY("{hostile}", "{hostile}")"#);
    for command in [&["query", "SELECT *"][..], &["kinds"], &["get", &key], &["indexes", "status"]]
    {
        for format in ["text", "json"] {
            let out = shell.run(&[command, &["--format", format]].concat()).ok();
            assert!(
                out.contains("[2J")
                    && out.bytes().all(|it| matches!(it, b' '..=b'~' | b'\n' | 0xe2 | 0x80 | 0xa6)),
                "{out:?}"
            );
        }
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let shell = Shell::new();
    shell.pipe((1..5_000).map(|id| line(id, "")).collect::<String>(), &["import", "-"]).ok();
    let mut child = shell.command(&["export"]).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}
