//! A struct or an enum whose fields are properties, and the rules that span several fields.

use darling::error::Accumulator;
use darling::util::Callable;
use darling::util::SpannedValue;
use darling::{Error, FromAttributes, Result};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Fields, Ident, Path, Visibility};

use crate::attributes::{Columns, OnModel, OnNested, OnVariant};
use crate::field::Field;
use crate::{at, constant, stored_name};

/// The property in which an enum's entities have their variant.
pub const CLASS: &str = "class";
const KEY: &str = "__key__";

/// A type that derives `Model`, or a struct that is nested in one.
#[derive(Clone)]
pub struct Model {
    /// The name of the type.
    pub ident: Ident,
    /// Its visibility, which its property constants share.
    pub vis: Visibility,
    /// The stored name of the kind. That of a nested struct is empty.
    pub kind: String,
    /// The model that its entities are under, other than itself.
    pub parent: Option<Path>,
    /// Whether its entities can be under one another.
    pub is_tree: bool,
    /// Its stored fields, in order. One that several variants have comes once.
    pub fields: Vec<Field>,
    /// An enum's variants. A struct has one, without a name.
    pub variants: Vec<Variant>,
    /// The indexes that it declares.
    pub indexes: Vec<Index>,
    /// Its unique constraints.
    pub uniques: Vec<Unique>,
    /// The function that may change it before each write.
    pub before_write: Option<Callable>,
    /// The function that may refuse it.
    pub validate: Option<Callable>,
    /// The path of kinstore, if `crate = ".."` gives one.
    pub crate_path: Option<Path>,
}

/// One shape that a model's values take.
#[derive(Clone)]
pub struct Variant {
    /// The names of an enum's variant. A struct has none.
    pub names: Option<VariantNames>,
    /// Its stored fields.
    pub fields: Vec<Field>,
    /// Its fields that are not stored.
    pub skipped: Vec<Ident>,
}

/// What one variant of an enum is called.
#[derive(Clone)]
pub struct VariantNames {
    /// Its name in Rust: `GiftCard`.
    pub ident: Ident,
    /// The name of its constant: `GIFT_CARD`.
    pub constant: Ident,
    /// The name that it is stored as.
    pub stored: String,
}

/// An `index(..)` attribute.
#[derive(Clone, Debug)]
pub struct Index {
    /// Whether it starts with `ancestor`.
    pub ancestor: bool,
    /// Its columns, in order.
    pub columns: Vec<IndexColumn>,
}

/// One column of an `index(..)` attribute.
#[derive(Clone, Debug)]
pub struct IndexColumn {
    /// The stored name of the property.
    pub name: String,
    /// Whether it is written as `desc(..)`.
    pub descending: bool,
}

/// A `unique` field, or a `unique(..)` attribute.
#[derive(Clone)]
pub struct Unique {
    /// Whether it starts with `parent`.
    pub within_parent: bool,
    /// The fields that are unique together.
    pub fields: Vec<Field>,
}

impl Model {
    /// Reads a type that derives `Model`.
    pub fn parse(input: &DeriveInput) -> syn::Result<Self> {
        let mut errors = Error::accumulator();
        let on = errors.handle(OnModel::from_attributes(&input.attrs)).unwrap_or_default();
        let mut model = Self::of_fields(input, on.before_write, on.validate, &mut errors);
        model.crate_path = on.crate_path;
        model.kind = errors.handle(stored_name(on.kind.as_ref(), &input.ident)).unwrap_or_default();

        let is_itself = |path: &Path| path.is_ident("Self") || path.is_ident(&input.ident);
        let (itself, mut parents): (Vec<_>, Vec<_>) = on.parent.into_iter().partition(is_itself);
        errors.extend(
            parents.get(1).map(|it| {
                at(it, "a model has one parent kind, and optionally `parent = Self` too")
            }),
        );
        (model.parent, model.is_tree) = (parents.pop(), !itself.is_empty());
        let expiring = model.fields.iter().filter(|field| field.expires);
        errors.extend(
            expiring
                .skip(1)
                .map(|field| at(&field.ident, "only one field says when an entity `expires`")),
        );

        model.indexes = on.index.iter().filter_map(|it| errors.handle(model.index(it))).collect();
        let alone = model
            .fields
            .iter()
            .filter(|it| it.is_unique)
            .map(|it| Unique { within_parent: false, fields: vec![it.clone()] });
        model.uniques = alone
            .chain(on.unique.iter().filter_map(|it| errors.handle(model.unique(it))))
            .collect();
        Ok(errors.finish_with(model)?)
    }

