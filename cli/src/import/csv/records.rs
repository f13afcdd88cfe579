//! The rows of a CSV file, numbered as a spreadsheet numbers them.

use std::io::{Chain, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use super::quotes::QuoteChecker;
use crate::failure::{Failure, Result};

/// The only cell of a row that is added after the file. The csv crate lets a quote stay open to the
/// end of its input, which then shows in this row being swallowed.
const END: &[u8] = b"\0end of file\0";

/// How a file separates its cells and its rows.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    /// A line feed, which may follow a carriage return, or else a carriage return.
    pub(super) terminator: u8,
}

pub(super) struct Records<R> {
    reader: Reader<QuoteChecker<Chain<R, std::io::Cursor<Vec<u8>>>>>,
    record: ByteRecord,
    /// The number of the last row that was read.
    number: u64,
}

pub(super) struct Row<'a> {
    pub(super) number: u64,
    /// The position of the first cell that goes on after its closing quote.
    pub(super) misquoted: Option<usize>,
    record: &'a ByteRecord,
}

impl<R: Read> Records<R> {
    pub(super) fn new(file: R, dialect: Dialect) -> Self {
        let terminator = [dialect.terminator];
        let end = [&terminator, END, &terminator].concat();
        // With one byte as the terminator, the reader has counted a row's line once it gives the
        // row.
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(dialect.delimiter)
            .terminator(Terminator::Any(dialect.terminator))
            .from_reader(QuoteChecker::new(file.chain(std::io::Cursor::new(end)), dialect));
        Self { reader, record: ByteRecord::new(), number: 0 }
    }

    /// The next row that is not empty.
    pub(super) fn next(&mut self) -> Result<Option<Row<'_>>> {
        loop {
            let first_line = self.reader.position().line();
            let read = self.reader.read_byte_record(&mut self.record);
            let failed =
                |error| Failure::usage(error).within(format_args!("row {}", self.number + 1));
            if !read.map_err(failed)? || self.record.as_slice() == END {
                return Ok(None);
            }
            // The reader passes over empty lines, which are rows too. Lines within a cell are not.
            let inner_lines = self.record.as_slice().iter().filter(|byte| **byte == b'\n').count();
            let lines = self.reader.position().line() - first_line;
            let is_unclosed = self.record.as_slice().trim_ascii_end().ends_with(END);
            let rows = lines.saturating_sub(inner_lines as u64) + u64::from(is_unclosed);
            self.number += rows.max(1);
            if is_unclosed {
                return Err(Failure::usage(format_args!(
                    "row {}, column {}: a quote is never closed",
                    self.number,
                    self.record.len()
                )));
            }
            let end = self.reader.position().byte();
            let misquoted = self.reader.get_mut().take_before(end);
            if !self.record.as_slice().trim_ascii().is_empty() {
                return Ok(Some(Row { number: self.number, misquoted, record: &self.record }));
            }
        }
    }
}

impl<'a> Row<'a> {
    pub(super) fn len(&self) -> usize {
        self.record.len()
    }

    /// A cell, counted from 0. Those past the row's end are empty.
    pub(super) fn cell(&self, position: usize) -> &'a [u8] {
        let cell = self.record.get(position).unwrap_or_default();
        let is_last = position + 1 == self.len();
        cell.strip_suffix(b"\r").filter(|_| is_last).unwrap_or(cell)
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).map(|position| self.cell(position))
    }

    /// How many of its cells are not blank.
    pub(super) fn filled(&self) -> usize {
        self.cells().filter(|cell| !cell.trim_ascii().is_empty()).count()
    }
}
