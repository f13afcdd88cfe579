//! Finding the *misfits*, the stored entities that do not suit a model, and rewriting them.
//!
//! A rewritten entity is no misfit, so none is rewritten twice and no checkpoint is needed.

use super::migrate::Chain;
use super::moves::move_with_descendants;
use super::renames::Rename;
use crate::backend::BATCH_BYTES;
use crate::catalogue::{Generation, Kind, Schema, Unchecked};
use crate::database::{Database, EntityScan, Rewrite, Store, Work};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored, Version};
use crate::write::{Action, Expect, Keep, Mutation, Writer};

/// How often a kind is scanned before its misfits are given up on.
const SCANS: usize = 20;
/// How many entities a sample has, on a local store and on one where each is a request.
const LOCAL_SAMPLE: u64 = 10_000;
const SHARED_SAMPLE: u64 = 250;

/// How much of a kind has to be read to know that it has no misfits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// The catalogue shows that every entity suits the model.
    Nothing,
    /// The catalogue shows no change, but the model runs code that may have changed.
    Sample,
    All,
}

/// Tells whether entities suit one model, and what to make of those that do not.
pub(super) struct Fit {
    unchecked: Unchecked,
    rewrites: Vec<Candidate>,
    /// An entity that has expired by one of these properties at one of these times is absent.
    expiries: Vec<(String, i64)>,
    /// Whether the model is that of an earlier version, which is starting again.
    is_restart: bool,
    /// The migrations that each entity is to go through first.
    migrations: Option<Chain>,
}

/// A rewrite to the model, and what it may rename.
struct Candidate {
    rewrite: Rewrite,
    /// The change of names from the rewrite's old model.
    rename: Option<Rename>,
    /// The change of names from the store's model, while the rename is being deployed.
    rename_from_store: Option<Rename>,
}

/// What one entity is to become.
pub(super) struct Replacement {
    pub(super) key: AnyKey,
    pub(super) version: Version,
    pub(super) new_key: AnyKey,
    pub(super) stored: Stored,
}

impl Fit {
    pub(super) fn new(
        store: &Store,
        schema: &'static Schema,
        kind: &Kind,
        rewrites: &[Rewrite],
    ) -> Self {
        let candidate = |rewrite: &Rewrite| Candidate {
            rewrite: rewrite.clone(),
            rename: Rename::of(rewrite),
            rename_from_store: Rename::from_store(kind, rewrite),
        };
        let mut fit = Self::for_restart(store, schema, kind);
        fit.is_restart = false;
        fit.expiries.extend(schema.expires.map(|name| (name.to_owned(), store.now())));
        fit.rewrites = rewrites
            .iter()
            .filter(|rewrite| rewrite.new.kind == schema.kind)
            .map(candidate)
            .collect();
        fit
    }

    /// One without the model's rewrites or its expiry, which would undo a later version's work.
    pub(super) fn for_restart(store: &Store, schema: &'static Schema, kind: &Kind) -> Self {
        let expiry = kind.expires.clone().map(|name| (name, kind.expiry_time(store.now())));
        Self {
            unchecked: Unchecked::of(schema, kind),
            rewrites: Vec::new(),
            expiries: Vec::from_iter(expiry),
            is_restart: true,
            migrations: None,
        }
    }

    pub(super) fn after(self, migrations: Chain) -> Self {
        Self { migrations: Some(migrations), ..self }
    }

    pub(super) fn extent(&self) -> Extent {
        if !self.unchecked.is_empty() || self.renames_from_store() {
            return Extent::All;
        }
        let properties = &self.unchecked.schema.properties;
        let has_opaque = properties.iter().any(|(_, declared)| declared.is_opaque());
        let has_rename = self.rewrites.iter().any(|candidate| candidate.rename.is_some());
        if has_opaque || has_rename { Extent::Sample } else { Extent::Nothing }
    }

    /// Whether a rewrite may move values from names that the store's model writes.
    pub(super) fn renames_from_store(&self) -> bool {
        self.rewrites.iter().any(|candidate| candidate.rename_from_store.is_some())
    }

    /// What an entity is to become, if it changes. It is an error if nothing makes it suit the
    /// model.
    pub(super) fn replacement(
        &self,
        store: &Store,
        key: &AnyKey,
        old: &Stored,
    ) -> Result<Option<Replacement>> {
        let Some(migrations) = &self.migrations else {
            return self.replacement_of_misfit(store, key, old);
        };
        let Some(stored) = migrations.run(store, key, old)? else { return Ok(None) };
        if let Some(rewritten) = self.replacement_of_misfit(store, key, &stored)? {
            return Ok(Some(rewritten));
        }
        let version = old.version();
        Ok(Some(Replacement { key: key.clone(), version, new_key: key.clone(), stored }))
    }

