//! Locals, and the statements and expressions through which a query moves.

use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BinOp, Expr, Pat, Stmt};

use super::builder::cap_forms;
use super::value::{Value, Values, unknown};
use super::{Jump, Scanner};
use crate::program::string;

/// What each local may be, at one point of a body.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Locals {
    /// In the order of their declaration, so that a later one shadows an earlier.
    bound: Vec<Local>,
    /// Whether control has left by `return`, `break` or `continue`.
    is_unreachable: bool,
}

#[derive(Clone, PartialEq)]
struct Local {
    name: String,
    values: Values,
    is_mutable: bool,
}

impl Locals {
    pub(super) fn get(&self, name: &str) -> Option<&Values> {
        self.bound.iter().rev().find(|local| local.name == name).map(|local| &local.values)
    }

    fn get_mut(&mut self, name: &syn::Ident) -> Option<&mut Local> {
        let name = name.unraw();
        self.bound.iter_mut().rev().find(|local| name == local.name)
    }

    fn add(&mut self, pattern: &syn::PatIdent, values: Values) {
        let name = pattern.ident.unraw().to_string();
        let is_mutable = pattern.mutability.is_some();
        self.bound.push(Local { name, values, is_mutable });
    }

    /// Notes that a local may now hold anything, if it is mutable.
    pub(super) fn mark_changed(&mut self, name: &syn::Ident) {
        if let Some(local) = self.get_mut(name).filter(|local| local.is_mutable) {
            add_unknown(&mut local.values);
        }
    }

    /// Merges in the locals of another path that reaches this point.
    fn join(&mut self, mut other: Self) {
        other.bound.truncate(self.bound.len());
        if self.is_unreachable {
            *self = other;
        } else if !other.is_unreachable {
            for (local, theirs) in self.bound.iter_mut().zip(other.bound) {
                local.values.extend(theirs.values);
                local.values = cap_forms(std::mem::take(&mut local.values));
            }
        }
    }
}

/// Allows for a change that the scan cannot see. Known text is dropped, because it may be only the
/// start of a GQL statement, and invalid by itself.
fn add_unknown(values: &mut Values) {
    values.retain(|value| !matches!(value, Value::Text(_)));
    values.insert(Value::Unknown);
}

/// How many times a loop is run, at most, in search of a fixed point.
const MAX_ROUNDS: usize = 12;

