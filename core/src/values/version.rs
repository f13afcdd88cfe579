//! Which write of an entity is stored.

use std::fmt;
use std::str::FromStr;

use super::error::{Error, Result};
use crate::values::serde_as_text;

/// Names one write of an entity. Versions do not recur after a delete.
///
/// `Display` writes 16 hexadecimal digits. `FromStr` reads those, or an [ETag](Self::etag).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version(pub(crate) u64);

impl Version {
    /// A version's [number](Self::number) is about the time of its write, in microseconds, times
    /// this factor. The number of a version that this release makes is never a multiple of it.
    pub const PER_MICROSECOND: i64 = 1 << 11;

    /// The version as a number, which is never negative. It rises with each write of one entity,
    /// except a write by a program that uses release 0.1.
    pub fn number(self) -> i64 {
        self.0.cast_signed() & i64::MAX
    }

    /// This version, if its microsecond is after that of `earlier`. Otherwise, this version moved
    /// to the microsecond after `earlier`, with its random low bits kept.
    pub(crate) fn above(self, earlier: Self) -> Self {
        let micros = |version: Self| version.number() / Self::PER_MICROSECOND;
        if micros(self) > micros(earlier) {
            return self;
        }
        let next = (micros(earlier) + 1).wrapping_mul(Self::PER_MICROSECOND);
        let random_bits = self.number() % Self::PER_MICROSECOND;
        Self((next | random_bits).cast_unsigned())
    }

    /// The value of an HTTP `ETag` header, quotes included.
    pub fn etag(self) -> String {
        format!("\"{self}\"")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Version({self})")
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A proxy that compresses a response marks its ETag as weak; the version is the same.
        let digits = text.trim().trim_start_matches("W/").trim_matches('"');
        match u64::from_str_radix(digits, 16) {
            Ok(version) if digits.len() == 16 && !digits.starts_with('+') => Ok(Self(version)),
            _ => Err(Error::bad_input("a version is 16 hexadecimal digits, quoted or not")),
        }
    }
}

serde_as_text!(Version);
