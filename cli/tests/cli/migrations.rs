use kinstore::Manifest;
use kinstore::prelude::*;

use crate::Shell;

#[derive(Model)]
struct Fee {
    amount: i64,
}

#[tokio::test]
async fn the_migrations_that_have_run_are_listed_in_their_order() {
    let shell = Shell::new();
    let url = shell.store_url();
    let same = |fee: Entity<Fee>| Ok(fee.into_inner());
    let manifest = Manifest::from_yaml("").model::<Fee>().migrate("z", same).migrate("a", same);
    kinstore::open(&url, manifest).await.unwrap().close().await.unwrap();

    let listed = shell.run(&["migrations", "--format", "json"]).ok();
    let rows = listed.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let rows: Vec<_> = rows.collect();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["name"])), ["z", "a"]);
    assert!(rows.iter().all(|row| row["kind"] == "Fee" && row["finished_at"].is_string()));
    shell.run(&["record-migrations", "Fee", "b"]).fails(2, &["knows already"]);
}
