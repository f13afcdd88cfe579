//! What opening a store with a model does to the catalogue, in three steps that any number of
//! processes may take at once.
//!
//! 1. [`Catalogue::propose`] declares the model, so that every writer is held to it, and adds its
//!    indexes and constraints as *provisional*. The caller then checks and indexes the entities.
//! 2. [`Catalogue::confirm`] sees that all of that is still in place, and makes it final.
//! 3. If the caller fails instead, [`Catalogue::withdraw`] goes back to what was last confirmed.
//!
//! So a program that has opened the store has all that it asked for, and no other program's failure
//! takes any of it away.
//!
//! A kind's declarations are those of its latest model, with the properties of earlier ones that it
//! lacks. A program with an *earlier* model that opens the store again changes none of them: its
//! restart is as if it had kept running. A new build with such a model is a new version.

use std::collections::BTreeSet;

use super::contents::Catalogue;
use super::declarations::Declarations;
use super::declared::{Declared, add_as_optional};
use super::format::Feature;
use super::index::{Index, IndexClass, IndexRef, IndexState};
use super::kind::Kind;
use super::reference::Reference;
use super::schema::Schema;
use super::unchecked::Unchecked;
use super::unique::Unique;
use crate::values::{Column, Direction, Error, Result, searched_property};

/// How many builds of its programs a store remembers.
const REMEMBERED_BUILDS: usize = 128;

/// A model, and what the program has found out about its kind's entities.
pub(crate) struct Proposal {
    pub(crate) schema: &'static Schema,
    /// Whether the model is to be the kind's latest. If not, it is an earlier one.
    pub(crate) is_latest: bool,
    /// Whether it is the latest although the store knows it as an earlier one: a roll-back.
    pub(crate) is_rollback: bool,
    /// The declarations under which the entities were read, if the store had the kind.
    pub(crate) surveyed: Option<Declared>,
    /// Whether some entities have to be rewritten.
    pub(crate) has_misfits: bool,
    /// Whether a rewrite makes what the kind's other models write unfit, in a way that no
    /// declaration shows.
    pub(crate) replaces_models: bool,
}

/// The indexes and rules that a program needs.
#[derive(Default)]
pub(crate) struct Wanted {
    pub(crate) indexes: BTreeSet<IndexRef>,
    pub(crate) uniques: BTreeSet<u32>,
    pub(crate) aggregates: BTreeSet<u32>,
    pub(crate) references: BTreeSet<u32>,
}

impl Wanted {
    /// Whether this is one of its references, and no program that has opened has had it.
    pub(crate) fn is_new(&self, reference: &Reference) -> bool {
        reference.state == IndexState::Building && self.references.contains(&reference.id)
    }

    pub(crate) fn len(&self) -> usize {
        self.indexes.len() + self.uniques.len() + self.aggregates.len() + self.references.len()
    }
}

impl Catalogue {
    /// Step 1. What it adds starts in `state`. If the model ends the kind's expiry, that stops at
    /// `now`.
    pub(crate) fn propose(
        &mut self,
        proposal: &Proposal,
        state: IndexState,
        now: i64,
        wanted: &mut Wanted,
    ) -> Result<()> {
        let schema = proposal.schema;
        let kind = self.add_kind(schema.kind);
        proposal.check_role(kind)?;
        kind.pruning = None;
        kind.removing.retain(|name| schema.declaration(name).is_none());

        let before = kind.declared();
        if proposal.is_latest {
            self.declare_latest(proposal, state, now);
        } else {
            add_as_optional(&mut kind.properties, schema);
        }
        let kind = self.add_kind(schema.kind);
        if kind.declared() != before {
            kind.confirmed.get_or_insert(before);
        }
        // Entities that are rewritten keep their new properties, even if the open fails.
        if proposal.has_misfits
            && let Some(confirmed) = &mut kind.confirmed
        {
            add_as_optional(&mut confirmed.properties, schema);
        }

        for (class, columns) in indexes_for(proposal, kind) {
            let index = self.add_index(schema.kind, Some(schema), class, &columns, state);
            wanted.indexes.insert(index);
        }
        self.propose_rules(proposal, state, wanted);
        Ok(())
    }

