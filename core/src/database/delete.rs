//! Deleting many entities in bounded memory: a query's results, or a subtree.

use std::collections::BTreeSet;

use futures_util::stream::{TryChunksError, TryStreamExt};
use tracing::{Instrument, debug_span};

use super::handle::Database;
use crate::catalogue::{Kind, Reference};
use crate::database::{AnyQuery, Operation, Output, TRANSACTION_CHUNK, Timer, write_span};
use crate::values::{AnyKey, Dynamic, Error, ErrorKind, Result, Stored};
use crate::write::{Action, Expect, Mutation};

/// How many results are deleted at a time.
const BATCH: usize = 500;

impl Database {
    /// Deletes a query's results, a batch at a time, and returns how many. An entity that is
    /// written after the query has found it is spared.
    pub(crate) async fn delete_results(&self, query: AnyQuery) -> Result<u64> {
        let mut deleted = 0;
        let span = debug_span!("delete", kind = query.spec.kind.as_deref());
        let outcome = self.delete_found(query, &mut deleted).instrument(span).await;
        self.count_deleted(outcome, deleted)
    }

    /// Deletes an entity and all of its descendants, and returns how many that was.
    pub(crate) async fn delete_tree(&self, root: &AnyKey) -> Result<u64> {
        let tree = AnyQuery::kindless().ancestor(root);
        let mut deleted = 0;
        let delete = async {
            // A pass spares what is written while it runs.
            while self.count(&tree.clone().limit(1)).await? > 0 {
                self.delete_found(tree.clone(), &mut deleted).await?;
            }
            Ok(())
        };
        let outcome = delete.instrument(debug_span!("delete")).await;
        self.count_deleted(outcome, deleted)
    }

    async fn delete_found(&self, query: AnyQuery, deleted: &mut u64) -> Result<()> {
        let catalogue = self.store.backend.catalogue()?;
        let kind = query.spec.kind.as_deref().and_then(|name| catalogue.kinds.get(name));
        if let Some(kind) = kind.filter(|kind| kind.cleared_references().next().is_some()) {
            return Box::pin(self.delete_clearable(query, kind, deleted)).await;
        }
        let targets = Output::of_entity(|_, found| {
            Ok((found.key(), Expect::Unchanged(found.stored()?.version())))
        });
        let mut batches = self.stream_as(query, targets).try_chunks(BATCH);
        while let Some(batch) =
            batches.try_next().await.map_err(|TryChunksError(_, error)| error)?
        {
            self.delete_counting(batch, deleted).await?;
        }
        Ok(())
    }

    /// [`delete_found`](Self::delete_found) for a kind with a `set_none` reference. An earlier
    /// batch may clear a reference in a later result, and such a write does not spare the result.
    async fn delete_clearable(
        &self,
        query: AnyQuery,
        kind: &Kind,
        deleted: &mut u64,
    ) -> Result<()> {
        let entities = Output::of_entity(|_, found| Ok((found.key(), found.stored()?.to_shared())));
        // A batch is one transaction, so that it changes none of its own entities.
        let mut batches = self.stream_as(query, entities).try_chunks(TRANSACTION_CHUNK);
        while let Some(batch) =
            batches.try_next().await.map_err(|TryChunksError(_, error)| error)?
        {
            let keys: Vec<_> = batch.iter().map(|(key, _)| key.clone()).collect();
            let mut targets = Vec::new();
            for ((key, found), current) in batch.into_iter().zip(self.get_stored(&keys).await?) {
                let mut version = found.version();
                if let Some(current) = current
                    && self.was_only_cleared(kind, &key, &found, &current).await?
                {
                    version = current.version();
                }
                targets.push((key, Expect::Unchanged(version)));
            }
            self.delete_counting(targets, deleted).await?;
        }
        Ok(())
    }

    /// Whether an entity has changed, and only by losing references to entities that are gone.
    async fn was_only_cleared(
        &self,
        kind: &Kind,
        key: &AnyKey,
        old: &Stored,
        new: &Stored,
    ) -> Result<bool> {
        if old.version() == new.version() {
            return Ok(false);
        }
        let mut lost = BTreeSet::new();
        for reference in kind.cleared_references() {
            let before = reference.targets_of(key, old)?;
            let after = reference.targets_of(key, new)?;
            lost.extend(&before - &after);
        }
        if lost.is_empty() {
            return Ok(false);
        }
        for target in &lost {
            if self.get_one(target).await?.is_some() {
                return Ok(false);
            }
        }
        let names = kind.cleared_references().filter_map(Reference::name).collect();
        let cleared = old.without_references(key, new.version(), &names, &lost)?;
        let computed = kind.properties.iter().filter(|(_, declared)| declared.computed);
        let computed = computed.map(|(name, _)| name.clone()).collect();
        let uncomputed = |stored: Stored| Dynamic::decode(stored.without(key, &computed)?.record());
        Ok(uncomputed(cleared)? == uncomputed(new.clone())?)
    }

    /// Adds the entities that are gone afterwards to `deleted`, even if it fails on others.
    pub(crate) async fn delete_counting(
        &self,
        targets: Vec<(AnyKey, Expect)>,
        deleted: &mut u64,
    ) -> Result<()> {
        let timer = self.store.timer(Operation::Write);
        let span = write_span("delete", targets.iter().map(|(key, _)| key));
        let deletes =
            targets.into_iter().map(|(key, expect)| Mutation::new(key, expect, Action::Delete));
        let mut failure: Option<Error> = None;
        for outcome in self.submit(deletes.collect()).instrument(span).await? {
            match outcome {
                Ok(written) => *deleted += u64::from(written.stored.is_none()),
                Err(error) if failure.is_none() || error.kind() == ErrorKind::OutcomeUnknown => {
                    failure = Some(error)
                }
                Err(_) => {}
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
        Timer::succeeded(timer);
        Ok(())
    }

    /// The count, or an error that says whether anything has been deleted.
    pub(crate) fn count_deleted(&self, outcome: Result<()>, deleted: u64) -> Result<u64> {
        match outcome {
            Ok(()) => Ok(deleted),
            Err(error) if deleted == 0 => Err(error),
            // The transaction must not commit what was only part of a call that failed.
            Err(error) if let Some(pending) = &self.pending => Err(pending.fail(error)),
            Err(error) => Err(error.after(format_args!("deleting {deleted} entities"))),
        }
    }
}
