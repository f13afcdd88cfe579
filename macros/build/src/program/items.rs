//! Takes the names, models and bodies out of parsed items.

use std::path::Path;

use kinstore_syntax::{Model, PropertyType};
use syn::ext::IdentExt;
use syn::visit::Visit;
use syn::{
    Attribute, Block, Expr, FnArg, ImplItem, Item, Pat, Signature, Stmt, TraitItem, Type, UseTree,
};

use super::syntax::{derived, is_test, string, type_path, words};
use super::{Body, Definition, Program};

/// The types that make a function a *helper*: one that is followed from each of its calls.
const BUILDER_TYPES: [&str; 5] = ["Query", "Filter", "Order", "Property", "Gql"];

/// The `impl` or trait that items are in.
#[derive(Clone, Default)]
struct Owner {
    /// As [`Body::owner`]: `None` for a free item.
    path: Option<Vec<String>>,
    is_test: bool,
}

impl Owner {
    fn type_name(&self) -> Option<&str> {
        self.path.as_ref()?.last().map(String::as_str)
    }
}

impl Program {
    pub(super) fn add_items(&mut self, scope: usize, folder: &Path, items: Vec<Item>) {
        for item in items {
            self.add_item(scope, folder, item);
        }
    }

    fn add_item(&mut self, scope: usize, folder: &Path, item: Item) {
        let free = Owner::default();
        match item {
            Item::Use(import) => self.add_import(scope, Vec::new(), &import.tree),
            Item::Mod(module) => self.add_module(scope, folder, module),
            Item::Struct(item) if self.is_stored(&item.attrs) => {
                self.add_stored(scope, &item.into())
            }
            Item::Enum(item) if self.is_stored(&item.attrs) => self.add_stored(scope, &item.into()),
            Item::Struct(syn::ItemStruct { ident, .. })
            | Item::Enum(syn::ItemEnum { ident, .. }) => {
                self.define(scope, ident.unraw().to_string(), Definition::Type);
            }
            Item::Type(alias) => {
                let definition = type_path(&alias.ty).map_or(Definition::Type, Definition::Alias);
                self.define(scope, alias.ident.unraw().to_string(), definition);
            }
            Item::Fn(item) => {
                self.add_function(scope, folder, &free, &item.attrs, item.sig, *item.block)
            }
            Item::Const(item) => {
                self.add_constant(scope, folder, &free, &item.ident, &item.ty, *item.expr)
            }
            Item::Static(item) => {
                self.add_constant(scope, folder, &free, &item.ident, &item.ty, *item.expr)
            }
            Item::Impl(block) => self.add_impl(scope, folder, block),
            Item::Trait(block) => self.add_trait(scope, folder, block),
            Item::Macro(item) => {
                let owner = Owner { path: None, is_test: is_test(&item.attrs) };
                self.add_macro(scope, folder, &owner, item.mac);
            }
            _ => {}
        }
    }

    fn add_impl(&mut self, scope: usize, folder: &Path, block: syn::ItemImpl) {
        let path = type_path(&block.self_ty).unwrap_or_default();
        let owner = Owner { path: Some(path), is_test: is_test(&block.attrs) };
        for item in block.items {
            match item {
                ImplItem::Fn(item) => {
                    self.add_function(scope, folder, &owner, &item.attrs, item.sig, item.block)
                }
                ImplItem::Const(item) => {
                    self.add_constant(scope, folder, &owner, &item.ident, &item.ty, item.expr)
                }
                ImplItem::Macro(item) => self.add_macro(scope, folder, &owner, item.mac),
                _ => {}
            }
        }
    }

    fn add_trait(&mut self, scope: usize, folder: &Path, block: syn::ItemTrait) {
        let owner = Owner { path: Some(Vec::new()), is_test: is_test(&block.attrs) };
        for item in block.items {
            match item {
                TraitItem::Fn(syn::TraitItemFn { attrs, sig, default: Some(body), .. }) => {
                    self.add_function(scope, folder, &owner, &attrs, sig, body)
                }
                TraitItem::Macro(item) => self.add_macro(scope, folder, &owner, item.mac),
                _ => {}
            }
        }
    }

    fn is_stored(&self, attributes: &[Attribute]) -> bool {
        self.derives_model(attributes) || derived(attributes).any(|name| name == "PropertyType")
    }

    fn add_stored(&mut self, scope: usize, input: &syn::DeriveInput) {
        let name = input.ident.unraw().to_string();
        let parsed = if self.derives_model(&input.attrs) {
            Model::parse(input).map(Some)
        } else {
            PropertyType::parse(input).map(|parsed| match parsed {
                PropertyType::Nested(nested) => Some(*nested),
                _ => None,
            })
        };
        match parsed {
            Ok(Some(model)) => {
                self.define(scope, name, Definition::Model(self.models.len()));
                self.models.push((model, scope));
            }
            Ok(None) => self.define(scope, name, Definition::Type),
            Err(error) => self.unreadable.push(format!("the type `{name}`: {error}")),
        }
    }

    fn derives_model(&self, attributes: &[Attribute]) -> bool {
        derived(attributes).any(|name| name == "Model" || self.renamed.get(&name) == Some(&"Model"))
    }

