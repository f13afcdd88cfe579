//! Checks this test program itself, by running it again with Azurite as the account.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use kinstore_azure::tables::Client;
use kinstore_azure_testkit::{Fault, Kind, Proxy};

use crate::TABLE_PREFIX;

/// This program, set to run two tests of the suite on the proxy's account.
fn two_tests(proxy: &Proxy) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "suite::insert_refuses_a_taken_key", "suite::namespaces_are_apart"]);
    command.env("KINSTORE_USE_ACCOUNT", "1");
    command.env("AZURE_STORAGE_CONNECTION_STRING", proxy.connection_string());
    command
}

#[track_caller]
fn assert_prints(command: &mut Command, phrases: &[&str]) {
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    for phrase in phrases {
        assert!(output.contains(phrase), "{phrase:?} is not in: {output}");
    }
}

/// Asserts that two tables were used, that both have the prefix, and that neither is left.
async fn assert_tidy(proxy: &Proxy) {
    let requests = proxy.take_requests();
    let used: BTreeSet<_> = requests.iter().map(|request| &request.table).collect();
    assert_eq!(used.len(), 2, "{used:?}");

    let client = Client::from_connection_string(&proxy.connection_string()).unwrap();
    let remaining = client.list_tables().await.unwrap();
    for table in used {
        assert!(table.starts_with(TABLE_PREFIX), "{table} lacks the prefix");
        assert!(!remaining.contains(table), "{table} was left behind");
    }
}

#[tokio::test]
async fn tests_that_pass_delete_their_tables() {
    let proxy = Proxy::start().unwrap();
    assert_prints(&mut two_tests(&proxy), &["2 passed; 0 failed"]);
    assert_tidy(&proxy).await;
}

#[tokio::test]
async fn tests_that_fail_delete_their_tables() {
    let proxy = Proxy::start().unwrap();
    proxy.script(|request| match request.kind {
        Kind::Batch => Fault::Refuse(400, "InvalidInput"),
        _ => Fault::None,
    });
    assert_prints(&mut two_tests(&proxy), &["0 passed; 2 failed", "InvalidInput"]);
    assert_tidy(&proxy).await;
}

#[test]
fn a_table_that_cannot_be_deleted_fails_its_test() {
    let proxy = Proxy::start().unwrap();
    proxy.script(|request| match request.method.as_str() {
        "DELETE" => Fault::Refuse(403, "AuthorizationFailure"),
        _ => Fault::None,
    });
    assert_prints(&mut two_tests(&proxy), &["0 passed; 2 failed", "may be left in the account"]);
}

#[test]
fn tests_fail_without_an_account_or_without_consent() {
    let proxy = Proxy::start().unwrap();
    for variable in ["AZURE_STORAGE_CONNECTION_STRING", "KINSTORE_USE_ACCOUNT"] {
        assert_prints(two_tests(&proxy).env_remove(variable), &["0 passed; 2 failed", variable]);
    }
    assert!(proxy.take_requests().is_empty());
}
