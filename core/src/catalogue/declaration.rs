//! What is declared of one property, by a model or by a store's catalogue.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::domain::Domain;
use super::format::Unknown;
use crate::values::{Encoded, Error, Literal, Record, Result, Type};

/// The property that names the variant of an enum model.
pub(crate) const CLASS: &str = "class";

/// The type of a property, and whether it is indexed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    #[serde(rename = "type")]
    pub(crate) ty: Type,
    pub(crate) form: Form,
    /// Whether it is a list that may be null instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_nullable: bool,
    /// The name of the Rust type, which may take only some of the values that can be stored.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) read_as: String,
    /// The values that the Rust type takes, where that is known and is not all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) domain: Option<Domain>,
    /// Set if the program's own code decides what it can read. For a serde type it is a fingerprint
    /// of the fields and variants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shape: Option<u64>,
    pub(crate) indexed: bool,
    /// If its words are indexed too, the version of the rules that split its text into them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) search: Option<String>,
    /// What an entity without the property is read as, and so is indexed as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) default: Option<Literal>,
    /// The variants of an enum that have it, unless all do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) variants: Vec<String>,
    /// A function of the model's gives it its value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) computed: bool,
    /// A model without this property has opened the store, so entities may lack it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_be_missing: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) nesting: Option<Nesting>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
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
    /// The top-level property that it is inside.
    pub(crate) top: String,
    pub(crate) top_default: Option<Literal>,
    pub(crate) is_in_list: bool,
}

impl Nesting {
    /// For each struct that should have the property, its value or its lack.
    ///
    /// Structs that are stored flat, under dotted names, count as one. If there are several, the
    /// value is a list with an element for each.
    pub(crate) fn find<'a>(
        &'a self,
        name: &str,
        entity: Record<'a>,
    ) -> Result<Vec<Option<Encoded<'a>>>> {
        // Each struct is a record, and where in `name` the names of that record start.
        let mut structs = vec![(entity, 0)];
        let holder_ends = name.match_indices('.').map(|(at, _)| at);
        for end in holder_ends.filter(|end| *end >= self.top.len()) {
            let default = self.top_default.as_ref().filter(|_| end == self.top.len());
            for (record, start) in std::mem::take(&mut structs) {
                let holder = &name[start..end];
                let stored = record.clone().find(holder.as_bytes())?;
                if stored.is_none() && record.clone().has_names_under(holder) {
                    structs.push((record, start));
                    continue;
                }
                let value = stored.or(default.map(Literal::get));
                for element in value.into_iter().flat_map(Encoded::elements) {
                    let element = element?;
                    if element.ty() == Type::Entity {
                        structs.push((element.entity()?, end + 1));
                    }
                }
            }
        }
        structs.into_iter().map(|(record, start)| record.find(&name.as_bytes()[start..])).collect()
    }
}

impl Declaration {
    pub(crate) fn required(ty: Type) -> Self {
        Self {
            ty,
            form: Form::Required,
            is_nullable: false,
            read_as: String::new(),
            domain: None,
            shape: None,
            indexed: true,
            search: None,
            default: None,
            variants: Vec::new(),
            computed: false,
            may_be_missing: false,
            nesting: None,
            unknown: Unknown::new(),
        }
    }

    /// The declaration of a nested struct.
    pub fn nested_entity() -> Self {
        Self::required(Type::Entity)
    }

    /// Keeps it to the names of an enum's variants.
    #[must_use]
    pub fn one_of(self, names: &[&str]) -> Self {
        self.within(Domain::OneOf(names.iter().map(|name| (*name).to_owned()).collect()))
    }

    pub(crate) fn within(self, domain: Domain) -> Self {
        Self { domain: Some(domain), ..self }
    }

    /// Whether it declares an `f32`. Release 0.1 recorded no domain, only the type's name.
    pub(crate) fn is_f32(&self) -> bool {
        self.domain == Some(Domain::F32) || self.read_as == "f32"
    }

    /// Whether only trying an entity can tell that it suits.
    pub(crate) fn is_opaque(&self) -> bool {
        self.shape.is_some() || self.computed
    }

    /// Whether it declares a `serde` field. Other types that run code of their own have the shape
    /// 0.
    pub(crate) fn is_json(&self) -> bool {
        self.shape.is_some_and(|shape| shape != 0)
    }

    /// Whether it declares the property that names an enum model's variant. A field that holds one
    /// of a few names is read as an enum of its own, and never as a `String`.
    pub(crate) fn is_class(&self) -> bool {
        matches!(self.domain, Some(Domain::OneOf(_))) && self.read_as == "String"
    }

    pub(crate) fn allows_null(&self) -> bool {
        self.form == Form::Optional || self.is_nullable
    }

