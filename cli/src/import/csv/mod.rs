//! Reading entities from CSV with a header.
//!
//! [`layout`] finds the header and the delimiter, [`records`] gives the rows, [`columns`] makes an
//! entity of each, and [`cell`] a value of each cell. No type is ever guessed from what a cell
//! looks like.

mod cell;
mod columns;
mod header;
mod layout;
mod quotes;
mod records;

use std::cell::Cell;
use std::io::Read;
use std::path::Path;

use clap::{Args, ValueEnum};
use kinstore::Datastore;
use kinstore::database::DeclaredProperty;

use self::cell::CellType;
use self::columns::Columns;
use self::layout::Layout;
use self::records::Records;
use super::batch::Batcher;
use super::limit::Limited;
use crate::failure::{Failure, Result};
use crate::store::Store;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "CSV")]
pub(super) struct CsvOptions {
    /// The column that has each key's name or, with --type COLUMN=integer, its id
    #[arg(long, value_name = "COLUMN")]
    key: Option<String>,
    /// A column's type: string, integer, float, decimal, boolean, timestamp, bytes, key, point or
    /// json
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = typed_column)]
    types: Vec<(String, CellType)>,
    /// A column to leave out of indexes
    #[arg(long, value_name = "COLUMN")]
    unindexed: Vec<String>,
    /// The row that names the columns, if a title comes before it
    #[arg(long, value_name = "ROW")]
    header_row: Option<u64>,
    /// What is between cells: one character, or `tab`. By default it is what splits the header
    #[arg(long, value_parser = delimiter)]
    delimiter: Option<u8>,
    /// How dates that do not start with the year are written, such as '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// Numbers are written as 1,5 and not as 1.5
    #[arg(long)]
    decimal_comma: bool,
}

fn typed_column(text: &str) -> std::result::Result<(String, CellType), String> {
    let (column, name) =
        text.rsplit_once('=').ok_or("write it as COLUMN=TYPE, such as age=integer")?;
    let ty = CellType::from_str(name, true).map_err(|_| {
        let names = CellType::value_variants().iter().map(CellType::to_string);
        format!("a type is one of {}", Vec::from_iter(names).join(", "))
    })?;
    Ok((column.to_owned(), ty))
}

fn delimiter(text: &str) -> std::result::Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}

/// Where the rows go.
pub(super) struct Destination {
    kind: Option<String>,
    /// The file's name without its extension. Storage Explorer names a file after its table.
    file_stem: Option<String>,
    namespace: String,
    declared: Vec<DeclaredProperty>,
}

impl Destination {
    /// It also gives the store, if that exists.
    pub(super) async fn new(
        store: &Store,
        kind: Option<String>,
        path: &Path,
    ) -> Result<(Self, Option<Datastore>)> {
        let file_stem =
            path.file_stem().filter(|_| path != "-").map(|it| it.to_string_lossy().into_owned());
        // A store that does not exist has no declarations. Any other failure to open it comes again
        // with the first batch.
        let db = store.open().await.ok();
        let declared = match (&db, kind.as_ref().or(file_stem.as_ref())) {
            (Some(db), Some(kind)) => db.database().declared_properties(kind).await?,
            _ => Vec::new(),
        };
        let namespace = store.namespace.clone().unwrap_or_default();
        Ok((Self { kind, file_stem, namespace, declared }, db))
    }
}

/// Reads `file`, whose first bytes are `head`.
pub(super) fn read(
    head: &[u8],
    file: impl Read,
    options: &CsvOptions,
    destination: Destination,
    out: &mut Batcher,
) -> Result<()> {
    out.count_in("row")?;
    let layout = Layout::of(head, options)?;
    let used = Cell::new(0);
    let mut records = Records::new(Limited { input: file, used: &used }, layout.dialect);
    let header = loop {
        match records.next()? {
            Some(row) if row.number >= layout.header_row => break row,
            Some(_) => {}
            None => return Err(Failure::usage("it has no header")),
        }
    };
    let mut columns = Columns::new(&header, options, destination)?;
    while let Some(row) = records.next()? {
        let (key, properties) = columns.entity(&row)?;
        out.push(row.number, key, properties, used.take())?;
    }
    for note in columns.notes() {
        out.note(note);
    }
    Ok(())
}
