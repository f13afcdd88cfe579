//! What `#[derive(Model)]`, `#[derive(PropertyType)]` and their attributes say.
//!
//! The derives and the build-time scan both read a type through this crate, so they cannot
//! disagree. Every mistake is reported at once, each on the tokens at fault.

mod attributes;
mod field;
mod model;
mod property_type;

use darling::Error;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Ident, LitStr};

pub use crate::field::{Field, Stamp};
pub use crate::model::{CLASS, Index, IndexColumn, Model, Unique, Variant, VariantNames};
pub use crate::property_type::PropertyType;

fn at(tokens: &impl Spanned, message: impl std::fmt::Display) -> Error {
    Error::custom(message).with_span(tokens)
}

/// The name under which a kind, a property or a variant is stored.
fn stored_name(given: Option<&LitStr>, ident: &Ident) -> darling::Result<String> {
    let name = given.map_or_else(|| ident.unraw().to_string(), LitStr::value);
    if matches!(name.as_bytes(), [b'_', b'_', .., b'_', b'_']) || !(1..=1_500).contains(&name.len())
    {
        let message = "a stored name has 1 to 1500 bytes, and is not of the reserved form `__x__`";
        return Err(at(&given.map_or(ident.span(), LitStr::span), message));
    }
    Ok(name)
}

/// `AUTHOR` for `author`, and `GIFT_CARD` for `GiftCard`.
fn constant(ident: &Ident) -> Ident {
    let name = ident.unraw().to_string();
    let breaks =
        [false].into_iter().chain(name.chars().map(|c| c.is_lowercase() || c.is_numeric()));
    let parts = name.chars().zip(breaks).flat_map(|(c, after_lower)| {
        (after_lower && c.is_uppercase()).then_some('_').into_iter().chain(c.to_uppercase())
    });
    Ident::new(&parts.collect::<String>(), ident.span())
}
