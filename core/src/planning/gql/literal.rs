//! The values of a statement: numbers, strings, bindings, and calls such as `KEY(..)`.

use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time, date};

use super::lexer::{Kind, Token};
use super::parser::Parser;
use super::syntax::{Operand, Term};
use crate::values::{AnyKey, GeoPoint, Id, Result, Value, civil_micros, decode_base64, parse_time};

impl Parser<'_> {
    /// Whether the token this far ahead can only start a value.
    pub(super) fn is_value(&self, distance: usize) -> bool {
        let token = self.ahead(distance);
        matches!(token.kind, Kind::Number | Kind::Single | Kind::Binding)
            || ["TRUE", "FALSE", "NULL"].iter().any(|word| token.is(word))
            || (token.kind == Kind::Word && self.ahead(distance + 1).is("("))
    }

    pub(super) fn operand(&mut self) -> Result<Operand> {
        let token = self.peek();
        let term = if token.kind == Kind::Binding {
            Term::Binding(self.advance().text[1..].to_owned())
        } else if self.eat("ARRAY") || token.is("(") {
            Term::List(self.parenthesized(Self::list_items)?)
        } else if token.kind == Kind::Word && self.ahead(1).is("(") {
            self.advance();
            self.parenthesized(|parser| parser.call(token))?
        } else {
            Term::Value(self.value()?)
        };
        Ok(Operand { term, span: token.at..self.position() })
    }

    fn list_items(&mut self) -> Result<Vec<Operand>> {
        if self.peek().is(")") {
            return Ok(Vec::new());
        }
        self.separated(",", Self::operand)
    }

    fn value(&mut self) -> Result<Value> {
        let token = self.peek();
        Ok(match token.kind {
            Kind::Single | Kind::Double => Value::String(self.string()?),
            Kind::Number if token.text.contains(['.', 'e', 'E']) => Value::Float(self.float()?),
            Kind::Number => Value::Integer(self.number("an integer of at most 64 bits")?),
            _ if self.eat("TRUE") => Value::Bool(true),
            _ if self.eat("FALSE") => Value::Bool(false),
            _ if self.eat("NULL") => Value::Null,
            _ => return Err(self.expected("a value; a string goes in 'single quotes'")),
        })
    }

    fn call(&mut self, function: Token<'_>) -> Result<Term> {
        let first = self.peek();
        let value = match function.text.to_ascii_uppercase().as_str() {
            "KEY" => return self.key(),
            "DATETIME" | "DATE" | "TIME" => Value::Timestamp(self.time(function)?),
            "BLOB" => decode_base64(&self.string()?)
                .map(Value::Bytes)
                .ok_or_else(|| self.error(first, "this is not base64"))?,
            "GEOPT" => {
                let latitude = self.float()?;
                self.expect(",")?;
                Value::GeoPoint(GeoPoint { latitude, longitude: self.float()? })
            }
            "USER" => return Err(self.error(function, "there are no user values; use a string")),
            _ => {
                let known = "expected KEY, DATETIME, DATE, TIME, GEOPT, BLOB or ARRAY";
                return Err(self.error(function, known));
            }
        };
        // Encoding refuses a time or a point that is out of range.
        value.to_literal().map_err(|error| self.error(first, &error.to_string()))?;
        Ok(Term::Value(value))
    }

    fn key(&mut self) -> Result<Term> {
        let first = self.peek();
        if first.kind == Kind::Single && self.ahead(1).is(")") {
            let message = "expected a kind and an id, or the text form of a key";
            let key = self.string()?.parse().map_err(|_| self.error(first, message))?;
            return Ok(Term::Value(Value::Key(key)));
        }
        // A store is one project, so only the server heeds the project's name.
        let project = self.qualifier("PROJECT")?;
        self.projects.extend(project);
        let namespace = self.qualifier("NAMESPACE")?;
        let path = self.separated(",", Self::path_element)?;
        let path = path.iter().map(|(kind, id)| (kind.as_str(), id.clone()));
        let key = AnyKey::from_path(namespace.as_deref().unwrap_or_default(), path)
            .ok_or_else(|| self.expected("a kind"))?;
        key.check_as_value().map_err(|error| self.error(first, &error.to_string()))?;
        Ok(if namespace.is_some() { Term::Value(Value::Key(key)) } else { Term::BareKey(key) })
    }

    /// One kind and its id or name, as in `'Book', 7`.
    fn path_element(&mut self) -> Result<(String, Id<'static>)> {
        let kind = match self.peek().kind {
            Kind::Single | Kind::Double => self.string()?,
            _ => self.name("a kind")?,
        };
        if !self.eat(",") {
            return Err(self.expected("a comma, and then this kind's id or name"));
        }
        let id = match self.peek().kind {
            Kind::Number => Id::Number(self.number("an id")?),
            _ => Id::Name(self.string()?.into()),
        };
        Ok((kind, id))
    }

    /// The text of an optional `PROJECT('..'),` or `NAMESPACE('..'),` at the start of a key.
    fn qualifier(&mut self, function: &str) -> Result<Option<String>> {
        if !self.eat_call(function) {
            return Ok(None);
        }
        let text = self.string()?;
        self.expect(")")?;
        self.expect(",")?;
        Ok(Some(text))
    }

    fn time(&mut self, function: Token<'_>) -> Result<i64> {
        let first = self.peek();
        let micros = if first.kind == Kind::Number {
            let numbers = self.separated(",", |parser| parser.number("a small integer"))?;
            let (day, time) = match (numbers.split_first_chunk(), numbers.len()) {
                (_, ..=4) if function.is("TIME") => (&[1970, 1, 1], &*numbers),
                (Some(parts), 3) if function.is("DATE") => parts,
                (Some(parts), ..=7) if function.is("DATETIME") => parts,
                _ => {
                    return Err(
                        self.error(first, "DATE takes 3 numbers, TIME 1 to 4, and DATETIME 3 to 7")
                    );
                }
            };
            time_of_numbers(*day, time)
        } else {
            time_of_text(function, &self.string()?)
        };
        micros.map_err(|error| self.error(first, &format!("this is no date or time: {error}")))
    }

    fn string(&mut self) -> Result<String> {
        let token = self.peek();
        if !matches!(token.kind, Kind::Single | Kind::Double) {
            return Err(self.expected("a string"));
        }
        self.advance().unquoted().map_err(|problem| self.error(token, problem))
    }

    fn float(&mut self) -> Result<f64> {
        let token = self.peek();
        let float: f64 = self.number("a number")?;
        if float.is_finite() { Ok(float) } else { Err(self.error(token, "this is too large")) }
    }

    pub(super) fn number<T: FromStr>(&mut self, what: &str) -> Result<T> {
        let token = self.peek();
        if token.kind != Kind::Number {
            return Err(self.expected(what));
        }
        let number = token.text.parse().map_err(|_| self.expected(what))?;
        self.advance();
        Ok(number)
    }
}

