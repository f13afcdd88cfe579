//! Storing the batches that a reader sends.

use kinstore::{Datastore, ErrorKind};
use tokio::sync::mpsc;

use super::batch::{Batch, Item};
use crate::failure::{Failure, Result};
use crate::store::Store;

/// Gives how many were stored, whatever the outcome. `db` is the store, if it is open already.
pub(super) async fn store_all(
    store: &Store,
    mut db: Option<Datastore>,
    mut batches: mpsc::Receiver<Result<Batch>>,
    show: impl Fn(u64),
) -> (u64, Result<()>) {
    let mut stored = 0;
    let put_all = async {
        while let Some(batch) = batches.recv().await {
            let Batch { unit, mut items } = batch?;
            let admitted = truncate_to_namespace(store, &mut items, &unit);
            if admitted.is_err() && items.is_empty() {
                return admitted;
            }
            // Opened only now, so that a file of something else creates no store.
            let db = match &db {
                Some(db) => db,
                None => db.insert(store.open_or_create().await?),
            };
            put(db, &items, &unit, &mut stored).await?;
            admitted?;
            show(stored);
        }
        Ok(())
    };
    let outcome = put_all.await;
    (stored, outcome)
}

/// Drops the items from the first that is outside `--namespace`, and gives the failure for that
/// item.
fn truncate_to_namespace(store: &Store, items: &mut Vec<Item>, unit: &str) -> Result<()> {
    for (position, item) in items.iter().enumerate() {
        if let Err(refusal) = store.admit(item.key.as_any()) {
            let refusal = refusal.within(format_args!("{unit} {}", item.number));
            items.truncate(position);
            return Err(refusal);
        }
    }
    Ok(())
}

/// A batch with an entity that cannot be stored is refused whole, so halving it finds that one.
async fn put(db: &Datastore, batch: &[Item], unit: &str, stored: &mut u64) -> Result<()> {
    let mut parts = vec![batch];
    while let Some(part) = parts.pop() {
        let entities = part.iter().map(|item| (item.key.clone(), item.properties.clone()));
        let Err(error) = db.put_many(entities).await else {
            *stored += part.len() as u64;
            continue;
        };
        *stored += error.written().len() as u64;
        let is_refusal = matches!(
            error.kind(),
            ErrorKind::Invalid
                | ErrorKind::Duplicate
                | ErrorKind::BrokenReference
                | ErrorKind::Incompatible
        );
        match part {
            [_, _, ..] if is_refusal => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
            [first, .., last] => {
                let place = format!("from {unit} {} to {}", first.number, last.number);
                return Err(Failure::from(error).within(place));
            }
            [only] => {
                return Err(Failure::from(error).within(format_args!("{unit} {}", only.number)));
            }
            [] => return Err(error.into()),
        }
    }
    Ok(())
}
