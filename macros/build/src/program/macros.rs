//! The program's own `macro_rules!`, and the macro calls among its items.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use proc_macro2::TokenStream;
use syn::parse::{ParseStream, Parser};
use syn::{Expr, Ident, ImplItem};

use super::bodies::{Body, Owner};
use super::rules::{Expansion, Rules};
use super::syntax::{name_of, segments, words};
use super::{Definition, Program};

/// How many times the macros among items may expand to further macros.
const MAX_NESTING: usize = 128;
/// How many calls one round of expansion may have. A macro that recurs without end soon exceeds
/// this.
const MAX_CALLS: usize = 10_000;

/// A `macro_rules!`.
pub(crate) struct Macro {
    pub(crate) name: String,
    scope: usize,
    rules: Rules,
    /// The body that holds its tokens. It is run as it stands unless every call is expanded.
    pub(crate) body: usize,
    is_called: Cell<bool>,
    has_unexpanded_call: Cell<bool>,
}

impl Macro {
    /// Whether the expansions of its calls stand for all that it does.
    pub(crate) fn is_fully_expanded(&self) -> bool {
        self.is_called.get() && !self.has_unexpanded_call.get()
    }
}

/// A macro call where an item could be.
pub(super) struct ItemCall {
    scope: usize,
    folder: PathBuf,
    owner: Owner,
    call: syn::Macro,
}

impl Program {
    pub(super) fn define_macro(
        &mut self,
        scope: usize,
        folder: &Path,
        owner: &Owner,
        name: &Ident,
        definition: syn::Macro,
    ) {
        let body = self.bodies.len();
        self.macros.push(Macro {
            name: name_of(name),
            scope,
            rules: Rules::parse(definition.tokens.clone()),
            body,
            is_called: Cell::new(false),
            has_unexpanded_call: Cell::new(false),
        });
        self.add_tokens(scope, folder, owner, name, definition);
        self.bodies[body].is_helper = true;
    }

    pub(super) fn add_macro_call(
        &mut self,
        scope: usize,
        folder: &Path,
        owner: &Owner,
        call: syn::Macro,
    ) {
        if macro_name(&call) == "include"
            && let Ok(included) = call.parse_body::<syn::LitStr>()
        {
            self.add_included_file(scope, folder, owner, &included.value());
            return;
        }
        let folder = folder.to_owned();
        self.item_calls.push(ItemCall { scope, folder, owner: owner.clone(), call });
    }

    /// The macros that a call may mean: those of the nearest scope that has any, or else all of its
    /// name.
    pub(crate) fn macros_called(&self, scope: usize, call: &syn::Macro) -> Vec<usize> {
        let name = macro_name(call);
        if let [first, _, ..] = segments(&call.path).as_slice()
            && let Definition::Foreign(_) = self.resolve(scope, std::slice::from_ref(first))
        {
            return Vec::new();
        }
        let mut named: Vec<_> = (0..self.macros.len()).collect();
        named.retain(|id| self.macros[*id].name == name);
        let has_one = |outer: &usize| named.iter().any(|id| self.macros[*id].scope == *outer);
        if call.path.segments.len() == 1
            && let Some(nearest) = self.outward_from(scope).find(has_one)
        {
            named.retain(|id| self.macros[*id].scope == nearest);
        }
        named
    }

    /// What a call expands to, by each macro that it may mean. `None` if it means none of the
    /// program's, or if one of them cannot be expanded.
    pub(crate) fn expand<T>(
        &self,
        scope: usize,
        call: &syn::Macro,
        parse: impl Fn(TokenStream) -> syn::Result<T>,
    ) -> Option<Vec<T>> {
        let mut expansions = Vec::new();
        for id in self.macros_called(scope, call) {
            let definition = &self.macros[id];
            let expansion = Expansion {
                definition: id,
                crate_name: self.crate_name(definition.scope, scope),
                span: call.bang_token.span,
            };
            let tokens = definition.rules.expand(call.tokens.clone(), &expansion);
            let Some(parsed) = tokens.and_then(|tokens| parse(tokens).ok()) else {
                self.leave_unexpanded(scope, call);
                return None;
            };
            definition.is_called.set(true);
            expansions.push(parsed);
        }
        if expansions.is_empty() { None } else { Some(expansions) }
    }

