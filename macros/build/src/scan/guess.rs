//! Method calls on something of an unknown type.
//!
//! Such a call is taken for each of the program's methods of that name. So where the program has
//! its own `build` or `query`, another crate's seems to return a query too. These rules tell the
//! two apart where the source allows it, and have the report name the guess where it does not.

use proc_macro2::Span;
use syn::Expr;
use syn::visit::Visit;

use super::Scanner;
use super::calls::Callee;
use super::draft::{Draft, Guess};
use super::value::{KnownType, List, Value, Values};
use crate::program::{Definition, mentioned_in, name_of};

impl Scanner<'_> {
    /// The other crate's type that a chain of calls starts from, as `Client::builder().timeout(t)`
    /// does, if nothing in the chain can bring in one of the program's types.
    pub(super) fn foreign_start(&self, chain: &Expr) -> Option<KnownType> {
        match chain {
            Expr::Try(syn::ExprTry { expr, .. })
            | Expr::Await(syn::ExprAwait { base: expr, .. }) => self.foreign_start(expr),
            Expr::MethodCall(call) => {
                let name = name_of(&call.method);
                let may_bring_type = call.turbofish.is_some()
                    || matches!(name.as_str(), "map" | "and_then" | "unwrap_or" | "map_or")
                    || call.args.iter().any(|argument| matches!(argument, Expr::Closure(_)))
                    || self.program.bodies_named(&name).iter().any(|body| self.is_extension(*body));
                if may_bring_type { None } else { self.foreign_start(&call.receiver) }
            }
            Expr::Call(call) if call.args.is_empty() => {
                let Expr::Path(function) = &*call.func else { return None };
                let segments = &function.path.segments;
                // A derive may make a builder for one of the program's types, which starts from
                // `default`.
                let is_plain =
                    segments.iter().all(|it| it.arguments.is_none() && it.ident != "default");
                let owner = self.owners_of(function).pop().filter(|_| is_plain)?;
                let is_own = |body: &usize| self.is_extension(*body);
                let name = name_of(&segments.last()?.ident);
                let is_foreign = matches!(owner.definition, Definition::Foreign(_))
                    && !self.program.bodies_named(&name).iter().any(is_own);
                is_foreign.then_some(owner)
            }
            _ => None,
        }
    }

    /// Whether another crate's type may have this function.
    pub(super) fn is_extension(&self, body: usize) -> bool {
        let owner = &self.program.bodies[body].owner_definition;
        matches!(owner, Some(Definition::Foreign(_) | Definition::Generic))
    }

    /// Whether a guessed call passes nothing of a query to a helper, and gets nothing back. Running
    /// the helper once by itself then stands for every such call. Entering each would take minutes
    /// in generic code, where many methods share a name and call each other.
    pub(super) fn is_idle_guess(&self, body: usize, callee: &Callee, arguments: &[Values]) -> bool {
        let code = &self.program.bodies[body];
        let mut types = code.parameters.iter().map(|(_, ty)| ty).chain(&code.output);
        let may_matter = |value: &Value| value.is_part() || matches!(value, Value::Text(_));
        let is_self = |ty| mentioned_in(|search| search.visit_type(ty)).contains("Self");
        let is_of_carrier = code.owner.ty.as_ref().is_some_and(|ty| self.program.is_carrier(ty));
        code.is_helper
            && code.is_generic()
            && !self.any_holds(arguments, &may_matter)
            && !types.any(|ty| self.program.is_carrier(ty) || (is_of_carrier && is_self(ty)))
            && !self.context_of_call(body, callee, arguments).has_models()
    }

    /// The result of a method that may not be the one that was called, with its queries marked so.
    pub(super) fn guessed(&self, result: Values, body: usize, span: Span) -> Values {
        let code = &self.program.bodies[body];
        let guess = Guess {
            method: code.name.clone(),
            call: self.place(span),
            is_future: code.returns_future,
        };
        marked(result, &guess)
    }
}

fn marked(values: Values, guess: &Guess) -> Values {
    let mark = |value| match value {
        Value::Query(draft) => {
            Draft { guess: Some(guess.clone()), ..Draft::clone(&draft) }.into_value()
        }
        Value::List(List { first, rest }) => Value::List(List {
            first: first.into_iter().map(|element| marked(element, guess)).collect(),
            rest: marked(rest, guess),
        }),
        other => other,
    };
    values.into_iter().map(mark).collect()
}

/// Whether this is a guessed query that cannot be an `Option`, a `Result` or an iterator. If it is
/// used as one, the guess was wrong.
pub(super) fn is_wrong_if_list(value: &Value) -> bool {
    matches!(value, Value::Query(draft) if draft.guess.as_ref().is_some_and(|it| !it.is_future))
}

/// The value without the mark of a guess.
pub(super) fn confirmed(value: Value) -> Value {
    match value {
        Value::Query(draft) if draft.guess.is_some() => {
            Draft { guess: None, ..Draft::clone(&draft) }.into_value()
        }
        other => other,
    }
}
