//! A struct or an enum whose fields are properties, and the rules that span several fields.

use std::collections::BTreeSet;

use darling::error::Accumulator;
use darling::util::{Callable, SpannedValue};
use darling::{Error, FromAttributes, Result};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Fields, Ident, Path, Visibility};

use crate::aggregate::Aggregate;
use crate::attributes::{Columns, OnDelete, OnModel, OnNested, OnVariant};
use crate::field::Field;
use crate::{at, constant, habits, stored_name};

/// The property that stores which variant of an enum an entity is.
pub const CLASS: &str = "class";
pub(crate) const KEY: &str = "__key__";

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
    /// What a delete of its parent does to it, if anything.
    pub on_delete: Option<OnDelete>,
    /// Its stored fields, in order. A field that several variants share is listed once.
    pub fields: Vec<Field>,
    /// An enum's variants. A struct has one, without a name.
    pub variants: Vec<Variant>,
    /// The indexes that it declares.
    pub indexes: Vec<Index>,
    /// Its unique constraints.
    pub uniques: Vec<Unique>,
    /// Its aggregates.
    pub aggregates: Vec<Aggregate>,
    /// The name of the struct to generate, of the fields that an insert has to give.
    pub input: Option<Ident>,
    /// The function that may change it before each write.
    pub before_write: Option<Callable>,
    /// The function that may refuse it.
    pub validate: Option<Callable>,
    /// The path of kinstore, if `crate = ".."` gives one.
    pub crate_path: Option<Path>,
}

