//! Deleting many entities in bounded memory: a query's results, or a subtree.

use futures_util::TryStreamExt;
use tracing::Instrument;

use super::handle::Database;
use crate::database::{AnyQuery, Output};
use crate::values::{AnyKey, Error, ErrorKind, Result};
use crate::write::{Action, Expect, Mutation};

/// How many results are deleted at a time.
const BATCH: usize = 500;

impl Database {
    /// Deletes a query's results, a batch at a time, and returns how many. An entity that is written
    /// after the query has found it is spared.
    pub(crate) async fn delete_results(&self, query: AnyQuery) -> Result<u64> {
        let mut deleted = 0;
        let span = query.span("delete");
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
        let outcome = delete.await;
        self.count_deleted(outcome, deleted)
    }

    async fn delete_found(&self, query: AnyQuery, deleted: &mut u64) -> Result<()> {
        let targets = Output::of_entity(|_, found| {
            Ok((found.key(), Expect::Unchanged(found.stored()?.version())))
        });
        let mut batches = self.stream_as(query, targets).try_chunks(BATCH);
        while let Some(batch) = batches.try_next().await.map_err(|failure| failure.1)? {
            self.delete_counting(batch, deleted).await?;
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