    /// Adds a model's unique constraints, references and aggregates, and notes their ids in
    /// `wanted`.
    fn propose_rules(&mut self, proposal: &Proposal, state: IndexState, wanted: &mut Wanted) {
        let schema = proposal.schema;
        for (within_parent, names) in &schema.uniques {
            let id = self.add_unique(schema, *within_parent, names, state);
            wanted.uniques.insert(id);
        }
        // The latest model alone says what a delete does.
        if proposal.is_latest {
            for declared in &schema.references {
                let id = self.add_reference(schema, declared);
                wanted.references.insert(id);
            }
        }
        let declarations = Declarations { schema: Some(schema), kind: None };
        let with_reading = |name: &&str| ((*name).to_owned(), declarations.reading(name));
        for (by, sum) in &schema.aggregates {
            let by = by.iter().map(with_reading).collect();
            let sum = sum.as_ref().map(with_reading);
            let id = self.add_aggregate(schema.kind, by, sum, state, None);
            wanted.aggregates.insert(id);
        }
    }

    fn declare_latest(&mut self, proposal: &Proposal, state: IndexState, now: i64) {
        let schema = proposal.schema;
        let kind = self.add_kind(schema.kind);
        let before = kind.clone();
        let unchecked = Unchecked::of(schema, kind);
        // A kind that is new has no entities.
        let has_entities = state == IndexState::Building;
        let is_surveyed = proposal.surveyed == Some(kind.declared());
        let needs_survey = !unchecked.is_empty() && !is_surveyed;
        let needs_check = has_entities && (unchecked.is_narrowing(kind) || needs_survey);
        let narrows_a_domain = unchecked.narrows_a_domain(kind);

        kind.declare(schema);
        if needs_check || proposal.has_misfits {
            kind.unchecked.extend(unchecked.properties.iter().map(|(name, _)| name.clone()));
            kind.former_parent_rule = unchecked.former_parent_rule;
        }
        if proposal.has_misfits {
            // Whatever is wrong with them, the next open must read them all if this one is cut
            // short.
            kind.unchecked.extend(schema.properties.iter().map(|(name, _)| name.clone()));
        }
        if proposal.replaces_models {
            let others = kind.models.iter().filter(|model| **model != schema.fingerprint());
            kind.replaced_models.extend(others);
        }
        let ends_expiry = kind.expires.is_some() && kind.expiry_with(schema) != kind.expires;
        kind.expiry_stopped_at = ends_expiry.then(|| before.expiry_stopped_at.unwrap_or(now));

        let binds_writers = needs_check || proposal.has_misfits || proposal.replaces_models;
        let changes_expiry = kind.expiry_stopped_at != before.expiry_stopped_at;
        // If the kind is unchanged, an open that was cut short has narrowed it already, and the
        // progress of that open still counts.
        if (binds_writers && *kind != before) || changes_expiry {
            self.narrow(schema.kind);
        }
        if ends_expiry {
            self.propose_feature(Feature::EndedExpiry);
        }
        if narrows_a_domain {
            self.propose_feature(Feature::Domains);
        }
        if proposal.replaces_models {
            self.propose_feature(Feature::ReplacedModels);
        }
    }