    /// Whether an entity that it has checked suits the model only in a form of NDB's.
    pub(super) fn has_met_ndb_forms(&self) -> bool {
        self.unchecked.has_met_ndb_forms.load(std::sync::atomic::Ordering::Relaxed)
    }

    pub(super) fn migrates(&self) -> bool {
        self.migrations.is_some()
    }

    fn replacement_of_misfit(
        &self,
        store: &Store,
        key: &AnyKey,
        old: &Stored,
    ) -> Result<Option<Replacement>> {
        if self.expiries.iter().any(|(property, now)| old.is_due(property, *now)) {
            return Ok(None);
        }
        let rewritten = match self.unchecked.check(key, old) {
            Ok(()) => self.rename(store, key, old),
            Err(problem) => self.rewrite(store, key, old, &problem).map(Some),
        };
        let Some((new_key, stored)) = rewritten.map_err(|error| error.with_key(key))? else {
            return Ok(None);
        };
        if let Err(problem) = self.unchecked.check(&new_key, &stored) {
            let message = format!("after its rewrite, {problem}");
            return Err(Error::new(ErrorKind::Incompatible, message).with_key(key));
        }
        Ok(Some(Replacement { key: key.clone(), version: old.version(), new_key, stored }))
    }

    /// For an entity that the model cannot read: the first rewrite that can.
    fn rewrite(
        &self,
        store: &Store,
        key: &AnyKey,
        old: &Stored,
        problem: &Error,
    ) -> Result<(AnyKey, Stored)> {
        for candidate in &self.rewrites {
            if let Some(rewritten) = candidate.rewrite.run(store, key, old)? {
                return Ok(rewritten);
            }
        }
        let way_out = if self.is_restart {
            "A later version of this program has stored it. To go back for good, stop that one, run \
             `kinstore allow-rollback`, and deploy with a `Manifest::rewrite` for such entities"
        } else if self.rewrites.is_empty() {
            "Rewrite such entities with `Manifest::rewrite`, or change the model: an `Option` or a \
             `default` reads a missing property, and `rename` stores a field under a new name"
        } else {
            "No rewrite's old model can read it either"
        };
        let Schema { kind, type_name, .. } = self.unchecked.schema;
        let message = format!("this `{kind}` does not suit `{type_name}`: {problem}. {way_out}");
        Err(Error::new(ErrorKind::Incompatible, message))
    }

    /// For an entity that the model can read: the first rewrite that has values to move, if any.
    fn rename(
        &self,
        store: &Store,
        key: &AnyKey,
        old: &Stored,
    ) -> Result<Option<(AnyKey, Stored)>> {
        for Candidate { rewrite, rename, rename_from_store } in &self.rewrites {
            let rename = if rewrite.old.is_some() { rename } else { rename_from_store };
            if let Some(rename) = rename
                && rename.is_due(old)?
                && let Some((new_key, stored)) = rewrite.run(store, key, old)?
                && !rename.is_due(&stored)?
            {
                return Ok(Some((new_key, stored)));
            }
        }
        for candidate in &self.rewrites {
            candidate.check_nothing_to_move(store, key, old)?;
        }
        Ok(None)
    }
}

impl Candidate {
    /// An entity that has some of the new names is not rewritten, since the function could
    /// overwrite later values with old ones. If it has values to move all the same, it is refused.
    fn check_nothing_to_move(&self, store: &Store, key: &AnyKey, old: &Stored) -> Result<()> {
        let Some(rename) = &self.rename_from_store else { return Ok(()) };
        let Some(old_name) = rename.old_name_in(old)? else { return Ok(()) };
        let Some((_, rewritten)) = self.rewrite.run(store, key, old)? else { return Ok(()) };
        let Some(new_name) = rename.difference(old, &rewritten)? else { return Ok(()) };
        let message = format!(
            "it has `{old_name}`, and the rewrite would change its `{new_name}`, but it has been rewritten or \
             written under the new names before. Rewrite from the model that the store has now, after removing \
             any outdated property with `remove_property`"
        );
        Err(Error::new(ErrorKind::Incompatible, message))
    }
}

