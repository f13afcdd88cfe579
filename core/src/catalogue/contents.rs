//! What a store knows of itself: its kinds, their declared properties and their indexes.
//!
//! Every writer maintains the indexes listed here, whatever it was compiled with. An index never
//! changes: a different definition, or a different way of reading a property, is a new index with
//! a new id.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::declaration::{Declaration, Nesting};
use super::declarations::Declarations;
use super::declare::Declared;
use super::format::Unknown;
use super::generation::Generation;
use super::schema::{ParentRule, Schema};
use super::unique::Unique;
use crate::values::{AnyKey, Column, Direction, Error, IndexDefinition, Literal, Result, limits};

/// A store's kinds and indexes, at one epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub(crate) epoch: u64,
    /// That of the last thing to be added.
    #[serde(rename = "last_id")]
    pub(crate) generation: Generation,
    pub(crate) kinds: BTreeMap<String, Kind>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unfinished_copy: bool,
    /// When it was last pruned. A kind that is added may be one that this removed.
    #[serde(default, skip_serializing_if = "Generation::is_first")]
    pub(crate) pruned: Generation,
    /// The ids of the builds that have opened a shared store with models, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) builds: Vec<u64>,

    /// The names of the features that a program must know to use the store.
    #[serde(skip)]
    pub(crate) requires: BTreeSet<String>,
    /// Those of them that only opens which have not succeeded yet require.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) proposed_features: BTreeSet<String>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kind {
    id: u32,
    /// When it last gained an index or a unique constraint, or was narrowed.
    pub(crate) generation: Generation,
    pub(crate) properties: BTreeMap<String, Declaration>,
    /// It has none until a model declares it.
    #[serde(rename = "family", default, skip_serializing_if = "Option::is_none")]
    pub(crate) parent_rule: Option<ParentRule>,
    /// In the order of their ids.
    pub(crate) indexes: Vec<Index>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) uniques: Vec<Unique>,
    /// The property that says when an entity expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) expires: Option<String>,
    /// While its expiry is being ended or replaced: no later time than this expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) expiry_stopped_at: Option<i64>,
    /// When it was last *narrowed*, by a change of declarations that may refuse what an open
    /// program writes.
    #[serde(default)]
    pub(crate) narrowed: Generation,
    /// Properties whose declarations bind writes, but are not known to hold of what is stored.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) unchecked: BTreeSet<String>,
    /// The parent rule that entities may still be in.
    #[serde(rename = "former_family", default, skip_serializing_if = "Option::is_none")]
    pub(crate) former_parent_rule: Option<ParentRule>,
    /// Properties that every write takes out of its entity.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) removing: BTreeSet<String>,
    /// The fingerprints of the models that have been its own, oldest first. The last is now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) models: Vec<u64>,
    /// Those of them that may not write, since a rewrite has moved or reshaped what they would.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) replaced_models: BTreeSet<u64>,
    /// While it has changes of an `open` that has not succeeded yet: what it declares without those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) confirmed: Option<Declared>,
    /// The mark of a prune that will remove it, unless something uses it first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pruning: Option<Generation>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index {
    #[serde(flatten)]
    pub(crate) at: IndexRef,
    pub(crate) columns: Vec<(Column, Reading)>,
    pub(crate) state: IndexState,
    /// If it is being dropped, the epoch at which it last served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) served_until: Option<u64>,
    /// An `open` added it, and no program that uses it has finished opening. Only such an index is
    /// removed when an `open` fails.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_provisional: bool,
    /// As [`Kind::pruning`], for the index of a dynamic property.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pruning: Option<Generation>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// Names an index to a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IndexRef {
    /// From 1 up, unique in the store, and never used again.
    pub id: u32,
    /// What its entries look like.
    pub class: IndexClass,
}

/// What the entries of an index look like. Each ends in its entity's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IndexClass {
    /// Nothing but the key. These are the entities of a kind, so no [`Change`](super::Change)
    /// lists them.
    Keys,
    /// The namespace and one value. It is read in both directions.
    BuiltIn,
    /// The namespace and several values.
    Composite,
    /// One of the entity's ancestors, and values. The entity is not listed under itself: a query
    /// that could match its own ancestor gets that one by key.
    Ancestor,
}

/// How an index gets a property's values from an entity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reading {
    /// Those that the entity marks as indexed, as Datastore does.
    AsMarked,
    /// Those that a model would read: marked or not, and the default in place of none.
    Declared(Option<Literal>),
    /// The same, in each of the structs that are nested there.
    Nested(Option<Literal>, Nesting),
    /// Those of another reading in these variants of an enum, and none in the others.
    InVariants(Vec<String>, Box<Reading>),
}

