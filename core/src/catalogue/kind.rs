//! What the catalogue has of one kind.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::aggregate::Aggregate;
use super::declaration::Declaration;
use super::declared::Declared;
use super::format::Unknown;
use super::generation::Generation;
use super::index::{Index, IndexClass, IndexRef, IndexState, Reading};
use super::indexes::Indexes;
use super::migration::Migration;
use super::reference::Reference;
use super::schema::ParentRule;
use super::subscription::Subscription;
use super::unique::Unique;
use crate::values::Column;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kind {
    pub(super) id: u32,
    /// When it last gained an index or a rule, or was narrowed.
    pub(crate) generation: Generation,
    pub(crate) properties: BTreeMap<String, Declaration>,
    /// Which kind its entities are under. There is no rule until a model declares the kind.
    #[serde(rename = "family", default, skip_serializing_if = "Option::is_none")]
    pub(crate) parent_rule: Option<ParentRule>,
    pub(crate) indexes: Indexes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) uniques: Vec<Unique>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) aggregates: Vec<Aggregate>,
    /// The references that its entities hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) references: Vec<Reference>,
    /// The kinds that hold references to it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) referrers: BTreeSet<String>,
    /// When a reference to it last came, changed or went.
    #[serde(default, skip_serializing_if = "Generation::is_first")]
    pub(crate) referenced_at: Generation,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) subscriptions: Vec<Subscription>,
    /// When a subscription to it last came or went.
    #[serde(default, skip_serializing_if = "Generation::is_first")]
    pub(crate) subscribed_at: Generation,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) migrations: Vec<Migration>,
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
    /// The fingerprints of the models that have been its own, oldest first. The last is the current
    /// one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) models: Vec<u64>,
    /// The models that may no longer write, since a rewrite has moved or reshaped their properties.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) replaced_models: BTreeSet<u64>,
    /// While it has changes of an `open` that has not succeeded yet: what it declares without the
    /// changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) confirmed: Option<Declared>,
    /// The mark of a prune that will remove it, unless something uses it first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pruning: Option<Generation>,
    /// Whether it has been given entities that release 0.1 would misread, such as NDB writes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_datastore_forms: bool,
    #[serde(flatten)]
    pub(super) unknown: Unknown,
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
        let reference = IndexRef { id: self.generation.0, class };
        self.indexes.push(Index {
            reference,
            columns,
            state,
            served_until: None,
            is_provisional: false,
            pruning: None,
            unknown: Unknown::new(),
        });
        reference
    }

    /// Whether it has gained a rule, or been narrowed, after this generation.
    pub(crate) fn has_rules_after(&self, generation: Generation) -> bool {
        self.narrowed > generation
            || self.referenced_at > generation
            || self.subscribed_at > generation
            || self.references.iter().any(|reference| reference.added_at() > generation)
            || self.uniques.iter().any(|unique| unique.added_at() > generation)
            || self.aggregates.iter().any(|aggregate| aggregate.added_at() > generation)
    }

    /// Whether it still has all that a query could read of an earlier state of it.
    pub(super) fn has_all_of(&self, earlier: &Self) -> bool {
        let has_aggregate = |id| self.aggregates.iter().any(|aggregate| aggregate.id == id);
        self.id == earlier.id
            && earlier.aggregates.iter().all(|aggregate| has_aggregate(aggregate.id))
            && earlier
                .indexes
                .iter()
                .all(|index| self.indexes.with_id(index.reference.id).is_some())
    }

    /// The index of a property that no model declares, which dynamic writes add.
    pub(crate) fn dynamic_index(&self, name: &str) -> Option<&Index> {
        self.indexes.starting_with(name).find(|index| {
            index.dynamic_property() == Some(name) && index.state != IndexState::Dropping
        })
    }

    pub(crate) fn building(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.state == IndexState::Building)
    }
}
