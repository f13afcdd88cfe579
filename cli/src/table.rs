//! Results that are alike: JSON lines, or a table for people.
//!
//! Rows need not have the same columns. They are laid out a page at a time, so that memory does not
//! grow with their number, and the header is repeated whenever the layout changes.

use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::failure::Result;
use crate::output::{Output, printable};

const PAGE_ROWS: usize = 500;
/// A wider cell is cut short, except the first of a row, which identifies the row.
const CELL_WIDTH: usize = 48;

pub(crate) struct Table<'a> {
    output: &'a mut Output,
    columns: Vec<Column>,
    /// The columns as the last header had them.
    shown: Vec<Column>,
    rows: Vec<Vec<String>>,
}

#[derive(PartialEq)]
struct Column {
    name: String,
    width: usize,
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
            let max_width = if row.is_empty() { usize::MAX } else { CELL_WIDTH };
            let text = fit(&text, max_width);
            let position = self.column_for(fit(name.as_ref(), CELL_WIDTH), &row);
            let column = &mut self.columns[position];
            column.width = column.width.max(text.width());
            row.resize(row.len().max(position + 1), String::new());
            row[position] = text;
        }
        self.rows.push(row);
        if self.rows.len() == PAGE_ROWS { self.flush() } else { Ok(()) }
    }

    /// The position of a column of this name that is still empty in `row`. One is added if there is
    /// none.
    ///
    /// Two names may be the same once they are cut short.
    fn column_for(&mut self, name: String, row: &[String]) -> usize {
        for (position, column) in self.columns.iter().enumerate() {
            if column.name == name && row.get(position).is_none_or(String::is_empty) {
                return position;
            }
        }
        self.columns.push(Column { width: name.width(), name });
        self.columns.len() - 1
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let columns = std::mem::take(&mut self.columns);
        let mut lines = Vec::new();
        if !columns.is_empty() && columns != self.shown {
            if !self.shown.is_empty() {
                // A blank line ends the last layout.
                lines.push(Vec::new());
            }
            lines.push(columns.iter().map(|column| column.name.clone()).collect());
            lines.push(columns.iter().map(|column| "-".repeat(column.width)).collect());
        }
        lines.append(&mut self.rows);
        for cells in lines {
            let mut line = String::new();
            for (cell, column) in cells.iter().zip(&columns) {
                line += cell;
                line += &" ".repeat(column.width - cell.width() + 2);
            }
            self.output.text(format_args!("{}\n", line.trim_end()))?;
        }
        self.shown = columns;
        Ok(())
    }
}

/// The text on one line, in at most about `width` columns.
fn fit(text: &str, width: usize) -> String {
    let text = printable(text).replace('\n', "\\n");
    if text.width() <= width {
        return text;
    }
    let mut start = String::new();
    let mut used = 0;
    for character in text.chars() {
        used += character.width().unwrap_or(0);
        if used >= width {
            break;
        }
        start.push(character);
    }
    start.push('…');
    start
}
