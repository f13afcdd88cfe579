//! Statements, branches, loops and jumps.

use std::rc::Rc;

use proc_macro2::Span;
use syn::{Attribute, Expr, Label, Lifetime, Stmt};

use super::Scanner;
use super::memory::Memory;
use super::reason::Cause;
use super::value::{Value, Values, unknown, widened};
use crate::program::is_conditional;

/// How many times a loop is run before the scan gives up on the locals that are still changing.
const MAX_ROUNDS: usize = 16;

/// A `return`, a `break` or a `continue`.
pub(super) struct Jump {
    exit: Exit,
    label: Option<String>,
    memory: Memory,
    values: Values,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Return,
    Break,
    Continue,
}

impl Scanner<'_> {
    pub(super) fn block(&mut self, statements: &[Stmt]) -> Values {
        self.scoped(|scanner| scanner.statements(statements))
    }

    /// Runs statements in the current scope, and returns the value of the last.
    pub(super) fn statements(&mut self, statements: &[Stmt]) -> Values {
        let mut result = Values::new();
        let mut has_value = false;
        for statement in statements {
            let may_be_absent = is_conditional(attributes_of_statement(statement));
            let before = may_be_absent.then(|| self.memory.clone());
            let value = self.statement(statement, may_be_absent);
            match before {
                Some(before) => self.memory.join(&before),
                None => {
                    result.clear();
                    has_value = false;
                }
            }
            if let Some(mut value) = value {
                result.append(&mut value);
                has_value = true;
            }
        }
        if self.memory.is_unreachable {
            return Values::new();
        }
        if has_value { result } else { unknown() }
    }

    /// Returns its value, if it has no semicolon.
    fn statement(&mut self, statement: &Stmt, may_be_absent: bool) -> Option<Values> {
        match statement {
            Stmt::Local(local) => self.declare(local, may_be_absent),
            Stmt::Item(item) => self.item(item),
            Stmt::Expr(expression, semicolon) => {
                let values = self.evaluate(expression);
                return semicolon.is_none().then_some(values);
            }
            Stmt::Macro(call) => {
                let values = self.macro_call(&call.mac);
                return call.semi_token.is_none().then_some(values);
            }
        }
        None
    }

    fn declare(&mut self, local: &syn::Local, may_be_absent: bool) {
        let mut values = Values::new();
        if let Some(init) = &local.init {
            values = self.subject(&init.expr, [&local.pat]);
            if let Some((_, otherwise)) = &init.diverge {
                let before = self.memory.clone();
                self.evaluate(otherwise);
                self.memory = before;
            }
        }
        let earlier = self.frame.locals.len();
        self.bind(&local.pat, values, local.let_token.span);
        if local.init.is_some() && !may_be_absent {
            return;
        }
        for (name, slot) in self.frame.locals.split_off(earlier) {
            let mut values = self.values_in(slot);
            if may_be_absent && let Some(shadowed) = self.local(&name) {
                values.append(&mut self.values_in(shadowed));
            }
            // A local without an initial value is assigned later, as if it were mutable.
            self.add_local(name, values, true);
        }
    }

    pub(super) fn values_in(&self, slot: usize) -> Values {
        self.memory.slot(slot).map_or_else(unknown, |slot| Values::clone(&slot.values))
    }

    pub(super) fn conditional(&mut self, branch: &syn::ExprIf) -> Values {
        let outer_locals = self.frame.locals.len();
        self.scoped(|scanner| {
            // The condition has its effects either way, but its bindings only if it holds.
            scanner.evaluate(&branch.cond);
            scanner.join_branches([true, false], branch.if_token.span, |scanner, holds| {
                if holds {
                    return scanner.block(&branch.then_branch.stmts);
                }
                scanner.frame.locals.truncate(outer_locals);
                match &branch.else_branch {
                    Some((_, other)) => scanner.evaluate(other),
                    None => unknown(),
                }
            })
        })
    }

    pub(super) fn choice(&mut self, choice: &syn::ExprMatch) -> Values {
        let span = choice.match_token.span;
        let subject = self.subject(&choice.expr, choice.arms.iter().map(|arm| &arm.pat));
        // A guard that fails has had its effects when the next arm is tried.
        let mut after_guards = self.memory.clone();
        self.join_branches(&choice.arms, span, |scanner, arm| {
            scanner.memory.join(&after_guards);
            scanner.bind(&arm.pat, subject.clone(), span);
            after_guards.join(&scanner.memory);
            scanner.evaluate(&arm.body)
        })
    }

    pub(super) fn for_loop(&mut self, each: &syn::ExprForLoop) -> Values {
        let span = each.for_token.span;
        let label = each.label.as_ref();
        let items = self.evaluate(&each.expr);
        self.catch(Exit::Break, label, |scanner| {
            scanner.for_each(&items, span, |scanner, item| {
                scanner.bind(&each.pat, item, span);
                scanner.catch(Exit::Continue, label, |scanner| scanner.block(&each.body.stmts));
            });
            unknown()
        })
    }

    /// A `while`, or a `loop` if there is no condition.
    pub(super) fn open_loop(
        &mut self,
        label: Option<&Label>,
        condition: Option<&Expr>,
        body: &syn::Block,
    ) -> Values {
        self.catch(Exit::Break, label, |scanner| {
            scanner.repeat(body.brace_token.span.open(), |scanner| {
                if let Some(condition) = condition {
                    scanner.evaluate(condition);
                    scanner.may_jump(Exit::Break, None, unknown());
                }
                scanner.catch(Exit::Continue, label, |scanner| scanner.block(&body.stmts));
            });
            scanner.memory.is_unreachable = true;
            Values::new()
        })
    }

    pub(super) fn jump(
        &mut self,
        exit: Exit,
        label: Option<&Lifetime>,
        value: Option<&Expr>,
    ) -> Values {
        let values = value.map_or_else(unknown, |value| self.evaluate(value));
        self.may_jump(exit, label, values);
        self.memory.is_unreachable = true;
        Values::new()
    }

    pub(super) fn may_jump(&mut self, exit: Exit, label: Option<&Lifetime>, values: Values) {
        let label = label.map(|label| label.ident.to_string());
        self.frame.jumps.push(Jump { exit, label, memory: self.memory.clone(), values });
    }

    /// Runs the code that a kind of jump leaves, and joins those jumps to its end.
    pub(super) fn catch(
        &mut self,
        exit: Exit,
        label: Option<&Label>,
        run: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let earlier = self.frame.jumps.len();
        let mut result = self.scoped(run);
        for mut jump in self.frame.jumps.split_off(earlier) {
            let is_own_label = |name: &String| label.is_some_and(|own| own.name.ident == name);
            if jump.exit == exit && jump.label.as_ref().is_none_or(is_own_label) {
                self.memory.join(&jump.memory);
                result.append(&mut jump.values);
            } else {
                self.frame.jumps.push(jump);
            }
        }
        result
    }

    /// Runs each alternative from the same start, and joins their ends.
    pub(super) fn join_branches<T>(
        &mut self,
        paths: impl IntoIterator<Item = T>,
        span: Span,
        mut run: impl FnMut(&mut Self, T) -> Values,
    ) -> Values {
        let start = self.memory.clone();
        let mut end = Memory { is_unreachable: true, ..start.clone() };
        let mut result = Values::new();
        let mut has_path = false;
        for path in paths {
            self.memory.clone_from(&start);
            result.append(&mut self.scoped(|scanner| run(scanner, path)));
            end.join(&self.memory);
            has_path = true;
        }
        if has_path {
            self.memory = end;
        }
        self.capped(result, span)
    }

    /// Runs code any number of times, none included.
    pub(super) fn repeat(&mut self, span: Span, mut run: impl FnMut(&mut Self)) {
        for round in 1.. {
            let start = self.memory.clone();
            self.scoped(|scanner| {
                run(scanner);
                Values::new()
            });
            self.memory.join(&start);
            self.memory.is_unreachable = start.is_unreachable;
            let mut has_changed = false;
            for (position, before) in start.slots.iter().enumerate() {
                let after = self.memory.slots[position].values.clone();
                if after == before.values {
                    continue;
                }
                let mut values = widened(&*after | &*before.values);
                values = self.capped(values, span);
                if round >= MAX_ROUNDS {
                    values = self.give_up(&values, &Cause::Forms, span);
                    values.insert(Value::Unknown);
                }
                has_changed |= values != *before.values;
                self.memory.slots[position].values = Rc::new(values);
            }
            // Once it has given up, only the queries that start in the loop can still be new.
            if !has_changed || round == 2 * MAX_ROUNDS {
                return;
            }
        }
    }
}

fn attributes_of_statement(statement: &Stmt) -> &[Attribute] {
    match statement {
        Stmt::Local(local) => &local.attrs,
        Stmt::Macro(call) => &call.attrs,
        Stmt::Expr(expression, _) => attributes_of(expression),
        Stmt::Item(_) => &[],
    }
}

/// The attributes of an expression, where a `#[cfg]` could matter to a query.
pub(super) fn attributes_of(expression: &Expr) -> &[Attribute] {
    macro_rules! of {
        ($($kind:ident)*) => {
            match expression {
                $(Expr::$kind(inner) => &inner.attrs,)*
                Expr::Assign(assignment) => attributes_of(&assignment.left),
                _ => &[],
            }
        };
    }
    of!(Await Block Break Call Continue Field ForLoop If Loop Macro Match MethodCall Paren Path Return
        Struct Try Tuple Unary Unsafe While)
}
