//! The clauses of a statement, by recursive descent. Classic GQL and Cloud Datastore's spellings
//! are one grammar here.

use super::lexer::{Kind, Token, error_at, tokenize};
use super::syntax::{Aggregation, Expression, Operand, Operator, Statement, Term};
use crate::planning::{Comparison, CountBy};
use crate::values::{AnyKey, Column, Direction, Error, KEY, Result, Value, limits};

/// Words that start a clause, and so are not taken for a missing name.
const CLAUSES: [&str; 6] = ["SELECT", "FROM", "WHERE", "ORDER", "LIMIT", "OFFSET"];
/// The other words that can follow a name.
const AFTER_NAME: [&str; 13] = [
    "ASC", "DESC", "IN", "NOT", "IS", "CONTAINS", "MATCHES", "AND", "OR", "GROUP", "OVER", "ALLOW",
    "HINT",
];

pub(super) struct Parser<'a> {
    source: &'a str,
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
    /// The projects that keys have named so far.
    pub(super) projects: Vec<String>,
}

pub(super) fn parse(source: &str) -> Result<Statement> {
    let mut parser = Parser::new(source)?;
    let statement = parser.statement()?;
    parser.eat(";");
    parser.end(
        "the end; clauses go FROM, WHERE, GROUP BY, ORDER BY, LIMIT, OFFSET, ALLOW FILTERING",
    )?;
    Ok(Statement { projects: parser.projects, ..statement })
}

pub(super) fn parse_key(source: &str, namespace: &str) -> Result<AnyKey> {
    let mut parser = Parser::new(source)?;
    let start = parser.peek();
    let key = match parser.operand()?.term {
        Term::Value(Value::Key(key)) => key,
        Term::BareKey(key) => key.in_namespace(namespace),
        _ => return Err(parser.error(start, "expected a key, such as KEY('Book', 7)")),
    };
    parser.end("the end of the key")?;
    Ok(key)
}

impl<'a> Parser<'a> {
    fn new(source: &'a str) -> Result<Self> {
        if source.len() > limits::GQL_BYTES {
            let limit = limits::GQL_BYTES;
            return Err(Error::invalid(format!("a GQL statement has at most {limit} bytes")));
        }
        Ok(Self { source, tokens: tokenize(source)?, at: 0, depth: 0, projects: Vec::new() })
    }

    fn end(&self, expected: &str) -> Result<()> {
        if self.peek().kind == Kind::End { Ok(()) } else { Err(self.expected(expected)) }
    }

    fn statement(&mut self) -> Result<Statement> {
        if !self.eat("AGGREGATE") {
            return self.select();
        }
        let aggregates = self.aggregates()?;
        self.expect("OVER")?;
        self.expect("(")?;
        let start = self.peek();
        let inner = self.select()?;
        self.expect(")")?;
        if !inner.aggregates.is_empty() || inner.count_by.is_some() {
            return Err(self.error(start, "an aggregate cannot be over another"));
        }
        let allows_filtering = self.allow_filtering()? || inner.allows_filtering;
        Ok(Statement { aggregates, allows_filtering, ..inner })
    }

    fn select(&mut self) -> Result<Statement> {
        self.expect("SELECT")?;
        let mut statement = Statement::default();
        self.selection(&mut statement)?;
        if self.eat("FROM") {
            statement.kind = Some(self.name("a kind")?);
        }
        if self.eat("WHERE") {
            statement.filter = Some(self.disjunction()?);
        }
        self.group_by(&statement)?;
        if self.eat("ORDER") {
            self.expect("BY")?;
            statement.sorts = self.separated(",", Self::sort)?;
        }
        self.window(&mut statement)?;
        self.hint()?;
        statement.allows_filtering = self.allow_filtering()?;
        Ok(statement)
    }

    /// Takes classic GQL's `HINT` clause, which has no effect.
    fn hint(&mut self) -> Result<()> {
        if !self.eat("HINT") {
            return Ok(());
        }
        if self.eat("ORDER_FIRST") || self.eat("FILTER_FIRST") || self.eat("ANCESTOR_FIRST") {
            return Ok(());
        }
        Err(self.expected("ORDER_FIRST, FILTER_FIRST or ANCESTOR_FIRST"))
    }

