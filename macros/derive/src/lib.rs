//! The derive macros of kinstore. Programs use them through the `kinstore` crate.

mod fields;
mod model;
mod property_type;

use kinstore_syntax::{Model, PropertyType};
use proc_macro::TokenStream;
use syn::DeriveInput;

/// Makes a struct or an enum a model, and gives it a constant for each field to query by.
///
/// An enum is one kind, with a constant for each variant too. Fields of one name in several
/// variants are one property.
///
/// On the type:
///
/// | Attribute | Meaning |
/// |---|---|
/// | `kind = "Name"` | The stored name of the kind. By default it is the type's. |
/// | `parent = Other` | Its entities can be under an `Other`. Add `parent = Self` for a tree. |
/// | `index(ancestor, a, desc(b))` | A composite index, for queries that the build cannot follow. |
/// | `unique(a, b)`, `unique(parent, a)` | Unique together, or within the parent. It adds `get_by_a_and_b`. |
/// | `before_write = f` | `fn(&mut Self)`, called first in each write. |
/// | `validate = f` | `fn(&Self) -> Result<(), impl Display>`, called last in each write. |
///
/// On a field:
///
/// | Attribute | Meaning |
/// |---|---|
/// | `indexed = false` | No query can filter or sort by it. It may be long, and costs no index entry. |
/// | `rename = "name"` | The stored name of the property, or of a variant. |
/// | `unique` | No two entities of a namespace have one value. It adds `get_by_<field>`. |
/// | `default`, `default = value` | What an entity without the property is read and indexed as. |
/// | `validate = f` | `fn(&T) -> Result<(), impl Display>`, called in each write. |
/// | `computed = f` | Set to `f(&self)` in each write. |
/// | `auto_now_add` | Set to the time when the entity is created, unless the program has set it. |
/// | `auto_now` | Set to the time of every write. |
/// | `expires` | From this time on the entity is absent. |
/// | `serde` | Stored as JSON, unindexed. It may have any type that serde can write and read. |
/// | `skip` | Not stored, and read as its `Default`. |
#[proc_macro_derive(Model, attributes(model))]
pub fn derive_model(input: TokenStream) -> TokenStream {
    derive(input, |input| Ok(model::expand(&Model::parse(input)?)))
}

/// Lets a type be a model's field.
///
/// - A struct with named fields is a nested entity. It takes the attributes of a model that need no
///   key or clock, and is queried as `Person::HOME.dot(Address::CITY)`.
/// - A newtype is stored as what it wraps.
/// - An enum without fields is stored as its variant's name, and so sorts by that.
#[proc_macro_derive(PropertyType, attributes(model))]
pub fn derive_property_type(input: TokenStream) -> TokenStream {
    derive(input, |input| Ok(property_type::expand(&input.ident, &PropertyType::parse(input)?)))
}

fn derive(
    input: TokenStream,
    expand: fn(&DeriveInput) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    let in_private_scope = |items| {
        quote::quote! {
            const _: () = {
                use ::kinstore::__private as __kinstore;
                #items
            };
        }
    };
    syn::parse(input)
        .and_then(|input| expand(&input))
        .map_or_else(syn::Error::into_compile_error, in_private_scope)
        .into()
}
