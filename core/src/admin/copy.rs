//! Copying a store to a new one, on any backend.
//!
//! The catalogue goes first, marked as that of an unfinished copy, which no program can open. So
//! nothing but a copy writes there, and one that is run again need only make the two agree.

use tracing::{Instrument, debug_span};

use super::pass::CHECKPOINTS;
use crate::backend::{Backend, View};
use crate::catalogue::{Catalogue, IndexRef};
use crate::database::{Database, EntityScan, Gets, IndexScan, Store, Work};
use crate::values::{Error, ErrorKind, Result, is_reserved};
use crate::write::{Action, Keep};

/// See [`Datastore::copy_to`](crate::Datastore::copy_to).
pub(crate) async fn copy_to(db: &Database, target: &dyn Backend) -> Result<u64> {
    db.check_reads_whole_store()?;
    copy_entities(db, target).instrument(debug_span!("copy")).await
}

async fn copy_entities(db: &Database, target: &dyn Backend) -> Result<u64> {
    let store = &*db.store;
    let digest = store.backend.digest().await?;
    let view = store.latest_view().await?;
    let source = view.catalogue();
    let is_resumed = begin(target, &source).await?;
    let mut copied = 0;
    for (name, kind) in source.kinds.iter().filter(|(name, _)| *name != CHECKPOINTS) {
        let total = store.total_to_report(&*view, kind).await?;
        let mut scan = EntityScan::new(view.clone(), kind.keys());
        let mut done = 0;
        while let Some(entities) = scan.next_for_commit().await? {
            done += entities.len() as u64;
            let puts =
                entities.into_iter().map(|(key, stored)| (key, Action::Put(stored, Keep::Nothing)));
            store.write_directly(target, puts).await?;
            store.report(Work::Copying, name, done, total);
        }
        if is_resumed {
            remove_deleted(store, &*view, target, kind.keys()).await?;
        }
        if !is_reserved(name) {
            copied += done;
        }
    }
    if store.backend.digest().await? != digest {
        let message = "the store was written while it was being copied, so the copy is not of one instant and cannot be opened; stop the writers, and copy again";
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    let epoch = target.catalogue()?.epoch + 1;
    target.replace_catalogue(Catalogue { epoch, ..(*source).clone() }).await?;
    Ok(copied)
}

/// Gives the target the catalogue, and says whether an earlier run has done so already.
async fn begin(target: &dyn Backend, source: &Catalogue) -> Result<bool> {
    let found = target.catalogue()?;
    if found.epoch == 0 {
        let unfinished = Catalogue { epoch: 1, is_unfinished_copy: true, ..source.clone() };
        target.replace_catalogue(unfinished).await?;
        return Ok(false);
    }
    let problem = if !found.is_unfinished_copy {
        "the target is a store that has been used, and a copy needs a new one; to merge them, export and import"
    } else if found.kinds != source.kinds {
        "the target is an unfinished copy of a store with other kinds or indexes; delete it, and copy again"
    } else {
        return Ok(true);
    };
    Err(Error::new(ErrorKind::AlreadyExists, problem))
}

/// Removes what the source has lost since an earlier run copied it.
async fn remove_deleted(
    store: &Store,
    source: &dyn View,
    target: &dyn Backend,
    keys: IndexRef,
) -> Result<()> {
    let mut scan = IndexScan::of_entries(keys);
    while let Some(keys) = scan.next_keys(&*target.view().await?).await? {
        let mut entities = Gets::new(source, &keys);
        let mut deletes = Vec::new();
        for key in &keys {
            if entities.next().await?.is_none() {
                deletes.push((key.clone(), Action::Delete));
            }
        }
        store.write_directly(target, deletes).await?;
    }
    Ok(())
}
