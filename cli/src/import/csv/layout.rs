//! Finding a CSV file's header and its delimiter, from its first rows. Where those leave a doubt,
//! the user is asked.

use super::CsvOptions;
use super::records::{Dialect, Records, Row};
use crate::failure::{Failure, Result};
use crate::spreadsheet::KEY_COLUMN;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 10;

pub(super) struct Layout {
    pub(super) dialect: Dialect,
    /// The header is the first row from this one on that is not empty.
    pub(super) header_row: u64,
}

/// The first rows of the file, from the header on, as one delimiter splits them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Shape>,
}

struct Shape {
    number: u64,
    cells: usize,
    filled: usize,
    /// For each cell, whether it is written as a number or a date is.
    is_numeric: Vec<bool>,
}

impl Layout {
    pub(super) fn of(head: &[u8], options: &CsvOptions) -> Result<Self> {
        let first_break = head.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(head.len());
        let terminator = terminator_of(head, first_break);
        // Excel reads the delimiter from a first line such as `sep=;`.
        let stated = match &head[..first_break] {
            [b's', b'e', b'p', b'=', delimiter] => Some(*delimiter),
            _ => None,
        };
        let header_row = options.header_row.unwrap_or(if stated.is_some() { 2 } else { 1 });
        let delimiters =
            options.delimiter.or(stated).map_or(DELIMITERS.to_vec(), |only| vec![only]);
        let sample = |delimiter: &u8| {
            Sample::new(head, Dialect { delimiter: *delimiter, terminator }, header_row)
        };
        let samples: Vec<_> = delimiters.iter().map(sample).collect();

        let mut splitting: Vec<_> = samples.iter().filter(|it| it.splits_header()).collect();
        if splitting.len() > 1 && splitting.iter().any(|it| it.is_even()) {
            splitting.retain(|it| it.is_even());
        }
        match splitting[..] {
            [only] => {
                if options.header_row.is_none() && !head.starts_with(KEY_COLUMN.as_bytes()) {
                    only.check_no_wide_title()?;
                }
                Ok(Self { dialect: only.dialect, header_row })
            }
            [] => {
                if options.header_row.is_none() {
                    samples.iter().try_for_each(Sample::check_no_title)?;
                }
                Ok(Self { dialect: samples[0].dialect, header_row })
            }
            [one, other, ..] => Err(Failure::usage(format_args!(
                "row {}: both {:?} and {:?} could be what is between its cells; say which with --delimiter",
                one.rows[0].number,
                char::from(one.dialect.delimiter),
                char::from(other.dialect.delimiter)
            ))),
        }
    }
}

/// What ends a row: a carriage return if the first line ends in one alone, and otherwise a line
/// feed.
fn terminator_of(head: &[u8], first_break: usize) -> u8 {
    let has_bare_returns = match head[first_break..] {
        [b'\r', next, ..] if next != b'\r' => next != b'\n',
        _ => !head.contains(&b'\n'),
    };
    if has_bare_returns && head.contains(&b'\r') { b'\r' } else { b'\n' }
}

impl Shape {
    fn of(row: &Row<'_>) -> Self {
        let is_number = |cell: &[u8]| {
            let is_allowed = |byte: &u8| byte.is_ascii_digit() || b"+-.,/: TZ".contains(byte);
            cell.iter().any(u8::is_ascii_digit) && cell.iter().all(is_allowed)
        };
        let is_numeric = row.cells().map(is_number).collect();
        Self { number: row.number, cells: row.len(), filled: row.filled(), is_numeric }
    }
}

impl Sample {
    fn new(head: &[u8], dialect: Dialect, header_row: u64) -> Self {
        let mut records = Records::new(head, dialect);
        let mut rows = Vec::new();
        // A row that fails here fails again when the file is read.
        while rows.len() < SAMPLE_ROWS
            && let Ok(Some(row)) = records.next()
        {
            if row.number >= header_row {
                rows.push(Shape::of(&row));
            }
        }
        Self { dialect, rows }
    }

    fn splits_header(&self) -> bool {
        self.rows.first().is_some_and(|header| header.filled > 1)
    }

    fn is_even(&self) -> bool {
        self.rows.iter().all(|row| row.cells == self.rows[0].cells)
    }

    /// Refuses a first row that may be a title of several cells. The sign is a second row that
    /// looks like a header: it has only words, and one of them is above a column of numbers.
    fn check_no_wide_title(&self) -> Result<()> {
        let [first, second, rest @ ..] = &self.rows[..] else { return Ok(()) };
        let is_all_words = second.filled >= first.filled && !second.is_numeric.contains(&true);
        if !is_all_words || rest.is_empty() {
            return Ok(());
        }
        let has_only_numbers =
            |column: &usize| rest.iter().all(|row| row.is_numeric.get(*column) == Some(&true));
        let Some(column) = (0..second.cells).find(has_only_numbers) else { return Ok(()) };
        Err(Failure::usage(format_args!(
            "row {second}, column {}: it has a word above numbers, so row {first} may be a title. If it is, \
             give --header-row {second}; if it is the header, --header-row {first}",
            column + 1,
            first = first.number,
            second = second.number,
        )))
    }

    /// A first row of one cell is the header of one column, unless a later row has more.
    fn check_no_title(&self) -> Result<()> {
        let widest = self.rows.iter().rev().max_by_key(|row| row.filled);
        let Some(wider) = widest.filter(|row| row.filled > 1) else { return Ok(()) };
        Err(Failure::usage(format_args!(
            "row {first}, column 1: it looks like a title, since it has one cell and row {wider} has {}. If \
             row {wider} is the header, give --header-row {wider}; if the file has one column, --header-row {first}",
            wider.filled,
            first = self.rows[0].number,
            wider = wider.number,
        )))
    }
}
