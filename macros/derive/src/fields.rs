//! What models and nested structs share: constants, and declaring, preparing, writing and reading
//! their fields. A struct is treated as an enum with one variant. Each use of a field's type
//! carries that type's span, so that a type error points at the field.

use kinstore_syntax::{AutoNow, CLASS, Field, Model, Variant, VariantNames};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

pub(crate) fn expand(model: &Model) -> TokenStream {
    let Model { ident, variants, .. } = model;
    let property_constants = model.fields.iter().map(|field| property_constant(model, field));
    let variant_constants = model.variant_names().map(|names| variant_constant(model, names));
    let declare = declare(model);
    let prepare = prepare(model);
    let decode = decode(model);
    let encode = variants.iter().map(encode);
    quote! {
        #[allow(dead_code, private_interfaces)]
        impl #ident {
            #(#property_constants)*
            #(#variant_constants)*
        }

        #[automatically_derived]
        #[allow(irrefutable_let_patterns, unused_variables, clippy::all)]
        impl __kinstore::__private::Fields for #ident {
            fn declare(__declared: &mut __kinstore::__private::Declarer) {
                #declare
            }

            fn prepare(&mut self, __context: &mut __kinstore::__private::WriteContext<'_>) -> __kinstore::Result<()> {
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

fn property_constant(model: &Model, field: &Field) -> TokenStream {
    let Field { constant, name, .. } = field;
    let ty = stored_type(field);
    let vis = &model.vis;
    let mut marker = if field.is_serde {
        quote!(Opaque)
    } else if field.indexed {
        quote!(Indexed)
    } else {
        quote!(Unindexed)
    };
    if field.is_searched {
        marker = quote!(Searchable<__kinstore::#marker>);
    }
    let doc = format!("The property `{name}`, for queries.");
    quote! {
        #[doc = #doc]
        #vis const #constant: __kinstore::Property<Self, #ty, __kinstore::#marker> =
            __kinstore::Property::new(#name);
    }
}

fn variant_constant(model: &Model, names: &VariantNames) -> TokenStream {
    let VariantNames { ident, constant, stored } = names;
    let vis = &model.vis;
    let doc = format!("The variant `{ident}`, for queries.");
    quote! {
        #[doc = #doc]
        #vis const #constant: __kinstore::Variant<Self> = __kinstore::Variant::new(#stored);
    }
}

/// The path of a variant: `Self` or `Self::Cat`.
fn path(variant: &Variant) -> TokenStream {
    match &variant.names {
        Some(VariantNames { ident, .. }) => quote!(Self::#ident),
        None => quote!(Self),
    }
}

/// The local that [`pattern`] binds a field to.
fn binding(Field { ident, ty, .. }: &Field) -> Ident {
    format_ident!("__field_{}", ident.unraw(), span = ty.span())
}

/// A pattern that binds each stored field of a variant.
fn pattern(variant: &Variant) -> TokenStream {
    let path = path(variant);
    let idents = variant.fields.iter().map(|field| &field.ident);
    let bindings = variant.fields.iter().map(binding);
    quote!(#path { #(#idents: #bindings,)* .. })
}

/// The type that queries see: what the field's adapter stores, or else its own.
pub(crate) fn stored_type(Field { ty, adapter, .. }: &Field) -> TokenStream {
    match adapter {
        Some(adapter) => quote_spanned!(ty.span()=> <#adapter as __kinstore::Adapter<#ty>>::Stored),
        None => quote!(#ty),
    }
}

/// How a field is stored: through an adapter, as JSON, or as its own type.
fn codec(Field { ty, is_serde, adapter, .. }: &Field) -> TokenStream {
    if let Some(adapter) = adapter {
        quote_spanned!(ty.span()=> __kinstore::__private::Adapted<#ty, #adapter>)
    } else if *is_serde {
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
    let class = model.is_enum().then(|| {
        let names = model.variant_names().map(|names| &names.stored);
        quote!(__declared.class(#CLASS, &[#(#names),*]);)
    });
    let fields = model.fields.iter().map(|field| declare_field(model, field));
    quote!(#class #(#fields)*)
}

fn declare_field(model: &Model, field: &Field) -> TokenStream {
    let Field { name, indexed, .. } = field;
    let ty = stored_type(field);
    let is_computed = field.computed.is_some();
    let variants = only_in_variants(model, field);
    let codec = codec(field);
    let default = default(field);
    // The compiler reports a type that cannot be stored at the method's name, so that name gets
    // the span of the type.
    let method = Ident::new("field", field.ty.span());
    let search = field.is_searched.then(|| quote!(__declared.search::<#ty>();));
    quote! {
        __declared.#method::<#codec>(#name, #indexed, #is_computed, &[#(#variants),*], #default);
        #search
    }
}

/// The stored names of the variants that have a field, or none if every variant has it.
fn only_in_variants<'a>(model: &'a Model, field: &Field) -> Vec<&'a str> {
    let mut having = Vec::new();
    for variant in &model.variants {
        if let Some(names) = &variant.names
            && variant.fields.iter().any(|own| own.name == field.name)
        {
            having.push(names.stored.as_str());
        }
    }
    if having.len() == model.variants.len() { Vec::new() } else { having }
}

/// What is done to a value before it is stored: the `before_write` hook, then the work on each
/// field, then the model's validator if no field was refused.
fn prepare(model: &Model) -> TokenStream {
    let before_write =
        model.before_write.as_ref().map(|hook| quote!(if __context.is_write() { (#hook)(self); }));
    let variants = model.variants.iter().map(prepare_variant);
    let validate = model.validate.as_ref().map(|validate| {
        quote! {
            if __context.is_write() && __context.refusals() == __earlier_refusals {
                __context.validated(::core::option::Option::None, (#validate)(&*self));
            }
        }
    });
    quote! {
        let __earlier_refusals = __context.refusals();
        #before_write
        #(#variants)*
        #validate
    }
}

/// The order matters: a computed field sees the other fields as they will be stored, and a
/// validator sees the computed values.
fn prepare_variant(variant: &Variant) -> TokenStream {
    let path = path(variant);
    let pattern = pattern(variant);
    let skipped = &variant.skipped;
    let normalize = variant.fields.iter().map(normalize_field);
    let compute = variant.fields.iter().filter_map(|field| compute_field(field, &pattern));
    let validate = variant.fields.iter().filter_map(validate_field);
    quote! {
        if let #pattern = self {
            #(#normalize)*
            #(
                if let #path { #skipped: __skipped, .. } = self {
                    *__skipped = ::core::default::Default::default();
                }
            )*
            #(#compute)*
            if __context.is_write() {
                if let #pattern = &*self {
                    #(#validate)*
                }
            }
        }
    }
}

/// Sets an automatic time, and rounds the value to what will be stored.
fn normalize_field(field: &Field) -> TokenStream {
    let name = &field.name;
    let value = binding(field);
    let codec = codec(field);
    let auto_now = field.auto_now.map(|auto_now| match auto_now {
        AutoNow::OnCreate => quote!(__context.auto_now_add(#name, #value);),
        AutoNow::OnEveryWrite => quote!(__context.auto_now(#value);),
    });
    quote! {
        #auto_now
        __context.normalize::<#codec>(#name, #value)?;
    }
}

fn compute_field(field: &Field, pattern: &TokenStream) -> Option<TokenStream> {
    let Field { name, ty, .. } = field;
    let compute = field.computed.as_ref()?;
    let value = binding(field);
    let codec = codec(field);
    // These two keep the derive's span. With the span of the user's function they would not
    // resolve in a model that is written by a `macro_rules!` macro.
    let local = quote!(__value);
    let model = quote!(&*self);
    let call = quote_spanned!(compute.span()=> let mut #local: #ty = (#compute)(#model););
    Some(quote! {
        #call
        __context.normalize::<#codec>(#name, &mut __value)?;
        if let #pattern = self {
            *#value = __value;
        }
    })
}

fn validate_field(field: &Field) -> Option<TokenStream> {
    let validate = field.validate.as_ref()?;
    let name = &field.name;
    let value = binding(field);
    // The context keeps the derive's span, as the locals of `compute_field` do.
    let context = quote!(__context);
    Some(quote_spanned! {validate.span()=>
        #context.validated(::core::option::Option::Some(#name), (#validate)(#value));
    })
}

/// The match arm that writes one variant.
fn encode(variant: &Variant) -> TokenStream {
    let pattern = pattern(variant);
    let class = variant
        .names
        .as_ref()
        .map(|VariantNames { stored, .. }| quote!(__out.class(#CLASS, #stored);));
    let fields = variant.fields.iter().map(|field| {
        let Field { name, indexed, .. } = field;
        let value = binding(field);
        let codec = codec(field);
        quote!(__out.field::<#codec>(#name, #indexed, #value)?;)
    });
    quote!(#pattern => { #class #(#fields)* })
}

fn decode(model: &Model) -> TokenStream {
    if let [only @ Variant { names: None, .. }] = model.variants.as_slice() {
        return decode_variant(only);
    }
    let names = model.variant_names().map(|names| &names.stored);
    let values = model.variants.iter().map(decode_variant);
    quote! {
        match __fields.class(#CLASS)? {
            #(#names => #values,)*
            __other => return ::core::result::Result::Err(
                __kinstore::__private::unknown_variant::<Self>(__other)
            ),
        }
    }
}

fn decode_variant(variant: &Variant) -> TokenStream {
    let path = path(variant);
    let skipped = &variant.skipped;
    let fields = variant.fields.iter().map(|field| {
        let Field { ident, name, .. } = field;
        let codec = codec(field);
        let default = default(field);
        quote!(#ident: __fields.field::<#codec>(#name, #default)?)
    });
    quote!(#path { #(#fields,)* #(#skipped: ::core::default::Default::default(),)* })
}
