//! Converting the operands of a query that no model has checked to their properties' declared types.

use crate::catalogue::{Declaration, Declarations, Domain, nearest_f32};
use crate::planning::{Condition, Spec};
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
