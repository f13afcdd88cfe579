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
    let shell = Shell::new();
    let twice = YAML.to_owned() + &YAML[9..];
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
    assert_eq!(
        shell.run(&["query", GQL]).ok(),
        "__key__      a  b\n-----------  -  ----\nKEY('A', 1)  1  NULL\n"
    );
    assert_eq!(shell.run(&["explain", GQL]).ok(), "IndexScan A(a, b desc): a = 1\n");
}

#[test]
fn plan_apply_status_and_prune_follow_the_file() {
    let shell = Shell::new();
    shell.pipe(line(1, r#""a":{"integerValue":"1"}"#), &["import", "-"]).ok();
    assert_eq!(shell.pipe(YAML, &["indexes", "plan", "-"]).ok(), "build   A(a, b desc)\n");
    shell.pipe(YAML, &["indexes", "apply", "-"]).ok();
    assert_eq!(shell.pipe(YAML, &["indexes", "plan", "-"]).ok(), "");
    let status = "\
index         type       state
------------  ---------  -----
A(a)          built-in   ready
A(a, b desc)  composite  ready
";
    assert_eq!(shell.run(&["indexes", "status"]).ok(), status);

    shell.write("none.yaml", "indexes:\n");
    assert_eq!(shell.run(&["indexes", "plan", "none.yaml"]).ok(), "drop    A(a, b desc)\n");
    for answer in ["", "no\n"] {
        shell.pipe(answer, &["indexes", "prune", "none.yaml"]).fails(1, &["A(a, b desc)", "--yes"]);
    }
    shell.run(&["query", GQL]).ok();
    shell.pipe("Y\n", &["indexes", "prune", "none.yaml"]).ok();
    shell.run(&["query", GQL]).fails(3, &[]);
    let json = r#"{"kind":"A","ancestor":false,"properties":[{"name":"a","direction":"asc"}],"built_in":true,"state":"ready"}"#;
    assert_eq!(shell.run(&["indexes", "status", "--format", "json"]).ok().trim_end(), json);
}

#[test]
fn remove_property_asks_and_then_takes_it_from_every_entity() {
    let shell = Shell::new();
    let null = r#""b":{"nullValue":null}"#;
    shell.pipe(line(1, &format!(r#""a":{{"integerValue":"1"}},{null}"#)), &["import", "-"]).ok();
    shell.run(&["remove-property", "A", "a"]).fails(1, &["nothing was changed"]);
    shell.run(&["remove-property", "A", "a", "--yes"]).ok();
    assert_eq!(shell.run(&["export"]).ok(), line(1, null));
    shell.pipe(line(2, r#""a":{"integerValue":"2"}"#), &["import", "-"]).ok();
    let found = shell.run(&["query", "SELECT __key__ FROM A ORDER BY a", "--format", "json"]).ok();
    assert_eq!(found, line(2, ""));
    shell.run(&["verify"]).ok();
}

#[test]
fn prune_kinds_removes_only_what_has_no_entities() {
    let shell = Shell::new();
    shell.pipe(line(1, r#""a":{"integerValue":"1"}"#), &["import", "-"]).ok();
    assert_eq!(shell.run(&["prune-kinds", "--format", "json"]).ok().trim_end(), r#"{"removed":0}"#);
    shell.run(&["prune-kinds", "B"]).fails(1, &["no kind `B`"]);
    shell.run(&["delete", "KEY(A, 1)"]).ok();
    assert_eq!(shell.run(&["prune-kinds", "--format", "json"]).ok().trim_end(), r#"{"removed":2}"#);
    shell.run(&["allow-rollback", "--namespace", "n"]).fails(2, &["--namespace"]);
    shell.run(&["allow-rollback"]).ok();
}
