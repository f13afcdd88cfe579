//! Small questions about paths, tokens and attributes.

use std::collections::BTreeSet;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::visit::Visit;
use syn::{Attribute, Expr, GenericArgument, Ident, Meta, PathArguments, PathSegment, Token, Type};

/// Comes between a name in a macro's expansion and the number of that macro.
const HYGIENE: &str = "__of_macro_";

/// The name that keeps a macro's own local apart from its caller's.
pub(crate) fn hygienic(name: &str, definition: usize) -> String {
    format!("{name}{HYGIENE}{definition}")
}

pub(crate) fn is_hygienic(name: &str) -> bool {
    name.contains(HYGIENE)
}

/// A name without its `r#` or its macro's mark.
pub(crate) fn as_written(name: &str) -> &str {
    let name = name.strip_prefix("r#").unwrap_or(name);
    // Few names are long enough to be worth the search.
    if name.len() <= HYGIENE.len() {
        return name;
    }
    name.split_once(HYGIENE).map_or(name, |(written, _)| written)
}

pub(crate) fn name_of(ident: &Ident) -> String {
    as_written(&ident.to_string()).to_owned()
}

pub(crate) fn segments(path: &syn::Path) -> Vec<String> {
    path.segments.iter().map(|segment| name_of(&segment.ident)).collect()
}

/// The `A` and `B` of `Name<'a, A, B>`. A constant holds its position as `None`.
pub(crate) fn type_arguments<'a>(
    arguments: impl IntoIterator<Item = &'a GenericArgument>,
) -> Vec<Option<&'a Type>> {
    let mut types = Vec::new();
    for argument in arguments {
        match argument {
            GenericArgument::Type(ty) => types.push(Some(ty)),
            GenericArgument::Lifetime(_) => {}
            _ => types.push(None),
        }
    }
    types
}

/// The `A` of `Name<A, B>`.
pub(crate) fn first_type_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(list) = &segment.arguments else { return None };
    *type_arguments(&list.args).first()?
}

pub(crate) fn without_references(ty: &Type) -> &Type {
    match ty {
        Type::Reference(reference) => without_references(&reference.elem),
        Type::Paren(inner) => without_references(&inner.elem),
        _ => ty,
    }
}

/// Every identifier in a piece of syntax, those among its macros' tokens included.
pub(crate) fn mentioned_in(visit: impl FnOnce(&mut Mentioned)) -> BTreeSet<String> {
    let mut mentioned = Mentioned(BTreeSet::new());
    visit(&mut mentioned);
    mentioned.0
}

pub(crate) struct Mentioned(BTreeSet<String>);

impl Visit<'_> for Mentioned {
    fn visit_ident(&mut self, ident: &Ident) {
        self.0.insert(name_of(ident));
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.0.extend(words(call.tokens.clone()).iter().map(name_of));
    }
}

pub(crate) fn type_path(ty: &Type) -> Option<Vec<String>> {
    match ty {
        Type::Path(path) if path.qself.is_none() => Some(segments(&path.path)),
        _ => None,
    }
}

pub(crate) fn string(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}

/// Every identifier and keyword, at any depth.
pub(crate) fn words(tokens: TokenStream) -> Vec<Ident> {
    let mut found = Vec::new();
    for token in tokens {
        match token {
            TokenTree::Ident(ident) => found.push(ident),
            TokenTree::Group(group) => found.extend(words(group.stream())),
            _ => {}
        }
    }
    found
}

/// Every identifier inside `#[derive]` and `#[cfg_attr]`, which includes all that is derived.
pub(super) fn derived(attributes: &[Attribute]) -> impl Iterator<Item = String> {
    attributes
        .iter()
        .filter(|attribute| {
            attribute.path().is_ident("derive") || attribute.path().is_ident("cfg_attr")
        })
        .flat_map(|attribute| words(attribute.meta.to_token_stream()))
        .map(|word| word.to_string())
}

/// Whether an item may be compiled out.
pub(crate) fn is_conditional(attributes: &[Attribute]) -> bool {
    attributes
        .iter()
        .any(|attribute| attribute.path().is_ident("cfg") || attribute.path().is_ident("cfg_attr"))
}

/// `#[test]`, `#[tokio::test]` and the like, or a `#[cfg]` that requires `test`.
pub(super) fn is_test(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| requires_test(&attribute.meta))
}

fn requires_test(condition: &Meta) -> bool {
    match condition {
        Meta::List(list) if list.path.is_ident("cfg") || list.path.is_ident("all") => {
            let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
            parts.is_ok_and(|parts| parts.iter().any(requires_test))
        }
        other => other.path().segments.last().is_some_and(|last| last.ident == "test"),
    }
}
