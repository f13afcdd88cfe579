//! A write to one entity, as a function of what is stored.
//!
//! A backend applies it wherever it holds the current entity and can keep that from changing: so
//! preconditions, merging and index upkeep are written once, and a blind put never has to retry.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::merge::Merge;
use super::queue::QueueStep;
use super::total::Total;
use super::writer::Writer;
use crate::catalogue::{
    Catalogue, Generation, Index, IndexClass, IndexRef, IndexState, Kind, Schema,
};
use crate::index::{Entries, Entry, Leaves};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored, Version};

/// A write to one entity.
#[derive(Clone, Debug)]
pub struct Mutation {
    pub(crate) key: AnyKey,
    pub(crate) expect: Expect,
    pub(crate) action: Action,
    /// The program that sent it. There is none for the store's own writes, and for those that have
    /// been checked already.
    pub(crate) writer: Option<Writer>,
    /// Rules added after this generation have not been checked against this write.
    pub(crate) as_of: Generation,
    /// An entity that has expired by this time counts as absent. The store's own writes have none.
    pub(crate) now: Option<i64>,
    /// The entries of the entity to put, as of a catalogue epoch.
    pub(crate) planned: Option<(u64, Entries)>,
}

/// What a mutation needs to find at its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expect {
    Anything,
    Absent,
    /// No entity, and none has ever had the key: its id was just drawn.
    Unused,
    Version(Version),
    /// With any other version the entity is left as it is, which is no error.
    Unchanged(Version),
    /// An entity that has not expired is left as it is, which is no error.
    Expired,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Put(Stored, Keep),
    Delete,
    /// Brings the entity up to the catalogue: adds its entries to the indexes being built, and
    /// takes out the properties being removed.
    Reindex,
    /// Adds to the total of an aggregate, and stores the total with this version.
    Add(Total, Version),
    /// Takes a subscription's queue one step on. If the queue changes, it gets this version.
    Step(Box<QueueStep>, Version),
}

/// What a put keeps of the entity that it replaces.
#[derive(Clone, Debug)]
pub(crate) enum Keep {
    Nothing,
    /// The properties that the model does not have, and these others.
    UnknownAnd(&'static Schema, SmallVec<[&'static str; 1]>),
}

/// What a [`Mutation`] does to the store.
#[derive(Debug)]
pub struct Change<'a> {
    /// The key index of the entity's kind.
    pub kind: IndexRef,
    /// The entity afterwards, or none if it is absent.
    pub stored: Option<Stored>,
    /// The entries that it had.
    pub before: Entries,
    /// The entries that it must have.
    pub after: Cow<'a, Entries>,
}

impl Change<'_> {
    /// The entries to remove.
    pub fn removed(&self) -> impl Iterator<Item = Entry<'_>> {
        self.before.iter().filter(|entry| !self.after.contains(*entry))
    }

    /// The entries to write, each with the entity if the entry is to *carry* a copy of the entity.
    ///
    /// The entries of a composite index carry one if their copies come to at most `carried_bytes`.
    /// So if the entity `is_rewritten`, those that it had already are written again.
    #[inline]
    pub fn added(
        &self,
        is_rewritten: bool,
        carried_bytes: usize,
    ) -> impl Iterator<Item = (Entry<'_>, Option<&Stored>)> {
        self.after.iter().filter_map(move |entry| {
            let can_carry = entry.index.class != IndexClass::BuiltIn && carried_bytes > 0;
            let may_be_stale = can_carry && is_rewritten;
            if !may_be_stale && self.before.contains(entry) {
                return None;
            }
            let fits = |stored: &&Stored| {
                let copies = self.after.of_index(entry.index).len();
                copies * stored.as_bytes().len() <= carried_bytes
            };
            let carried = if can_carry { self.stored.as_ref().filter(fits) } else { None };
            Some((entry, carried))
        })
    }
}

impl Mutation {
    pub(crate) fn new(key: AnyKey, expect: Expect, action: Action) -> Self {
        Self {
            key,
            expect,
            action,
            writer: None,
            as_of: Generation::LAST,
            now: None,
            planned: None,
        }
    }

    /// The entity that it writes.
    pub fn key(&self) -> &AnyKey {
        &self.key
    }

    /// Whether the key's id was just drawn at random. A backend whose reads are costly may
    /// then apply this to nothing, provided that its write fails if something is there.
    pub fn has_fresh_key(&self) -> bool {
        self.expect == Expect::Unused
    }

