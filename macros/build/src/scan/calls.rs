//! Calls of functions: the program's own are entered, with the caller's arguments.

use proc_macro2::Span;
use syn::{Expr, ExprCall};

use super::closures::Closure;
use super::control::Exit;
use super::reason::Cause;
use super::types::Context;
use super::value::{KnownType, Model, Record, Value, Values, none, some, unknown};
use super::vocabulary::Constructor;
use super::{Frame, Scanner};
use crate::program::{Receiver, name_of};

/// How many calls, closures and macros deep a query is followed.
const MAX_DEPTH: usize = 32;
/// How many calls of one function may be under way. A closure may call the helper that called it.
pub(super) const MAX_REENTRIES: usize = 4;
/// How many calls one function may lead to, so that no program makes a scan endless.
const MAX_CALLS: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Function {
    Body(usize, Callee),
    Closure(Closure),
    /// One of kinstore's that starts a query or makes a part of one.
    Constructor(Constructor),
    /// A method that is named by a path, as in `reduce(Filter::or)`.
    Method(String),
    /// The name of a tuple struct.
    Struct(KnownType),
    /// The `default` that a struct derives.
    Default(KnownType),
    /// `Query::from`, or `Query::try_from` if it may fail.
    Conversion(KnownType, bool),
    /// Makes a list of its argument.
    Some,
    /// Makes an empty list.
    Empty,
    /// Gives back its argument, in a wrapper that stands for it.
    Identity,
    /// Stands for what its argument returns.
    Lazy,
    Drop,
    /// `std::mem::replace`
    Replace,
    /// `std::mem::take`
    Take,
}

/// The types that a call names: those of `Repository::<Item>::list` or `list::<Item>`. The owner of
/// a method call is another crate's type that its receiver comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Callee {
    pub(super) owner: Option<KnownType>,
    pub(super) type_arguments: Vec<Model>,
}

/// All that one run of a body depends on, apart from the memory that its arguments refer to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Call {
    context: Context,
    arguments: Vec<Values>,
    is_in_test: bool,
}

impl Call {
    pub(super) fn alone(body: usize, is_in_test: bool) -> Self {
        Self { context: Context::of(body), arguments: Vec::new(), is_in_test }
    }
}

