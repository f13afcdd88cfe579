//! Unique constraints: writing under them, looking a value up, and adding and removing them.

use std::collections::BTreeSet;

use super::indexes::{EntityScan, IndexScan};
use super::pending::Pending;
use super::submit::{Outcome, chunks};
use super::{Datastore, Handle, Store, Transaction};
use crate::backend::{Action, Expect, IndexState, MARKERS, Mutation, Unique, live};
use crate::codec::record::Literal;
use crate::error::{Error, ErrorKind, Result};
use crate::key::{AnyKey, namespace_prefix};
use crate::manifest::Direction;
use crate::model::{Entity, Model, Schema};

/// How many entities one transaction takes, of a write that is not in one already.
const CHUNK: usize = 100;
/// How many duplicates an error lists.
const REPORTED: usize = 20;

impl Handle {
    /// Writes entities that have unique values, in as many transactions as that takes.
    pub(super) async fn submit_in_transactions(
        &self,
        mutations: Vec<Mutation>,
    ) -> Result<Vec<Outcome>> {
        let store = &*self.store;
        // Only an automatic id that is taken is no reason to refuse the others.
        let check = |mutations: &[Mutation], outcomes: Vec<Outcome>| {
            let is_refusal = |(mutation, error): &(&Mutation, &Error)| {
                !(mutation.has_fresh_key() && error.kind() == ErrorKind::AlreadyExists)
            };
            let errors = mutations
                .iter()
                .zip(&outcomes)
                .filter_map(|(it, outcome)| Some((it, outcome.as_ref().err()?)));
            let refusal = errors.into_iter().find(is_refusal).map(|(_, error)| error.clone());
            refusal.map_or(Ok(outcomes), Err)
        };
        if chunks(&mutations, CHUNK).count() > 1 {
            check(
                &mutations,
                Pending::rehearsal(store.backend.begin().await?).write(store, &mutations).await?,
            )?;
        }
        let mut outcomes = Vec::with_capacity(mutations.len());
        for chunk in Vec::from_iter(chunks(&mutations, CHUNK)) {
            outcomes
                .extend(self.retry(async |tx| check(chunk, tx.write_pending(chunk).await?)).await?);
        }
        Ok(outcomes)
    }

    /// The entity that has these values of a unique constraint. The derive's `get_by_` functions call it.
    #[doc(hidden)]
    pub async fn __get_unique<M: Model>(
        &self,
        parent: Option<AnyKey>,
        names: &'static [&'static str],
        values: Vec<Result<Literal>>,
    ) -> Result<Option<Entity<M>>> {
        self.store.check_model(M::__schema())?;
        let (catalogue, values) =
            (self.store.backend.catalogue()?, values.into_iter().collect::<Result<Vec<_>>>()?);
        let declarations = self.store.declarations(M::KIND, &catalogue);
        let unique =
            declarations.unique(parent.is_some(), names).filter(|it| it.state == IndexState::Ready);
        let unique = unique.ok_or_else(|| {
            Error::new(ErrorKind::Incompatible, "this unique constraint has been removed")
        })?;
        let scope = match parent {
            Some(parent) => self.admit(&parent).map(|()| parent.as_bytes().to_vec())?,
            None => namespace_prefix(self.namespace_name()).to_vec(),
        };
        let values: Vec<_> = values.iter().map(Literal::get).collect();
        // A value that is too long for a marker is nobody's.
        let Ok(Some(marker)) = unique.marker(&scope, &values) else { return Ok(None) };

        let mut last = None;
        loop {
            let Some(found) = self.get_stored(std::slice::from_ref(&marker)).await?.remove(0)
            else {
                return Ok(None);
            };
            let owner = found.owner()?;
            match self.get_stored(std::slice::from_ref(&owner)).await?.remove(0) {
                Some(stored) if unique.marker_of(&owner, &stored)?.as_ref() == Some(&marker) => {
                    let stored = live(self.expiry::<M>().as_ref(), &owner, Some(stored));
                    return stored.map(|stored| Entity::decode(owner, &stored)).transpose();
                }
                // The value changed hands between the two reads, unless the marker stays as it is.
                _ if last.replace(found.version()) == Some(found.version()) => return Ok(None),
                _ => {}
            }
        }
    }

    /// Gives a kind's entities the markers of its new constraints. If some are duplicates, it
    /// removes those constraints again and lists them.
    pub(super) async fn build_uniques(&self, schema: &Schema) -> Result<()> {
        let (store, catalogue, name) = (&*self.store, self.store.backend.catalogue()?, schema.kind);
        let Some(kind) = catalogue.kinds.get(name) else { return Ok(()) };
        let building: Vec<_> =
            kind.uniques.iter().filter(|it| it.state == IndexState::Building).collect();
        let declarations = store.declarations(name, &catalogue);
        let mut own =
            schema.uniques.iter().filter_map(|(scope, names)| declarations.unique(*scope, names));
        // Another program's constraint is that program's to finish, or to fail on.
        if !own.any(|it| it.state == IndexState::Building) {
            return Ok(());
        }
        // After this, no write that was prepared without the constraints can land.
        store.backend.begin_build(name).await?;
        store.reindex(kind.keys()).await?;

        let (mut refusals, mut count) = (Vec::new(), 0);
        let mut scan = EntityScan::new(store.backend.view().await?, kind.keys());
        while let Some(entities) = scan.next().await? {
            let claims: Vec<_> = entities
                .into_iter()
                .map(|(key, _)| Mutation {
                    expiry: store.expiry(None),
                    ..Mutation::new(key, Expect::Anything, Action::Reindex)
                })
                .collect();
            for refusal in self
                .retry(async |tx| tx.write_pending(&claims).await)
                .await?
                .into_iter()
                .filter_map(Result::err)
            {
                count += 1;
                refusals.extend((count <= REPORTED).then_some(refusal));
            }
        }
        let Some(first) = refusals.first() else {
            let ready = |catalogue: &mut crate::backend::Catalogue| {
                let built = catalogue
                    .add_kind(name)
                    .uniques
                    .iter_mut()
                    .filter(|it| building.iter().any(|other| other.id == it.id));
                built.for_each(|unique| unique.state = IndexState::Ready);
                Ok(())
            };
            return store.change_catalogue(ready).await.map(drop);
        };
        store.remove_uniques(name, &building).await?;
        let listed: String = refusals.iter().map(|refusal| format!("\n  {refusal}")).collect();
        let message = format!(
            "a unique constraint was not added to `{name}`; change or delete the entities that break it ({count}):{listed}"
        );
        Err(Error::new(first.kind(), message).with_properties(first.properties()))
    }
}

