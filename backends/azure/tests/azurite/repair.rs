//! Repairing a table that has been changed behind the store's back.

use kinstore::prelude::*;
use kinstore_azure::tables::{IfMatch, Operation};
use kinstore_suite::Outcome;

use crate::{Greeting, Guestbook, Site, authors, by};

#[tokio::test]
async fn index_rows_that_were_deleted_by_hand_are_built_again() -> Outcome {
    let site = Site::new().with_short_lease();
    let book = Guestbook::key(1);
    let db = site.open().await?;
    let table = site.raw_table();
    db.insert_many_under(&book, ["a", "b"].map(by)).await?;
    // The kind's own index has the first id.
    let is_entry = |key: &str| key.starts_with('x') && !key.starts_with("x00000001");
    for row in table.scan().all().await?.into_iter().filter(|row| is_entry(row.row_key())) {
        table.batch(&[Operation::Delete(row, IfMatch::Any)]).await?;
    }
    assert!(authors(&db).await.is_empty());

    assert_eq!(db.repair().await?.faults, 12);
    assert_eq!(db.verify().await?.faults, 0);
    assert_eq!(authors(&db).await, ["a", "b"]);
    assert_eq!(Greeting::query().ancestor(&book).order(Greeting::DATE.desc()).count(&db).await?, 2);
    Ok(())
}
