//! A walk over a kind's keys that can be taken up where it stopped.
//!
//! Its checkpoint is an entity of the store's own, so other processes can see it. It says that
//! every key before some key has been dealt with, for all changes up to some generation. That stays
//! true whatever happens next, so any number of processes may be on one pass.

use crate::catalogue::{Catalogue, Generation, IndexRef};
use crate::database::{IndexScan, Store, Work, count};
use crate::values::{AnyKey, Direction, Error, Result, Stored, Type, Value, Version};
use crate::write::{Action, Keep};

pub(super) const CHECKPOINTS: &str = "__checkpoint__";
/// The most keys between two checkpoints.
const BATCH_KEYS: usize = 1_000;

#[derive(Default)]
pub(super) struct Checkpoint {
    /// It stands for the changes up to this generation.
    pub(super) covers: Generation,
    /// The least key that is still to do.
    from: Vec<u8>,
    pub(super) done: u64,
    pub(super) total: u64,
}

pub(super) struct Pass<'a> {
    store: &'a Store,
    work: Work,
    kind: &'a str,
    keys: IndexRef,
    scan: IndexScan,
    checkpoint_key: AnyKey,
    /// Whether a checkpoint is stored.
    is_saved: bool,
    checkpoint: Checkpoint,
    /// How many keys were last handed out.
    last_batch: u64,
}

impl Checkpoint {
    /// The key of the checkpoint that the passes of one job share, over one kind.
    pub(super) fn key(job: &str, keys: IndexRef) -> AnyKey {
        AnyKey::new(CHECKPOINTS, format!("{job}:{}", keys.id))
    }

    pub(super) async fn load(store: &Store, key: &AnyKey) -> Result<Option<Self>> {
        let Some(stored) = store.backend.get(key).await? else { return Ok(None) };
        let field = |name: &str| {
            stored.record().find(name.as_bytes())?.ok_or_else(|| Error::corrupt("a checkpoint"))
        };
        let number = |name| field(name)?.number(Type::Integer);
        Ok(Some(Self {
            covers: Generation(number("covers")?.try_into().unwrap_or_default()),
            from: field("from")?.payload().to_vec(),
            done: number("done")?.try_into().unwrap_or_default(),
            total: number("total")?.try_into().unwrap_or_default(),
        }))
    }

    fn to_stored(&self, key: &AnyKey, version: Version) -> Result<Stored> {
        let properties = [
            ("covers", Value::Integer(self.covers.0.into())),
            ("from", Value::Bytes(self.from.clone())),
            ("done", Value::Integer(self.done.cast_signed())),
            ("total", Value::Integer(self.total.cast_signed())),
        ];
        Stored::internal(key, version, &properties)
    }
}

impl<'a> Pass<'a> {
    /// Starts a pass for the changes up to the generation `needs`, or goes on with one that covers
    /// them.
    pub(super) async fn resume(
        store: &'a Store,
        work: Work,
        kind: &'a str,
        keys: IndexRef,
        job: &str,
        needs: Generation,
    ) -> Result<Self> {
        let checkpoint_key = Checkpoint::key(job, keys);
        let saved = Checkpoint::load(store, &checkpoint_key).await?;
        let is_saved = saved.is_some();
        let checkpoint = saved.filter(|saved| saved.covers >= needs).unwrap_or_default();
        // A scan that brings the entities stops at a batch's bytes, which keeps large ones few.
        let mut scan = IndexScan::new(keys, Direction::Ascending, true).in_batches_of(BATCH_KEYS);
        scan.from = Some(checkpoint.from.clone());
        // It may go on from a checkpoint of later changes, but does the work only for its own.
        let checkpoint = Checkpoint { covers: needs, ..checkpoint };
        Ok(Self {
            store,
            work,
            kind,
            keys,
            scan,
            checkpoint_key,
            is_saved,
            checkpoint,
            last_batch: 0,
        })
    }

    /// The next keys. Asking for them says that the last ones have been dealt with.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<AnyKey>>> {
        self.checkpoint.done += self.last_batch;
        if self.last_batch > 0
            && let Some(from) = &self.scan.from
        {
            self.checkpoint.from.clone_from(from);
            let stored =
                self.checkpoint.to_stored(&self.checkpoint_key, self.store.new_version())?;
            self.save(Action::Put(stored, Keep::Nothing)).await?;
        }
        let keys = self.next_unsaved().await?;
        if keys.is_none() && self.is_saved {
            self.save(Action::Delete).await?;
        }
        Ok(keys)
    }

    /// The next keys, without saying that the last ones have been dealt with.
    pub(super) async fn next_unsaved(&mut self) -> Result<Option<Vec<AnyKey>>> {
        // A view for each batch, so that no snapshot is held for the whole pass.
        let view = self.store.backend.view().await?;
        let keys = self.scan.next_keys(&*view).await?;
        self.last_batch = keys.as_ref().map_or(0, Vec::len) as u64;
        let Checkpoint { done, total, .. } = &mut self.checkpoint;
        *total = match self.scan.from {
            Some(_) if *total == 0 => count(&*view, self.keys).await?,
            Some(_) => *total,
            None => *done + self.last_batch,
        };
        self.store.report(self.work, self.kind, *done, *total);
        Ok(keys)
    }

    /// Removes the checkpoint of a pass that will never be taken up again.
    pub(super) async fn abandon(mut self) -> Result<()> {
        if self.is_saved { self.save(Action::Delete).await } else { Ok(()) }
    }

    async fn save(&mut self, action: Action) -> Result<()> {
        if !self.is_saved {
            self.is_saved = true;
            add_checkpoint_kind(self.store).await?;
        }
        let write = (self.checkpoint_key.clone(), action);
        self.store.write_directly(&*self.store.backend, [write]).await
    }
}

pub(super) async fn add_checkpoint_kind(store: &Store) -> Result<()> {
    let add = |catalogue: &mut Catalogue| {
        catalogue.add_kind(CHECKPOINTS);
        Ok(())
    };
    store.change_catalogue(add).await?;
    Ok(())
}

/// Deletes some entities of one of the store's own kinds.
pub(super) async fn delete_where(
    store: &Store,
    kind: &str,
    is_deleted: impl Fn(&AnyKey) -> bool,
) -> Result<()> {
    let Some(keys) = store.backend.catalogue()?.keys_of(kind) else { return Ok(()) };
    let mut scan = IndexScan::of_entries(keys);
    while let Some(mut keys) = scan.next_keys(&*store.backend.view().await?).await? {
        keys.retain(&is_deleted);
        let deletes: Vec<_> = keys.into_iter().map(|key| (key, Action::Delete)).collect();
        store.write_directly(&*store.backend, deletes).await?;
    }
    Ok(())
}
