//! The code for a parsed model. Each use of a field's type carries that type's span, so that a
//! type error points at the field.

use kinstore_syntax::{Field, Index, Model, Stamp};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

pub(crate) fn model(model: &Model) -> TokenStream {
    let Model { ident, kind, fields, indexes, .. } = model;
    let constants = fields.iter().map(|field| constant(model, field));
    let family = family(model);
    let indexes = indexes.iter().map(index);
    let prepare = fields.iter().map(prepare);
    let declare = fields.iter().map(|Field { name, ty, indexed, .. }| {
        quote_spanned!(ty.span()=> .property::<#ty>(#name, #indexed))
    });
    let encode = fields.iter().map(|Field { ident, name, ty, indexed, .. }| {
        quote_spanned!(ty.span()=> field::<#ty>(#name, #indexed, &self.#ident))
    });
    let decode =
        fields.iter().map(|Field { name, ty, .. }| quote_spanned!(ty.span()=> field::<#ty>(#name)));
    let idents = fields.iter().map(|field| &field.ident);
    quote! {
        const _: () = {
            use ::kinstore::__private as __kinstore;

            #[allow(dead_code, private_interfaces)]
            impl #ident {
                #(#constants)*
            }

            #[automatically_derived]
            impl ::kinstore::Model for #ident {
                const KIND: &'static str = #kind;

                fn __schema() -> &'static __kinstore::Schema {
                    static SCHEMA: ::std::sync::OnceLock<__kinstore::Schema> = ::std::sync::OnceLock::new();
                    SCHEMA.get_or_init(|| __kinstore::Schema::new::<Self>() #(#declare)* #(#indexes)*)
                }

                fn __prepare(&mut self, __stamps: &mut __kinstore::Stamps<'_>) {
                    #(#prepare)*
                }

                fn __encode(&self, __out: &mut __kinstore::RecordWriter<'_>) -> ::kinstore::Result<()> {
                    #(__out.#encode?;)*
                    ::core::result::Result::Ok(())
                }

                #[inline]
                fn __decode(__fields: &mut __kinstore::FieldReader<'_>) -> ::kinstore::Result<Self> {
                    ::core::result::Result::Ok(Self { #(#idents: __fields.#decode?,)* })
                }
            }

            #family

            __kinstore::inventory::submit! {
                __kinstore::Registration(<#ident as ::kinstore::Model>::__schema)
            }
        };
    }
}

fn constant(model: &Model, Field { constant, name, ty, indexed, .. }: &Field) -> TokenStream {
    let vis = &model.vis;
    let marker = if *indexed { quote!(Indexed) } else { quote!(Unindexed) };
    let doc = format!("The property `{name}`, for queries.");
    quote! {
        #[doc = #doc]
        #vis const #constant: ::kinstore::Property<Self, #ty, ::kinstore::#marker> =
            ::kinstore::Property::new(#name);
    }
}

fn prepare(Field { ident, name, ty, stamp, .. }: &Field) -> TokenStream {
    let field = quote_spanned!(ty.span()=> &mut self.#ident);
    let stamp = stamp.map(|stamp| match stamp {
        Stamp::OnCreate => quote!(__stamps.auto_now_add(#name, #field);),
        Stamp::OnEveryWrite => quote!(__stamps.auto_now(#field);),
    });
    quote!(#stamp <#ty as ::kinstore::PropertyType>::normalize(#field);)
}

fn index(Index { ancestor, columns }: &Index) -> TokenStream {
    let columns = columns.iter().map(|(name, descending)| {
        let direction = if *descending { quote!(Descending) } else { quote!(Ascending) };
        quote!(::kinstore::manifest::Column::new(#name, ::kinstore::manifest::Direction::#direction))
    });
    quote!(.index(#ancestor, ::std::vec![#(#columns),*]))
}

/// Who the model can be under. A tree adds no ancestor, since every model is under itself.
fn family(Model { ident, parent, is_tree, .. }: &Model) -> TokenStream {
    let tree = is_tree.then(
        || quote!(#[diagnostic::do_not_recommend] impl ::kinstore::ChildOf<#ident> for #ident {}),
    );
    // With only one impl the compiler would infer the ancestor, and report mismatched types.
    let root = parent.is_none().then(|| quote!(#[diagnostic::do_not_recommend] impl ::kinstore::Under<::core::convert::Infallible> for #ident {}));
    let parent = parent.as_ref().map(|parent| {
        quote! {
            const _: &str = <#parent as ::kinstore::Model>::KIND;

            #[diagnostic::do_not_recommend]
            impl ::kinstore::ChildOf<#parent> for #ident {}

            #[diagnostic::do_not_recommend]
            impl<__A> ::kinstore::Under<__A> for #ident where #parent: ::kinstore::Under<__A> {}
        }
    });
    quote! {
        #[diagnostic::do_not_recommend]
        impl ::kinstore::Under<#ident> for #ident {}
        #root
        #tree
        #parent
    }
}
