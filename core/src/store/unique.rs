//! Unique constraints: writing under them, and looking a value up.

use super::pending::Pending;
use super::submit::{Outcome, chunks};
use super::{Handle, Transaction};
use crate::backend::{IndexState, Mutation, live};
use crate::codec::record::Literal;
use crate::error::{Error, ErrorKind, Result};
use crate::key::{AnyKey, namespace_prefix};
use crate::model::{Entity, Model};

/// How many entities one transaction takes, of a write that is not in one already.
pub(super) const CHUNK: usize = 100;

impl Handle {
    /// Writes entities that have unique values, in as many transactions as that takes.
    pub(super) async fn submit_in_transactions(
        &self,
        mutations: &[Mutation],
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
        if chunks(mutations, CHUNK).count() > 1 {
            check(
                mutations,
                Pending::rehearsal(store.backend.begin().await?).write(store, mutations).await?,
            )?;
        }
        let mut outcomes = Vec::with_capacity(mutations.len());
        for chunk in Vec::from_iter(chunks(mutations, CHUNK)) {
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
}

impl Transaction {
    pub(super) async fn write_pending(&self, mutations: &[Mutation]) -> Result<Vec<Outcome>> {
        match &self.pending {
            Some(pending) => pending.write(&self.store, mutations).await,
            None => Err(Error::invalid("this is no transaction")),
        }
    }
}
