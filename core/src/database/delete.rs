//! Deleting many entities in bounded memory: a query's results, or a subtree.

use futures_util::{Stream, TryStreamExt};

use super::handle::Handle;
use crate::limits::TRANSACTION_ENTITIES as BATCH;
use crate::typed::Key;
use crate::values::{AnyKey, Dynamic, Error, ErrorKind, Result, Version};
use crate::write::{Action, Expect, Mutation};

impl Handle {
    /// Deletes an entity and all of its descendants, of every kind, and returns how many that was.
    /// Outside a transaction it is not atomic: if it stops part-way, the error is
    /// [`Incomplete`](ErrorKind::Incomplete), and calling it again goes on.
    pub async fn delete_tree<M>(&self, root: &Key<M>) -> Result<u64> {
        let tree = Dynamic::kindless().ancestor(root);
        let mut deleted = 0;
        let delete = async {
            // A pass spares what is written while it runs.
            while tree.clone().limit(1).count(self).await? > 0 {
                self.delete_found(tree.versions(self), &mut deleted).await?;
            }
            Ok(())
        };
        let outcome = delete.await;
        self.count_deleted(outcome, deleted)
    }

    /// Deletes those of the entities that still have these versions, and counts them.
    pub(crate) async fn delete_unchanged(
        &self,
        found: impl Stream<Item = Result<(AnyKey, Version)>> + Unpin,
    ) -> Result<u64> {
        let mut deleted = 0;
        let outcome = self.delete_found(found, &mut deleted).await;
        self.count_deleted(outcome, deleted)
    }

    async fn delete_found(
        &self,
        found: impl Stream<Item = Result<(AnyKey, Version)>> + Unpin,
        deleted: &mut u64,
    ) -> Result<()> {
        let mut batches = found.try_chunks(BATCH);
        while let Some(batch) = batches.try_next().await.map_err(|failure| failure.1)? {
            let targets = batch.into_iter().map(|(key, version)| (key, Expect::Unchanged(version)));
            self.delete_counting(targets.collect(), deleted).await?;
        }
        Ok(())
    }

    /// Adds the entities that are gone afterwards to `deleted`, even if it fails on others.
    pub(crate) async fn delete_counting(
        &self,
        targets: Vec<(AnyKey, Expect)>,
        deleted: &mut u64,
    ) -> Result<()> {
        let deletes =
            targets.into_iter().map(|(key, expect)| Mutation::new(key, expect, Action::Delete));
        let mut failure: Option<Error> = None;
        for outcome in self.submit(deletes.collect()).await? {
            match outcome {
                Ok(written) => *deleted += u64::from(written.stored.is_none()),
                Err(error) if failure.is_none() || error.kind() == ErrorKind::OutcomeUnknown => {
                    failure = Some(error)
                }
                Err(_) => {}
            }
        }
        failure.map_or(Ok(()), Err)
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
