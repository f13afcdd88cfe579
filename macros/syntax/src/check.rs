//! From attributes to a model, with the rules that span several of them.

use darling::error::Accumulator;
use darling::util::SpannedValue;
use darling::{Error, FromAttributes, Result};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Fields, Ident, LitStr};

use crate::attributes::{Columns, OnField, OnStruct};
use crate::{Field, Index, Model, Stamp};

const KEY: &str = "__key__";
const NAME_BYTES: usize = 1_500;

pub(crate) fn model(input: &DeriveInput) -> Result<Model> {
    let declared = match &input.data {
        Data::Struct(data) if !matches!(data.fields, Fields::Unnamed(_)) => &data.fields,
        _ => return Err(at(&input.ident, "a model is a struct with named fields, or with none")),
    };
    if !input.generics.params.is_empty() {
        return Err(at(&input.generics, "a model is one kind, so it cannot be generic"));
    }
    let mut errors = Error::accumulator();
    let attributes = errors.handle(OnStruct::from_attributes(&input.attrs)).unwrap_or_default();
    let kind = stored_name(attributes.kind.as_ref(), &input.ident, &mut errors);
    let mut fields = Vec::new();
    for (ident, declared) in declared.iter().filter_map(|it| Some((it.ident.as_ref()?, it))) {
        let field = field(ident, declared, &mut errors);
        errors.handle(check_unique(&field, &fields));
        fields.push(field);
    }
    let is_itself = |path: &syn::Path| path.is_ident("Self") || path.is_ident(&input.ident);
    let (itself, mut parents): (Vec<_>, Vec<_>) =
        attributes.parent.into_iter().partition(is_itself);
    if let Some(second) = parents.get(1) {
        errors.push(at(second, "a model has one parent kind, and optionally `parent = Self` too"));
    }
    let indexes =
        attributes.index.iter().filter_map(|it| errors.handle(index(it, &fields))).collect();
    errors.finish_with(Model {
        ident: input.ident.clone(),
        vis: input.vis.clone(),
        kind,
        parent: parents.pop(),
        is_tree: !itself.is_empty(),
        fields,
        indexes,
    })
}

fn field(ident: &Ident, declared: &syn::Field, errors: &mut Accumulator) -> Field {
    let attributes = errors.handle(OnField::from_attributes(&declared.attrs)).unwrap_or_default();
    let on_create = attributes.auto_now_add.is_present().then_some(Stamp::OnCreate);
    let on_every_write = attributes.auto_now.is_present().then_some(Stamp::OnEveryWrite);
    if on_create.and(on_every_write).is_some() {
        let message = "choose one: `auto_now_add` is set once, and `auto_now` on every write";
        errors.push(at(&attributes.auto_now.span(), message));
    }
    Field {
        ident: ident.clone(),
        constant: Ident::new(&ident.unraw().to_string().to_uppercase(), ident.span()),
        name: stored_name(attributes.rename.as_ref(), ident, errors),
        ty: declared.ty.clone(),
        indexed: attributes.indexed.unwrap_or(true),
        stamp: on_create.or(on_every_write),
    }
}

fn stored_name(given: Option<&LitStr>, ident: &Ident, errors: &mut Accumulator) -> String {
    let name = given.map_or_else(|| ident.unraw().to_string(), LitStr::value);
    let is_reserved = matches!(name.as_bytes(), [b'_', b'_', .., b'_', b'_']);
    if is_reserved || !(1..=NAME_BYTES).contains(&name.len()) {
        let message = "a stored name has 1 to 1500 bytes, and is not of the reserved form `__x__`";
        errors.push(at(&given.map_or(ident.span(), LitStr::span), message));
    }
    name
}

fn check_unique(field: &Field, earlier: &[Field]) -> Result<()> {
    match earlier.iter().find(|other| other.name == field.name) {
        Some(other) => Err(at(
            &field.ident,
            format!("`{}` is stored as `{}` already", other.ident, field.name),
        )),
        None => Ok(()),
    }
}

fn index(columns: &SpannedValue<Columns>, fields: &[Field]) -> Result<Index> {
    let (ancestor, written) = match columns.0.as_slice() {
        [first, rest @ ..] if first.field == "ancestor" && first.descending.is_none() => {
            (true, rest)
        }
        all => (false, all),
    };
    if written.is_empty() {
        return Err(at(
            &columns.span(),
            "an index needs a field: `index(ancestor, author, desc(date))`",
        ));
    }
    let columns = written.iter().map(|column| {
        let wanted = column.field.unraw();
        let name = match fields.iter().find(|field| field.ident.unraw() == wanted) {
            Some(field) if field.indexed => field.name.clone(),
            Some(_) => {
                return Err(at(
                    &wanted,
                    format!("`{wanted}` has `indexed = false`, so no index can hold it"),
                ));
            }
            None if wanted == KEY => KEY.to_owned(),
            None => {
                let known: Vec<_> =
                    fields.iter().map(|field| field.ident.unraw().to_string()).collect();
                return Err(
                    Error::unknown_field_with_alts(&wanted.to_string(), &known).with_span(&wanted)
                );
            }
        };
        Ok((name, column.descending == Some(true)))
    });
    Ok(Index { ancestor, columns: columns.collect::<Result<_>>()? })
}

fn at(tokens: &impl Spanned, message: impl std::fmt::Display) -> Error {
    Error::custom(message).with_span(tokens)
}
