//! The path of every write: check the whole batch, and then hand it to the transaction or, a chunk
//! at a time, to the backend.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::additions::Additions;
use super::handle::Database;
use super::store::Store;
use super::with_rules::needs_dry_run;
use crate::backend::ENTITIES_PER_DEADLINE;
use crate::catalogue::{Catalogue, Kind};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored};
use crate::write::Mutation;

/// A backend is given about this much at a time, so that a bulk load cannot stall other writers.
const CHUNK_ENTITIES: usize = 4_000;
const CHUNK_BYTES: usize = 8 << 20;
/// How many entities one transaction takes, of a write that needs some for its kinds' rules.
pub(crate) const TRANSACTION_CHUNK: usize = 100;

/// What a mutation left stored, and where.
#[derive(Clone)]
pub(crate) struct Applied {
    pub(crate) key: AnyKey,
    pub(crate) stored: Option<Stored>,
}

/// What came of each mutation of a batch, in order.
pub(crate) type Outcomes = Vec<Result<Applied>>;

/// How many of the first mutations make a chunk: at most `most`, and about [`CHUNK_BYTES`].
pub(crate) fn chunk_length(mutations: &[Mutation], most: usize) -> usize {
    let mut bytes = 0;
    let mut length = 0;
    for mutation in mutations.iter().take(most) {
        if bytes >= CHUNK_BYTES {
            break;
        }
        bytes += mutation.size();
        length += 1;
    }
    length
}

impl Database {
    /// Applies every mutation, or fails with an error that says which were applied.
    pub(crate) async fn submit_all(&self, mutations: Vec<Mutation>) -> Result<Vec<Applied>> {
        all_written(self.submit(mutations).await?)
    }

    /// Gives each mutation's outcome. An error of its own means that nothing was written.
    pub(crate) async fn submit(&self, mut mutations: Vec<Mutation>) -> Result<Outcomes> {
        self.check_writable()?;
        self.store.set_time(&mut mutations);
        if self.pending.is_some() {
            let written = Box::pin(self.write_in_transaction(&mut mutations)).await;
            let written = written.map_err(|error| locate(error, 0, &mutations))?;
            return Ok(written.into_iter().map(Ok).collect());
        }
        let catalogue = self.check_batch(&mut mutations).await;
        let catalogue = catalogue.map_err(|error| locate(error, 0, &mutations))?;
        Ok(self.write_chunks(mutations, &catalogue).await)
    }

    async fn write_in_transaction(&self, mutations: &mut [Mutation]) -> Result<Vec<Applied>> {
        let pending = self.pending()?;
        let catalogue = &pending.catalogue;
        let outcome = match self.store.check_mutations(mutations, catalogue) {
            Ok(_) => pending.write(self, mutations).await,
            Err(refusal) => Err(refusal),
        };
        match outcome {
            Err(error) if self.store.is_outdated(&error, catalogue).await => {
                Err(pending.mark_stale())
            }
            outcome => outcome,
        }
    }

