use crate::{Shell, line};

const YAML: &str =
    "indexes:\n- kind: A\n  properties:\n  - name: a\n  - name: b\n    direction: desc\n";
const GQL: &str = "SELECT * FROM A WHERE a = 1 ORDER BY b DESC";

#[test]
fn check_prints_the_missing_index_and_needs_no_store() {
    let shell = Shell::new();
    let ran = shell.pipe("", &["indexes", "check", "--manifest", "-", GQL]);
    assert_eq!((ran.status, &*ran.out), (3, YAML));
    assert_eq!(shell.pipe(YAML, &["indexes", "check", "--manifest", "-", GQL]).ok(), "");
    let invalid = "SELECT * FROM A WHERE a > 1 AND b > 1";
    shell.pipe(YAML, &["indexes", "check", "--manifest", "-", invalid]).fails(2, &["`a` and `b`"]);
    assert!(!shell.has_store());
}

#[test]
fn show_lists_each_index_once() {
    let (shell, twice) = (Shell::new(), YAML.to_owned() + &YAML[9..]);
    let json = r#"[{"kind":"A","ancestor":false,"properties":[{"name":"a","direction":"asc"},{"name":"b","direction":"desc"}]}]"#;
    assert_eq!(
        shell.pipe(&twice, &["indexes", "show", "-", "--format", "json"]).ok().trim_end(),
        json
    );
    assert_eq!(shell.pipe(&twice, &["indexes", "show", "-"]).ok(), "A(a, b desc)\n");
    shell
        .pipe(YAML.replace("desc", "down"), &["indexes", "show", "-"])
        .fails(2, &["line 6", "down"]);
}

#[test]
fn a_query_runs_once_its_index_is_applied() {
    let shell = Shell::new();
    shell
        .pipe(line(1, r#""a":{"integerValue":"1"},"b":{"nullValue":null}"#), &["import", "-"])
        .ok();
    shell.run(&["query", GQL]).fails(3, &[&YAML[9..]]);
    shell.run(&["explain", GQL]).fails(3, &[]);
    shell.pipe(YAML, &["indexes", "apply", "-"]).ok();
    assert_eq!(shell.run(&["query", GQL]).ok(), "KEY('A', 1)\n  a: 1\n  b: NULL\n");
    assert_eq!(shell.run(&["explain", GQL]).ok(), "IndexScan A(a, b desc): a = 1\n");
}
