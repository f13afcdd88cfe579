//! What a kind declares, now and as of its last confirmed model, and which models it has had.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::declaration::Declaration;
use super::kind::Kind;
use super::schema::{ParentRule, Schema};

/// How many of its models a kind remembers.
const REMEMBERED_MODELS: usize = 32;

pub(super) type Properties = BTreeMap<String, Declaration>;

/// What a kind declares.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Declared {
    pub(crate) properties: Properties,
    pub(super) parent_rule: Option<ParentRule>,
    pub(super) replaced_models: BTreeSet<u64>,
}

impl Kind {
    pub(crate) fn declared(&self) -> Declared {
        Declared {
            properties: self.properties.clone(),
            parent_rule: self.parent_rule.clone(),
            replaced_models: self.replaced_models.clone(),
        }
    }

    /// Whether an open that has not succeeded yet has changed what it declares.
    pub(crate) fn is_unconfirmed(&self) -> bool {
        self.confirmed.is_some() || self.expiry_stopped_at.is_some()
    }

    /// Whether an open that has not succeeded yet asks for something that release 0.1 would not
    /// obey.
    pub(crate) fn may_need_proposed_features(&self) -> bool {
        let Some(confirmed) = &self.confirmed else { return self.expiry_stopped_at.is_some() };
        let is_narrowed = |(name, earlier): (&String, &Declaration)| {
            self.properties.get(name).is_some_and(|now| !now.accepts_domain_of(earlier))
        };
        self.expiry_stopped_at.is_some()
            || confirmed.properties.iter().any(is_narrowed)
            || confirmed.replaced_models != self.replaced_models
            // The model that it replaces may be one of 0.1, which recorded none.
            || self.models.is_empty()
    }

    /// Its properties without the changes of opens that have not succeeded yet.
    pub(crate) fn confirmed_properties(&self) -> &Properties {
        self.confirmed.as_ref().map_or(&self.properties, |confirmed| &confirmed.properties)
    }

    /// Whether this model has been the kind's, and another has come after it.
    pub(crate) fn has_later_model_than(&self, schema: &Schema) -> bool {
        let Some((_, earlier)) = self.models.split_last() else { return false };
        earlier.contains(&schema.fingerprint())
    }

    /// The property by which it expires once this model is declared. A model that does not have the
    /// property at all leaves the kind's expiry as it is.
    pub(crate) fn expiry_with(&self, schema: &Schema) -> Option<String> {
        let kept = self.expires.clone().filter(|name| schema.declaration(name).is_none());
        schema.expires.map(str::to_owned).or(kept)
    }

    pub(super) fn declare(&mut self, schema: &Schema) {
        let mut declared = self.declared();
        declared.declare(schema);
        self.set_declared(declared);
    }

    pub(super) fn set_declared(&mut self, declared: Declared) {
        self.properties = declared.properties;
        self.parent_rule = declared.parent_rule;
        self.replaced_models = declared.replaced_models;
    }

    pub(super) fn remember(&mut self, model: u64) {
        self.models.retain(|other| *other != model);
        self.models.push(model);
        if self.models.len() > REMEMBERED_MODELS {
            self.models.remove(0);
        }
    }

    pub(super) fn forget_confirmed_if_current(&mut self) {
        if self.confirmed == Some(self.declared()) {
            self.confirmed = None;
        }
    }

    pub(super) fn revert(&mut self, confirmed: Declared) {
        self.unchecked.retain(|name| confirmed.properties.contains_key(name));
        // Entities may have been written as the proposal allowed.
        for (name, earlier) in &confirmed.properties {
            if self.properties.get(name).is_some_and(|proposed| !earlier.reads_all_of(proposed)) {
                self.unchecked.insert(name.clone());
            }
        }
        if self.parent_rule != confirmed.parent_rule {
            self.former_parent_rule.clone_from(&confirmed.parent_rule);
        }
        self.set_declared(confirmed);
    }
}

impl Declared {
    pub(super) fn declare(&mut self, schema: &Schema) {
        self.parent_rule = Some(schema.parent_rule.clone());
        self.replaced_models.remove(&schema.fingerprint());
        for (name, declared) in &mut self.properties {
            // This program will create entities without it.
            if !declared.computed && schema.declaration(name).is_none() {
                declared.may_be_missing = true;
            }
        }
        for (name, own) in &schema.properties {
            let unknown = self.properties.remove(name).map(|old| old.unknown).unwrap_or_default();
            self.properties.insert(name.clone(), Declaration { unknown, ..own.clone() });
        }
    }
}

/// Declares those of a model's properties that are not declared, in a form that asks nothing of
/// programs that lack them.
pub(super) fn add_as_optional(properties: &mut Properties, schema: &Schema) {
    for (name, own) in &schema.properties {
        let optional = || Declaration {
            indexed: false,
            search: None,
            computed: false,
            may_be_missing: true,
            ..own.clone()
        };
        properties.entry(name.clone()).or_insert_with(optional);
    }
}
