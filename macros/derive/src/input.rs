//! The struct of `input = NewArticle`: a model without the fields that a write sets.

use kinstore_syntax::{Field, Model};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

fn is_given(field: &&Field) -> bool {
    field.computed.is_none() && field.auto_now.is_none()
}

/// The struct, which goes beside the model.
pub(crate) fn definition(model: &Model) -> Option<TokenStream> {
    let Model { ident, vis, input, .. } = model;
    let input = input.as_ref()?;
    let doc = format!("A new [`{ident}`], without the fields that a write sets.");
    let fields =
        model.fields.iter().filter(is_given).map(|Field { ident: name, vis, ty, .. }| {
            let doc = format!("The `{name}` of the `{ident}`.");
            quote!(#[doc = #doc] #vis #name: #ty)
        });
    Some(quote!(#[doc = #doc] #vis struct #input { #(#fields,)* }))
}

/// Its conversion to the model, whose other fields hold placeholders until they are written.
pub(crate) fn conversion(model: &Model) -> Option<TokenStream> {
    let Model { ident, input, variants, .. } = model;
    let input = input.as_ref()?;
    let fields = model.fields.iter().map(|field| {
        let Field { ident, ty, .. } = field;
        if is_given(&field) {
            quote!(#ident: __input.#ident)
        } else if field.auto_now.is_some() {
            quote_spanned!(ty.span()=> #ident: <#ty as __kinstore::__private::TimeField>::unset())
        } else {
            quote_spanned!(ty.span()=> #ident: <#ty as ::core::default::Default>::default())
        }
    });
    let skipped = variants.iter().flat_map(|variant| &variant.skipped);
    Some(quote! {
        #[automatically_derived]
        impl ::core::convert::From<#input> for #ident {
            fn from(__input: #input) -> Self {
                Self { #(#fields,)* #(#skipped: ::core::default::Default::default(),)* }
            }
        }
    })
}
