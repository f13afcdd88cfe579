use kinstore::azure_tables::{Client, Row};
use kinstore_azure_testkit::{KEY, Paging, Proxy, fresh_table_name};

use crate::console::Served;
use crate::{Shell, line};

#[test]
fn a_table_is_created_listed_queried_and_deleted() {
    let proxy = Proxy::start().unwrap();
    let name = fresh_table_name("Cli");
    let shell = on_azurite(&proxy);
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
        "PartitionKey  RowKey  Count\n------------  ------  -----\np             a       1\n"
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

fn on_azurite(proxy: &Proxy) -> Shell {
    let mut shell = Shell::new();
    shell.environment.push(("AZURE_STORAGE_CONNECTION_STRING", proxy.connection_string()));
    shell
}

/// A table with a row whose keys a store would refuse as they are, and one with a long value.
pub(crate) fn awkward_table(proxy: &Proxy) -> String {
    let client = Client::from_connection_string(&proxy.connection_string()).unwrap();
    let name = fresh_table_name("Cli");
    let rows = [
        Row::new("", "__x__").with("Count", 1),
        Row::new("p", "<r>").with("Text", "x".repeat(2_000)),
    ];
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let table = client.create_table(&name).await.unwrap();
        for row in rows {
            table.insert(&row).await.unwrap();
        }
    });
    name
}

#[test]
fn a_plain_table_is_imported() {
    let proxy = Proxy::start().unwrap();
    let shell = on_azurite(&proxy);
    let name = awkward_table(&proxy);
    shell.run(&["import", "--table", "Absent"]).fails(1, &["TableNotFound", "before that: 0"]);
    assert!(!shell.has_store());
    proxy.set_paging(Paging::WORST);
    for _ in 0..2 {
        shell
            .run(&["import", "--table", &name, "--kind", "Row"])
            .fails(0, &["imported: 2", "\"Text\""]);
    }
    let counted = shell.run(&["query", "SELECT __key__ FROM Row WHERE Count = 1"]).ok();
    assert!(counted.ends_with("KEY('Partition', '\\', 'Row', '\\__x__')\n"), "{counted}");
    assert!(
        shell.run(&["get", "KEY(Partition, 'p', Row, '<r>')"]).ok().contains(&"x".repeat(2_000))
    );
}

#[test]
fn a_store_is_copied_to_azure_and_back() {
    let proxy = Proxy::start().unwrap();
    let shell = on_azurite(&proxy);
    let azure = format!("azure:{}", fresh_table_name("Cli"));
    let file = line(1, r#""a":{"integerValue":"1"}"#) + &line(2, "");
    shell.pipe(&file, &["import", "-"]).ok();
    shell.run(&["copy", &azure, "--shards", "2"]).ok();
    shell.run(&["--store", &azure, "verify"]).ok();
    shell.run(&["--store", &azure, "copy", "redb:back"]).ok();
    assert_eq!(shell.run(&["--store", "redb:back", "export"]).ok(), file);
}

#[test]
fn the_console_shows_plain_tables() {
    let proxy = Proxy::start().unwrap();
    let shell = on_azurite(&proxy);
    let name = awkward_table(&proxy);
    shell.pipe("", &["import", "-"]).ok();
    let console = Served::start(&shell);
    assert!(console.get("/tables").contains(&name));
    let filtered = console.get(&format!("/tables?table={name}&filter=PartitionKey+eq+%27p%27"));
    assert!(filtered.contains("&#60;r&#62;") && !filtered.contains("__x__"), "{filtered}");
    let (_, link) = filtered.split_once("/_kinstore/tables/row").unwrap();
    let link = link.split_once('"').unwrap().0.replace("&#38;", "&");
    assert!(console.get(&format!("/tables/row{link}")).contains("Timestamp"));
    assert!(console.get(&format!("/tables/row?table={name}&row=absent")).contains("no such row"));
    assert!(console.get("/tables?table=Absent").contains("TableNotFound"));
}

#[tokio::test]
async fn a_store_made_with_a_program_s_own_client_is_read() -> kinstore::Result<()> {
    let proxy = Proxy::start().unwrap();
    let name = fresh_table_name("Own");
    let client = Client::from_connection_string(&proxy.connection_string()).unwrap();
    let options = kinstore::Options::new().azure_client(client);
    let url = format!("azure:{name}");
    let db = options.azure_shards(3).open(&url, kinstore::Manifest::from_yaml("")).await?;
    db.put(&kinstore::Dynamic::key("Note", 7), kinstore::Dynamic::new()).await?;

    let shell = Shell {
        environment: vec![("AZURE_STORAGE_CONNECTION_STRING", proxy.connection_string())],
        ..Shell::new()
    };
    let kinds = shell.run(&["--store", &url, "kinds", "--format", "json"]).ok();
    assert_eq!(kinds, "{\"entities\":1,\"kind\":\"Note\",\"namespace\":\"\"}\n");
    Ok(())
}
