//! The source as the scan needs it: scopes with their names, models, and bodies of code.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use kinstore_syntax::Model;
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit::Visit;
use syn::{
    Attribute, Block, Expr, FnArg, ImplItem, Item, Meta, Pat, Signature, Stmt, TraitItem, Type,
    UseTree,
};

use crate::packages::Crate;

/// The types that make a function a *helper*: one that is followed from each of its calls.
const BUILDER_TYPES: [&str; 5] = ["Query", "Filter", "Order", "Property", "Gql"];

#[derive(Default)]
pub(crate) struct Program {
    pub(crate) scopes: Vec<Scope>,
    /// The root scope of each library, by the names that it goes by.
    pub(crate) libraries: HashMap<String, usize>,
    /// Each model, and the scope that has it.
    pub(crate) models: Vec<(Model, usize)>,
    pub(crate) bodies: Vec<Body>,
    pub(crate) files: Vec<Rc<Path>>,
    /// What could not be parsed. The compiler will have more to say about it.
    pub(crate) unreadable: Vec<String>,
    /// Each scope in which a macro says `mod`, and the folder of its modules.
    hidden_modules: Vec<(usize, PathBuf)>,
}

/// A module, or the inside of a function.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) path: String,
    pub(crate) file: Rc<Path>,
    pub(crate) is_test: bool,
    pub(crate) is_module: bool,
    pub(crate) parent: Option<usize>,
    /// Types, modules and imports. `#[cfg]` can give a name several meanings.
    pub(crate) names: HashMap<String, Vec<Meaning>>,
    pub(crate) globs: Vec<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Meaning {
    Module(usize),
    Model(usize),
    /// A type that is no model.
    Type,
    Body(usize),
    /// An import or a type alias.
    Alias(Vec<String>),
}

/// A function, a constant, or a macro's tokens.
pub(crate) struct Body {
    pub(crate) name: String,
    pub(crate) scope: usize,
    /// The type of its `impl`.
    pub(crate) owner: Option<Vec<String>>,
    /// A receiver is the pattern `self`.
    pub(crate) parameters: Vec<Pat>,
    pub(crate) is_method: bool,
    pub(crate) is_constant: bool,
    pub(crate) is_helper: bool,
    pub(crate) block: Block,
}

/// The `impl` or trait that items are in.
#[derive(Clone, Default)]
struct Owner {
    path: Option<Vec<String>>,
    is_test: bool,
}

impl Program {
    pub(crate) fn read(crates: &[Crate]) -> Self {
        let mut program = Self::default();
        for Crate { root, names, is_library, is_test } in crates {
            let scope = program.scopes.len();
            program.scopes.push(Scope {
                path: names[0].clone(),
                file: root.as_path().into(),
                is_test: *is_test,
                is_module: true,
                parent: None,
                names: HashMap::new(),
                globs: Vec::new(),
            });
            program
                .libraries
                .extend(names.iter().filter(|_| *is_library).map(|name| (name.clone(), scope)));
            program.add_file(scope, root.parent().unwrap_or(root));
        }
        while let Some((scope, folder)) = program.hidden_modules.pop() {
            program.add_unread_modules(scope, &folder);
        }
        program
    }

    /// Which modules a macro declares cannot be told, so every file that nothing else claims is one.
    fn add_unread_modules(&mut self, scope: usize, folder: &Path) {
        let mut paths: Vec<_> =
            folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect();
        paths.sort();
        for path in paths {
            let file = if path.is_dir() { path.join("mod.rs") } else { path.clone() };
            let is_source =
                file.is_file() && file.extension().is_some_and(|extension| extension == "rs");
            let declaration = format!("mod r#{};", path.file_stem().unwrap_or_default().display());
            if is_source
                && !self.files.iter().any(|read| **read == *file)
                && let Ok(module) = syn::parse_str(&declaration)
            {
                self.add_module(scope, folder, module);
            }
        }
    }

    /// Reads a scope's file. `folder` is where its modules' files are.
    fn add_file(&mut self, scope: usize, folder: &Path) {
        let file = self.scopes[scope].file.clone();
        let mut outer =
            std::iter::successors(self.scopes[scope].parent, |at| self.scopes[*at].parent);
        if outer.any(|at| self.scopes[at].file == file) {
            return self.unreadable.push(format!("{} includes itself", file.display()));
        }
        let text =
            std::fs::read_to_string(&file).map_err(|error| format!("{}: {error}", file.display()));
        let at_line = |error: syn::Error| {
            format!("{}:{}: {error}", file.display(), error.span().start().line)
        };
        match text.and_then(|text| syn::parse_file(&text).map_err(at_line)) {
            Ok(parsed) => {
                self.scopes[scope].is_test |= is_test(&parsed.attrs);
                parsed.items.into_iter().for_each(|item| self.add_item(scope, folder, item));
            }
            Err(problem) => self.unreadable.push(problem),
        }
        self.files.push(file);
    }

