//! The attributes as they are written.

use darling::util::{Flag, SpannedValue};
use darling::{FromAttributes, FromMeta};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Ident, LitStr, Meta, Path, Token};

#[derive(Default, FromAttributes)]
#[darling(attributes(model))]
pub(crate) struct OnStruct {
    pub(crate) kind: Option<LitStr>,
    #[darling(multiple)]
    pub(crate) parent: Vec<Path>,
    #[darling(multiple)]
    pub(crate) index: Vec<SpannedValue<Columns>>,
}

#[derive(Default, FromAttributes)]
#[darling(attributes(model))]
pub(crate) struct OnField {
    pub(crate) rename: Option<LitStr>,
    pub(crate) indexed: Option<bool>,
    pub(crate) auto_now_add: Flag,
    pub(crate) auto_now: Flag,
}

/// What is inside `index(ancestor, author, desc(date))`.
pub(crate) struct Columns(pub(crate) Vec<Column>);

pub(crate) struct Column {
    pub(crate) field: Ident,
    /// Whether it is descending, if it says.
    pub(crate) descending: Option<bool>,
}

impl FromMeta for Columns {
    fn from_meta(meta: &Meta) -> darling::Result<Self> {
        let columns =
            meta.require_list()?.parse_args_with(Punctuated::<_, Token![,]>::parse_terminated)?;
        Ok(Self(columns.into_iter().collect()))
    }
}

impl Parse for Column {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let word = Ident::parse_any(input)?;
        if input.is_empty() || input.peek(Token![,]) {
            return Ok(Self { field: word, descending: None });
        }
        if (word != "asc" && word != "desc") || !input.peek(syn::token::Paren) {
            return Err(syn::Error::new(
                word.span(),
                "expected `field`, `asc(field)` or `desc(field)`",
            ));
        }
        let inside;
        syn::parenthesized!(inside in input);
        Ok(Self { field: Ident::parse_any(&inside)?, descending: Some(word == "desc") })
    }
}
