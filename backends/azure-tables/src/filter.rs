//! Conditions on rows, and their OData text.
//!
//! A column's name is checked and a value is written as a literal, so neither can change the
//! shape of a filter. A filter that cannot be sent fails when its query runs.

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Not};

use crate::{
    ColumnType, Error, Field, Result, Value,
    limits::{self, MAX_COMPARISONS},
    value::EdmTime,
};

/// A column to compare, whose values are read as `T`.
///
/// [`TableRow`](macro@crate::TableRow) derives one for each field, and [`column()`] makes one of
/// any name. A comparison holds only for rows that have the column with the same Edm type, so a
/// typed column converts its operand, and refuses one of another type:
///
/// ```compile_fail,E0277
/// kinstore_azure_tables::Column::<i64>::new("Visits").eq("many");
/// ```
pub struct Column<'a, T = Value> {
    name: &'a str,
    field: PhantomData<fn() -> T>,
}

/// The column of this name, which may be `PartitionKey`, `RowKey` or `Timestamp`.
pub fn column(name: &str) -> Column<'_> {
    Column::new(name)
}

impl<'a, T> Column<'a, T> {
    /// The column of this name, to be compared with values of one type.
    pub const fn new(name: &'a str) -> Self {
        Self { name, field: PhantomData }
    }

    /// The column's name in the table.
    pub const fn name(self) -> &'a str {
        self.name
    }
}

macro_rules! comparisons {
    ($($operator:ident $meaning:literal),*) => {$(
        #[doc = concat!("Matches rows where the column is ", $meaning, " `value`.")]
        pub fn $operator(self, value: impl Into<T::Present>) -> Filter {
            Filter::compare(self.name, stringify!($operator), &value.into().to_value())
        }
    )*};
}

impl<T: Field> Column<'_, T> {
    comparisons! {
        eq "equal to", ne "other than", gt "above", ge "at least", lt "below", le "at most"
    }
}

impl<T> Clone for Column<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Column<'_, T> {}

impl<T> fmt::Debug for Column<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Column").field(&self.name).finish()
    }
}

/// A condition on rows. Combine filters with [`and`](Self::and), [`or`](Self::or) and `!`.
///
/// ```
/// use kinstore_azure_tables::column;
///
/// let filter = column("Name").eq("O'Brien").and(!column("Visits").lt(10_i64));
/// assert_eq!(filter.to_odata()?, "Name eq 'O''Brien' and (not (Visits lt 10L))");
/// # Ok::<(), kinstore_azure_tables::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter(Result<Expression, String>);

#[derive(Clone, Debug)]
struct Expression {
    text: String,
    comparisons: usize,
    form: Form,
}

/// The outermost operator, which decides where parentheses are needed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Comparison,
    /// Operands joined by this operator, `and` or `or`.
    Chain(&'static str),
    /// A negation or raw text, which is always put in parentheses.
    Other,
}

impl Filter {
    /// A filter in OData's own syntax. Never build the text from a user's input: it is sent as it
    /// is, once its quotes and parentheses are seen to balance.
    pub fn raw(text: impl Into<String>) -> Self {
        let text = text.into();
        let comparisons = count_comparisons(&text);
        let expression =
            comparisons.map(|comparisons| Expression { text, comparisons, form: Form::Other });
        Self::checked(expression)
    }

    /// Matches rows that match both.
    pub fn and(self, other: Self) -> Self {
        self.join("and", other)
    }

    /// Matches rows that match either. The service cannot seek on an `or` of keys, and scans.
    pub fn or(self, other: Self) -> Self {
        self.join("or", other)
    }

    /// The text of `$filter`, or the reason that the service would refuse it.
    pub fn to_odata(&self) -> Result<&str> {
        match &self.0 {
            Ok(expression) => Ok(&expression.text),
            Err(why) => Err(Error::invalid(why).context("filter")),
        }
    }

    /// Matches one partition. The key must be valid for a row, which a range's bounds need not be.
    pub(crate) fn partition(key: &str) -> Self {
        match limits::check_key("PartitionKey", key) {
            Ok(()) => column("PartitionKey").eq(key),
            Err(error) => Self::checked(Err(error)),
        }
    }

