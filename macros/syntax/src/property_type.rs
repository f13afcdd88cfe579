//! A type that derives `PropertyType`.

use darling::Error;
use syn::{Data, DeriveInput, Fields, Ident, Type};

use crate::at;
use crate::model::{Model, repeated_names, variant_name};

/// How a type is stored as a property.
pub enum PropertyType {
    /// A struct with named fields: as a nested entity.
    Nested(Box<Model>),
    /// A struct with one unnamed field: as that.
    Newtype(Box<Type>),
    /// An enum without fields: as the stored name of its variant.
    Choice(Vec<(Ident, String)>),
}

impl PropertyType {
    /// Reads the type and its attributes.
    pub fn parse(input: &DeriveInput) -> syn::Result<Self> {
        let mut errors = Error::accumulator();
        let parsed = match &input.data {
            Data::Struct(data) if !matches!(data.fields, Fields::Unnamed(_)) => {
                errors.finish()?;
                return Ok(Self::Nested(Model::parse_nested(input)?.into()));
            }
            Data::Struct(data) if data.fields.len() == 1 => {
                data.fields.iter().next().map(|it| Self::Newtype(it.ty.clone().into()))
            }
            Data::Enum(data)
                if !data.variants.is_empty()
                    && data.variants.iter().all(|it| it.fields.is_empty()) =>
            {
                let names: Vec<_> = data
                    .variants
                    .iter()
                    .map(|it| (it.ident.clone(), variant_name(it, &mut errors)))
                    .collect();
                errors.extend(repeated_names(names.iter().map(|(ident, name)| (ident, name))));
                Some(Self::Choice(names))
            }
            _ => None,
        };
        let inner = if let Data::Struct(data) = &input.data {
            data.fields.iter().flat_map(|it| &it.attrs).collect()
        } else {
            Vec::new()
        };
        let misplaced =
            input.attrs.iter().chain(inner).filter(|attribute| attribute.path().is_ident("model"));
        errors.extend(
            misplaced.map(|it| {
                at(it.path(), "put this attribute on the model's field that has this type")
            }),
        );
        let expected = "expected a struct with named fields, a newtype, or an enum without fields, none of them \
                        generic; store any other type with `#[model(serde)]` on its field";
        let parsed = errors.finish_with(parsed.filter(|_| input.generics.params.is_empty()))?;
        Ok(parsed.ok_or_else(|| at(&input.ident, expected))?)
    }
}
