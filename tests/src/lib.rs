//! A ledger whose commits can be told whole from partial, for the tests that break the disk.
//! The examples of the README and the manual are compiled here too.

pub mod manual;

use kinstore::prelude::*;
use kinstore::{Delivery, Result};

/// How many entries one writer has committed.
#[derive(Model)]
pub struct Tally {
    /// The number of its last entry.
    pub last: i64,
}

/// One commit. It is in another entity group than its tally, and has entries in every class of
/// index.
#[derive(Model, Debug, PartialEq)]
#[model(parent = Writer, index(tags, desc(number)), index(ancestor, desc(number)))]
pub struct Entry {
    /// From 1 up.
    pub number: i64,
    tags: Vec<String>,
    #[model(indexed = false)]
    text: String,
}

/// What a consumer has been told of one writer's tally.
#[derive(Model, Default)]
pub struct Receipt {
    /// How many changes.
    pub changes: i64,
    /// How many of them were not the next one.
    pub out_of_turn: i64,
}

/// The parent of one writer's entries.
#[derive(Model)]
pub struct Writer;

impl Entry {
    /// What the entry with this number holds.
    pub fn numbered(number: i64) -> Self {
        let text = format!("entry {number};").repeat(if number % 7 == 0 { 2_000 } else { 2 });
        Self { number, tags: vec![(number % 3).to_string(), "all".to_owned()], text }
    }
}

/// Opens a store for the ledger.
pub async fn open(url: &str) -> Result<Datastore> {
    kinstore::open(url, kinstore::manifest!(Tally, Entry, Writer, Receipt)).await
}

/// Commits a writer's next entry with its tally, and returns its number.
pub async fn append(db: &Datastore, writer: i64) -> Result<i64> {
    db.transaction(async |tx| {
        let last = tx.get(&Tally::key(writer)).await?.map_or(0, |tally| tally.last) + 1;
        tx.put(&Tally::key(writer), Tally { last }).await?;
        tx.insert_at(&Writer::key(writer).child(last), Entry::numbered(last)).await?;
        Ok(last)
    })
    .await
}

/// The number of a writer's last entry, if its entries and its tally agree.
pub async fn audit(db: &Datastore, writer: i64) -> Result<Option<i64>> {
    let last = db.get(&Tally::key(writer)).await?.map_or(0, |tally| tally.last);
    let entries = Entry::query().ancestor(&Writer::key(writer)).fetch(db).await?;
    Ok(entries
        .into_iter()
        .map(Entity::into_inner)
        .eq((1..=last).map(Entry::numbered))
        .then_some(last))
}

/// Handles one change of a tally, exactly once.
pub async fn receive(db: &Datastore, change: Delivery<Tally>) -> Result<()> {
    let key = Receipt::key(change.key().id());
    db.transaction(async |tx| {
        change.ack_in(tx).await?;
        let mut receipt = tx.get(&key).await?.map(Entity::into_inner).unwrap_or_default();
        receipt.changes += 1;
        receipt.out_of_turn +=
            i64::from(change.after().is_none_or(|tally| tally.last != receipt.changes));
        tx.put(&key, receipt).await.map(drop)
    })
    .await
}
