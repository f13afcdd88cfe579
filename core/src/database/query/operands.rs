//! Converting a query's operands to the types that indexes hold.

use crate::catalogue::{Declaration, Declarations, Domain, nearest_f32};
use crate::planning::{Comparison, Condition, Spec, Test};
use crate::values::{Error, Literal, Result, Type, Value, decimal};

impl Spec {
    /// Converts each operand to its property's declared type, or refuses it.
    pub(super) fn convert(&mut self, declarations: Declarations<'_>) -> Result<()> {
        let mut conditions: Vec<_> = self.conditions.iter_mut().collect();
        while let Some(condition) = conditions.pop() {
            match condition {
                Condition::All(parts) | Condition::Any(parts) => conditions.extend(parts),
                Condition::Test(name, test) => {
                    let Some(declared) = declarations.get(name) else { continue };
                    for operand in test.operands_mut() {
                        convert(operand, declared).map_err(|error| error.in_property(name))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether it tests a property whose values may be compressed bytes.
    pub(super) fn may_test_compressed_bytes(&self, declarations: Declarations<'_>) -> bool {
        // Groups are counted under one value of each equality.
        if self.count_by.is_some() || !declarations.kind.is_some_and(|it| it.has_datastore_forms) {
            return false;
        }
        let mut tests_bytes = false;
        for condition in &self.conditions {
            condition.each_test(&mut |name, _| tests_bytes |= is_any_bytes(name, declarations));
        }
        tests_bytes
    }

    /// Has each test of bytes take the same text alike. An index holds the contents of a compressed
    /// value as text if they are UTF-8, whichever of the two a model reads them as.
    pub(super) fn match_compressed_bytes(&mut self, declarations: Declarations<'_>) {
        let mut conditions: Vec<_> = self.conditions.iter_mut().collect();
        while let Some(condition) = conditions.pop() {
            match condition {
                Condition::All(parts) | Condition::Any(parts) => conditions.extend(parts),
                Condition::Test(name, test) if is_any_bytes(name, declarations) => match_text(test),
                Condition::Test(..) => {}
            }
        }
    }
}

fn is_any_bytes(name: &str, declarations: Declarations<'_>) -> bool {
    declarations.get(name).is_some_and(|it| it.ty == Type::Bytes && it.domain.is_none())
}

fn match_text(test: &mut Test) {
    let as_text = |operand: &Literal| {
        let bytes = operand.get().payload();
        let is_text = operand.get().ty() == Type::Bytes && str::from_utf8(bytes).is_ok();
        is_text.then(|| Literal::raw(Type::String, bytes))
    };
    match test {
        Test::In(operands) | Test::NotIn(operands) => {
            let texts: Vec<_> = operands.iter().filter_map(as_text).collect();
            operands.extend(texts);
        }
        // Text sorts just before the same bytes, so the other two comparisons are right as they
        // are.
        Test::Compare(Comparison::Less | Comparison::AtLeast, operand) => {
            if let Some(text) = as_text(operand) {
                *operand = text;
            }
        }
        Test::Compare(..) | Test::StartsWith(_) => {}
    }
}

fn convert(operand: &mut Literal, declared: &Declaration) -> Result<()> {
    if declared.domain == Some(Domain::Decimal) && operand.get().ty() != Type::Null {
        return convert_to_decimal(operand);
    }
    if operand.get().ty() != declared.ty {
        convert_type(operand, declared)?;
    }
    if operand.get().ty() == Type::Float && declared.is_f32() {
        *operand = Value::Float(nearest_f32(operand.get().float()?)).to_literal()?;
    }
    Ok(())
}

/// A decimal is compared with a number, or with the text of one, which keeps every digit.
fn convert_to_decimal(operand: &mut Literal) -> Result<()> {
    let plain = match Value::decode(operand.get())? {
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::String(text) => decimal::from_sortable(&text).unwrap_or(text),
        _ => String::new(),
    };
    let refused = || Error::invalid(format!("it is a decimal, and {operand:?} is not one"));
    *operand = Value::String(decimal::to_sortable(&plain).ok_or_else(refused)?).to_literal()?;
    Ok(())
}

fn convert_type(operand: &mut Literal, declared: &Declaration) -> Result<()> {
    // Beyond this, a float and an integer that look alike may differ.
    let exact = |number: f64| number.abs() <= 2f64.powi(53) && number.fract() == 0.0;
    let converted = match (Value::decode(operand.get())?, declared.ty) {
        (Value::Null, _) if declared.allows_null() => Some(Value::Null),
        (Value::Integer(number), Type::Float) => {
            (number.unsigned_abs() <= 1 << 53).then_some(Value::Float(number as f64))
        }
        (Value::Float(number), Type::Integer) => {
            exact(number).then_some(Value::Integer(number as i64))
        }
        (Value::String(text), Type::Bytes) => Some(Value::Bytes(text.into_bytes())),
        (Value::String(text), Type::Timestamp) => {
            crate::values::parse_time(&text).ok().map(|(micros, _)| Value::Timestamp(micros))
        }
        _ => None,
    };
    let refused = || Error::invalid(format!("it is {declared}, and {operand:?} is not one"));
    *operand = converted.ok_or_else(refused)?.to_literal()?;
    Ok(())
}
