//! What models and nested structs share: constants, and declaring, preparing, writing and reading
//! their fields. A struct is treated as an enum with one variant. Each use of a field's type carries
//! that type's span, so that a type error points at the field.

use kinstore_syntax::{CLASS, Field, Model, Stamp, Variant, VariantNames};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

pub(crate) fn expand(model: &Model) -> TokenStream {
    let Model { ident, vis, variants, .. } = model;
    let constants = model.fields.iter().map(|field| constant(model, field));
    let classes = variants.iter().filter_map(|it| it.names.as_ref()).map(|VariantNames { ident: variant, constant, stored: name }| {
        let doc = format!("The variant `{variant}`, for queries.");
        quote!(#[doc = #doc] #vis const #constant: __kinstore::Variant<Self> = __kinstore::Variant::new(#name);)
    });
    let (declare, prepare, decode) = (declare(model), prepare(model), decode(model));
    let encode = variants.iter().map(encode);
    quote! {
        #[allow(dead_code, private_interfaces)]
        impl #ident {
            #(#constants)*
            #(#classes)*
        }

        #[automatically_derived]
        #[allow(irrefutable_let_patterns, unused_variables, clippy::all)]
        impl __kinstore::__private::Fields for #ident {
            fn declare(__declared: &mut __kinstore::__private::Declarer) {
                #declare
            }

            fn prepare(&mut self, __stamps: &mut __kinstore::__private::Stamps<'_>) -> __kinstore::Result<()> {
                #prepare
                ::core::result::Result::Ok(())
            }

            fn encode(&self, __out: &mut __kinstore::__private::RecordWriter<'_>) -> __kinstore::Result<()> {
                match self {
                    #(#encode)*
                }
                ::core::result::Result::Ok(())
            }

            #[inline]
            fn decode(__fields: &mut __kinstore::__private::FieldReader<'_>) -> __kinstore::Result<Self> {
                ::core::result::Result::Ok(#decode)
            }
        }
    }
}

fn constant(model: &Model, Field { constant, name, ty, indexed, .. }: &Field) -> TokenStream {
    let vis = &model.vis;
    let marker = if *indexed { quote!(Indexed) } else { quote!(Unindexed) };
    let doc = format!("The property `{name}`, for queries.");
    quote! {
        #[doc = #doc]
        #vis const #constant: __kinstore::Property<Self, #ty, __kinstore::#marker> = __kinstore::Property::new(#name);
    }
}