    /// Refuses a batch before any of it is written, or else makes the catalogue ready for it.
    /// It returns the catalogue that the mutations have been checked against.
    pub(super) async fn check_batch(&self, mutations: &mut [Mutation]) -> Result<Arc<Catalogue>> {
        loop {
            let catalogue = self.store.backend.catalogue()?;
            match self.check_batch_against(mutations, &catalogue).await {
                Ok(()) => return Ok(catalogue),
                Err(error) if Box::pin(self.store.is_outdated(&error, &catalogue)).await => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn check_batch_against(
        &self,
        mutations: &mut [Mutation],
        catalogue: &Arc<Catalogue>,
    ) -> Result<()> {
        let additions = self.store.check_mutations(mutations, catalogue)?;
        if has_rules(mutations, catalogue) {
            // A batch that fits one transaction needs no dry run. Each commit adds its new kinds
            // and properties.
            let is_split = chunk_length(mutations, TRANSACTION_CHUNK) < mutations.len();
            if is_split && needs_dry_run(mutations) {
                Box::pin(self.dry_run(mutations, catalogue)).await?;
            }
            if is_split && mutations.iter().any(|mutation| mutation.may_cascade(catalogue)) {
                Box::pin(self.check_restrictions(mutations)).await?;
            }
            return Ok(());
        }
        // A write that is refused must leave nothing behind: no other entity, and no new kind.
        let has_side_effects = mutations.len() > 1 || !additions.is_empty();
        if has_side_effects && may_be_refused(mutations, catalogue) {
            Box::pin(self.dry_run(mutations, catalogue)).await?;
        }
        additions.register(&self.store).await
    }

    /// Writes chunks until one fails.
    async fn write_chunks(&self, mutations: Vec<Mutation>, catalogue: &Catalogue) -> Outcomes {
        let total = mutations.len();
        let mut outcomes = Vec::with_capacity(total);
        let mut left = mutations.into_iter();
        while outcomes.len() < total {
            let (chunk, mut results) = self.write_chunk(&mut left, total, catalogue).await;
            if results.iter().any(Result::is_err) {
                self.resubmit_outdated(&chunk, &mut results, catalogue).await;
                for error in results.iter_mut().filter_map(|result| result.as_mut().err()) {
                    if error.key().is_some() || error.position().is_some() {
                        *error = locate(error.clone(), outcomes.len(), &chunk);
                    }
                }
            }
            let failure = results.iter().find_map(|result| result.as_ref().err()).cloned();
            outcomes.extend(results);
            if let Some(failure) = failure {
                outcomes.resize(total, Err(not_tried(failure)));
            }
        }
        outcomes
    }

    /// Submits the mutations again that were only outdated, or whose automatic id was taken, unless
    /// another has failed for good.
    fn resubmit_outdated<'a>(
        &'a self,
        chunk: &'a [Mutation],
        results: &'a mut [Result<Applied>],
        used: &'a Catalogue,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let mut positions = Vec::new();
            let mut repeats = Vec::new();
            let mut failure = None;
            for (position, mutation) in chunk.iter().enumerate() {
                let Err(error) = &results[position] else { continue };
                let Some(repeat) = self.store.replacement_for(mutation, error, used).await else {
                    failure = Some(error.clone());
                    break;
                };
                positions.push(position);
                repeats.push(repeat);
            }
            let outcomes = match failure {
                Some(failure) => Err(not_tried(failure)),
                None => self.submit(repeats).await,
            };
            let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); positions.len()]);
            for (position, outcome) in positions.into_iter().zip(outcomes) {
                results[position] = outcome;
            }
        })
    }

    /// Takes the next chunk off what is left of `total` mutations, and returns it with each one's
    /// outcome.
    async fn write_chunk(
        &self,
        mutations: &mut std::vec::IntoIter<Mutation>,
        total: usize,
        catalogue: &Catalogue,
    ) -> (Arc<[Mutation]>, Outcomes) {
        let store = &*self.store;
        let most =
            if store.capabilities.is_shared { ENTITIES_PER_DEADLINE } else { CHUNK_ENTITIES };
        let left = mutations.as_slice();
        let length = chunk_length(left, most);
        if has_rules(&left[..length], catalogue) {
            let offered = &left[..length.min(TRANSACTION_CHUNK)];
            let is_whole_batch = offered.len() == total;
            let results = Box::pin(self.write_with_rules(offered, is_whole_batch)).await;
            return (mutations.take(results.len()).collect(), results);
        }
        let chunk: Arc<[_]> = mutations.take(length).collect();
        let results = store.write_plain(&chunk).await;
        (chunk, results)
    }
}

impl Store {
    /// Gives mutations the time by which they judge what has expired.
    pub(crate) fn set_time(&self, mutations: &mut [Mutation]) {
        let now = Some(self.now());
        for mutation in mutations {
            mutation.now = now;
        }
    }

    /// Hands a chunk to the backend, once the waiting transactions that have read its keys have
    /// run.
    pub(super) async fn write_plain(&self, chunk: &Arc<[Mutation]>) -> Outcomes {
        let deadline = self.deadline();
        if !self.turns.is_empty() {
            let keys = chunk.iter().map(|mutation| mutation.key.clone()).collect();
            Box::pin(self.turns.wait_to_write(keys, &deadline)).await;
        }
        self.note_commit(chunk);
        let results = self.backend.write(chunk.clone(), &deadline).await;
        self.note_write();
        let outcome = |(mutation, result): (&Mutation, Result<_>)| match result {
            Ok(stored) => Ok(Applied { key: mutation.key.clone(), stored }),
            Err(error) => Err(name_if_in_doubt(error, &mutation.key)),
        };
        chunk.iter().zip(results).map(outcome).collect()
    }

    /// The checks that need no stored entity. It returns what the mutations add to the catalogue.
    fn check_mutations(
        &self,
        mutations: &mut [Mutation],
        catalogue: &Arc<Catalogue>,
    ) -> Result<Additions> {
        let mut additions = Additions::default();
        for mutation in mutations.iter_mut() {
            mutation.check_dynamic(catalogue)?;
            if let Some(stored) = mutation.sent() {
                additions.note(&mutation.key, stored, mutation.is_dynamic_put(), catalogue)?;
            }
        }
        let added = if additions.is_empty() { None } else { Some(additions.preview(catalogue)?) };
        for mutation in mutations {
            match &added {
                Some(added) => mutation.plan_with(catalogue, added)?,
                None => mutation.plan(catalogue)?,
            }
            mutation.as_of = catalogue.generation;
        }
        Ok(additions)
    }

