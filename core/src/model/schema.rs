//! What a model says of its properties, as data.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::PropertyType;
use crate::codec::record::{Encoded, Literal, Type};
use crate::error::{Error, Result};
use crate::manifest::{Column, IndexDefinition};

/// A model's kind, properties and indexes.
#[derive(Debug, PartialEq)]
pub struct Schema {
    pub(crate) kind: &'static str,
    /// The path of the Rust type, for messages.
    pub(crate) type_name: &'static str,
    pub(crate) properties: Vec<(&'static str, Declaration)>,
    pub(crate) indexes: Vec<IndexDefinition>,
}

impl Schema {
    /// The schema of `M`, as yet without properties.
    pub fn new<M: super::Model>() -> Self {
        let type_name = std::any::type_name::<M>();
        Self { kind: M::KIND, type_name, properties: Vec::new(), indexes: Vec::new() }
    }

    /// Adds a property.
    #[must_use]
    pub fn property<T: PropertyType>(mut self, name: &'static str, indexed: bool) -> Self {
        self.properties.push((name, Declaration { indexed, ..T::declaration() }));
        self
    }

    /// Adds a composite index.
    #[must_use]
    pub fn index(mut self, ancestor: bool, properties: Vec<Column>) -> Self {
        self.indexes.push(IndexDefinition { kind: self.kind.to_owned(), ancestor, properties });
        self
    }

    pub(crate) fn declaration(&self, name: &str) -> Option<&Declaration> {
        self.properties.iter().find(|(known, _)| *known == name).map(|(_, declared)| declared)
    }

    /// Each property's name, and whether it is indexed.
    pub(crate) fn names(&self) -> Vec<(&str, bool)> {
        self.properties.iter().map(|(name, declared)| (*name, declared.indexed)).collect()
    }
}

/// Makes a derived model known to `manifest!()`.
#[derive(Debug)]
pub struct Registration(pub fn() -> &'static Schema);

inventory::collect!(Registration);

/// The type of a property, and whether it is indexed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    #[serde(rename = "type")]
    pub(crate) ty: Type,
    pub(crate) form: Form,
    pub(crate) indexed: bool,
    /// What an entity without the property is read as, and so is indexed as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) default: Option<Literal>,
    /// In the catalogue: a program that does not know the property has used the store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_be_missing: bool,
}

/// How many values a property has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Required,
    Optional,
    List,
}

impl Declaration {
    pub(crate) fn required(ty: Type) -> Self {
        Self { ty, form: Form::Required, indexed: true, default: None, may_be_missing: false }
    }

    /// Whether every entity that suits `other` suits this too.
    pub(crate) fn accepts_all_of(&self, other: &Self) -> bool {
        self.ty == other.ty
            && (self.form == other.form || other.form == Form::Required)
            && (!self.is_needed() || other.is_needed())
    }

    fn is_needed(&self) -> bool {
        self.form == Form::Required && self.default.is_none() && !self.may_be_missing
    }

    /// Refuses a stored value, or the lack of one, that a model with this property could not read.
    pub(crate) fn check(&self, value: Option<Encoded<'_>>) -> Result<()> {
        let refuse = |found: &dyn fmt::Display| {
            Err(Error::invalid(format!("it is declared as {self}, but is {found}")))
        };
        let Some(value) = value else {
            return if self.is_needed() { refuse(&"missing") } else { Ok(()) };
        };
        if value.ty() == Type::List && self.form != Form::List {
            return refuse(&Type::List);
        }
        if value.ty() == Type::Null && self.form == Form::Optional {
            return Ok(());
        }
        value.elements().try_for_each(|element| match element?.ty() {
            ty if ty == self.ty => Ok(()),
            ty => refuse(&ty),
        })
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form {
            Form::Required => write!(f, "{}", self.ty),
            Form::Optional => write!(f, "{} or null", self.ty),
            Form::List => write!(f, "a list, each {}", self.ty),
        }
    }
}
