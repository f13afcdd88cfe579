//! Functions and constants, with what a call needs to know of each.

use std::path::Path;

use proc_macro2::Span;
use syn::visit::Visit;
use syn::{Block, Expr, FnArg, GenericParam, Ident, Item, ItemFn, Pat, Stmt, Type};

use super::syntax::{is_test, mentioned_in, name_of, type_path};
use super::{Definition, Program};

/// A function, a constant, or a macro's tokens.
pub(crate) struct Body {
    pub(crate) name: String,
    /// Where its name is.
    pub(crate) span: Span,
    pub(crate) scope: usize,
    pub(crate) owner: Owner,
    /// What the type of its `impl` is.
    pub(crate) owner_definition: Option<Definition>,
    /// Its own type and constant parameters.
    pub(crate) generics: Vec<String>,
    pub(crate) bounds: Vec<Bound>,
    pub(crate) receiver: Option<Receiver>,
    /// The parameters after the receiver.
    pub(crate) parameters: Vec<(Pat, Type)>,
    pub(crate) output: Option<Type>,
    pub(crate) returns_future: bool,
    pub(crate) is_constant: bool,
    /// Whether it is a function that other crates can call.
    pub(crate) is_public: bool,
    /// Whether its queries may depend on its caller, so that it is followed from each of its uses.
    pub(crate) is_helper: bool,
    pub(crate) block: Block,
}

/// How a method takes `self`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Receiver {
    /// `self` or `&self`
    Immutable,
    /// `mut self`
    MutableValue,
    /// `&mut self`
    MutableReference,
}

/// The `impl` or trait that items are in. A free item has the default.
#[derive(Clone, Default)]
pub(crate) struct Owner {
    pub(crate) ty: Option<Type>,
    /// The path of the trait that is implemented.
    pub(crate) implemented: Option<Vec<String>>,
    pub(crate) generics: Vec<String>,
    pub(crate) bounds: Vec<Bound>,
    pub(super) is_test: bool,
}

/// A trait that a type parameter must implement.
#[derive(Clone)]
pub(crate) struct Bound {
    pub(crate) parameter: String,
    pub(crate) name: String,
}

impl Body {
    fn new(name: &Ident, scope: usize, owner: &Owner, block: Block) -> Self {
        Self {
            name: name_of(name),
            span: name.span(),
            scope,
            owner: owner.clone(),
            owner_definition: None,
            generics: Vec::new(),
            bounds: Vec::new(),
            receiver: None,
            parameters: Vec::new(),
            output: None,
            returns_future: false,
            is_constant: false,
            is_public: false,
            is_helper: false,
            block,
        }
    }

    pub(super) fn of_expression(name: &Ident, scope: usize, owner: &Owner, value: Expr) -> Self {
        let block = Block { brace_token: Default::default(), stmts: vec![Stmt::Expr(value, None)] };
        Self::new(name, scope, owner, block)
    }

    /// Whether it is in an `impl` for this type.
    pub(crate) fn belongs_to(&self, ty: &Definition) -> bool {
        self.owner_definition.as_ref() == Some(ty)
    }

    /// Whether this is one of its type parameters, or of its `impl`'s.
    pub(crate) fn has_generic(&self, name: &str) -> bool {
        self.generics.iter().chain(&self.owner.generics).any(|generic| generic == name)
    }

    pub(crate) fn is_generic(&self) -> bool {
        !self.generics.is_empty()
            || !self.owner.generics.is_empty()
            || self.parameters.iter().any(|(_, ty)| matches!(ty, Type::ImplTrait(_)))
    }
}

impl Program {
    pub(super) fn add_function(
        &mut self,
        scope: usize,
        folder: &Path,
        owner: &Owner,
        function: ItemFn,
    ) {
        let signature = function.sig;
        let mut body = Body::new(&signature.ident, scope, owner, *function.block);
        body.owner.is_test |= is_test(&function.attrs);
        body.is_public = matches!(function.vis, syn::Visibility::Public(_));
        body.generics = generic_names(&signature.generics);
        body.bounds = bounds(&signature.generics);
        for input in signature.inputs {
            match input {
                FnArg::Receiver(receiver) => body.receiver = Some(receiver_of(&receiver)),
                FnArg::Typed(typed) => body.parameters.push((*typed.pat, *typed.ty)),
            }
        }
        body.returns_future = signature.asyncness.is_some();
        if let syn::ReturnType::Type(_, output) = signature.output {
            let names = mentioned_in(|search| search.visit_type(&output));
            body.returns_future |= names.iter().any(|name| name.ends_with("Future"));
            body.output = Some(*output);
        }
        self.add_named_body(folder, body);
    }