impl Scanner<'_> {
    pub(super) fn call(&mut self, call: &ExprCall) -> Values {
        let functions = self.evaluate(&call.func);
        let arguments = call.args.iter().map(|argument| self.evaluate(argument)).collect();
        let name = match &*call.func {
            Expr::Path(path) if let Some(last) = path.path.segments.last() => name_of(&last.ident),
            _ => "a closure".to_owned(),
        };
        self.call_any(&functions, arguments, &name, call.paren_token.span.open())
    }

    /// Calls something that may be any of these functions.
    pub(super) fn call_any(
        &mut self,
        functions: &Values,
        arguments: Vec<Values>,
        name: &str,
        span: Span,
    ) -> Values {
        let functions = self.read(functions.clone());
        let call_one =
            |scanner: &mut Self, function: &Value, mut arguments: Vec<Values>| match function {
                Value::Function(function) => scanner.invoke(function, Some(arguments), span),
                other => {
                    arguments.push(other.clone().into_set());
                    scanner.call_unknown(name, &arguments, span)
                }
            };
        match functions.first() {
            Some(only) if functions.len() == 1 => call_one(self, only, arguments),
            _ => self.join_branches(&functions, span, |it, function| {
                call_one(it, function, arguments.clone())
            }),
        }
    }

    /// Calls a function. Without arguments, the caller is unknown code.
    pub(super) fn invoke(
        &mut self,
        function: &Function,
        given: Option<Vec<Values>>,
        span: Span,
    ) -> Values {
        let is_unknown_caller = given.is_none();
        let mut arguments = given.unwrap_or_default();
        match (function, arguments.as_mut_slice()) {
            (Function::Body(body, callee), _) => self.call_body(*body, callee, arguments, span),
            (Function::Closure(closure), _) => self.call_closure(closure, &arguments, span),
            (Function::Constructor(constructor), _) => {
                if is_unknown_caller {
                    arguments = vec![unknown(); constructor.parameters()];
                }
                self.construct(*constructor, &arguments, span)
            }
            (Function::Method(name), [receiver, rest @ ..]) => {
                self.call_method(std::mem::take(receiver), name, &Callee::default(), rest, span)
            }
            (Function::Struct(ty), _) => {
                self.new_struct(Record::of_positions(Some(ty.clone()), arguments), span).into_set()
            }
            (Function::Conversion(target, may_fail), [] | [_]) => {
                let mut result = Values::new();
                for source in arguments.pop().unwrap_or_else(unknown) {
                    result.extend(self.convert(&source, Some(target), span));
                }
                if *may_fail { &some(result) | &none() } else { result }
            }
            (Function::Default(ty), []) => self.default_struct(ty, span).into_set(),
            (Function::Some, [value]) => some(std::mem::take(value)),
            (Function::Empty, _) => {
                self.call_unknown("Err", &arguments, span);
                none()
            }
            (Function::Identity, [value]) => std::mem::take(value),
            (Function::Lazy, [make]) => self.call_any(make, Vec::new(), "new", span),
            (Function::Drop, [_]) => unknown(),
            (Function::Replace, [place, new]) => {
                let old = self.contents(place.clone());
                self.store(place, std::mem::take(new), span);
                old
            }
            (Function::Take, [place]) => {
                let old = self.contents(place.clone());
                self.store(place, unknown(), span);
                old
            }
            _ => self.call_unknown("a function", &arguments, span),
        }
    }

    /// Calls one of the program's functions, or reads one of its constants.
    pub(super) fn call_body(
        &mut self,
        body: usize,
        callee: &Callee,
        arguments: Vec<Values>,
        span: Span,
    ) -> Values {
        let code = &self.program.bodies[body];
        let context = self.context_of_call(body, callee, &arguments);
        let is_given_parts =
            self.any_holds(&arguments, &|it| it.is_part() || matches!(it, Value::Function(_)));
        if !code.is_helper && !is_given_parts {
            self.call_unknown(&code.name, &arguments, span);
            let output = code.output.as_ref().map(|output| self.type_of(&context, output));
            return output.map_or(Value::Unknown, KnownType::instance).into_set();
        }

        let call = Call { context, arguments, is_in_test: self.is_in_test() || self.is_test(body) };
        if let Some(result) = self.results.get(&call) {
            return result.clone();
        }
        let reentries = self.stack.iter().filter(|outer| **outer == body).count();
        if reentries == MAX_REENTRIES || !self.may_go_deeper() {
            self.cut_short.insert(body);
            for argument in &call.arguments {
                self.escape(argument, &Cause::Depth(code.name.clone()), span);
            }
            return unknown();
        }
        let runs_before = self.runs_seen;
        let caller = self.credited_body;
        if !is_given_parts && !call.context.has_models() {
            self.credited_body = body;
        }
        let result = self.run_body(&call);
        self.credited_body = caller;
        let result = self.capped(result, span);

        let uses_memory = |value: &Value| matches!(value, Value::Reference(_) | Value::Function(_));
        let mut values = call.arguments.iter().flatten().chain(&result);
        let is_repeatable = self.runs_seen == runs_before
            && !self.losses.is_quiet
            && !values.any(|value| value.holds(&uses_memory));
        if is_repeatable {
            self.results.insert(call, result.clone());
        }
        result
    }

    /// Whether anything in the arguments, or in what they refer to, passes a test.
    pub(super) fn any_holds(&self, arguments: &[Values], test: &impl Fn(&Value) -> bool) -> bool {
        arguments.iter().flatten().any(|value| match value {
            Value::Reference(location) => self.load(location).iter().any(|value| value.holds(test)),
            _ => value.holds(test),
        })
    }

    /// Counts one more call or expansion, and says whether it is within the limits.
    pub(super) fn may_go_deeper(&mut self) -> bool {
        self.calls_made += 1;
        self.depth < MAX_DEPTH && self.calls_made < MAX_CALLS
    }

    /// Runs a body, and returns what it may return. Missing arguments are unknown.
    pub(super) fn run_body(&mut self, call: &Call) -> Values {
        let body = call.context.body;
        let code = &self.program.bodies[body];
        self.entered.insert((body, call.is_in_test));
        self.stack.push(body);
        let frame = Frame { context: call.context.clone(), ..Frame::default() };
        let result = self.in_frame(frame, |scanner| {
            let mut arguments = call.arguments.iter().cloned();
            if let (Some(receiver), Some(ty)) = (code.receiver, &code.owner.ty) {
                let values =
                    scanner.declared(arguments.next().unwrap_or_else(unknown), ty, code.span);
                scanner.add_local("self".to_owned(), values, receiver == Receiver::MutableValue);
            }
            for (pattern, ty) in &code.parameters {
                let values =
                    scanner.declared(arguments.next().unwrap_or_else(unknown), ty, code.span);
                scanner.bind(pattern, values, code.span);
            }
            let result = scanner.catch(Exit::Return, None, |it| it.statements(&code.block.stmts));
            match &code.output {
                Some(output) => scanner.declared(result, output, code.span),
                None => result,
            }
        });
        self.stack.pop();
        result
    }

    /// Runs code that has locals of its own. Its caller goes on, even if it seems never to return.
    pub(super) fn in_frame(
        &mut self,
        frame: Frame,
        run: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let caller = std::mem::replace(&mut self.frame, frame);
        let was_unreachable = std::mem::replace(&mut self.memory.is_unreachable, false);
        self.depth += 1;
        let result = self.scoped(run);
        self.depth -= 1;
        self.memory.is_unreachable = was_unreachable;
        self.frame = caller;
        result
    }
}
