//! What `open` does: making the store suit a program's models and indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use crate::backend::{Catalogue, Doubts, IndexState};
use crate::error::{ErrorKind, Result};
use crate::manifest::IndexDefinition;
use crate::model::Schema;
use crate::store::{Datastore, Work};

impl Datastore {
    pub(in crate::store) async fn adopt_manifest(&self, indexes: &[IndexDefinition]) -> Result<()> {
        let (store, before) = (&*self.store, self.store.backend.catalogue()?);
        let mut schemas: Vec<_> = store.schemas.values().copied().collect();
        schemas.sort_unstable_by_key(|schema| schema.kind);
        let mut with_misfits = BTreeMap::new();
        for schema in &schemas {
            with_misfits
                .extend(self.survey(schema, &before).await?.map(|doubts| (schema.kind, doubts)));
        }
        let declare = |catalogue: &mut Catalogue| {
            let state = catalogue.state_of_new();
            schemas.iter().for_each(|it| {
                catalogue.declare(it, state(it.kind), with_misfits.contains_key(it.kind))
            });
            catalogue.add_composites(&state, indexes)
        };
        let kinds = store.schemas.keys().copied().chain(indexes.iter().map(|index| &*index.kind));
        let (kinds, rewrites): (BTreeSet<_>, _) = (kinds.collect(), !with_misfits.is_empty());
        if rewrites {
            let mut preview = (*before).clone();
            declare(&mut preview)?;
            for name in kinds.iter().filter(|name| before.kinds.contains_key(**name)) {
                self.rehearse_kind(name, &preview, with_misfits.get(name)).await?;
            }
        }

        let declared = store.change_catalogue(declare).await?;
        store.declared_at.store(declared.last_id, Ordering::Relaxed);
        for name in &kinds {
            let Err(error) =
                self.settle(name, &before, &declared, with_misfits.contains_key(name)).await
            else {
                continue;
            };
            // After trouble that may pass, the next open goes on from here.
            if !matches!(
                error.kind(),
                ErrorKind::Unavailable | ErrorKind::OutcomeUnknown | ErrorKind::Conflict
            ) {
                self.withdraw(&kinds, &before, &declared, rewrites).await?;
            }
            return Err(if rewrites {
                error.within("after some entities may have been rewritten")
            } else {
                error
            });
        }
        Ok(())
    }

    /// Reads a kind's entities, if its model asks more of them than the catalogue vouches for, and
    /// gives its doubts if some have to be rewritten.
    async fn survey(
        &self,
        schema: &'static Schema,
        catalogue: &Catalogue,
    ) -> Result<Option<Doubts>> {
        let Some(kind) = catalogue.kinds.get(schema.kind) else { return Ok(None) };
        let doubts = Doubts::of(schema, kind);
        // What has expired must neither come back under a new rule, nor stand in the model's way.
        if let Some(property) = &kind.expires
            && (doubts.is_some() || self.store.expiring.get(schema.kind) != Some(property))
        {
            self.sweep_kind(schema.kind, property).await?;
        }
        let Some(doubts) = doubts else { return Ok(None) };
        Ok(self.has_misfits(&doubts, kind.keys()).await?.then_some(doubts))
    }

    /// Does what is left to do, of the changes to one kind that this program relies on.
    async fn settle(
        &self,
        name: &str,
        before: &Catalogue,
        declared: &Catalogue,
        has_misfits: bool,
    ) -> Result<()> {
        let (store, Some(kind)) = (&*self.store, declared.kinds.get(name)) else { return Ok(()) };
        let (schema, declarations) =
            (store.schemas.get(name).copied(), store.declarations(name, declared));
        let doubts = schema.and_then(|schema| Doubts::of(schema, kind));
        let uniques = schema
            .iter()
            .flat_map(|schema| &schema.uniques)
            .filter_map(|(scope, names)| declarations.unique(*scope, names));
        let uniques: Vec<_> =
            uniques.filter(|unique| unique.state == IndexState::Building).collect();
        let used = store.indexes_in_use(name, declared);

        let wants_indexes =
            kind.building().any(|index| index.at.id > before.last_id || used.contains(&index.at));

        if let Some(doubts) = doubts.as_ref().filter(|_| has_misfits) {
            self.rewrite_misfits(doubts, kind.keys()).await?;
        }
        if doubts.is_some()
            || !uniques.is_empty()
            || (wants_indexes && !store.settings.defer_builds)
        {
            match store.build(name, Work::Indexing).await {
                // The indexes that could not be built were another program's, and are gone now.
                Err(error) if error.kind() == ErrorKind::Invalid && !wants_indexes => {
                    store.build(name, Work::Indexing).await?
                }
                outcome => outcome?,
            }
        }
        // Until that pass, a program with an earlier model could still write.
        if let Some(doubts) = &doubts {
            self.rewrite_misfits(doubts, kind.keys()).await?;
            let checked = |catalogue: &mut Catalogue| {
                let now = catalogue.add_kind(name);
                if now.narrowed == kind.narrowed {
                    doubts.dispel(now);
                }
                Ok(())
            };
            store.change_catalogue(checked).await?;
        }
        self.reserve_values((name, kind), &uniques).await
    }

    /// Takes back whatever of a failed open could stand in another program's way.
    async fn withdraw(
        &self,
        kinds: &BTreeSet<&str>,
        before: &Catalogue,
        declared: &Catalogue,
        has_rewritten: bool,
    ) -> Result<()> {
        let is_new = |id| (before.last_id + 1..=declared.last_id).contains(&id);
        let earlier = || before.kinds.iter().filter(|(name, _)| kinds.contains(name.as_str()));
        let revert = |catalogue: &mut Catalogue| {
            earlier().for_each(|(name, earlier)| {
                catalogue.add_kind(name).revert_to(earlier, has_rewritten)
            });
            Ok(())
        };
        self.store.change_catalogue(revert).await?;
        for (name, _) in earlier() {
            self.store.remove_uniques(name, |unique| is_new(unique.id)).await?;
        }
        let indexes = earlier()
            .filter_map(|(name, _)| declared.kinds.get(name))
            .flat_map(|kind| &kind.indexes);
        self.store
            .drop_indexes(&indexes.map(|index| index.at).filter(|at| is_new(at.id)).collect())
            .await
    }
}
