//! What `open` does: making the store suit a program's models and indexes.
//!
//! It surveys the entities, proposes the models, does the passes that follow from them, and then
//! confirms. [The catalogue's side](crate::catalogue::Proposal) says why other processes can be
//! doing the same meanwhile. If one of them undoes something that this one needs, it starts again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::aggregates::{build_aggregate, remove_leftovers};
use super::build::{build_kind, shut_out_earlier_deletes};
use super::constraints::Constraint;
use super::migrate::names_of;
use super::misfits::{Fit, rewrite_misfits};
use super::rehearse::rehearse_kind;
use super::remove::finish_dropping;
use super::survey::{Adoption, survey};
use super::sweep::sweep_stopped;
use super::unique::remove_markers;
use crate::catalogue::{Catalogue, Declarations, Index, IndexState, Kind, Schema, Wanted};
use crate::database::{Database, Rewrite, Work};
use crate::values::{Error, ErrorKind, IndexDefinition, Result};

/// How often an open starts again before it gives up.
const TRIES: u32 = 12;

/// What an open has done over all its tries. If it fails, it takes that back or reports it.
#[derive(Default)]
struct WorkDone {
    /// The kinds that have had unconfirmed declarations.
    kinds: BTreeSet<&'static str>,
    wanted: Wanted,
    may_have_rewritten: bool,
}

/// A program that is opening the store.
pub(super) struct Opening<'a> {
    pub(super) db: &'a Database,
    /// The composite indexes that it needs.
    pub(super) indexes: &'a [IndexDefinition],
    /// Its rewrites that have names, and those that have none.
    pub(super) migrations: &'a [Rewrite],
    pub(super) rewrites: &'a [Rewrite],
    /// Identifies the program, if others may have the store open too. A build that has opened the
    /// store before is restarting, and leaves a later version's declarations alone.
    pub(super) build: Option<u64>,
}