    /// Step 2, for a model's declarations. The caller has done what `proposed` left to do. It fails
    /// as stale if another program has undone some of that.
    pub(crate) fn confirm(&mut self, proposal: &Proposal, proposed: &Kind) -> Result<()> {
        let schema = proposal.schema;
        let kind = self.kinds.get_mut(schema.kind).ok_or_else(Error::stale)?;
        proposal.check_role(kind)?;
        if !proposal.is_latest {
            return confirm_earlier(schema, kind);
        }

        // If it has been narrowed again, writers may not have been held to the model all along.
        let has_held = kind.narrowed == proposed.narrowed;
        if has_held {
            Unchecked::of(schema, proposed).mark_checked(kind);
        }
        let is_expiry_undone = kind.expiry_stopped_at != proposed.expiry_stopped_at
            || (proposed.expiry_stopped_at.is_some() && !has_held);
        let has_other_expiry =
            kind.expires != proposed.expires && kind.expires != kind.expiry_with(schema);
        let is_replacement_undone =
            proposal.replaces_models && kind.replaced_models != proposed.replaced_models;
        let is_checked = Unchecked::of(schema, kind).is_empty();
        if !is_checked || is_expiry_undone || has_other_expiry || is_replacement_undone {
            return Err(Error::stale());
        }
        // Another model may have been declared since, which asks more of a property or lacks one.
        kind.declare(schema);
        kind.remember(schema.fingerprint());
        if let Some(confirmed) = &mut kind.confirmed {
            confirmed.declare(schema);
            if proposal.replaces_models {
                confirmed.replaced_models.clone_from(&kind.replaced_models);
            }
        }
        kind.forget_confirmed_if_current();

        // Only now, so that nothing is swept on the word of a program that fails to open.
        let expires = kind.expiry_with(schema);
        if expires != kind.expires {
            kind.expires = expires;
            kind.expiry_stopped_at = None;
            self.narrow(schema.kind);
        }
        for feature in proposal.features(proposed) {
            self.require(feature);
        }
        self.withdraw_features();
        Ok(())
    }

    /// Step 2, for indexes and rules. The caller has built the constraints, and also the
    /// indexes and aggregates unless they `may_be_building`.
    pub(crate) fn confirm_wanted(&mut self, wanted: &Wanted, may_be_building: bool) -> Result<()> {
        let mut missing = wanted.len();
        let is_usable = |state| {
            state == IndexState::Ready || (may_be_building && state == IndexState::Building)
        };
        for kind in self.kinds.values_mut() {
            for index in kind.indexes.iter_mut() {
                if is_usable(index.state) && wanted.indexes.contains(&index.reference) {
                    index.is_provisional = false;
                    missing -= 1;
                }
            }
            for aggregate in &mut kind.aggregates {
                if is_usable(aggregate.state) && wanted.aggregates.contains(&aggregate.id) {
                    aggregate.is_provisional = false;
                    missing -= 1;
                }
            }
            for reference in &kind.references {
                if wanted.references.contains(&reference.id) {
                    missing -= 1;
                }
            }
            for unique in &mut kind.uniques {
                if wanted.uniques.contains(&unique.id) {
                    unique.is_provisional = false;
                    unique.state = IndexState::Ready;
                    missing -= 1;
                }
            }
        }
        if missing == 0 { Ok(()) } else { Err(Error::stale()) }
    }

    /// Notes that a build of some program has opened the store.
    pub(crate) fn remember_build(&mut self, build: u64) {
        if !self.builds.contains(&build) {
            self.builds.push(build);
        }
        if self.builds.len() > REMEMBERED_BUILDS {
            self.builds.remove(0);
        }
    }

    /// Step 3: takes back what a failed open added to these kinds, unless another has confirmed it.
    /// It returns the unique constraints that it has removed.
    pub(crate) fn withdraw(&mut self, kinds: &BTreeSet<&str>, wanted: &Wanted) -> Vec<Unique> {
        for name in kinds {
            self.revert(name);
        }
        let is_own_index =
            |index: &Index| index.is_provisional && wanted.indexes.contains(&index.reference);
        let is_own_unique = |unique: &mut Unique| {
            let is_unconfirmed = unique.is_provisional || unique.state == IndexState::Building;
            is_unconfirmed && wanted.uniques.contains(&unique.id)
        };
        let mut removed = Vec::new();
        for kind in self.kinds.values_mut() {
            kind.begin_dropping(self.epoch, is_own_index);
            kind.begin_dropping_aggregates(|aggregate| {
                aggregate.is_provisional && wanted.aggregates.contains(&aggregate.id)
            });
            removed.extend(kind.uniques.extract_if(.., is_own_unique));
        }
        for name in Vec::from_iter(self.kinds.keys().cloned()) {
            self.change_references(&name, |references| {
                references.retain(|reference| {
                    reference.state == IndexState::Ready
                        || !wanted.references.contains(&reference.id)
                });
            });
        }
        removed
    }

