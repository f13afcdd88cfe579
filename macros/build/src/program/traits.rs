//! Which types have a trait's default methods.

use super::syntax::{name_of, type_path, without_references};
use super::{Definition, Program};

/// An `impl Trait for Type`.
pub(super) struct Implementation {
    scope: usize,
    trait_name: String,
    ty: Vec<String>,
    /// The functions that it defines, which replace the trait's defaults.
    functions: Vec<String>,
}

impl Program {
    pub(super) fn add_implementation(&mut self, scope: usize, block: &syn::ItemImpl) {
        let Some(last) = block.trait_.as_ref().and_then(|(path, _)| path.segments.last()) else {
            return;
        };
        let Some(ty) = type_path(without_references(&block.self_ty)) else { return };
        let mut functions = Vec::new();
        for item in &block.items {
            if let syn::ImplItem::Fn(function) = item {
                functions.push(name_of(&function.sig.ident));
            }
        }
        let trait_name = name_of(&last.ident);
        self.implementations.push(Implementation { scope, trait_name, ty, functions });
    }

    /// Whether a body is a trait's default that an `impl` for this type leaves in place.
    pub(crate) fn is_inherited(&self, body: usize, ty: &Definition) -> bool {
        let code = &self.bodies[body];
        let Some([trait_name]) = code.owner.implemented.as_deref() else { return false };
        code.has_generic("Self")
            && self.implementations.iter().any(|implementation| {
                implementation.trait_name == *trait_name
                    && !implementation.functions.contains(&code.name)
                    && self.resolve(implementation.scope, &implementation.ty) == *ty
            })
    }

    /// Whether a type implements `Deref`, and so also has the methods of another.
    pub(crate) fn dereferences(&self, ty: &Definition) -> bool {
        self.bodies_named("deref").iter().any(|body| self.bodies[*body].belongs_to(ty))
    }
}
