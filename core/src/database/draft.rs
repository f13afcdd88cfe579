//! Working out what a batch of mutations comes to, with its kinds' rules, and storing nothing.
//!
//! A transaction adds a draft to its own writes. Outside one, a draft is a dry run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::handle::Database;
use super::submit::Applied;
use crate::backend::{BATCH_BYTES, ENTITIES_PER_DEADLINE};
use crate::catalogue::{Catalogue, Kind};
use crate::values::{AnyKey, Error, Result, Stored, limits};
use crate::write::{Edit, Effect, Mutation, Overlay, Rule, Total};

pub(crate) struct Draft {
    /// What each mutation leaves, in their order.
    pub(crate) written: Vec<Applied>,
    /// What each key is to hold, with those that the rules write.
    pub(crate) writes: BTreeMap<AnyKey, Option<Stored>>,
    /// What the rules add to totals.
    pub(crate) added: BTreeMap<AnyKey, Total>,
    /// The size of the replaced entities that subscriptions keep.
    pub(crate) recorded_bytes: usize,
}

/// An edit, and what its kind's rules add to it.
struct Step<'a> {
    edit: Edit,
    effects: Vec<Box<dyn Effect + 'a>>,
}

/// Why a draft is made.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Transaction,
    DryRun,
}

impl Database {
    /// Works out a transaction's mutations, or fails if any is refused. One whose automatic id is
    /// taken gets another.
    pub(crate) async fn draft(
        &self,
        mutations: &mut [Mutation],
        catalogue: &Arc<Catalogue>,
    ) -> Result<Draft> {
        self.draft_in_parts(mutations, catalogue, Purpose::Transaction).await
    }

    /// Fails if any of the mutations would be refused.
    pub(super) async fn dry_run(
        &self,
        mutations: &mut [Mutation],
        catalogue: &Arc<Catalogue>,
    ) -> Result<()> {
        self.draft_in_parts(mutations, catalogue, Purpose::DryRun).await?;
        Ok(())
    }

    /// Each part is as many mutations as need about [`BATCH_BYTES`] of stored entities, which are
    /// let go before the next part.
    async fn draft_in_parts(
        &self,
        mut mutations: &mut [Mutation],
        catalogue: &Arc<Catalogue>,
        purpose: Purpose,
    ) -> Result<Draft> {
        let mut overlay = Overlay::new(catalogue, self.store.now());
        for mutation in mutations.iter() {
            if overlay.expiry.is_none() {
                overlay.expiry = self.store.expiry(catalogue, Some(&mutation.key.kind()));
            }
        }
        let mut written = Vec::new();
        let mut recorded_bytes = 0;
        while !mutations.is_empty() {
            let length = self.read_first_entities(mutations, &mut overlay, purpose).await?;
            let mut steps = steps_of(&mutations[..length], catalogue, &overlay, purpose)?;
            while !self.read_for_rules(&steps, &mut overlay).await? {
                steps.truncate(steps.len().div_ceil(2));
            }
            let (part, rest) = mutations.split_at_mut(steps.len());
            mutations = rest;
            for Step { edit, effects } in steps {
                overlay.set(&edit.key, edit.new.clone());
                for effect in effects {
                    effect.apply(&mut overlay).map_err(|error| error.with_key(&edit.key))?;
                }
                if purpose == Purpose::Transaction {
                    recorded_bytes += recorded_bytes_of(&edit, catalogue);
                    check_recorded_bytes(recorded_bytes)?;
                    written.push(Applied { key: edit.key, stored: edit.new });
                }
            }
            if purpose == Purpose::DryRun {
                keep_only_what_was_sent(part, &mut overlay);
                overlay.added.clear();
            }
            overlay.read.clear();
        }
        Ok(Draft { written, writes: overlay.written, added: overlay.added, recorded_bytes })
    }

    /// What a new rule adds for entities that were stored before it, and why it refuses some.
    pub(crate) async fn draft_backfill(
        &self,
        rule: &dyn Rule,
        entities: Vec<(AnyKey, Stored)>,
        catalogue: &Arc<Catalogue>,
    ) -> Result<(Draft, Vec<Error>)> {
        let mut overlay = Overlay::new(catalogue, self.store.now());
        overlay.expiry = self.store.expiry(catalogue, None);
        let mut steps = Vec::new();
        let mut refusals = Vec::new();
        for (key, stored) in entities {
            overlay.read.insert(key.clone(), Some(stored.clone()));
            let edit = Edit { key, old: None, new: Some(stored) };
            match rule.backfill(&edit, overlay.expiry.as_ref()) {
                Ok(effect) => steps.push(Step { edit, effects: Vec::from_iter(effect) }),
                Err(refusal) => refusals.push(refusal.with_key(&edit.key)),
            }
        }
        while !self.read_for_rules(&steps, &mut overlay).await? {}
        for effect in steps.iter().flat_map(|step| &step.effects) {
            refusals.extend(effect.apply(&mut overlay).err());
        }
        let Overlay { written: writes, added, .. } = overlay;
        Ok((Draft { written: Vec::new(), writes, added, recorded_bytes: 0 }, refusals))
    }

