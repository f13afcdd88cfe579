//! What a path stands for: a local, a constant, a model's property, or a function.

use std::rc::Rc;

use syn::{ExprPath, PathArguments};

use super::Scanner;
use super::calls::{Callee, Function};
use super::types::is_builder_type;
use super::value::{KnownType, Model, Value, Values, none, unknown};
use super::vocabulary::{Constructor, constructor_named, method_named};
use crate::program::{Definition, name_of, segments, type_arguments};

impl Scanner<'_> {
    pub(super) fn path(&mut self, path: &ExprPath) -> Values {
        if let Some(slot) = self.local_at(path) {
            return self.values_in(slot);
        }
        let Some(last) = path.path.segments.last() else { return unknown() };
        let name = name_of(&last.ident);
        if name == "None" {
            return none();
        }
        let mut callee = Callee::default();
        if let PathArguments::AngleBracketed(list) = &last.arguments {
            callee.type_arguments = self.models_among(list);
        }
        let mut values = Values::new();
        let mut functions = Vec::new();
        let owners = self.owners_of(path);
        if owners.is_empty() {
            functions = self.free(path, &callee);
        }
        for owner in owners {
            let constant = self.model_constant(&owner, &name);
            if constant.is_empty() {
                let callee = Callee { owner: Some(owner.clone()), ..callee.clone() };
                functions.extend(self.associated(&owner, &name, callee, path));
            }
            values.extend(constant);
        }
        if values.is_empty() && functions.is_empty() {
            return unknown();
        }
        for function in functions {
            match function {
                Function::Body(body, callee) if self.program.bodies[body].is_constant => {
                    values.extend(self.call_body(body, &callee, Vec::new(), last.ident.span()));
                }
                Function::Struct(ty) if !self.has_fields(&ty) => {
                    values.insert(ty.instance());
                }
                function => {
                    values.insert(Value::Function(Rc::new(function)));
                }
            }
        }
        values
    }

    fn has_fields(&self, ty: &KnownType) -> bool {
        matches!(ty.definition, Definition::Type(id) if !self.program.types[id].fields.is_empty())
    }

    /// The models in a turbofish, by position.
    pub(super) fn models_among(&self, list: &syn::AngleBracketedGenericArguments) -> Vec<Model> {
        let types = type_arguments(&list.args).into_iter();
        types.map(|ty| self.type_of(&self.frame.context, ty?).model()).collect()
    }

    /// The types that `a::B::c` or `<B as Trait>::c` may belong to. A module's items have none.
    pub(super) fn owners_of(&self, path: &ExprPath) -> Vec<KnownType> {
        if let Some(qself) = &path.qself {
            return vec![self.type_of(&self.frame.context, &qself.ty)];
        }
        let length = path.path.segments.len().saturating_sub(1);
        if length == 0 {
            return Vec::new();
        }
        let mut owners = self.alternatives_at(path.path.segments.iter().take(length));
        owners.retain(|owner| match &owner.definition {
            Definition::Module(_) | Definition::Body(_) => false,
            Definition::Foreign(name) => !name.starts_with(char::is_lowercase),
            _ => true,
        });
        owners
    }

    /// What a path to a module's item may stand for.
    fn free(&self, path: &ExprPath, callee: &Callee) -> Vec<Function> {
        let mut functions = Vec::new();
        let mut is_module = false;
        for ty in self.alternatives_at(path.path.segments.iter()) {
            match &ty.definition {
                Definition::Body(body) => functions.push(Function::Body(*body, callee.clone())),
                Definition::Type(_) | Definition::Model(_) => functions.push(Function::Struct(ty)),
                Definition::Foreign(name) => functions.extend(standard_function("", name)),
                Definition::Module(_) => is_module = true,
                _ => {}
            }
        }
        // A module hides a function of the same name that a glob imports.
        if is_module && functions.is_empty() {
            let name = segments(&path.path).pop().unwrap_or_default();
            return self.bodies_where(&name, callee, |owner| owner.is_none());
        }
        functions
    }

    /// What an item of a type or a trait may stand for.
    fn associated(
        &self,
        owner: &KnownType,
        name: &str,
        callee: Callee,
        path: &ExprPath,
    ) -> Vec<Function> {
        let definition = &owner.definition;
        let is_open = matches!(definition, Definition::Generic | Definition::Trait);
        if let Definition::Foreign(ty) = definition {
            if let Some(constructor) = constructor_named(ty, name) {
                return vec![Function::Constructor(constructor)];
            }
            if is_builder_type(definition) && matches!(name, "from" | "try_from") {
                return vec![Function::Conversion(owner.clone(), name == "try_from")];
            }
            if method_named(&[ty], name).is_some() {
                return vec![Function::Method(name.to_owned())];
            }
            if let Some(known) = standard_function(ty, name) {
                return vec![known];
            }
        }
        if name == "default" && self.derives_default(owner) {
            return vec![Function::Default(owner.clone())];
        }
        // A type's own item hides a trait's default, unless the type has both.
        let mut functions = match is_open {
            true => self.bodies_where(name, &callee, |owner| owner.is_some()),
            false => self.bodies_where(name, &callee, |owner| owner == Some(definition)),
        };
        for body in self.program.bodies_named(name) {
            if !is_open && self.program.is_inherited(*body, definition) {
                functions.push(Function::Body(*body, callee.clone()));
            }
        }
        functions.retain(|function| {
            matches!(function, Function::Body(body, _) if self.is_reached_by(*body, path, is_open))
        });
        let may_be_model = !matches!(definition, Definition::Type(_));
        if name == "query"
            && may_be_model
            && (is_open || functions.is_empty())
            && !self.has_own_query(path)
        {
            functions.push(Function::Constructor(Constructor::Model(owner.model())));
        }
        if functions.is_empty() {
            functions =
                self.bodies_where(name, &callee, |owner| owner == Some(&Definition::Generic));
        }
        functions
    }

    /// Whether a path may mean this item of its type. One that names a trait or starts with a type
    /// parameter passes over the type's inherent items.
    fn is_reached_by(&self, body: usize, path: &ExprPath, is_open: bool) -> bool {
        let code = &self.program.bodies[body];
        let names = segments(&path.path);
        let trait_length = path.qself.as_ref().map_or(0, |qself| qself.position);
        match &code.owner.implemented {
            Some(implemented) if trait_length > 0 => {
                self.program.resolve(code.scope, implemented)
                    == self.program.resolve(self.scope(), &names[..trait_length])
            }
            Some(_) => true,
            None => !is_open && trait_length == 0 && !self.is_type_parameter(&names[0]),
        }
    }

    /// Whether a path starts with a type parameter that has a `query` from one of the program's
    /// traits. It cannot then mean `Model::query`, since the compiler would find it ambiguous.
    fn has_own_query(&self, path: &ExprPath) -> bool {
        let code = &self.program.bodies[self.frame.context.body];
        let Some(first) = path.path.segments.first() else { return false };
        let mut bounds = code.bounds.iter().chain(&code.owner.bounds);
        bounds.any(|bound| {
            first.ident == bound.parameter && self.program.traits_with_query.contains(&bound.name)
        })
    }

    /// The bodies of a name whose `impl` is for a suitable type.
    fn bodies_where(
        &self,
        name: &str,
        callee: &Callee,
        is_owner: impl Fn(Option<&Definition>) -> bool,
    ) -> Vec<Function> {
        let named = self.program.bodies_named(name).iter();
        let owned =
            named.filter(|body| is_owner(self.program.bodies[**body].owner_definition.as_ref()));
        owned.map(|body| Function::Body(*body, callee.clone())).collect()
    }
}

/// The functions of the standard library through which a query is followed.
fn standard_function(ty: &str, name: &str) -> Option<Function> {
    Some(match (ty, name) {
        ("" | "Option" | "Result", "Some" | "Ok") | ("", "once") => Function::Some,
        ("" | "Result", "Err") | ("Vec", "new" | "default" | "with_capacity") => Function::Empty,
        ("Box" | "Rc" | "Arc", "new") | ("Box", "pin") | ("String" | "Vec", "from") => {
            Function::Identity
        }
        ("LazyLock" | "Lazy", "new") => Function::Lazy,
        ("", "drop") => Function::Drop,
        ("", "replace") => Function::Replace,
        ("", "take") => Function::Take,
        ("From", "from") | ("Into", "into") => Function::Method("into".to_owned()),
        ("Clone" | "Rc" | "Arc", "clone") => Function::Method("clone".to_owned()),
        _ => return None,
    })
}
