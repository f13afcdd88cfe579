//! Property transforms: changes that a commit makes to what is stored, such as adding to a number.

use std::cmp::Ordering;

use super::masks::Path;
use crate::failure::{Failure, Result};
use crate::proto;
use crate::proto::property_transform::{ServerValue, TransformType};
use crate::proto::value::ValueType;
use crate::values::{Properties, time_to_proto};

/// The most comparisons that one transform of an array makes.
const MOST_COMPARISONS: usize = 20_000_000;

/// Applies a transform, and gives its result: the new value or, for an array, null.
pub(super) fn apply(
    transform: &proto::PropertyTransform,
    properties: &mut Properties,
    request_time: i64,
) -> Result<proto::Value> {
    let path = Path::parse(&transform.property)?;
    let mut value = path.take(properties).unwrap_or_default();
    let current = value.value_type.take();
    let Some(transform_type) = &transform.transform_type else {
        return Err(Failure::invalid("a transform has no type"));
    };
    let new = match transform_type {
        TransformType::SetToServerValue(what) if *what == ServerValue::RequestTime as i32 => {
            // Datastore gives this in whole milliseconds.
            ValueType::TimestampValue(time_to_proto(request_time / 1_000 * 1_000))
        }
        TransformType::SetToServerValue(_) => {
            return Err(Failure::invalid("the only server value is REQUEST_TIME"));
        }
        TransformType::Increment(operand) => with_number(current, operand, Number::add)?,
        TransformType::Maximum(operand) => with_number(current, operand, Number::max)?,
        TransformType::Minimum(operand) => with_number(current, operand, Number::min)?,
        TransformType::AppendMissingElements(given) => with_elements(current, given, |elements| {
            for element in &given.values {
                if !elements.iter().any(|other| is_equivalent(element, other)) {
                    elements.push(element.clone());
                }
            }
        })?,
        TransformType::RemoveAllFromArray(given) => with_elements(current, given, |elements| {
            elements
                .retain(|element| !given.values.iter().any(|other| is_equivalent(element, other)));
        })?,
    };
    let is_array = matches!(new, ValueType::ArrayValue(_));
    let result = proto::Value::of(if is_array { ValueType::NullValue(0) } else { new.clone() });
    let exclude_from_indexes = value.exclude_from_indexes && !is_array;
    path.set(properties, proto::Value { exclude_from_indexes, ..proto::Value::of(new) });
    Ok(result)
}

/// A property that holds no number takes the operand.
fn with_number(
    current: Option<ValueType>,
    operand: &proto::Value,
    combine: fn(Number, Number) -> Number,
) -> Result<ValueType> {
    let operand = Number::of(operand.value_type.as_ref())
        .ok_or_else(|| Failure::invalid("this transform takes an integer or a double"))?;
    Ok(match Number::of(current.as_ref()).map_or(operand, |current| combine(current, operand)) {
        Number::Integer(number) => ValueType::IntegerValue(number),
        Number::Double(number) => ValueType::DoubleValue(number),
    })
}

/// A property that holds no array starts as an empty one.
fn with_elements(
    current: Option<ValueType>,
    given: &proto::ArrayValue,
    change: impl FnOnce(&mut Vec<proto::Value>),
) -> Result<ValueType> {
    let mut array = match current {
        Some(ValueType::ArrayValue(array)) => array,
        _ => proto::ArrayValue::default(),
    };
    let comparisons = (array.values.len() + given.values.len()).saturating_mul(given.values.len());
    if comparisons > MOST_COMPARISONS {
        return Err(Failure::invalid(
            "these arrays are too long to compare; transform fewer elements at once",
        ));
    }
    change(&mut array.values);
    Ok(ValueType::ArrayValue(array))
}

/// 3 is equivalent to 3.0, and NaN to NaN.
fn is_equivalent(a: &proto::Value, b: &proto::Value) -> bool {
    match (Number::of(a.value_type.as_ref()), Number::of(b.value_type.as_ref())) {
        (Some(a), Some(b)) => a.compare(b).map_or(a.is_nan() && b.is_nan(), Ordering::is_eq),
        _ => a.value_type == b.value_type,
    }
}

#[derive(Clone, Copy)]
enum Number {
    Integer(i64),
    Double(f64),
}

impl Number {
    fn of(value: Option<&ValueType>) -> Option<Self> {
        match value? {
            ValueType::IntegerValue(number) => Some(Self::Integer(*number)),
            ValueType::DoubleValue(number) => Some(Self::Double(*number)),
            _ => None,
        }
    }

    fn as_double(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Double(number) => number,
        }
    }

    fn is_nan(self) -> bool {
        self.as_double().is_nan()
    }

    fn add(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.saturating_add(b)),
            _ => Self::Double(self.as_double() + other.as_double()),
        }
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(&b)),
            _ => self.as_double().partial_cmp(&other.as_double()),
        }
    }

    /// NaN always wins, and a tie keeps `self`.
    fn max(self, other: Self) -> Self {
        if other.is_nan() || self.compare(other) == Some(Ordering::Less) { other } else { self }
    }

    /// NaN always wins, and a tie keeps `self`.
    fn min(self, other: Self) -> Self {
        if other.is_nan() || self.compare(other) == Some(Ordering::Greater) { other } else { self }
    }
}
