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
    path: Option<Vec<String>>,
    is_test: bool,
}

impl Program {
    pub(super) fn add_item(&mut self, scope: usize, folder: &Path, item: Item) {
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
            Item::Fn(it) => self.add_function(scope, folder, &free, &it.attrs, it.sig, *it.block),
            Item::Const(it) => self.add_constant(scope, folder, &free, &it.ident, &it.ty, *it.expr),
            Item::Static(it) => {
                self.add_constant(scope, folder, &free, &it.ident, &it.ty, *it.expr)
            }
            Item::Impl(block) => {
                let owner =
                    Owner { path: type_path(&block.self_ty), is_test: is_test(&block.attrs) };
                let owner = Owner { path: owner.path.or(Some(Vec::new())), ..owner };
                for item in block.items {
                    match item {
                        ImplItem::Fn(it) => {
                            self.add_function(scope, folder, &owner, &it.attrs, it.sig, it.block)
                        }
                        ImplItem::Const(it) => {
                            self.add_constant(scope, folder, &owner, &it.ident, &it.ty, it.expr)
                        }
                        ImplItem::Macro(it) => self.add_macro(scope, folder, &owner, it.mac),
                        _ => {}
                    }
                }
            }
            Item::Trait(block) => {
                let owner = Owner { path: Some(Vec::new()), is_test: is_test(&block.attrs) };
                for item in block.items {
                    match item {
                        TraitItem::Fn(syn::TraitItemFn {
                            attrs, sig, default: Some(body), ..
                        }) => self.add_function(scope, folder, &owner, &attrs, sig, body),
                        TraitItem::Macro(it) => self.add_macro(scope, folder, &owner, it.mac),
                        _ => {}
                    }
                }
            }
            Item::Macro(it) => self.add_macro(
                scope,
                folder,
                &Owner { is_test: is_test(&it.attrs), ..free },
                it.mac,
            ),
            _ => {}
        }
    }

    fn is_stored(&self, attributes: &[Attribute]) -> bool {
        self.derives_model(attributes) || derived(attributes).any(|name| name == "PropertyType")
    }

    fn add_stored(&mut self, scope: usize, input: &syn::DeriveInput) {
        let name = input.ident.unraw().to_string();
        let nested =
            |parsed| if let PropertyType::Nested(nested) = parsed { Some(*nested) } else { None };
        match if self.derives_model(&input.attrs) {
            Model::parse(input).map(Some)
        } else {
            PropertyType::parse(input).map(nested)
        } {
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
        let (original, local) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.unraw().to_string());
                return self.add_import(scope, path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.add_import(scope, path.clone(), it));
            }
            UseTree::Glob(_) => return self.scopes[scope].globs.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.unraw().to_string())),
        };
        if original != "self" {
            path.push(original.unraw().to_string());
        }
        if let Some(name) = local.or_else(|| path.last().cloned()) {
            self.define(scope, name, Definition::Alias(path));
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
        let mut mentions = Mentions(false);
        mentions.visit_signature(&signature);
        let extends_builder =
            owner.path.iter().flat_map(|it| it.last()).any(|it| BUILDER_TYPES.contains(&&**it));
        let is_method = signature.receiver().is_some();
        let parameters = signature.inputs.into_iter().map(|input| match input {
            FnArg::Receiver(_) => syn::parse_quote!(mut self),
            FnArg::Typed(typed) => *typed.pat,
        });
        let body = Body {
            parameters: parameters.collect(),
            is_method,
            is_helper: mentions.0 || extends_builder,
            ..Body::new(&signature.ident, scope, block)
        };
        self.add_body(
            folder,
            &Owner { is_test: owner.is_test || is_test(attributes), ..owner.clone() },
            body,
        );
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
        let mut mentions = Mentions(string(&value).is_some());
        mentions.visit_type(ty);
        let body = Body {
            is_constant: true,
            is_helper: mentions.0,
            ..Body::new(ident, scope, block_of(value))
        };
        self.add_body(folder, owner, body);
    }

    fn add_macro(&mut self, scope: usize, folder: &Path, owner: &Owner, call: syn::Macro) {
        if let Some(included) =
            call.parse_body::<syn::LitStr>().ok().filter(|_| call.path.is_ident("include"))
        {
            let inner = self.add_scope(scope, "", false, owner.is_test);
            self.scopes[inner].file =
                self.scopes[scope].file.with_file_name(included.value()).into();
            self.define(scope, format!("<{inner}>"), Definition::Module(inner));
            self.scopes[scope].globs.push(vec!["self".to_owned(), format!("<{inner}>")]);
            return self.add_file(inner, folder);
        }
        // Macros such as `cfg_if!` and `proptest!` wrap ordinary items.
        if let Ok(file) = call.parse_body::<syn::File>() {
            return file.items.into_iter().for_each(|item| self.add_item(scope, folder, item));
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

    /// Gives the body a scope of its own, with the items that are declared anywhere inside it.
    fn add_body(&mut self, folder: &Path, owner: &Owner, mut body: Body) {
        let prefix = owner.path.iter().flat_map(|path| path.last()).map(|it| format!("{it}::"));
        let name: String = prefix.chain([body.name.clone()]).collect();
        if owner.path.is_none() {
            self.define(body.scope, body.name.clone(), Definition::Body(self.bodies.len()));
        }
        body.scope = self.add_scope(body.scope, &name, false, owner.is_test);
        body.owner.clone_from(&owner.path);
        let (scope, mut nested) = (body.scope, NestedItems(Vec::new()));
        nested.visit_block(&body.block);
        self.bodies.push(body);
        nested.0.into_iter().for_each(|item| self.add_item(scope, folder, item));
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

struct NestedItems(Vec<Item>);

impl Visit<'_> for NestedItems {
    fn visit_item(&mut self, item: &Item) {
        self.0.push(item.clone());
    }
}

/// Whether a signature or a type names one of [`BUILDER_TYPES`].
struct Mentions(bool);

impl Visit<'_> for Mentions {
    fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
        // `Order` is a common name for a model, which has no arguments.
        let is_complete = segment.ident == "Gql" || !segment.arguments.is_none();
        self.0 |= is_complete && BUILDER_TYPES.iter().any(|name| segment.ident == name);
        syn::visit::visit_path_segment(self, segment);
    }

    /// axum's `Query(params): Query<Params>` is not ours, which cannot be taken apart.
    fn visit_pat_type(&mut self, parameter: &syn::PatType) {
        if !matches!(*parameter.pat, Pat::TupleStruct(_)) {
            self.visit_type(&parameter.ty);
        }
    }
}

fn block_of(value: Expr) -> Block {
    Block { brace_token: Default::default(), stmts: vec![Stmt::Expr(value, None)] }
}
