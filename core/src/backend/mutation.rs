//! A write to one entity, as a function of what is stored.
//!
//! A backend applies it wherever it holds the current entity and can keep that from changing: so
//! preconditions, merging and index upkeep are written once, and a blind put never has to retry.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::merge::Merge;
use super::{Catalogue, Entries, Entry, Expiry, IndexRef, IndexState, Kind, Stored, Writer, live};
use crate::error::{Error, ErrorKind, Result};
use crate::key::AnyKey;
use crate::model::{Schema, Version};

/// A write to one entity.
#[derive(Debug)]
pub struct Mutation {
    pub(crate) key: AnyKey,
    pub(crate) expect: Expect,
    pub(crate) action: Action,
    /// There is none for the store's own writes, and for those that have been checked already.
    pub(crate) writer: Option<Writer>,
    /// The last id of the catalogue whose rules have been seen to: its unique constraints and,
    /// without a `writer`, its declarations.
    pub(crate) as_of: u32,
    /// An entity that has expired counts as absent.
    pub(crate) expiry: Option<Expiry>,
    /// The entries of the entity to put, as of a catalogue epoch.
    pub(crate) planned: Option<(u64, Entries)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expect {
    Anything,
    Absent,
    /// Absent too, and nothing has ever had the key: its id was just drawn.
    Unused,
    Version(Version),
    /// With any other version the entity is left as it is, which is no error.
    Unchanged(Version),
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Put(Stored, Keep),
    Delete,
    /// Brings the entity up to the catalogue: adds its entries to the indexes being built, and takes
    /// out the properties being removed.
    Reindex,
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
}

impl Mutation {
    pub(crate) fn new(key: AnyKey, expect: Expect, action: Action) -> Self {
        Self { key, expect, action, writer: None, as_of: u32::MAX, expiry: None, planned: None }
    }

    /// The entity that it writes.
    pub fn key(&self) -> &AnyKey {
        &self.key
    }

    /// Whether the key's id was just drawn at random. A backend for which a read is dear may
    /// then apply this to nothing, provided that its write fails if something is there.
    pub fn has_fresh_key(&self) -> bool {
        self.expect == Expect::Unused
    }

    /// Whether it is part of an index build. Even if it changes nothing, or the entity is absent, it
    /// must keep any write that was prepared before the build from landing afterwards.
    pub fn is_reindex(&self) -> bool {
        matches!(self.action, Action::Reindex)
    }

    /// Whether it has a precondition, bar that its automatic id is free.
    pub(crate) fn is_conditional(&self) -> bool {
        matches!(self.expect, Expect::Absent | Expect::Version(_))
    }

    /// About how many bytes it will write.
    pub fn size(&self) -> usize {
        let entity =
            if let Action::Put(stored, _) = &self.action { stored.as_bytes().len() } else { 0 };
        let entries = self.planned.iter().flat_map(|(_, entries)| entries.iter());
        self.key.as_bytes().len() + entity + entries.map(|entry| entry.bytes.len()).sum::<usize>()
    }

    /// Works out the entries ahead of time: a limit is then met before anything is written, and
    /// the work is done by the caller's thread and not by the one that commits for everybody.
    pub(crate) fn plan(&mut self, catalogue: &Catalogue) -> Result<()> {
        if let Action::Put(stored, _) = &self.action {
            let entries = Entries::new(&self.key, stored, &self.kind(catalogue)?.indexes);
            self.planned = Some((catalogue.epoch, entries.map_err(|it| it.with_key(&self.key))?));
        }
        Ok(())
    }

    /// What the write does, given the entity as it is now. An error refuses the write.
    pub fn apply(&self, current: Option<&Stored>, catalogue: &Catalogue) -> Result<Change<'_>> {
        self.change(current, catalogue).map_err(|error| error.with_key(&self.key))
    }

