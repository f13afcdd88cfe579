//! Removing indexes and properties. Nothing is removed but by these calls.

use std::collections::BTreeSet;

use super::aggregates::drop_aggregates;
use super::build::{build_kind, shut_out_earlier_deletes};
use super::status::IndexStatus;
use super::sweep::sweep_stopped;
use super::unique::remove_uniques;
use crate::catalogue::{
    Aggregate, Catalogue, Feature, Generation, IndexRef, IndexState, Kind, is_within,
};
use crate::database::{Database, EntityScan, Store, Work};
use crate::values::{Error, ErrorKind, Result, did_you_mean};

/// See [`Datastore::drop_indexes`](crate::Datastore::drop_indexes).
pub(crate) async fn drop_indexes(db: &Database, indexes: &[IndexStatus]) -> Result<()> {
    db.check_writes_whole_store()?;
    if let Some(index) = indexes.iter().find(|index| !index.is_droppable) {
        return Err(Error::invalid(format!(
            "index {} is not one that a plan found unused",
            index.definition.summary()
        )));
    }
    drop_by_id(&db.store, &indexes.iter().map(|index| index.reference).collect()).await
}

/// See [`Datastore::remove_property`](crate::Datastore::remove_property).
pub(crate) async fn remove_property(db: &Database, kind: &str, property: &str) -> Result<()> {
    db.check_writes_whole_store()?;
    let store = &*db.store;
    if let Some(schema) = store.schemas.get(kind)
        && schema.declaration(property).is_some()
    {
        let message = format!(
            "`{}` has the property `{property}`; take it out of the model first",
            schema.type_name
        );
        return Err(Error::invalid(message));
    }
    let _alone = store.building.lock().await;
    let catalogue = store.latest_catalogue().await?;
    let known = catalogue.user_kind(kind)?;
    if !has_property(store, known, property).await? {
        let hint = did_you_mean(property, known.properties.keys().map(String::as_str));
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("`{kind}` has no property `{property}`{hint}"),
        ));
    }
    // What has expired must not come back.
    let mut stopped_by = None;
    if known.expires.as_deref() == Some(property) {
        stopped_by = Some(stop_expiry(db, kind).await?);
    }
    remove_uniques(store, kind, |unique| unique.names().any(|name| is_within(name, property)))
        .await?;

    let reads_it = |aggregate: &Aggregate| {
        aggregate.by.iter().chain(&aggregate.sum).any(|(name, _)| is_within(name, property))
    };
    if known.aggregates.iter().any(reads_it) {
        drop_aggregates(store, kind, reads_it).await?;
    }

    let remove_reference = |catalogue: &mut Catalogue| {
        Ok(catalogue.change_references(kind, |all| all.retain(|it| it.name() != Some(property))))
    };
    let (_, targets) = store.change_catalogue(remove_reference).await?;
    shut_out_earlier_deletes(store, targets).await?;

    let begin = |catalogue: &mut Catalogue| {
        let current = catalogue.add_kind(kind);
        if current.expires.as_deref() == Some(property) && stopped_by != Some(current.narrowed) {
            let message = format!("another program has just declared that `{kind}` expires");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        if catalogue.add_kind(kind).removing.insert(property.to_owned()) {
            catalogue.narrow(kind).undeclare(property);
        }
        Ok(())
    };
    store.change_catalogue(begin).await?;
    build_kind(store, kind, Work::Rewriting).await?;
    let end = |catalogue: &mut Catalogue| {
        let epoch = catalogue.epoch;
        let kind = catalogue.add_kind(kind);
        // A model that has it may have been declared meanwhile.
        if kind.removing.remove(property) {
            kind.begin_dropping(epoch, |index| index.reads(property));
        }
        Ok(())
    };
    let (catalogue, ()) = store.change_catalogue(end).await?;
    finish_dropping(store, &catalogue).await
}

/// Lets no more of a kind's entities expire, and deletes those that have. It returns when
/// the kind was last narrowed, which stays as long as the expiry stays stopped.
async fn stop_expiry(db: &Database, name: &str) -> Result<Generation> {
    let now = db.store.now();
    let stop = |catalogue: &mut Catalogue| {
        if catalogue.add_kind(name).expiry_stopped_at.is_none() {
            catalogue.narrow(name).expiry_stopped_at = Some(now);
        }
        catalogue.require(Feature::EndedExpiry);
        Ok(catalogue.add_kind(name).clone())
    };
    let (_, kind) = db.store.change_catalogue(stop).await?;
    build_kind(&db.store, name, Work::Checking).await?;
    sweep_stopped(db, name, &kind).await?;
    Ok(kind.narrowed)
}

/// Whether a kind has a property. One that is dynamic and unindexed is found only in the entities.
async fn has_property(store: &Store, kind: &Kind, property: &str) -> Result<bool> {
    if kind.properties.contains_key(property)
        || kind.removing.contains(property)
        || kind.indexes.iter().any(|index| index.reads(property))
    {
        return Ok(true);
    }
    let names = BTreeSet::from([property.to_owned()]);
    let mut scan = EntityScan::new(store.backend.view().await?, kind.keys());
    while let Some(entities) = scan.next().await? {
        for (key, stored) in entities {
            if stored.clone().without(&key, &names)? != stored {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

pub(super) async fn drop_by_id(store: &Store, indexes: &BTreeSet<IndexRef>) -> Result<()> {
    let begin = |catalogue: &mut Catalogue| {
        for kind in catalogue.kinds.values_mut() {
            kind.begin_dropping(catalogue.epoch, |index| indexes.contains(&index.reference));
        }
        Ok(())
    };
    let (catalogue, ()) = store.change_catalogue(begin).await?;
    finish_dropping(store, &catalogue).await
}

/// Afterwards no process answers queries by a catalogue from before the call.
pub(super) async fn wait_out_lease(store: &Store) {
    let lease = store.capabilities.lease;
    if !lease.is_zero() {
        tokio::time::sleep(lease).await;
    }
}

/// Removes the indexes that this catalogue is dropping, unless one has served since.
pub(super) async fn finish_dropping(store: &Store, seen: &Catalogue) -> Result<()> {
    let mut indexes = seen.kinds.values().flat_map(|kind| kind.indexes.iter());
    if indexes.all(|index| index.state != IndexState::Dropping) {
        return Ok(());
    }
    wait_out_lease(store).await;
    let remove = |catalogue: &mut Catalogue| {
        for kind in catalogue.kinds.values_mut() {
            kind.indexes.retain(|index| index.served_until.is_none_or(|epoch| epoch >= seen.epoch));
        }
        Ok(())
    };
    store.change_catalogue(remove).await.map(drop)
}