    fn allow_filtering(&mut self) -> Result<bool> {
        if !self.eat("ALLOW") {
            return Ok(false);
        }
        self.expect("FILTERING")?;
        Ok(true)
    }

    fn selection(&mut self, statement: &mut Statement) -> Result<()> {
        let start = self.peek();
        let property = |parser: &mut Self| parser.name("a property");
        // `SELECT COUNT(..`
        if !start.is("DISTINCT") && self.ahead(1).is("(") {
            statement.aggregates = self.aggregates()?;
            return Ok(());
        }
        // `SELECT tags, COUNT(..`
        if self.ahead(1).is(",") && self.ahead(3).is("(") {
            statement.count_by = Some(self.count_by()?);
            return Ok(());
        }
        let distinct = self.eat("DISTINCT");
        if distinct && self.eat_call("ON") {
            statement.distinct = self.separated(",", property)?;
            self.expect(")")?;
        }
        let mut selects_key = true;
        if !self.eat("*") {
            statement.projection = self.separated(",", property)?;
            selects_key = statement.projection.iter().any(|name| name == KEY);
            statement.projection.retain(|name| name != KEY);
            statement.keys_only = statement.projection.is_empty();
        }
        if !statement.distinct.is_empty() && statement.projection.is_empty() {
            return Err(self.error(start, "DISTINCT ON needs properties to select"));
        }
        // Results that are compared by their keys too are distinct as they are.
        if distinct && !selects_key && statement.distinct.is_empty() {
            statement.distinct = statement.projection.clone();
        }
        Ok(())
    }

    /// `tags, COUNT(*) AS articles`.
    fn count_by(&mut self) -> Result<CountBy> {
        let property = self.name("a property")?;
        self.expect(",")?;
        let start = self.peek();
        match self.aggregates()?.as_slice() {
            [(alias, Aggregation::Count { up_to: None })] if *alias != property => {
                Ok(CountBy { property: property.into(), alias: alias.clone().into() })
            }
            _ => {
                let message = "expected just COUNT(*), under another name than the property's";
                Err(self.error(start, message))
            }
        }
    }

    /// Takes `GROUP BY`, which must name the property that the selection counts by.
    fn group_by(&mut self, statement: &Statement) -> Result<()> {
        let start = self.peek();
        let mut grouped = None;
        if self.eat("GROUP") {
            self.expect("BY")?;
            grouped = Some(self.name("a property to group by")?);
        }
        let selected = statement.count_by.as_ref().map(|count_by| &*count_by.property);
        if grouped.as_deref() != selected {
            let message = "groups are counted as `SELECT a, COUNT(*) FROM Kind GROUP BY a`";
            return Err(self.error(start, message));
        }
        Ok(())
    }

    /// An aggregate without an alias is named as Cloud Datastore names it.
    fn aggregates(&mut self) -> Result<Vec<(String, Aggregation)>> {
        let mut unnamed = 0;
        let mut names = Vec::new();
        self.separated(",", |parser| {
            let start = parser.peek();
            let aggregate = parser.aggregate()?;
            let name = if parser.eat("AS") {
                parser.name("an alias")?
            } else {
                unnamed += 1;
                format!("property_{unnamed}")
            };
            if names.contains(&name) || names.len() == limits::QUERY_TERMS {
                return Err(
                    parser.error(start, "each aggregate, of 100 at most, needs its own alias")
                );
            }
            names.push(name.clone());
            Ok((name, aggregate))
        })
    }

    fn aggregate(&mut self) -> Result<Aggregation> {
        let aggregate = if self.eat_call("COUNT") {
            self.expect("*")?;
            Aggregation::Count { up_to: None }
        } else if self.eat_call("COUNT_UP_TO") {
            Aggregation::Count { up_to: Some(self.number("a count")?) }
        } else if self.eat_call("SUM") {
            Aggregation::Sum(self.name("a property")?)
        } else if self.eat_call("AVG") {
            Aggregation::Average(self.name("a property")?)
        } else if self.eat_call("MIN") {
            Aggregation::Min(self.name("a property")?)
        } else if self.eat_call("MAX") {
            Aggregation::Max(self.name("a property")?)
        } else {
            return Err(self.expected("COUNT, COUNT_UP_TO, SUM, AVG, MIN or MAX"));
        };
        self.expect(")")?;
        Ok(aggregate)
    }

