//! The attributes as they are written.

use darling::util::{Callable, Flag, SpannedValue};
use darling::{FromAttributes, FromMeta};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, LitStr, Meta, Path, Token};

#[derive(Default, FromAttributes)]
#[darling(attributes(model))]
pub(crate) struct OnModel {
    pub(crate) kind: Option<LitStr>,
    pub(crate) input: Option<Ident>,
    pub(crate) on_delete: Option<SpannedValue<OnDelete>>,
    #[darling(multiple)]
    pub(crate) parent: Vec<Path>,
    #[darling(multiple)]
    pub(crate) index: Vec<SpannedValue<Columns>>,
    #[darling(multiple)]
    pub(crate) unique: Vec<SpannedValue<Columns>>,
    #[darling(multiple)]
    pub(crate) aggregate: Vec<SpannedValue<OnAggregate>>,
    pub(crate) before_write: Option<Callable>,
    pub(crate) validate: Option<Callable>,
    #[darling(rename = "crate")]
    pub(crate) crate_path: Option<Path>,
}

/// What is inside `aggregate(by(author), sum(likes))`.
#[derive(FromMeta)]
pub(crate) struct OnAggregate {
    pub(crate) by: Columns,
    pub(crate) sum: Option<Columns>,
}

/// A type that is nested in a model has no key, and so none of the attributes that need one.
#[derive(Default, FromAttributes)]
#[darling(attributes(model))]
pub(crate) struct OnNested {
    pub(crate) before_write: Option<Callable>,
    pub(crate) validate: Option<Callable>,
    #[darling(rename = "crate")]
    pub(crate) crate_path: Option<Path>,
}

/// A newtype or an enum without fields, which is stored as a single value.
#[derive(Default, FromAttributes)]
#[darling(attributes(model))]
pub(crate) struct OnScalar {
    #[darling(rename = "crate")]
    pub(crate) crate_path: Option<Path>,
}

#[derive(Default, FromAttributes)]
#[darling(attributes(model))]
pub(crate) struct OnVariant {
    pub(crate) rename: Option<LitStr>,
}

#[derive(Default, FromAttributes)]
#[darling(attributes(model))]
pub(crate) struct OnField {
    pub(crate) rename: Option<LitStr>,
    pub(crate) indexed: Option<SpannedValue<bool>>,
    pub(crate) unique: Flag,
    pub(crate) search: Flag,
    pub(crate) default: Option<DefaultValue>,
    pub(crate) validate: Option<Callable>,
    pub(crate) computed: Option<Callable>,
    pub(crate) auto_now_add: Flag,
    pub(crate) auto_now: Flag,
    pub(crate) expires: Flag,
    pub(crate) serde: Flag,
    pub(crate) with: Option<Path>,
    pub(crate) on_delete: Option<OnDelete>,
    pub(crate) skip: Flag,
}

/// What a delete does to the entities that refer to its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDelete {
    /// `cascade`
    Cascade,
    /// `restrict`
    Restrict,
    /// `set_none`
    SetNone,
}

impl FromMeta for OnDelete {
    fn from_expr(value: &Expr) -> darling::Result<Self> {
        match value.to_token_stream().to_string().as_str() {
            "cascade" => Ok(Self::Cascade),
            "restrict" => Ok(Self::Restrict),
            "set_none" => Ok(Self::SetNone),
            _ => Err(crate::at(value, "expected `cascade`, `restrict` or `set_none`")),
        }
    }
}

/// `default`, or `default = expression`.
pub(crate) struct DefaultValue(pub(crate) Expr);

impl FromMeta for DefaultValue {
    fn from_word() -> darling::Result<Self> {
        Ok(Self(syn::parse_quote!(::core::default::Default::default())))
    }

    /// A string literal is the default value itself. darling would otherwise parse it as code.
    fn from_expr(value: &Expr) -> darling::Result<Self> {
        Ok(Self(match value {
            Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => {
                syn::parse_quote_spanned!(text.span()=> ::core::convert::From::from(#text))
            }
            _ => value.clone(),
        }))
    }
}

/// What is inside `index(ancestor, author, desc(date))` or `unique(parent, slug)`.
pub(crate) struct Columns(pub(crate) Vec<Column>);

pub(crate) struct Column {
    pub(crate) field: Ident,
    /// `Some(true)` for `desc(field)`, `Some(false)` for `asc(field)`, and `None` for a bare field.
    pub(crate) descending: Option<bool>,
}

impl Columns {
    /// Whether the list starts with this word, and the columns after it.
    pub(crate) fn after(&self, word: &str) -> (bool, &[Column]) {
        match self.0.as_slice() {
            [first, rest @ ..] if first.field == word && first.descending.is_none() => (true, rest),
            all => (false, all),
        }
    }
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
