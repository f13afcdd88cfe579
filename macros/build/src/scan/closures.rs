//! Closures: each is a value that has its captures, and is run where it is called or escapes.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use proc_macro2::Span;
use syn::visit::Visit;
use syn::{ExprClosure, ReturnType};

use super::calls::{Function, MAX_REENTRIES};
use super::control::Exit;
use super::memory::place_of_slot;
use super::reason::Cause;
use super::types::Context;
use super::value::{Value, Values, unknown};
use super::{Frame, Scanner};
use crate::program::{as_written, is_hygienic, mentioned_in};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Closure {
    /// A position in [`Closures`].
    code: usize,
    context: Context,
    is_in_macro: bool,
    captures: Vec<Capture>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Capture {
    name: String,
    /// The local's own slot, if the closure may change it.
    shared_slot: Option<usize>,
    /// What it held when the closure was made.
    values: Rc<Values>,
    is_mutable: bool,
}

/// The code of the closures that have been met.
#[derive(Default)]
pub(super) struct Closures {
    code: Vec<Rc<Code>>,
    positions: HashMap<*const ExprClosure, usize>,
    /// Those whose calls are under way.
    running: Vec<Closure>,
}

struct Code {
    syntax: ExprClosure,
    mentioned: BTreeSet<String>,
}

impl Closures {
    fn position_of(&mut self, closure: &ExprClosure) -> usize {
        if let Some(position) = self.positions.get(&std::ptr::from_ref(closure)) {
            return *position;
        }
        let position = self.code.len();
        let mentioned = mentioned_in(|search| search.visit_expr(&closure.body));
        self.code.push(Rc::new(Code { syntax: closure.clone(), mentioned }));
        self.positions.insert(closure, position);
        position
    }
}

impl Scanner<'_> {
    pub(super) fn closure(&mut self, closure: &ExprClosure) -> Value {
        let code = self.closures.position_of(closure);
        let mentioned = &self.closures.code[code].mentioned;
        let mut captures = Vec::new();
        for (name, id) in &self.frame.locals {
            // A local macro may use `self` and its own names without the closure mentioning them.
            let is_used =
                mentioned.contains(as_written(name)) || name == "self" || is_hygienic(name);
            let Some(slot) = self.memory.slot(*id).filter(|_| is_used) else { continue };
            captures.push(Capture {
                name: name.clone(),
                shared_slot: (slot.is_mutable && closure.capture.is_none()).then_some(*id),
                values: slot.values.clone(),
                is_mutable: slot.is_mutable,
            });
        }
        let context = self.frame.context.clone();
        let closure = Closure { code, context, is_in_macro: self.frame.is_in_macro, captures };
        Value::Function(Rc::new(Function::Closure(closure)))
    }

    pub(super) fn call_closure(
        &mut self,
        closure: &Closure,
        arguments: &[Values],
        span: Span,
    ) -> Values {
        // A closure can recur only through a function, which reaches its own limit first. So this
        // limit is for source that does not compile.
        let reentries = self.closures.running.iter().filter(|other| *other == closure).count();
        if reentries > MAX_REENTRIES {
            return self.call_unknown("a closure", arguments, span);
        }
        self.closures.running.push(closure.clone());
        let result = self.call_with_either_captures(closure, arguments);
        self.closures.running.pop();
        result
    }

    /// Without `move`, a closure may have borrowed a local or moved it in. That matters once the
    /// local has changed: either the closure changed it, or the closure has the old value.
    fn call_with_either_captures(&mut self, closure: &Closure, arguments: &[Values]) -> Values {
        let mut changed = Vec::new();
        for capture in &closure.captures {
            if let Some(slot) = capture.shared_slot.and_then(|id| self.memory.slot(id))
                && slot.values != capture.values
            {
                changed.push(slot.id);
            }
        }
        if changed.is_empty() {
            return self.enter_closure(closure, arguments, &[]);
        }
        let before = self.memory.clone();
        let mut result = self.enter_closure(closure, arguments, &changed);
        let mut if_moved = std::mem::replace(&mut self.memory, before);
        result.extend(self.enter_closure(closure, arguments, &[]));
        // A closure that changes a local that is used afterwards has borrowed it.
        for (slot, if_borrowed) in if_moved.slots.iter_mut().zip(&self.memory.slots) {
            if changed.contains(&slot.id) {
                slot.values = if_borrowed.values.clone();
            }
        }
        self.memory.join(&if_moved);
        result
    }

    /// Runs a closure that has its own copies of the `moved` slots.
    fn enter_closure(
        &mut self,
        closure: &Closure,
        arguments: &[Values],
        moved: &[usize],
    ) -> Values {
        let code = self.closures.code[closure.code].clone();
        let context = closure.context.clone();
        let frame = Frame { context, is_in_macro: closure.is_in_macro, ..Frame::default() };
        self.in_frame(frame, |scanner| {
            let state = scanner.add_captures(closure, moved);
            let before: Vec<_> = state.iter().map(|slot| scanner.values_in(*slot)).collect();
            let mut result = scanner.run_closure(&code.syntax, arguments);
            // If it changes its own state, an earlier call may have left anything there.
            let mut has_changed = false;
            for (slot, before) in state.into_iter().zip(before) {
                if scanner.values_in(slot) != before {
                    let start = code.syntax.inputs_begin.span;
                    scanner.escape(&place_of_slot(slot), &Cause::Stored, start);
                    has_changed = true;
                }
            }
            if has_changed {
                result.extend(scanner.run_closure(&code.syntax, arguments));
            }
            result
        })
    }

    /// Makes the captures locals, and returns the slots in which a `move` closure keeps state
    /// between calls.
    fn add_captures(&mut self, closure: &Closure, moved: &[usize]) -> Vec<usize> {
        let mut state = Vec::new();
        for capture in &closure.captures {
            // A closure that outlives a local has moved it in.
            let is_borrowed =
                |slot: &usize| self.memory.slot(*slot).is_some() && !moved.contains(slot);
            let slot = match capture.shared_slot.filter(is_borrowed) {
                Some(slot) => slot,
                None => self.allocate(Values::clone(&capture.values), capture.is_mutable),
            };
            if capture.is_mutable && capture.shared_slot.is_none() {
                state.push(slot);
            }
            self.frame.locals.push((capture.name.clone(), slot));
        }
        state
    }

    fn run_closure(&mut self, closure: &ExprClosure, arguments: &[Values]) -> Values {
        let span = closure.inputs_begin.span;
        let result = self.catch(Exit::Return, None, |scanner| {
            for (position, input) in closure.inputs.iter().enumerate() {
                scanner.bind(input, arguments.get(position).cloned().unwrap_or_else(unknown), span);
            }
            scanner.evaluate(&closure.body)
        });
        match &closure.output {
            ReturnType::Type(_, output) => self.declared(result, output, span),
            ReturnType::Default => result,
        }
    }
}
