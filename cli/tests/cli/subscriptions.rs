use kinstore::Manifest;
use serde_json::Value;

use crate::{Shell, line};

fn rows(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A store whose subscription `audit` has the changes of two imports of `A 1`.
fn with_backlog() -> Shell {
    let shell = Shell::new();
    shell.pipe(line(9, ""), &["import", "-"]).ok();
    shell.run(&["subscriptions", "follow", "A", "audit", "--create", "--limit", "0"]).ok();
    for number in 1..=2 {
        shell
            .pipe(line(1, &format!(r#""n":{{"integerValue":"{number}"}}"#)), &["import", "-"])
            .ok();
    }
    shell
}

fn listed(shell: &Shell) -> Vec<Value> {
    rows(&shell.run(&["subscriptions", "list", "--format", "json"]).ok())
}

#[test]
fn a_subscription_records_what_the_command_line_writes_until_it_is_dropped() {
    let shell = with_backlog();
    shell.run(&["delete", "KEY('A', 1)"]).ok();
    let status = &listed(&shell)[0];
    assert!(status["backlog"] == 3 && status["oldest"].is_string(), "{status}");

    shell
        .run(&["subscriptions", "follow", "A", "audi", "--yes"])
        .fails(1, &["did you mean `audit`"]);
    shell.run(&["subscriptions", "follow", "A", "audit"]).fails(1, &["nothing was changed"]);
    let changes =
        rows(&shell.run(&["subscriptions", "follow", "A", "audit", "--yes", "--limit", "3"]).ok());
    let number =
        |entity: &Value| entity["properties"]["n"]["integerValue"].as_str().map(str::to_owned);
    let steps = changes.iter().map(|change| {
        [&change["before"], &change["after"]].map(|it| number(it).unwrap_or_default())
    });
    assert_eq!(Vec::from_iter(steps), [["", "1"], ["1", "2"], ["2", ""]]);
    assert_eq!(listed(&shell)[0]["backlog"], 0);

    shell.run(&["subscriptions", "drop", "A", "audit"]).fails(1, &["nothing was changed"]);
    shell.run(&["subscriptions", "drop", "A", "audit", "--yes"]).ok();
    assert_eq!(listed(&shell), [] as [Value; 0]);
}

#[tokio::test]
async fn changes_that_are_set_aside_are_listed_retried_and_discarded() -> kinstore::Result<()> {
    let shell = with_backlog();
    let fail_once = async || {
        let url = shell.store_url();
        let db = kinstore::open(url, Manifest::of_store()).await?;
        db.subscribe_dynamic("A", "audit").await?.attempts(1).next().await?.fail("no such mailbox");
        db.close().await
    };
    fail_once().await?;
    let aside = shell.run(&["subscriptions", "set-aside", "A", "audit"]).ok();
    assert!(aside.contains("KEY('A', 1)") && aside.contains("no such mailbox"), "{aside}");
    assert!(
        shell
            .run(&["subscriptions", "retry", "A", "audit", "KEY('A', 2)"])
            .err
            .contains("retried: 0")
    );
    assert!(shell.run(&["subscriptions", "retry", "A", "audit"]).err.contains("retried: 1"));
    assert_eq!(listed(&shell)[0]["set_aside"], 0);

    fail_once().await?;
    shell.run(&["subscriptions", "discard", "A", "audit", "KEY('A', 1)", "--yes"]).ok();
    assert_eq!(listed(&shell)[0]["backlog"], 1);
    Ok(())
}