    /// Notes that a call is not followed into its macro.
    pub(crate) fn leave_unexpanded(&self, scope: usize, call: &syn::Macro) {
        for id in self.macros_called(scope, call) {
            self.macros[id].has_unexpanded_call.set(true);
        }
    }

    /// What the code in one scope calls the crate of another.
    fn crate_name(&self, scope: usize, seen_from: usize) -> &str {
        let root = self.outward_from(scope).last().unwrap_or(scope);
        let is_own = self.outward_from(seen_from).last() == Some(root);
        if is_own { "crate" } else { &self.scopes[root].path }
    }

    pub(super) fn expand_item_calls(&mut self) {
        let mut nesting = 0;
        while !self.item_calls.is_empty() {
            let calls = std::mem::take(&mut self.item_calls);
            let may_expand = nesting < MAX_NESTING && calls.len() < MAX_CALLS;
            for call in calls {
                if !may_expand || self.add_expansion(&call).is_none() {
                    self.add_unexpanded(call);
                }
            }
            nesting += 1;
        }
    }

    fn add_expansion(&mut self, item: &ItemCall) -> Option<()> {
        let ItemCall { scope, folder, owner, call } = item;
        if owner.ty.is_some() {
            for items in self.expand(*scope, call, |tokens| impl_items.parse2(tokens))? {
                self.add_impl_items(*scope, folder, owner, items);
            }
            return Some(());
        }
        let files = self.expand(*scope, call, syn::parse2::<syn::File>)?;
        let scope = if owner.is_test { self.add_open_scope(*scope, true) } else { *scope };
        for file in files {
            self.add_items(scope, folder, file.items);
        }
        Some(())
    }

    fn add_unexpanded(&mut self, item: ItemCall) {
        let ItemCall { scope, folder, owner, call } = item;
        self.leave_unexpanded(scope, &call);
        // Macros such as `cfg_if!` and `proptest!` wrap ordinary items.
        match call.parse_body::<syn::File>() {
            Ok(file) if owner.ty.is_none() => self.add_items(scope, &folder, file.items),
            _ => {
                let Some(name) = call.path.segments.last().map(|last| last.ident.clone()) else {
                    return;
                };
                self.add_tokens(scope, &folder, &owner, &name, call);
            }
        }
    }

    /// Adds a body that runs whatever parses as code among a macro's tokens.
    fn add_tokens(
        &mut self,
        scope: usize,
        folder: &Path,
        owner: &Owner,
        name: &Ident,
        call: syn::Macro,
    ) {
        if words(call.tokens.clone()).iter().any(|word| word == "mod") {
            self.hidden_modules.push((scope, folder.to_owned()));
        }
        let call = Expr::Macro(syn::ExprMacro { attrs: Vec::new(), mac: call });
        self.add_body(folder, Body::of_expression(name, scope, owner, call));
    }

    /// A scope has one file, so an included file gets a scope of its own.
    fn add_included_file(&mut self, scope: usize, folder: &Path, owner: &Owner, path: &str) {
        let inner = self.add_open_scope(scope, owner.is_test);
        self.scopes[inner].file = self.scopes[scope].file.with_file_name(path).into();
        self.add_file(inner, folder);
    }

    /// Adds a scope under a name that no source can spell. The outer scope imports everything from
    /// it.
    fn add_open_scope(&mut self, outer: usize, is_test: bool) -> usize {
        let inner = self.add_scope(outer, "", false, is_test);
        let hidden_name = format!("<{inner}>");
        self.define(outer, hidden_name.clone(), Definition::Module(inner));
        self.scopes[outer].globs.push(vec!["self".to_owned(), hidden_name]);
        inner
    }
}

pub(crate) fn macro_name(call: &syn::Macro) -> String {
    call.path.segments.last().map(|last| name_of(&last.ident)).unwrap_or_default()
}

fn impl_items(input: ParseStream<'_>) -> syn::Result<Vec<ImplItem>> {
    let mut items = Vec::new();
    while !input.is_empty() {
        items.push(input.parse()?);
    }
    Ok(items)
}