    fn change(&self, current: Option<&Stored>, catalogue: &Catalogue) -> Result<Change<'_>> {
        let kind = self.kind(catalogue)?;
        if kind.uniques.iter().any(|unique| unique.id > self.as_of)
            || (self.writer.is_none()
                && kind.narrowed > self.as_of
                && matches!(self.action, Action::Put(..)))
        {
            return Err(Error::new(
                ErrorKind::Conflict,
                "the kind's rules changed during the write",
            ));
        }
        let stored = self.outcome_in(Some(kind), current)?;
        let reindex = self.is_reindex();
        let held = kind.indexes.iter().filter(|it| !(reindex && it.state == IndexState::Building));
        let before = current.map(|it| Entries::existing(&self.key, it, held)).transpose()?;
        let after = match (&stored, &self.action, &self.planned) {
            (None, ..) => Cow::default(),
            (Some(stored), Action::Put(sent, _), Some((epoch, entries)))
                if *epoch == catalogue.epoch
                    && std::ptr::eq(stored.as_bytes(), sent.as_bytes()) =>
            {
                Cow::Borrowed(entries)
            }
            (Some(stored), ..) => Cow::Owned(Entries::new(&self.key, stored, &kind.indexes)?),
        };
        Ok(Change { kind: kind.keys(), stored, before: before.unwrap_or_default(), after })
    }

    /// The entity afterwards, if the precondition holds and the kind's declarations allow it.
    pub(crate) fn outcome(
        &self,
        current: Option<&Stored>,
        catalogue: &Catalogue,
    ) -> Result<Option<Stored>> {
        self.outcome_in(catalogue.kinds.get(&*self.key.kind()), current)
    }

    fn outcome_in(&self, kind: Option<&Kind>, current: Option<&Stored>) -> Result<Option<Stored>> {
        let (stored, kind) = match (self.perform(current)?, kind) {
            (Some(stored), Some(kind)) => (stored, kind),
            (stored, _) => return Ok(stored),
        };
        let check = || {
            let stored = stored.without(&self.key, &kind.removing)?;
            self.writer.map_or(Ok(()), |it| it.check(kind, &self.key, current, &stored))?;
            Ok(Some(stored))
        };
        check().map_err(|error: Error| error.with_key(&self.key))
    }

    fn perform(&self, current: Option<&Stored>) -> Result<Option<Stored>> {
        let refuse = |kind, message| Err(Error::new(kind, message).with_key(&self.key));
        let is_spared = |stored: &&Stored| matches!(self.expect, Expect::Unchanged(it) if it != stored.version());
        if self.is_reindex() || current.filter(is_spared).is_some() {
            return Ok(current.cloned());
        }
        let current = live(self.expiry.as_ref(), &self.key, current);
        match (self.expect, current) {
            (Expect::Absent | Expect::Unused, Some(_)) => {
                refuse(ErrorKind::AlreadyExists, "an entity has this key already")
            }
            (Expect::Version(_), None) => {
                refuse(ErrorKind::NotFound, "the entity has been deleted")
            }
            (Expect::Version(version), Some(current)) if current.version() != version => {
                refuse(ErrorKind::Conflict, "the entity has been written since it was read")
            }
            _ => Ok(match (&self.action, current) {
                (Action::Put(new, Keep::UnknownAnd(schema, kept)), Some(old)) => {
                    Some(self.merge(new, old, &Merge::new(schema, kept))?)
                }
                (Action::Put(new, _), _) => Some(new.clone()),
                _ => None,
            }),
        }
    }

    fn merge(&self, new: &Stored, old: &Stored, merge: &Merge<'_>) -> Result<Stored> {
        if merge.is_needless(new.record(), old.record()) {
            return Ok(new.clone());
        }
        Stored::encode(&self.key, new.version(), |out| {
            merge.record(new.record(), old.record(), out)
        })
    }

    fn kind<'c>(&self, catalogue: &'c Catalogue) -> Result<&'c Kind> {
        let missing =
            || Error::corrupt("the catalogue, which lacks this kind,").with_key(&self.key);
        catalogue.kinds.get(&*self.key.kind()).ok_or_else(missing)
    }
}