    fn add_import(&mut self, scope: usize, mut path: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.unraw().to_string());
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
                self.define(scope, import.rename.unraw().to_string(), Definition::Alias(path));
            }
        }
    }

    fn add_function(
        &mut self,
        scope: usize,
        folder: &Path,
        owner: &Owner,
        attributes: &[Attribute],
        signature: Signature,
        block: Block,
    ) {
        let mut search = BuilderTypeSearch::default();
        search.visit_signature(&signature);
        let extends_builder = owner.type_name().is_some_and(|name| BUILDER_TYPES.contains(&name));
        let is_method = signature.receiver().is_some();
        let parameters = signature.inputs.into_iter().map(|input| match input {
            FnArg::Receiver(_) => syn::parse_quote!(mut self),
            FnArg::Typed(typed) => *typed.pat,
        });
        let body = Body {
            parameters: parameters.collect(),
            is_method,
            is_helper: search.found || extends_builder,
            ..Body::new(&signature.ident, scope, block)
        };
        let owner =
            Owner { path: owner.path.clone(), is_test: owner.is_test || is_test(attributes) };
        self.add_body(folder, &owner, body);
    }

    fn add_constant(
        &mut self,
        scope: usize,
        folder: &Path,
        owner: &Owner,
        ident: &syn::Ident,
        ty: &Type,
        value: Expr,
    ) {
        // A string may be the text of a GQL query, or the name of a kind or a property.
        let is_string = string(&value).is_some();
        let mut search = BuilderTypeSearch::default();
        search.visit_type(ty);
        let body = Body {
            is_constant: true,
            is_helper: is_string || search.found,
            ..Body::new(ident, scope, block_of(value))
        };
        self.add_body(folder, owner, body);
    }

    fn add_macro(&mut self, scope: usize, folder: &Path, owner: &Owner, call: syn::Macro) {
        if call.path.is_ident("include")
            && let Ok(included) = call.parse_body::<syn::LitStr>()
        {
            self.add_included_file(scope, folder, owner, &included.value());
            return;
        }
        // Macros such as `cfg_if!` and `proptest!` wrap ordinary items.
        if let Ok(file) = call.parse_body::<syn::File>() {
            self.add_items(scope, folder, file.items);
            return;
        }
        if words(call.tokens.clone()).iter().any(|word| word == "mod") {
            self.hidden_modules.push((scope, folder.to_owned()));
        }
        let Some(name) = call.path.segments.last().map(|segment| segment.ident.clone()) else {
            return;
        };
        let call = Expr::Macro(syn::ExprMacro { attrs: Vec::new(), mac: call });
        self.add_body(folder, owner, Body::new(&name, scope, block_of(call)));
    }

    /// A scope has one file, so an included file gets a scope of its own, under a name that no
    /// source can spell. The including scope imports everything from it.
    fn add_included_file(&mut self, scope: usize, folder: &Path, owner: &Owner, path: &str) {
        let inner = self.add_scope(scope, "", false, owner.is_test);
        self.scopes[inner].file = self.scopes[scope].file.with_file_name(path).into();
        let hidden_name = format!("<{inner}>");
        self.define(scope, hidden_name.clone(), Definition::Module(inner));
        self.scopes[scope].globs.push(vec!["self".to_owned(), hidden_name]);
        self.add_file(inner, folder);
    }

    /// Gives the body a scope of its own, with the items that are declared anywhere inside it.
    fn add_body(&mut self, folder: &Path, owner: &Owner, mut body: Body) {
        let name = match owner.type_name() {
            Some(type_name) => format!("{type_name}::{}", body.name),
            None => body.name.clone(),
        };
        if owner.path.is_none() {
            self.define(body.scope, body.name.clone(), Definition::Body(self.bodies.len()));
        }
        body.scope = self.add_scope(body.scope, &name, false, owner.is_test);
        body.owner.clone_from(&owner.path);
        let scope = body.scope;
        let mut nested = NestedItems(Vec::new());
        nested.visit_block(&body.block);
        self.bodies.push(body);
        self.add_items(scope, folder, nested.0);
    }
}

impl Body {
    fn new(name: &syn::Ident, scope: usize, block: Block) -> Self {
        let name = name.unraw().to_string();
        Self {
            name,
            scope,
            owner: None,
            parameters: Vec::new(),
            is_method: false,
            is_constant: false,
            is_helper: false,
            block,
        }
    }
}

/// Collects the items that are declared inside a block.
struct NestedItems(Vec<Item>);

impl Visit<'_> for NestedItems {
    fn visit_item(&mut self, item: &Item) {
        self.0.push(item.clone());
    }
}

/// Searches a signature or a type for one of [`BUILDER_TYPES`].
#[derive(Default)]
struct BuilderTypeSearch {
    found: bool,
}

impl Visit<'_> for BuilderTypeSearch {
    fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
        // kinstore's types have generic arguments, except `Gql`. That tells its `Order<M>` from a
        // model named `Order`.
        let may_be_ours = segment.ident == "Gql" || !segment.arguments.is_none();
        self.found |= may_be_ours && BUILDER_TYPES.iter().any(|name| segment.ident == name);
        syn::visit::visit_path_segment(self, segment);
    }

    /// Skips a parameter such as axum's `Query(params): Query<Params>`. kinstore's `Query` cannot be
    /// destructured, so that is another type.
    fn visit_pat_type(&mut self, parameter: &syn::PatType) {
        if !matches!(*parameter.pat, Pat::TupleStruct(_)) {
            self.visit_type(&parameter.ty);
        }
    }
}

/// The full path of an import. `use a::{self}` imports `a`.
fn import_path(mut prefix: Vec<String>, last: &syn::Ident) -> Vec<String> {
    if last != "self" {
        prefix.push(last.unraw().to_string());
    }
    prefix
}

fn block_of(value: Expr) -> Block {
    Block { brace_token: Default::default(), stmts: vec![Stmt::Expr(value, None)] }
}