    /// Reads a struct that derives `PropertyType`.
    pub(crate) fn parse_nested(input: &DeriveInput) -> Result<Self> {
        let mut errors = Error::accumulator();
        let on = errors.handle(OnNested::from_attributes(&input.attrs)).unwrap_or_default();
        let mut nested = Self::of_fields(input, on.before_write, on.validate, &mut errors);
        nested.crate_path = on.crate_path;
        for field in &nested.fields {
            if field.is_unique || field.expires || field.stamp.is_some() {
                errors.push(at(
                    &field.ident,
                    "`unique`, `expires` and `auto_now` belong on a model's own fields",
                ));
            } else if field.name.contains('.') {
                errors.push(at(
                    &field.ident,
                    "a nested property's name has no dot, since dots join the names",
                ));
            }
        }
        errors.finish_with(nested)
    }

    fn of_fields(
        input: &DeriveInput,
        before_write: Option<Callable>,
        validate: Option<Callable>,
        errors: &mut Accumulator,
    ) -> Self {
        if !input.generics.params.is_empty() {
            errors
                .push(at(&input.generics, "a stored type has one schema, so it cannot be generic"));
        }
        let variants = match &input.data {
            Data::Struct(data) => vec![Variant::parse(&input.ident, &data.fields, errors)],
            Data::Enum(data) if !data.variants.is_empty() => {
                data.variants.iter().map(|it| Variant::parse_named(it, errors)).collect()
            }
            _ => {
                errors.push(at(
                    &input.ident,
                    "a model is a struct, or an enum with at least one variant",
                ));
                Vec::new()
            }
        };
        let classes = variants.iter().filter_map(|variant| variant.names.as_ref());
        errors.extend(repeated_names(classes.map(|names| (&names.ident, &names.stored))));
        let mut fields: Vec<Field> = Vec::new();
        for (variant, field) in
            variants.iter().flat_map(|it| it.fields.iter().map(move |field| (it, field)))
        {
            match fields.iter().find(|other| other.name == field.name || other.ident == field.ident)
            {
                None if field.name == CLASS && variant.names.is_some() => {
                    errors.push(at(
                        &field.ident,
                        "an enum's variant is stored as `class`; give this field a `rename`",
                    ));
                }
                None => fields.push(field.clone()),
                Some(other) => errors.extend(disagreement(other, field)),
            }
        }
        let (kind, parent, is_tree, indexes, uniques) = Default::default();
        let (ident, vis) = (input.ident.clone(), input.vis.clone());
        Self {
            ident,
            vis,
            kind,
            parent,
            is_tree,
            fields,
            variants,
            indexes,
            uniques,
            before_write,
            validate,
            crate_path: None,
        }
    }

    fn field(&self, ident: &Ident) -> Result<&Field> {
        self.fields.iter().find(|field| field.ident.unraw() == ident.unraw()).ok_or_else(|| {
            let known: Vec<_> =
                self.fields.iter().map(|field| field.ident.unraw().to_string()).collect();
            Error::unknown_field_with_alts(&ident.unraw().to_string(), &known).with_span(ident)
        })
    }

