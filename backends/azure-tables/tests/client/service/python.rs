//! Rows that go both ways between this client and Microsoft's Python client.

use std::{env, process::Command};

use kinstore_azure_tables::{Row, Value, jiff::civil::date, uuid::uuid};

use super::{AWKWARD_KEYS, Scratch};

/// Runs a command of `peer.py`, and returns what it printed.
pub(super) fn run(connection_string: &str, table: &str, command: &str) -> String {
    let python = env::var_os("KINSTORE_PYTHON").expect("run `. scripts/setup-azure` first");
    let output = Command::new(python)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/service/peer.py"))
        .args([command, table])
        .env("CONNECTION_STRING", connection_string)
        .env("no_proxy", "127.0.0.1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The same columns as `COLUMNS` in `peer.py`.
fn every_type(key: &str) -> Row {
    Row::new("p", key)
        .with("Text", "Štěpán \"C#\" 😀\n")
        .with("Digits", "123")
        .with("Empty", "")
        .with("Bytes", (0..=255).collect::<Vec<u8>>())
        .with("Flag", true)
        .with("Small", i32::MIN)
        .with("Large", i64::MAX)
        .with("LargeOne", 1_i64)
        .with("Whole", 1.0)
        .with("Fraction", 0.1 + 0.2)
        .with("Huge", f64::MAX)
        .with("Endless", f64::NEG_INFINITY)
        .with("First", date(1601, 1, 1).at(0, 0, 0, 0))
        .with("Last", date(9999, 12, 31).at(23, 59, 59, 999_999_000))
        .with("Id", uuid!("c9da6455-213d-42c9-9a79-3e9149a57833"))
}

#[tokio::test]
async fn python_reads_what_this_client_writes() {
    let table = Scratch::new().await;
    for key in AWKWARD_KEYS {
        table.insert(&every_type(key).with("Odd", f64::NAN)).await.unwrap();
    }
    assert_eq!(run(&table.connection_string, table.name(), "check"), "4 rows agree");
}

#[tokio::test]
async fn this_client_reads_what_python_writes() {
    let table = Scratch::new().await;
    run(&table.connection_string, table.name(), "write");
    for key in AWKWARD_KEYS {
        let mut row = table.get("p", key).await.unwrap().unwrap();
        assert!(matches!(row.remove("Odd"), Some(Value::Double(odd)) if odd.is_nan()));
        assert_eq!(row, every_type(key));
    }
}
