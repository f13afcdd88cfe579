//! A delete whose cascade is too large for one transaction.
//!
//! Each step starts from the root, goes down until what is left below fits, and deletes that. So no
//! step leaves a reference dangling, the root goes last, and a second call needs nothing from the
//! first.

use std::collections::BTreeSet;
use std::slice;

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_128;

use super::plan::{Plan, Planner};
use super::referrers::{Referrers, with_all_above};
use crate::catalogue::{Catalogue, OnDelete};
use crate::database::submit::{Applied, Outcomes};
use crate::database::{Database, TRANSACTION_CHUNK};
use crate::values::{AnyKey, Error, Result, limits};
use crate::write::{Expect, Mutation};

/// The most writes of a step on a local store.
const LOCAL_STEP: usize = 2_000;
/// So few writes fit in a step, however large their entities are.
const LEAST_STEP: usize = limits::RECORDED_BYTES / limits::ENTITY_BYTES / 2;

/// What one step has done.
enum Step {
    /// It has deleted or changed this many entities, and the root is still there.
    Partial(usize),
    Last(Applied),
}

impl Database {
    /// The most writes of a step.
    fn step_size(&self) -> usize {
        if self.store.capabilities.is_shared { 2 * TRANSACTION_CHUNK } else { LOCAL_STEP }
    }

    /// Carries out deletes one after another, and gives their outcomes up to the first that fails.
    pub(crate) async fn delete_in_steps(&self, deletes: &[Mutation]) -> Outcomes {
        if let Err(refusal) = self.check_restrictions(deletes).await {
            return vec![Err(refusal); deletes.len()];
        }
        let unconditional = deletes.iter().filter(|delete| delete.expect == Expect::Anything);
        let roots = unconditional.map(|delete| delete.key.clone()).collect();
        let mut outcomes = Vec::new();
        for delete in deletes {
            outcomes.push(self.delete_one_in_steps(delete.clone(), &roots).await);
            if outcomes.last().is_some_and(Result::is_err) {
                break;
            }
        }
        outcomes
    }

    /// Takes steps until one entity is deleted. `others` are the roots that the caller deletes too.
    async fn delete_one_in_steps(
        &self,
        mut delete: Mutation,
        others: &BTreeSet<AnyKey>,
    ) -> Result<Applied> {
        let mut written = 0;
        let mut size = self.step_size();
        loop {
            let step = async |tx: &Self| tx.delete_lowest(&delete, others, size).await;
            match self.retry(self.store.settings.deadline, step).await {
                Ok(Step::Last(applied)) => return Ok(applied),
                Ok(Step::Partial(count)) => written += count,
                // Its entities are large, and a subscription keeps them.
                Err(error) if error.is_large_cascade() && size > LEAST_STEP => {
                    size = LEAST_STEP.max(size / 4);
                    continue;
                }
                Err(error) if written == 0 => return Err(error),
                Err(error) => {
                    let progress =
                        format_args!("deleting or changing {written} entities below this one");
                    return Err(error.after(progress).with_key(&delete.key));
                }
            }
            // Its precondition has held, and a step may have cleared a reference in the root
            // itself.
            delete.expect = Expect::Anything;
        }
    }

    /// One step, in a transaction: deletes about `size` of the entities that are furthest below the
    /// root.
    async fn delete_lowest(
        &self,
        delete: &Mutation,
        others: &BTreeSet<AnyKey>,
        size: usize,
    ) -> Result<Step> {
        let pending = self.pending()?;
        let mut planner = Planner::new(self, &pending.catalogue, slice::from_ref(delete)).await?;
        let root = Vec::from_iter(planner.roots.clone());
        planner.roots.extend(others.iter().cloned());
        let mut writes = planner.lowest_writes(root, size).await?;

        let deletes_root = |write: &Mutation| write.key == delete.key && write.sent().is_none();
        let is_last = writes.is_empty() || writes.iter().any(deletes_root);
        let count = writes.len();
        if is_last {
            writes.retain(|write| !deletes_root(write));
            writes.insert(0, delete.clone());
        }
        let written = pending.write_as_given(self, &mut writes).await?;
        match written.into_iter().next() {
            Some(root) if is_last => Ok(Step::Last(root)),
            _ => Ok(Step::Partial(count)),
        }
    }

