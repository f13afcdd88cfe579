use crate::{Shell, line};

#[test]
fn reading_never_creates_a_store() {
    let shell = Shell::new();
    for arguments in [
        &["query", "SELECT * FROM A"][..],
        &["explain", "SELECT * FROM A"],
        &["export"],
        &["verify"],
    ] {
        shell.run(arguments).fails(1, &["redb:store", "no store"]);
    }
    assert!(!shell.has_store());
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
    assert_eq!(over("SUM(x) AS x"), "x: 3\n");
    assert_eq!(over("SUM(x) AS x, SUM(y) AS y"), "x: 3\ny: 20\n");
}

#[test]
fn control_characters_are_escaped_in_text() {
    let shell = Shell::new();
    shell.pipe(line(1, r#""\u001b":{"stringValue":"\u001b[2J\n"}"#), &["import", "-"]).ok();
    assert_eq!(
        shell.run(&["query", "SELECT * FROM A"]).ok(),
        "KEY('A', 1)\n  \\u{1b}: \"\\u001b[2J\\n\"\n"
    );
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
