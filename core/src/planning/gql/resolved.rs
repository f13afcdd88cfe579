//! A statement with its bindings' values, as plain data, for the server to put in its protocol's
//! form.

use super::syntax::{Expression, Operand, Term};
use super::{Aggregation, Gql};
use crate::planning::Spec;
use crate::values::{Cursor, Literal, Result, Value, Window};

#[doc(hidden)]
#[derive(Debug)]
pub struct Resolved {
    pub spec: Spec,
    pub is_keys_only: bool,
    pub start: Option<Cursor>,
    pub end: Option<Cursor>,
    pub offset: usize,
    pub limit: Option<usize>,
    /// Each with its alias.
    pub aggregations: Vec<(String, Aggregation)>,
    /// The projects that its literal keys name. The keys themselves have none.
    pub projects: Vec<String>,
}

impl Gql {
    /// Fills in the bindings. A key that names no namespace is put in `namespace`.
    #[doc(hidden)]
    pub fn __resolve(&self, namespace: &str) -> Result<Resolved> {
        let (spec, Window { start, end, offset, limit }) = self.resolve(namespace)?;
        let aggregations = self.aggregates().to_vec();
        Ok(Resolved {
            spec,
            is_keys_only: self.is_keys_only(),
            start,
            end,
            offset,
            limit,
            aggregations,
            projects: self.statement.projects.clone(),
        })
    }

    /// Refuses a statement that has a literal other than null: its values must be bindings.
    #[doc(hidden)]
    pub fn __refuse_literals(&self) -> Result<()> {
        let statement = &*self.statement;
        let in_filter = statement.filter.as_ref().and_then(first_literal_in);
        let in_window = || statement.limit.iter().chain(&statement.offset).find_map(first_literal);
        match in_filter.or_else(in_window) {
            Some(literal) => {
                let message = "this request allows no literals; bind the value";
                Err(super::lexer::error_at(&self.source, literal.span.clone(), message))
            }
            None => Ok(()),
        }
    }
}

impl Literal {
    #[doc(hidden)]
    pub fn __to_value(&self) -> Result<Value> {
        Value::decode(self.get())
    }
}

fn first_literal_in(expression: &Expression) -> Option<&Operand> {
    match expression {
        Expression::Test(_, _, operand)
        | Expression::Matches(_, operand)
        | Expression::Ancestor(operand) => first_literal(operand),
        Expression::All(parts) | Expression::Any(parts) => parts.iter().find_map(first_literal_in),
    }
}

fn first_literal(operand: &Operand) -> Option<&Operand> {
    match &operand.term {
        Term::Binding(_) | Term::Value(Value::Null) => None,
        Term::List(items) => items.iter().find_map(first_literal),
        Term::Value(_) | Term::BareKey(_) => Some(operand),
    }
}