    fn disjunction(&mut self) -> Result<Expression> {
        let any = self.separated("OR", |parser| {
            parser.separated("AND", Self::condition).map(Expression::All)
        })?;
        match <[_; 1]>::try_from(any) {
            Ok([only]) => Ok(only),
            Err(several) => Ok(Expression::Any(several)),
        }
    }

    fn condition(&mut self) -> Result<Expression> {
        if self.peek().is("(") {
            return self.parenthesized(Self::disjunction);
        }
        if self.peek().is("ANCESTOR") && self.ahead(1).is("IS") {
            self.at += 2;
            return Ok(Expression::Ancestor(self.operand()?));
        }
        if self.starts_with_value() {
            return self.condition_with_value_first();
        }
        let start = self.peek();
        let name = self.name("a condition")?;
        let operator = if let Some(operator) = self.comparison(false) {
            operator
        } else if self.eat("CONTAINS") {
            Operator::Equal
        } else if self.eat("MATCHES") {
            return Ok(Expression::Matches(name, self.operand()?));
        } else if self.eat("IN") {
            Operator::In
        } else if self.eat("NOT") {
            self.expect("IN")?;
            Operator::NotIn
        } else if self.eat("IS") {
            let operator = if self.eat("NOT") { Operator::NotEqual } else { Operator::Equal };
            let null = Operand { term: Term::Value(Value::Null), span: self.peek().span() };
            self.expect("NULL")?;
            return Ok(Expression::Test(name, operator, null));
        } else if self.eat("HAS") {
            self.expect("ANCESTOR")?;
            if name != KEY {
                return Err(self.error(start, "only `__key__` has an ancestor"));
            }
            return Ok(Expression::Ancestor(self.operand()?));
        } else {
            return Err(
                self.expected("=, !=, <, <=, >, >=, IN, NOT IN, CONTAINS, MATCHES or IS NULL")
            );
        };
        Ok(Expression::Test(name, operator, self.operand()?))
    }

    fn starts_with_value(&self) -> bool {
        let is_name = |at: usize| {
            matches!(self.ahead(at).kind, Kind::Word | Kind::Backquoted) && !self.is_value(at)
        };
        match self.peek().kind {
            // Double quotes hold a name here, except in `"a" IN tags`.
            Kind::Double => self.ahead(1).is("IN") && is_name(2),
            _ => self.is_value(0),
        }
    }

    /// `5 < x`, `'a' IN tags`, `KEY(..) HAS DESCENDANT __key__`.
    fn condition_with_value_first(&mut self) -> Result<Expression> {
        let operand = self.operand()?;
        if self.eat("HAS") {
            self.expect("DESCENDANT")?;
            self.expect(KEY)?;
            return Ok(Expression::Ancestor(operand));
        }
        let operator = if let Some(operator) = self.comparison(true) {
            operator
        } else if self.eat("IN") {
            Operator::Equal
        } else {
            return Err(self.expected("a comparison or IN"));
        };
        Ok(Expression::Test(self.name("a property")?, operator, operand))
    }

    /// Takes a comparison operator. It is `mirrored` if the value comes first: `5 < x` is `x > 5`.
    fn comparison(&mut self, mirrored: bool) -> Option<Operator> {
        let operator = match (self.peek().text, mirrored) {
            ("=", _) => Operator::Equal,
            ("!=", _) => Operator::NotEqual,
            ("<", false) | (">", true) => Operator::Compare(Comparison::Less),
            ("<=", false) | (">=", true) => Operator::Compare(Comparison::AtMost),
            (">", false) | ("<", true) => Operator::Compare(Comparison::Greater),
            (">=", false) | ("<=", true) => Operator::Compare(Comparison::AtLeast),
            _ => return None,
        };
        self.at += 1;
        Some(operator)
    }

