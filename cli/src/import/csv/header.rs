//! The names of a CSV file's columns, by which a cell is found and a failure says where it is.

use std::collections::HashMap;

use kinstore::__private::did_you_mean;

use super::records::Row;
use crate::failure::{Failure, Result};
use crate::spreadsheet::{KEY_COLUMN, TYPE_SUFFIX, unguarded};

/// How many characters of a cell a message quotes.
const QUOTED_CHARACTERS: usize = 40;
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

pub(super) struct Header {
    row: u64,
    /// A column may have no name, if it has no values either.
    names: Vec<String>,
    positions: HashMap<String, usize>,
    /// Whether a space follows each delimiter, which is then no part of any cell.
    is_spaced: bool,
    /// Whether `query` or `export` wrote the file, and so has guarded its cells against being
    /// formulas.
    is_guarded: bool,
}

impl Header {
    pub(super) fn new(row: &Row<'_>) -> Result<Self> {
        if row.len() > MAX_COLUMNS {
            return Err(Failure::usage(format_args!(
                "row {}: a file has at most {MAX_COLUMNS} columns",
                row.number
            )));
        }
        let mut header = Self {
            row: row.number,
            names: Vec::new(),
            positions: HashMap::new(),
            is_spaced: row.len() > 1 && row.cells().skip(1).all(|cell| cell.starts_with(b" ")),
            is_guarded: row.cell(0) == KEY_COLUMN.as_bytes(),
        };
        header.check_quotes(row)?;
        for position in 0..row.len() {
            let name = header.text(row, position)?.trim().to_owned();
            if !name.is_empty() && header.positions.insert(name.clone(), position).is_some() {
                return Err(header.refusal(row, position, "is the name of an earlier column too"));
            }
            header.names.push(name);
        }
        Ok(header)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The position of a column that an option names.
    pub(super) fn require(&self, name: &str) -> Result<usize> {
        self.position(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.names());
            Failure::usage(format_args!(
                "row {}: the header has no column {name:?}{hint}",
                self.row
            ))
        })
    }

    /// Whether it is a `Name@type` column.
    pub(super) fn is_of_types(&self, name: &str) -> bool {
        name.strip_suffix(TYPE_SUFFIX).is_some_and(|typed| self.position(typed).is_some())
    }

    pub(super) fn text<'r>(&self, row: &Row<'r>, position: usize) -> Result<&'r str> {
        let mut text = str::from_utf8(row.cell(position)).map_err(|_| {
            let problem =
                "is not UTF-8 text; name the file's encoding, as in --encoding windows-1252";
            self.refusal(row, position, problem)
        })?;
        if self.is_spaced {
            let is_quoted = text.starts_with(' ') && text.trim_start().starts_with('"');
            text = text.trim();
            if is_quoted {
                let problem = "has a space before its opening quote; remove the space";
                text = without_quotes(text).ok_or_else(|| self.refusal(row, position, problem))?;
            }
        }
        Ok(if self.is_guarded { unguarded(text) } else { text })
    }

    fn check_quotes(&self, row: &Row<'_>) -> Result<()> {
        let Some(position) = row.misquoted else { return Ok(()) };
        let problem = "goes on after its closing quote. Close the quote that starts this cell, and write \
                       each quote inside it twice";
        Err(self.refusal(row, position, problem))
    }

    /// Refuses a row whose cells may not be under the right names.
    pub(super) fn check_shape(&self, row: &Row<'_>) -> Result<()> {
        self.check_quotes(row)?;
        let has_no_name = |position| self.names.get(position).is_none_or(String::is_empty);
        let is_stray = |position: &usize| {
            has_no_name(*position) && !row.cell(*position).trim_ascii().is_empty()
        };
        if let Some(position) = (0..row.len()).find(is_stray) {
            let problem = format!(
                "has no name in the header, row {}. Put a cell that holds the delimiter in quotes; if that row \
                 is a title, give the header's with --header-row",
                self.row
            );
            return Err(self.refusal(row, position, &problem));
        }
        if let Some(position) =
            (row.len()..self.names.len()).find(|position| !has_no_name(*position))
        {
            return Err(Failure::usage(format_args!(
                "{}: the row ends before this column. Is it a note, or is the file cut short? If row {} is \
                 a title, give the header's with --header-row",
                self.place(row.number, position),
                self.row
            )));
        }
        let mut pairs = row.cells().zip(&self.names);
        if self.names.len() > 1 && pairs.all(|(cell, name)| is_name(cell, name)) {
            return Err(self.refusal(
                row,
                0,
                "starts a second copy of the header; remove that row",
            ));
        }
        Ok(())
    }

    /// The failure for a cell. `problem` goes on from the cell's text.
    pub(super) fn refusal(&self, row: &Row<'_>, position: usize, problem: &str) -> Failure {
        let text = String::from_utf8_lossy(row.cell(position));
        let mut quoted: String = text.chars().take(QUOTED_CHARACTERS).collect();
        if quoted.len() < text.len() {
            quoted.push('…');
        }
        Failure::usage(format_args!("{}: {quoted:?} {problem}", self.place(row.number, position)))
    }

    pub(super) fn refusal_of_name(&self, name: &str, problem: &str) -> Failure {
        Failure::usage(problem)
            .within(self.place(self.row, self.position(name).unwrap_or_default()))
    }

    fn place(&self, row: u64, position: usize) -> String {
        let column = position + 1;
        match self.names.get(position).filter(|name| !name.is_empty()) {
            Some(name) => format!("row {row}, column {column} ({name:?})"),
            None => format!("row {row}, column {column}"),
        }
    }
}

/// The csv crate takes a quote for text unless it is a cell's first byte. So a quoted cell after a
/// space is whole only if it has neither a delimiter nor another quote.
fn without_quotes(text: &str) -> Option<&str> {
    text.strip_prefix('"')?.strip_suffix('"').filter(|inner| !inner.contains('"'))
}

/// Whether a cell repeats a column's name. Files that were joined may each have a byte order mark.
fn is_name(cell: &[u8], name: &str) -> bool {
    let Ok(text) = str::from_utf8(cell) else { return false };
    let text = text.trim_start_matches('\u{feff}').trim();
    text == name || without_quotes(text) == Some(name)
}
