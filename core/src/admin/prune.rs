//! Taking kinds without entities, and dynamic properties without values, out of the catalogue.
//!
//! Each is first marked. A put that needs something marked takes the mark off before it writes.
//! What is still marked, and is seen to be empty once no earlier write can land, is then removed.

use std::collections::BTreeSet;

use super::remove::wait_out_lease;
use crate::backend::Scan;
use crate::catalogue::{Catalogue, IndexRef};
use crate::database::{Database, Store};
use crate::values::{Error, Result};

/// See [`Datastore::prune_kinds`](crate::Datastore::prune_kinds).
pub(crate) async fn prune_kinds(db: &Database, retired: &[&str]) -> Result<u64> {
    db.check_writes_whole_store()?;
    let store = &*db.store;
    let catalogue = store.latest_catalogue().await?;
    for name in retired {
        check_retired(store, name, &catalogue).await?;
    }
    let mut candidates = BTreeSet::new();
    for (name, kind) in catalogue.user_kinds() {
        let dynamic = kind.indexes.iter().filter(|index| index.dynamic_property().is_some());
        let is_purely_dynamic = kind.parent_rule.is_none()
            && !kind.is_referenced()
            && kind.subscriptions.is_empty()
            && dynamic.clone().count() == kind.indexes.len();
        if is_purely_dynamic || retired.contains(&name) {
            candidates.insert(kind.keys());
        }
        candidates.extend(dynamic.map(|index| index.reference));
    }
    let candidates = empty_among(store, candidates).await?;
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
    wait_out_lease(store).await;
    let empty = empty_among(store, candidates).await?;
    let (_, removed) =
        store.change_catalogue(|catalogue| Ok(catalogue.remove_marked(mark, &empty))).await?;
    Ok(removed)
}

async fn check_retired(store: &Store, name: &str, catalogue: &Catalogue) -> Result<()> {
    let kind = catalogue.user_kind(name)?;
    if store.schemas.contains_key(name) {
        return Err(Error::invalid(format!(
            "this program has a model of `{name}`; take that out first"
        )));
    }
    if let Some(holder) = kind.referrers.iter().find(|holder| *holder != name) {
        return Err(Error::invalid(format!(
            "`{holder}` has a reference to `{name}`; remove that first"
        )));
    }
    if let Some(subscription) = kind.subscriptions.first() {
        return Err(Error::invalid(format!(
            "`{name}` has the subscription {:?}; drop that first",
            subscription.name
        )));
    }
    if empty_among(store, [kind.keys()].into()).await?.is_empty() {
        return Err(Error::invalid(format!(
            "`{name}` has entities; delete them first and, on Azure, vacuum"
        )));
    }
    Ok(())
}

/// Those of the indexes that have no entry.
async fn empty_among(store: &Store, indexes: BTreeSet<IndexRef>) -> Result<BTreeSet<IndexRef>> {
    let view = store.backend.view().await?;
    let mut empty = BTreeSet::new();
    for index in indexes {
        if view.scan(Scan::first(index, &[])).await?.is_empty() {
            empty.insert(index);
        }
    }
    Ok(empty)
}