    fn sort(&mut self) -> Result<Column> {
        let name = self.name("a property to sort by")?;
        if self.eat("DESC") {
            return Ok(Column::new(name, Direction::Descending));
        }
        self.eat("ASC");
        Ok(Column::new(name, Direction::Ascending))
    }

    fn window(&mut self, statement: &mut Statement) -> Result<()> {
        if self.eat("LIMIT") {
            if self.eat_call("FIRST") {
                statement.limit = self.separated(",", Self::count)?;
                self.expect(")")?;
            } else {
                let first = self.count()?;
                if self.eat(",") {
                    // `LIMIT offset, count`
                    statement.offset = vec![first];
                    statement.limit = vec![self.count()?];
                } else {
                    statement.limit = vec![first];
                }
            }
        }
        let keyword = self.peek();
        if self.eat("OFFSET") {
            if !statement.offset.is_empty() {
                return Err(self.error(keyword, "LIMIT has given the offset already"));
            }
            statement.offset.push(self.count()?);
            // In `@cursor +5` the plus is part of the number.
            if self.eat("+") || self.peek().text.starts_with('+') {
                statement.offset.push(self.count()?);
            }
        }
        Ok(())
    }

    fn count(&mut self) -> Result<Operand> {
        match self.peek().kind {
            Kind::Number | Kind::Binding => self.operand(),
            _ => Err(self.expected("a count")),
        }
    }

    pub(super) fn name(&mut self, what: &str) -> Result<String> {
        let mut token = self.peek();
        let mut name = match token.kind {
            Kind::Word if !CLAUSES.iter().any(|word| token.is(word)) || self.is_used_as_name() => {
                token.text.to_owned()
            }
            Kind::Double | Kind::Backquoted => token.as_name(),
            _ => return Err(self.expected(what)),
        };
        if name.is_empty() {
            return Err(self.error(token, "a name must not be empty"));
        }
        self.at += 1;
        while self.peek().continues_name(token) {
            token = self.peek();
            match token.kind {
                Kind::Word | Kind::Number => name.push_str(token.text),
                _ => name.push_str(&token.as_name()),
            }
            self.at += 1;
        }
        Ok(name)
    }

    /// `Order` is a common kind and `limit` a common property, so a keyword is a name wherever
    /// what follows could not follow the keyword.
    fn is_used_as_name(&self) -> bool {
        let next = self.ahead(1);
        let is_punctuation = matches!(next.kind, Kind::End | Kind::Symbol);
        if is_punctuation {
            return !next.is("(") && !next.is("*");
        }
        AFTER_NAME.iter().chain(&CLAUSES).any(|word| next.is(word))
    }

    pub(super) fn parenthesized<T>(
        &mut self,
        inner: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.depth == limits::GQL_NESTING {
            let message = format!("parentheses nest at most {} deep", self.depth);
            return Err(self.error(self.peek(), &message));
        }
        self.expect("(")?;
        self.depth += 1;
        let inside = inner(self)?;
        self.depth -= 1;
        self.expect(")")?;
        Ok(inside)
    }

    pub(super) fn separated<T>(
        &mut self,
        separator: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub(super) fn ahead(&self, distance: usize) -> Token<'a> {
        self.tokens[(self.at + distance).min(self.tokens.len() - 1)]
    }

    pub(super) fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.at += 1;
        token
    }

    /// Where the last token taken ends.
    pub(super) fn position(&self) -> usize {
        self.tokens.get(self.at.wrapping_sub(1)).map_or(0, |token| token.span().end)
    }

    /// Takes the next token if it is this keyword or symbol, and says whether it was.
    pub(super) fn eat(&mut self, word: &str) -> bool {
        let found = self.peek().is(word);
        if found {
            self.at += 1;
        }
        found
    }

    /// Takes a function's name and its opening parenthesis.
    pub(super) fn eat_call(&mut self, function: &str) -> bool {
        self.ahead(1).is("(") && self.eat(function) && self.eat("(")
    }

    pub(super) fn expect(&mut self, word: &str) -> Result<()> {
        if self.eat(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        self.error(self.peek(), &format!("expected {what}"))
    }

    pub(super) fn error(&self, token: Token<'_>, message: &str) -> Error {
        error_at(self.source, token.span(), message)
    }
}
