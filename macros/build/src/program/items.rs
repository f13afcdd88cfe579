//! Takes the names, types and models out of parsed items.

use std::path::Path;

use kinstore_syntax::{Model, PropertyType};
use syn::visit::Visit;
use syn::{
    Attribute, Block, DeriveInput, ImplItem, Item, ItemFn, Signature, StaticMutability, TraitItem,
    UseTree, Visibility,
};

use super::bodies::{Body, Bound, Owner, bounds, generic_names};
use super::conditions::forms_of;
use super::syntax::{derived, is_test, mentioned_in, name_of, segments, type_path};
use super::{DeclaredType, Definition, Program};

impl Program {
    pub(super) fn add_items(&mut self, scope: usize, folder: &Path, items: Vec<Item>) {
        for item in items {
            if attributes_of(&item).iter().any(|attribute| attribute.path().is_ident("cfg")) {
                self.mark_optional(scope, &item);
            }
            self.add_item(scope, folder, item);
        }
    }

    /// Notes that what an item defines may be absent where its name is used.
    pub(super) fn mark_optional(&mut self, scope: usize, item: &Item) {
        let names = &mut self.scopes[scope].optional_names;
        match item {
            Item::Use(import) => names.extend(mentioned_in(|it| it.visit_use_tree(&import.tree))),
            Item::Fn(ItemFn { sig: Signature { ident, .. }, .. })
            | Item::Const(syn::ItemConst { ident, .. })
            | Item::Static(syn::ItemStatic { ident, .. })
            | Item::Type(syn::ItemType { ident, .. }) => {
                names.insert(name_of(ident));
            }
            _ => {}
        }
    }

    fn add_item(&mut self, scope: usize, folder: &Path, item: Item) {
        let free = Owner::default();
        match item {
            Item::Use(import) => self.add_import(scope, Vec::new(), &import.tree),
            Item::ExternCrate(syn::ItemExternCrate { ident, rename: Some((_, new)), .. }) => {
                self.define(scope, name_of(&new), Definition::Alias(vec![name_of(&ident)]));
            }
            Item::Mod(module) => self.add_module(scope, folder, module),
            Item::Struct(item) => self.add_type(scope, item.into()),
            Item::Enum(item) => self.add_type(scope, item.into()),
            Item::Type(alias) => {
                let name = name_of(&alias.ident);
                let path = type_path(&alias.ty).unwrap_or_default();
                self.define(scope, name.clone(), Definition::Alias(path));
                self.aliases.push((name, *alias.ty));
            }
            Item::Fn(item) => {
                self.add_function(scope, folder, &free, item);
            }
            Item::Const(item) => {
                self.add_constant(scope, folder, &free, &item.ident, *item.ty, *item.expr);
            }
            // A `static mut` may hold anything, so no use of it is followed to its first value.
            Item::Static(item) if matches!(item.mutability, StaticMutability::Mut(_)) => {
                self.add_body(folder, Body::of_expression(&item.ident, scope, &free, *item.expr));
            }
            Item::Static(item) => {
                self.add_constant(scope, folder, &free, &item.ident, *item.ty, *item.expr);
            }
            Item::Impl(block) => {
                self.add_implementation(scope, &block);
                let owner = Owner {
                    ty: Some(without_self(*block.self_ty)),
                    implemented: block.trait_.map(|(path, _)| segments(&path)),
                    generics: generic_names(&block.generics),
                    bounds: bounds(&block.generics),
                    is_test: is_test(&block.attrs),
                };
                self.add_impl_items(scope, folder, &owner, block.items);
            }
            Item::Trait(block) => self.add_trait(scope, folder, block),
            Item::Macro(item) => {
                let owner = Owner { is_test: is_test(&item.attrs), ..free };
                match &item.ident {
                    Some(name) => self.define_macro(scope, folder, &owner, name, item.mac),
                    None => self.add_macro_call(scope, folder, &owner, item.mac),
                }
            }
            _ => {}
        }
    }

    pub(super) fn add_impl_items(
        &mut self,
        scope: usize,
        folder: &Path,
        owner: &Owner,
        items: Vec<ImplItem>,
    ) {
        for item in items {
            match item {
                ImplItem::Fn(item) => {
                    let item = function(item.attrs, item.vis, item.sig, item.block);
                    self.add_function(scope, folder, owner, item);
                }
                ImplItem::Const(item) => {
                    self.add_constant(scope, folder, owner, &item.ident, item.ty, item.expr);
                }
                ImplItem::Macro(item) => self.add_macro_call(scope, folder, owner, item.mac),
                _ => {}
            }
        }
    }

