//! Writing mutations whose kinds have rules. Rules read and write other entities, so each chunk of
//! such mutations is a transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::handle::Database;
use super::submit::{Outcomes, name_if_in_doubt};
use crate::backend::BATCH_BYTES;
use crate::catalogue::Catalogue;
use crate::values::{Error, ErrorKind, Result};
use crate::write::Mutation;

/// About how many bytes of stored entities one such transaction replaces.
const REPLACED_BYTES: usize = 4 * BATCH_BYTES;

/// The mutations that a transaction is offered. It takes only the first few, if their entities are
/// large.
pub(super) struct Offer<'a> {
    mutations: &'a [Mutation],
    /// How many the last attempt took.
    taken: AtomicUsize,
    is_first_attempt: AtomicBool,
}

impl<'a> Offer<'a> {
    pub(super) fn new(mutations: &'a [Mutation]) -> Self {
        Self { mutations, taken: mutations.len().into(), is_first_attempt: true.into() }
    }

    /// Begins an attempt, and gives the mutations that it is to write.
    pub(super) async fn take(&self, tx: &Database) -> Result<&'a [Mutation]> {
        let mut positions = Vec::new();
        let mut keys = Vec::new();
        for (position, mutation) in self.mutations.iter().enumerate() {
            if !mutation.has_fresh_key() {
                positions.push(position);
                keys.push(mutation.key.clone());
            }
        }
        let mut length = self.mutations.len();
        if keys.len() > 1 {
            let read = tx.get_first_stored(&keys, REPLACED_BYTES).await?.len();
            length = positions.get(read).copied().unwrap_or(length);
        }
        self.taken.store(length, Ordering::Relaxed);
        let taken = &self.mutations[..length];

        // If an automatic id is in use after all, the commit conflicts and the next attempt looks.
        if self.is_first_attempt.swap(false, Ordering::Relaxed) {
            let fresh = taken.iter().filter(|mutation| mutation.has_fresh_key());
            let fresh_keys: Vec<_> = fresh.map(|mutation| mutation.key.clone()).collect();
            tx.pending()?.attempt()?.assume_absent(&fresh_keys);
        }
        Ok(taken)
    }

    /// The outcomes of the mutations that were taken, when the transaction has failed.
    pub(super) fn failed(&self, error: &Error) -> Outcomes {
        let taken = &self.mutations[..self.taken.load(Ordering::Relaxed)];
        taken.iter().map(|mutation| Err(name_if_in_doubt(error.clone(), &mutation.key))).collect()
    }
}

impl Database {
    /// Writes the first mutations of a chunk in one transaction, and gives the outcomes of those.
    /// A chunk that `is_whole_batch` has had no dry run, and gets one if it has to be split.
    pub(super) async fn write_with_rules(
        &self,
        chunk: &[Mutation],
        is_whole_batch: bool,
    ) -> Outcomes {
        let offer = Offer::new(chunk);
        let write = async |tx: &Self| {
            let pending = tx.pending()?;
            let taken = offer.take(tx).await?;
            if is_whole_batch && taken.len() < chunk.len() && needs_dry_run(chunk) {
                Box::pin(self.dry_run(&mut chunk.to_vec(), &pending.catalogue)).await?;
            }
            pending.write(tx, &mut taken.to_vec()).await
        };
        let deadline = self.store.deadline();
        deadline.start();
        // A cascade that takes longer than a transaction may is as large as one that writes too
        // much.
        let is_slow_cascade = |error: &Error| {
            let may_cascade =
                |catalogue: Arc<Catalogue>| chunk.iter().any(|it| it.may_cascade(&catalogue));
            matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Unavailable)
                && deadline.remaining().is_zero()
                && self.store.backend.catalogue().is_ok_and(may_cascade)
        };
        match self.retry(self.store.settings.deadline, write).await {
            Ok(written) => written.into_iter().map(Ok).collect(),
            Err(error) if error.is_large_cascade() || is_slow_cascade(&error) => {
                Box::pin(self.delete_in_steps(chunk)).await
            }
            Err(error) => offer.failed(&error),
        }
    }
}

/// Whether a dry run could refuse any of these. It does not follow references from a delete.
pub(super) fn needs_dry_run(mutations: &[Mutation]) -> bool {
    mutations.iter().any(|mutation| mutation.sent().is_some() || mutation.is_conditional())
}
