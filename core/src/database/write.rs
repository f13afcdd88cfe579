//! Writes as a caller gives them, and how they become mutations.
//! [`submit_each`](super::submit_each) does the rest.

use std::borrow::Cow;

use tracing::{Instrument, Span, debug_span};

use super::handle::Database;
use super::metrics::{Operation, Timer};
use super::submit::Applied;
use crate::catalogue::Generation;
use crate::values::{AnyKey, Dynamic, RecordWriter, Result, Stored, Version};
use crate::write::{Action, Expect, Keep, Mutation, Writer};

/// One write to one entity, for [`Database::write`].
#[derive(Clone, Debug)]
#[must_use = "pass it to `Database::write`"]
pub struct Write {
    place: Place,
    /// A delete has none.
    properties: Option<Dynamic>,
}

#[derive(Clone, Debug)]
enum Place {
    Key(AnyKey, Expect),
    Automatic { parent: Option<AnyKey>, kind: String },
}

impl Write {
    /// Stores a new entity with an automatic id, under `parent` or else as a root.
    pub fn insert(parent: Option<AnyKey>, kind: impl Into<String>, properties: Dynamic) -> Self {
        Self { place: Place::Automatic { parent, kind: kind.into() }, properties: Some(properties) }
    }

    /// Stores a new entity with an automatic id, and with the namespace, the parent and the kind of
    /// `key`.
    pub fn insert_like(key: &AnyKey, properties: Dynamic) -> Self {
        Self { place: Place::Key(key.clone(), Expect::Unused), properties: Some(properties) }
    }

    /// Stores a new entity, or fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
    pub fn insert_at(key: AnyKey, properties: Dynamic) -> Self {
        Self { place: Place::Key(key, Expect::Absent), properties: Some(properties) }
    }

    /// Stores an entity, in place of all that is at its key.
    pub fn put(key: AnyKey, properties: Dynamic) -> Self {
        Self { place: Place::Key(key, Expect::Anything), properties: Some(properties) }
    }

    /// Replaces an entity that has this version. It fails with
    /// [`Conflict`](crate::ErrorKind::Conflict) if the entity has another, and with
    /// [`NotFound`](crate::ErrorKind::NotFound) if it is gone.
    pub fn update(key: AnyKey, version: Version, properties: Dynamic) -> Self {
        Self { place: Place::Key(key, Expect::Version(version)), properties: Some(properties) }
    }

    /// Deletes an entity, if there is one, and follows the references to it.
    pub fn delete(key: AnyKey) -> Self {
        Self { place: Place::Key(key, Expect::Anything), properties: None }
    }

    /// Deletes an entity that has this version, or fails as [`update`](Self::update) does.
    pub fn delete_version(key: AnyKey, version: Version) -> Self {
        Self { place: Place::Key(key, Expect::Version(version)), properties: None }
    }
}

/// What a [`Write`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The entity's key, with its automatic id if it got one.
    pub key: AnyKey,
    /// Its new version. A delete leaves none.
    pub version: Option<Version>,
}

impl Database {
    /// Applies the writes in order, and gives the outcome of each. One that is refused does not
    /// stop the others. For all or nothing, write in a [transaction](Self::begin), and commit only
    /// if all succeed.
    pub async fn write(&self, writes: Vec<Write>) -> Vec<Result<Written>> {
        let timer = self.store.timer(Operation::Write);
        let is_automatic = |write: &Write| {
            matches!(write.place, Place::Automatic { .. } | Place::Key(_, Expect::Unused))
        };
        let automatic: Vec<_> = writes.iter().map(is_automatic).collect();
        let mut positions = Vec::with_capacity(writes.len());
        let mut mutations = Vec::with_capacity(writes.len());
        let mut outcomes = Vec::with_capacity(writes.len());
        for (position, write) in writes.into_iter().enumerate() {
            match self.mutation_of(write) {
                Ok(mutation) => {
                    positions.push(position);
                    mutations.push(mutation);
                }
                Err(error) => outcomes.push((position, Err(error))),
            }
        }
        let span = write_span("write", mutations.iter().map(Mutation::key));
        let submitted = self.submit_each(mutations).instrument(span).await;
        if outcomes.is_empty() && submitted.iter().all(Result::is_ok) {
            Timer::succeeded(timer);
        }
        outcomes.extend(positions.into_iter().zip(submitted));
        outcomes.sort_by_key(|(position, _)| *position);
        let result = |(position, outcome): (usize, Result<Applied>)| {
            outcome.map(Written::from).map_err(|error| error.at(position, automatic[position]))
        };
        outcomes.into_iter().map(result).collect()
    }

    fn mutation_of(&self, write: Write) -> Result<Mutation> {
        let (key, expect) = match write.place {
            Place::Key(key, Expect::Unused) => (self.store.random_key_like(&key), Expect::Unused),
            Place::Key(key, expect) => (key, expect),
            Place::Automatic { parent, kind } => {
                (self.automatic_key(parent.as_ref(), &kind), Expect::Unused)
            }
        };
        let Some(properties) = write.properties else { return self.delete_mutation(key, expect) };
        let stored = self.encode(&key, |out| properties.encode(out))?;
        Ok(self.put_mutation(key, expect, stored, Keep::Nothing))
    }

    /// An entity for a user's key, with a new version and the properties that `write` gives it.
    #[inline]
    pub(crate) fn encode(
        &self,
        key: &AnyKey,
        write: impl FnOnce(&mut RecordWriter<'_>) -> Result<()>,
    ) -> Result<Stored> {
        self.admit(key)?;
        Stored::encode(key, self.store.new_version(), write).map_err(|error| error.with_key(key))
    }

    /// A put by this program. It is checked against any declarations added since the program opened
    /// the store.
    pub(crate) fn put_mutation(
        &self,
        key: AnyKey,
        expect: Expect,
        stored: Stored,
        keep: Keep,
    ) -> Mutation {
        let schema = match keep {
            Keep::UnknownAnd(schema, _) => Some(schema),
            Keep::Nothing => self.store.schemas.get(&*key.kind()).copied(),
        };
        let declared_at = self.store.declared_at.get().copied().unwrap_or(Generation::FIRST);
        let opened_at = self.store.opened_at.get().copied().unwrap_or(Generation::FIRST);
        let writer = Some(Writer { schema, declared_at, opened_at, is_rewrite: false });
        Mutation { writer, ..Mutation::new(key, expect, Action::Put(stored, keep)) }
    }

    pub(crate) fn delete_mutation(&self, key: AnyKey, expect: Expect) -> Result<Mutation> {
        self.admit(&key)?;
        Ok(Mutation::new(key, expect, Action::Delete))
    }
}

/// The span of a write to these keys.
#[inline]
pub(crate) fn write_span<'k>(
    operation: &'static str,
    keys: impl ExactSizeIterator<Item = &'k AnyKey>,
) -> Span {
    let entities = keys.len();
    debug_span!("write", operation, kind = only_kind(keys).as_deref(), entities)
}

/// The kind of some keys, if they are all of one.
pub(super) fn only_kind<'k>(mut keys: impl Iterator<Item = &'k AnyKey>) -> Option<Cow<'k, str>> {
    let kind = keys.next()?.kind();
    keys.all(|key| key.kind() == kind).then_some(kind)
}

impl From<Applied> for Written {
    fn from(Applied { key, stored }: Applied) -> Self {
        Self { key, version: stored.map(|stored| stored.version()) }
    }
}
