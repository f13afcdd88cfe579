//! Finding cells that go on after their closing quote.
//!
//! The csv crate reads `"a"b` as `ab`. So a stray quote would be closed by the next quote of any
//! later row, and the rows between would silently become part of one cell.

use std::collections::VecDeque;
use std::io::{self, Read};

use super::records::Dialect;

/// Passes a file's bytes on, and notes where such cells are.
pub(super) struct QuoteChecker<R> {
    file: R,
    dialect: Dialect,
    state: State,
    /// How many bytes have been passed on.
    offset: u64,
    /// The position of the current cell in its row.
    position: usize,
    /// The offset and the position of each such cell that has not been taken.
    found: VecDeque<(u64, usize)>,
}

#[derive(Clone, Copy)]
enum State {
    CellStart,
    Unquoted,
    Quoted,
    /// After a quote that either closes the cell or is the first of a pair.
    AfterQuote,
    /// After the closing quote and some spaces.
    Closed,
}

impl<R> QuoteChecker<R> {
    pub(super) fn new(file: R, dialect: Dialect) -> Self {
        let state = State::CellStart;
        Self { file, dialect, state, offset: 0, position: 0, found: VecDeque::new() }
    }

    /// Forgets the cells before the offset `end`, and gives the position of the first.
    pub(super) fn take_before(&mut self, end: u64) -> Option<usize> {
        let count = self.found.partition_point(|(offset, _)| *offset < end);
        self.found.drain(..count).next().map(|(_, position)| position)
    }

    fn advance(&mut self, byte: u8) {
        self.state = match (self.state, byte) {
            (State::Quoted, b'"') => State::AfterQuote,
            (State::Quoted, _) | (State::CellStart | State::AfterQuote, b'"') => State::Quoted,
            _ if byte == self.dialect.delimiter => {
                self.position += 1;
                State::CellStart
            }
            _ if byte == self.dialect.terminator => {
                self.position = 0;
                State::CellStart
            }
            (State::CellStart | State::Unquoted, _) => State::Unquoted,
            _ if byte.is_ascii_whitespace() => State::Closed,
            (State::AfterQuote | State::Closed, _) => {
                self.found.push_back((self.offset, self.position));
                State::Unquoted
            }
        };
        self.offset += 1;
    }
}

impl<R: Read> Read for QuoteChecker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        for byte in &buffer[..count] {
            self.advance(*byte);
        }
        Ok(count)
    }
}
