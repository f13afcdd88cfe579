//! Binds the names in a pattern to the parts of a value.

use proc_macro2::Span;
use syn::visit::{self, Visit};
use syn::{Expr, Pat, PatIdent};

use super::Scanner;
use super::memory::Step;
use super::reason::Cause;
use super::value::{Values, unknown};
use crate::program::{Definition, name_of};

impl Scanner<'_> {
    /// The value that patterns are matched against.
    pub(super) fn subject<'a>(
        &mut self,
        expression: &Expr,
        patterns: impl IntoIterator<Item = &'a Pat>,
    ) -> Values {
        let mut names = Names::default();
        for pattern in patterns {
            names.visit_pat(pattern);
        }
        // `ref mut` borrows from the subject, though nothing in the subject says so.
        match names.0.iter().find(|name| name.by_ref.is_some() && name.mutability.is_some()) {
            Some(name) => {
                let place = self.borrow(expression);
                self.escape(&place, &Cause::Pattern, name.ident.span());
                unknown()
            }
            None => self.evaluate(expression),
        }
    }

    pub(super) fn bind(&mut self, pattern: &Pat, values: Values, span: Span) {
        match pattern {
            Pat::Ident(name) if name.ident == "None" => {}
            Pat::Ident(name) => {
                if let Some((_, inner)) = &name.subpat {
                    self.bind(inner, values.clone(), span);
                }
                self.add_local(name.ident.to_string(), values, name.mutability.is_some());
            }
            Pat::Type(typed) => {
                let values = self.declared(values, &typed.ty, span);
                self.bind(&typed.pat, values, span);
            }
            Pat::Reference(reference) => self.bind(&reference.pat, self.read(values), span),
            Pat::Paren(inner) => self.bind(&inner.pat, values, span),
            Pat::Guard(guarded) => {
                self.bind(&guarded.pat, values, span);
                self.evaluate(&guarded.guard);
            }
            Pat::Tuple(tuple) if !has_rest(&tuple.elems) => {
                self.bind_positions(&tuple.elems, &values, span);
            }
            Pat::TupleStruct(wrapper) if !has_rest(&wrapper.elems) => {
                let name = wrapper.path.segments.last().map(|last| name_of(&last.ident));
                match (name.as_deref(), wrapper.elems.first()) {
                    (Some("Some" | "Ok"), Some(inner)) => {
                        let element = self.step(&values, &Step::Element, span);
                        self.bind(inner, element, span);
                    }
                    (Some("Err"), Some(inner)) => self.bind(inner, unknown(), span),
                    _ if self.is_struct(&wrapper.path) => {
                        self.bind_positions(&wrapper.elems, &values, span);
                    }
                    _ => self.bind_opaque(pattern, &values, span),
                }
            }
            Pat::Struct(record) if self.is_struct(&record.path) => {
                for field in &record.fields {
                    let part = self.step(&values, &Step::of(&field.member), span);
                    self.bind(&field.pat, part, span);
                }
            }
            _ => self.bind_opaque(pattern, &values, span),
        }
    }

    fn bind_positions<'a>(
        &mut self,
        patterns: impl IntoIterator<Item = &'a Pat>,
        values: &Values,
        span: Span,
    ) {
        for (position, pattern) in patterns.into_iter().enumerate() {
            let field = self.step(values, &Step::Field(position.to_string()), span);
            self.bind(pattern, field, span);
        }
    }

    /// Makes each name unknown. A pattern without names takes nothing from the value.
    fn bind_opaque(&mut self, pattern: &Pat, values: &Values, span: Span) {
        let mut names = Names::default();
        names.visit_pat(pattern);
        if !names.0.is_empty() || matches!(pattern, Pat::Macro(_)) {
            self.escape(values, &Cause::Pattern, span);
        }
        for name in names.0 {
            self.add_local(name.ident.to_string(), unknown(), name.mutability.is_some());
        }
    }

    fn is_struct(&self, path: &syn::Path) -> bool {
        let ty = self.type_at(&self.frame.context, path.segments.iter());
        matches!(ty.definition, Definition::Type(_))
    }
}

fn has_rest<'a>(patterns: impl IntoIterator<Item = &'a Pat>) -> bool {
    patterns.into_iter().any(|pattern| matches!(pattern, Pat::Rest(_)))
}

/// Collects the names that a pattern binds.
#[derive(Default)]
struct Names<'a>(Vec<&'a PatIdent>);

impl<'a> Visit<'a> for Names<'a> {
    fn visit_pat_ident(&mut self, name: &'a PatIdent) {
        if name.ident != "None" {
            self.0.push(name);
        }
        visit::visit_pat_ident(self, name);
    }

    fn visit_expr(&mut self, _guard: &'a Expr) {}

    fn visit_type(&mut self, _: &'a syn::Type) {}
}