    /// A trait's own methods are those of an `impl` for a type parameter that is named `Self`.
    fn add_trait(&mut self, scope: usize, folder: &Path, block: syn::ItemTrait) {
        self.define(scope, name_of(&block.ident), Definition::Trait);
        let mut generics = generic_names(&block.generics);
        generics.push("Self".to_owned());
        let owner = Owner {
            ty: Some(syn::parse_quote!(Self)),
            implemented: Some(vec![name_of(&block.ident)]),
            generics,
            bounds: vec![Bound { parameter: "Self".to_owned(), name: name_of(&block.ident) }],
            is_test: is_test(&block.attrs),
        };
        for item in block.items {
            if matches!(&item, TraitItem::Fn(function) if function.sig.ident == "query") {
                self.traits_with_query.insert(name_of(&block.ident));
            }
            match item {
                TraitItem::Fn(syn::TraitItemFn { attrs, sig, default: Some(body), .. }) => {
                    let item = function(attrs, block.vis.clone(), sig, body);
                    self.add_function(scope, folder, &owner, item);
                }
                TraitItem::Const(syn::TraitItemConst {
                    ident,
                    ty,
                    default: Some((_, value)),
                    ..
                }) => self.add_constant(scope, folder, &owner, &ident, ty, value),
                TraitItem::Macro(item) => self.add_macro_call(scope, folder, &owner, item.mac),
                _ => {}
            }
        }
    }

    fn add_type(&mut self, scope: usize, input: DeriveInput) {
        let name = name_of(&input.ident);
        match self.stored_models(&input) {
            Ok(models) if !models.is_empty() => {
                for model in models {
                    self.named_models.entry(name.clone()).or_default().push(self.models.len());
                    self.define(scope, name.clone(), Definition::Model(self.models.len()));
                    self.models.push((model, scope));
                }
            }
            Ok(_) => {
                self.define(scope, name.clone(), Definition::Type(self.types.len()));
                self.types.push(DeclaredType {
                    name,
                    scope,
                    generics: generic_names(&input.generics),
                    derives_default: self.derives(&input.attrs, "Default"),
                    fields: fields(input.data),
                });
            }
            Err(error) => self.unreadable.push(format!("the type `{name}`: {error}")),
        }
    }

    /// Each form of the type that is a model or a nested struct. An invalid form is no error beside
    /// a valid one, since its conditions may exclude each other.
    fn stored_models(&self, input: &DeriveInput) -> syn::Result<Vec<Model>> {
        if !self.derives(&input.attrs, "Model") && !self.derives(&input.attrs, "PropertyType") {
            return Ok(Vec::new());
        }
        let mut models = Vec::new();
        let mut problem = None;
        for form in forms_of(input)? {
            match self.stored_model(&form) {
                Ok(model) => models.extend(model),
                Err(error) => problem = Some(error),
            }
        }
        match problem {
            Some(error) if models.is_empty() => Err(error),
            _ => Ok(models),
        }
    }

    /// The type as a model or a nested struct, if it derives one of those.
    fn stored_model(&self, input: &DeriveInput) -> syn::Result<Option<Model>> {
        if self.derives(&input.attrs, "Model") {
            return Model::parse(input).map(Some);
        }
        if self.derives(&input.attrs, "PropertyType")
            && let PropertyType::Nested(nested) = PropertyType::parse(input)?
        {
            return Ok(Some(*nested));
        }
        Ok(None)
    }

    fn derives(&self, attributes: &[Attribute], wanted: &str) -> bool {
        let is_renamed =
            |name: &str| self.renamed.iter().any(|(new, old)| new == name && old == wanted);
        derived(attributes).any(|name| name == wanted || is_renamed(&name))
    }

    fn add_import(&mut self, scope: usize, mut path: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(name_of(&step.ident));
                self.add_import(scope, path, &step.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_import(scope, path.clone(), tree);
                }
            }
            UseTree::Glob(_) => self.scopes[scope].globs.push(path),
            UseTree::Name(import) => {
                let path = import_path(path, &import.ident);
                if let Some(name) = path.last().cloned() {
                    self.define(scope, name, Definition::Alias(path));
                }
            }
            UseTree::Rename(import) => {
                let path = import_path(path, &import.ident);
                self.renamed.push((name_of(&import.rename), name_of(&import.ident)));
                self.define(scope, name_of(&import.rename), Definition::Alias(path));
            }
        }
    }
}

/// The attributes of an item that `mark_optional` takes names from.
fn attributes_of(item: &Item) -> &[Attribute] {
    match item {
        Item::Use(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Const(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        _ => &[],
    }
}

/// The names and types of a struct's fields.
fn fields(data: syn::Data) -> Vec<(String, syn::Type)> {
    let syn::Data::Struct(data) = data else { return Vec::new() };
    let mut fields = Vec::new();
    for (position, field) in data.fields.into_iter().enumerate() {
        let name = field.ident.as_ref().map_or_else(|| position.to_string(), name_of);
        fields.push((name, field.ty));
    }
    fields
}

/// The full path of an import. `use a::{self}` imports `a`.
fn import_path(mut prefix: Vec<String>, last: &syn::Ident) -> Vec<String> {
    if last != "self" {
        prefix.push(name_of(last));
    }
    prefix
}

/// The type of an `impl`. One that is defined by `Self` does not compile, and would never resolve.
fn without_self(ty: syn::Type) -> syn::Type {
    let is_circular = mentioned_in(|search| search.visit_type(&ty)).contains("Self");
    if is_circular { syn::parse_quote!(_) } else { ty }
}

/// A method as a free function, which has the same parts.
fn function(attrs: Vec<Attribute>, vis: Visibility, sig: Signature, block: Block) -> ItemFn {
    ItemFn { attrs, vis, modifiers: Default::default(), sig, block: Box::new(block) }
}
