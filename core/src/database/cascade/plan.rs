//! Working out, in a transaction, all that goes or changes with some entities.

use std::collections::{BTreeMap, BTreeSet};

use super::referrers::Referrers;
use crate::backend::BATCH_BYTES;
use crate::catalogue::{Catalogue, OnDelete, Schema};
use crate::database::Database;
use crate::values::{AnyKey, Error, Result, Stored, limits};
use crate::write::{Action, Expect, Keep, Mutation};

/// What deleting some entities comes to.
pub(super) enum Plan {
    /// These further writes, after which nothing refers to an entity that has gone.
    Fits { deletes: Vec<AnyKey>, clears: Vec<Mutation> },
    /// Too many entities. These are the first that were found, each after one that it refers to.
    TooManyDeletes(Vec<AnyKey>),
    /// Too many references to clear. These are some, and can be written by themselves.
    TooManyClears(Vec<Mutation>),
}

pub(super) struct Planner<'a> {
    pub(super) tx: &'a Database,
    pub(super) catalogue: &'a Catalogue,
    /// The entities that the caller asked to delete.
    pub(super) roots: BTreeSet<AnyKey>,
}

impl Database {
    /// The further writes that these mutations cause, which are all deletes if any may cascade.
    pub(crate) async fn cascade_of(
        &self,
        mutations: &[Mutation],
        catalogue: &Catalogue,
    ) -> Result<Vec<Mutation>> {
        let planner = Planner::new(self, catalogue, mutations).await?;
        let roots = Vec::from_iter(planner.roots.clone());
        match planner.plan(&roots, limits::TRANSACTION_ENTITIES).await? {
            Plan::Fits { deletes, clears } => Ok(planner.mutations(deletes, clears)),
            Plan::TooManyDeletes(_) | Plan::TooManyClears(_) => Err(Error::large_cascade(
                "this delete cascades to more than a transaction can write; delete outside one",
            )),
        }
    }
}

impl<'a> Planner<'a> {
    /// It fails if a precondition does, and passes over the deletes that will change nothing.
    pub(super) async fn new(
        tx: &'a Database,
        catalogue: &'a Catalogue,
        deletes: &[Mutation],
    ) -> Result<Self> {
        let keys: Vec<_> = deletes.iter().map(|delete| delete.key.clone()).collect();
        let mut roots = BTreeSet::new();
        let mut done = 0;
        while done < keys.len() {
            for current in tx.get_first_stored(&keys[done..], BATCH_BYTES).await? {
                let delete = &deletes[done];
                let outcome =
                    delete.new_entity(current.as_ref(), catalogue.kind_of(&delete.key))?;
                if current.is_some() && outcome.is_none() {
                    roots.insert(delete.key.clone());
                }
                done += 1;
            }
        }
        Ok(Self { tx, catalogue, roots })
    }

    /// The plan for deleting `start`, which are the roots or go with them, in at most `most`
    /// writes.
    pub(super) async fn plan(&self, start: &[AnyKey], most: usize) -> Result<Plan> {
        let mut found = start.to_vec();
        let mut deleted = BTreeSet::from_iter(start.iter().cloned());
        let mut to_clear = Vec::new();
        // Each round looks for what refers to the entities that the round before found.
        let mut searched = 0;
        while searched < found.len() {
            let searches = Referrers::of(&found[searched..], self.catalogue);
            searched = found.len();
            for mut search in searches {
                let on_delete = search.reference.on_delete();
                if on_delete == OnDelete::SetNone {
                    to_clear.push(search);
                    continue;
                }
                while let Some(keys) = search.next(self.tx).await? {
                    for key in keys {
                        if !deleted.insert(key.clone()) {
                            continue;
                        }
                        if on_delete == OnDelete::Restrict {
                            search
                                .check_is_deleted_too(self.tx, &key, &self.roots, self.catalogue)
                                .await?;
                        }
                        found.push(key);
                        if found.len() > most {
                            return Ok(Plan::TooManyDeletes(found));
                        }
                    }
                }
            }
        }
        let (clears, is_complete) = self.clears(to_clear, &deleted, most).await?;
        if !is_complete || found.len() + clears.len() > most {
            return Ok(Plan::TooManyClears(clears));
        }
        Ok(Plan::Fits { deletes: found.split_off(start.len()), clears })
    }

    /// The puts that take deleted entities' keys out of the referrers that stay, and whether no
    /// more are needed.
    async fn clears(
        &self,
        searches: Vec<Referrers<'_>>,
        deleted: &BTreeSet<AnyKey>,
        most: usize,
    ) -> Result<(Vec<Mutation>, bool)> {
        let mut properties = BTreeMap::<_, BTreeSet<_>>::new();
        let mut is_complete = true;
        for mut search in searches {
            while is_complete && let Some(keys) = search.next(self.tx).await? {
                for key in keys.into_iter().filter(|key| !deleted.contains(key)) {
                    properties.entry(key).or_default().extend(search.reference.name());
                }
                is_complete = properties.len() <= most;
            }
        }
        let keys: Vec<_> = properties.keys().take(most).cloned().collect();
        let mut clears = Vec::new();
        let mut bytes = 0;
        let mut done = 0;
        while done < keys.len() {
            for stored in self.tx.get_first_stored(&keys[done..], BATCH_BYTES).await? {
                let key = &keys[done];
                done += 1;
                let Some(stored) = stored else { continue };
                bytes += stored.as_bytes().len();
                if bytes > limits::TRANSACTION_BYTES {
                    return Ok((clears, false));
                }
                let version = self.tx.store.new_version();
                let cleared = stored.without_references(key, version, &properties[key], deleted)?;
                clears.push(self.put(key, cleared).map_err(|error| error.with_key(key))?);
            }
        }
        Ok((clears, is_complete))
    }

    /// A put of a changed entity, with its computed properties worked out again.
    fn put(&self, key: &AnyKey, stored: Stored) -> Result<Mutation> {
        let model = self.tx.store.schemas.get(&*key.kind()).copied();
        let has_computed =
            |schema: &&Schema| schema.properties.iter().any(|(_, declared)| declared.computed);
        let Some(schema) = model.filter(has_computed) else {
            return Ok(self.tx.put_mutation(key.clone(), Expect::Anything, stored, Keep::Nothing));
        };
        let recomputed =
            Stored::encode(key, stored.version(), |out| (schema.recompute)(stored.record(), out))?;
        let keep = Keep::UnknownAnd(schema, Default::default());
        let merge = Mutation::new(key.clone(), Expect::Anything, Action::Put(recomputed, keep));
        let merged = merge.new_entity(Some(&stored), None)?.unwrap_or(stored);
        Ok(self.tx.put_mutation(key.clone(), Expect::Anything, merged, Keep::Nothing))
    }

    /// The writes of a plan, with the clears first.
    pub(super) fn mutations(&self, deletes: Vec<AnyKey>, clears: Vec<Mutation>) -> Vec<Mutation> {
        let mut mutations = clears;
        for key in deletes {
            mutations.push(Mutation::new(key, Expect::Anything, Action::Delete));
        }
        self.tx.store.set_time(&mut mutations);
        mutations
    }
}
