//! Submitting mutations that succeed or fail one by one, in their order.
//!
//! [`submit`](super::submit) refuses a whole batch for one mutation's fault. Here a chunk that has
//! no such fault and no rules goes to the backend in the same way. Any other goes through a
//! transaction, in which a mutation that is refused leaves no trace.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::handle::Database;
use super::submit::{Outcomes, TRANSACTION_CHUNK, chunk_length, has_rules, is_taken_id, not_tried};
use super::with_rules::Offer;
use crate::backend::ENTITIES_PER_DEADLINE;
use crate::values::{Error, ErrorKind, Result};
use crate::write::Mutation;

impl Database {
    /// Gives each mutation's outcome. Once the store itself has failed, the rest are not tried.
    pub(super) fn submit_each(&self, mutations: Vec<Mutation>) -> BoxFuture<'_, Outcomes> {
        Box::pin(async move {
            let total = mutations.len();
            let mut outcomes = Vec::with_capacity(total);
            while outcomes.len() < total {
                let left = &mutations[outcomes.len()..];
                let results = self.submit_first(left).await;
                let results = results.unwrap_or_else(|error| vec![Err(error); left.len()]);
                let mut errors = results.iter().filter_map(|result| result.as_ref().err());
                let outage = errors.find(|error| is_outage(error)).cloned();
                outcomes.extend(results);
                if let Some(outage) = outage {
                    outcomes.resize(total, Err(not_tried(outage)));
                }
            }
            outcomes
        })
    }

    /// Submits a chunk from the start of the mutations, and gives the outcomes of that chunk.
    async fn submit_first(&self, mutations: &[Mutation]) -> Result<Outcomes> {
        self.check_writable()?;
        // A delete that may cascade goes alone, since it decides by what the earlier writes have
        // left.
        let catalogue = match &self.pending {
            Some(pending) => pending.catalogue.clone(),
            None => self.store.backend.catalogue()?,
        };
        let mutations = &mutations[..mutations.len().min(ENTITIES_PER_DEADLINE)];
        let mutations = match mutations.iter().position(|it| it.may_cascade(&catalogue)) {
            Some(0) => {
                return match self.submit(mutations[..1].to_vec()).await {
                    Err(refusal) if !is_outage(&refusal) => Ok(vec![Err(refusal)]),
                    outcome => outcome,
                };
            }
            Some(before) => &mutations[..before],
            None => mutations,
        };
        let first = |most| &mutations[..chunk_length(mutations, most)];
        if self.is_in_transaction() {
            return self.write_each_in_transaction(first(TRANSACTION_CHUNK)).await;
        }
        if let Some(outcomes) = self.write_if_plain(first(ENTITIES_PER_DEADLINE)).await? {
            return Ok(outcomes);
        }
        let mut outcomes = Vec::new();
        let mut left = first(ENTITIES_PER_DEADLINE);
        while !left.is_empty() {
            let offer = Offer::new(&left[..chunk_length(left, TRANSACTION_CHUNK)]);
            let write = async |tx: &Self| tx.write_each_in_transaction(offer.take(tx).await?).await;
            match self.retry(self.store.settings.deadline, write).await {
                Ok(results) => {
                    left = &left[results.len()..];
                    outcomes.extend(results);
                }
                Err(error) => {
                    outcomes.extend(offer.failed(&error));
                    break;
                }
            }
        }
        Ok(outcomes)
    }

    /// Hands a chunk to the backend, unless it has rules or the checks refuse some of it.
    async fn write_if_plain(&self, chunk: &[Mutation]) -> Result<Option<Outcomes>> {
        if has_rules(chunk, &*self.store.backend.catalogue()?) {
            return Ok(None);
        }
        let mut chunk = chunk.to_vec();
        self.store.set_time(&mut chunk);
        match self.check_batch(&mut chunk).await {
            Ok(catalogue) if !has_rules(&chunk, &catalogue) => {}
            Err(error) if is_outage(&error) => return Err(error),
            _ => return Ok(None),
        }
        let chunk = Arc::from(chunk);
        let mut outcomes = self.store.write_plain(&chunk).await;

        // A refusal is final, since later writes of its key may have been applied. But once one is
        // stale, so are all the later ones of its kind.
        let mut positions = Vec::new();
        let mut repeats = Vec::new();
        for (position, (mutation, outcome)) in chunk.iter().zip(&outcomes).enumerate() {
            let Err(error) = outcome else { continue };
            let mut repeat = mutation.clone();
            if is_taken_id(mutation, error) {
                self.store.draw_another_id(&mut repeat);
            } else if !error.is_stale() {
                continue;
            }
            positions.push(position);
            repeats.push(repeat);
        }
        for (position, outcome) in positions.into_iter().zip(self.submit_each(repeats).await) {
            outcomes[position] = outcome;
        }
        Ok(Some(outcomes))
    }

    /// Tries the whole chunk, which reads its entities together, and failing that each mutation
    /// alone.
    async fn write_each_in_transaction(&self, chunk: &[Mutation]) -> Result<Outcomes> {
        let catalogue = &self.pending()?.catalogue;
        if !chunk.iter().any(|mutation| mutation.may_cascade(catalogue)) {
            match self.submit(chunk.to_vec()).await {
                Err(error) if chunk.len() > 1 && !is_outage(&error) => {}
                Err(error) if !is_outage(&error) => return Ok(vec![Err(error)]),
                outcome => return outcome,
            }
        }
        let mut outcomes = Vec::with_capacity(chunk.len());
        for mutation in chunk {
            match self.submit(vec![mutation.clone()]).await {
                Ok(applied) => outcomes.extend(applied),
                // The caller is told that none of the chunk was written, so none may be committed.
                Err(error) if is_outage(&error) => return Err(self.pending()?.fail(error)),
                Err(refusal) => outcomes.push(Err(refusal)),
            }
        }
        Ok(outcomes)
    }
}

/// Whether an error is about the store's health, and not about what was written.
fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Closed | ErrorKind::OutcomeUnknown)
}
