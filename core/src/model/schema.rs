//! What a model says of its properties, as data.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::{AsIs, Codec, Contents, Declaration, Fields, Form, Model, Nesting, Stamps, TimeField};
use crate::codec::record::{Literal, Record, RecordWriter, Type};
use crate::error::Result;
use crate::key::AnyKey;
use crate::manifest::{Column, IndexDefinition};

/// A model's kind, properties and indexes.
#[derive(Debug)]
pub struct Schema {
    pub(crate) kind: &'static str,
    /// The path of the Rust type, for messages.
    pub(crate) type_name: &'static str,
    /// Those of nested structs too, under their dotted names.
    pub(crate) properties: Vec<(String, Declaration)>,
    /// Each property whose struct is inside itself, with the outer one that declares its fields.
    pub(crate) recursions: Vec<(String, String)>,
    pub(crate) indexes: Vec<IndexDefinition>,
    /// Whether each unique constraint is within the parent, and its properties.
    pub(crate) uniques: Vec<(bool, &'static [&'static str])>,
    /// The property that says when an entity expires.
    pub(crate) expires: Option<&'static str>,
    pub(crate) family: Family,
    /// Reads an entity, works out its computed fields again, and writes it.
    pub(crate) recompute: fn(Record<'_>, &mut RecordWriter<'_>) -> Result<()>,
    fingerprint: OnceLock<u64>,
}

/// What the entities of a kind are under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Family {
    pub(crate) parent: Option<String>,
    /// Whether they can be under one another too.
    pub(crate) is_tree: bool,
}

impl Family {
    /// Whether every key that suits `other` suits this too.
    pub(crate) fn accepts_all_of(&self, other: &Self) -> bool {
        self.parent == other.parent && (self.is_tree || !other.is_tree)
    }

    /// Whether an entity that was stored in the `former` family is in its place in this one. Any
    /// model may have root entities, but those from before it had its parent are not meant to be.
    pub(crate) fn keeps(&self, former: &Self, key: &AnyKey) -> bool {
        match key.parent() {
            Some(parent) if parent.kind() == key.kind() => self.is_tree,
            Some(parent) => self.parent.as_deref() == Some(&parent.kind()),
            None => self.parent.is_none() || self.parent == former.parent,
        }
    }
}

impl Schema {
    /// The schema of `M`, as yet with only its properties.
    pub fn new<M: Model>() -> Self {
        let mut declared = Declarer::default();
        M::declare(&mut declared);
        let (type_name, properties) = (std::any::type_name::<M>(), declared.properties);
        Self {
            kind: M::KIND,
            type_name,
            properties,
            recursions: declared.recursions,
            indexes: Vec::new(),
            uniques: Vec::new(),
            expires: None,
            family: Family::default(),
            recompute: |record, out| M::read(record)?.write(&mut Stamps::recomputing(), out),
            fingerprint: OnceLock::new(),
        }
    }

    /// Says what its entities can be under.
    #[must_use]
    pub fn under(self, parent: Option<&str>, is_tree: bool) -> Self {
        Self { family: Family { parent: parent.map(str::to_owned), is_tree }, ..self }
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

    /// Names the property, of type `T`, that says when an entity expires.
    #[must_use]
    pub fn expires<T: TimeField>(self, name: &'static str) -> Self {
        Self { expires: Some(name), ..self }
    }

    /// Tells this model from the other versions of it, whatever the order of its fields.
    pub(crate) fn fingerprint(&self) -> u64 {
        *self.fingerprint.get_or_init(|| {
            let properties: BTreeMap<_, _> = self.properties.iter().cloned().collect();
            let json = serde_json::to_vec(&(properties, &self.family, self.expires));
            xxhash_rust::xxh3::xxh3_64(&json.unwrap_or_default())
        })
    }

    pub(crate) fn declaration(&self, name: &str) -> Option<&Declaration> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, declared)| declared)
    }

    /// Each property's name, and whether it is indexed.
    pub(crate) fn names(&self) -> Vec<(&str, bool)> {
        self.properties.iter().map(|(name, declared)| (name.as_str(), declared.indexed)).collect()
    }
}

/// Makes a derived model known to `manifest!()`.
#[derive(Debug)]
pub struct Registration(pub fn() -> &'static Schema);

inventory::collect!(Registration);

/// Collects the declarations of a model's properties.
#[derive(Debug, Default)]
pub struct Declarer {
    properties: Vec<(String, Declaration)>,
    recursions: Vec<(String, String)>,
    /// The nested types being declared, each with the place of its property.
    outer: Vec<(TypeId, usize)>,
}

impl Declarer {
    /// Declares a field, which only these `variants` of an enum have, or all if none is given.
    pub fn field<C: Codec>(
        &mut self,
        name: &str,
        indexed: bool,
        computed: bool,
        variants: &[&str],
        default: Option<fn() -> C::Field>,
    ) {
        let own = C::declaration();
        let given = default.and_then(|default| Literal::new(|out| C::encode(&default(), out)).ok());
        let default = given.or(own.default);
        let variants = variants.iter().map(|name| (*name).to_owned()).collect();
        let read_as =
            if own.ty == Type::Entity { String::new() } else { element_name::<C::Field>() };
        let (mut name, mut declared) =
            (name.to_owned(), Declaration { indexed, default, variants, computed, read_as, ..own });
        if let Some((_, outer)) = self.outer.last() {
            let (outer_name, outer) = &self.properties[*outer];
            let top = || Nesting {
                top: outer_name.clone(),
                top_default: outer.default.clone(),
                is_in_list: false,
            };
            let nesting = outer.nesting.clone().unwrap_or_else(top);
            declared.nesting = Some(Nesting {
                is_in_list: nesting.is_in_list || outer.form == Form::List,
                ..nesting
            });
            declared.indexed &= outer.indexed;
            declared.computed |= outer.computed;
            declared.variants.clone_from(&outer.variants);
            name = format!("{outer_name}.{name}");
        }
        self.properties.push((name, declared));
        C::declare_inner(self);
    }

    /// Declares the property that names an enum's variant.
    pub fn class(&mut self, name: &str, variants: &[&str]) {
        self.field::<AsIs<String>>(name, true, false, &[], None);
        if let Some((_, declared)) = self.properties.last_mut() {
            *declared = declared.clone().one_of(variants);
        }
    }

    /// Declares the fields of the last property's type. One that holds itself is declared once, so
    /// what it holds of itself is stored but cannot be queried.
    pub fn nested<T: Fields>(&mut self) {
        let (last, name) = (self.properties.len() - 1, |at: usize| self.properties[at].0.clone());
        if let Some((_, outer)) = self.outer.iter().find(|(outer, _)| *outer == TypeId::of::<T>()) {
            self.recursions.push((name(last), name(*outer)));
        } else {
            self.outer.push((TypeId::of::<T>(), last));
            T::declare(self);
            self.outer.pop();
        }
    }
}

/// The name of what a field holds, without paths and containers: `Key Book` for an
/// `Option<Key<models::Book>>`. Nothing rests on it but when the entities are read to check them.
fn element_name<T>() -> String {
    let paths = std::any::type_name::<T>().split(['<', '>', ',', ' ']);
    let names = paths
        .filter_map(|path| path.rsplit("::").next())
        .filter(|it| !matches!(*it, "" | "Option" | "Vec"));
    names.collect::<Vec<_>>().join(" ")
}