    fn index(&self, written: &SpannedValue<Columns>) -> Result<Index> {
        let (ancestor, columns) = written.after("ancestor");
        if columns.is_empty() {
            return Err(at(
                &written.span(),
                "an index needs a field: `index(ancestor, author, desc(date))`",
            ));
        }
        let columns = columns.iter().map(|column| {
            let ident = &column.field;
            let name = match self.field(ident) {
                Ok(field) if field.indexed => field.name.clone(),
                Ok(_) => {
                    return Err(at(
                        ident,
                        format!("`{ident}` has `indexed = false`, so no index can hold it"),
                    ));
                }
                Err(_)
                    if ident == KEY
                        || (ident == CLASS
                            && self.variants.iter().any(|it| it.names.is_some())) =>
                {
                    ident.to_string()
                }
                Err(unknown) => return Err(unknown),
            };
            Ok(IndexColumn { name, descending: column.descending == Some(true) })
        });
        Ok(Index { ancestor, columns: columns.collect::<Result<_>>()? })
    }

    fn unique(&self, written: &SpannedValue<Columns>) -> Result<Unique> {
        let (within_parent, columns) = written.after("parent");
        if columns.is_empty() || columns.iter().any(|column| column.descending.is_some()) {
            return Err(at(
                &written.span(),
                "expected fields, perhaps after `parent`: `unique(parent, slug)`",
            ));
        }
        if within_parent && self.parent.is_none() && !self.is_tree {
            return Err(at(&written.span(), "this model has no `parent` to be unique within"));
        }
        let fields = columns.iter().map(|column| match self.field(&column.field)? {
            field if field.is_serde => Err(at(&column.field, "a `serde` field cannot be unique")),
            field => Ok(field.clone()),
        });
        Ok(Unique { within_parent, fields: fields.collect::<Result<_>>()? })
    }
}

impl Variant {
    fn parse(ident: &Ident, declared: &Fields, errors: &mut Accumulator) -> Self {
        if matches!(declared, Fields::Unnamed(_)) {
            errors.push(at(ident, "properties need names: give this named fields, or none"));
        }
        let mut variant = Self { names: None, fields: Vec::new(), skipped: Vec::new() };
        for (ident, declared) in declared.iter().filter_map(|it| Some((it.ident.as_ref()?, it))) {
            match Field::parse(ident, declared, errors) {
                Some(field) => variant.fields.push(field),
                None => variant.skipped.push(ident.clone()),
            }
        }
        variant
    }

    fn parse_named(declared: &syn::Variant, errors: &mut Accumulator) -> Self {
        let names = Some(VariantNames {
            ident: declared.ident.clone(),
            constant: constant(&declared.ident),
            stored: variant_name(declared, errors),
        });
        Self { names, ..Self::parse(&declared.ident, &declared.fields, errors) }
    }
}

pub(crate) fn variant_name(declared: &syn::Variant, errors: &mut Accumulator) -> String {
    let on = errors.handle(OnVariant::from_attributes(&declared.attrs)).unwrap_or_default();
    errors.handle(stored_name(on.rename.as_ref(), &declared.ident)).unwrap_or_default()
}

pub(crate) fn repeated_names<'a>(
    names: impl Iterator<Item = (&'a Ident, &'a String)>,
) -> Vec<Error> {
    let mut seen = std::collections::BTreeSet::new();
    let repeated = names.filter(|(_, name)| !seen.insert(*name));
    repeated
        .map(|(ident, name)| at(ident, format!("another variant is stored as `{name}` already")))
        .collect()
}

/// Fields of different variants that have one name are one property.
fn disagreement(first: &Field, field: &Field) -> Option<Error> {
    let traits = |it: &Field| {
        let code = (it.ty.to_token_stream().to_string(), it.default.to_token_stream().to_string());
        (it.name.clone(), code, [it.indexed, it.is_serde, it.is_unique, it.expires])
    };
    if first.ident != field.ident {
        return Some(at(
            &field.ident,
            format!("`{}` is stored as `{}` already", first.ident, field.name),
        ));
    }
    (traits(first) != traits(field)).then(|| {
        at(&field.ident, "another variant has this field with another type or other attributes")
    })
}
