//! Taking kinds without entities, and dynamic properties without values, out of the catalogue.
//!
//! Each is first marked. A put that needs something marked takes the mark off before it writes. What
//! is still marked, and is seen to be empty once no earlier write can land, is then removed.

use std::collections::BTreeSet;

use crate::backend::Scan;
use crate::catalogue::{Catalogue, IndexRef};
use crate::database::{Datastore, Store};
use crate::values::{Error, ErrorKind, Result, did_you_mean};

impl Datastore {
    /// Frees places in the catalogue, and returns how many. It removes the kinds that have no
    /// entities, and the indexes of dynamic properties that no entity has.
    ///
    /// A kind that a model has declared, or that has a composite index, goes only if it is named in
    /// `retired`. A program that is open with its model can then no longer write it. On Azure, run
    /// [`vacuum`](Self::vacuum) first: a stray row counts as use.
    pub async fn prune_kinds(&self, retired: &[&str]) -> Result<u64> {
        self.change_whole_store()?;
        let store = &*self.store;
        let catalogue = store.latest_catalogue().await?;
        for name in retired {
            store.check_retired(name, &catalogue).await?;
        }
        let mut candidates = BTreeSet::new();
        for (name, kind) in catalogue.user_kinds() {
            let dynamic = kind.indexes.iter().filter(|index| index.dynamic_property().is_some());
            if retired.contains(&name)
                || kind.family.is_none() && dynamic.clone().count() == kind.indexes.len()
            {
                candidates.insert(kind.keys());
            }
            candidates.extend(dynamic.map(|index| index.at));
        }
        let candidates = store.empty_among(candidates).await?;
        if candidates.is_empty() {
            return Ok(0);
        }

        let (marked, mark) =
            store.change_catalogue(|catalogue| Ok(catalogue.mark_for_pruning(&candidates))).await?;
        for (name, kind) in &marked.kinds {
            if kind.narrowed >= mark {
                store.backend.begin_build(name).await?;
            }
        }
        store.wait_out_lease().await;
        let empty = store.empty_among(candidates).await?;
        let (_, removed) =
            store.change_catalogue(|catalogue| Ok(catalogue.remove_marked(mark, &empty))).await?;
        Ok(removed)
    }
}

impl Store {
    async fn check_retired(&self, name: &str, catalogue: &Catalogue) -> Result<()> {
        let Some((_, kind)) = catalogue.user_kinds().find(|(known, _)| *known == name) else {
            let hint = did_you_mean(name, catalogue.user_kinds().map(|(known, _)| known));
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("the store has no kind `{name}`{hint}"),
            ));
        };
        if self.schemas.contains_key(name) {
            return Err(Error::invalid(format!(
                "this program has a model of `{name}`; take that out first"
            )));
        }
        if self.empty_among([kind.keys()].into()).await?.is_empty() {
            return Err(Error::invalid(format!(
                "`{name}` has entities; delete them first and, on Azure, vacuum"
            )));
        }
        Ok(())
    }

    /// Those of the indexes that have no entry.
    async fn empty_among(&self, indexes: BTreeSet<IndexRef>) -> Result<BTreeSet<IndexRef>> {
        let view = self.backend.view().await?;
        let mut empty = BTreeSet::new();
        for index in indexes {
            if view.scan(Scan::first(index, &[])).await?.is_empty() {
                empty.insert(index);
            }
        }
        Ok(empty)
    }
}
