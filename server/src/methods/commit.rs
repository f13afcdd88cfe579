//! `Commit`. One that is not transactional is stored in as few transactions as will hold it.

use std::collections::HashSet;

use kinstore::database::{AnyTransaction, Database, Write};
use kinstore::{Datastore, limits};

use super::mutation::Mutation;
use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::commit_request::{Mode, TransactionSelector};
use crate::service::Service;
use crate::transactions::is_read_only;
use crate::values::{is_incomplete, now, time_to_proto};

pub(crate) async fn commit(
    service: &Service,
    partition: &Partition,
    request: proto::CommitRequest,
) -> Result<proto::CommitResponse> {
    let is_transactional = request.mode() != Mode::NonTransactional;
    if is_transactional != request.transaction_selector.is_some() {
        return Err(Failure::invalid(
            "a commit has a transaction if it is transactional, and only then",
        ));
    }
    let given = request.mutations;
    let mutation_results = match request.transaction_selector {
        Some(TransactionSelector::Transaction(id)) => {
            // The transaction ends here, whatever is wrong with the mutations.
            let (transaction, is_read_only) = service.transactions.take(partition, &id).await?;
            let outcome = commit_open(transaction, partition, given, is_read_only).await;
            if outcome.as_ref().is_err_and(|failure| !failure.may_have_written()) {
                service.transactions.note_rolled_back(id);
            }
            outcome?
        }
        Some(TransactionSelector::SingleUseTransaction(options)) => {
            let mutations = translate(partition, given, is_read_only(Some(&options))?)?;
            let commit = Commit { partition, mutations: &mutations, request_time: now() };
            commit.apply_atomically(&service.db).await?
        }
        None => commit_in_parts(&service.db, partition, given).await?,
    };
    Ok(proto::CommitResponse { mutation_results, commit_time: Some(time_to_proto(now())) })
}

async fn commit_open(
    transaction: AnyTransaction,
    partition: &Partition,
    given: Vec<proto::Mutation>,
    is_read_only: bool,
) -> Result<Vec<proto::MutationResult>> {
    let mutations = translate(partition, given, is_read_only)?;
    let commit = Commit { partition, mutations: &mutations, request_time: now() };
    let results = commit.apply(&transaction).await?;
    transaction.commit().await?;
    Ok(results)
}

async fn commit_in_parts(
    db: &Datastore,
    partition: &Partition,
    given: Vec<proto::Mutation>,
) -> Result<Vec<proto::MutationResult>> {
    let mutations = translate(partition, given, false)?;
    if has_a_key_twice(&mutations) {
        return Err(Failure::invalid(
            "a non-transactional commit may not contain multiple mutations affecting the same entity",
        ));
    }
    let request_time = now();
    let mut results = Vec::new();
    for mutations in mutations.chunks(limits::TRANSACTION_ENTITIES) {
        let commit = Commit { partition, mutations, request_time };
        match commit.apply_atomically(db).await {
            Ok(of_part) => results.extend(of_part),
            Err(failure) if results.is_empty() => return Err(failure),
            Err(failure) => return Err(failure.after_storing(results.len())),
        }
    }
    Ok(results)
}

fn translate(
    partition: &Partition,
    given: Vec<proto::Mutation>,
    is_read_only: bool,
) -> Result<Vec<Mutation>> {
    if is_read_only && !given.is_empty() {
        return Err(Failure::invalid("a read-only transaction cannot modify entities"));
    }
    given.into_iter().map(|mutation| Mutation::new(partition, mutation)).collect()
}

fn has_a_key_twice(mutations: &[Mutation]) -> bool {
    if mutations.len() <= 1 {
        return false;
    }
    let mut seen = HashSet::new();
    for mutation in mutations {
        if !is_incomplete(&mutation.key) && !seen.insert(&mutation.key) {
            return true;
        }
    }
    false
}

struct Commit<'a> {
    partition: &'a Partition,
    mutations: &'a [Mutation],
    request_time: i64,
}

impl Commit<'_> {
    async fn apply_atomically(&self, db: &Datastore) -> Result<Vec<proto::MutationResult>> {
        match self.mutations {
            [only] if !only.needs_entity() => self.apply(db.database()).await,
            _ => Box::pin(db.transaction(async |tx| self.apply(tx.database()).await)).await,
        }
    }

    /// Writes the mutations in order. It takes as many together as do not depend on one another.
    async fn apply(&self, db: &Database) -> Result<Vec<proto::MutationResult>> {
        let mut results = Vec::with_capacity(self.mutations.len());
        while results.len() < self.mutations.len() {
            let next = independent(&self.mutations[results.len()..]);
            results.extend(self.apply_together(db, next).await?);
        }
        Ok(results)
    }

    async fn apply_together(
        &self,
        db: &Database,
        mutations: &[Mutation],
    ) -> Result<Vec<proto::MutationResult>> {
        let keys = Vec::from_iter(
            mutations.iter().filter(|it| it.needs_entity()).map(|it| it.key.clone()),
        );
        let entities = if keys.is_empty() { Vec::new() } else { db.get_many(&keys).await? };
        let mut entities = entities.into_iter();
        let mut results = Vec::with_capacity(mutations.len());
        let mut writes: Vec<Write> = Vec::with_capacity(mutations.len());
        let mut positions = Vec::with_capacity(mutations.len());
        for (position, mutation) in mutations.iter().enumerate() {
            let stored = if mutation.needs_entity() { entities.next().flatten() } else { None };
            let (write, result) = mutation.plan(self.partition, stored, self.request_time)?;
            if let Some(write) = write {
                positions.push(position);
                writes.push(write);
            }
            results.push(result);
        }
        for (position, outcome) in positions.into_iter().zip(db.write(writes).await) {
            mutations[position].note_written(self.partition, &outcome?, &mut results[position]);
        }
        Ok(results)
    }
}

/// The first mutations, up to one that needs what an earlier one writes. Few enough are read to fit
/// in memory.
fn independent(mutations: &[Mutation]) -> &[Mutation] {
    const MOST_READ: usize = 100;

    if mutations.len() == 1 {
        return mutations;
    }
    let mut written = HashSet::new();
    let mut read = 0;
    for (position, mutation) in mutations.iter().enumerate() {
        let is_new = written.insert(&mutation.key);
        if mutation.needs_entity() {
            read += 1;
            if !is_new || read > MOST_READ {
                return &mutations[..position];
            }
        }
    }
    mutations
}
