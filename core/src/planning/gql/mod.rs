//! GQL, in the classic dialect and with Cloud Datastore's spellings. This module parses a
//! statement and fills in its bindings; the rest is done as for any other query.

mod lexer;
mod literal;
mod parser;
mod resolved;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

pub use self::resolved::Resolved;
pub use self::syntax::Aggregation;
use self::syntax::{Expression, Operand, Operator, Statement, Term};
use crate::planning::{Condition, Spec, Test, Walk};
use crate::values::{AnyKey, Cursor, Error, IndexDefinition, Literal, Result, Value, Window};

/// A GQL statement, with the values of its bindings.
///
/// ```
/// # use kinstore_core::Gql;
/// let gql = Gql::parse("SELECT * FROM Greeting WHERE author = :1 LIMIT @count")?;
/// let gql = gql.bind(1, "ann").bind("count", 10);
/// # Ok::<(), kinstore_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Gql {
    source: Arc<str>,
    statement: Arc<Statement>,
    bindings: BTreeMap<String, Binding>,
}

#[derive(Clone, Debug)]
enum Binding {
    Value(Value),
    Cursor(Cursor),
}

impl Gql {
    /// Parses a statement. An error points at the token.
    pub fn parse(text: &str) -> Result<Self> {
        let statement = parser::parse(text)?.into();
        Ok(Self { source: text.into(), statement, bindings: BTreeMap::new() })
    }

    /// Reads a key that is written as in GQL, `KEY('Book', 7)`, or as its URL-safe text. One
    /// in GQL that has no `NAMESPACE(..)` is in the given namespace.
    pub fn key(text: &str, namespace: &str) -> Result<AnyKey> {
        if text.contains('(') { parser::parse_key(text, namespace) } else { text.trim().parse() }
    }

    /// Gives `:name` or `@name` a value. The name may be a position, counted from 1. A bound
    /// value is never read as GQL, so this is the way to query by users' text.
    #[must_use]
    pub fn bind(mut self, name: impl Display, value: impl Into<Value>) -> Self {
        self.bindings.insert(name.to_string(), Binding::Value(value.into()));
        self
    }

    /// Gives a binding in `OFFSET` the cursor to start at, or one in `LIMIT` the cursor to end at.
    #[must_use]
    pub fn bind_cursor(mut self, name: impl Display, cursor: Cursor) -> Self {
        self.bindings.insert(name.to_string(), Binding::Cursor(cursor));
        self
    }

    /// Tells the build not to follow this statement, because its text arrives at run time or its
    /// indexes are declared by hand. It changes nothing at run time.
    #[must_use]
    pub fn dynamic(self) -> Self {
        self
    }

    /// Whether the statement gives one row of `COUNT`, `SUM`, `AVG`, `MIN` or `MAX`, instead of
    /// results.
    pub fn is_aggregate(&self) -> bool {
        !self.statement.aggregates.is_empty()
    }

    /// Whether it has a `GROUP BY`. Each result is then a group, whose key is internal to the store
    /// and names no entity.
    pub fn is_grouped(&self) -> bool {
        self.statement.count_by.is_some()
    }

    /// Whether the statement has a `LIMIT` or an `OFFSET`, and so cannot be paged.
    pub fn is_bounded(&self) -> bool {
        !(self.statement.limit.is_empty() && self.statement.offset.is_empty())
    }

    /// Says, with no store, whether the statement is valid and these composite indexes serve it.
    /// Bindings need no values for this.
    pub fn check(&self, indexes: &[IndexDefinition]) -> Result<()> {
        self.outline()?.check(indexes, Walk::Forward)
    }

    /// The indexes that the statement needs besides `indexes`. Each side of an `OR` may lack one of
    /// its own.
    pub fn missing_indexes(&self, indexes: &[IndexDefinition]) -> Result<Vec<IndexDefinition>> {
        let mut all = indexes.to_vec();
        while let Err(error) = self.check(&all) {
            match error.missing_index() {
                Some(missing) if !all.contains(missing) => all.push(missing.clone()),
                _ => return Err(error),
            }
        }
        Ok(all.split_off(indexes.len()))
    }

    /// The query, with a placeholder for each binding that has no value.
    #[doc(hidden)]
    pub fn outline(&self) -> Result<Spec> {
        let resolver = Resolver { gql: self, namespace: "", placeholders: true };
        let (spec, _) = resolver.query()?;
        Ok(spec)
    }

    /// The query with its bindings' values, and with each bare key in `namespace`.
    pub(crate) fn resolve(&self, namespace: &str) -> Result<(Spec, Window)> {
        Resolver { gql: self, namespace, placeholders: false }.query()
    }

    pub(crate) fn is_keys_only(&self) -> bool {
        self.statement.keys_only
    }

    pub(crate) fn aggregates(&self) -> &[(String, Aggregation)] {
        &self.statement.aggregates
    }
}

/// Puts a statement and its bindings together.
struct Resolver<'a> {
    gql: &'a Gql,
    namespace: &'a str,
    /// Whether a binding without a value gets a placeholder, instead of being an error.
    placeholders: bool,
}

/// What a `LIMIT` or an `OFFSET` gives.
#[derive(Default)]
struct Bound {
    count: Option<usize>,
    cursor: Option<Cursor>,
}

