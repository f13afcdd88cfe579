//! Keys as text: GQL for people (`Debug`), and a URL-safe form for programs (`Display`, serde).

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::display::Base64Display;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::{AnyKey, Id, app_engine};
use crate::values::error::{Error, Result};
use crate::values::value::Quoted;
use crate::values::{limits, serde_as_text};

impl fmt::Display for Id<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// The key as GQL writes it: `KEY('Guestbook', 'default', 'Greeting', 7)`.
impl fmt::Debug for AnyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KEY(")?;
        let namespace = self.namespace();
        if !namespace.is_empty() {
            write!(f, "NAMESPACE({}), ", Quoted(&namespace))?;
        }
        for (at, (kind, id)) in self.path().enumerate() {
            if at > 0 {
                f.write_str(", ")?;
            }
            write!(f, "{}, ", Quoted(&kind))?;
            match id {
                Id::Number(number) => write!(f, "{number}")?,
                Id::Name(name) => write!(f, "{}", Quoted(&name))?,
            }
        }
        f.write_str(")")
    }
}

/// URL-safe text that [`FromStr`] reads back. It encodes the key and does not hide it.
impl fmt::Display for AnyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(self.as_bytes(), &BASE64_URL_SAFE_NO_PAD).fmt(f)
    }
}

/// Reads what `Display` writes, or what App Engine's `urlsafe()` does.
impl FromStr for AnyKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let not_a_key = || Error::bad_input("this text is not a key");
        if text.len() > 2 * limits::KEY_BYTES {
            return Err(not_a_key());
        }
        // Some of Google's clients pad their keys.
        let unpadded = text.trim_end_matches('=');
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(unpadded).map_err(|_| not_a_key())?;
        // `Display` never pads, so padded text can only be App Engine's.
        let is_padded = unpadded != text;
        let own = if is_padded { None } else { Self::from_bytes(&bytes).ok() };
        let key = match own {
            Some(key) if key.check().is_ok() => return Ok(key),
            // A key in our own form that breaks a rule is kept, so that the error names the rule.
            _ => app_engine::decode(&bytes).or(own).ok_or_else(not_a_key)?,
        };
        key.check()?;
        Ok(key)
    }
}

serde_as_text!(AnyKey);
