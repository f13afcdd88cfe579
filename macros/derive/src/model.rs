//! What only a model has: a kind, a parent rule, indexes and unique constraints.

use kinstore_syntax::{Field, Index, IndexColumn, Model, Unique};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

pub(crate) fn expand(model: &Model) -> TokenStream {
    let Model { ident, kind, indexes, uniques, is_tree, .. } = model;
    let parent = match &model.parent {
        Some(parent) => quote!(Some(<#parent as __kinstore::Model>::KIND)),
        None => quote!(None),
    };
    let (fields, parent_rule) = (crate::fields::expand(model), parent_rule(model));
    let indexes = indexes.iter().map(index);
    let constraints = uniques.iter().map(|Unique { within_parent, fields }| {
        let names = fields.iter().map(|field| &field.name);
        quote!(.unique(#within_parent, &[#(#names),*]))
    });
    let expires = model.fields.iter().filter(|field| field.expires);
    let expires =
        expires.map(|Field { name, ty, .. }| quote_spanned!(ty.span()=> .expires::<#ty>(#name)));
    let lookups = uniques.iter().map(|unique| lookup(model, unique));
    quote! {
        #fields

        #[automatically_derived]
        impl __kinstore::Model for #ident {
            const KIND: &'static str = #kind;

            fn __schema() -> &'static __kinstore::__private::Schema {
                static SCHEMA: ::std::sync::OnceLock<__kinstore::__private::Schema> = ::std::sync::OnceLock::new();
                SCHEMA.get_or_init(|| __kinstore::__private::Schema::new::<Self>().under(::core::option::Option::#parent, #is_tree) #(#indexes)* #(#constraints)* #(#expires)*)
            }
        }

        #[allow(dead_code, private_interfaces, private_bounds)]
        impl #ident {
            #(#lookups)*
        }

        #parent_rule

        __kinstore::__private::inventory::submit! {
            __kinstore::__private::Registration(<#ident as __kinstore::Model>::__schema)
        }
    }
}

fn index(Index { ancestor, columns }: &Index) -> TokenStream {
    let columns = columns.iter().map(|IndexColumn { name, descending }| {
        let direction = if *descending { quote!(Descending) } else { quote!(Ascending) };
        quote!(__kinstore::manifest::Column::new(#name, __kinstore::manifest::Direction::#direction))
    });
    quote!(.index(#ancestor, ::std::vec![#(#columns),*]))
}

/// `get_by_email`, or `get_by_row_and_seat`.
fn lookup(model: &Model, Unique { within_parent, fields }: &Unique) -> TokenStream {
    let words: Vec<_> = fields.iter().map(|field| field.ident.unraw().to_string()).collect();
    let (vis, function) = (&model.vis, format_ident!("get_by_{}", words.join("_and_")));
    let doc = format!("The entity that has this `{}`, if there is one.", words.join("` and `"));
    let (names, idents) =
        (fields.iter().map(|field| &field.name), fields.iter().map(|field| &field.ident));
    let types = fields.iter().map(|field| &field.ty);
    let values = fields.iter().map(|Field { ident, ty, .. }| quote_spanned!(ty.span()=> __kinstore::__private::unique_value::<#ty>(#ident)));
    let (generic, parameter, parent) = match within_parent {
        true => (
            quote!(__P),
            quote!(__parent: &__kinstore::Key<__P>,),
            quote!(Some(__parent.as_any().clone())),
        ),
        false => (quote!(), quote!(), quote!(None)),
    };
    let bound = within_parent.then(|| quote!(where Self: __kinstore::ChildOf<__P>));
    quote! {
        #[doc = #doc]
        #vis fn #function<#generic>(
            __db: &__kinstore::Handle,
            #parameter
            #(#idents: impl __kinstore::Operand<#types>),*
        ) -> impl ::core::future::Future<Output = __kinstore::Result<::core::option::Option<__kinstore::Entity<Self>>>> + ::core::marker::Send
        #bound
        {
            __db.__get_unique(::core::option::Option::#parent, &[#(#names),*], ::std::vec![#(#values),*])
        }
    }
}

/// Who the model can be under. A tree adds no ancestor, since every model is under itself.
fn parent_rule(Model { ident, parent, is_tree, .. }: &Model) -> TokenStream {
    let tree = is_tree.then(
        || quote!(#[diagnostic::do_not_recommend] impl __kinstore::ChildOf<#ident> for #ident {}),
    );
    let ancestors = match parent {
        Some(parent) => quote! {
            #[diagnostic::do_not_recommend]
            impl __kinstore::ChildOf<#parent> for #ident {}

            #[diagnostic::do_not_recommend]
            impl<__A> __kinstore::Under<__A> for #ident where #parent: __kinstore::Under<__A> {}
        },
        // With only one impl the compiler would infer the ancestor, and report mismatched types.
        None => quote! {
            #[diagnostic::do_not_recommend]
            impl __kinstore::Under<::core::convert::Infallible> for #ident {}
        },
    };
    quote! {
        #[diagnostic::do_not_recommend]
        impl __kinstore::Under<#ident> for #ident {}
        #tree
        #ancestors
    }
}
