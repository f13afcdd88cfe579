use crate::{Shell, line};

const ELSEWHERE: &str = "{\"key\":{\"partitionId\":{\"namespaceId\":\"n\"},\"path\":[{\"kind\":\"B\",\"name\":\"b\"}]},\"properties\":{}}\n";

fn stocked() -> (Shell, String) {
    let (shell, file) =
        (Shell::new(), line(1, r#""a":{"stringValue":"x"}"#) + &line(2, "") + ELSEWHERE);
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
