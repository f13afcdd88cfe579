//! Which bodies are *helpers*: those that are followed from each of their uses.
//!
//! This goes by names, and so is a guess. A wrong guess loses no query: any other body is run with
//! unknown arguments, and a query that it returns is reported.

use std::collections::BTreeSet;

use syn::visit::Visit;
use syn::{Pat, Stmt, Type};

use super::syntax::{mentioned_in, name_of, string, type_path, without_references};
use super::{Body, Definition, Program};

/// The types of a query and of its parts.
pub(crate) const BUILDER_TYPES: [&str; 6] =
    ["Query", "Filter", "Order", "Property", "Variant", "Gql"];

impl Program {
    pub(super) fn find_helpers(&mut self) {
        self.find_carriers();
        for position in 0..self.bodies.len() {
            let body = &self.bodies[position];
            let is_helper = body.is_helper || self.handles_queries(body) || is_text(body);
            let owner_definition = self.owner_definition(body);
            self.bodies[position].is_helper = is_helper;
            self.bodies[position].owner_definition = owner_definition;
        }
        self.find_generic_helpers();
    }

    /// Whether a value of this type may hold a query or a part of one.
    pub(crate) fn is_carrier(&self, ty: &Type) -> bool {
        let mut search = CarrierSearch { program: self, found: false };
        search.visit_type(ty);
        search.found
    }

    /// Finds the aliases and structs that lead to a builder's type, through any number of others.
    fn find_carriers(&mut self) {
        loop {
            let mut found = Vec::new();
            for (new, old) in &self.renamed {
                if BUILDER_TYPES.contains(&old.as_str()) || self.carriers.contains(old) {
                    found.push(new.clone());
                }
            }
            for (name, ty) in &self.aliases {
                if self.is_carrier(ty) {
                    found.push(name.clone());
                }
            }
            for declared in &self.types {
                if declared.fields.iter().any(|(_, ty)| self.is_carrier(ty)) {
                    found.push(declared.name.clone());
                }
            }
            let count_before = self.carriers.len();
            self.carriers.extend(found);
            if self.carriers.len() == count_before {
                return;
            }
        }
    }

    fn handles_queries(&self, body: &Body) -> bool {
        // kinstore's `Query` cannot be destructured, so `Query(params): Query<Params>` is axum's.
        let parameters = body.parameters.iter().filter_map(|(pattern, ty)| match pattern {
            Pat::TupleStruct(wrapper) if wrapper.path.is_ident("Query") => None,
            _ => Some(ty),
        });
        parameters.chain(&body.output).chain(&body.owner.ty).any(|ty| self.is_carrier(ty))
    }

    fn owner_definition(&self, body: &Body) -> Option<Definition> {
        let path = type_path(without_references(body.owner.ty.as_ref()?));
        Some(match path {
            Some(path) if !body.has_generic(&path[0]) => self.resolve(body.scope, &path),
            _ => Definition::Generic,
        })
    }

    /// A generic body is a helper if it may start a query, by itself or through a generic helper or
    /// a macro. Other helpers do not depend on its types. Counting them would make a helper of all
    /// generic code that mentions a name such as `new`.
    fn find_generic_helpers(&mut self) {
        let mut leads_to_query = BTreeSet::from(["query".to_owned(), "KEY".to_owned()]);
        leads_to_query.extend(self.macros.iter().map(|definition| definition.name.clone()));
        let mut undecided = Vec::new();
        for (position, body) in self.bodies.iter().enumerate() {
            if !body.is_generic() {
                continue;
            }
            if body.is_helper {
                leads_to_query.insert(body.name.clone());
            } else {
                undecided.push((position, mentioned_in(|search| search.visit_block(&body.block))));
            }
        }
        loop {
            let count_before = undecided.len();
            undecided.retain(|(position, mentioned)| {
                let body = &mut self.bodies[*position];
                body.is_helper = !leads_to_query.is_disjoint(mentioned);
                if body.is_helper {
                    leads_to_query.insert(body.name.clone());
                }
                !body.is_helper
            });
            if undecided.len() == count_before {
                return;
            }
        }
    }
}

/// A constant string may be the text of a GQL query, or the name of a kind or a property.
fn is_text(body: &Body) -> bool {
    match body.block.stmts.as_slice() {
        [Stmt::Expr(value, None)] => body.is_constant && string(value).is_some(),
        _ => false,
    }
}

struct CarrierSearch<'p> {
    program: &'p Program,
    found: bool,
}

impl Visit<'_> for CarrierSearch<'_> {
    fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
        let name = name_of(&segment.ident);
        // kinstore's types have generic arguments, except `Gql`. That tells its `Order<M>` from a
        // model named `Order`.
        let may_be_ours = name == "Gql" || !segment.arguments.is_none();
        self.found |= may_be_ours && BUILDER_TYPES.contains(&name.as_str());
        self.found |= self.program.carriers.contains(&name);
        syn::visit::visit_path_segment(self, segment);
    }
}
