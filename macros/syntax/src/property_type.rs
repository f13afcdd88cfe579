//! A type that derives `PropertyType`.

use darling::error::Accumulator;
use darling::{Error, FromAttributes};
use syn::punctuated::Punctuated;
use syn::{Attribute, Data, DataEnum, DeriveInput, Fields, Ident, Meta, Path, Token, Type};

use crate::at;
use crate::attributes::OnScalar;
use crate::model::{Model, repeated_names, variant_name};

/// How a type is stored as a property.
pub enum PropertyType {
    /// A struct with named fields: as a nested entity.
    Nested(Box<Model>),
    /// A struct with one unnamed field: as that field.
    Newtype {
        /// The type of the field.
        inner: Box<Type>,
        /// The path of kinstore, if `crate = ".."` gives one.
        crate_path: Option<Path>,
    },
    /// An enum without fields: as the stored name of its variant.
    Choice {
        /// Each variant, and its stored name.
        variants: Vec<(Ident, String)>,
        /// The path of kinstore, if `crate = ".."` gives one.
        crate_path: Option<Path>,
    },
}

impl PropertyType {
    /// Reads the type and its attributes.
    pub fn parse(input: &DeriveInput) -> syn::Result<Self> {
        if let Data::Struct(data) = &input.data
            && !matches!(data.fields, Fields::Unnamed(_))
        {
            return Ok(Self::Nested(Model::parse_nested(input)?.into()));
        }
        let mut errors = Error::accumulator();
        let crate_path = scalar_attributes(input, &mut errors).crate_path;
        let parsed = match &input.data {
            Data::Struct(data) if data.fields.len() == 1 => {
                let field = data.fields.iter().next();
                field.map(|field| Self::Newtype { inner: field.ty.clone().into(), crate_path })
            }
            Data::Enum(data) if is_choice(data) => {
                Some(Self::Choice { variants: choice_variants(data, &mut errors), crate_path })
            }
            _ => None,
        };
        errors.finish()?;
        match parsed {
            Some(parsed) if input.generics.params.is_empty() => Ok(parsed),
            _ => {
                let message = "expected a struct with named fields, a newtype, or an enum without \
                               fields, none of them generic; store any other type with \
                               `#[model(serde)]` on its field";
                Err(at(&input.ident, message).into())
            }
        }
    }

    /// The path of kinstore, if `crate = ".."` gives one.
    pub fn crate_path(&self) -> Option<&Path> {
        match self {
            Self::Nested(nested) => nested.crate_path.as_ref(),
            Self::Newtype { crate_path, .. } | Self::Choice { crate_path, .. } => {
                crate_path.as_ref()
            }
        }
    }
}

fn is_choice(data: &DataEnum) -> bool {
    !data.variants.is_empty() && data.variants.iter().all(|variant| variant.fields.is_empty())
}

fn choice_variants(data: &DataEnum, errors: &mut Accumulator) -> Vec<(Ident, String)> {
    let mut variants = Vec::new();
    for variant in &data.variants {
        variants.push((variant.ident.clone(), variant_name(variant, errors)));
    }
    errors.extend(repeated_names(variants.iter().map(|(ident, name)| (ident, name))));
    variants
}

/// Reads the attributes of a newtype or an enum, which take only `crate`.
fn scalar_attributes(input: &DeriveInput, errors: &mut Accumulator) -> OnScalar {
    let message = "put this attribute on the model's field that has this type";
    let mut accepted = Vec::new();
    for attribute in model_attributes(&input.attrs) {
        if sets_only_crate(attribute) {
            accepted.push(attribute.clone());
        } else {
            errors.push(at(attribute.path(), message));
        }
    }
    if let Data::Struct(data) = &input.data {
        for attribute in data.fields.iter().flat_map(|field| model_attributes(&field.attrs)) {
            errors.push(at(attribute.path(), message));
        }
    }
    errors.handle(OnScalar::from_attributes(&accepted)).unwrap_or_default()
}

fn model_attributes(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("model"))
}

fn sets_only_crate(attribute: &Attribute) -> bool {
    let Ok(settings) = attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
    else {
        return false;
    };
    !settings.is_empty() && settings.iter().all(|setting| setting.path().is_ident("crate"))
}