/// The path of a variant: `Self` or `Self::Cat`.
fn path(variant: &Variant) -> TokenStream {
    let name = variant.names.iter().map(|names| &names.ident);
    quote!(Self #(::#name)*)
}

fn binding(Field { ident, ty, .. }: &Field) -> Ident {
    format_ident!("__field_{}", ident.unraw(), span = ty.span())
}

/// A pattern that binds each stored field of a variant.
fn pattern(variant: &Variant) -> TokenStream {
    let (path, idents) = (path(variant), variant.fields.iter().map(|field| &field.ident));
    let bindings = variant.fields.iter().map(binding);
    quote!(#path { #(#idents: #bindings,)* .. })
}

/// How a field is stored: as its own type, or as JSON.
fn codec(Field { ty, is_serde, .. }: &Field) -> TokenStream {
    if *is_serde {
        quote_spanned!(ty.span()=> __kinstore::__private::AsJson<#ty>)
    } else {
        quote_spanned!(ty.span()=> __kinstore::__private::AsIs<#ty>)
    }
}

fn default(Field { default, .. }: &Field) -> TokenStream {
    match default {
        Some(value) => quote_spanned!(value.span()=> ::core::option::Option::Some(|| #value)),
        None => quote!(::core::option::Option::None),
    }
}

fn declare(model: &Model) -> TokenStream {
    let class = model.variants.iter().any(|it| it.names.is_some()).then(|| {
        let names =
            model.variants.iter().filter_map(|variant| Some(&variant.names.as_ref()?.stored));
        quote!(__declared.class(#CLASS, &[#(#names),*]);)
    });
    let fields = model.fields.iter().map(|field @ Field { name, indexed, .. }| {
        let has_it = |variant: &&Variant| variant.fields.iter().any(|it| it.name == *name);
        let in_all = model.variants.iter().all(|variant| has_it(&variant));
        let variants = model.variants.iter().filter(|it| !in_all && has_it(it));
        let variants = variants.filter_map(|variant| Some(&variant.names.as_ref()?.stored));
        let computed = field.computed.is_some();
        let (codec, default) = (codec(field), default(field));
        // A type that cannot be stored is reported at the method's name.
        let method = Ident::new("field", field.ty.span());
        quote!(__declared.#method::<#codec>(#name, #indexed, #computed, &[#(#variants),*], #default);)
    });
    quote!(#class #(#fields)*)
}

/// The hook; then stamps, and rounding to what is stored; then computed fields; then validators.
fn prepare(model: &Model) -> TokenStream {
    let before_write = model.before_write.iter();
    let validate = model.validate.iter();
    let variants = model.variants.iter().map(|variant| {
        let (path, pattern, skipped) = (path(variant), pattern(variant), &variant.skipped);
        let settled = variant.fields.iter().map(|field @ Field { name, stamp, .. }| {
            let (value, codec) = (binding(field), codec(field));
            let stamp = stamp.map(|stamp| match stamp {
                Stamp::OnCreate => quote!(__stamps.auto_now_add(#name, #value);),
                Stamp::OnEveryWrite => quote!(__stamps.auto_now(#value);),
            });
            quote!(#stamp __stamps.settle::<#codec>(#name, #value)?;)
        });
        let computed = variant.fields.iter().filter_map(|field @ Field { name, ty, .. }| {
            let (compute, value, codec) = (field.computed.as_ref()?, binding(field), codec(field));
            // Under the user's span these names would not resolve, in a model that a macro writes.
            let (local, model) = (quote!(__value), quote!(&*self));
            let computed = quote_spanned!(compute.span()=> let mut #local: #ty = (#compute)(#model););
            Some(quote! {
                #computed
                __stamps.settle::<#codec>(#name, &mut __value)?;
                if let #pattern = self { *#value = __value; }
            })
        });
        let validated = variant.fields.iter().filter_map(|field @ Field { name, .. }| {
            let (validate, value) = (field.validate.as_ref()?, binding(field));
            Some(quote_spanned!(validate.span()=> __kinstore::__private::validated(::core::option::Option::Some(#name), (#validate)(#value))?;))
        });
        quote! {
            if let #pattern = self {
                #(#settled)*
                #(if let #path { #skipped: __skipped, .. } = self { *__skipped = ::core::default::Default::default(); })*
                #(#computed)*
                if __stamps.is_write() { if let #pattern = &*self { #(#validated)* } }
            }
        }
    });
    quote! {
        #(if __stamps.is_write() { (#before_write)(self); })*
        #(#variants)*
        #(if __stamps.is_write() { __kinstore::__private::validated(::core::option::Option::None, (#validate)(&*self))?; })*
    }
}

fn encode(variant: &Variant) -> TokenStream {
    let (pattern, class) = (
        pattern(variant),
        variant
            .names
            .as_ref()
            .map(|VariantNames { stored: name, .. }| quote!(__out.class(#CLASS, #name);)),
    );
    let fields = variant.fields.iter().map(|field @ Field { name, indexed, .. }| {
        let (value, codec) = (binding(field), codec(field));
        quote!(__out.field::<#codec>(#name, #indexed, #value)?;)
    });
    quote!(#pattern => { #class #(#fields)* })
}

fn decode(model: &Model) -> TokenStream {
    let build = |variant: &Variant| {
        let (path, skipped) = (path(variant), &variant.skipped);
        let fields = variant.fields.iter().map(|field @ Field { ident, name, .. }| {
            let (codec, default) = (codec(field), default(field));
            quote!(#ident: __fields.field::<#codec>(#name, #default)?)
        });
        quote!(#path { #(#fields,)* #(#skipped: ::core::default::Default::default(),)* })
    };
    if let [only @ Variant { names: None, .. }] = model.variants.as_slice() {
        return build(only);
    }
    let (names, built) = (
        model.variants.iter().filter_map(|it| Some(&it.names.as_ref()?.stored)),
        model.variants.iter().map(build),
    );
    quote! {
        match __fields.class(#CLASS)? {
            #(#names => #built,)*
            __other => return ::core::result::Result::Err(__kinstore::__private::unknown_variant::<Self>(__other)),
        }
    }
}