    /// Whether it is a list that reads a stored null as empty.
    pub(crate) fn reads_null_as_empty(&self) -> bool {
        self.form == Form::List && !self.is_nullable
    }

    /// Whether an entity has at most one value of it. One from a `PolyModel` has several classes.
    pub(crate) fn is_single(&self) -> bool {
        self.form != Form::List
            && !self.is_class()
            && self.nesting.as_ref().is_none_or(|nesting| !nesting.is_in_list)
    }

    /// Whether a model with this declaration can read every entity that one with `other` can.
    pub(crate) fn reads_all_of(&self, other: &Self) -> bool {
        self.accepts_form_of(other)
            && self.accepts_domain_of(other)
            && self.read_as == other.read_as
            && self.shape == other.shape
    }

    pub(crate) fn accepts_domain_of(&self, other: &Self) -> bool {
        match (&self.domain, &other.domain) {
            (Some(own), Some(other)) => own.includes(other),
            (own, _) => own.is_none(),
        }
    }

    /// Whether it allows the type of `other`, and as many or as few values.
    pub(crate) fn accepts_form_of(&self, other: &Self) -> bool {
        let accepts_count = self.form == other.form || other.form == Form::Required;
        let accepts_null = self.is_nullable || !other.is_nullable;
        let is_present = !self.is_needed() || (other.is_needed() && other.has_variants_of(self));
        let is_computed_if_needed = !self.computed || other.computed;
        self.ty == other.ty && accepts_count && accepts_null && is_present && is_computed_if_needed
    }

    /// Whether it applies to every variant that `other` does. An empty list stands for all
    /// variants.
    fn has_variants_of(&self, other: &Self) -> bool {
        if self.variants.is_empty() {
            return true;
        }
        !other.variants.is_empty() && other.variants.iter().all(|name| self.variants.contains(name))
    }

    /// Whether the entity is of a variant that has it.
    pub(crate) fn applies_to(&self, entity: Record<'_>) -> Result<bool> {
        Ok(self.variants.is_empty() || is_among(&self.variants, entity.find(CLASS.as_bytes())?))
    }

    /// Whether an entity without it cannot be read.
    pub(crate) fn is_needed(&self) -> bool {
        self.form == Form::Required && self.default.is_none() && !self.may_be_missing
    }

    /// Its value in an entity or, if it is nested, in each struct that should have it.
    pub(crate) fn find<'a>(
        &'a self,
        name: &str,
        entity: Record<'a>,
    ) -> Result<SmallVec<[Option<Encoded<'a>>; 1]>> {
        Ok(match &self.nesting {
            Some(nesting) => nesting.find(name, entity)?.into(),
            None => smallvec![entity.find(name.as_bytes())?],
        })
    }

    /// Refuses an entity from which a model could not read this property.
    pub(crate) fn check(&self, name: &str, entity: Record<'_>) -> Result<()> {
        let is_needed = self.is_needed() && self.applies_to(entity.clone())?;
        for value in self.find(name, entity)? {
            self.check_value(value, is_needed).map_err(|error| error.in_property(name))?;
        }
        Ok(())
    }

    fn check_value(&self, value: Option<Encoded<'_>>, is_needed: bool) -> Result<()> {
        let refuse = |found: &dyn fmt::Display| {
            Err(Error::invalid(format!("it is declared as {self}, but is {found}")))
        };
        let Some(value) = value else { return if is_needed { refuse(&"missing") } else { Ok(()) } };
        if value.ty() == Type::List && self.form != Form::List {
            return refuse(&Type::List);
        }
        if value.ty() == Type::Null && self.allows_null() {
            return Ok(());
        }
        for element in value.elements() {
            let element = element?;
            if element.ty() != self.ty {
                return refuse(&element.ty());
            }
            if let Some(domain) = &self.domain
                && !domain.contains(element)?
            {
                return Err(Error::invalid(format!("it is declared to be {domain}, and is not")));
            }
        }
        Ok(())
    }
}

/// Whether a dotted name is `outer`, or is of a property inside that one.
pub(crate) fn is_within(name: &str, outer: &str) -> bool {
    name.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether an entity's class names one of these variants.
pub(crate) fn is_among(variants: &[String], class: Option<Encoded<'_>>) -> bool {
    let class = class.and_then(own_class);
    class.is_some_and(|class| variants.iter().any(|name| name.as_bytes() == class.payload()))
}

/// The name of an entity's variant. A `PolyModel` stores a list of classes, which ends in its own.
pub(crate) fn own_class(class: Encoded<'_>) -> Option<Encoded<'_>> {
    if class.ty() == Type::List { class.elements().last()?.ok() } else { Some(class) }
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
