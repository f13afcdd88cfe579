//! References, as the catalogue lists them. [The rule](crate::write) checks a write, and
//! [the database](crate::database) follows them from a delete.
//!
//! A reference is listed by the kind that holds it. Its target lists that kind, so that a delete
//! finds it, and so that a writer of either notices when it comes, changes or goes.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::contents::Catalogue;
use super::declarations::Declarations;
use super::declare::Proposal;
use super::format::Unknown;
use super::generation::Generation;
use super::index::{IndexState, Reading};
use super::kind::Kind;
use super::schema::Schema;
use crate::values::{Error, ErrorKind, Result};

/// What a delete does to the entities that refer to its entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDelete {
    /// It deletes them too.
    Cascade,
    /// It is refused.
    Restrict,
    /// It takes the key out of them.
    SetNone,
}

/// A reference as a model declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct DeclaredReference {
    /// There is none if it is to the entity's parent.
    pub(crate) property: Option<&'static str>,
    pub(crate) target: &'static str,
    pub(crate) on_delete: OnDelete,
}

/// A reference as the catalogue lists it. While it is building, writes obey it, but stored entities
/// may still break it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub(crate) id: u32,
    /// There is none if it is to the entity's parent.
    pub(crate) property: Option<(String, Reading)>,
    /// The kind that it refers to.
    pub(crate) target: String,
    on_delete: OnDelete,
    /// It is ready once a program that declares it has opened.
    pub(crate) state: IndexState,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Reference {
    /// What a delete of its target does. Until it is ready it only restricts, so that nothing is
    /// deleted or changed for a program that may yet fail to open.
    pub(crate) fn on_delete(&self) -> OnDelete {
        if self.state == IndexState::Ready { self.on_delete } else { OnDelete::Restrict }
    }

    pub(crate) fn added_at(&self) -> Generation {
        Generation(self.id)
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.property.as_ref().map(|(name, _)| name.as_str())
    }

    fn is(&self, declared: &DeclaredReference, schema: &Schema) -> bool {
        self.target == declared.target && self.property == declared.property_in(schema)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "`{name}`"),
            None => f.write_str("its parent"),
        }
    }
}

impl DeclaredReference {
    fn property_in(&self, schema: &Schema) -> Option<(String, Reading)> {
        let declarations = Declarations { schema: Some(schema), kind: None };
        self.property.map(|name| (name.to_owned(), declarations.reading(name)))
    }
}

impl Kind {
    /// Those of its references that a delete clears.
    pub(crate) fn cleared_references(&self) -> impl Iterator<Item = &Reference> {
        self.references.iter().filter(|reference| reference.on_delete() == OnDelete::SetNone)
    }

    pub(crate) fn is_referenced(&self) -> bool {
        !self.referrers.is_empty()
    }
}

impl Catalogue {
    /// The references to a kind, each with the kind that holds it.
    pub(crate) fn references_to<'a>(&'a self, target: &str) -> Vec<(&'a str, &'a Reference)> {
        let mut found = Vec::new();
        for name in self.kinds.get(target).into_iter().flat_map(|kind| &kind.referrers) {
            let held = self.kinds.get(name).into_iter().flat_map(|kind| &kind.references);
            for reference in held.filter(|reference| reference.target == target) {
                found.push((name.as_str(), reference));
            }
        }
        found
    }

    /// The kinds that a delete of this one can cascade to. It is among them if it is in a cycle.
    pub(crate) fn cascades_from(&self, target: &str) -> BTreeSet<&str> {
        let mut reached = BTreeSet::new();
        let mut references = self.references_to(target);
        while let Some((name, reference)) = references.pop() {
            if reference.on_delete() == OnDelete::Cascade && reached.insert(name) {
                references.extend(self.references_to(name));
            }
        }
        reached
    }

    /// Whether a delete of this kind can be refused, at any depth of its cascade.
    pub(crate) fn can_restrict(&self, target: &str) -> bool {
        let kinds = self.cascades_from(target).into_iter().chain([target]);
        let mut references = kinds.flat_map(|kind| self.references_to(kind));
        references.any(|(_, reference)| reference.on_delete() == OnDelete::Restrict)
    }

    /// The id of a model's reference. If the store lacks it, this adds it as building.
    pub(super) fn add_reference(&mut self, schema: &Schema, declared: &DeclaredReference) -> u32 {
        self.add_kind(declared.target).pruning = None;
        let kind = self.add_kind(schema.kind);
        if let Some(known) = kind.references.iter().find(|known| known.is(declared, schema)) {
            return known.id;
        }
        let id = self.advance(schema.kind).generation.0;
        let reference = Reference {
            id,
            property: declared.property_in(schema),
            target: declared.target.to_owned(),
            on_delete: declared.on_delete,
            state: IndexState::Building,
            unknown: Unknown::new(),
        };
        self.change_references(schema.kind, |references| references.push(reference));
        id
    }

    /// Makes a kind's references those of its latest model. One whose property the model lacks
    /// stays, as long as an earlier model may write the property. It returns the kinds whose
    /// deletes now do something else.
    pub(crate) fn confirm_references(&mut self, proposal: &Proposal) -> BTreeSet<String> {
        let schema = proposal.schema;
        let is_of_earlier_model =
            |name: &str| !proposal.replaces_models && schema.declaration(name).is_none();
        let changed = self.change_references(schema.kind, |references| {
            references.retain_mut(|reference| {
                let declared =
                    schema.references.iter().find(|declared| reference.is(declared, schema));
                let Some(declared) = declared else {
                    return reference.name().is_some_and(is_of_earlier_model);
                };
                reference.on_delete = declared.on_delete;
                true
            });
        });
        for reference in &mut self.add_kind(schema.kind).references {
            if schema.references.iter().any(|declared| reference.is(declared, schema)) {
                reference.state = IndexState::Ready;
            }
        }
        changed
    }

    /// Changes a kind's references, and advances the target of each that came, changed or went. It
    /// returns the names of those targets.
    pub(crate) fn change_references(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Vec<Reference>),
    ) -> BTreeSet<String> {
        let Some(kind) = self.kinds.get_mut(name) else { return BTreeSet::new() };
        let before = kind.references.clone();
        change(&mut kind.references);
        let after = kind.references.clone();

        let is_changed =
            |reference: &&Reference| !before.contains(reference) || !after.contains(reference);
        let changed = before.iter().chain(&after).filter(is_changed);
        let targets: BTreeSet<_> = changed.map(|reference| reference.target.clone()).collect();
        for target in &targets {
            let kind = self.advance(target);
            kind.referenced_at = kind.generation;
            kind.referrers.remove(name);
            if after.iter().any(|reference| reference.target == *target) {
                kind.referrers.insert(name.to_owned());
            }
        }
        targets
    }

    /// Refuses a reference to a kind that expires, as the store will have both once these models
    /// are its own.
    pub(crate) fn check_targets_stay(&self, schemas: &[&Schema]) -> Result<()> {
        let model = |name: &str| schemas.iter().find(|schema| schema.kind == name);
        for (name, kind) in self.kinds.iter().filter(|(_, kind)| kind.is_referenced()) {
            let expires = match model(name) {
                Some(schema) => kind.expiry_with(schema).is_some(),
                None => kind.expires.is_some(),
            };
            if expires && let Some((holder, reference)) = self.references_to(name).first() {
                let message = format!(
                    "`{name}` expires, which would leave `{holder}` referring to nothing by {reference}; \
                     take `on_delete` or `expires` off, in a deploy of its own"
                );
                return Err(Error::new(ErrorKind::Incompatible, message));
            }
        }
        Ok(())
    }
}
