//! The derive macros of kinstore. Programs use them through the `kinstore` crate.
//!
//! Generated code calls that crate `__kinstore`, whatever the program calls it.

mod fields;
mod input;
mod model;
mod property_type;

use kinstore_syntax::{Model, PropertyType};
use proc_macro::TokenStream;
use proc_macro_crate::FoundCrate;
use proc_macro2::Span;
use quote::quote;
use syn::{DeriveInput, Ident, Path};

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
/// | `aggregate(by(a, b), sum(c))` | Keeps a count, and with `sum` a sum, for each combination of values. `by()` is the whole kind. |
/// | `on_delete = cascade`, `restrict` | Its parent must exist, and a delete of that deletes it too, or is refused. |
/// | `input = NewName` | Generates a struct without the computed, automatic and skipped fields, and `From` it. |
/// | `before_write = f` | `fn(&mut Self)`, called first in each write. |
/// | `validate = f` | `fn(&Self) -> Result<(), impl Display>`, called last in each write. |
/// | `crate = "path"` | The path of kinstore, if it comes through a crate that re-exports it. A dependency renamed in `Cargo.toml` needs no attribute. |
///
/// On a field:
///
/// | Attribute | Meaning |
/// |---|---|
/// | `indexed = false` | No query can sort by it, or filter by it without `allow_filtering`. It may be long, and costs no index entry. |
/// | `search` | Its words are indexed, for `matches`. Add `indexed = false` for a text over 1,500 bytes. |
/// | `rename = "name"` | The stored name of the property, or of a variant. |
/// | `unique` | No two entities of a namespace have one value. It adds `get_by_<field>`. |
/// | `on_delete = cascade`, `restrict`, `set_none` | Its key must name an entity. A delete of that deletes this one too, is refused, or clears the field. |
/// | `default`, `default = value` | What an entity without the property is read and indexed as. |
/// | `validate = f` | `fn(&T) -> Result<(), impl Display>`, called in each write. |
/// | `computed = f` | Set to `f(&self)` in each write. |
/// | `auto_now_add` | Set to the time when the entity is created, unless the program has set it. |
/// | `auto_now` | Set to the time of every write. |
/// | `expires` | From this time on the entity is absent. |
/// | `serde` | Stored as JSON, unindexed. It may have any type that serde can write and read. |
/// | `with = Adapter` | Stored as an `Adapter` says, for a type of another crate. |
/// | `skip` | Not stored, and read as its `Default`. |
#[proc_macro_derive(Model, attributes(model))]
pub fn derive_model(input: TokenStream) -> TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    match Model::parse(&input) {
        Ok(model) => {
            let mut items = in_private_scope(model.crate_path.as_ref(), model::expand(&model));
            items.extend(input::definition(&model).map(TokenStream::from));
            items
        }
        Err(error) => error.into_compile_error().into(),
    }
}

/// Lets a type be a model's field.
///
/// - A struct with named fields is a nested entity. It takes the attributes of a model that need no
///   key or clock, and is queried as `Person::HOME.dot(Address::CITY)`.
/// - A newtype is stored as what it wraps.
/// - An enum without fields is stored as its variant's name, and so sorts by that.
///
/// Each of them takes `#[model(crate = "path")]`, as a [`Model`](macro@Model) does.
#[proc_macro_derive(PropertyType, attributes(model))]
pub fn derive_property_type(input: TokenStream) -> TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    match PropertyType::parse(&input) {
        Ok(parsed) => {
            in_private_scope(parsed.crate_path(), property_type::expand(&input.ident, &parsed))
        }
        Err(error) => error.into_compile_error().into(),
    }
}

/// Puts generated items in an anonymous constant, in which kinstore is imported as `__kinstore`.
fn in_private_scope(crate_path: Option<&Path>, items: proc_macro2::TokenStream) -> TokenStream {
    let kinstore = crate_path.cloned().unwrap_or_else(dependency_path);
    let scoped = quote! {
        const _: () = {
            use #kinstore as __kinstore;
            #items
        };
    };
    scoped.into()
}

/// The path of kinstore, by the name that the package's `Cargo.toml` gives it.
fn dependency_path() -> Path {
    match proc_macro_crate::crate_name("kinstore") {
        Ok(FoundCrate::Name(name)) => {
            // Raw, because a dependency can be named after a keyword.
            let name = Ident::new_raw(&name, Span::call_site());
            syn::parse_quote!(::#name)
        }
        // `Itself` is one of kinstore's own doctests, which use it as an outside crate. The lookup
        // fails in a build script, or in a build without Cargo.
        Ok(FoundCrate::Itself) | Err(_) => syn::parse_quote!(::kinstore),
    }
}
