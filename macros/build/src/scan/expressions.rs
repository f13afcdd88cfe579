//! The value of each kind of expression.

use std::collections::BTreeMap;

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BinOp, Expr, UnOp};

use super::Scanner;
use super::control::{Exit, attributes_of};
use super::memory::{Step, field_name, place_of_slot};
use super::reason::Cause;
use super::value::{List, Record, Value, Values, is_unknown, none, some, unknown};
use crate::program::{as_written, is_conditional, mentioned_in, segments, string};

impl Scanner<'_> {
    pub(super) fn evaluate(&mut self, expression: &Expr) -> Values {
        match expression {
            Expr::Path(path) => self.path(path),
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Macro(call) => self.macro_call(&call.mac),
            Expr::Closure(closure) => self.closure(closure).into_set(),
            Expr::Lit(_) => string(expression).map_or(Value::Unknown, Value::Text).into_set(),
            Expr::Array(array) => self.list(&array.elems, array.bracket_token.span.open()),
            Expr::Tuple(tuple) => {
                let fields = tuple.elems.iter().map(|field| self.evaluate(field)).collect();
                Record::of_positions(None, fields).into_value().into_set()
            }
            Expr::Struct(literal) => self.struct_literal(literal),
            Expr::Reference(reference) if reference.mutability.is_some() => {
                let place = self.borrow(&reference.expr);
                self.pinned(place)
            }
            Expr::Reference(syn::ExprReference { expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Group(syn::ExprGroup { expr, .. })
            | Expr::Cast(syn::ExprCast { expr, .. })
            | Expr::Await(syn::ExprAwait { base: expr, .. }) => self.evaluate(expr),
            Expr::Field(_)
            | Expr::Index(_)
            | Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), .. }) => {
                self.value_of_place(expression)
            }
            Expr::Try(attempt) => {
                let outcome = self.evaluate(&attempt.expr);
                self.may_jump(Exit::Return, None, none());
                self.step(&outcome, &Step::Element, attempt.question_token.span)
            }
            Expr::Assign(assignment) => {
                let values = self.evaluate(&assignment.right);
                self.assign(&assignment.left, values, assignment.eq_token.span);
                unknown()
            }
            Expr::Binary(operation) => self.operation(operation),
            Expr::Let(binding) => {
                let values = self.subject(&binding.expr, [&*binding.pat]);
                self.bind(&binding.pat, values, binding.let_token.span);
                unknown()
            }
            _ => self.evaluate_control(expression),
        }
    }

    fn evaluate_control(&mut self, expression: &Expr) -> Values {
        match expression {
            Expr::Block(labelled) if let Some(label) = &labelled.label => {
                self.catch(Exit::Break, Some(label), |scanner| scanner.block(&labelled.block.stmts))
            }
            Expr::Block(syn::ExprBlock { block, .. })
            | Expr::Const(syn::ExprConst { block, .. })
            | Expr::Unsafe(syn::ExprUnsafe { block, .. }) => self.block(&block.stmts),
            // A future stands for its output. It may never be awaited, or change only its own
            // copies.
            Expr::Async(future) => {
                let before = self.memory.clone();
                let output = self.catch(Exit::Return, None, |it| it.block(&future.block.stmts));
                self.memory.join(&before);
                output
            }
            Expr::If(branch) => self.conditional(branch),
            Expr::Match(choice) => self.choice(choice),
            Expr::ForLoop(each) => self.for_loop(each),
            Expr::While(each) => self.open_loop(each.label.as_ref(), Some(&each.cond), &each.body),
            Expr::Loop(forever) => self.open_loop(forever.label.as_ref(), None, &forever.body),
            Expr::Return(exit) => self.jump(Exit::Return, None, exit.expr.as_deref()),
            Expr::Break(exit) => self.jump(Exit::Break, exit.label.as_ref(), exit.expr.as_deref()),
            Expr::Continue(exit) => self.jump(Exit::Continue, exit.label.as_ref(), None),
            _ => {
                visit::visit_expr(&mut Opaque(self), expression);
                unknown()
            }
        }
    }

    fn value_of_place(&mut self, expression: &Expr) -> Values {
        // `list[1..]` is some of the list, and not one element.
        if let Expr::Index(index) = expression
            && let Expr::Range(_) = &*index.index
        {
            let lists = self.evaluate(&index.expr);
            self.evaluate(&index.index);
            return self.loosened(&lists, index.bracket_token.span.open());
        }
        // The fields of a temporary are values already, even those that are references.
        if let Expr::Field(field) = expression
            && matches!(*field.base, Expr::Call(_) | Expr::MethodCall(_))
        {
            let base = self.evaluate(&field.base);
            let base = self.read(base);
            return self.step(&base, &Step::of(&field.member), field.dot_token.span);
        }
        let place = self.locate(expression).unwrap_or_else(unknown);
        self.contents(place)
    }

    /// An array or a `vec!`.
    pub(super) fn list<'a>(
        &mut self,
        elements: impl IntoIterator<Item = &'a Expr>,
        span: Span,
    ) -> Values {
        let mut lists = Value::List(List::default()).into_set();
        let mut certain = List::default();
        for element in elements {
            let values = self.evaluate(element);
            if is_conditional(attributes_of(element)) {
                let earlier = std::mem::take(&mut certain).into_value().into_set();
                lists = self.concatenated(&lists, &earlier, span);
                lists = self.concatenated(&lists, &(&some(values) | &none()), span);
            } else {
                certain.first.push(values);
            }
        }
        self.concatenated(&lists, &certain.into_value().into_set(), span)
    }

    fn struct_literal(&mut self, literal: &syn::ExprStruct) -> Values {
        let span = literal.brace_token.span.open();
        let mut fields = BTreeMap::<String, Values>::new();
        for field in &literal.fields {
            let values = self.evaluate(&field.expr);
            fields.entry(field_name(&field.member)).or_default().extend(values);
        }
        let ty = self.type_at(&self.frame.context, literal.path.segments.iter());
        let base = match &literal.rest {
            Some(rest) if is_default_call(rest) && self.derives_default(&ty) => {
                self.default_struct(&ty, span).into_set()
            }
            Some(rest) => self.evaluate(rest),
            None => unknown(),
        };
        let mut result = Values::new();
        for value in base {
            let mut record = Record { ty: Some(ty.clone()), fields: BTreeMap::new() };
            match value {
                Value::Record(base) => record.fields = base.fields,
                other => self.escape_one(&other, &Cause::Stored, span),
            }
            record.fields.extend(fields.clone());
            result.insert(self.new_struct(record, span));
        }
        result
    }

    fn operation(&mut self, operation: &syn::ExprBinary) -> Values {
        if let BinOp::And(_) | BinOp::Or(_) = operation.op {
            self.evaluate(&operation.left);
            let without_right = self.memory.clone();
            self.evaluate(&operation.right);
            self.memory.join(&without_right);
            return unknown();
        }
        let left = match is_assignment(operation.op) {
            true => self.borrow(&operation.left),
            false => self.evaluate(&operation.left),
        };
        let right = self.evaluate(&operation.right);
        if !is_unknown(&left) || !is_unknown(&right) {
            let operator = quote::ToTokens::to_token_stream(&operation.op);
            self.call_unknown(&operator.to_string(), &[left, right], operator.span());
        }
        unknown()
    }

    /// Lets every local that an expression mentions escape.
    pub(super) fn escape_mentioned(&mut self, expression: &Expr, span: Span) {
        let mentioned = mentioned_in(|search| search.visit_expr(expression));
        for (name, slot) in self.frame.locals.clone() {
            if mentioned.contains(as_written(&name)) {
                self.escape(&place_of_slot(slot), &Cause::Stored, span);
            }
        }
    }
}