    /// Whether it is part of an index build. Even if it changes nothing, or the entity is absent,
    /// it must keep any write that was prepared before the build from landing afterwards.
    pub fn is_reindex(&self) -> bool {
        matches!(self.action, Action::Reindex)
    }

    /// Whether it adds to whatever is stored. A transaction need not have read the key of such a
    /// mutation. If it has not, the commit applies it to the latest entity, and another's write
    /// there is no conflict.
    pub fn commutes(&self) -> bool {
        matches!(self.action, Action::Add(..))
    }

    /// Whether what is stored can make it fail. An automatic id that is taken is just drawn again.
    pub(crate) fn is_conditional(&self) -> bool {
        matches!(self.expect, Expect::Absent | Expect::Version(_))
    }

    /// About how many bytes it will write.
    pub fn size(&self) -> usize {
        let entity = self.sent().map_or(0, |stored| stored.as_bytes().len());
        let entries = self.planned.iter().flat_map(|(_, entries)| entries.iter());
        self.key.as_bytes().len() + entity + entries.map(|entry| entry.bytes.len()).sum::<usize>()
    }

    /// Whether it deletes an entity that others may refer to.
    pub(crate) fn may_cascade(&self, catalogue: &Catalogue) -> bool {
        matches!(self.action, Action::Delete)
            && catalogue.kind_of(&self.key).is_some_and(Kind::is_referenced)
    }

    /// Whether it stores properties that no model has declared.
    pub(crate) fn is_dynamic_put(&self) -> bool {
        matches!(self.action, Action::Put(_, Keep::Nothing))
    }

    /// The entity that it was given to store.
    pub(crate) fn sent(&self) -> Option<&Stored> {
        match &self.action {
            Action::Put(stored, _) => Some(stored),
            Action::Delete | Action::Reindex | Action::Add(..) | Action::Step(..) => None,
        }
    }

    /// Works out the entries ahead of time: a write over a limit is then refused before any is
    /// sent, and the work is done by the caller's thread and not by the one that commits for
    /// everybody.
    pub(crate) fn plan(&mut self, catalogue: &Catalogue) -> Result<()> {
        let Some(stored) = self.sent() else { return Ok(()) };
        let Some(kind) = catalogue.kind_of(&self.key) else { return Ok(()) };
        let entries = Entries::new(&self.key, stored, &kind.indexes)
            .map_err(|error| error.with_key(&self.key))?;
        self.planned = Some((catalogue.epoch, entries));
        Ok(())
    }

    /// Like [`plan`](Self::plan), for a write whose batch will first add the indexes of `added` to
    /// the catalogue.
    pub(crate) fn plan_with(&mut self, catalogue: &Catalogue, added: &Catalogue) -> Result<()> {
        let Some(stored) = self.sent() else { return Ok(()) };
        let named = |error: Error| error.with_key(&self.key);
        let leaves = Leaves::of(stored.record()).map_err(named)?;
        let kinds = [catalogue, added].into_iter().filter_map(|part| part.kind_of(&self.key));
        let indexes = kinds.flat_map(|kind| leaves.among(&kind.indexes));
        let entries = Entries::of_leaves(&self.key, &leaves, indexes).map_err(named)?;
        // No stored catalogue has this epoch, so the entries count only towards the write's size.
        self.planned = Some((u64::MAX, entries));
        Ok(())
    }

