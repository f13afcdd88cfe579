//! The values that a model can read, where they are only some of the stored type's: 0 to 255 for a
//! `u8`, which is stored as an integer.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::values::{Encoded, Result, Type, decimal};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Domain {
    /// The integers from the first to the second.
    Range(i64, i64),
    /// The floats that an `f32` has room for.
    F32,
    /// The names of an enum's variants.
    OneOf(Vec<String>),
    /// The keys of one kind.
    KeyOf(String),
    /// The texts of [decimal numbers](decimal).
    Decimal,
}

impl Domain {
    /// Whether this domain has every value that `other` has.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range(min, max), Self::Range(low, high)) => min <= low && high <= max,
            (Self::OneOf(names), Self::OneOf(others)) => {
                others.iter().all(|name| names.contains(name))
            }
            _ => self == other,
        }
    }

    pub(crate) fn contains(&self, value: Encoded<'_>) -> Result<bool> {
        Ok(match self {
            Self::Range(min, max) => (*min..=*max).contains(&value.number(Type::Integer)?),
            Self::F32 => fits_f32(value.float()?),
            Self::OneOf(names) => names.iter().any(|name| name.as_bytes() == value.payload()),
            Self::KeyOf(kind) => value.key()?.kind() == **kind,
            Self::Decimal => decimal::from_sortable(value.str()?).is_some(),
        })
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(min, max) => write!(f, "from {min} to {max}"),
            Self::F32 => f.write_str("within the range of `f32`"),
            Self::OneOf(names) => write!(f, "one of `{}`", names.join("`, `")),
            Self::KeyOf(kind) => write!(f, "the key of a `{kind}`"),
            Self::Decimal => {
                f.write_str("a decimal in its sortable form, such as `02:19.9` for 19.9")
            }
        }
    }
}

/// Whether the number can be read as an `f32` without becoming infinite.
pub(crate) fn fits_f32(number: f64) -> bool {
    (number as f32).is_finite() == number.is_finite()
}

/// The number as an `f32` field would store it. One that does not fit stays as it is.
pub(crate) fn nearest_f32(number: f64) -> f64 {
    if fits_f32(number) { f64::from(number as f32) } else { number }
}
