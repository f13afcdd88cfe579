//! Working out what a batch of mutations comes to, with its kinds' rules, and storing nothing.
//!
//! A transaction adds a draft to its own writes. Outside one, a draft is a dry run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::handle::Database;
use super::submit::Applied;
use crate::catalogue::{Catalogue, Kind};
use crate::values::{AnyKey, Error, Result, Stored};
use crate::write::{Edit, Effect, Mutation, Overlay, Rule};

pub(crate) struct Draft {
    /// What each mutation leaves, in their order.
    pub(crate) written: Vec<Applied>,
    /// What each key is to hold, with those that the rules write.
    pub(crate) writes: BTreeMap<AnyKey, Option<Stored>>,
}

/// An edit, and what its kind's rules add to it.
struct Step<'a> {
    edit: Edit,
    effects: Vec<Box<dyn Effect + 'a>>,
}

impl Database {
    /// It fails if any of the mutations is refused. One whose automatic id is taken gets another.
    pub(crate) async fn draft(
        &self,
        mutations: &mut [Mutation],
        catalogue: &Arc<Catalogue>,
    ) -> Result<Draft> {
        let mut overlay = Overlay::default();
        for mutation in mutations.iter() {
            if overlay.expiry.is_none() {
                overlay.expiry = self.store.expiry(catalogue, Some(&mutation.key.kind()));
            }
        }
        self.read_entities(mutations, &mut overlay).await?;
        let steps = steps_of(mutations, catalogue, &overlay)?;
        self.read_for_rules(&steps, &mut overlay).await?;

        let mut written = Vec::with_capacity(steps.len());
        for Step { edit, effects } in steps {
            overlay.set(&edit.key, edit.new.clone());
            for effect in effects {
                effect.apply(&mut overlay).map_err(|error| error.with_key(&edit.key))?;
            }
            written.push(Applied { key: edit.key, stored: edit.new });
        }
        Ok(Draft { written, writes: overlay.written })
    }

    /// What a new rule adds for entities that were stored before it, and why it refuses some.
    pub(crate) async fn draft_backfill(
        &self,
        rule: &dyn Rule,
        entities: Vec<(AnyKey, Stored)>,
        catalogue: &Arc<Catalogue>,
    ) -> Result<(Draft, Vec<Error>)> {
        let mut overlay =
            Overlay { expiry: self.store.expiry(catalogue, None), ..Overlay::default() };
        let mut steps = Vec::new();
        let mut refusals = Vec::new();
        for (key, stored) in entities {
            overlay.read.insert(key.clone(), Some(stored.clone()));
            let edit = Edit { key, old: None, new: Some(stored) };
            match rule.effect(&edit, overlay.expiry.as_ref()) {
                Ok(effect) => steps.push(Step { edit, effects: Vec::from_iter(effect) }),
                Err(refusal) => refusals.push(refusal.with_key(&edit.key)),
            }
        }
        self.read_for_rules(&steps, &mut overlay).await?;
        for effect in steps.iter().flat_map(|step| &step.effects) {
            refusals.extend(effect.apply(&mut overlay).err());
        }
        Ok((Draft { written: Vec::new(), writes: overlay.written }, refusals))
    }

    async fn read_entities(&self, mutations: &mut [Mutation], overlay: &mut Overlay) -> Result<()> {
        let mut unread: Vec<_> = mutations.iter().map(|mutation| mutation.key.clone()).collect();
        while !unread.is_empty() {
            self.read_into(overlay, std::mem::take(&mut unread)).await?;
            for mutation in mutations.iter_mut() {
                if mutation.has_fresh_key() && overlay.get(&mutation.key).is_some() {
                    self.store.draw_another_id(mutation);
                    unread.push(mutation.key.clone());
                }
            }
        }
        Ok(())
    }

    async fn read_for_rules(&self, steps: &[Step<'_>], overlay: &mut Overlay) -> Result<()> {
        loop {
            let mut unread = BTreeSet::new();
            for effect in steps.iter().flat_map(|step| &step.effects) {
                unread.extend(effect.keys_to_read(overlay));
            }
            unread.retain(|key| !overlay.read.contains_key(key));
            if unread.is_empty() {
                return Ok(());
            }
            self.read_into(overlay, Vec::from_iter(unread)).await?;
        }
    }

    async fn read_into(&self, overlay: &mut Overlay, keys: Vec<AnyKey>) -> Result<()> {
        let stored = self.get_stored(&keys).await?;
        overlay.read.extend(keys.into_iter().zip(stored));
        Ok(())
    }
}

/// Applies each mutation to what was read or, if its key came before, to what that one left.
fn steps_of<'a>(
    mutations: &[Mutation],
    catalogue: &'a Catalogue,
    overlay: &Overlay,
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
        for rule in kind.into_iter().flat_map(Kind::rules) {
            let effect = rule.effect(&edit, overlay.expiry.as_ref());
            effects.extend(effect.map_err(|error| error.with_key(key))?);
        }
        steps.push(Step { edit, effects });
    }
    Ok(steps)
}