    fn add_item(&mut self, scope: usize, folder: &Path, item: Item) {
        let free = Owner::default();
        match item {
            Item::Use(import) => self.add_import(scope, Vec::new(), &import.tree),
            Item::Mod(module) => self.add_module(scope, folder, module),
            Item::Struct(item) if derives_model(&item.attrs) => {
                let name = item.ident.unraw().to_string();
                match Model::parse(&item.into()) {
                    Ok(model) => {
                        self.define(scope, name, Meaning::Model(self.models.len()));
                        self.models.push((model, scope));
                    }
                    Err(error) => self.unreadable.push(format!("the model `{name}`: {error}")),
                }
            }
            Item::Struct(syn::ItemStruct { ident, .. })
            | Item::Enum(syn::ItemEnum { ident, .. }) => {
                self.define(scope, ident.unraw().to_string(), Meaning::Type);
            }
            Item::Type(alias) => {
                let meaning = type_path(&alias.ty).map_or(Meaning::Type, Meaning::Alias);
                self.define(scope, alias.ident.unraw().to_string(), meaning);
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
                    if let TraitItem::Fn(syn::TraitItemFn {
                        attrs, sig, default: Some(body), ..
                    }) = item
                    {
                        self.add_function(scope, folder, &owner, &attrs, sig, body);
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

    fn define(&mut self, scope: usize, name: String, meaning: Meaning) {
        self.scopes[scope].names.entry(name).or_default().push(meaning);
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
            self.define(scope, name, Meaning::Alias(path));
        }
    }

    fn add_scope(&mut self, parent: usize, name: &str, is_module: bool, is_test: bool) -> usize {
        let outer = &self.scopes[parent];
        self.scopes.push(Scope {
            path: if name.is_empty() {
                outer.path.clone()
            } else {
                format!("{}::{name}", outer.path)
            },
            file: outer.file.clone(),
            is_test: outer.is_test || is_test,
            is_module,
            parent: Some(parent),
            names: HashMap::new(),
            globs: Vec::new(),
        });
        self.scopes.len() - 1
    }

    fn add_module(&mut self, parent: usize, folder: &Path, module: syn::ItemMod) {
        let name = module.ident.unraw().to_string();
        let scope = self.add_scope(parent, &name, true, is_test(&module.attrs));
        self.define(parent, name.clone(), Meaning::Module(scope));
        let chosen = module.attrs.iter().find_map(|attribute| match &attribute.meta {
            Meta::NameValue(pair) if pair.path.is_ident("path") => string(&pair.value),
            _ => None,
        });
        let inner = folder.join(chosen.as_ref().unwrap_or(&name));
        if let Some((_, items)) = module.content {
            return items.into_iter().for_each(|item| self.add_item(scope, &inner, item));
        }
        let beside = chosen.as_ref().map(|path| self.scopes[parent].file.with_file_name(path));
        let conventional = [folder.join(format!("{name}.rs")), inner.join("mod.rs"), inner.clone()];
        match beside.into_iter().chain(conventional).find(|file| file.is_file()) {
            Some(file) => {
                let inner: PathBuf =
                    if chosen.is_some() { file.parent().unwrap_or(folder).into() } else { inner };
                self.scopes[scope].file = file.into();
                self.add_file(scope, &inner);
            }
            // It may be for another platform, and so no fault.
            None if module
                .attrs
                .iter()
                .any(|it| it.path().is_ident("cfg") || it.path().is_ident("cfg_attr")) => {}
            None => self.unreadable.push(format!("the module `{name}` has no file")),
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
            FnArg::Receiver(_) => syn::parse_quote!(self),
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
            self.define(scope, format!("<{inner}>"), Meaning::Module(inner));
            self.scopes[scope].globs.push(vec!["self".to_owned(), format!("<{inner}>")]);
            return self.add_file(inner, folder);
        }
        // Macros such as `cfg_if!` and `proptest!` wrap ordinary items.
        if let Ok(file) = call.parse_body::<syn::File>() {
            return file.items.into_iter().for_each(|item| self.add_item(scope, folder, item));
        }
        if has_word(call.tokens.clone(), "mod") {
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
            self.define(body.scope, body.name.clone(), Meaning::Body(self.bodies.len()));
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

pub(crate) fn segments(path: &syn::Path) -> Vec<String> {
    path.segments.iter().map(|segment| segment.ident.unraw().to_string()).collect()
}

pub(crate) fn type_path(ty: &Type) -> Option<Vec<String>> {
    match ty {
        Type::Path(path) if path.qself.is_none() => Some(segments(&path.path)),
        _ => None,
    }
}

pub(crate) fn string(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}

fn has_word(tokens: TokenStream, word: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == word,
        TokenTree::Group(group) => has_word(group.stream(), word),
        _ => false,
    })
}

fn derives_model(attributes: &[Attribute]) -> bool {
    let derives = attributes
        .iter()
        .filter(|it| it.path().is_ident("derive") || it.path().is_ident("cfg_attr"));
    derives
        .map(|attribute| attribute.meta.to_token_stream())
        .any(|tokens| has_word(tokens, "Model"))
}

/// `#[test]`, `#[tokio::test]` and the like, or a `#[cfg]` that requires `test`.
fn is_test(attributes: &[Attribute]) -> bool {
    fn requires_test(condition: &Meta) -> bool {
        let parts = |list: &syn::MetaList| {
            list.parse_args_with(
                syn::punctuated::Punctuated::<Meta, syn::Token![,]>::parse_terminated,
            )
        };
        match condition {
            Meta::List(list) if list.path.is_ident("cfg") || list.path.is_ident("all") => {
                parts(list).is_ok_and(|parts| parts.iter().any(requires_test))
            }
            other => other.path().segments.last().is_some_and(|last| last.ident == "test"),
        }
    }
    attributes.iter().any(|attribute| requires_test(&attribute.meta))
}
