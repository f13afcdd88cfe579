//! What only a model has: a kind, a parent rule, indexes, unique constraints and aggregates.

use kinstore_syntax::{Aggregate, Index, IndexColumn, Model, OnDelete, Unique};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::fields::stored_type;

pub(crate) fn expand(model: &Model) -> TokenStream {
    let Model { ident, kind, uniques, .. } = model;
    let fields = crate::fields::expand(model);
    let schema = schema(model);
    let parent_rule = parent_rule(model);
    let from_input = crate::input::conversion(model);
    let lookups = uniques.iter().map(|unique| lookup(model, unique));
    quote! {
        #fields

        #[automatically_derived]
        impl __kinstore::Model for #ident {
            const KIND: &'static str = #kind;

            fn __schema() -> &'static __kinstore::__private::Schema {
                static SCHEMA: ::std::sync::OnceLock<__kinstore::__private::Schema> =
                    ::std::sync::OnceLock::new();
                SCHEMA.get_or_init(|| #schema)
            }
        }

        #[allow(dead_code, private_interfaces, private_bounds)]
        impl #ident {
            #(#lookups)*
        }

        #parent_rule
        #from_input

        __kinstore::__private::inventory::submit! {
            __kinstore::__private::Registration(<#ident as __kinstore::Model>::__schema)
        }
    }
}

/// The expression that builds the model's `Schema`.
fn schema(model: &Model) -> TokenStream {
    let is_tree = model.is_tree;
    let parent = match &model.parent {
        Some(parent) => quote!(Some(<#parent as __kinstore::Model>::KIND)),
        None => quote!(None),
    };
    let indexes = model.indexes.iter().map(index);
    let constraints = model.uniques.iter().map(|Unique { within_parent, fields }| {
        let names = fields.iter().map(|field| &field.name);
        quote!(.unique(#within_parent, &[#(#names),*]))
    });
    let aggregates = model.aggregates.iter().map(|Aggregate { by, sum }| match sum {
        Some(field) => {
            let name = &field.name;
            let ty = stored_type(field);
            quote_spanned!(ty.span()=> .sum_by::<#ty>(&[#(#by),*], #name))
        }
        None => quote!(.count_by(&[#(#by),*])),
    });
    let references = references(model);
    let expiry_field = model.fields.iter().find(|field| field.expires);
    let expires = expiry_field.map(|field| {
        let name = &field.name;
        let ty = stored_type(field);
        quote_spanned!(ty.span()=> .expires::<#ty>(#name))
    });
    quote! {
        __kinstore::__private::Schema::new::<Self>()
            .under(::core::option::Option::#parent, #is_tree)
            #(#indexes)*
            #(#constraints)*
            #(#aggregates)*
            #references
            #expires
    }
}

/// The calls that declare the references of the fields, and those to the parent.
fn references(model: &Model) -> TokenStream {
    let path = |rule: OnDelete| {
        let variant = format_ident!("{}", format!("{rule:?}"));
        quote!(__kinstore::__private::OnDelete::#variant)
    };
    let mut calls = TokenStream::new();
    for field in &model.fields {
        let Some(rule) = field.on_delete else { continue };
        let method = if rule == OnDelete::SetNone { "optional_reference" } else { "reference" };
        let method = format_ident!("{method}", span = field.ty.span());
        let name = &field.name;
        let ty = stored_type(field);
        let rule = path(rule);
        calls.extend(quote!(.#method::<#ty>(::core::option::Option::Some(#name), #rule)));
    }
    if let Some(rule) = model.on_delete.map(path) {
        let parents = model.parent.iter().map(|parent| quote!(#parent));
        for parent in parents.chain(model.is_tree.then(|| quote!(Self))) {
            calls.extend(
                quote!(.reference::<__kinstore::Key<#parent>>(::core::option::Option::None, #rule)),
            );
        }
    }
    calls
}

fn index(Index { ancestor, columns }: &Index) -> TokenStream {
    let columns = columns.iter().map(|IndexColumn { name, descending }| {
        let direction = if *descending { quote!(Descending) } else { quote!(Ascending) };
        quote! {
            __kinstore::manifest::Column::new(#name, __kinstore::manifest::Direction::#direction)
        }
    });
    quote!(.index(#ancestor, ::std::vec![#(#columns),*]))
}

/// `get_by_email`, or `get_by_row_and_seat`.
fn lookup(model: &Model, Unique { within_parent, fields }: &Unique) -> TokenStream {
    let words: Vec<_> = fields.iter().map(|field| field.ident.unraw().to_string()).collect();
    let vis = &model.vis;
    let function = format_ident!("get_by_{}", words.join("_and_"));
    let doc = format!("The entity that has this `{}`, if there is one.", words.join("` and `"));
    let names = fields.iter().map(|field| &field.name);
    let idents = fields.iter().map(|field| &field.ident);
    let types = fields.iter().map(stored_type);
    let values = fields.iter().map(|field| {
        let ident = &field.ident;
        let ty = stored_type(field);
        quote_spanned!(ty.span()=> __kinstore::__private::unique_value::<#ty>(#ident))
    });

    // A value that is unique within its parent is looked up with the parent's key.
    let generic = within_parent.then(|| quote!(__P));
    let parameter = within_parent.then(|| quote!(__parent: &__kinstore::Key<__P>,));
    let parent =
        if *within_parent { quote!(Some(__parent.as_any().clone())) } else { quote!(None) };
    let bound = within_parent.then(|| quote!(where Self: __kinstore::ChildOf<__P>));
    quote! {
        #[doc = #doc]
        #vis fn #function<#generic>(
            __db: &__kinstore::Handle,
            #parameter
            #(#idents: impl __kinstore::Operand<#types>),*
        ) -> impl ::core::future::Future<
            Output = __kinstore::Result<::core::option::Option<__kinstore::Entity<Self>>>
        > + ::core::marker::Send
        #bound
        {
            __db.__get_unique(
                ::core::option::Option::#parent,
                &[#(#names),*],
                ::std::vec![#(#values),*],
            )
        }
    }
}

/// The `ChildOf` and `Under` impls, which say what the model's parent and ancestors can be.
///
/// Every model is `Under` itself already, so a tree only adds a `ChildOf`.
fn parent_rule(Model { ident, parent, is_tree, .. }: &Model) -> TokenStream {
    let tree = is_tree.then(|| {
        quote! {
            #[diagnostic::do_not_recommend]
            impl __kinstore::ChildOf<#ident> for #ident {}
        }
    });
    let ancestors = match parent {
        Some(parent) => quote! {
            #[diagnostic::do_not_recommend]
            impl __kinstore::ChildOf<#parent> for #ident {}

            #[diagnostic::do_not_recommend]
            impl<__A> __kinstore::Under<__A> for #ident where #parent: __kinstore::Under<__A> {}
        },
        // A second impl that nothing can use. With only one, the compiler would infer the
        // ancestor's type and report mismatched types instead of the message on `Under`.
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