impl Scanner<'_> {
    pub(super) fn block(&mut self, statements: &[Stmt]) -> Values {
        self.scoped(|scanner| {
            let mut result = unknown();
            for statement in statements {
                result = unknown();
                match statement {
                    Stmt::Local(local) => scanner.declare(local),
                    Stmt::Expr(expression, None) => result = scanner.evaluate(expression),
                    Stmt::Expr(expression, Some(_)) => {
                        scanner.evaluate(expression);
                    }
                    Stmt::Macro(call) => {
                        scanner.macro_call(&call.mac);
                    }
                    Stmt::Item(item) => scanner.item(item),
                }
            }
            if scanner.frame.locals.is_unreachable { Values::new() } else { result }
        })
    }

    fn declare(&mut self, local: &syn::Local) {
        let values = local.init.as_ref().map_or_else(Values::new, |init| self.evaluate(&init.expr));
        if let Some((_, otherwise)) = local.init.as_ref().and_then(|init| init.diverge.as_ref()) {
            let before = self.frame.locals.clone();
            self.evaluate(otherwise);
            self.frame.locals = before;
        }
        let earlier = self.frame.locals.bound.len();
        self.bind(&local.pat, values);
        // A local without an initial value is assigned later, as if it were mutable.
        if local.init.is_none() {
            for declared in self.frame.locals.bound.iter_mut().skip(earlier) {
                declared.is_mutable = true;
            }
        }
    }

    /// `Option`, `Result`, references and arrays are looked through: each stands for its contents.
    pub(super) fn evaluate(&mut self, expression: &Expr) -> Values {
        match expression {
            Expr::Path(path) => self.path(path),
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Macro(call) => self.macro_call(&call.mac),
            Expr::Lit(_) => string(expression).map_or(Value::Unknown, Value::Text).into_set(),
            Expr::Reference(syn::ExprReference { expr, mutability, .. }) => {
                let mut values = self.evaluate(expr);
                if mutability.is_some() {
                    self.mark_place_changed(expr);
                    add_unknown(&mut values);
                }
                values
            }
            Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Group(syn::ExprGroup { expr, .. })
            | Expr::Try(syn::ExprTry { expr, .. })
            | Expr::Await(syn::ExprAwait { base: expr, .. })
            | Expr::Unary(syn::ExprUnary { expr, .. }) => self.evaluate(expr),
            Expr::Array(array) => {
                cap_forms(array.elems.iter().flat_map(|element| self.evaluate(element)).collect())
            }
            Expr::Tuple(tuple) => {
                Value::Tuple(tuple.elems.iter().map(|element| self.evaluate(element)).collect())
                    .into_set()
            }
            Expr::Assign(assignment) => self.assign(assignment),
            Expr::Binary(sum) if matches!(sum.op, BinOp::AddAssign(_)) => {
                visit::visit_expr_binary(&mut Opaque(self), sum);
                self.mark_place_changed(&sum.left);
                unknown()
            }
            Expr::Let(binding) => {
                let values = self.evaluate(&binding.expr);
                self.bind(&binding.pat, values);
                unknown()
            }
            Expr::Block(labelled) if labelled.label.is_some() => {
                self.repeat(|scanner| scanner.block(&labelled.block.stmts))
            }
            Expr::Block(syn::ExprBlock { block, .. })
            | Expr::Unsafe(syn::ExprUnsafe { block, .. }) => self.block(&block.stmts),
            Expr::If(_) | Expr::Match(_) | Expr::ForLoop(_) | Expr::While(_) | Expr::Loop(_) => {
                self.branch(expression)
            }
            Expr::Async(block) => self.deferred(|scanner| scanner.block(&block.block.stmts)),
            Expr::Closure(closure) => self.closure(closure, unknown()),
            Expr::Return(exit) => self.leave_function(exit.expr.as_deref()),
            Expr::Break(exit) => self.jump(exit.expr.as_deref(), exit.label.is_some()),
            Expr::Continue(exit) => self.jump(None, exit.label.is_some()),
            _ => {
                visit::visit_expr(&mut Opaque(self), expression);
                unknown()
            }
        }
    }

    fn branch(&mut self, expression: &Expr) -> Values {
        match expression {
            Expr::If(branch) => self.join_branches([true, false], |scanner, holds| {
                if holds {
                    scanner.evaluate(&branch.cond);
                    return scanner.block(&branch.then_branch.stmts);
                }
                // The condition has its effects either way, but its bindings only if it holds.
                scanner.scoped(|scanner| scanner.evaluate(&branch.cond));
                branch
                    .else_branch
                    .as_ref()
                    .map_or_else(unknown, |(_, other)| scanner.evaluate(other))
            }),
            Expr::Match(choice) => {
                let subject = self.evaluate(&choice.expr);
                self.join_branches(&choice.arms, |scanner, arm| {
                    scanner.bind(&arm.pat, subject.clone());
                    scanner.evaluate(&arm.body)
                })
            }
            Expr::ForLoop(each) => {
                let items = self.evaluate(&each.expr);
                self.repeat(|scanner| {
                    scanner.bind(&each.pat, items.clone());
                    scanner.block(&each.body.stmts)
                })
            }
            Expr::While(each) => self.repeat(|scanner| {
                scanner.evaluate(&each.cond);
                scanner.block(&each.body.stmts)
            }),
            Expr::Loop(forever) => self.repeat(|scanner| scanner.block(&forever.body.stmts)),
            _ => unknown(),
        }
    }

    fn leave_function(&mut self, value: Option<&Expr>) -> Values {
        if let Some(value) = value {
            let values = self.evaluate(value);
            self.frame.returned.extend(values);
        }
        self.frame.locals.is_unreachable = true;
        Values::new()
    }

    /// A `break` or a `continue`.
    fn jump(&mut self, value: Option<&Expr>, has_label: bool) -> Values {
        if let Some(value) = value {
            let values = self.evaluate(value);
            self.escape(values, "`break` carries it out of a loop");
        }
        self.frame.jumps.push(Jump { locals: self.frame.locals.clone(), has_label });
        self.frame.locals.is_unreachable = true;
        Values::new()
    }

    fn assign(&mut self, assignment: &syn::ExprAssign) -> Values {
        let values = self.evaluate(&assignment.right);
        if let Expr::Path(path) = &*assignment.left
            && let Some(local) =
                path.path.get_ident().and_then(|name| self.frame.locals.get_mut(name))
        {
            local.values = values;
        } else {
            self.mark_place_changed(&assignment.left);
            self.escape(
                values,
                &format!("it is stored on line {}", assignment.eq_token.span.start().line),
            );
        }
        unknown()
    }

    /// Notes that the locals in a place expression, such as `a.b[0]`, may now hold anything.
    pub(super) fn mark_place_changed(&mut self, place: &Expr) {
        match place {
            Expr::Path(path) if let Some(name) = path.path.get_ident() => {
                self.frame.locals.mark_changed(name);
            }
            Expr::Field(syn::ExprField { base: expr, .. })
            | Expr::Index(syn::ExprIndex { expr, .. })
            | Expr::Unary(syn::ExprUnary { expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. }) => self.mark_place_changed(expr),
            Expr::Tuple(tuple) => {
                for part in &tuple.elems {
                    self.mark_place_changed(part);
                }
            }
            _ => {}
        }
    }

    pub(super) fn bind(&mut self, pattern: &Pat, values: Values) {
        match pattern {
            Pat::Ident(name) if name.subpat.is_none() => self.frame.locals.add(name, values),
            Pat::Type(syn::PatType { pat, .. })
            | Pat::Reference(syn::PatReference { pat, .. })
            | Pat::Paren(syn::PatParen { pat, .. }) => self.bind(pat, values),
            Pat::Guard(guarded) => {
                self.bind(&guarded.pat, values);
                self.evaluate(&guarded.guard);
            }
            Pat::TupleStruct(wrapper) if wrapper.elems.len() == 1 => {
                let is_success = wrapper.path.is_ident("Some") || wrapper.path.is_ident("Ok");
                self.bind(&wrapper.elems[0], if is_success { values } else { unknown() });
            }
            Pat::Tuple(tuple) if !tuple.elems.iter().any(|part| matches!(part, Pat::Rest(_))) => {
                for (position, part) in tuple.elems.iter().enumerate() {
                    let field = |value: &Value| match value {
                        Value::Tuple(fields) if fields.len() == tuple.elems.len() => {
                            fields[position].clone()
                        }
                        _ => unknown(),
                    };
                    self.bind(part, values.iter().flat_map(field).collect());
                }
            }
            Pat::Wild(_) | Pat::Path(_) | Pat::Lit(_) => {}
            _ => {
                self.escape(values, "it is taken apart by a pattern");
                Opaque(self).visit_pat(pattern);
            }
        }
    }

    /// Runs code, and then forgets the locals that it declared.
    fn scoped(&mut self, run: impl FnOnce(&mut Self) -> Values) -> Values {
        let outer = self.frame.locals.bound.len();
        let result = run(self);
        self.frame.locals.bound.truncate(outer);
        result
    }

    /// Runs each alternative from the same start, and joins their ends.
    pub(super) fn join_branches<T>(
        &mut self,
        paths: impl IntoIterator<Item = T>,
        mut run: impl FnMut(&mut Self, T) -> Values,
    ) -> Values {
        let start = self.frame.locals.clone();
        let mut end = Locals { is_unreachable: true, ..start.clone() };
        let mut result = Values::new();
        for path in paths {
            result.extend(self.scoped(|scanner| run(scanner, path)));
            let after_path = std::mem::replace(&mut self.frame.locals, start.clone());
            end.join(after_path);
        }
        self.frame.locals = end;
        cap_forms(result)
    }

    /// Runs a body any number of times, none included.
    fn repeat(&mut self, mut body: impl FnMut(&mut Self) -> Values) -> Values {
        let outer_jumps = self.frame.jumps.len();
        let mut result = unknown();
        for _ in 0..MAX_ROUNDS {
            let start = self.frame.locals.clone();
            result.extend(self.scoped(&mut body));
            let mut end = start.clone();
            end.join(std::mem::take(&mut self.frame.locals));
            for jump in self.frame.jumps.split_off(outer_jumps) {
                end.join(jump.locals.clone());
                // The label may be an outer loop's, so that loop has to see the jump too.
                if jump.has_label {
                    self.frame.jumps.push(jump);
                }
            }
            self.frame.locals = end;
            if self.frame.locals == start {
                break;
            }
        }
        result
    }

    /// Runs a closure whose first argument may be `first`.
    pub(super) fn closure(&mut self, closure: &syn::ExprClosure, first: Values) -> Values {
        self.deferred(|scanner| {
            for (position, input) in closure.inputs.iter().enumerate() {
                let argument = if position == 0 { first.clone() } else { unknown() };
                scanner.bind(input, argument);
            }
            scanner.evaluate(&closure.body)
        })
    }

    /// A closure or an `async` block, which stands for what it returns.
    fn deferred(&mut self, mut body: impl FnMut(&mut Self) -> Values) -> Values {
        let outer = std::mem::take(&mut self.frame.returned);
        let mut result = Values::new();
        self.repeat(|scanner| {
            result.extend(body(scanner));
            scanner.frame.locals.is_unreachable = false;
            Values::new()
        });
        result.extend(std::mem::replace(&mut self.frame.returned, outer));
        result
    }
}

/// Walks syntax that the scan does not interpret, and reports the queries in it as unfollowed.
struct Opaque<'s, 'p>(&'s mut Scanner<'p>);

impl Visit<'_> for Opaque<'_, '_> {
    fn visit_expr(&mut self, expression: &Expr) {
        let values = self.0.evaluate(expression);
        if values.iter().any(|value| matches!(value, Value::Query(_) | Value::Tuple(_))) {
            self.0.escape(
                values,
                &format!("it is stored on line {}", expression.span().start().line),
            );
        }
    }

    fn visit_block(&mut self, block: &syn::Block) {
        let values = self.0.block(&block.stmts);
        self.0.escape(values, "it is the value of a block");
    }

    fn visit_pat_ident(&mut self, name: &syn::PatIdent) {
        self.0.frame.locals.add(name, unknown());
        visit::visit_pat_ident(self, name);
    }
}
