//! Writes the `TableRow` impl and the column constants.
//!
//! Code that depends on a field's type carries that type's span, so that an unfit type is
//! reported on the field.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Ident, ext::IdentExt, spanned::Spanned};

use crate::parse::{Field, Mapping, Role};

pub(crate) fn table_row(mapping: &Mapping<'_>) -> TokenStream {
    let Mapping { input, client, fields } = mapping;
    let name = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    let row = Ident::new("row", Span::mixed_site());

    let partition_key = key(fields, &Role::PartitionKey);
    let row_key = key(fields, &Role::RowKey);
    let writes = fields.iter().filter_map(|Field { ident, ty, role }| {
        let Role::Column { name, .. } = role else { return None };
        Some(quote!(#client::__private::write_field::<#ty>(&mut #row, #name, &self.#ident);))
    });
    let reads = fields.iter().map(|field| read(mapping, field, &row));
    let constants = fields.iter().filter_map(|field| constant(mapping, field));

    quote! {
        #[automatically_derived]
        impl #parameters #client::TableRow for #name #arguments #bounds {
            fn to_row(&self) -> #client::Row {
                #[allow(unused_mut)]
                let mut #row = #client::Row::new(#partition_key, #row_key);
                #(#writes)*
                #row
            }

            fn from_row(#row: &#client::Row) -> #client::Result<Self> {
                ::core::result::Result::Ok(Self { #(#reads),* })
            }
        }

        #[allow(dead_code)]
        impl #parameters #name #arguments #bounds {
            #(#constants)*
        }
    }
}

/// The text of the field that is this key. Parsing has checked that there is exactly one.
fn key(fields: &[Field<'_>], role: &Role) -> Option<TokenStream> {
    let Field { ident, ty, .. } = fields.iter().find(|field| field.role == *role)?;
    Some(quote_spanned!(ty.span()=> <#ty as ::std::string::ToString>::to_string(&self.#ident)))
}

fn read(Mapping { client, .. }: &Mapping<'_>, field: &Field<'_>, row: &Ident) -> TokenStream {
    let Field { ident, ty, role } = field;
    let name = role.name();
    let value = match role {
        Role::PartitionKey => {
            quote!(#client::__private::parse_key::<#ty>(#row, #name, #row.partition_key())?)
        }
        Role::RowKey => quote!(#client::__private::parse_key::<#ty>(#row, #name, #row.row_key())?),
        Role::Column { default: false, .. } => quote!(#row.read::<#ty>(#name)?),
        Role::Column { default: true, .. } => {
            quote!(#client::__private::read_or_default::<#ty>(#row, #name)?)
        }
        Role::Skipped => quote!(<#ty as ::core::default::Default>::default()),
    };
    quote!(#ident: #value)
}

fn constant(Mapping { input, client, .. }: &Mapping<'_>, field: &Field<'_>) -> Option<TokenStream> {
    let Field { ident, ty, role: Role::Column { name, .. } } = field else { return None };
    let constant = format_ident!("{}", ident.unraw().to_string().to_uppercase());
    let doc = format!("The column `{name}`, for filters.");
    let visibility = &input.vis;
    Some(quote! {
        #[doc = #doc]
        #visibility const #constant: #client::Column<'static, #ty> = #client::Column::new(#name);
    })
}
