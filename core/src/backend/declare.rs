//! What a model does to the catalogue, and what it has to ask of the stored entities first.
//!
//! A kind's declarations are those of the last model to open the store, with the properties of
//! earlier ones that it lacks. They hold of every stored entity, bar those listed as unchecked.

use super::{Catalogue, Declarations, IndexClass, IndexState, Kind, Stored};
use crate::error::{Error, Result};
use crate::key::AnyKey;
use crate::manifest::{Column, Direction};
use crate::model::{Declaration, Family, Schema};

/// What a model needs of its kind's entities, and the catalogue does not vouch for.
pub(crate) struct Doubts {
    pub(crate) schema: &'static Schema,
    properties: Vec<&'static (String, Declaration)>,
    /// The family that they were stored in, unless the model's is sure to suit them.
    former_family: Option<Family>,
}

impl Doubts {
    pub(crate) fn of(schema: &'static Schema, kind: &Kind) -> Option<Self> {
        let is_vouched_for = |(name, own): &(String, Declaration)| {
            !kind.unchecked.contains(name)
                && kind
                    .properties
                    .get(name)
                    .is_some_and(|it| own.accepts_all_of(it) && own.read_as == it.read_as)
        };
        let properties: Vec<_> =
            schema.properties.iter().filter(|it| !is_vouched_for(it)).collect();
        let changed = kind.family.as_ref().filter(|family| !schema.family.accepts_all_of(family));
        let former_family = kind.former_family.as_ref().or(changed).cloned();
        (!properties.is_empty() || former_family.is_some()).then_some(Self {
            schema,
            properties,
            former_family,
        })
    }

    /// Says why an entity does not suit the model.
    pub(crate) fn check(&self, key: &AnyKey, stored: &Stored) -> Result<()> {
        let Schema { family, .. } = self.schema;
        if self.former_family.as_ref().is_some_and(|former| !family.keeps(former, key)) {
            let parent = family
                .parent
                .as_ref()
                .map_or("no parent".to_owned(), |it| format!("the parent `{it}`"));
            let found = key
                .parent()
                .map_or("is a root".to_owned(), |it| format!("is under a `{}`", it.kind()));
            return Err(Error::invalid(format!("the model has {parent}, and this entity {found}")));
        }
        self.properties.iter().try_for_each(|(name, own)| own.check(name, stored.record()))?;
        self.schema.check_whole(key, stored)
    }

    /// Whether a program that is open could be writing what the model refuses. None writes a
    /// property that it has never heard of.
    fn is_narrowing(&self, kind: &Kind) -> bool {
        let binds = |(name, own): &&(String, Declaration)| match kind.properties.get(name) {
            Some(declared) => kind.unchecked.contains(name) || !own.accepts_all_of(declared),
            None => own.is_needed() || own.computed,
        };
        self.former_family.is_some() || self.properties.iter().any(binds)
    }

    /// Notes that every stored entity has been seen to suit the model.
    pub(crate) fn dispel(&self, kind: &mut Kind) {
        for (name, own) in &self.properties {
            if kind.properties.get(name).is_some_and(|declared| declared.accepts_all_of(own)) {
                kind.unchecked.remove(name);
            }
        }
        kind.former_family.take_if(|_| kind.family.as_ref() == Some(&self.schema.family));
    }
}

impl Catalogue {
    /// Declares a model, and adds the indexes and constraints that follow from that in `state`.
    /// `has_misfits` says that some entities are known not to suit it yet.
    pub(crate) fn declare(
        &mut self,
        schema: &'static Schema,
        state: IndexState,
        has_misfits: bool,
    ) {
        let kind = self.add_kind(schema.kind);
        let before = kind.clone();
        let doubts = Doubts::of(schema, kind)
            .filter(|it| state == IndexState::Building && (has_misfits || it.is_narrowing(kind)));
        kind.declare(schema);
        if let Some(doubts) = doubts {
            kind.unchecked.extend(doubts.properties.iter().map(|(name, _)| name.clone()));
            kind.former_family = doubts.former_family;
            // An open that was cut short has narrowed it already, and its progress still counts.
            if *kind != before {
                let kind = self.advance(schema.kind);
                kind.narrowed = kind.generation;
            }
        }
        // A property that is now read differently needs each of its indexes anew.
        let kind = &*self.add_kind(schema.kind);
        let declarations = Declarations { schema: None, kind: Some(kind) };
        let built_in = schema
            .properties
            .iter()
            .map(|(name, _)| (false, vec![Column::new(name.clone(), Direction::Ascending)]));
        let existing =
            kind.indexes.iter().filter(|index| index.state != IndexState::Dropping).map(|index| {
                (index.at.class == IndexClass::Ancestor, index.definition(schema.kind).properties)
            });
        let wanted: Vec<_> =
            built_in.chain(existing).filter(|(_, it)| declarations.allow(it)).collect();
        for (ancestor, columns) in wanted {
            self.add_index(schema.kind, ancestor, &columns, state);
        }
        for (within_parent, names) in &schema.uniques {
            self.add_unique(schema.kind, *within_parent, names, state);
        }
    }
}

impl Kind {
    fn declare(&mut self, schema: &Schema) {
        self.expires = self.expiry_with(schema);
        self.family = Some(schema.family.clone());
        for (name, declared) in &mut self.properties {
            // This program will create entities without it.
            declared.may_be_missing |= !declared.computed && schema.declaration(name).is_none();
        }
        self.properties.extend(schema.properties.iter().cloned());
        self.removing.retain(|name| schema.declaration(name).is_none());
    }

    /// The property by which it expires once this model is declared. A model that does not have the
    /// property at all leaves the kind's expiry as it is.
    pub(crate) fn expiry_with(&self, schema: &Schema) -> Option<String> {
        let kept = self.expires.clone().filter(|name| schema.declaration(name).is_none());
        schema.expires.map(str::to_owned).or(kept)
    }

    /// Takes back the declarations of a model that could not open the store, so that the programs
    /// that were using it go on. If it `has_rewritten` entities, they may have its new properties.
    pub(crate) fn revert_to(&mut self, before: &Self, has_rewritten: bool) {
        self.properties.retain(|name, _| has_rewritten || before.properties.contains_key(name));
        self.unchecked.retain(|name| self.properties.contains_key(name));
        for (name, declared) in &mut self.properties {
            let lapsed = || Declaration {
                indexed: false,
                computed: false,
                may_be_missing: true,
                ..declared.clone()
            };
            let earlier = before.properties.get(name).cloned().unwrap_or_else(lapsed);
            if !earlier.accepts_all_of(declared) {
                self.unchecked.insert(name.clone());
            }
            *declared = earlier;
        }
        if self.family != before.family {
            self.former_family.clone_from(&before.family);
        }
        self.family.clone_from(&before.family);
        self.expires.clone_from(&before.expires);
    }
}
