//! The catalogue itself: a store's kinds, and how kinds, indexes and constraints are added.
//!
//! Every writer maintains the indexes listed here, whatever it was compiled with.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::declarations::Declarations;
use super::format::Unknown;
use super::generation::Generation;
use super::index::{Index, IndexClass, IndexRef, IndexState, Reading};
use super::kind::Kind;
use super::schema::Schema;
use super::unique::Unique;
use crate::values::{AnyKey, Column, Error, ErrorKind, Result, did_you_mean, limits};

/// A store's kinds and indexes, at one epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub(crate) epoch: u64,
    /// The generation of the last thing to be added.
    #[serde(rename = "last_id")]
    pub(crate) generation: Generation,
    pub(crate) kinds: BTreeMap<String, Kind>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unfinished_copy: bool,
    /// When it was last pruned. A new kind starts as narrowed then, since it may be one that the
    /// prune removed.
    #[serde(default, skip_serializing_if = "Generation::is_first")]
    pub(crate) pruned: Generation,
    /// The ids of the builds that have opened a shared store with models, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) builds: Vec<u64>,
    /// The Cloud Datastore project whose default database the store is, once it has been served as
    /// one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) project: Option<String>,
    /// The names of the features that a program must know to use the store.
    #[serde(skip)]
    pub(crate) requires: BTreeSet<String>,
    /// The features in `requires` that are needed only by opens which have not succeeded yet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) proposed_features: BTreeSet<String>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Catalogue {
    /// Rises by one with each change.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The key index of a kind, if the store knows the kind.
    #[inline]
    pub fn keys_of(&self, kind: &str) -> Option<IndexRef> {
        self.kinds.get(kind).map(Kind::keys)
    }

    /// A number, from 1 up, that rises whenever the kind gains an index or a rule that every
    /// writer must follow. It is 0 for an unknown kind.
    pub fn generation(&self, kind: &str) -> u32 {
        self.kinds.get(kind).map_or(0, |kind| kind.generation.0)
    }

    /// Every index, key indexes included, with its kind.
    pub fn indexes(&self) -> impl Iterator<Item = (&str, IndexRef)> {
        self.kinds.iter().flat_map(|(name, kind)| {
            let indexes = kind.indexes.iter().map(|index| index.reference);
            std::iter::once(kind.keys()).chain(indexes).map(|index| (name.as_str(), index))
        })
    }

    /// The indexes that a kind has gained since an earlier epoch, its key index included. With no
    /// kind, it gives those of every kind.
    pub fn indexes_since(
        &self,
        earlier: &Self,
        kind: Option<&str>,
    ) -> impl Iterator<Item = IndexRef> {
        let of_kind = self.indexes().filter(move |(name, _)| kind.is_none_or(|kind| kind == *name));
        of_kind.map(|(_, index)| index).filter(|index| Generation(index.id) > earlier.generation)
    }

    /// Whether writes have stopped keeping up something that a query could read at an earlier
    /// epoch.
    pub fn has_dropped_since(&self, earlier: &Self) -> bool {
        let is_kept = |(name, before): (&String, &Kind)| {
            self.kinds.get(name).is_some_and(|now| now.has_all_of(before))
        };
        self.epoch != earlier.epoch && !earlier.kinds.iter().all(is_kept)
    }

    /// The index with this id and its kind, unless it has been dropped. It may be a key index.
    pub fn index(&self, id: u32) -> Option<(&str, IndexRef)> {
        self.kinds.iter().find_map(|(name, kind)| {
            let index =
                if kind.id == id { kind.keys() } else { kind.indexes.with_id(id)?.reference };
            Some((name.as_str(), index))
        })
    }

    /// The state of an index, unless it has been dropped.
    pub fn state(&self, index: IndexRef) -> Option<IndexState> {
        match index.class {
            IndexClass::Keys => Some(IndexState::Ready),
            _ => self.listing_of(index).map(|found| found.state),
        }
    }

    /// All that is listed of an index. A key index has no listing.
    pub(crate) fn listing_of(&self, index: IndexRef) -> Option<&Index> {
        self.kinds.values().find_map(|kind| kind.indexes.with_id(index.id))
    }

    /// How many kinds and indexes it has.
    pub(crate) fn size(&self) -> usize {
        self.kinds.values().map(|kind| 1 + kind.indexes.len()).sum()
    }

    /// The kinds that hold users' entities, and not the store's own.
    pub(crate) fn user_kinds(&self) -> impl Iterator<Item = (&str, &Kind)> {
        let kinds = self.kinds.iter().map(|(name, kind)| (name.as_str(), kind));
        kinds.filter(|(name, _)| !crate::values::is_reserved(name))
    }

    /// The users' kind of this name, or else an error that suggests another name.
    pub(crate) fn user_kind(&self, name: &str) -> Result<&Kind> {
        if let Some((_, kind)) = self.user_kinds().find(|(known, _)| *known == name) {
            return Ok(kind);
        }
        let hint = did_you_mean(name, self.user_kinds().map(|(known, _)| known));
        Err(Error::new(ErrorKind::NotFound, format!("the store has no kind `{name}`{hint}")))
    }

    #[inline]
    pub(crate) fn kind_of(&self, key: &AnyKey) -> Option<&Kind> {
        self.kinds.get(&*key.kind())
    }

    /// Adds a kind, unless the store has it.
    pub(crate) fn add_kind(&mut self, name: &str) -> &mut Kind {
        self.kinds.entry(name.to_owned()).or_insert_with(|| {
            let generation = self.generation.advance();
            Kind { id: generation.0, generation, narrowed: self.pruned, ..Kind::default() }
        })
    }

    /// Gives a kind the next generation.
    pub(crate) fn advance(&mut self, name: &str) -> &mut Kind {
        self.add_kind(name);
        let generation = self.generation.advance();
        let kind = self.add_kind(name);
        kind.generation = generation;
        kind
    }

    /// Advances a kind for a change that every write prepared before it must be checked against.
    pub(crate) fn narrow(&mut self, name: &str) -> &mut Kind {
        let kind = self.advance(name);
        kind.narrowed = kind.generation;
        kind
    }

    /// The index that reads these columns as they are declared, by `schema` or else by the store.
    /// If there is none, it adds one in `state`.
    pub(crate) fn add_index(
        &mut self,
        name: &str,
        schema: Option<&Schema>,
        class: IndexClass,
        columns: &[Column],
        state: IndexState,
    ) -> IndexRef {
        let declarations = Declarations { schema, kind: Some(self.add_kind(name)) };
        let columns =
            columns.iter().map(|column| (column.clone(), declarations.reading(&column.name)));
        let columns = columns.collect();
        self.add_index_reading(name, class, columns, state)
    }

    /// The index that reads these columns in these ways. If there is none, it adds one in `state`.
    pub(crate) fn add_index_reading(
        &mut self,
        name: &str,
        class: IndexClass,
        columns: Vec<(Column, Reading)>,
        state: IndexState,
    ) -> IndexRef {
        let kind = self.add_kind(name);
        kind.pruning = None;
        let first_column = columns.first().map_or("", |(column, _)| &column.name);
        let similar = kind.indexes.starting_with(first_column);
        let same =
            similar.filter(|index| index.reference.class == class && index.columns == columns);
        // One that is being dropped is still complete, and can serve again. But a repair drops a
        // faulty index and leaves a newer twin.
        let rank = |index: &&Index| match index.state {
            IndexState::Dropping => (1, u32::MAX - index.reference.id),
            _ => (0, index.reference.id),
        };
        let best = same.min_by_key(rank).map(|index| index.reference.id);
        let Some(index) = best.and_then(|id| kind.indexes.with_id_mut(id)) else {
            return self.advance(name).push_index(class, columns, state);
        };
        if index.state == IndexState::Dropping {
            index.state = IndexState::Ready;
            index.served_until = None;
        }
        index.pruning = None;
        index.reference
    }

    /// The id of the unique constraint that reads these properties as `schema` does. If there is
    /// none, it adds a provisional one in `state`.
    pub(crate) fn add_unique(
        &mut self,
        schema: &Schema,
        within_parent: bool,
        names: &[&str],
        state: IndexState,
    ) -> u32 {
        let declarations =
            Declarations { schema: Some(schema), kind: Some(self.add_kind(schema.kind)) };
        if let Some(unique) = declarations.unique(within_parent, names) {
            return unique.id;
        }
        let properties =
            names.iter().map(|name| ((*name).to_owned(), declarations.reading(name))).collect();
        let kind = self.advance(schema.kind);
        let id = kind.generation.0;
        kind.uniques.push(Unique {
            id,
            within_parent,
            properties,
            state,
            is_provisional: true,
            unknown: Unknown::new(),
        });
        id
    }

    /// The unique constraints on an entity's kind.
    pub(crate) fn uniques(&self, key: &AnyKey) -> &[Unique] {
        self.kind_of(key).map_or(&[], |kind| &kind.uniques)
    }

    /// Refuses a [size](Self::size) that is over the limit.
    pub(crate) fn check_size(size: usize) -> Result<()> {
        if size <= limits::CATALOGUE_ENTRIES {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a store has at most {} kinds and indexes, and each indexed property name is one; \
             leave properties with made-up names unindexed, and remove what is unused with `prune_kinds`",
            limits::CATALOGUE_ENTRIES
        )))
    }
}
