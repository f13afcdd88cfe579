//! Trying out an open that has entities to rewrite. Once it has rewritten one, failing would leave
//! a store that neither version suits, so whatever could make it fail is looked for first.

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_128;

use super::misfits::{Fit, Replacement};
use super::moves::{check_destinations, check_movable, destination_taken};
use crate::catalogue::{Kind, Reference, Schema, Unique};
use crate::database::{Database, EntityScan, Gets};
use crate::index::Entries;
use crate::values::{AnyKey, Result, Stored};

/// The keys that entities would move to, and the markers of their unique values. A hash of each
/// keeps a million in a few tens of megabytes.
#[derive(Default)]
struct Claims(HashSet<u128>);

impl Claims {
    /// Claims a key, and says whether it was free.
    fn insert(&mut self, key: &AnyKey) -> bool {
        self.0.insert(xxh3_128(key.as_bytes()))
    }
}

/// An entity that one of a kind's entities will refer to.
struct NeededTarget<'a> {
    reference: &'a Reference,
    referrer: AnyKey,
    target: AnyKey,
}

/// The marker of a unique value that a migrated entity will have.
struct NeededMarker<'a> {
    unique: &'a Unique,
    owner: AnyKey,
    marker: AnyKey,
}

/// Sees that each entity of a kind, as `fit` would rewrite it, has a place in the kind as it is to
/// be.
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
        let mut targets = Vec::new();
        let mut markers = Vec::new();
        for (key, old) in entities {
            let replacement = match fit {
                Some(fit) => fit.replacement(store, &key, &old)?,
                None => None,
            };
            let (new_key, stored) = match &replacement {
                Some(replacement) => (&replacement.new_key, &replacement.stored),
                None => (&key, &old),
            };
            check_indexed_and_counted(kind, new_key, stored)
                .map_err(|error| error.with_key(&key))?;
            let has_expired = kind.has_expired(stored, now)
                || expires.as_ref().is_some_and(|name| stored.is_due(name, now));
            if !has_expired {
                claim_values(kind, new_key, stored, &mut claims)
                    .map_err(|error| error.with_key(&key))?;
                if fit.is_some_and(Fit::migrates) {
                    for unique in &kind.uniques {
                        if let Some(marker) = unique.marker_of(new_key, stored)? {
                            markers.push(NeededMarker { unique, owner: key.clone(), marker });
                        }
                    }
                }
                for reference in &kind.references {
                    for target in reference.targets_of(new_key, stored)? {
                        targets.push(NeededTarget { reference, referrer: key.clone(), target });
                    }
                }
            }
            if *new_key != key {
                check_movable(Some(kind), &key)?;
                if !claims.insert(new_key) {
                    return Err(destination_taken(&key, new_key));
                }
                routes.extend(replacement.as_ref().map(Replacement::route));
            }
        }
        check_destinations(db, &routes).await?;
        check_targets(db, &targets).await?;
        check_freed_in_time(db, &markers).await?;
    }
    Ok(())
}

/// Fails unless each of a kind's indexes and aggregates can hold an entity.
fn check_indexed_and_counted(kind: &Kind, key: &AnyKey, stored: &Stored) -> Result<()> {
    Entries::new(key, stored, &kind.indexes)
        .map_err(|error| error.within("this entity cannot be indexed"))?;
    for aggregate in &kind.aggregates {
        aggregate
            .share_of(key, stored)
            .map_err(|error| error.within("this entity cannot be counted"))?;
    }
    Ok(())
}

/// Fails if a reference would dangle.
async fn check_targets(db: &Database, needed: &[NeededTarget<'_>]) -> Result<()> {
    let targets: Vec<_> = needed.iter().map(|needed| needed.target.clone()).collect();
    let view = db.store.backend.view().await?;
    let mut entities = Gets::new(&*view, &targets);
    for NeededTarget { reference, referrer, target } in needed {
        let is_there =
            entities.next().await?.is_some() && target.namespace() == referrer.namespace();
        // Both may have been deleted since the scan began.
        if !is_there && db.get_one(referrer).await?.is_some() {
            return Err(reference.dangling(referrer, target));
        }
    }
    Ok(())
}

/// A migration goes by key, so an entity cannot take a value that a later one has yet to give up.
async fn check_freed_in_time(db: &Database, needed: &[NeededMarker<'_>]) -> Result<()> {
    let markers: Vec<_> = needed.iter().map(|needed| needed.marker.clone()).collect();
    let view = db.store.backend.view().await?;
    let mut found = Gets::new(&*view, &markers);
    for NeededMarker { unique, owner, .. } in needed {
        if let Some(marker) = found.next().await?
            && marker.owner()? > *owner
        {
            let advice = "it cannot be migrated while the constraint stands (call `remove_unique`, and `open` adds it again)";
            return Err(unique.violation(owner).within(advice));
        }
    }
    Ok(())
}

fn claim_values(kind: &Kind, key: &AnyKey, stored: &Stored, claims: &mut Claims) -> Result<()> {
    for unique in &kind.uniques {
        let Some(marker) = unique.marker_of(key, stored)? else { continue };
        if !claims.insert(&marker) {
            return Err(unique.violation(key));
        }
    }
    Ok(())
}
