//! Entra ID, with a stand-in for `az` and a proxy that takes only the token which that prints.
//!
//! No test uses `managed-identity`, which would contact the cloud's metadata address.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use kinstore_azure_testkit::{KEY, Proxy, fresh_table_name};

use crate::console::Served;
use crate::{Shell, line};

const TOKEN: &str = "token-from-az";
const SECRET: &str = "very-secret";

/// A shell whose `PATH` holds only an `az`, which logs its arguments and then runs `script`.
fn shell_with_az(script: &str) -> Shell {
    let mut shell = Shell::new();
    let folder = shell.folder.path();
    let log = folder.join("az.log");
    fs::write(&log, "").unwrap();
    let az = folder.join("az");
    fs::write(&az, format!("#!/bin/sh\necho \"$*\" >>'{}'\n{script}\n", log.display())).unwrap();
    fs::set_permissions(&az, fs::Permissions::from_mode(0o755)).unwrap();
    shell.environment.push(("PATH", folder.display().to_string()));
    shell
}

/// A shell whose `az` prints a token that lasts until 2100.
fn logged_in_shell() -> Shell {
    let reply =
        format!(r#"{{"accessToken":"{TOKEN}","expires_on":4102444800,"tokenType":"Bearer"}}"#);
    shell_with_az(&format!("echo '{reply}'"))
}

fn az_calls(shell: &Shell) -> Vec<String> {
    let log = fs::read_to_string(shell.folder.path().join("az.log")).unwrap();
    log.lines().map(str::to_owned).collect()
}

fn sign_in(shell: &mut Shell, proxy: &Proxy, method: &str) {
    shell.environment.push(("KINSTORE_AZURE_ACCOUNT", proxy.endpoint()));
    shell.environment.push(("KINSTORE_AZURE_SIGN_IN", method.into()));
}

#[test]
fn every_command_that_reaches_azure_sends_the_token() {
    let proxy = Proxy::start().unwrap();
    let table = crate::tables::awkward_table(&proxy);
    proxy.require_token(TOKEN);
    let mut shell = logged_in_shell();
    sign_in(&mut shell, &proxy, "developer-tools");
    let store = format!("azure:{}", fresh_table_name("Cli"));

    shell.pipe(line(1, ""), &["import", "-"]).ok();
    shell.run(&["copy", &store]).ok();
    assert_eq!(shell.run(&["--store", &store, "export"]).ok(), line(1, ""));
    assert!(shell.run(&["tables", "list"]).ok().contains(&table));
    assert!(Served::start(&shell).get("/tables").contains(&table));

    // This one has two uses for the account, and signs in once.
    let calls_before = az_calls(&shell).len();
    shell.run(&["--store", &store, "import", "--table", &table]).fails(0, &["imported: 2"]);
    assert_eq!(
        az_calls(&shell)[calls_before..],
        ["account get-access-token -o json --scope https://storage.azure.com/.default"]
    );
}

#[test]
fn the_options_take_the_place_of_a_connection_string() {
    let proxy = Proxy::start().unwrap();
    proxy.require_token(TOKEN);
    let mut shell = logged_in_shell();
    shell.environment.push(("AZURE_STORAGE_CONNECTION_STRING", proxy.connection_string()));
    shell.run(&["tables", "list"]).fails(1, &["401"]);

    let account = proxy.endpoint();
    shell
        .run(&["--azure-account", &account, "tables", "list", "--azure-sign-in", "developer-tools"])
        .ok();
}

#[test]
fn nothing_signs_in_unless_it_is_asked_to_and_needs_to() {
    let proxy = Proxy::start().unwrap();
    let mut shell = logged_in_shell();
    shell.run(&["tables", "list"]).fails(2, &["AZURE_STORAGE_CONNECTION_STRING"]);
    shell.run(&["tables", "list", "--azure-account", &proxy.endpoint()]).fails(2, &["sign-in"]);
    shell.run(&["tables", "list", "--azure-sign-in", "developer-tools"]).fails(2, &["account"]);

    // A local store works even where signing in could not.
    for method in ["developer-tools", "client-secret"] {
        sign_in(&mut shell, &proxy, method);
        shell.pipe(line(1, ""), &["import", "-"]).ok();
    }
    assert!(az_calls(&shell).is_empty());
    assert!(proxy.take_requests().is_empty());
}

#[test]
fn a_failed_sign_in_says_why_and_sends_nothing() {
    let proxy = Proxy::start().unwrap();
    let mut shell = shell_with_az("echo 'Please run az login' >&2; exit 1");
    sign_in(&mut shell, &proxy, "developer-tools");
    shell.run(&["tables", "list"]).fails(1, &["could not obtain a token", "Please run az login"]);

    sign_in(&mut shell, &proxy, "client-secret");
    shell.run(&["tables", "list"]).fails(2, &["set AZURE_TENANT_ID"]);

    sign_in(&mut shell, &proxy, "workload-identity");
    shell.environment.push(("AZURE_TENANT_ID", "tenant".into()));
    shell.run(&["tables", "list"]).fails(2, &["no token file"]);
    assert!(proxy.take_requests().is_empty());
}

#[test]
fn secrets_stay_out_of_errors_and_help() {
    let proxy = Proxy::start().unwrap();
    proxy.require_token("another token");
    let mut shell = logged_in_shell();
    let assert_discreet = |shell: &Shell, arguments: &[&str], status, words: &[&str]| {
        let ran = shell.run(arguments);
        ran.fails(status, words);
        for secret in [TOKEN, SECRET, KEY] {
            assert!(!ran.out.contains(secret) && !ran.err.contains(secret), "{ran:?}");
        }
    };
    sign_in(&mut shell, &proxy, "developer-tools");
    assert_discreet(&shell, &["tables", "list"], 1, &["401"]);

    // An authority without HTTPS is refused before the secret is sent to it.
    sign_in(&mut shell, &proxy, "client-secret");
    shell.environment.extend([
        ("AZURE_AUTHORITY_HOST", proxy.endpoint()),
        ("AZURE_TENANT_ID", "tenant".into()),
        ("AZURE_CLIENT_ID", "client".into()),
        ("AZURE_CLIENT_SECRET", SECRET.into()),
    ]);
    assert_discreet(&shell, &["tables", "list"], 2, &["HTTPS"]);

    // A connection string, given by mistake as the account.
    sign_in(&mut shell, &proxy, "developer-tools");
    shell.environment.push(("KINSTORE_AZURE_ACCOUNT", proxy.connection_string()));
    assert_discreet(&shell, &["tables", "list"], 2, &["--azure-account"]);
    assert_discreet(&shell, &["--help"], 0, &[]);
}
