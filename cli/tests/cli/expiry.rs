use kinstore::prelude::*;
use kinstore::{Manifest, Options};

use crate::Shell;

#[derive(Model)]
struct Session {
    #[model(expires)]
    until: Timestamp,
}

#[tokio::test]
async fn a_command_that_reads_deletes_no_expired_entity() {
    let shell = Shell::new();
    let url = shell.store_url();
    let open = async || {
        let manifest = Manifest::from_yaml("").model::<Session>();
        Options::new().background_cleanup(false).open(&url, manifest).await.unwrap()
    };
    // There are enough for a sweep to get ahead of a query that steps over them.
    let expired = (0..3_000).map(|_| Session { until: Timestamp::UNIX_EPOCH });
    open().await.insert_many(expired).await.unwrap();

    for command in [&["query", "SELECT * FROM Session"][..], &["kinds"], &["export"], &["verify"]] {
        shell.run(command).ok();
    }
    assert_eq!(open().await.sweep().await.unwrap(), 3_000);
}
