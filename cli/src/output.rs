//! Results in the chosen format, and messages.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use clap::ValueEnum;
use kinstore::__private::is_control;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::failure::Result;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// For people
    #[default]
    Text,
    /// JSON lines, with entities as Cloud Datastore writes them
    Json,
    /// For spreadsheets, from `query` and `export`
    Csv,
}

pub(crate) struct Output {
    format: Format,
    out: BufWriter<StdoutLock<'static>>,
}

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        Self { format, out: BufWriter::with_capacity(64 << 10, io::stdout().lock()) }
    }

    /// Writes one result: as a line of JSON, or as text.
    pub(crate) fn result<T: Display>(
        &mut self,
        json: &impl Serialize,
        text: impl FnOnce() -> T,
    ) -> Result<()> {
        match self.format {
            Format::Json => self.json(json),
            Format::Text | Format::Csv => self.text(text()),
        }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    pub(crate) fn is_csv(&self) -> bool {
        self.format == Format::Csv
    }

    /// For a format that escapes its own text.
    pub(crate) fn writer(&mut self) -> &mut impl Write {
        &mut self.out
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<()> {
        value
            .serialize(&mut Serializer::with_formatter(&mut self.out, EscapeControls))
            .map_err(io::Error::from)?;
        Ok(self.out.write_all(b"\n")?)
    }

    pub(crate) fn text(&mut self, text: impl Display) -> Result<()> {
        for line in text.to_string().lines() {
            writeln!(self.out, "{}", printable(line))?;
        }
        Ok(())
    }

    /// Writes bytes unescaped, so they must not come from a store or an input.
    pub(crate) fn verbatim(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.out.write_all(bytes)?)
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}

/// Writes a message to standard error, if anything is still reading that.
pub(crate) fn say(message: impl Display) {
    writeln!(io::stderr(), "{}", printable(&message.to_string())).ok();
}

/// Writes JSON with every control character escaped, even those that JSON allows in a string.
struct EscapeControls;

impl Formatter for EscapeControls {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|c| match is_control(c) {
            true => write!(out, "\\u{:04x}", u32::from(c)),
            false => write!(out, "{c}"),
        })
    }
}

/// The text with its control characters escaped, except line feeds, so that data cannot drive a
/// terminal.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| is_control(c) && c != '\n';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
