//! Adding and removing unique constraints.

use std::collections::BTreeSet;

use super::Pass;
use crate::backend::{Action, Catalogue, Expect, IndexState, Kind, MARKERS, Mutation, Unique};
use crate::error::{Error, ErrorKind, Result};
use crate::key::AnyKey;
use crate::manifest::Direction;
use crate::store::scan::IndexScan;
use crate::store::unique::CHUNK;
use crate::store::{Datastore, Store, Work};

/// How many duplicates an error lists.
const REPORTED: usize = 20;

impl Datastore {
    /// Removes a kind's unique constraints on exactly these stored properties. Taking `unique` off
    /// a model does not, since another program may rely on it.
    pub async fn remove_unique(&self, kind: &str, properties: &[&str]) -> Result<()> {
        self.whole_store()?;
        let wanted: BTreeSet<_> = properties.iter().copied().collect();
        let is_meant = |unique: &Unique| unique.names().collect::<BTreeSet<_>>() == wanted;
        if !self
            .store
            .latest_catalogue()
            .await?
            .kinds
            .get(kind)
            .is_some_and(|it| it.uniques.iter().any(is_meant))
        {
            let message = format!(
                "`{kind}` has no unique constraint on just `{}`",
                properties.join("` and `")
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        self.store.remove_uniques(kind, is_meant).await
    }

    /// Gives a kind's entities the markers of new constraints, which every writer keeps by now. If
    /// some are duplicates, it removes the unfinished constraints again and lists them.
    pub(super) async fn reserve_values(
        &self,
        (name, kind): (&str, &Kind),
        uniques: &[&Unique],
    ) -> Result<()> {
        let (store, Some(last)) = (&*self.store, uniques.iter().map(|unique| unique.id).max())
        else {
            return Ok(());
        };
        let mut pass =
            Pass::resume(store, Work::Reserving, (name, kind.keys()), "reserve", last).await?;
        let (mut refusals, mut count) = (Vec::new(), 0);
        // The checkpoint must not pass a duplicate.
        while let Some(keys) = if count == 0 { pass.next().await? } else { pass.skip().await? } {
            let claim = |key| Mutation {
                expiry: store.expiry(None),
                ..Mutation::new(key, Expect::Anything, Action::Reindex)
            };
            for claims in Vec::from_iter(keys.into_iter().map(claim)).chunks(CHUNK) {
                let outcomes = self.retry(async |tx| tx.write_pending(claims).await).await?;
                for refusal in outcomes.into_iter().filter_map(Result::err) {
                    count += 1;
                    refusals.extend((count <= REPORTED).then_some(refusal));
                }
            }
        }
        let is_covered =
            |unique: &Unique| unique.state == IndexState::Building && unique.id <= last;
        let Some(first) = refusals.first() else {
            let ready = |catalogue: &mut Catalogue| {
                let built =
                    catalogue.add_kind(name).uniques.iter_mut().filter(|unique| is_covered(unique));
                built.for_each(|unique| unique.state = IndexState::Ready);
                Ok(())
            };
            return store.change_catalogue(ready).await.map(drop);
        };
        store.remove_uniques(name, |unique| unique.state == IndexState::Building).await?;
        let listed: String = refusals.iter().map(|refusal| format!("\n  {refusal}")).collect();
        let message = format!(
            "a unique constraint was not added to `{name}`; change or delete the entities that break it ({count}):{listed}"
        );
        Err(Error::new(first.kind(), message).with_properties(first.properties()))
    }
}

impl Store {
    /// A marker that outlasts this is never read again, since its constraint's id is not reused.
    pub(super) async fn remove_uniques(
        &self,
        kind: &str,
        is_removed: impl Fn(&Unique) -> bool,
    ) -> Result<()> {
        let catalogue = self.latest_catalogue().await?;
        let uniques = catalogue.kinds.get(kind).into_iter().flat_map(|kind| &kind.uniques);
        let removed: Vec<_> = uniques.filter(|unique| is_removed(unique)).collect();
        if removed.is_empty() {
            return Ok(());
        }
        let remove = |catalogue: &mut Catalogue| {
            catalogue
                .add_kind(kind)
                .uniques
                .retain(|unique| removed.iter().all(|it| it.id != unique.id));
            Ok(())
        };
        let Some(markers) = self.change_catalogue(remove).await?.keys_of(MARKERS) else {
            return Ok(());
        };
        let mut scan = IndexScan::new(markers, Direction::Ascending, false);
        while let Some(rows) = scan.next(&*self.backend.view().await?).await? {
            let keys = rows.iter().map(|row| AnyKey::from_stored(row.entry));
            let theirs = keys.filter(|key| removed.iter().any(|unique| unique.has_marker(key)));
            self.write_all(
                theirs.map(|key| Mutation::new(key, Expect::Anything, Action::Delete)).collect(),
            )
            .await?;
        }
        Ok(())
    }
}
