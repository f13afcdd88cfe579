//! Small questions about paths, tokens and attributes.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Attribute, Expr, Ident, Meta, Type};

pub(crate) fn segments(path: &syn::Path) -> Vec<String> {
    path.segments.iter().map(|segment| segment.ident.unraw().to_string()).collect()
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
    let each = tokens.into_iter().flat_map(|token| match token {
        TokenTree::Ident(ident) => vec![ident],
        TokenTree::Group(group) => words(group.stream()),
        _ => Vec::new(),
    });
    each.collect()
}

/// The words of the attributes that may derive something.
pub(super) fn derived(attributes: &[Attribute]) -> impl Iterator<Item = String> {
    let derives = attributes
        .iter()
        .filter(|it| it.path().is_ident("derive") || it.path().is_ident("cfg_attr"));
    derives.flat_map(|it| words(it.meta.to_token_stream())).map(|word| word.to_string())
}

/// `#[test]`, `#[tokio::test]` and the like, or a `#[cfg]` that requires `test`.
pub(super) fn is_test(attributes: &[Attribute]) -> bool {
    fn requires_test(condition: &Meta) -> bool {
        let parts = |list: &syn::MetaList| {
            list.parse_args_with(
                syn::punctuated::Punctuated::<Meta, syn::Token![,]>::parse_terminated,
            )
        };
        match condition {
            Meta::List(list) if list.path.is_ident("cfg") || list.path.is_ident("all") => {
                parts(list).is_ok_and(|parts| parts.iter().any(requires_test))
            }
            other => other.path().segments.last().is_some_and(|last| last.ident == "test"),
        }
    }
    attributes.iter().any(|attribute| requires_test(&attribute.meta))
}