    /// What the write does, given the entity as it is now. An error refuses the write.
    pub fn apply(&self, current: Option<&Stored>, catalogue: &Catalogue) -> Result<Change<'_>> {
        let Some(kind) = catalogue.kind_of(&self.key) else {
            return self.apply_without_kind(current);
        };
        if kind.has_rules_after(self.as_of) {
            return Err(Error::stale().with_key(&self.key));
        }
        let stored = self.new_entity(current, Some(kind))?;
        let named = |error: Error| error.with_key(&self.key);
        let before = self.entries_before(current, kind).map_err(named)?;
        let after = self.entries_after(stored.as_ref(), kind, catalogue.epoch).map_err(named)?;
        Ok(Change { kind: kind.keys(), stored, before, after })
    }

    /// A kind that the store does not have has no entities. A put adds its kind first, so it comes
    /// here only if the kind has been pruned since.
    fn apply_without_kind(&self, current: Option<&Stored>) -> Result<Change<'_>> {
        if current.is_some() {
            return Err(Error::corrupt("the catalogue, which lacks this kind,").with_key(&self.key));
        }
        match self.new_entity(None, None)? {
            Some(_) => Err(Error::stale().with_key(&self.key)),
            None => Ok(Change {
                kind: Kind::default().keys(),
                stored: None,
                before: Entries::default(),
                after: Cow::default(),
            }),
        }
    }

    fn entries_before(&self, current: Option<&Stored>, kind: &Kind) -> Result<Entries> {
        let Some(current) = current else { return Ok(Entries::default()) };
        // A build adds the entries of its indexes as if none were there.
        let is_reindex = self.is_reindex();
        let is_wanted = |index: &Index| !is_reindex || index.state != IndexState::Building;
        Entries::existing(&self.key, current, &kind.indexes, is_wanted)
    }

    fn entries_after(
        &self,
        stored: Option<&Stored>,
        kind: &Kind,
        epoch: u64,
    ) -> Result<Cow<'_, Entries>> {
        let Some(stored) = stored else { return Ok(Cow::default()) };
        let is_as_sent =
            self.sent().is_some_and(|sent| std::ptr::eq(sent.as_bytes(), stored.as_bytes()));
        match &self.planned {
            Some((planned_at, entries)) if is_as_sent && *planned_at == epoch => {
                Ok(Cow::Borrowed(entries))
            }
            _ => Entries::new(&self.key, stored, &kind.indexes).map(Cow::Owned),
        }
    }

    /// The entity afterwards, if the precondition holds and the kind's declarations allow it.
    pub(crate) fn new_entity(
        &self,
        current: Option<&Stored>,
        kind: Option<&Kind>,
    ) -> Result<Option<Stored>> {
        let has_expired = |stored: &Stored| match (kind, self.now) {
            (Some(kind), Some(now)) => kind.has_expired(stored, now),
            _ => false,
        };
        let named = |error: Error| error.with_key(&self.key);
        let live = current.filter(|stored| !has_expired(stored));
        if self.spares(current, live) {
            return Ok(current.cloned());
        }
        self.check_precondition(live).map_err(named)?;
        let Some(mut new) = self.merge_unknown(live).map_err(named)? else { return Ok(None) };
        if let Some(kind) = kind {
            new = new.without(&self.key, &kind.removing).map_err(named)?;
            // The sweep that ends an expiry may have passed this key already.
            if kind.expiry_stopped_at.is_some() && has_expired(&new) {
                return Ok(None);
            }
        }
        // Writes can land in another order than their versions were drawn in, and clocks differ.
        let is_programs_put = matches!(self.action, Action::Put(..)) && self.now.is_some();
        if is_programs_put && let Some(current) = current {
            let version = new.version().above(current.version());
            if version != new.version() {
                new = new.with_version(version);
            }
        }
        if let Some(writer) = self.writer {
            writer.check(kind, &self.key, current, &new).map_err(named)?;
        }
        Ok(Some(new))
    }

    /// Whether it leaves the entity as it is, with no error.
    fn spares(&self, current: Option<&Stored>, live: Option<&Stored>) -> bool {
        match self.expect {
            Expect::Unchanged(version) => current.is_some_and(|stored| stored.version() != version),
            Expect::Expired => live.is_some(),
            _ => false,
        }
    }

    fn check_precondition(&self, current: Option<&Stored>) -> Result<()> {
        match (self.expect, current) {
            (Expect::Absent | Expect::Unused, Some(_)) => {
                Err(Error::new(ErrorKind::AlreadyExists, "an entity has this key already"))
            }
            (Expect::Version(_), None) => {
                Err(Error::new(ErrorKind::NotFound, "the entity has been deleted"))
            }
            (Expect::Version(version), Some(current)) if current.version() != version => Err(
                Error::new(ErrorKind::Conflict, "the entity has been written since it was read"),
            ),
            _ => Ok(()),
        }
    }

    /// What the action leaves stored. A model's put keeps the properties that the model lacks.
    fn merge_unknown(&self, current: Option<&Stored>) -> Result<Option<Stored>> {
        match (&self.action, current) {
            (Action::Put(new, Keep::UnknownAnd(schema, kept)), Some(old)) => {
                Merge::new(schema, kept).entity(&self.key, new, old).map(Some)
            }
            (Action::Put(new, _), _) => Ok(Some(new.clone())),
            (Action::Reindex, _) => Ok(current.cloned()),
            (Action::Delete, _) => Ok(None),
            (Action::Add(change, version), _) => change.added_to(&self.key, current, *version),
            (Action::Step(step, version), _) => step.applied_to(&self.key, current, *version),
        }
    }
}