    /// Makes the filter, which holds an error if it has too many comparisons.
    fn checked(expression: Result<Expression>) -> Self {
        let checked = expression.and_then(|expression| {
            limits::check_count(expression.comparisons, MAX_COMPARISONS, "comparisons")?;
            Ok(expression)
        });
        Self(checked.map_err(|error| error.to_string()))
    }

    fn compare(name: &str, operator: &str, value: &Value) -> Self {
        Self::checked(literal(name, value).map(|literal| Expression {
            text: format!("{name} {operator} {literal}"),
            comparisons: 1,
            form: Form::Comparison,
        }))
    }

    fn join(self, operator: &'static str, other: Self) -> Self {
        let (left, right) = match (self.0, other.0) {
            (Ok(left), Ok(right)) => (left, right),
            (Err(why), _) | (_, Err(why)) => return Self(Err(why)),
        };
        let form = Form::Chain(operator);
        Self::checked(Ok(Expression {
            text: format!("{} {operator} {}", left.as_operand_of(form), right.as_operand_of(form)),
            comparisons: left.comparisons + right.comparisons,
            form,
        }))
    }
}

impl Not for Filter {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(|inner| Expression {
            text: format!("not ({})", inner.text),
            form: Form::Other,
            ..inner
        }))
    }
}

impl Expression {
    /// The text, in parentheses if the outer operator needs them.
    fn as_operand_of(&self, outer: Form) -> Cow<'_, str> {
        if self.form == Form::Comparison || self.form == outer {
            Cow::Borrowed(&self.text)
        } else {
            Cow::Owned(format!("({})", self.text))
        }
    }
}

/// The value as an OData literal. It also checks the name of the column that it is compared with.
fn literal(name: &str, value: &Value) -> Result<String> {
    limits::check_column_name(name)?;
    limits::check_value(name, value)?;
    if matches!(name, "true" | "false" | "null" | "not") {
        return Err(Error::invalid(format!("OData would not read {name:?} as a column's name")));
    }
    Ok(match value {
        Value::String(text) => format!("'{}'", text.replace('\'', "''")),
        Value::Binary(bytes) => {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("X'{hex}'")
        }
        Value::Boolean(flag) => flag.to_string(),
        Value::Int32(n) => n.to_string(),
        Value::Int64(n) => format!("{n}L"),
        Value::Double(x) if !x.is_finite() => {
            return Err(Error::invalid(format!("column {name:?} cannot be compared with {x}")));
        }
        // Without a point, it would be an Int32.
        Value::Double(x) if x.fract() == 0.0 => format!("{x}.0"),
        Value::Double(x) => x.to_string(),
        Value::DateTime(time) => format!("datetime'{}'", EdmTime(*time)),
        Value::Guid(id) => format!("guid'{id}'"),
    })
}

/// Counts the comparisons in raw text. It also checks that quotes and parentheses balance, so that
/// the text cannot escape the parentheses that it will be put in.
fn count_comparisons(text: &str) -> Result<usize> {
    if text.trim().is_empty() {
        return Err(Error::invalid("it is empty"));
    }
    if !text.matches('\'').count().is_multiple_of(2) {
        return Err(Error::invalid("a quote is not closed; write a quote in a string as ''"));
    }
    if !parentheses_balance(text) {
        return Err(Error::invalid("its parentheses do not balance"));
    }
    let words =
        outside_strings(text).flat_map(|piece| piece.split(|c| !unicode_ident::is_xid_continue(c)));
    Ok(words.filter(|word| matches!(*word, "eq" | "ne" | "gt" | "ge" | "lt" | "le")).count())
}

fn parentheses_balance(text: &str) -> bool {
    let mut depth = 0_usize;
    for c in outside_strings(text).flat_map(str::chars) {
        match c {
            '(' => depth += 1,
            ')' if depth == 0 => return false,
            ')' => depth -= 1,
            _ => {}
        }
    }
    depth == 0
}

/// The pieces of a filter that are not inside string literals. Split at its quotes, those are
/// every other piece, since a doubled quote in a string only adds an empty one.
fn outside_strings(text: &str) -> impl Iterator<Item = &str> {
    text.split('\'').step_by(2)
}