impl Resolver<'_> {
    fn query(&self) -> Result<(Spec, Window)> {
        let statement = &*self.gql.statement;
        let names = |names: &[String]| names.iter().map(|name| name.clone().into()).collect();
        let mut spec = Spec {
            kind: statement.kind.clone().map(Into::into),
            sorts: statement.sorts.clone(),
            projection: names(&statement.projection),
            distinct: names(&statement.distinct),
            allows_filtering: statement.allows_filtering,
            count_by: statement.count_by.clone(),
            ..Spec::default()
        };
        if let Some(filter) = &statement.filter {
            spec.conditions.push(self.condition(filter, Some(&mut spec.ancestor))?);
        }
        let limit = self.bound(&statement.limit)?;
        let offset = self.bound(&statement.offset)?;
        let window = Window {
            limit: limit.count,
            offset: offset.count.unwrap_or(0),
            start: offset.cursor,
            end: limit.cursor,
        };
        Ok((spec, window))
    }

    /// An ancestor filter is not a condition: its key is written to `ancestor`. Inside an `OR`,
    /// `ancestor` is `None`, and an ancestor filter is refused.
    fn condition(
        &self,
        expression: &Expression,
        mut ancestor: Option<&mut Option<AnyKey>>,
    ) -> Result<Condition> {
        Ok(match expression {
            Expression::Test(name, operator, operand) => {
                Condition::Test(name.clone().into(), self.test(*operator, operand)?)
            }
            Expression::Matches(name, operand) => self.search(name, operand)?,
            Expression::All(parts) => {
                let parts = parts.iter().map(|part| self.condition(part, ancestor.as_deref_mut()));
                Condition::All(parts.collect::<Result<_>>()?)
            }
            Expression::Any(parts) => {
                let parts = parts.iter().map(|part| self.condition(part, None));
                Condition::Any(parts.collect::<Result<_>>()?)
            }
            Expression::Ancestor(operand) => {
                let problem = match (ancestor, self.value(operand)?) {
                    (Some(ancestor @ None), Value::Key(key)) => {
                        *ancestor = Some(key);
                        return Ok(Condition::All(Vec::new()));
                    }
                    (Some(None), _) => "an ancestor must be a key",
                    (Some(Some(_)), _) => "a query has only one ancestor",
                    (None, _) => "the ancestor holds for the whole query; put it outside the OR",
                };
                return Err(self.error(operand, problem));
            }
        })
    }

    fn search(&self, name: &str, operand: &Operand) -> Result<Condition> {
        let text = match self.value(operand)? {
            Value::String(text) => text,
            // The binding has no value yet. Every word needs the same index, so any will do.
            Value::Key(_) if self.placeholders && matches!(operand.term, Term::Binding(_)) => {
                "word".to_owned()
            }
            _ => return Err(self.error(operand, "expected text to search for")),
        };
        Condition::matches(name, &text).map_err(|error| self.error(operand, &error.to_string()))
    }

    fn test(&self, operator: Operator, operand: &Operand) -> Result<Test> {
        let literal = |value: &Value| match value {
            Value::List(_) | Value::Entity(_) => {
                Err(self.error(operand, "expected a single value"))
            }
            _ => value.to_literal().map_err(|error| self.error(operand, &error.to_string())),
        };
        let value = self.value(operand)?;
        let literals = || match (&value, &operand.term) {
            (Value::List(values), _) => values.iter().map(literal).collect(),
            (_, Term::Binding(name)) if !self.gql.bindings.contains_key(name) => {
                // The binding has no value yet, so plan for a list with several values.
                Ok(vec![Literal::placeholder(1), Literal::placeholder(2)])
            }
            _ => Err(self.error(operand, "expected a list of values, such as (1, 2)")),
        };
        Ok(match operator {
            Operator::Equal => Test::In(vec![literal(&value)?]),
            Operator::NotEqual => Test::NotIn(vec![literal(&value)?]),
            Operator::In => Test::In(literals()?),
            Operator::NotIn => Test::NotIn(literals()?),
            Operator::Compare(comparison) => Test::Compare(comparison, literal(&value)?),
        })
    }

    fn value(&self, operand: &Operand) -> Result<Value> {
        match &operand.term {
            Term::Value(value) => Ok(value.clone()),
            Term::BareKey(key) => Ok(Value::Key(key.in_namespace(self.namespace))),
            Term::List(items) => {
                items.iter().map(|item| self.value(item)).collect::<Result<_>>().map(Value::List)
            }
            Term::Binding(name) => match self.gql.bindings.get(name) {
                Some(Binding::Value(value)) => Ok(value.clone()),
                Some(Binding::Cursor(_)) => {
                    Err(self.error(operand, "a cursor belongs in LIMIT or OFFSET"))
                }
                None if self.placeholders => {
                    // Numbered by its place in the text, so that no two placeholders are equal.
                    Ok(Value::Key(AnyKey::placeholder(operand.span.end as i64)))
                }
                None => Err(self.error(operand, "this binding has no value")),
            },
        }
    }

    /// The count and the cursor of a `LIMIT` or an `OFFSET`.
    fn bound(&self, operands: &[Operand]) -> Result<Bound> {
        let mut bound = Bound::default();
        for operand in operands {
            let repeated = || self.error(operand, "expected one cursor and one count");
            if let Term::Binding(name) = &operand.term {
                match self.gql.bindings.get(name) {
                    None if self.placeholders => continue,
                    Some(Binding::Cursor(_)) if bound.cursor.is_some() => return Err(repeated()),
                    Some(Binding::Cursor(cursor)) => {
                        bound.cursor = Some(cursor.clone());
                        continue;
                    }
                    _ => {}
                }
            }
            let Value::Integer(count @ 0..) = self.value(operand)? else {
                return Err(self.error(operand, "expected a whole number, 0 or more"));
            };
            if bound.count.is_some() {
                return Err(repeated());
            }
            bound.count = Some(count.try_into().unwrap_or(usize::MAX));
        }
        Ok(bound)
    }

    fn error(&self, operand: &Operand, message: &str) -> Error {
        lexer::error_at(&self.gql.source, operand.span.clone(), message)
    }
}