/// A variant of an enum, or the whole of a struct.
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
        let on: OnModel = habits::read(&input.attrs, &mut errors);
        let mut model = Self::of_fields(input, &mut errors);
        model.before_write = on.before_write;
        model.validate = on.validate;
        model.crate_path = on.crate_path;
        model.kind = errors.handle(stored_name(on.kind.as_ref(), &input.ident)).unwrap_or_default();
        model.set_parents(on.parent, &mut errors);
        if let Some(name) = &on.input
            && model.is_enum()
        {
            let message = "`input` is for a struct; give an enum a constructor of your own";
            errors.push(at(name, message));
        }
        model.input = on.input;
        if let Some(rule) = &on.on_delete {
            model.on_delete = errors.handle(model.parent_rule(rule));
        }

        for extra in model.fields.iter().filter(|field| field.expires).skip(1) {
            errors.push(at(&extra.ident, "only one field says when an entity `expires`"));
        }
        for written in &on.index {
            if let Some(index) = errors.handle(model.index(written)) {
                model.indexes.push(index);
            }
        }
        for field in model.fields.iter().filter(|field| field.is_unique) {
            model.uniques.push(Unique { within_parent: false, fields: vec![field.clone()] });
        }
        for written in &on.unique {
            if let Some(unique) = errors.handle(model.unique(written)) {
                model.uniques.push(unique);
            }
        }
        for written in &on.aggregate {
            if let Some(aggregate) = errors.handle(model.aggregate(written)) {
                model.aggregates.push(aggregate);
            }
        }
        Ok(errors.finish_with(model)?)
    }

    /// Whether the type is an enum.
    pub fn is_enum(&self) -> bool {
        self.variant_names().next().is_some()
    }

    /// The names of each variant of an enum. A struct has none.
    pub fn variant_names(&self) -> impl Iterator<Item = &VariantNames> {
        self.variants.iter().filter_map(|variant| variant.names.as_ref())
    }

    /// Reads a struct that derives `PropertyType`.
    pub(crate) fn parse_nested(input: &DeriveInput) -> Result<Self> {
        let mut errors = Error::accumulator();
        let on = errors.handle(OnNested::from_attributes(&input.attrs)).unwrap_or_default();
        let mut nested = Self::of_fields(input, &mut errors);
        nested.before_write = on.before_write;
        nested.validate = on.validate;
        nested.crate_path = on.crate_path;
        for field in &nested.fields {
            if field.is_unique || field.expires || field.auto_now.is_some() {
                errors.push(at(
                    &field.ident,
                    "`unique`, `expires` and `auto_now` belong on a model's own fields",
                ));
            } else if field.on_delete.is_some() {
                errors.push(at(&field.ident, "`on_delete` belongs on a model's own fields"));
            } else if field.name.contains('.') {
                errors.push(at(
                    &field.ident,
                    "a nested property's name has no dot, since dots join the names",
                ));
            }
        }
        errors.finish_with(nested)
    }

    /// Reads the variants and fields, and leaves what the type's own attributes say unset.
    fn of_fields(input: &DeriveInput, errors: &mut Accumulator) -> Self {
        if !input.generics.params.is_empty() {
            let message = "a stored type has one schema, so it cannot be generic";
            errors.push(at(&input.generics, message));
        }
        let variants = parse_variants(input, errors);
        Self {
            ident: input.ident.clone(),
            vis: input.vis.clone(),
            kind: String::new(),
            parent: None,
            is_tree: false,
            on_delete: None,
            fields: merge_fields(&variants, errors),
            variants,
            indexes: Vec::new(),
            uniques: Vec::new(),
            aggregates: Vec::new(),
            input: None,
            before_write: None,
            validate: None,
            crate_path: None,
        }
    }

    fn set_parents(&mut self, parents: Vec<Path>, errors: &mut Accumulator) {
        let mut others = Vec::new();
        for parent in parents {
            if parent.is_ident("Self") || parent.is_ident(&self.ident) {
                self.is_tree = true;
            } else {
                others.push(parent);
            }
        }
        if let Some(second) = others.get(1) {
            let message = "a model has one parent kind, and optionally `parent = Self` too";
            errors.push(at(second, message));
        }
        self.parent = others.pop();
    }

    fn parent_rule(&self, written: &SpannedValue<OnDelete>) -> Result<OnDelete> {
        let problem = match **written {
            _ if self.parent.is_none() && !self.is_tree => {
                "on the type, `on_delete` is about its `parent`, and it has none; put it on a key's field"
            }
            OnDelete::SetNone => {
                "a parent is part of the key and cannot be cleared; use `cascade` or `restrict`"
            }
            rule => return Ok(rule),
        };
        Err(at(&written.span(), problem))
    }

    pub(crate) fn field(&self, ident: &Ident) -> Result<&Field> {
        if let Some(field) = self.fields.iter().find(|field| field.ident.unraw() == ident.unraw()) {
            return Ok(field);
        }
        let known: Vec<_> =
            self.fields.iter().map(|field| field.ident.unraw().to_string()).collect();
        Err(Error::unknown_field_with_alts(&ident.unraw().to_string(), &known).with_span(ident))
    }

    fn index(&self, written: &SpannedValue<Columns>) -> Result<Index> {
        let (ancestor, columns) = written.after("ancestor");
        if columns.is_empty() {
            return Err(at(
                &written.span(),
                "an index needs a field: `index(ancestor, author, desc(date))`",
            ));
        }
        let mut index = Index { ancestor, columns: Vec::new() };
        for column in columns {
            let name = self.column_name(&column.field)?;
            index.columns.push(IndexColumn { name, descending: column.descending == Some(true) });
        }
        Ok(index)
    }

    /// The stored name of what an index lists: an indexed field, the key, or an enum's variant.
    pub(crate) fn column_name(&self, ident: &Ident) -> Result<String> {
        let is_built_in = ident == KEY || (ident == CLASS && self.is_enum());
        match self.field(ident) {
            Ok(field) if field.indexed => Ok(field.name.clone()),
            Ok(_) => {
                Err(at(ident, format!("`{ident}` has `indexed = false`, so no index can hold it")))
            }
            Err(_) if is_built_in => Ok(ident.to_string()),
            Err(unknown) => Err(unknown),
        }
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
        let mut fields = Vec::new();
        for column in columns {
            let field = self.field(&column.field)?;
            if field.is_serde {
                return Err(at(&column.field, "a `serde` field cannot be unique"));
            }
            fields.push(field.clone());
        }
        Ok(Unique { within_parent, fields })
    }
}

