//! Copying a store to a new one, on any backend.
//!
//! The catalogue goes first, marked as that of an unfinished copy, which no program can open. So
//! nothing but a copy writes there, and one that is run again need only make the two agree.

use tracing::{Instrument, debug_span};

use super::scan::{EntityScan, IndexScan, count};
use super::{Datastore, Work};
use crate::backend::{Action, Backend, Catalogue, Expect, IndexRef, Keep, Mutation, View};
use crate::error::{Error, ErrorKind, Result};
use crate::key::AnyKey;
use crate::manifest::Direction;

impl Datastore {
    /// Copies the catalogue and every entity, with its version, to a backend whose store is new,
    /// and returns how many entities that is. `kinstore::Options::copy` takes a URL.
    ///
    /// If it is cut short, call it again: what is there already is compared, and not written. Until
    /// it has ended the new store cannot be opened. It has a local store as of one instant; an
    /// Azure store must not be written meanwhile.
    pub async fn copy_to(&self, target: &dyn Backend) -> Result<u64> {
        self.whole_store()?;
        let copy = async {
            let view = self.store.backend.view().await?;
            let source = view.newer_catalogue().await?.unwrap_or_else(|| view.catalogue());
            let is_resumed = begin(target, &source).await?;
            let mut copied = 0;
            for (name, kind) in
                source.kinds.iter().filter(|(name, _)| *name != super::change::CHECKPOINTS)
            {
                let (mut scan, mut done) = (EntityScan::new(view.clone(), kind.keys()), 0);
                let total =
                    if self.store.is_watched() { count(&*view, kind.keys()).await? } else { 0 };
                while let Some(entities) = scan.many().await? {
                    done += entities.len() as u64;
                    write(
                        target,
                        entities.into_iter().map(|(key, it)| (key, Action::Put(it, Keep::Nothing))),
                    )
                    .await?;
                    self.store.report(Work::Copying, name, done, total);
                }
                if is_resumed {
                    remove_deleted(&*view, target, kind.keys()).await?;
                }
                copied += if source.user_kinds().any(|(it, _)| it == name) { done } else { 0 };
            }
            let epoch = target.catalogue()?.epoch + 1;
            target
                .replace_catalogue(Catalogue { epoch, ..(*source).clone() })
                .await
                .map(|()| copied)
        };
        copy.instrument(debug_span!("copy")).await
    }
}

/// Gives the target the catalogue, and says whether it had that already.
async fn begin(target: &dyn Backend, source: &Catalogue) -> Result<bool> {
    let found = target.catalogue()?;
    let problem = match &*found {
        Catalogue { epoch: 0, .. } => {
            return target
                .replace_catalogue(Catalogue {
                    epoch: 1,
                    is_unfinished_copy: true,
                    ..source.clone()
                })
                .await
                .map(|()| false);
        }
        Catalogue { is_unfinished_copy: true, kinds, .. } if *kinds == source.kinds => {
            return Ok(true);
        }
        Catalogue { is_unfinished_copy: true, .. } => {
            "the target is an unfinished copy of a store with other kinds or indexes; delete it, and copy again"
        }
        _ => {
            "the target is a store that has been used, and a copy needs a new one; to merge them, export and import"
        }
    };
    Err(Error::new(ErrorKind::AlreadyExists, problem))
}

/// Removes what the source has lost since an earlier run copied it.
async fn remove_deleted(source: &dyn View, target: &dyn Backend, keys: IndexRef) -> Result<()> {
    let mut scan = IndexScan::new(keys, Direction::Ascending, false);
    while let Some(rows) = scan.next(&*target.view().await?).await? {
        for keys in
            Vec::from_iter(rows.iter().map(|row| AnyKey::from_stored(row.entry))).chunks(128)
        {
            let lost = keys
                .iter()
                .zip(source.get_many(keys).await?)
                .filter(|(_, stored)| stored.is_none());
            write(target, lost.map(|(key, _)| (key.clone(), Action::Delete))).await?;
        }
    }
    Ok(())
}

async fn write(
    target: &dyn Backend,
    actions: impl Iterator<Item = (AnyKey, Action)>,
) -> Result<()> {
    let mutations =
        actions.map(|(key, action)| Mutation::new(key, Expect::Anything, action)).collect();
    target.write(mutations).await?.into_iter().try_for_each(|outcome| outcome.map(drop))
}
