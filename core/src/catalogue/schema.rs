//! What a model says of its properties, as data.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::declaration::Declaration;
use super::reference::DeclaredReference;
use crate::values::{AnyKey, Column, IndexDefinition, Record, RecordWriter, Result};

/// A model's kind, properties and indexes.
#[derive(Debug)]
pub struct Schema {
    pub(crate) kind: &'static str,
    /// The path of the Rust type, for messages.
    pub(crate) type_name: &'static str,
    /// The declared properties. The fields of nested structs are among them, under dotted names.
    pub(crate) properties: Vec<(String, Declaration)>,
    /// Each property where a struct recurs inside itself, with the outer property under which the
    /// struct's fields are declared.
    pub(crate) recursions: Vec<(String, String)>,
    /// For each property that is searched, the name of its words.
    pub(crate) words: Vec<String>,
    /// The properties that hold maps.
    pub(crate) maps: Vec<String>,
    pub(crate) indexes: Vec<IndexDefinition>,
    /// Whether each unique constraint is within the parent, and its properties.
    pub(crate) uniques: Vec<(bool, &'static [&'static str])>,
    /// What each aggregate groups by, and what it adds up.
    pub(crate) aggregates: Vec<(&'static [&'static str], Option<&'static str>)>,
    pub(crate) references: Vec<DeclaredReference>,
    /// The property that says when an entity expires.
    pub(crate) expires: Option<&'static str>,
    pub(crate) parent_rule: ParentRule,
    /// Reads an entity, works out its computed fields again, and writes it.
    pub(crate) recompute: fn(Record<'_>, &mut RecordWriter<'_>) -> Result<()>,
    pub(crate) fingerprint: OnceLock<u64>,
}

/// Which kind a model's entities are under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ParentRule {
    pub(crate) parent: Option<String>,
    /// Whether an entity's parent can also be of its own kind.
    pub(crate) is_tree: bool,
}

impl ParentRule {
    /// Whether every key that suits `other` suits this too.
    pub(crate) fn accepts_all_of(&self, other: &Self) -> bool {
        self.parent == other.parent && (self.is_tree || !other.is_tree)
    }

    /// Whether this rule accepts the key of an entity that was stored under the `former` rule.
    ///
    /// Any model may have root entities. But if the model has gained or changed its parent since,
    /// its earlier root entities are taken to be misplaced.
    pub(crate) fn keeps(&self, former: &Self, key: &AnyKey) -> bool {
        match key.parent() {
            Some(parent) if parent.kind() == key.kind() => self.is_tree,
            Some(parent) => self.parent.as_deref() == Some(&parent.kind()),
            None => self.parent.is_none() || self.parent == former.parent,
        }
    }
}

impl Schema {
    /// Sets the kind of the entities' parents, and whether a parent can also be of their own kind.
    #[must_use]
    pub fn under(self, parent: Option<&str>, is_tree: bool) -> Self {
        Self { parent_rule: ParentRule { parent: parent.map(str::to_owned), is_tree }, ..self }
    }

    /// Adds a composite index.
    #[must_use]
    pub fn index(mut self, ancestor: bool, properties: Vec<Column>) -> Self {
        self.indexes.push(IndexDefinition { kind: self.kind.to_owned(), ancestor, properties });
        self
    }

    /// Adds a unique constraint.
    #[must_use]
    pub fn unique(mut self, within_parent: bool, names: &'static [&'static str]) -> Self {
        self.uniques.push((within_parent, names));
        self
    }

    /// Adds an aggregate that only counts.
    #[must_use]
    pub fn count_by(mut self, by: &'static [&'static str]) -> Self {
        self.aggregates.push((by, None));
        self
    }

    /// Tells this model from the other versions of it, whatever the order of its fields.
    pub(crate) fn fingerprint(&self) -> u64 {
        *self.fingerprint.get_or_init(|| {
            let properties: BTreeMap<_, _> = self.properties.iter().cloned().collect();
            let parts = (properties, &self.parent_rule, self.expires);
            let mut json = serde_json::to_vec(&parts).unwrap_or_default();
            let mut references = self.references.clone();
            references.sort_unstable_by_key(|reference| (reference.property, reference.target));
            for reference in references {
                json.extend(serde_json::to_vec(&reference).unwrap_or_default());
            }
            xxhash_rust::xxh3::xxh3_64(&json)
        })
    }

    pub(crate) fn declaration(&self, name: &str) -> Option<&Declaration> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, declared)| declared)
    }

    /// Each name that a query may use, and whether it is indexed.
    pub(crate) fn names(&self) -> Vec<(&str, bool)> {
        let properties =
            self.properties.iter().map(|(name, declared)| (name.as_str(), declared.indexed));
        let words = self.words.iter().map(|name| (name.as_str(), true));
        properties.chain(words).collect()
    }
}
