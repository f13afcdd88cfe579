use kinstore_azure_tables::{Client, Row};
use kinstore_azure_testkit::{KEY, Paging, Proxy, fresh_table_name};

use crate::Shell;

#[test]
fn a_table_is_created_listed_queried_and_deleted() {
    let (proxy, name) = (Proxy::start().unwrap(), fresh_table_name("Cli"));
    let shell = Shell {
        environment: vec![("AZURE_STORAGE_CONNECTION_STRING", proxy.connection_string())],
        ..Shell::new()
    };
    shell.run(&["tables", "create", &name]).ok();
    shell.run(&["tables", "create", &name]).fails(1, &["TableAlreadyExists"]);
    assert!(shell.run(&["tables", "list"]).ok().lines().any(|line| line == name));

    let table =
        Client::from_connection_string(&proxy.connection_string()).unwrap().table(&name).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (key, count) in [("a", 1i64), ("b'c", 2), ("d", 3)] {
        runtime.block_on(table.insert(&Row::new("p", key).with("Count", count))).unwrap();
    }
    proxy.set_paging(Paging::WORST);
    let out =
        shell.run(&["tables", "query", &name, "--filter", "Count ge 2L", "--format", "json"]).ok();
    let rows: Vec<serde_json::Value> =
        out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let cells = |column: &str| {
        rows.iter().map(|row| row[column].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        [cells("RowKey"), cells("Count"), cells("Count@odata.type")],
        [["b'c", "d"], ["2", "3"], ["Edm.Int64"; 2]]
    );
    assert_eq!(
        shell.run(&["tables", "query", &name, "--limit", "1"]).ok(),
        "\"p\", \"a\"\n  Count: Int64(1)\n"
    );

    shell.run(&["tables", "delete", &name]).fails(1, &["--yes"]);
    shell.run(&["tables", "delete", &name, "--yes"]).ok();
    shell.run(&["tables", "query", &name]).fails(1, &["TableNotFound"]);
}

#[test]
fn bad_settings_are_named_without_the_key() {
    Shell::new().run(&["tables", "list"]).fails(2, &["AZURE_STORAGE_CONNECTION_STRING"]);
    let shell = Shell {
        environment: vec![("AZURE_STORAGE_CONNECTION_STRING", format!("AccountKey={KEY}"))],
        ..Shell::new()
    };
    let ran = shell.run(&["tables", "list"]);
    ran.fails(2, &["AccountName"]);
    assert!(!ran.err.contains(KEY));
}
