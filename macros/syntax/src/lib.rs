//! What `#[derive(Model)]`, `#[derive(PropertyType)]` and their attributes say.
//!
//! The derives and the build-time scan both read a type through this crate, so they cannot
//! disagree. Every mistake is reported at once, each on the tokens at fault.

mod aggregate;
mod attributes;
mod field;
mod habits;
mod model;
mod property_type;

use darling::Error;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Ident, LitStr};

pub use crate::aggregate::Aggregate;
pub use crate::attributes::OnDelete;
pub use crate::field::{AutoNow, Field};
pub use crate::model::{CLASS, Index, IndexColumn, Model, Unique, Variant, VariantNames};
pub use crate::property_type::PropertyType;

/// An error that points at these tokens.
fn at(tokens: &impl Spanned, message: impl std::fmt::Display) -> Error {
    Error::custom(message).with_span(tokens)
}

/// The name under which a kind, a property or a variant is stored.
fn stored_name(given: Option<&LitStr>, ident: &Ident) -> darling::Result<String> {
    let name = given.map_or_else(|| ident.unraw().to_string(), LitStr::value);
    let is_reserved = matches!(name.as_bytes(), [b'_', b'_', .., b'_', b'_']);
    if is_reserved || !(1..=1_500).contains(&name.len()) {
        let message = "a stored name has 1 to 1500 bytes, and is not of the reserved form `__x__`";
        return Err(at(&given.map_or(ident.span(), LitStr::span), message));
    }
    Ok(name)
}

/// `AUTHOR` for `author`, and `GIFT_CARD` for `GiftCard`.
fn constant(ident: &Ident) -> Ident {
    let mut name = String::new();
    let mut follows_lowercase = false;
    for letter in ident.unraw().to_string().chars() {
        if follows_lowercase && letter.is_uppercase() {
            name.push('_');
        }
        name.extend(letter.to_uppercase());
        follows_lowercase = letter.is_lowercase() || letter.is_numeric();
    }
    Ident::new(&name, ident.span())
}