impl Opening<'_> {
    pub(super) async fn adopt(&self) -> Result<()> {
        let mut done = WorkDone::default();
        let Err(error) = self.adopt_with_retries(&mut done).await else {
            return Ok(());
        };
        // After a transient error, the next open goes on from here.
        if !error.is_transient() {
            self.withdraw(&done).await?;
        }
        if done.may_have_rewritten {
            return Err(error.within("after some entities may have been rewritten"));
        }
        Err(error)
    }

    async fn adopt_with_retries(&self, done: &mut WorkDone) -> Result<()> {
        let store = &*self.db.store;
        let mut catalogue = store.backend.catalogue()?;
        for tries in 1..=TRIES {
            let started = Instant::now();
            let Err(error) = self.try_to_adopt(&catalogue, done).await else {
                return Ok(());
            };
            if error.is_transient() && !error.is_stale() {
                return Err(error);
            }
            let latest = store.latest_catalogue().await?;
            let models = |catalogue: &Catalogue, kind: &str| {
                catalogue.kinds.get(kind).map(|kind| kind.models.clone())
            };
            let has_other_models =
                store.schemas.keys().any(|kind| models(&latest, kind) != models(&catalogue, kind));
            if !(error.is_stale() || has_other_models) {
                return Err(error);
            }
            // Two versions that keep undoing each other's proposals must get out of step.
            let longest = started.elapsed().max(Duration::from_millis(1)) * (tries - 1);
            let pause = longest.mul_f64(store.random.lock().f64());
            sleep(pause).await;
            catalogue = store.latest_catalogue().await?;
        }
        let message =
            "other programs keep opening the store with other models; open it again once they have";
        Err(Error::new(ErrorKind::Conflict, message))
    }

    async fn try_to_adopt(&self, before: &Arc<Catalogue>, done: &mut WorkDone) -> Result<()> {
        let store = &*self.db.store;
        let before = &*self.migrate(before.clone()).await?;
        let mut adoptions = Vec::new();
        for schema in self.schemas() {
            adoptions.push(self.survey(schema, before).await?);
        }

        let now = store.now();
        let propose = |catalogue: &mut Catalogue| {
            let initial_state = catalogue.state_of_new();
            let wanted = self.propose(catalogue, &adoptions, now)?;
            for Schema { kind, .. } in self.schemas() {
                // A new kind has no entities to migrate.
                if initial_state(kind) == IndexState::Ready {
                    catalogue.begin_migrations(kind, &names_of(kind, self.migrations), Some(now));
                }
            }
            self.check_migrated(catalogue)?;
            Ok(wanted)
        };
        if adoptions.iter().any(|adoption| adoption.proposal.has_misfits) {
            let mut preview = before.clone();
            propose(&mut preview)?;
            self.rehearse(before, &preview, &adoptions).await?;
        }
        let (proposed, wanted) = store.change_catalogue(propose).await?;
        done.note(&adoptions, &proposed, &wanted);

        for (name, kind) in &proposed.kinds {
            let adoption = adoption_of(name, &adoptions);
            done.may_have_rewritten |=
                adoption.is_some_and(|adoption| adoption.proposal.has_misfits);
            self.run_passes(name, kind, adoption, &wanted, &proposed).await?;
        }
        // Only now does every delete obey the new references.
        self.impose_references(&adoptions, &proposed, &wanted).await?;

        if !adoptions.is_empty() || !self.indexes.is_empty() {
            store.latest_catalogue().await?;
        }
        let confirm =
            |catalogue: &mut Catalogue| self.confirm(catalogue, &adoptions, &proposed, &wanted);
        let (confirmed, targets) = store.change_catalogue(confirm).await?;
        shut_out_earlier_deletes(store, targets).await?;

        _ = store.opened_at.set(confirmed.generation);
        if let Some(earlier) = adoptions.iter().find(|adoption| !adoption.proposal.is_latest) {
            let kind = earlier.proposal.schema.kind;
            tracing::warn!(
                kind,
                "the store has a later model, whose declarations hold this program's writes"
            );
        } else {
            _ = store.declared_at.set(confirmed.generation);
        }
        Ok(())
    }

    /// Checks the stored entities against each reference that the models add.
    async fn impose_references(
        &self,
        adoptions: &[Adoption],
        proposed: &Catalogue,
        wanted: &Wanted,
    ) -> Result<()> {
        for Adoption { proposal, .. } in adoptions {
            let name = proposal.schema.kind;
            let kind = proposed.user_kind(name)?;
            let expires = kind.expiry_with(proposal.schema);
            for reference in &kind.references {
                if wanted.is_new(reference) {
                    let constraint = Constraint::reference(reference, expires.as_deref());
                    constraint.impose(self.db, name, kind).await?;
                }
            }
        }
        Ok(())
    }

    /// Makes the proposals final. It returns the kinds whose incoming references have changed.
    fn confirm(
        &self,
        catalogue: &mut Catalogue,
        adoptions: &[Adoption],
        proposed: &Catalogue,
        wanted: &Wanted,
    ) -> Result<BTreeSet<String>> {
        self.check_migrated(catalogue)?;
        for Adoption { proposal, .. } in adoptions {
            let kind = proposed.kinds.get(proposal.schema.kind).ok_or_else(Error::stale)?;
            catalogue.confirm(proposal, kind)?;
        }
        if let Some(build) = self.build
            && !adoptions.is_empty()
        {
            catalogue.remember_build(build);
        }
        catalogue.confirm_wanted(wanted, self.db.store.settings.defer_builds)?;
        let mut targets = BTreeSet::new();
        for Adoption { proposal, .. } in adoptions {
            if proposal.is_latest {
                targets.extend(catalogue.confirm_references(proposal));
            }
        }
        catalogue.check_targets_stay(&latest_models(adoptions))?;
        Ok(targets)
    }

    /// The program's models, by kind.
    pub(super) fn schemas(&self) -> Vec<&'static Schema> {
        let mut schemas: Vec<_> = self.db.store.schemas.values().copied().collect();
        schemas.sort_unstable_by_key(|schema| schema.kind);
        schemas
    }

    pub(super) async fn survey(
        &self,
        schema: &'static Schema,
        catalogue: &Catalogue,
    ) -> Result<Adoption> {
        let may_be_restart = self.build.is_some_and(|build| catalogue.builds.contains(&build));
        survey(self.db, self.rewrites, schema, catalogue, may_be_restart).await
    }

    /// Proposes the models and the composite indexes, and says what they need.
    pub(super) fn propose(
        &self,
        catalogue: &mut Catalogue,
        adoptions: &[Adoption],
        now: i64,
    ) -> Result<Wanted> {
        let initial_state = catalogue.state_of_new();
        let all_indexes = catalogue.kinds.values().flat_map(|kind| kind.indexes.iter());
        let in_use: BTreeSet<_> = all_indexes
            .filter(|index| index.state != IndexState::Dropping)
            .map(|index| index.reference)
            .collect();

        let mut wanted = Wanted::default();
        for Adoption { proposal, fit } in adoptions {
            // The survey stops at the first misfit, and the rehearsal then reads the rest.
            if fit.as_ref().is_some_and(Fit::has_met_ndb_forms) {
                catalogue.allow_datastore_forms(proposal.schema.kind);
            }
            catalogue.propose(proposal, initial_state(proposal.schema.kind), now, &mut wanted)?;
        }
        catalogue.check_targets_stay(&latest_models(adoptions))?;
        for index in self.indexes.iter().filter(|index| !index.is_redundant()) {
            let schema = self.db.store.schemas.get(&*index.kind).copied();
            let added = catalogue.add_composite(index, schema, initial_state(&index.kind))?;
            wanted.indexes.insert(added);
        }
        for index in catalogue.kinds.values_mut().flat_map(|kind| kind.indexes.iter_mut()) {
            index.is_provisional |=
                wanted.indexes.contains(&index.reference) && !in_use.contains(&index.reference);
        }
        Ok(wanted)
    }

    /// An open that has rewritten an entity must not fail, so it tries everything first.
    pub(super) async fn rehearse(
        &self,
        before: &Catalogue,
        preview: &Catalogue,
        adoptions: &[Adoption],
    ) -> Result<()> {
        for (name, kind) in &preview.kinds {
            let Some(earlier) = before.kinds.get(name) else { continue };
            let adoption = adoption_of(name, adoptions);
            let schema = adoption.map(|adoption| adoption.proposal.schema);
            let rewriting = adoption.filter(|adoption| adoption.proposal.has_misfits);
            let fit = rewriting.and_then(|adoption| adoption.fit.as_ref());
            let has_unbuilt = schema.is_some() && kind.last_change() > kind.narrowed;
            if fit.is_some() || kind != earlier || has_unbuilt {
                rehearse_kind(self.db, kind, schema, fit).await?;
            }
        }
        Ok(())
    }

    /// Does the passes over one kind that the program needs, as the kind stood after the proposal.
    async fn run_passes(
        &self,
        name: &str,
        kind: &Kind,
        adoption: Option<&Adoption>,
        wanted: &Wanted,
        proposed: &Catalogue,
    ) -> Result<()> {
        let store = &*self.db.store;
        let proposed_at = proposed.generation;
        let latest = adoption.filter(|adoption| adoption.proposal.is_latest);
        let recheck = latest.and_then(|adoption| adoption.recheck(store, kind, self.rewrites));
        let ends_expiry = latest.is_some() && kind.expiry_stopped_at.is_some();
        let mut uniques = Vec::from_iter(&kind.uniques);
        uniques.retain(|unique| {
            unique.state == IndexState::Building && wanted.uniques.contains(&unique.id)
        });
        let mut aggregates = Vec::new();
        if !store.settings.defer_builds {
            aggregates.extend(kind.building_aggregates());
            aggregates.retain(|aggregate| wanted.aggregates.contains(&aggregate.id));
        }
        // An unfinished index of what the model leaves unindexed could refuse this program's
        // writes. Building it finds out whether it can hold the entities, and drops it if not.
        let schema = adoption.map(|adoption| adoption.proposal.schema);
        let own = Declarations { schema, kind: None };
        let concerns_program = |index: &Index| {
            wanted.indexes.contains(&index.reference)
                || !own.allow(&index.definition(name).properties)
        };
        let builds_indexes = !store.settings.defer_builds && kind.building().any(concerns_program);
        let incoming = proposed.references_to(name).into_iter().map(|(_, reference)| reference);
        let gains_reference = incoming.chain(&kind.references).any(|it| wanted.is_new(it));
        let builds_rules = gains_reference || !uniques.is_empty() || !aggregates.is_empty();

        if let Some(fit) = &recheck
            && latest.is_some_and(|adoption| adoption.proposal.has_misfits)
        {
            rewrite_misfits(self.db, fit, kind, proposed_at).await?;
        }
        if recheck.is_some() || ends_expiry || builds_indexes || builds_rules {
            let failures = build_kind(store, name, Work::Indexing).await?;
            // Another program's index that could not be built is that program's concern.
            for (index, error) in failures {
                if wanted.indexes.contains(&index) {
                    return Err(error);
                }
            }
        }
        // Until `build_kind` returned, a program with an earlier model could still write as it
        // liked.
        if ends_expiry {
            sweep_stopped(self.db, name, kind).await?;
        }
        if let Some(fit) = &recheck {
            rewrite_misfits(self.db, fit, kind, proposed_at).await?;
        }
        let expires = match latest {
            Some(latest) => kind.expiry_with(latest.proposal.schema),
            None => kind.expires.clone(),
        };
        for unique in uniques {
            Constraint::unique(unique, expires.as_deref()).impose(self.db, name, kind).await?;
        }
        for aggregate in aggregates {
            build_aggregate(self.db, name, kind, aggregate).await?;
        }
        Ok(())
    }

    /// Takes back whatever of a failed open could stand in another program's way. What a program
    /// that has opened relies on is confirmed, and stays.
    async fn withdraw(&self, done: &WorkDone) -> Result<()> {
        let store = &*self.db.store;
        let WorkDone { kinds, wanted, .. } = done;
        if kinds.is_empty() && wanted.len() == 0 {
            return Ok(());
        }
        let withdraw = |catalogue: &mut Catalogue| Ok(catalogue.withdraw(kinds, wanted));
        let (catalogue, removed) = store.change_catalogue(withdraw).await?;
        remove_markers(store, &removed).await?;
        if !wanted.aggregates.is_empty() {
            remove_leftovers(store).await?;
        }
        finish_dropping(store, &catalogue).await
    }
}

impl WorkDone {
    fn note(&mut self, adoptions: &[Adoption], proposed: &Catalogue, wanted: &Wanted) {
        for Adoption { proposal, .. } in adoptions {
            let name = proposal.schema.kind;
            if proposed.kinds.get(name).is_some_and(Kind::is_unconfirmed) {
                self.kinds.insert(name);
            }
        }
        self.wanted.indexes.extend(&wanted.indexes);
        self.wanted.uniques.extend(&wanted.uniques);
        self.wanted.aggregates.extend(&wanted.aggregates);
        self.wanted.references.extend(&wanted.references);
    }
}

fn latest_models(adoptions: &[Adoption]) -> Vec<&'static Schema> {
    let latest = adoptions.iter().filter(|adoption| adoption.proposal.is_latest);
    latest.map(|adoption| adoption.proposal.schema).collect()
}

fn adoption_of<'a>(kind: &str, adoptions: &'a [Adoption]) -> Option<&'a Adoption> {
    adoptions.iter().find(|adoption| adoption.proposal.schema.kind == kind)
}