fn parse_variants(input: &DeriveInput, errors: &mut Accumulator) -> Vec<Variant> {
    let variants = match &input.data {
        Data::Struct(data) => vec![Variant::parse(&input.ident, &data.fields, errors)],
        Data::Enum(data) if !data.variants.is_empty() => {
            data.variants.iter().map(|variant| Variant::parse_named(variant, errors)).collect()
        }
        _ => {
            let message = "a model is a struct, or an enum with at least one variant";
            errors.push(at(&input.ident, message));
            Vec::new()
        }
    };
    let names = variants.iter().filter_map(|variant| variant.names.as_ref());
    errors.extend(repeated_names(names.map(|names| (&names.ident, &names.stored))));
    variants
}

/// The fields of all variants, with each shared field once.
fn merge_fields(variants: &[Variant], errors: &mut Accumulator) -> Vec<Field> {
    let mut fields: Vec<Field> = Vec::new();
    for variant in variants {
        for field in &variant.fields {
            let earlier =
                fields.iter().find(|other| other.name == field.name || other.ident == field.ident);
            if let Some(earlier) = earlier {
                errors.handle(check_same_property(earlier, field));
            } else if field.name == CLASS && variant.names.is_some() {
                let message = "an enum's variant is stored as `class`; give this field a `rename`";
                errors.push(at(&field.ident, message));
            } else {
                fields.push(field.clone());
            }
        }
    }
    fields
}

impl Variant {
    fn parse(ident: &Ident, declared: &Fields, errors: &mut Accumulator) -> Self {
        if matches!(declared, Fields::Unnamed(_)) {
            errors.push(at(ident, "properties need names: give this named fields, or none"));
        }
        let mut variant = Self { names: None, fields: Vec::new(), skipped: Vec::new() };
        for field in declared {
            let Some(ident) = &field.ident else { continue };
            match Field::parse(ident, field, errors) {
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

/// The name that a variant is stored as.
pub(crate) fn variant_name(declared: &syn::Variant, errors: &mut Accumulator) -> String {
    let on = errors.handle(OnVariant::from_attributes(&declared.attrs)).unwrap_or_default();
    errors.handle(stored_name(on.rename.as_ref(), &declared.ident)).unwrap_or_default()
}

/// An error for each variant whose stored name an earlier variant has.
pub(crate) fn repeated_names<'a>(
    names: impl Iterator<Item = (&'a Ident, &'a String)>,
) -> Vec<Error> {
    let mut seen = BTreeSet::new();
    let mut errors = Vec::new();
    for (ident, name) in names {
        if !seen.insert(name) {
            errors.push(at(ident, format!("another variant is stored as `{name}` already")));
        }
    }
    errors
}

/// Two fields that share a Rust name or a stored name are one property, so they have to agree.
fn check_same_property(first: &Field, second: &Field) -> Result<()> {
    if first.ident != second.ident {
        let message = format!("`{}` is stored as `{}` already", first.ident, second.name);
        return Err(at(&second.ident, message));
    }
    let agree = first.name == second.name
        && same_tokens(&first.ty, &second.ty)
        && same_tokens(&first.adapter, &second.adapter)
        && same_tokens(&first.default, &second.default)
        && first.indexed == second.indexed
        && first.is_searched == second.is_searched
        && first.is_serde == second.is_serde
        && first.is_unique == second.is_unique
        && first.on_delete == second.on_delete
        && first.expires == second.expires;
    if !agree {
        let message = "another variant has this field with another type or other attributes";
        return Err(at(&second.ident, message));
    }
    Ok(())
}

fn same_tokens<T: ToTokens>(first: &T, second: &T) -> bool {
    first.to_token_stream().to_string() == second.to_token_stream().to_string()
}