    /// Takes back a kind's unconfirmed declarations, whoever proposed them. A program that is still
    /// opening finds that out in step 2, and proposes its own again.
    fn revert(&mut self, name: &str) {
        let Some(kind) = self.kinds.get_mut(name) else { return };
        let was_stopped = kind.expiry_stopped_at.take().is_some();
        match kind.confirmed.take() {
            Some(confirmed) => kind.revert(confirmed),
            None if was_stopped => {}
            None => return,
        }
        self.narrow(name);
        self.withdraw_features();
    }
}

impl Proposal {
    /// The features that the model needs of programs which follow what was last confirmed.
    fn features(&self, proposed: &Kind) -> impl Iterator<Item = Feature> {
        let mut before = proposed.clone();
        if let Some(confirmed) = &proposed.confirmed {
            before.set_declared(confirmed.clone());
        }
        let narrows = Unchecked::of(self.schema, &before).narrows_a_domain(&before);
        let replaces = self.replaces_models || proposed.replaced_models != before.replaced_models;
        let needs = [
            (narrows, Feature::Domains),
            (replaces, Feature::ReplacedModels),
            (proposed.expiry_stopped_at.is_some(), Feature::EndedExpiry),
        ];
        needs.into_iter().filter_map(|(is_needed, feature)| is_needed.then_some(feature))
    }

    /// Fails as stale if other programs have made the model an earlier one since the survey, or the
    /// latest.
    fn check_role(&self, kind: &Kind) -> Result<()> {
        let is_earlier = kind.has_later_model_than(self.schema);
        if self.is_rollback || is_earlier != self.is_latest { Ok(()) } else { Err(Error::stale()) }
    }
}

/// Step 2 for an earlier model, which needs only that its properties are still declared.
fn confirm_earlier(schema: &Schema, kind: &mut Kind) -> Result<()> {
    if schema.properties.iter().any(|(name, _)| !kind.properties.contains_key(name)) {
        return Err(Error::stale());
    }
    if let Some(confirmed) = &mut kind.confirmed {
        add_as_optional(&mut confirmed.properties, schema);
    }
    kind.forget_confirmed_if_current();
    Ok(())
}

/// A built-in index for each of a model's indexed properties and, where the latest model reads a
/// property differently, a new index in place of each that has the property.
fn indexes_for(proposal: &Proposal, kind: &Kind) -> Vec<(IndexClass, Vec<Column>)> {
    let mut indexes = Vec::new();
    for (name, _) in proposal.schema.names() {
        let column = Column::new(name.to_owned(), Direction::Ascending);
        indexes.push((IndexClass::BuiltIn, vec![column]));
    }
    let declarations = Declarations { schema: Some(proposal.schema), kind: Some(kind) };
    for index in kind.indexes.iter() {
        if !proposal.is_latest || index.state == IndexState::Dropping {
            continue;
        }
        let is_outdated = index.columns.iter().any(|(column, reading)| {
            let property = searched_property(&column.name).unwrap_or(&column.name);
            proposal.schema.declaration(property).is_some()
                && *reading != declarations.reading(&column.name)
        });
        if is_outdated {
            let columns = index.columns.iter().map(|(column, _)| column.clone()).collect();
            indexes.push((index.reference.class, columns));
        }
    }
    indexes.retain(|(_, columns)| declarations.allow(columns));
    indexes
}