/// Whether there are misfits. It fails on the first, unless that can be rewritten.
pub(super) async fn has_misfits(
    db: &Database,
    fit: &Fit,
    kind: &Kind,
    extent: Extent,
) -> Result<bool> {
    let store = &*db.store;
    let most = match extent {
        Extent::Nothing => return Ok(false),
        Extent::Sample if store.capabilities.is_shared => SHARED_SAMPLE,
        Extent::Sample => LOCAL_SAMPLE,
        Extent::All => u64::MAX,
    };
    let view = store.backend.view().await?;
    let is_reported = extent == Extent::All;
    let total = if is_reported { store.total_to_report(&*view, kind).await? } else { 0 };
    let mut scan = EntityScan::new(view, kind.keys());
    let mut done = 0;
    while done < most
        && let Some(entities) = scan.next().await?
    {
        for (key, stored) in &entities {
            if fit.replacement(store, key, stored)?.is_some() {
                return Ok(true);
            }
        }
        done += entities.len() as u64;
        if is_reported {
            store.report(Work::Checking, fit.unchecked.schema.kind, done, total);
        }
    }
    Ok(false)
}

/// Leaves no misfit, or fails on one that cannot be rewritten. It fails as stale if the kind is
/// narrowed after `proposed_at`, since the model may then no longer be declared.
pub(super) async fn rewrite_misfits(
    db: &Database,
    fit: &Fit,
    kind: &Kind,
    proposed_at: Generation,
) -> Result<()> {
    let writer =
        Writer { schema: None, declared_at: proposed_at, opened_at: proposed_at, is_rewrite: true };
    for _ in 0..SCANS {
        if rewrite_in_one_scan(db, fit, kind, writer).await? {
            return Ok(());
        }
    }
    let name = fit.unchecked.schema.kind;
    let message = format!("another program keeps writing `{name}` in its old form; stop that one");
    Err(Error::new(ErrorKind::Conflict, message))
}

/// Rewrites the misfits that one scan finds, and says whether none can be left.
async fn rewrite_in_one_scan(
    db: &Database,
    fit: &Fit,
    kind: &Kind,
    writer: Writer,
) -> Result<bool> {
    let store = &*db.store;
    let work = if fit.rewrites.is_empty() { Work::Checking } else { Work::Rewriting };
    let view = store.backend.view().await?;
    let total = store.total_to_report(&*view, kind).await?;
    let mut scan = EntityScan::new(view, kind.keys());
    let mut done = 0;
    let mut is_finished = true;
    while let Some(entities) = scan.next().await? {
        // A rewrite can make large entities of small ones, so its output is batched too.
        let mut left = entities.iter();
        while left.len() > 0 {
            let mut in_place = Vec::new();
            let mut moves = Vec::new();
            let mut bytes = 0;
            while bytes < BATCH_BYTES
                && let Some((key, stored)) = left.next()
            {
                let Some(replacement) = fit.replacement(store, key, stored)? else { continue };
                bytes += replacement.stored.as_bytes().len();
                if replacement.new_key == *key {
                    in_place.push(replacement);
                } else {
                    moves.push(replacement);
                }
            }
            // An entity that moves may take misfits behind the scan with it.
            is_finished &= moves.is_empty();
            is_finished &= replace_in_place(db, in_place, writer).await?;
            move_with_descendants(db, moves, writer).await?;
        }
        done += entities.len() as u64;
        store.report(work, fit.unchecked.schema.kind, done, total);
    }
    Ok(is_finished)
}

/// Says whether all were replaced. One that has been written since it was read is not.
async fn replace_in_place(
    db: &Database,
    replacements: Vec<Replacement>,
    writer: Writer,
) -> Result<bool> {
    let puts = replacements.into_iter().map(|Replacement { key, version, stored, .. }| {
        let put = Mutation::new(key, Expect::Version(version), Action::Put(stored, Keep::Nothing));
        Mutation { writer: Some(writer), ..put }
    });
    let errors: Vec<_> = match db.submit(puts.collect()).await {
        Ok(outcomes) => outcomes.into_iter().filter_map(Result::err).collect(),
        Err(refusal) => vec![refusal],
    };
    let is_overtaken = |error: &Error| {
        !error.is_stale() && matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound)
    };
    match errors.iter().find(|error| !is_overtaken(error)) {
        Some(error) => Err(error.clone()),
        None => Ok(errors.is_empty()),
    }
}