/// Whether it is `Default::default()`.
fn is_default_call(expression: &Expr) -> bool {
    let Expr::Call(call) = expression else { return false };
    matches!(&*call.func, Expr::Path(function) if segments(&function.path) == ["Default", "default"])
}

/// Whether it is `+=` or another that changes its left side.
fn is_assignment(operator: BinOp) -> bool {
    use BinOp::*;
    matches!(
        operator,
        AddAssign(_)
            | SubAssign(_)
            | MulAssign(_)
            | DivAssign(_)
            | RemAssign(_)
            | BitXorAssign(_)
            | BitAndAssign(_)
            | BitOrAssign(_)
            | ShlAssign(_)
            | ShrAssign(_)
    )
}

/// Walks syntax that the scan does not interpret, and lets the values in it escape.
struct Opaque<'s, 'p>(&'s mut Scanner<'p>);

impl Visit<'_> for Opaque<'_, '_> {
    fn visit_expr(&mut self, expression: &Expr) {
        let values = self.0.evaluate(expression);
        if !is_unknown(&values) {
            self.0.escape(&values, &Cause::Stored, expression.span());
        }
    }

    fn visit_block(&mut self, block: &syn::Block) {
        let values = self.0.block(&block.stmts);
        self.0.escape(&values, &Cause::Stored, block.brace_token.span.open());
    }
}