    /// Reads the entities of the first mutations, and returns how many mutations it has covered.
    async fn read_first_entities(
        &self,
        mutations: &mut [Mutation],
        overlay: &mut Overlay,
        purpose: Purpose,
    ) -> Result<usize> {
        let most = mutations.len().min(ENTITIES_PER_DEADLINE);
        // An automatic id that is taken refuses nothing, so a dry run need not look.
        let is_needed = |at: &usize| purpose != Purpose::DryRun || !mutations[*at].has_fresh_key();
        let positions: Vec<_> = (0..most).filter(is_needed).collect();
        let keys = positions.iter().map(|at| mutations[*at].key.clone()).collect();
        let read = self.read_first_into(overlay, keys).await?;
        let length = positions.get(read).copied().unwrap_or(most);

        for mutation in &mut mutations[..length] {
            while mutation.has_fresh_key() && overlay.get(&mutation.key).is_some() {
                self.store.draw_another_id(mutation);
                self.read_first_into(overlay, vec![mutation.key.clone()]).await?;
            }
        }
        Ok(length)
    }

    /// Reads what the steps' rules need. It returns false if a batch filled up first.
    async fn read_for_rules(&self, steps: &[Step<'_>], overlay: &mut Overlay) -> Result<bool> {
        loop {
            let mut unread = BTreeSet::new();
            for effect in steps.iter().flat_map(|step| &step.effects) {
                unread.extend(effect.keys_to_read(overlay));
            }
            unread.retain(|key| !overlay.read.contains_key(key));
            let wanted = unread.len().min(ENTITIES_PER_DEADLINE);
            if wanted == 0 {
                return Ok(true);
            }
            if self.read_first_into(overlay, Vec::from_iter(unread)).await? < wanted {
                return Ok(false);
            }
        }
    }

    /// Reads a batch from the start of the keys, and says how many that was.
    async fn read_first_into(&self, overlay: &mut Overlay, keys: Vec<AnyKey>) -> Result<usize> {
        let stored = self.get_first_stored(&keys, BATCH_BYTES).await?;
        let count = stored.len();
        overlay.read.extend(keys.into_iter().zip(stored));
        Ok(count)
    }
}

fn recorded_bytes_of(edit: &Edit, catalogue: &Catalogue) -> usize {
    let Some(old) = &edit.old else { return 0 };
    let kind = catalogue.kind_of(&edit.key);
    let is_subscribed = kind.is_some_and(|kind| kind.subscribers().next().is_some());
    if is_subscribed { old.as_bytes().len() } else { 0 }
}

pub(super) fn check_recorded_bytes(bytes: usize) -> Result<()> {
    if bytes <= limits::RECORDED_BYTES {
        return Ok(());
    }
    Err(Error::large_cascade(format!(
        "a transaction replaces or deletes at most {} bytes of kinds that have a subscription; split it",
        limits::RECORDED_BYTES
    )))
}

/// Lets go of the stored entities, and the merged copies of them, that these mutations have left in
/// the overlay. What a put was sent stands in for its outcome: it has the same version and the same
/// properties of its model, and the caller holds it anyway.
fn keep_only_what_was_sent(mutations: &[Mutation], overlay: &mut Overlay) {
    for mutation in mutations {
        let Some(Some(outcome)) = overlay.written.get_mut(&mutation.key) else { continue };
        let was_spared = overlay.read.get(&mutation.key).and_then(Option::as_ref) == Some(outcome);
        if was_spared {
            overlay.written.remove(&mutation.key);
        } else if let Some(sent) = mutation.sent() {
            *outcome = sent.clone();
        }
    }
}

/// Applies each mutation to what was read or, if its key came before, to what that one left.
fn steps_of<'a>(
    mutations: &[Mutation],
    catalogue: &'a Catalogue,
    overlay: &Overlay,
    purpose: Purpose,
) -> Result<Vec<Step<'a>>> {
    let mut steps: Vec<Step<'_>> = Vec::with_capacity(mutations.len());
    let mut last_steps = HashMap::<_, usize>::default();
    for mutation in mutations {
        let key = &mutation.key;
        let old = match last_steps.insert(key, steps.len()) {
            Some(last) => steps[last].edit.new.clone(),
            None => overlay.get(key).cloned(),
        };
        let kind = catalogue.kind_of(key);
        let new = mutation.new_entity(old.as_ref(), kind)?;
        let edit = Edit { key: key.clone(), old, new };
        let mut effects = Vec::new();
        let rules = kind.into_iter().flat_map(Kind::rules);
        for rule in rules.filter(|rule| purpose == Purpose::Transaction || rule.can_refuse()) {
            let effect = rule.effect(&edit, overlay.expiry.as_ref());
            effects.extend(effect.map_err(|error| error.with_key(key))?);
        }
        steps.push(Step { edit, effects });
    }
    Ok(steps)
}
