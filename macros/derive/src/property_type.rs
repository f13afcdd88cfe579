//! The code for nested structs, newtypes and plain enums.

use kinstore_syntax::PropertyType;
use proc_macro2::{Ident, TokenStream};
use quote::quote;

pub(crate) fn expand(ident: &Ident, parsed: &PropertyType) -> TokenStream {
    match parsed {
        PropertyType::Nested(nested) => {
            let fields = crate::fields::expand(nested);
            quote!(#fields __kinstore::__private::nested!(#ident);)
        }
        PropertyType::Newtype { inner, .. } => {
            let to = quote!(::core::clone::Clone::clone(&self.0));
            stored_as(ident, &quote!(#inner), &to, &quote!(Self(__stored)), &quote!(__stored))
        }
        PropertyType::Choice { variants, .. } => {
            let (variants, names): (Vec<_>, Vec<_>) = variants.iter().cloned().unzip();
            let to = quote!(::std::string::String::from(match self { #(Self::#variants { .. } => #names,)* }));
            let from = quote! {
                match __stored.as_str() {
                    #(#names => Self::#variants {},)*
                    __other => return ::core::result::Result::Err(__kinstore::__private::unknown_variant::<Self>(__other).into()),
                }
            };
            stored_as(
                ident,
                &quote!(::std::string::String),
                &to,
                &from,
                &quote!(__stored.one_of(&[#(#names),*])),
            )
        }
    }
}

fn stored_as(
    ident: &Ident,
    stored: &TokenStream,
    to: &TokenStream,
    from: &TokenStream,
    declared: &TokenStream,
) -> TokenStream {
    quote! {
        #[automatically_derived]
        impl __kinstore::StoredAs for #ident {
            type Stored = #stored;

            fn to_stored(&self) -> #stored {
                #to
            }

            fn from_stored(__stored: #stored) -> ::core::result::Result<Self, __kinstore::__private::Cause> {
                ::core::result::Result::Ok(#from)
            }

            fn __declare(__stored: __kinstore::__private::Declaration) -> __kinstore::__private::Declaration {
                #declared
            }
        }
    }
}