/// Where an index is in its life. Writes keep it up in every state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IndexState {
    /// Stored entities have yet to be given their entries, so it serves no query.
    Building,
    /// It serves queries.
    Ready,
    /// It serves no new query, and goes once no process can be relying on it.
    Dropping,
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
            let indexes = kind.indexes.iter().map(|index| index.at);
            std::iter::once(kind.keys()).chain(indexes).map(|index| (name.as_str(), index))
        })
    }

    /// The state of an index, unless it has been dropped.
    pub fn state(&self, index: IndexRef) -> Option<IndexState> {
        let mut indexes = self.kinds.values().flat_map(|kind| &kind.indexes);
        match index.class {
            IndexClass::Keys => Some(IndexState::Ready),
            _ => indexes.find(|it| it.at == index).map(|it| it.state),
        }
    }

    /// The kinds that hold users' entities, and not the store's own.
    pub(crate) fn user_kinds(&self) -> impl Iterator<Item = (&str, &Kind)> {
        let kinds = self.kinds.iter().map(|(name, kind)| (name.as_str(), kind));
        kinds.filter(|(name, _)| !crate::values::is_reserved(name))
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
        let same = kind
            .indexes
            .iter_mut()
            .filter(|index| index.at.class == class && index.columns == columns);
        // One that is being dropped is still complete, and can serve again. But a repair drops a
        // faulty index and leaves a newer twin.
        let rank = |index: &&mut Index| match index.state {
            IndexState::Dropping => (1, u32::MAX - index.at.id),
            _ => (0, index.at.id),
        };
        let Some(index) = same.min_by_key(rank) else {
            return self.advance(name).push_index(class, columns, state);
        };
        if index.state == IndexState::Dropping {
            index.state = IndexState::Ready;
            index.served_until = None;
        }
        index.pruning = None;
        index.at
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

    pub(crate) fn check_size(&self) -> Result<()> {
        if self.indexes().count() <= limits::CATALOGUE_ENTRIES {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a store has at most {} kinds and indexes, and each indexed property name is one; \
             leave properties with made-up names unindexed, and remove what is unused with `prune_kinds`",
            limits::CATALOGUE_ENTRIES
        )))
    }
}

impl Kind {
    #[inline]
    pub(crate) fn keys(&self) -> IndexRef {
        IndexRef { id: self.id, class: IndexClass::Keys }
    }

    /// Adds an index whose id is the generation that has just been drawn.
    pub(crate) fn push_index(
        &mut self,
        class: IndexClass,
        columns: Vec<(Column, Reading)>,
        state: IndexState,
    ) -> IndexRef {
        let at = IndexRef { id: self.generation.0, class };
        self.indexes.push(Index {
            at,
            columns,
            state,
            served_until: None,
            is_provisional: false,
            pruning: None,
            unknown: Unknown::new(),
        });
        at
    }

    /// Whether it has gained a rule, or been narrowed, after this generation.
    pub(crate) fn has_rules_after(&self, generation: Generation) -> bool {
        self.narrowed > generation
            || self.uniques.iter().any(|unique| unique.added_at() > generation)
    }

    /// The index of a property that no model declares, which dynamic writes add.
    pub(crate) fn dynamic_index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| {
            index.dynamic_property() == Some(name) && index.state != IndexState::Dropping
        })
    }

    pub(crate) fn building(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.state == IndexState::Building)
    }
}

impl IndexClass {
    /// A single ascending column without an ancestor makes a built-in index.
    pub(crate) fn of(ancestor: bool, columns: &[Column]) -> Self {
        match columns {
            _ if ancestor => Self::Ancestor,
            [only] if only.direction == Direction::Ascending => Self::BuiltIn,
            _ => Self::Composite,
        }
    }
}

impl Index {
    pub(crate) fn added_at(&self) -> Generation {
        Generation(self.at.id)
    }
    /// The property that it is the built-in index of, if it reads that as each entity marks it.
    pub(crate) fn dynamic_property(&self) -> Option<&str> {
        match self.columns.as_slice() {
            [(column, Reading::AsMarked)] if self.at.class == IndexClass::BuiltIn => {
                Some(&column.name)
            }
            _ => None,
        }
    }

    pub(crate) fn definition(&self, kind: &str) -> IndexDefinition {
        IndexDefinition {
            kind: kind.to_owned(),
            ancestor: self.at.class == IndexClass::Ancestor,
            properties: self.columns.iter().map(|(column, _)| column.clone()).collect(),
        }
    }
}
