//! Compares the unique values that entities have with their markers.

use super::Verifier;
use crate::catalogue::{Catalogue, IndexState, Unique, live};
use crate::database::{Database, EntityScan, Gets};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored};
use crate::write::{Action, Expect, Keep, MARKERS, Mutation};

/// A marker, and an entity that either has its value or is named by it.
struct Pair<'a> {
    unique: &'a Unique,
    marker: AnyKey,
    key: AnyKey,
}

impl Verifier<'_> {
    pub(super) async fn verify_markers(&mut self, catalogue: &Catalogue) -> Result<()> {
        for kind in catalogue.kinds.values().filter(|kind| !kind.uniques.is_empty()) {
            let mut scan = EntityScan::new(self.view.clone(), kind.keys());
            while let Some(entities) = scan.next().await? {
                let mut pairs = Vec::new();
                for unique in kind.uniques.iter().filter(|unique| unique.state == IndexState::Ready)
                {
                    for (key, stored) in &entities {
                        // An entity that cannot be read has been reported.
                        if let Ok(Some(marker)) = unique.marker_of(key, stored) {
                            pairs.push(Pair { unique, marker, key: key.clone() });
                        }
                    }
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
                let uniques = catalogue.uniques(&owner);
                if let Some(unique) = uniques.iter().find(|unique| unique.has_marker(&marker)) {
                    pairs.push(Pair { unique, marker, key: owner });
                }
            }
            self.compare(pairs).await?;
        }
        Ok(())
    }

    /// Reports each pair whose marker and entity do not agree.
    async fn compare(&mut self, pairs: Vec<Pair<'_>>) -> Result<()> {
        let keys: Vec<_> =
            pairs.iter().flat_map(|pair| [pair.marker.clone(), pair.key.clone()]).collect();
        let mut gets = Gets::new(&*self.view, &keys);
        for pair in &pairs {
            let Pair { unique, marker, key } = pair;
            let stored_marker = gets.next().await?;
            let entity = gets.next().await?;
            let owner = stored_marker.as_ref().map(Stored::owner).transpose()?;
            if owner.as_ref() == Some(key) && has_value(unique, marker, key, entity.as_ref()) {
                continue;
            }
            let is_repair = self.is_repair;
            let allowed = self.db.store.settings.deadline;
            let problem =
                self.db.retry(allowed, async |tx| confirm(tx, pair, is_repair).await).await?;
            if let Some(problem) = problem {
                let message = format!("the unique {unique} {problem}");
                self.report.fault(Error::new(ErrorKind::Corrupt, message).with_key(key));
            }
        }
        Ok(())
    }
}

/// Whether an entity has the value that a marker reserves.
fn has_value(unique: &Unique, marker: &AnyKey, key: &AnyKey, stored: Option<&Stored>) -> bool {
    let Some(stored) = stored else { return false };
    matches!(unique.marker_of(key, stored), Ok(Some(own)) if own == *marker)
}

/// What is wrong with a pair, which a repair also mends. It reads the marker and the entity again
/// in a transaction, since they may have been read on either side of a write.
async fn confirm(tx: &Database, pair: &Pair<'_>, is_repair: bool) -> Result<Option<&'static str>> {
    let Pair { unique, marker, key } = pair;
    let expiry = tx.store.current_expiry(None)?;
    let is_live_with_value = |key: &AnyKey, stored: Option<Stored>| {
        has_value(unique, marker, key, live(expiry.as_ref(), key, stored).as_ref())
    };
    let stored = tx.get_one(key).await?;
    let owner = tx.get_one(marker).await?.as_ref().map(Stored::owner).transpose()?;

    let (problem, action) = if owner.as_ref() == Some(key) {
        if has_value(unique, marker, key, stored.as_ref()) {
            return Ok(None);
        }
        ("has a value reserved for this entity, which does not have it", Action::Delete)
    } else {
        if !is_live_with_value(key, stored) {
            return Ok(None);
        }
        if let Some(owner) = &owner
            && is_live_with_value(owner, tx.get_one(owner).await?)
        {
            return Ok(Some("has the same value in another entity; change one of them"));
        }
        let claim = Stored::marker(marker, tx.store.new_version(), key)?;
        ("does not have this entity's value reserved for it", Action::Put(claim, Keep::Nothing))
    };
    if is_repair {
        tx.submit_all(vec![Mutation::new(marker.clone(), Expect::Anything, action)]).await?;
    }
    Ok(Some(problem))
}
