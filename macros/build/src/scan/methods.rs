//! Method calls. Each value that the receiver may be decides whose method it is: the builder's, a
//! list's, the program's own, or unknown code's.

use proc_macro2::Span;
use syn::ExprMethodCall;

use super::Scanner;
use super::calls::Callee;
use super::guess::{confirmed, is_wrong_if_list};
use super::lists::is_list_method;
use super::types::{is_builder_type, is_wrapper};
use super::value::{Value, Values, none, some, unknown};
use super::vocabulary::{Effect, method_named, method_of};
use crate::program::{Definition, Receiver, name_of};

/// Methods that give back what they are called on, whatever it is.
const COPYING: [&str; 6] = ["clone", "to_owned", "as_ref", "borrow", "as_str", "into_owned"];
/// Methods of the standard library's maps, cells and channels. Something unknown may be one of
/// those, even if the program has a method of the same name.
const STORING: [&str; 7] =
    ["insert", "send", "set", "entry", "or_insert", "replace", "get_or_init"];

/// A method call, apart from its receiver.
pub(super) struct MethodCall<'a> {
    pub(super) name: &'a str,
    pub(super) arguments: &'a [Values],
    pub(super) span: Span,
    callee: &'a Callee,
}

impl Scanner<'_> {
    pub(super) fn method_call(&mut self, call: &ExprMethodCall) -> Values {
        let place = self.borrow(&call.receiver);
        let arguments: Vec<_> = call.args.iter().map(|argument| self.evaluate(argument)).collect();
        let mut callee = Callee::default();
        if let Some(turbofish) = &call.turbofish {
            callee.type_arguments = self.models_among(turbofish);
        }
        let name = name_of(&call.method);
        if !self.program.bodies_named(&name).is_empty() {
            callee.owner = self.foreign_start(&call.receiver);
        }
        self.call_method(place, &name, &callee, &arguments, call.method.span())
    }

    pub(super) fn call_method(
        &mut self,
        place: Values,
        name: &str,
        callee: &Callee,
        arguments: &[Values],
        span: Span,
    ) -> Values {
        let call = MethodCall { name, arguments, span, callee };
        let mut result = Values::new();
        let mut lists = Values::new();
        let mut others = Values::new();
        for value in self.receivers(place.clone(), &call) {
            if let Some(method) = method_of(&value, name) {
                result.append(&mut self.builder_method(&confirmed(value), method, &call));
            } else if let Some(mut same) = self.general_method(&value, &call) {
                result.append(&mut same);
            } else if matches!(value, Value::List(_)) && is_list_method(&call) {
                lists.insert(value);
            } else if is_wrong_if_list(&value)
                && is_list_method(&call)
                && self.own_methods(&value, &call).is_empty()
            {
                others.insert(Value::Unknown);
            } else {
                others.insert(value);
            }
        }
        let groups = [lists, others].into_iter().filter(|group| !group.is_empty());
        let mut outcomes = self.join_branches(groups, span, |scanner, group| {
            let are_lists = group.iter().all(|value| matches!(value, Value::List(_)));
            if are_lists && is_list_method(&call) {
                scanner.list_method(&place, &group, &call)
            } else {
                scanner.other_method(&place, &group, &call)
            }
        });
        result.append(&mut outcomes);
        self.capped(result, span)
    }

    /// What the receiver may be. A method of the builder shows what an `into` has converted to.
    fn receivers(&mut self, place: Values, call: &MethodCall<'_>) -> Values {
        let values = self.read(place);
        if self.conversions.is_empty() || !is_query_method(call) {
            return values;
        }
        let mut receivers = Values::new();
        for value in values {
            match value {
                Value::Conversion(source) => {
                    receivers.extend(self.convert(&source, None, call.span))
                }
                other => receivers.extend([other]),
            }
        }
        receivers
    }

    /// The outcome of a method that values of any type have.
    fn general_method(&self, value: &Value, call: &MethodCall<'_>) -> Option<Values> {
        let is_general = COPYING.contains(&call.name)
            || matches!(
                (call.name, value),
                ("into" | "try_into", _) | ("to_string", Value::Text(_))
            );
        if !is_general || !call.arguments.is_empty() {
            return None;
        }
        // `impl Clone for Box<dyn Trait>` is common, and must not stand for every struct's `clone`.
        let has_own =
            || self.own_methods(value, call).iter().any(|body| !self.is_of_wrapper(*body));
        if value.known_type().is_some() && has_own() {
            return None;
        }
        if matches!(call.name, "into" | "try_into") && self.may_become_own_type(value) {
            return None;
        }
        Some(match call.name {
            // The result may be an `Option` of a query.
            "into" => self.converted_later(confirmed(value.clone())).into_set(),
            "try_into" => &some(self.converted_later(value.clone()).into_set()) | &none(),
            _ => value.clone().into_set(),
        })
    }

    /// The program's methods that a call on this value may mean.
    fn own_methods(&self, value: &Value, call: &MethodCall<'_>) -> Vec<usize> {
        let bodies = &self.program.bodies;
        let owner =
            |body: &usize| bodies[*body].owner_definition.as_ref().unwrap_or(&Definition::Generic);
        let mut methods = self.program.bodies_named(call.name).to_vec();
        methods.retain(|body| {
            bodies[*body].receiver.is_some()
                && bodies[*body].parameters.len() == call.arguments.len()
        });
        // The value may be in a `Box`, whose method then comes first and usually passes the call
        // on.
        let mut of_wrappers: Vec<_> =
            methods.extract_if(.., |body| self.is_of_wrapper(*body)).collect();
        of_wrappers.retain(|body| !self.stack.contains(body));
        if let Some(ty) = value.known_type() {
            // A type's own method hides a trait's default, unless the type has both.
            let has_own = methods.iter().any(|body| *owner(body) == ty.definition);
            let wanted = if has_own { &ty.definition } else { &Definition::Generic };
            methods.retain(|body| {
                owner(body) == wanted || self.program.is_inherited(*body, &ty.definition)
            });
        } else if *value == Value::Unknown {
            // A method that is no helper is not worth a guess, unless it is given a part of a
            // query.
            let is_given_part = self.any_holds(call.arguments, &Value::is_part);
            methods.retain(|body| bodies[*body].is_helper || is_given_part);
            if call.callee.owner.is_some() {
                methods.retain(|body| self.is_extension(*body));
            }
        } else {
            let is_builder = value.is_part() || matches!(value, Value::Conversion(_));
            methods.retain(|body| match owner(body) {
                Definition::Generic => true,
                Definition::Foreign(_) => is_builder_type(owner(body)) == is_builder,
                _ => false,
            });
        }
        methods.extend(of_wrappers);
        methods
    }

    fn is_of_wrapper(&self, body: usize) -> bool {
        self.program.bodies[body].owner_definition.as_ref().is_some_and(is_wrapper)
    }

    /// A method that is neither the builder's nor a list's.
    fn other_method(&mut self, place: &Values, values: &Values, call: &MethodCall<'_>) -> Values {
        // Each method that may be meant, with the values that it may be called on.
        let mut candidates: Vec<(Option<usize>, Values)> = Vec::new();
        for value in values {
            let own = self.own_methods(value, call);
            let mut methods: Vec<_> = own.iter().copied().map(Some).collect();
            if self.may_be_unknown_method(value, &own, call) {
                methods.push(None);
            }
            for method in methods {
                match candidates.iter_mut().find(|(other, _)| *other == method) {
                    Some((_, receivers)) => receivers.extend([value.clone()]),
                    None => candidates.push((method, value.clone().into_set())),
                }
            }
        }
        self.join_branches(candidates, call.span, |scanner, (method, receivers)| match method {
            Some(body) => scanner.own_method(body, place, receivers, call),
            None => scanner.unknown_method(place, &receivers, call),
        })
    }

    /// Whether a call may mean a method that the scan has not read, besides the program's `own`.
    fn may_be_unknown_method(&self, value: &Value, own: &[usize], call: &MethodCall<'_>) -> bool {
        let bodies = &self.program.bodies;
        // The value may not be in a `Box` at all.
        if own.iter().all(|body| self.is_of_wrapper(*body)) {
            return true;
        }
        if *value == Value::Unknown {
            return is_list_method(call) || STORING.contains(&call.name);
        }
        // A trait's default is tried on every type, and must not hide the method of a `Deref`
        // target.
        value.known_type().is_some_and(|ty| {
            let has_own = own.iter().any(|body| bodies[*body].belongs_to(&ty.definition));
            !has_own && self.program.dereferences(&ty.definition)
        })
    }

    fn own_method(
        &mut self,
        body: usize,
        place: &Values,
        receivers: Values,
        call: &MethodCall<'_>,
    ) -> Values {
        let was_guessing = self.losses.is_guessing;
        let is_guess = receivers.contains(&Value::Unknown);
        self.losses.is_guessing |= is_guess;
        let receiver = match self.program.bodies[body].receiver {
            Some(Receiver::MutableReference) => self.pinned(place.clone()),
            _ => receivers,
        };
        let arguments = [&[receiver], call.arguments].concat();
        let result = if is_guess && self.is_idle_guess(body, call.callee, &arguments) {
            self.cut_short.insert(body);
            self.call_unknown(call.name, &arguments, call.span)
        } else {
            self.call_body(body, call.callee, arguments, call.span)
        };
        self.losses.is_guessing = was_guessing;
        if is_guess { self.guessed(result, body, call.span) } else { result }
    }

    fn unknown_method(
        &mut self,
        place: &Values,
        receivers: &Values,
        call: &MethodCall<'_>,
    ) -> Values {
        if receivers.iter().any(|value| *value != Value::Unknown) {
            self.call_unknown(call.name, std::slice::from_ref(place), call.span);
            // It may be the method of something that the receiver dereferences to.
            return self.other_method(&unknown(), &unknown(), call);
        }
        self.note_unknown_query(call);
        if is_list_method(call) {
            return self.list_method(&unknown(), &unknown(), call);
        }
        self.call_unknown(call.name, call.arguments, call.span)
    }

    /// Notes a call that shows, or suggests, that something unknown is a query.
    fn note_unknown_query(&mut self, call: &MethodCall<'_>) {
        let Some(method) = method_named(&["Query"], call.name) else { return };
        match method.effect {
            Effect::Dynamic => {
                self.losses.models.insert(None);
            }
            Effect::Run(_) => self.losses.has_unknown_run |= is_query_method(call),
            Effect::Clause(_) if !self.losses.is_guessing => {
                let mut parts = call.arguments.iter().flatten();
                if let Some(part) = parts.find(|value| value.is_part()) {
                    self.losses.extensions.insert(self.place(call.span), part.model());
                }
            }
            _ => {}
        }
    }
}

/// Whether a query has this method. Unlike a list's `first` and `count`, a query's take the store.
fn is_query_method(call: &MethodCall<'_>) -> bool {
    let Some(method) = method_named(&["Query", "Gql"], call.name) else { return false };
    !matches!(method.effect, Effect::Run(_)) || !call.arguments.is_empty()
}
