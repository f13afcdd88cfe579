//! `into` and `from`: the program's own conversions to a query, or to a part of one.

use proc_macro2::Span;

use super::Scanner;
use super::calls::Callee;
use super::memory::Step;
use super::types::{Context, is_builder_type};
use super::value::{KnownType, Value, Values};
use crate::program::{Definition, Program};

/// The bodies of each `impl From<..>` and `impl TryFrom<..>` for one of the builder's types.
pub(super) fn find(program: &Program) -> Vec<usize> {
    let mut bodies = [program.bodies_named("from"), program.bodies_named("try_from")].concat();
    bodies.retain(|body| {
        let code = &program.bodies[*body];
        code.parameters.len() == 1 && code.owner_definition.as_ref().is_some_and(is_builder_type)
    });
    bodies
}

impl Scanner<'_> {
    /// What `into` gives. Unless the program can convert the value to a query, that is the value
    /// itself.
    pub(super) fn converted_later(&self, value: Value) -> Value {
        let can_convert = self.conversions.iter().any(|body| self.accepts(*body, &value));
        if can_convert { Value::Conversion(Box::new(value)) } else { value }
    }

    /// Whether `into` may give one of the program's own types, and no query. The value then does
    /// not stand for the result, whose methods are another type's.
    pub(super) fn may_become_own_type(&self, value: &Value) -> bool {
        let wanted = match (value, value.known_type()) {
            (_, Some(ty)) => ty.definition.clone(),
            (Value::Query(draft), _) if draft.is_statement => Definition::Foreign("Gql".to_owned()),
            (Value::Query(_), _) => Definition::Foreign("Query".to_owned()),
            (Value::Filter(..), _) => Definition::Foreign("Filter".to_owned()),
            (Value::Order(..), _) => Definition::Foreign("Order".to_owned()),
            _ => return false,
        };
        let converts = |body: &usize| {
            let code = &self.program.bodies[*body];
            let [(_, source)] = code.parameters.as_slice() else { return false };
            matches!(code.owner_definition, Some(Definition::Type(_) | Definition::Model(_)))
                && code.owner.implemented.is_some()
                && self.type_of(&Context::of(*body), source).definition == wanted
        };
        let mut named =
            ["from", "try_from"].into_iter().flat_map(|it| self.program.bodies_named(it));
        named.any(converts) && !self.conversions.iter().any(|body| self.accepts(*body, value))
    }

    fn accepts(&self, conversion: usize, source: &Value) -> bool {
        let (_, parameter) = &self.program.bodies[conversion].parameters[0];
        let wanted = self.type_of(&Context::of(conversion), parameter).definition;
        match (source, source.known_type()) {
            (_, Some(ty)) => wanted == ty.definition || wanted == Definition::Generic,
            (Value::Text(_), _) => {
                matches!(wanted, Definition::Foreign(name) if name == "str" || name == "String")
            }
            (Value::List(_) | Value::Record(_), _) => {
                matches!(wanted, Definition::Foreign(_) | Definition::Generic)
            }
            _ => !source.is_part(),
        }
    }

    /// Puts a value through each conversion that takes it, and that gives the `target` if that is
    /// known.
    pub(super) fn convert(
        &mut self,
        source: &Value,
        target: Option<&KnownType>,
        span: Span,
    ) -> Values {
        let mut result = Values::new();
        let mut is_converted = false;
        for conversion in self.conversions.clone() {
            let Some(owner) = &self.program.bodies[conversion].owner.ty else { continue };
            let gives = self.type_of(&Context::of(conversion), owner);
            let is_target = |target: &KnownType| {
                target.definition == gives.definition
                    && target
                        .argument
                        .zip(gives.argument)
                        .is_none_or(|(wanted, given)| wanted == given)
            };
            if self.accepts(conversion, source) && target.is_none_or(is_target) {
                result.extend(self.convert_by(conversion, source, span));
                is_converted = true;
            }
        }
        if is_converted { result } else { source.clone().into_set() }
    }

    pub(super) fn convert_by(&mut self, conversion: usize, source: &Value, span: Span) -> Values {
        let arguments = vec![source.clone().into_set()];
        let result = self.call_body(conversion, &Callee::default(), arguments, span);
        match self.program.bodies[conversion].name.as_str() {
            "try_from" => self.step(&result, &Step::Element, span),
            _ => result,
        }
    }
}
