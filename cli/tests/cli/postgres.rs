use kinstore_postgres_testkit::{PASSWORD, Server};

use crate::console::Served;
use crate::{Shell, line};

#[test]
fn a_store_is_copied_to_postgres_kept_up_there_and_copied_back() {
    let url = Server::shared().unwrap().fresh_url();
    let mut shell = Shell::new();
    let entities = line(7, r#""a":{"integerValue":"1"}"#);
    shell.pipe(&entities, &["import", "-"]).ok();
    let exported = shell.run(&["export"]).ok();
    shell.run(&["copy", &url]).ok();

    shell.environment = vec![("KINSTORE_URL", url)];
    let found = shell.run(&["query", "SELECT __key__ FROM A WHERE a = 1", "--format", "json"]).ok();
    assert_eq!(found, line(7, ""));
    assert!(shell.run(&["verify"]).ok().contains("faults: 0"));
    assert!(shell.run(&["vacuum"]).ok().contains("rows removed: 0"));
    let console = Served::start(&shell);
    assert!(console.get("").contains("A 7"));
    assert!(!console.get("").contains(PASSWORD) && !console.get("/indexes").contains(PASSWORD));

    shell.run(&["copy", "redb:back"]).ok();
    assert_eq!(shell.run(&["--store", "redb:back", "export"]).ok(), exported);
}

#[test]
fn no_failure_shows_the_password() {
    let url = Server::shared().unwrap().fresh_url();
    let wrong = url.replace(PASSWORD, &format!("{PASSWORD}x"));
    let shell = Shell::new();
    for (arguments, words) in [
        (&["--store", &url, "kinds"][..], "no store"),
        (&["--store", &wrong, "kinds"], "authentication failed"),
        (&["kinds", &url], "unexpected argument"),
        (&[&url], "subcommand"),
        (&["import", &url], "postgres://…"),
    ] {
        let ran = shell.run(arguments);
        assert!(ran.status != 0 && ran.err.contains(words), "{ran:?}");
        assert!(!format!("{ran:?}").contains(PASSWORD), "{ran:?}");
    }
}
