//! The code for nested structs, newtypes and plain enums.

use kinstore_syntax::PropertyType;
use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::Type;

pub(crate) fn expand(ident: &Ident, parsed: &PropertyType) -> TokenStream {
    match parsed {
        PropertyType::Nested(nested) => {
            let fields = crate::fields::expand(nested);
            quote!(#fields __kinstore::__private::nested!(#ident);)
        }
        PropertyType::Newtype { inner, .. } => stored_as(ident, newtype(inner)),
        PropertyType::Choice { variants, .. } => stored_as(ident, choice(variants)),
    }
}

/// The parts of a `StoredAs` impl.
struct Conversion {
    stored_type: TokenStream,
    /// Makes the stored value from `self`.
    to_stored: TokenStream,
    /// Makes `Self` from the value `__stored`.
    from_stored: TokenStream,
    /// Makes this type's declaration from `__stored`, the declaration of the stored type.
    declaration: TokenStream,
}

fn newtype(inner: &Type) -> Conversion {
    Conversion {
        stored_type: quote!(#inner),
        to_stored: quote!(::core::clone::Clone::clone(&self.0)),
        from_stored: quote!(Self(__stored)),
        declaration: quote!(__stored),
    }
}

fn choice(variants: &[(Ident, String)]) -> Conversion {
    let (idents, names): (Vec<_>, Vec<_>) = variants.iter().cloned().unzip();
    Conversion {
        stored_type: quote!(::std::string::String),
        to_stored: quote! {
            ::std::string::String::from(match self { #(Self::#idents { .. } => #names,)* })
        },
        from_stored: quote! {
            match __stored.as_str() {
                #(#names => Self::#idents {},)*
                __other => return ::core::result::Result::Err(
                    __kinstore::__private::unknown_variant::<Self>(__other).into()
                ),
            }
        },
        declaration: quote!(__stored.one_of(&[#(#names),*])),
    }
}

fn stored_as(ident: &Ident, conversion: Conversion) -> TokenStream {
    let Conversion { stored_type, to_stored, from_stored, declaration } = conversion;
    quote! {
        #[automatically_derived]
        impl __kinstore::StoredAs for #ident {
            type Stored = #stored_type;

            fn to_stored(&self) -> #stored_type {
                #to_stored
            }

            fn from_stored(
                __stored: #stored_type,
            ) -> ::core::result::Result<Self, __kinstore::__private::Cause> {
                ::core::result::Result::Ok(#from_stored)
            }

            fn __declare(
                __stored: __kinstore::__private::Declaration,
            ) -> __kinstore::__private::Declaration {
                #declaration
            }
        }
    }
}