    pub(super) fn add_constant(
        &mut self,
        scope: usize,
        folder: &Path,
        owner: &Owner,
        ident: &Ident,
        ty: Type,
        value: Expr,
    ) {
        let mut body = Body::of_expression(ident, scope, owner, value);
        body.is_constant = true;
        body.output = Some(ty);
        self.add_named_body(folder, body);
    }

    fn add_named_body(&mut self, folder: &Path, body: Body) {
        if body.owner.ty.is_none() {
            self.define(body.scope, body.name.clone(), Definition::Body(self.bodies.len()));
        }
        self.named_bodies.entry(body.name.clone()).or_default().push(self.bodies.len());
        self.add_body(folder, body);
    }

    /// Gives the body a scope of its own, with the items that are declared anywhere inside it.
    pub(super) fn add_body(&mut self, folder: &Path, mut body: Body) {
        let owner_path = body.owner.ty.as_ref().and_then(type_path).unwrap_or_default();
        let name = match owner_path.last() {
            Some(type_name) if type_name != "Self" => format!("{type_name}::{}", body.name),
            _ => body.name.clone(),
        };
        body.scope = self.add_scope(body.scope, &name, false, body.owner.is_test);
        let scope = body.scope;
        let mut nested = NestedItems(Vec::new());
        for statement in &body.block.stmts {
            let earlier = nested.0.len();
            nested.visit_stmt(statement);
            if !matches!(statement, Stmt::Item(_)) {
                for item in &nested.0[earlier..] {
                    self.mark_optional(scope, item);
                }
            }
        }
        self.bodies.push(body);
        self.add_items(scope, folder, nested.0);
    }
}

/// The names of the type and constant parameters.
pub(super) fn generic_names(generics: &syn::Generics) -> Vec<String> {
    let names = generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(name_of(&parameter.ident)),
        GenericParam::Const(parameter) => Some(name_of(&parameter.ident)),
        GenericParam::Lifetime(_) => None,
    });
    names.collect()
}

/// The bounds that are written beside the parameters, and those in the `where` clause.
pub(super) fn bounds(generics: &syn::Generics) -> Vec<Bound> {
    let mut lists = Vec::new();
    for parameter in generics.type_params() {
        lists.push((name_of(&parameter.ident), &parameter.bounds));
    }
    for predicate in generics.where_clause.iter().flat_map(|clause| &clause.predicates) {
        if let syn::WherePredicate::Type(predicate) = predicate
            && let Some([parameter]) = type_path(&predicate.bounded_ty).as_deref()
        {
            lists.push((parameter.clone(), &predicate.bounds));
        }
    }
    let mut bounds = Vec::new();
    for (parameter, list) in lists {
        for bound in list {
            if let syn::TypeParamBound::Trait(bound) = bound
                && let Some(last) = bound.path.segments.last()
            {
                bounds.push(Bound { parameter: parameter.clone(), name: name_of(&last.ident) });
            }
        }
    }
    bounds
}

fn receiver_of(receiver: &syn::Receiver) -> Receiver {
    let is_mutable = match &receiver.kind {
        syn::ReceiverKind::Reference(_, _, mutability) => mutability.is_some(),
        syn::ReceiverKind::Typed(_, ty) => {
            matches!(&**ty, Type::Reference(reference) if reference.mutability.is_some())
        }
        _ => false,
    };
    match (is_mutable, receiver.mutability) {
        (true, _) => Receiver::MutableReference,
        (false, Some(_)) => Receiver::MutableValue,
        (false, None) => Receiver::Immutable,
    }
}

/// Collects the items that are declared inside a block.
struct NestedItems(Vec<Item>);

impl Visit<'_> for NestedItems {
    fn visit_item(&mut self, item: &Item) {
        self.0.push(item.clone());
    }
}