    /// Whether this refusal rests on a catalogue that has been replaced. Another process may have
    /// dropped the index, the constraint or the declaration that it came of.
    async fn is_outdated(&self, error: &Error, used: &Catalogue) -> bool {
        use ErrorKind::{BrokenReference, Duplicate, Incompatible, Invalid};
        let is_refusal =
            matches!(error.kind(), Invalid | Incompatible | Duplicate | BrokenReference);
        if !is_refusal && !error.is_stale() {
            return false;
        }
        let differs = |later: Arc<Catalogue>| {
            if later.epoch == used.epoch {
                return false;
            }
            // A broken reference may come of another kind's rule.
            let is_of_one_kind = !error.is_stale() && error.kind() != BrokenReference;
            match error.key() {
                Some(key) if is_of_one_kind => later.kind_of(key) != used.kind_of(key),
                _ => true,
            }
        };
        self.backend.catalogue().is_ok_and(differs)
            || self.latest_catalogue().await.is_ok_and(differs)
    }

    /// The mutation to send in place of one that has failed, if that may succeed.
    async fn replacement_for(
        &self,
        mutation: &Mutation,
        error: &Error,
        used: &Catalogue,
    ) -> Option<Mutation> {
        let mut mutation = mutation.clone();
        if is_taken_id(&mutation, error) {
            self.draw_another_id(&mut mutation);
            return Some(mutation);
        }
        self.is_outdated(error, used).await.then_some(mutation)
    }
}

/// Adds to an error which mutation it is about. `mutations` start at `offset` in the caller's
/// batch.
fn locate(error: Error, offset: usize, mutations: &[Mutation]) -> Error {
    error.among(offset, mutations.iter().map(|mutation| (&mutation.key, mutation.has_fresh_key())))
}

/// Whether a mutation has failed only because its automatic id is in use.
pub(super) fn is_taken_id(mutation: &Mutation, error: &Error) -> bool {
    mutation.has_fresh_key()
        && error.kind() == ErrorKind::AlreadyExists
        && error.key() == Some(&mutation.key)
}

pub(super) fn has_rules(mutations: &[Mutation], catalogue: &Catalogue) -> bool {
    let has_rules =
        |mutation: &Mutation| catalogue.kind_of(&mutation.key).is_some_and(Kind::has_rules);
    mutations.iter().any(|mutation| has_rules(mutation) || mutation.may_cascade(catalogue))
}

/// Whether any of these could be refused for what is stored now: by its precondition, or by
/// declarations that are later than its program's.
fn may_be_refused(mutations: &[Mutation], catalogue: &Catalogue) -> bool {
    let is_behind = |mutation: &Mutation| {
        let Some(writer) = mutation.writer else { return false };
        match catalogue.kind_of(&mutation.key) {
            Some(kind) => writer.is_behind(kind),
            None => writer.schema.is_some(),
        }
    };
    // Consecutive mutations of one model give the same answer, so only the first is checked.
    let model = |mutation: &Mutation| mutation.writer?.schema.map(std::ptr::from_ref);
    let mut runs = mutations.chunk_by(|a, b| model(a).is_some() && model(a) == model(b));
    mutations.iter().any(Mutation::is_conditional) || runs.any(|run| is_behind(&run[0]))
}

/// An outcome that is in doubt always names its own entity, which may have an automatic id.
pub(super) fn name_if_in_doubt(error: Error, key: &AnyKey) -> Error {
    if error.kind() == ErrorKind::OutcomeUnknown { error.for_key(key) } else { error }
}

/// The outcome of a mutation that was never sent, since an earlier one failed.
pub(super) fn not_tried(failure: Error) -> Error {
    if failure.kind() == ErrorKind::OutcomeUnknown {
        Error::new(ErrorKind::Unavailable, "this was not written").with_source(failure)
    } else {
        failure
    }
}

/// Turns a batch's outcomes into one error, unless all were written.
fn all_written(outcomes: Outcomes) -> Result<Vec<Applied>> {
    let is_unknown = |error: &&Error| error.kind() == ErrorKind::OutcomeUnknown;
    let mut errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    let Some(cause) = errors.clone().find(is_unknown).or_else(|| errors.next()).cloned() else {
        return outcomes.into_iter().collect();
    };
    let total = outcomes.len();
    let mut written = Vec::new();
    let mut in_doubt = Vec::new();
    for (position, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Ok(done) => written.push((position, done.key)),
            Err(error) if is_unknown(&&error) => {
                in_doubt.extend(error.key().map(|key| (position, key.clone())))
            }
            Err(_) => {}
        }
    }
    let error = match (written.len(), in_doubt.len()) {
        (0, _) => cause,
        (done, 0) => cause.after(format_args!("writing {done} of {total} entities")),
        (done, unknown) => cause
            .after(format_args!("writing {done} of {total} entities, and perhaps {unknown} more")),
    };
    Err(error.with_batch(written, in_doubt))
}
