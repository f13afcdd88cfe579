//! What is declared of one property, by a model or by a store's catalogue.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::CLASS;
use crate::codec::record::{Encoded, Literal, Record, Type};
use crate::error::{Error, Result};

/// The type of a property, and whether it is indexed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    #[serde(rename = "type")]
    pub(crate) ty: Type,
    pub(crate) form: Form,
    /// The name of the Rust type, which may take only some of the values that can be stored.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) read_as: String,
    pub(crate) indexed: bool,
    /// What an entity without the property is read as, and so is indexed as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) default: Option<Literal>,
    /// The variants of an enum that have it, unless all do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) variants: Vec<String>,
    /// A function of the model's gives it its value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) computed: bool,
    /// A program that does not know it has used the store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_be_missing: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) nesting: Option<Nesting>,
}

/// How many values a property has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Required,
    Optional,
    List,
}

/// Where a property of a nested struct is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Nesting {
    /// The entity's own property that it is inside, and that one's default.
    pub(crate) top: String,
    pub(crate) top_default: Option<Literal>,
    pub(crate) is_in_list: bool,
}

impl Nesting {
    /// For each struct that should have the property, its value or its lack, given the top one's.
    pub(crate) fn find<'a>(
        &'a self,
        name: &str,
        top: Option<Encoded<'a>>,
    ) -> Result<Vec<Option<Encoded<'a>>>> {
        let mut found = vec![top.or(self.top_default.as_ref().map(Literal::get))];
        for step in name.get(self.top.len() + 1..).unwrap_or_default().split('.') {
            let elements = found
                .into_iter()
                .flatten()
                .flat_map(Encoded::elements)
                .collect::<Result<Vec<_>>>()?;
            let structs = elements.into_iter().filter(|element| element.ty() == Type::Entity);
            found = structs
                .map(|inner| inner.entity()?.find(step.as_bytes()))
                .collect::<Result<_>>()?;
        }
        Ok(found)
    }
}

impl Declaration {
    pub(crate) fn required(ty: Type) -> Self {
        Self {
            ty,
            form: Form::Required,
            read_as: String::new(),
            indexed: true,
            default: None,
            variants: Vec::new(),
            computed: false,
            may_be_missing: false,
            nesting: None,
        }
    }

    /// That of a nested struct.
    pub fn nested_entity() -> Self {
        Self::required(Type::Entity)
    }

    /// Whether an entity has at most one value of it.
    pub(crate) fn is_single(&self) -> bool {
        self.form != Form::List && self.nesting.as_ref().is_none_or(|nesting| !nesting.is_in_list)
    }

    /// Whether every entity that suits `other` suits this too.
    pub(crate) fn accepts_all_of(&self, other: &Self) -> bool {
        let is_wherever_needed = other.variants.is_empty()
            || !self.variants.is_empty()
                && self.variants.iter().all(|it| other.variants.contains(it));
        self.ty == other.ty
            && (self.form == other.form || other.form == Form::Required)
            && (!self.is_needed() || other.is_needed() && is_wherever_needed)
            && (!self.computed || other.computed)
    }

    /// Whether the entity is of a variant that has it.
    pub(crate) fn applies_to(&self, entity: Record<'_>) -> Result<bool> {
        Ok(self.variants.is_empty() || is_among(&self.variants, entity.find(CLASS.as_bytes())?))
    }

    pub(crate) fn is_needed(&self) -> bool {
        self.form == Form::Required && self.default.is_none() && !self.may_be_missing
    }

    /// Refuses an entity from which a model could not read this property.
    pub(crate) fn check(&self, name: &str, entity: Record<'_>) -> Result<()> {
        let is_needed = self.is_needed() && self.applies_to(entity.clone())?;
        match &self.nesting {
            Some(nesting) => nesting
                .find(name, entity.find(nesting.top.as_bytes())?)?
                .into_iter()
                .try_for_each(|it| self.check_value(it, is_needed)),
            None => self.check_value(entity.find(name.as_bytes())?, is_needed),
        }
        .map_err(|error| error.in_property(name))
    }

    fn check_value(&self, value: Option<Encoded<'_>>, is_needed: bool) -> Result<()> {
        let refuse = |found: &dyn fmt::Display| {
            Err(Error::invalid(format!("it is declared as {self}, but is {found}")))
        };
        match value.map(Encoded::ty) {
            None if is_needed => refuse(&"missing"),
            Some(Type::List) if self.form != Form::List => refuse(&Type::List),
            Some(Type::Null) if self.form == Form::Optional => Ok(()),
            _ => {
                value.into_iter().flat_map(Encoded::elements).try_for_each(|element| match element?
                    .ty()
                {
                    ty if ty == self.ty => Ok(()),
                    ty => refuse(&ty),
                })
            }
        }
    }
}

/// Whether an entity's class names one of these variants.
pub(crate) fn is_among(variants: &[String], class: Option<Encoded<'_>>) -> bool {
    class.is_some_and(|class| variants.iter().any(|it| it.as_bytes() == class.payload()))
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
