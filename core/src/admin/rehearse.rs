//! Trying out an open that has entities to rewrite. Once it has rewritten one, failing would leave a
//! store that neither version suits, so whatever could make it fail is looked for first.

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_128;

use super::misfits::{Fit, Replacement};
use super::moves::{check_destinations, check_movable, taken};
use crate::catalogue::{Kind, Reference, Schema, Unique};
use crate::database::{Database, EntityScan, Gets};
use crate::index::Entries;
use crate::values::{AnyKey, Error, Result, Stored};

/// The keys that entities would move to, and the markers of their unique values. A hash of each
/// keeps a million in a few tens of megabytes.
#[derive(Default)]
struct Claims(HashSet<u128>);

impl Claims {
    fn is_first(&mut self, key: &AnyKey) -> bool {
        self.0.insert(xxh3_128(key.as_bytes()))
    }
}

/// Sees that each entity of a kind, as `fit` would rewrite it, has a place in the kind as it is to be.
pub(super) async fn rehearse_kind(
    db: &Database,
    kind: &Kind,
    schema: Option<&Schema>,
    fit: Option<&Fit>,
) -> Result<()> {
    let store = &*db.store;
    let expires = schema.map_or_else(|| kind.expires.clone(), |schema| kind.expiry_with(schema));
    let now = store.now();
    let mut scan = EntityScan::new(store.backend.view().await?, kind.keys());
    let mut claims = Claims::default();
    while let Some(entities) = scan.next().await? {
        let mut routes = Vec::new();
        let mut referring = Vec::new();
        let mut claimed = Vec::new();
        for (key, old) in entities {
            let replacement = match fit {
                Some(fit) => fit.replacement(store, &key, &old)?,
                None => None,
            };
            let (new_key, stored) = match &replacement {
                Some(replacement) => (&replacement.new_key, &replacement.stored),
                None => (&key, &old),
            };
            Entries::new(new_key, stored, &kind.indexes)
                .map_err(|error| error.within("this entity cannot be indexed").with_key(&key))?;
            for aggregate in &kind.aggregates {
                let refused =
                    |error: Error| error.within("this entity cannot be counted").with_key(&key);
                aggregate.share_of(new_key, stored).map_err(refused)?;
            }
            let has_expired = kind.has_expired(stored, now)
                || expires.as_ref().is_some_and(|name| stored.is_due(name, now));
            if !has_expired {
                claim_values(kind, new_key, stored, &mut claims)
                    .map_err(|error| error.with_key(&key))?;
                if fit.is_some_and(Fit::migrates) {
                    for unique in &kind.uniques {
                        let marker = unique.marker_of(new_key, stored)?;
                        claimed.extend(marker.map(|marker| (unique, key.clone(), marker)));
                    }
                }
                for reference in &kind.references {
                    let targets = reference.targets_of(new_key, stored)?;
                    referring
                        .extend(targets.into_iter().map(|target| (reference, key.clone(), target)));
                }
            }
            if *new_key != key {
                check_movable(Some(kind), &key)?;
                if !claims.is_first(new_key) {
                    return Err(taken(&key, new_key));
                }
                routes.extend(replacement.as_ref().map(Replacement::route));
            }
        }
        check_destinations(db, &routes).await?;
        check_targets(db, &referring).await?;
        check_freed_in_time(db, &claimed).await?;
    }
    Ok(())
}

/// Each item is a reference, an entity that holds it, and what that refers to.
async fn check_targets(db: &Database, referring: &[(&Reference, AnyKey, AnyKey)]) -> Result<()> {
    let targets: Vec<_> = referring.iter().map(|(_, _, target)| target.clone()).collect();
    let view = db.store.backend.view().await?;
    let mut entities = Gets::new(&*view, &targets);
    for (reference, holder, target) in referring {
        let is_there = entities.next().await?.is_some() && target.namespace() == holder.namespace();
        // Both may have been deleted since the scan began.
        if !is_there && db.get_one(holder).await?.is_some() {
            return Err(reference.dangling(holder, target));
        }
    }
    Ok(())
}

/// A migration goes by key, so an entity cannot take a value that a later one has yet to give up.
/// Each item is a constraint, an entity, and the marker that it will need.
async fn check_freed_in_time(db: &Database, claimed: &[(&Unique, AnyKey, AnyKey)]) -> Result<()> {
    let markers: Vec<_> = claimed.iter().map(|(_, _, marker)| marker.clone()).collect();
    let view = db.store.backend.view().await?;
    let mut found = Gets::new(&*view, &markers);
    for (unique, key, _) in claimed {
        if let Some(marker) = found.next().await?
            && marker.owner()? > *key
        {
            let advice = "it cannot be migrated while the constraint stands (call `remove_unique`, and `open` adds it again)";
            return Err(unique.violation(key).within(advice));
        }
    }
    Ok(())
}

fn claim_values(kind: &Kind, key: &AnyKey, stored: &Stored, claims: &mut Claims) -> Result<()> {
    for unique in &kind.uniques {
        if unique.marker_of(key, stored)?.is_some_and(|marker| !claims.is_first(&marker)) {
            return Err(unique.violation(key));
        }
    }
    Ok(())
}
