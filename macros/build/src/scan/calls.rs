//! Paths, calls and method calls: the builder's own, a helper's, or unknown code's.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprMethodCall, ExprPath};

use super::builder::{cap_forms, method_on_none};
use super::value::{Draft, Start, Value, Values, unknown};
use super::{Frame, Scanner};
use crate::program::{Definition, segments, type_path};

/// How many helpers deep a query is followed.
const MAX_DEPTH: usize = 8;
/// Types that stand for what they are made with.
const WRAPPERS: [&str; 5] = ["Box", "Rc", "Arc", "LazyLock", "Lazy"];

impl Scanner<'_> {
    pub(super) fn scope(&self) -> usize {
        self.program.bodies[self.frame.body].scope
    }

    /// Runs a body, and returns what it may return.
    pub(super) fn enter(&mut self, body: usize, arguments: Vec<Values>) -> Values {
        let code = &self.program.bodies[body];
        if self.stack.contains(&body) || self.stack.len() == MAX_DEPTH {
            let reason = format!("`{}` calls itself, or helpers nest too deep", code.name);
            for argument in arguments {
                self.escape(argument, &reason);
            }
            return unknown();
        }
        if self.is_test(body) || !self.is_in_test() {
            self.entered.insert(body);
        }
        self.stack.push(body);
        let caller = std::mem::replace(&mut self.frame, Frame { body, ..Frame::default() });
        let mut arguments = arguments.into_iter();
        for parameter in &code.parameters {
            self.bind(parameter, arguments.next().unwrap_or_else(unknown));
        }
        let mut result = self.block(&code.block.stmts);
        let finished = std::mem::replace(&mut self.frame, caller);
        result.extend(finished.returned);
        self.stack.pop();
        cap_forms(result)
    }

    /// Splits `a::B::c` into its owner `a::B` and its name `c`. An owner of `Self` or
    /// `<T as Trait>` is replaced by the type.
    fn split(&self, path: &ExprPath) -> (Vec<String>, String) {
        let mut owner = segments(&path.path);
        let name = owner.pop().unwrap_or_default();
        if let Some(qself) = &path.qself {
            owner = type_path(&qself.ty).unwrap_or_default();
        }
        match &self.program.bodies[self.frame.body].owner {
            Some(own) if owner == ["Self"] && !own.is_empty() => (own.clone(), name),
            _ => (owner, name),
        }
    }

    /// The helpers that a path may name.
    fn helpers_at(&self, owner: &[String], name: &str) -> Vec<usize> {
        let program = self.program;
        let path = [owner, &[name.to_owned()]].concat();
        if let Some(Definition::Body(body)) = program.resolve(self.scope(), &path) {
            return if program.bodies[body].is_helper { vec![body] } else { Vec::new() };
        }
        let named =
            self.helpers.iter().copied().filter(|helper| program.bodies[*helper].name == name);
        let meant = program.resolve(self.scope(), owner);
        let may_be_meant = |helper: &usize| {
            let body = &program.bodies[*helper];
            match (&body.owner, &meant) {
                // A trait's own method, or a type that is generic or was not read.
                (Some(own), _) if own.is_empty() || meant.is_none() => !owner.is_empty(),
                (Some(own), Some(Definition::Model(_))) => {
                    program.resolve(body.scope, own) == meant
                }
                (Some(own), _) => own.last() == owner.last(),
                (None, None) => true,
                (None, Some(meant)) => matches!(meant, Definition::Module(_)),
            }
        };
        named.filter(may_be_meant).collect()
    }

    /// A path that is not being called.
    pub(super) fn path(&mut self, path: &ExprPath) -> Values {
        let (owner, name) = self.split(path);
        if owner.is_empty() {
            if let Some(local) = self.frame.locals.get(&name) {
                return local.clone();
            }
            if name == "None" {
                return Values::new();
            }
        } else if let Some(property) = self.property(&owner, &name) {
            return property.into_set();
        } else if self.is_constructor(&owner, &name) {
            let draft = Draft::new(self.place(path.span()), Start::UnknownKind, None);
            self.report(&draft, &format!("`{name}` is passed on as a function"));
        }
        let mut values = Values::new();
        for helper in self.helpers_at(&owner, &name) {
            let result = self.enter(helper, Vec::new());
            if self.program.bodies[helper].is_constant {
                values.extend(result);
            } else {
                self.escape(result, &format!("`{name}` is passed on as a function"));
            }
        }
        if values.is_empty() { unknown() } else { values }
    }

    pub(super) fn call(&mut self, call: &ExprCall) -> Values {
        let mut arguments: Vec<_> =
            call.args.iter().map(|argument| self.evaluate(argument)).collect();
        let span = call.paren_token.span.open();
        let Expr::Path(path) = &*call.func else {
            // A closure stands for what it returns.
            let result = self.evaluate(&call.func);
            self.pass_to_unknown(arguments, "a closure", span);
            return result;
        };
        let (owner, name) = self.split(path);
        if owner.is_empty()
            && let Some(closure) = self.frame.locals.get(&name).cloned()
        {
            self.pass_to_unknown(arguments, &format!("`{name}`"), span);
            return closure;
        }
        let is_wrapper = owner.last().is_some_and(|name| WRAPPERS.contains(&name.as_str()));
        match name.as_str() {
            "Some" | "Ok" if arguments.len() == 1 => return arguments.pop().unwrap_or_default(),
            "new" if is_wrapper => return arguments.pop().unwrap_or_default(),
            "Err" => {
                self.pass_to_unknown(arguments, "`Err`", span);
                return Values::new();
            }
            _ => {}
        }
        let helpers = self.helpers_at(&owner, &name);
        // A model's own `fn query` hides the trait's, but no other type's does.
        let hides_constructor = |helper: &usize| {
            self.program.bodies[*helper]
                .owner
                .as_ref()
                .is_some_and(|own| own.last() == owner.last())
        };
        if !helpers.iter().any(hides_constructor)
            && let Some(values) = self.construct(&owner, &name, &arguments, span)
        {
            return values;
        }
        self.call_helpers(helpers, arguments, &name, span)
    }

    pub(super) fn method_call(&mut self, call: &ExprMethodCall) -> Values {
        let receiver = self.evaluate(&call.receiver);
        let name = call.method.unraw().to_string();
        let span = call.method.span();
        if matches!(name.as_str(), "map" | "and_then")
            && let Some(Expr::Closure(closure)) = call.args.first()
        {
            return self.closure(closure, receiver);
        }
        let arguments: Vec<_> = call.args.iter().map(|argument| self.evaluate(argument)).collect();
        if matches!(name.as_str(), "unwrap_or" | "unwrap_or_else") {
            return arguments.into_iter().flatten().chain(receiver).collect();
        }
        if matches!(name.as_str(), "then" | "then_some") && receiver == unknown() {
            return arguments.into_iter().flatten().collect();
        }
        if receiver.is_empty()
            && let Some(values) = method_on_none(&name, &arguments)
        {
            return values;
        }
        let mut result = Values::new();
        // The receivers for which this is not a method of the query builder.
        let mut others = Values::new();
        for value in &receiver {
            match self.method(value, &name, &arguments, span) {
                Some(values) => result.extend(values),
                None => {
                    others.insert(value.clone());
                }
            }
        }
        if others.is_empty() && !receiver.is_empty() {
            self.pass_to_unknown(arguments, &format!("`{name}`"), span);
            return cap_forms(result);
        }
        // It may be `push` or `insert`, and put something into the receiver.
        self.mark_place_changed(&call.receiver);
        let is_meant = |helper: &usize| {
            self.program.bodies[*helper].is_method && self.program.bodies[*helper].name == name
        };
        let helpers = self.helpers.iter().copied().filter(is_meant).collect();
        let mut with_receiver = vec![others];
        with_receiver.extend(arguments);
        result.extend(self.call_helpers(helpers, with_receiver, &name, span));
        cap_forms(result)
    }

    fn call_helpers(
        &mut self,
        mut helpers: Vec<usize>,
        arguments: Vec<Values>,
        name: &str,
        span: Span,
    ) -> Values {
        let program = self.program;
        helpers.retain(|helper| program.bodies[*helper].parameters.len() == arguments.len());
        if helpers.is_empty() {
            self.pass_to_unknown(arguments, &format!("`{name}`"), span);
            return unknown();
        }
        helpers.into_iter().flat_map(|helper| self.enter(helper, arguments.clone())).collect()
    }

    /// Reports the queries among the arguments of code that the scan cannot enter.
    fn pass_to_unknown(&mut self, arguments: Vec<Values>, callee: &str, span: Span) {
        for argument in arguments {
            if argument.iter().any(|value| matches!(value, Value::Query(_) | Value::Tuple(_))) {
                self.escape(
                    argument,
                    &format!("it is passed to {callee} on line {}", span.start().line),
                );
            }
        }
    }
}
