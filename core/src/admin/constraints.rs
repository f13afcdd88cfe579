//! Holding stored entities to a new unique constraint or reference, which every writer keeps by
//! now.

use xxhash_rust::xxh3::xxh3_64;

use super::pass::Pass;
use crate::backend::BATCH_BYTES;
use crate::catalogue::{Catalogue, Generation, Kind, Reference, Unique};
use crate::database::{Database, TRANSACTION_CHUNK, Work};
use crate::values::{AnyKey, Error, Result};
use crate::write::Rule;

/// How many of the entities that break it an error lists.
const REPORTED: usize = 20;

/// A rule that stored entities can break.
pub(super) struct Constraint<'a> {
    rule: &'a dyn Rule,
    id: u32,
    what: &'static str,
    work: Work,
    /// The property by which its kind expires. An entity that has expired is passed over.
    expires: Option<&'a str>,
}

impl<'a> Constraint<'a> {
    pub(super) fn unique(rule: &'a Unique, expires: Option<&'a str>) -> Self {
        Self { rule, id: rule.id, what: "a unique constraint", work: Work::Reserving, expires }
    }

    pub(super) fn reference(rule: &'a Reference, expires: Option<&'a str>) -> Self {
        Self { rule, id: rule.id, what: "a reference", work: Work::Checking, expires }
    }

    /// Applies it to each entity of a kind, and fails with a list of those that break it.
    pub(super) async fn impose(&self, db: &Database, name: &str, kind: &Kind) -> Result<()> {
        // Programs share a pass only if they pass over the same entities.
        let job =
            format!("reserve {} {}", self.id, xxh3_64(self.expires.unwrap_or_default().as_bytes()));
        let mut pass =
            Pass::resume(&db.store, self.work, name, kind.keys(), &job, Generation(self.id))
                .await?;
        let mut refusals = Vec::new();
        let mut count = 0;
        let mut next = pass.next().await?;
        while let Some(keys) = next {
            let refused = self.apply(db, &keys).await?;
            count += refused.len();
            refusals.extend(refused);
            refusals.truncate(REPORTED);
            // The checkpoint must not pass an entity that breaks it.
            next = if count == 0 { pass.next().await? } else { pass.next_unsaved().await? };
        }
        let Some(first) = refusals.first() else { return Ok(()) };
        pass.abandon().await?;
        let listed: String = refusals.iter().map(|refusal| format!("\n  {refusal}")).collect();
        let message = format!(
            "{} was not added to `{name}`; change or delete the entities that break it ({count}):{listed}",
            self.what
        );
        Err(Error::new(first.kind(), message).with_properties(first.properties()))
    }

    /// Applies it to these entities, a transaction at a time, and says why it refuses some.
    pub(super) async fn apply(&self, db: &Database, mut keys: &[AnyKey]) -> Result<Vec<Error>> {
        let mut refusals = Vec::new();
        while !keys.is_empty() {
            let offered = &keys[..keys.len().min(TRANSACTION_CHUNK)];
            let apply = async |tx: &Database| self.apply_to_first(tx, offered).await;
            let (taken, refused) = db.retry(db.store.settings.deadline, apply).await?;
            keys = &keys[taken..];
            refusals.extend(refused);
        }
        Ok(refusals)
    }

    /// It takes as many entities as make a batch, and returns how many keys that was.
    async fn apply_to_first(&self, tx: &Database, keys: &[AnyKey]) -> Result<(usize, Vec<Error>)> {
        let pending = tx.pending()?;
        if !self.is_in(&pending.catalogue) {
            return Err(Error::stale());
        }
        let now = tx.store.now();
        let found = tx.get_first_stored(keys, BATCH_BYTES).await?;
        let taken = found.len();
        let mut entities = Vec::new();
        for (key, stored) in keys.iter().zip(found) {
            let Some(stored) = stored else { continue };
            if !self.expires.is_some_and(|property| stored.is_due(property, now)) {
                entities.push((key.clone(), stored));
            }
        }
        let (draft, refused) = tx.draft_backfill(self.rule, entities, &pending.catalogue).await?;
        pending.add(draft)?;
        Ok((taken, refused))
    }

    fn is_in(&self, catalogue: &Catalogue) -> bool {
        catalogue.kinds.values().any(|kind| {
            kind.uniques.iter().any(|it| it.id == self.id)
                || kind.references.iter().any(|it| it.id == self.id)
        })
    }
}
