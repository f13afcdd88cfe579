//! The derive macro of kinstore. Programs use it through the `kinstore` crate.

mod expand;

use proc_macro::TokenStream;

/// Makes a struct a model, and gives it a constant for each field to query by.
///
/// On the struct:
///
/// | Attribute | Meaning |
/// |---|---|
/// | `kind = "Name"` | The stored name of the kind. By default it is the struct's. |
/// | `parent = Other` | Its entities can be under an `Other`. Add `parent = Self` for a tree. |
/// | `index(ancestor, a, desc(b))` | A composite index, for queries that the build cannot follow. |
///
/// On a field:
///
/// | Attribute | Meaning |
/// |---|---|
/// | `indexed = false` | No query can filter or sort by it. It may be long, and costs no index entry. |
/// | `rename = "name"` | The stored name of the property. By default it is the field's. |
/// | `auto_now_add` | Set to the time when the entity is created, unless the program has set it. |
/// | `auto_now` | Set to the time of every write. |
#[proc_macro_derive(Model, attributes(model))]
pub fn derive_model(input: TokenStream) -> TokenStream {
    syn::parse(input)
        .and_then(|input| kinstore_syntax::Model::parse(&input))
        .map_or_else(syn::Error::into_compile_error, |model| expand::model(&model))
        .into()
}
