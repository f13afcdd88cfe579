//! Results that are alike: JSON lines, or a table for people.
//!
//! Rows need not have the same columns. They are laid out a page at a time, so that memory does not
//! grow with their number, and the header is repeated whenever the layout changes.

use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::failure::Result;
use crate::output::{Output, printable};

const PAGE: usize = 500;
/// A longer value is cut short, but for the first of a row, which names it.
const CELL: usize = 48;

pub(crate) struct Table<'a> {
    output: &'a mut Output,
    /// Each column's name and width.
    columns: Vec<(String, usize)>,
    /// The columns as the last header had them.
    shown: Vec<(String, usize)>,
    rows: Vec<Vec<String>>,
}

impl<'a> Table<'a> {
    pub(crate) fn new(output: &'a mut Output) -> Self {
        Self { output, columns: Vec::new(), shown: Vec::new(), rows: Vec::new() }
    }

    /// Adds a result, given as JSON and as cells with the names of their columns.
    pub(crate) fn row<I: IntoIterator<Item = (impl AsRef<str>, String)>>(
        &mut self,
        json: &impl Serialize,
        cells: impl FnOnce() -> I,
    ) -> Result<()> {
        if self.output.is_json() {
            return self.output.json(json);
        }
        let mut row = Vec::new();
        for (name, text) in cells() {
            let (name, text) = (
                fit(name.as_ref(), CELL),
                fit(&text, if row.is_empty() { usize::MAX } else { CELL }),
            );
            let is_free = |at: usize| row.get(at).is_none_or(String::is_empty);
            let known =
                self.columns.iter().enumerate().position(|(at, it)| it.0 == name && is_free(at));
            let at = known.unwrap_or_else(|| {
                self.columns.push((name.clone(), name.width()));
                self.columns.len() - 1
            });
            self.columns[at].1 = self.columns[at].1.max(text.width());
            row.resize(row.len().max(at + 1), String::new());
            row[at] = text;
        }
        self.rows.push(row);
        if self.rows.len() == PAGE { self.flush() } else { Ok(()) }
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let (columns, mut lines) = (std::mem::take(&mut self.columns), Vec::new());
        if !columns.is_empty() && columns != self.shown {
            lines.extend((!self.shown.is_empty()).then(Vec::new));
            lines.push(columns.iter().map(|(name, _)| name.clone()).collect());
            lines.push(columns.iter().map(|(_, width)| "-".repeat(*width)).collect());
        }
        for cells in lines.into_iter().chain(self.rows.drain(..)) {
            let padded = cells
                .iter()
                .zip(&columns)
                .map(|(it, (_, width))| it.clone() + &" ".repeat(width - it.width() + 2));
            self.output.text(padded.collect::<String>().trim_end().to_owned() + "\n")?;
        }
        self.shown = columns;
        Ok(())
    }
}

/// The text on one line, in at most about `width` columns.
fn fit(text: &str, width: usize) -> String {
    let (text, mut used) = (printable(text).replace('\n', "\\n"), 0);
    if text.width() <= width {
        return text;
    }
    let start = text.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used < width
    });
    start.chain(['…']).collect()
}