/// `time` is the hour, minute, second and microsecond, of which those left out are 0.
fn time_of_numbers([year, month, day]: [i32; 3], time: &[i32]) -> Result<i64, jiff::Error> {
    let part = |at: usize| time.get(at).copied().unwrap_or(0);
    // A number that does not fit becomes one that is out of range.
    let small = |number: i32| i8::try_from(number).unwrap_or(i8::MAX);
    let day = Date::new(year.try_into().unwrap_or(i16::MAX), small(month), small(day))?;
    let time =
        Time::new(small(part(0)), small(part(1)), small(part(2)), part(3).saturating_mul(1_000))?;
    Ok(civil_micros(day.to_datetime(time)))
}

/// Classic GQL's forms, unlike RFC 3339, may leave out leading zeros.
fn time_of_text(function: Token<'_>, text: &str) -> Result<i64, jiff::Error> {
    if function.is("TIME") {
        let time = text.parse().or_else(|error| Time::strptime("%H:%M:%S", text).or(Err(error)))?;
        return Ok(civil_micros(date(1970, 1, 1).to_datetime(time)));
    }
    let error = match parse_time(text) {
        Ok((micros, _)) => return Ok(micros),
        Err(error) => error,
    };
    let classic = if function.is("DATE") {
        Date::strptime("%Y-%m-%d", text).map(DateTime::from)
    } else {
        DateTime::strptime("%Y-%m-%d %H:%M:%S", text)
    };
    // `%Y` would also take the 20 of `20-01-31` for a year.
    let has_century = text.find('-') == Some(4);
    match classic {
        Ok(time) if has_century => Ok(civil_micros(time)),
        _ => Err(error),
    }
}
