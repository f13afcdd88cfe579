//! What a model says of its properties, as data.

use std::any::TypeId;

use super::{Codec, Declaration, Fields, Form, Model, Nesting, TimeField};
use crate::codec::record::Literal;
use crate::manifest::{Column, IndexDefinition};

/// A model's kind, properties and indexes.
#[derive(Debug, PartialEq)]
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
        }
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
    /// Declares a field, which `is_in_all` of an enum's variants or only in some.
    pub fn field<C: Codec>(
        &mut self,
        name: &str,
        indexed: bool,
        is_in_all: bool,
        default: Option<fn() -> C::Field>,
    ) {
        let own = C::declaration();
        let given = default.and_then(|default| Literal::new(|out| C::encode(&default(), out)).ok());
        let default = given.or(own.default).filter(|_| is_in_all);
        let (mut name, mut declared) =
            (name.to_owned(), Declaration { indexed, default, may_be_missing: !is_in_all, ..own });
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
            name = format!("{outer_name}.{name}");
        }
        self.properties.push((name, declared));
        C::declare_inner(self);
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
