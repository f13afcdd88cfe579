//! What a model needs of its kind's stored entities, beyond what the catalogue vouches for.
//!
//! A kind's declarations hold of every stored entity, except for the properties that the kind lists
//! as unchecked.

use std::sync::atomic::AtomicBool;

use super::declaration::Declaration;
use super::kind::Kind;
use super::schema::{ParentRule, Schema};

/// The parts of a model that stored entities are not known to suit.
pub(crate) struct Unchecked {
    pub(crate) schema: &'static Schema,
    pub(crate) properties: Vec<&'static (String, Declaration)>,
    /// The parent rule that entities were stored under, unless the model's rule is sure to accept
    /// their keys.
    pub(crate) former_parent_rule: Option<ParentRule>,
    /// Set once the check has met an entity that is stored in one of NDB's forms.
    pub(crate) has_met_ndb_forms: AtomicBool,
}

impl Unchecked {
    pub(crate) fn of(schema: &'static Schema, kind: &Kind) -> Self {
        let is_vouched_for = |name: &String, own: &Declaration| match kind.properties.get(name) {
            Some(declared) => !kind.unchecked.contains(name) && own.reads_all_of(declared),
            None => false,
        };
        let properties = schema.properties.iter().filter(|(name, own)| !is_vouched_for(name, own));
        let changed_parent_rule = kind
            .parent_rule
            .as_ref()
            .filter(|parent_rule| !schema.parent_rule.accepts_all_of(parent_rule));
        let former_parent_rule = kind.former_parent_rule.as_ref().or(changed_parent_rule).cloned();
        Self {
            schema,
            properties: properties.collect(),
            former_parent_rule,
            has_met_ndb_forms: AtomicBool::new(false),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.properties.is_empty() && self.former_parent_rule.is_none()
    }

    /// Whether a program that is open could be writing what the model refuses. No program writes a
    /// property that the kind does not declare, so a new property counts only if it is needed or
    /// computed.
    pub(crate) fn is_narrowing(&self, kind: &Kind) -> bool {
        let refuses_more = |(name, own): &&(String, Declaration)| match kind.properties.get(name) {
            Some(_) if kind.unchecked.contains(name) => true,
            Some(declared) => !own.accepts_form_of(declared),
            None => own.is_needed() || own.computed,
        };
        self.former_parent_rule.is_some()
            || self.narrows_a_domain(kind)
            || self.properties.iter().any(refuses_more)
    }

    /// Whether the model takes fewer of some property's values than the store does, as `u8` does of
    /// `i64`.
    pub(crate) fn narrows_a_domain(&self, kind: &Kind) -> bool {
        self.properties.iter().any(|(name, own)| {
            let Some(declared) = kind.properties.get(name) else { return false };
            // Release 0.1 records neither models nor domains, but the same type has the same
            // domain.
            let is_unrecorded = kind.models.is_empty()
                && declared.domain.is_none()
                && declared.read_as == own.read_as;
            own.ty == declared.ty && !own.accepts_domain_of(declared) && !is_unrecorded
        })
    }

    /// Notes that every stored entity has been seen to suit the model.
    pub(crate) fn mark_checked(&self, kind: &mut Kind) {
        for (name, own) in &self.properties {
            if kind.properties.get(name).is_some_and(|declared| declared.reads_all_of(own)) {
                kind.unchecked.remove(name);
            }
        }
        if kind.parent_rule.as_ref() == Some(&self.schema.parent_rule) {
            kind.former_parent_rule = None;
        }
    }
}
