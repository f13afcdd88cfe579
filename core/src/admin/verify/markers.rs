//! Compares the unique values that entities have with their markers.

use super::Verifier;
use crate::catalogue::{Catalogue, IndexState, Unique, live};
use crate::database::{Database, EntityScan, Gets};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored};
use crate::write::{Action, Expect, Keep, MARKERS, Mutation};

/// A marker, and an entity that either has its value or is named by it.
type Pair<'a> = (&'a Unique, AnyKey, AnyKey);

impl Verifier<'_> {
    pub(super) async fn verify_markers(&mut self, catalogue: &Catalogue) -> Result<()> {
        for kind in catalogue.kinds.values().filter(|kind| !kind.uniques.is_empty()) {
            let mut scan = EntityScan::new(self.view.clone(), kind.keys());
            while let Some(entities) = scan.next().await? {
                let mut pairs = Vec::new();
                for unique in kind.uniques.iter().filter(|unique| unique.state == IndexState::Ready)
                {
                    // An entity that cannot be read has been reported.
                    let pair = |(key, stored): &(AnyKey, Stored)| {
                        Some((unique, unique.marker_of(key, stored).ok()??, key.clone()))
                    };
                    pairs.extend(entities.iter().filter_map(pair));
                }
                self.compare(pairs).await?;
            }
        }
        let Some(markers) = catalogue.keys_of(MARKERS) else { return Ok(()) };
        let mut scan = EntityScan::new(self.view.clone(), markers);
        while let Some(markers) = scan.next().await? {
            let mut pairs = Vec::new();
            self.report.unique_values += markers.len() as u64;
            for (marker, stored) in markers {
                let owner = stored.owner()?;
                // The marker of a constraint that has been removed is never read.
                let unique =
                    catalogue.uniques(&owner).iter().find(|unique| unique.has_marker(&marker));
                pairs.extend(unique.map(|unique| (unique, marker, owner)));
            }
            self.compare(pairs).await?;
        }
        Ok(())
    }

    async fn compare(&mut self, pairs: Vec<Pair<'_>>) -> Result<()> {
        let keys: Vec<_> =
            pairs.iter().flat_map(|(_, marker, key)| [marker.clone(), key.clone()]).collect();
        let mut stored = Gets::new(&*self.view, &keys);
        for pair @ (unique, marker, key) in &pairs {
            let found = stored.next().await?;
            let entity = stored.next().await?;
            let is_owner = found.as_ref().map(Stored::owner).transpose()?.as_ref() == Some(key);
            if !(is_owner && has_value(unique, marker, key, entity.as_ref())) {
                let is_repair = self.is_repair;
                let allowed = self.db.store.settings.deadline;
                let problem =
                    self.db.retry(allowed, async |tx| confirm(tx, pair, is_repair).await).await?;
                if let Some(problem) = problem {
                    let message = format!("the unique {unique} {problem}");
                    self.report.fault(Error::new(ErrorKind::Corrupt, message).with_key(key));
                }
            }
        }
        Ok(())
    }
}

fn has_value(unique: &Unique, marker: &AnyKey, key: &AnyKey, stored: Option<&Stored>) -> bool {
    stored.and_then(|stored| unique.marker_of(key, stored).ok()?).as_ref() == Some(marker)
}

/// What is wrong with a pair, which a repair also mends. It reads them again in a transaction, since the two may have been read on either side of a write.
async fn confirm(
    tx: &Database,
    (unique, marker, key): &Pair<'_>,
    is_repair: bool,
) -> Result<Option<&'static str>> {
    let get = async |key: &AnyKey| tx.get_one(key).await;
    let expiry = tx.store.current_expiry(None)?;
    let stored = get(key).await?;
    let holds = |key: &AnyKey, stored: Option<Stored>| {
        has_value(unique, marker, key, live(expiry.as_ref(), key, stored).as_ref())
    };
    let (problem, action) = match get(marker).await?.as_ref().map(Stored::owner).transpose()? {
        Some(owner) if owner == *key && !has_value(unique, marker, key, stored.as_ref()) => {
            ("has a value reserved for this entity, which does not have it", Action::Delete)
        }
        owner if owner.as_ref() == Some(key) || !holds(key, stored) => return Ok(None),
        Some(owner) if holds(&owner, get(&owner).await?) => {
            return Ok(Some("has the same value in another entity; change one of them"));
        }
        _ => {
            let claim = Stored::marker(marker, tx.store.new_version(), key)?;
            ("does not have this entity's value reserved for it", Action::Put(claim, Keep::Nothing))
        }
    };
    if is_repair {
        tx.submit_all(vec![Mutation::new(marker.clone(), Expect::Anything, action)]).await?;
    }
    Ok(Some(problem))
}
