//! An index, as the catalogue lists it.
//!
//! An index never changes: a different definition, or a different way of reading a property, is a
//! new index with a new id.

use serde::{Deserialize, Serialize};

use super::declaration::Nesting;
use super::format::Unknown;
use super::generation::Generation;
use crate::values::{Column, Direction, IndexDefinition, Literal, Type, searched_property};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index {
    #[serde(flatten)]
    pub(crate) reference: IndexRef,
    pub(crate) columns: Vec<(Column, Reading)>,
    pub(crate) state: IndexState,
    /// If it is being dropped, the epoch at which it last served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) served_until: Option<u64>,
    /// An `open` added it, and no program that uses it has finished opening. Only such an index is
    /// removed when an `open` fails.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_provisional: bool,
    /// As [`Kind::pruning`](super::Kind::pruning), for the index of a dynamic property.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pruning: Option<Generation>,
    #[serde(flatten)]
    pub(super) unknown: Unknown,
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
    /// Nothing but the key. These are the entities of a kind, so no
    /// [`Change`](crate::backend::Change) lists them.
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
    /// The values that the entity marks as indexed, as Datastore does.
    AsMarked,
    /// The values that a model would read: marked or not, and the default in place of none.
    Declared(Option<Literal>),
    /// As `Declared`, in each of the nested structs that should have the property.
    Nested(Option<Literal>, Nesting),
    /// The values of another reading in these variants of an enum, and none in the others.
    InVariants(Vec<String>, Box<Reading>),
    /// The search terms of the texts that another reading gives, by this version of the tokenizer.
    Words(String, Box<Reading>),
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

impl Reading {
    /// Whether a null that it gives stands for `None`, and not for NDB's empty list. An `Option`
    /// field has a default that is not a list.
    pub(crate) fn may_give_none(&self) -> bool {
        match self {
            Self::AsMarked => true,
            Self::Declared(default) | Self::Nested(default, _) => {
                default.as_ref().is_some_and(|default| default.get().ty() != Type::List)
            }
            Self::InVariants(_, inner) | Self::Words(_, inner) => inner.may_give_none(),
        }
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
        Generation(self.reference.id)
    }

    /// The property that it is the built-in index of, if it reads the values that each entity marks
    /// as indexed.
    pub(crate) fn dynamic_property(&self) -> Option<&str> {
        match self.columns.as_slice() {
            [(column, Reading::AsMarked)] if self.reference.class == IndexClass::BuiltIn => {
                Some(&column.name)
            }
            _ => None,
        }
    }

    /// The property whose values it lists, if it is a built-in index that serves queries.
    pub(crate) fn ready_property(&self) -> Option<&str> {
        let is_ready =
            self.reference.class == IndexClass::BuiltIn && self.state == IndexState::Ready;
        let (column, _) = self.columns.first().filter(|_| is_ready)?;
        searched_property(&column.name).is_none().then_some(&column.name)
    }

    /// The property whose words it lists, if it lists any.
    pub(crate) fn searched_property(&self) -> Option<&str> {
        self.columns.iter().find_map(|(column, _)| searched_property(&column.name))
    }

    pub(crate) fn definition(&self, kind: &str) -> IndexDefinition {
        IndexDefinition {
            kind: kind.to_owned(),
            ancestor: self.reference.class == IndexClass::Ancestor,
            properties: self.columns.iter().map(|(column, _)| column.clone()).collect(),
        }
    }
}
