//! Standard output, in the chosen format.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use serde::Serialize;

use crate::arguments::Format;
use crate::failure::Result;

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
            Format::Text => self.text(text()),
        }
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.out, value).map_err(io::Error::from)?;
        Ok(self.out.write_all(b"\n")?)
    }

    pub(crate) fn text(&mut self, text: impl Display) -> Result<()> {
        text.to_string().lines().try_for_each(|line| Ok(writeln!(self.out, "{}", printable(line))?))
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}

/// The text with its control characters escaped, bar line feeds, so that data cannot drive a terminal.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
