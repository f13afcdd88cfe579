//! Removing indexes and properties. Nothing is removed but by these calls.

use std::collections::BTreeSet;

use super::status::IndexStatus;
use crate::catalogue::{Catalogue, Feature, IndexRef, IndexState, Kind, is_within};
use crate::database::{Datastore, EntityScan, Store, Work};
use crate::values::{Error, ErrorKind, Result, did_you_mean};

impl Datastore {
    /// Drops indexes that [`plan_indexes`](Self::plan_indexes) found unused. A program that does
    /// use one has its queries refused until it opens the store again, which builds it anew. On
    /// Azure this waits until no process can be reading them, and leaves their rows to
    /// [`vacuum`](Self::vacuum).
    pub async fn drop_indexes(&self, indexes: &[IndexStatus]) -> Result<()> {
        self.change_whole_store()?;
        if let Some(index) = indexes.iter().find(|index| !index.is_droppable) {
            return Err(Error::invalid(format!(
                "index {} is not one that a plan found unused",
                index.definition.summary()
            )));
        }
        self.store.drop_indexes(&indexes.iter().map(|index| index.at).collect()).await
    }

    /// Removes a property, by its stored and perhaps dotted name, from every entity of a kind, with
    /// its indexes and unique constraints. This cannot be undone. A program that is open with a
    /// model that has it can no longer write the kind. If this is cut short, call it again.
    pub async fn remove_property(&self, kind: &str, property: &str) -> Result<()> {
        self.change_whole_store()?;
        let store = &*self.store;
        if let Some(schema) =
            store.schemas.get(kind).filter(|it| it.declaration(property).is_some())
        {
            let message = format!(
                "`{}` has the property `{property}`; take it out of the model first",
                schema.type_name
            );
            return Err(Error::invalid(message));
        }
        let _alone = store.building.lock().await;
        let catalogue = store.latest_catalogue().await?;
        let kinds = || catalogue.user_kinds();
        let Some((_, known)) = kinds().find(|(name, _)| *name == kind) else {
            let hint = did_you_mean(kind, kinds().map(|(name, _)| name));
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("the store has no kind `{kind}`{hint}"),
            ));
        };
        if !store.has_property(known, property).await? {
            let hint = did_you_mean(property, known.properties.keys().map(String::as_str));
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("`{kind}` has no property `{property}`{hint}"),
            ));
        }
        // What has expired must not come back.
        let mut stopped_by = None;
        if known.expires.as_deref() == Some(property) {
            stopped_by = Some(self.stop_expiry(kind).await?);
        }
        store
            .remove_uniques(kind, |unique| unique.names().any(|name| is_within(name, property)))
            .await?;

        let begin = |catalogue: &mut Catalogue| {
            let current = catalogue.add_kind(kind);
            if current.expires.as_deref() == Some(property) && stopped_by != Some(current.narrowed)
            {
                let message = format!("another program has just declared that `{kind}` expires");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            if catalogue.add_kind(kind).removing.insert(property.to_owned()) {
                catalogue.narrow(kind).undeclare(property);
            }
            Ok(())
        };
        store.change_catalogue(begin).await?;
        store.build(kind, Work::Rewriting).await?;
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
        store.finish_dropping(&catalogue).await
    }

    /// Lets the next program that opens the store declare its models, even if they are earlier ones.
    ///
    /// Where several programs can share a store, an earlier version that starts again is held to the
    /// later one's declarations, as if it had kept running. Call this once the later one has stopped
    /// for good.
    pub async fn allow_rollback(&self) -> Result<()> {
        self.change_whole_store()?;
        self.store.latest_catalogue().await?;
        let forget_models = |catalogue: &mut Catalogue| {
            for kind in catalogue.kinds.values_mut() {
                kind.models.clear();
            }
            Ok(())
        };
        self.store.change_catalogue(forget_models).await.map(drop)
    }

    /// Lets no more of a kind's entities expire, and deletes those that have. It returns the id
    /// of the kind's last narrowing, which stays as long as the expiry stays stopped.
    async fn stop_expiry(&self, name: &str) -> Result<u32> {
        let now = self.store.now();
        let stop = |catalogue: &mut Catalogue| {
            if catalogue.add_kind(name).expiry_stopped_at.is_none() {
                catalogue.narrow(name).expiry_stopped_at = Some(now);
            }
            catalogue.require(Feature::EndedExpiry);
            Ok(catalogue.add_kind(name).clone())
        };
        let (_, kind) = self.store.change_catalogue(stop).await?;
        self.store.build(name, Work::Checking).await?;
        self.sweep_stopped(name, &kind).await?;
        Ok(kind.narrowed)
    }
}

impl Store {
    /// The catalogue knows nothing of one that is only ever stored dynamically and unindexed.
    async fn has_property(&self, kind: &Kind, property: &str) -> Result<bool> {
        if kind.properties.contains_key(property)
            || kind.removing.contains(property)
            || kind.indexes.iter().any(|it| it.reads(property))
        {
            return Ok(true);
        }
        let (mut scan, names) = (
            EntityScan::new(self.backend.view().await?, kind.keys()),
            [property.to_owned()].into(),
        );
        while let Some(entities) = scan.next().await? {
            for (key, stored) in entities {
                if stored.clone().without(&key, &names)? != stored {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub(super) async fn drop_indexes(&self, indexes: &BTreeSet<IndexRef>) -> Result<()> {
        let begin = |catalogue: &mut Catalogue| {
            for kind in catalogue.kinds.values_mut() {
                kind.begin_dropping(catalogue.epoch, |index| indexes.contains(&index.at));
            }
            Ok(())
        };
        let (catalogue, ()) = self.change_catalogue(begin).await?;
        self.finish_dropping(&catalogue).await
    }

    /// Afterwards no process answers queries by a catalogue from before the call.
    pub(super) async fn wait_out_lease(&self) {
        let lease = self.capabilities.lease;
        if !lease.is_zero() {
            tokio::time::sleep(lease).await;
        }
    }

    /// Removes the indexes that this catalogue is dropping, unless one has served since.
    pub(super) async fn finish_dropping(&self, seen: &Catalogue) -> Result<()> {
        let mut indexes = seen.kinds.values().flat_map(|kind| &kind.indexes);
        if indexes.all(|index| index.state != IndexState::Dropping) {
            return Ok(());
        }
        self.wait_out_lease().await;
        let remove = |catalogue: &mut Catalogue| {
            for kind in catalogue.kinds.values_mut() {
                kind.indexes
                    .retain(|index| index.served_until.is_none_or(|epoch| epoch >= seen.epoch));
            }
            Ok(())
        };
        self.change_catalogue(remove).await.map(drop)
    }
}