impl Transaction {
    async fn write_pending(&self, mutations: &[Mutation]) -> Result<Vec<Outcome>> {
        match &self.pending {
            Some(pending) => pending.write(&self.store, mutations).await,
            None => Err(Error::invalid("this is no transaction")),
        }
    }
}

impl Datastore {
    /// Removes a kind's unique constraints on exactly these stored properties. Taking `unique` off
    /// a model does not, since another program may rely on it.
    pub async fn remove_unique(&self, kind: &str, properties: &[&str]) -> Result<()> {
        self.whole_store()?;
        let catalogue = self.store.backend.catalogue()?;
        let uniques = catalogue.kinds.get(kind).into_iter().flat_map(|kind| &kind.uniques);
        let wanted: BTreeSet<_> = properties.iter().copied().collect();
        let matching: Vec<_> =
            uniques.filter(|unique| unique.names().collect::<BTreeSet<_>>() == wanted).collect();
        self.store.remove_uniques(kind, &matching).await
    }
}

impl Store {
    /// A marker that outlasts this is never read again, since its constraint's id is not reused.
    async fn remove_uniques(&self, kind: &str, uniques: &[&Unique]) -> Result<()> {
        if uniques.is_empty() {
            return Ok(());
        }
        let remove = |catalogue: &mut crate::backend::Catalogue| {
            catalogue
                .add_kind(kind)
                .uniques
                .retain(|it| uniques.iter().all(|removed| removed.id != it.id));
            Ok(())
        };
        let Some(markers) = self.change_catalogue(remove).await?.keys_of(MARKERS) else {
            return Ok(());
        };
        let prefixes: Vec<_> = uniques.iter().map(|unique| unique.marker_prefix()).collect();
        let is_theirs = |key: &AnyKey| {
            key.id().name().is_some_and(|name| prefixes.iter().any(|it| name.starts_with(it)))
        };
        let mut scan = IndexScan::new(markers, Direction::Ascending, false);
        while let Some(rows) = scan.next(&*self.backend.view().await?).await? {
            let keys = rows.iter().map(|row| AnyKey::from_stored(&row.entry)).filter(is_theirs);
            let deletes =
                keys.map(|key| Mutation::new(key, Expect::Anything, Action::Delete)).collect();
            self.backend
                .write(deletes)
                .await?
                .into_iter()
                .try_for_each(|outcome| outcome.map(drop))?;
        }
        Ok(())
    }
}