    /// Fails if `restrict` would refuse any of these deletes, at any depth. It holds a page of keys
    /// for each level and, in a kind that cascades to itself, a hash of each key.
    pub(crate) async fn check_restrictions(&self, deletes: &[Mutation]) -> Result<()> {
        let catalogue = &*self.store.backend.catalogue()?;
        let kinds: BTreeSet<_> = deletes.iter().map(|delete| delete.key.kind()).collect();
        if !kinds.iter().any(|kind| catalogue.can_restrict(kind)) {
            return Ok(());
        }
        let roots = Planner::new(self, catalogue, deletes).await?.roots;
        let mut searches = Referrers::of(&Vec::from_iter(roots.clone()), catalogue);
        let mut seen = HashSet::default();
        while let Some(search) = searches.last_mut() {
            let page = if may_refuse(search, catalogue) { search.next(self).await? } else { None };
            let Some(mut keys) = page else {
                searches.pop();
                continue;
            };
            if search.reference.on_delete() == OnDelete::Restrict {
                for key in &keys {
                    search.check_is_deleted_too(self, key, &roots, catalogue).await?;
                }
                continue;
            }
            if catalogue.cascades_from(search.kind).contains(search.kind) {
                keys.retain(|key| seen.insert(xxh3_128(key.as_bytes())));
            }
            searches.extend(Referrers::of(&keys, catalogue));
        }
        Ok(())
    }
}

impl Planner<'_> {
    /// Goes down from `start` until what is below makes a step of `size` writes, or is one cycle.
    async fn lowest_writes(&self, mut start: Vec<AnyKey>, size: usize) -> Result<Vec<Mutation>> {
        // One entity of each start so far.
        let mut passed = BTreeSet::new();
        // While `start` is one entity that may be in a cycle, these are it and all above it.
        let mut around_cycle = None::<BTreeSet<AnyKey>>;
        loop {
            let most = if around_cycle.is_some() { limits::TRANSACTION_ENTITIES } else { size };
            let mut found = match self.plan(&start, most).await? {
                Plan::Fits { deletes, clears } => {
                    return Ok(self.mutations([start, deletes].concat(), clears));
                }
                Plan::TooManyClears(clears) => return Ok(self.mutations(Vec::new(), clears)),
                Plan::TooManyDeletes(mut found) => found.split_off(start.len()),
            };
            if let Some(above) = around_cycle.take() {
                // What is both below an entity and above it is in its cycle.
                found.retain(|key| !above.contains(key));
                if found.is_empty() {
                    return Err(too_large_a_cycle(&start[0]));
                }
            } else if let Some(again) = found.iter().find(|key| passed.contains(*key)).cloned() {
                // This may be going round a cycle. Nothing leads back here but what is above.
                let above = with_all_above(self.tx, &again, self.catalogue).await?;
                found.retain(|key| !above.contains(key));
                if found.is_empty() {
                    start = vec![again];
                    around_cycle = Some(above);
                    continue;
                }
            }
            start = found.split_off(found.len().saturating_sub(size / 2));
            passed.insert(start[0].clone());
        }
    }
}

/// Whether what a search finds, or what cascades from that, can refuse a delete.
fn may_refuse(search: &Referrers<'_>, catalogue: &Catalogue) -> bool {
    match search.reference.on_delete() {
        OnDelete::Restrict => true,
        OnDelete::Cascade => catalogue.can_restrict(search.kind),
        OnDelete::SetNone => false,
    }
}

fn too_large_a_cycle(member: &AnyKey) -> Error {
    let most = limits::TRANSACTION_ENTITIES;
    let message = format!(
        "it cascades to a cycle of references among more than {most} entities, which no transaction \
         can delete; change one of them to break the cycle"
    );
    Error::invalid(message).with_other_key(member)
}
