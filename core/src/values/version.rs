//! Which write of an entity is stored.

use std::fmt;
use std::str::FromStr;

use super::error::{Error, Result};
use crate::values::serde_as_text;

/// Names one write of an entity. Versions have no order, and do not recur after a delete.
///
/// `Display` writes 16 hexadecimal digits. `FromStr` reads those, or an [ETag](Self::etag).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version(pub(crate) u64);

impl Version {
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
            Ok(version) if digits.len() == 16 => Ok(Self(version)),
            _ => Err(Error::bad_input("a version is 16 hexadecimal digits, quoted or not")),
        }
    }
}

serde_as_text!(Version);
