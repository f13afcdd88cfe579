use crate::{Shell, line};

const ELSEWHERE: &str = "{\"key\":{\"partitionId\":{\"namespaceId\":\"n\"},\"path\":[{\"kind\":\"B\",\"name\":\"b\"}]},\"properties\":{}}\n";

fn stocked() -> (Shell, String) {
    let shell = Shell::new();
    let file = line(1, r#""a":{"stringValue":"x"}"#) + &line(2, "") + ELSEWHERE;
    shell.pipe(&file, &["import", "-"]).ok();
    (shell, file)
}

#[test]
fn kinds_are_counted_in_each_namespace() {
    let table = "\
kind  entities  namespace
----  --------  ---------
A     2
B     1         n
";
    let (shell, _) = stocked();
    assert_eq!(shell.run(&["kinds"]).ok(), table);
    let json = shell.run(&["kinds", "--namespace", "n", "--format", "json"]).ok();
    assert_eq!(json, "{\"entities\":1,\"kind\":\"B\",\"namespace\":\"n\"}\n");
}

#[test]
fn entities_are_got_and_deleted_by_either_form_of_key() {
    let (shell, _) = stocked();
    let text = kinstore::AnyKey::new("A", 2).to_string();
    assert_eq!(
        shell.run(&["get", "KEY('A', 1)", &text]).ok(),
        "KEY('A', 1)\n  a: 'x'\nKEY('A', 2)\n"
    );
    assert_eq!(
        shell.run(&["get", "KEY(B, 'b')", "--namespace", "n", "--format", "json"]).ok(),
        ELSEWHERE
    );
    shell.run(&["get", "KEY('A', 3)"]).fails(1, &["no entity at KEY('A', 3)"]);
    for bad in ["A/1", "KEY('A')", "KEY('A', 1) 2", "DATE(2020, 1, 1)"] {
        shell.run(&["delete", "KEY('A', 1)", bad]).fails(2, &["a key is like"]);
    }
    shell
        .run(&["delete", "KEY('A', 1)", "KEY(NAMESPACE('n'), B, 'b')", "KEY('A', 3)"])
        .fails(0, &["deleted: 2"]);
    assert_eq!(shell.run(&["export"]).ok(), line(2, ""));
}

#[test]
fn a_backup_and_a_copy_have_everything_and_overwrite_nothing() {
    let (shell, file) = stocked();
    for command in [["backup", "one"], ["copy", "redb:two"]] {
        shell.run(&command).ok();
        let url = format!("redb:{}", command[1].trim_start_matches("redb:"));
        assert_eq!(shell.run(&["--store", &url, "export"]).ok(), file);
        assert_eq!(
            shell.run(&["--store", &url, "indexes", "status"]).ok(),
            shell.run(&["indexes", "status"]).ok()
        );
        assert_eq!(shell.run(&command).status, 1);
    }
}

#[test]
fn completions_name_the_commands() {
    let script = Shell::new().run(&["completions", "bash"]).ok();
    assert!(script.contains("remove-property") && script.contains("--store"));
}

#[test]
fn a_key_of_another_namespace_is_refused_and_never_moved() {
    let (shell, file) = stocked();
    let text = kinstore::AnyKey::new("B", "b").to_string();
    for key in [&text, &format!("KEY('{text}')"), "KEY(NAMESPACE(''), B, 'b')"] {
        shell.run(&["delete", key, "--namespace", "n"]).fails(2, &["is not in --namespace"]);
    }
    shell
        .pipe(format!("{ELSEWHERE}{}", line(3, "")), &["import", "-", "--namespace", "n"])
        .fails(2, &["line 2: KEY('A', 3) is not in --namespace", "before that: 1"]);
    shell.run(&["verify", "--namespace", "n"]).fails(2, &["leave out --namespace"]);
    assert_eq!(shell.run(&["export"]).ok(), file);

    let empty = Shell::new();
    empty.pipe(&file, &["import", "-", "--namespace", "n"]).fails(2, &["line 1"]);
    assert!(!empty.has_store());
}

#[test]
fn a_statement_moves_only_the_keys_that_name_no_namespace() {
    let linked = |id, partition: &str| {
        let to = format!(r#""to":{{"keyValue":{{{partition}"path":[{{"kind":"B","id":"1"}}]}}}}"#);
        line(id, &to).replacen(r#""path""#, r#""partitionId":{"namespaceId":"n"},"path""#, 1)
    };
    let shell = Shell::new();
    let own = r#""partitionId":{"namespaceId":"n"},"#;
    shell.pipe(linked(1, own) + &linked(2, ""), &["import", "-"]).ok();
    for (key, found) in [("KEY(B, 1)", linked(1, own)), ("KEY(NAMESPACE(''), B, 1)", linked(2, ""))]
    {
        let gql = format!("SELECT * FROM A WHERE to = {key}");
        assert_eq!(shell.run(&["query", &gql, "--namespace", "n", "--format", "json"]).ok(), found);
    }
}

#[test]
fn a_key_that_is_shown_can_be_typed_back() {
    let shell = Shell::new();
    let key = r#"KEY('A', "a\u202eb\u001b")"#;
    shell.pipe(r#"{"key":{"path":[{"kind":"A","name":"a\u202eb\u001b"}]}}"#, &["import", "-"]).ok();
    assert_eq!(shell.run(&["get", key]).ok(), format!("{key}\n"));
}

#[test]
fn messages_that_nothing_reads_change_no_status() {
    let (shell, _) = stocked();
    for (command, status) in [("delete", 0), ("get", 1)] {
        let (_, closed) = std::io::pipe().unwrap();
        let ended = shell.command(&[command, "KEY('A', 9)"]).stderr(closed).status().unwrap();
        assert_eq!(ended.code(), Some(status));
    }
}
