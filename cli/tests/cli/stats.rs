use serde_json::Value;

use crate::{Shell, line};

fn filled() -> Shell {
    let shell = Shell::new();
    let lines = (1..=30).map(|id| line(id, &format!(r#""n":{{"integerValue":"{id}"}}"#)));
    shell.pipe(String::from_iter(lines), &["import", "-"]).ok();
    shell
}

#[test]
fn stats_has_a_row_for_each_kind_and_index() {
    let shell = filled();
    let output = shell.run(&["stats", "--format", "json"]).ok();
    let rows: Vec<Value> = output.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    assert!(rows.len() == 2 && rows[0]["entities"] == 30 && rows[1]["entries"] == 30, "{output}");
    assert!(shell.run(&["stats"]).ok().contains("  A(n)"));
}

#[test]
fn explain_can_run_its_statement() {
    let shell = filled();
    let gql = "SELECT * FROM A ORDER BY n LIMIT 2 OFFSET 20";
    assert!(!shell.run(&["explain", gql]).ok().contains("read"));
    let analysis = shell.run(&["explain", "--analyze", gql]).ok();
    assert!(
        analysis.contains("(read 22)") && analysis.contains("results: 2, entries read: 22"),
        "{analysis}"
    );
}
