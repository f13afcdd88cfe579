//! Entities as CSV, in which no text can be taken for a formula.
//!
//! The header must name every property of every entity, so the rows wait in a temporary file until
//! the last is known. Memory grows only with the number of columns.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IsTerminal, Seek};

use base64::prelude::{BASE64_STANDARD, Engine};
use csv::{ReaderBuilder, StringRecord, Writer, WriterBuilder};
use kinstore::{AnyKey, Dynamic, Value, json};

use crate::failure::{Failure, Result};
use crate::output::{Output, printable};

pub(crate) const KEY_COLUMN: &str = "__key__";
/// Ends the name of a column that has the types of another's cells, as in Azure Storage Explorer.
pub(crate) const TYPE_SUFFIX: &str = "@type";

/// Makes a spreadsheet take what follows as text.
const GUARD: char = '\'';

pub(crate) struct Spreadsheet {
    /// Whether each property has a column of types too, so that `import` can read the file back.
    has_types: bool,
    header: Vec<String>,
    positions: HashMap<String, usize>,
    rows: Writer<File>,
}

impl Spreadsheet {
    pub(crate) fn plain() -> Result<Self> {
        let file =
            tempfile::tempfile().map_err(|it| Failure::from(it).within("a temporary file"))?;
        let rows = WriterBuilder::new().flexible(true).from_writer(file);
        Ok(Self { has_types: false, header: Vec::new(), positions: HashMap::new(), rows })
    }

    pub(crate) fn with_types() -> Result<Self> {
        Ok(Self { has_types: true, ..Self::plain()? })
    }

    /// Adds an entity or, without a key, the result of an aggregate.
    pub(crate) fn row(&mut self, key: Option<&AnyKey>, properties: Dynamic) -> Result<()> {
        let properties = properties.decompressed().map_err(|error| match key {
            Some(key) => error.with_key(key),
            None => error,
        })?;
        let mut cells = Vec::new();
        if let Some(key) = key {
            self.place(KEY_COLUMN, format!("{key:?}"), &mut cells);
        }
        for (name, value, _) in properties.iter() {
            if self.has_types {
                check_imports_again(name)?;
            }
            let (text, ty) = self.cell(value, key)?;
            let is_number = ty == "Int64" || matches!(value, Value::Float(it) if it.is_finite());
            self.place(name, if is_number { text } else { guarded(text) }, &mut cells);
            if self.has_types {
                self.place(&format!("{name}{TYPE_SUFFIX}"), ty.to_owned(), &mut cells);
            }
        }
        self.rows.write_record(cells).map_err(io_failure)
    }

    /// A value's text, and the name of its type. `owner` is the key of its entity.
    fn cell(&self, value: &Value, owner: Option<&AnyKey>) -> Result<(String, &'static str)> {
        Ok(match value {
            Value::Null => (String::new(), "Null"),
            Value::Bool(flag) => (flag.to_string(), "Boolean"),
            Value::Integer(number) => (number.to_string(), "Int64"),
            Value::Float(_) => (value.to_string(), "Double"),
            Value::Timestamp(_) => (format!("{value:#}"), "DateTime"),
            Value::String(text) => (text.clone(), "String"),
            Value::Bytes(bytes) => (BASE64_STANDARD.encode(bytes), "Binary"),
            Value::Key(key) => (key_text(key, owner), "Key"),
            _ if self.has_types => {
                (serde_json::to_string(&json::value(value)).map_err(Failure::failed)?, "Json")
            }
            _ => (value.to_string(), ""),
        })
    }

    /// Puts text in the cell of a column, which is added if it is new.
    fn place(&mut self, column: &str, text: String, cells: &mut Vec<String>) {
        let position = match self.positions.get(column) {
            Some(position) => *position,
            None => self.add_column(column),
        };
        cells.resize(cells.len().max(position + 1), String::new());
        cells[position] = text;
    }

    /// Returns the position of the new column.
    fn add_column(&mut self, name: &str) -> usize {
        let position = self.header.len();
        self.positions.insert(name.to_owned(), position);
        self.header.push(guarded(name.to_owned()));
        position
    }

    /// Writes the header and the rows. With no rows it writes nothing.
    pub(crate) fn finish(self, output: &mut Output) -> Result<()> {
        if self.header.is_empty() {
            return Ok(());
        }
        let mut file = self.rows.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        let mut rows = ReaderBuilder::new().has_headers(false).flexible(true).from_reader(file);
        let mut out = Writer::from_writer(output.writer());
        // A file gets the text as it is, and a terminal nothing that could drive it.
        let is_terminal = io::stdout().is_terminal();
        let mut row = StringRecord::from(&self.header[..]);
        loop {
            for position in 0..self.header.len() {
                let text = row.get(position).unwrap_or_default();
                let text = if is_terminal { printable(text) } else { Cow::Borrowed(text) };
                out.write_field(text.as_bytes()).map_err(io_failure)?;
            }
            out.write_record(None::<&[u8]>).map_err(io_failure)?;
            if !rows.read_record(&mut row).map_err(io_failure)? {
                return Ok(out.flush()?);
            }
        }
    }
}

/// Refuses a property whose column `import` would take for something else.
fn check_imports_again(name: &str) -> Result<()> {
    let problem = if name.ends_with(TYPE_SUFFIX) {
        "would be taken for a column of types"
    } else if name.trim() != name {
        "would lose the space around its name"
    } else {
        return Ok(());
    };
    Err(Failure::usage(format_args!("the property {name:?} {problem}; export as JSON")))
}

/// `import --namespace` puts a key that names no namespace in the given one. So an entity of another
/// namespace has to name the default one.
fn key_text(key: &AnyKey, owner: Option<&AnyKey>) -> String {
    let text = format!("{key:?}");
    if key.namespace().is_empty() && owner.is_some_and(|owner| !owner.namespace().is_empty()) {
        text.replacen("KEY(", "KEY(NAMESPACE(''), ", 1)
    } else {
        text
    }
}

/// Whether the text would start a formula, once any guards and spaces are taken off its front.
fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches(GUARD);
    let formula_starts = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(formula_starts)
}

fn guarded(text: String) -> String {
    if needs_guard(&text) { format!("{GUARD}{text}") } else { text }
}

/// The text that [`guarded`] was given.
pub(crate) fn unguarded(cell: &str) -> &str {
    cell.strip_prefix(GUARD).filter(|text| needs_guard(text)).unwrap_or(cell)
}

/// Keeps the kind of an I/O error, so that a closed pipe is no failure.
fn io_failure(error: csv::Error) -> Failure {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error.into(),
        other => Failure::failed(format_args!("cannot write CSV: {other:?}")),
    }
}
