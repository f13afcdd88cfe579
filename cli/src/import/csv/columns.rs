//! What each column of a CSV file is, and the entity that a row becomes.

use kinstore::__private::did_you_mean;
use kinstore::database::DeclaredProperty;
use kinstore::{AnyKey, Dynamic, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cell::{CellReader, CellType, Parsed};
use super::header::Header;
use super::records::Row;
use super::{CsvOptions, Destination};
use crate::failure::{Failure, Result};
use crate::import::rows::{is_too_long_to_index, key_of, unindexed_note};
use crate::spreadsheet::{KEY_COLUMN, TYPE_SUFFIX};

pub(super) struct Columns<'a> {
    header: Header,
    cells: CellReader<'a>,
    /// It may be absent only if the file has a `__key__` column, whose keys name their own kinds.
    kind: Option<String>,
    keys: Keys,
    properties: Vec<Column>,
}

/// Where a row's key comes from.
enum Keys {
    /// A column has the key's name, its id or the whole key.
    Column(Column),
    /// The columns `PartitionKey` and `RowKey` of a file from Azure Storage Explorer.
    Table { partition: usize, row: usize },
    /// It is named by the row's place and a hash of all rows so far. So a second import of the file
    /// replaces the first, even once a later row is mended, and another file gets other keys.
    Hashed { rows: u64, hash: u64 },
}

struct Column {
    name: String,
    position: usize,
    /// The type that `--type` gives it.
    given: Option<CellType>,
    /// Where its `Name@type` column is.
    types_at: Option<usize>,
    declared: Option<DeclaredProperty>,
    is_unindexed: bool,
    had_untyped_values: bool,
    had_long_values: bool,
}

impl<'a> Columns<'a> {
    pub(super) fn new(
        row: &Row<'_>,
        options: &'a CsvOptions,
        destination: Destination,
    ) -> Result<Self> {
        let header = Header::new(row)?;
        let whole_keys = header.position(KEY_COLUMN).map(|_| KEY_COLUMN);
        let key_name = options.key.as_deref().or(whole_keys);
        let partition = header.position("PartitionKey");
        let table_keys = partition.zip(header.position("RowKey")).filter(|_| key_name.is_none());
        let Destination { kind, file_stem, namespace, mut declared } = destination;
        let kind = kind.or(file_stem.filter(|_| table_keys.is_some()));
        if kind.is_none() {
            declared.clear();
        }
        if kind.is_none() && whole_keys.is_none() {
            return Err(Failure::usage(format_args!(
                "line {}: it is not JSON. If it is CSV, say which kind its rows are with --kind",
                row.number
            )));
        }
        let named = options.types.iter().map(|(name, _)| name);
        for name in named.chain(&options.unindexed).chain(&options.key) {
            header.require(name)?;
        }

        let column = |name: &str| Column::new(name, &header, options, &declared);
        let keys = match (key_name, table_keys) {
            (Some(name), _) => Keys::Column(column(name)?),
            (None, Some((partition, row))) => Keys::Table { partition, row },
            (None, None) => Keys::Hashed { rows: 0, hash: hash_of(row, 0) },
        };
        let is_table = matches!(keys, Keys::Table { .. });
        let mut properties = Vec::new();
        for name in header.names().filter(|name| !header.is_of_types(name)) {
            let is_key =
                Some(name) == key_name || (is_table && matches!(name, "PartitionKey" | "RowKey"));
            let mut column = column(name)?;
            if is_table && name == "Timestamp" {
                column.given.get_or_insert(CellType::Timestamp);
            }
            if !is_key || column.declared.is_some() {
                properties.push(column);
            }
        }
        Ok(Self { header, cells: CellReader { options, namespace }, kind, keys, properties })
    }

    pub(super) fn entity(&mut self, row: &Row<'_>) -> Result<(AnyKey, Dynamic)> {
        self.header.check_shape(row)?;
        if let Keys::Table { row: row_key, .. } = self.keys {
            self.check_is_of_table(row, row_key)?;
        }
        let key = self.key(row)?;
        let mut properties = Dynamic::new();
        for column in &mut self.properties {
            let ty = column.type_in(row, &self.header)?;
            let Some(value) = column.value(ty, row, &self.header, &self.cells)? else { continue };
            let is_long = is_too_long_to_index(&value);
            column.had_untyped_values |= ty.is_none() && column.declared.is_none();
            column.had_long_values |= is_long && !column.is_unindexed;
            if is_long || column.is_unindexed {
                properties.set_unindexed(&column.name, value);
            } else {
                properties.set(&column.name, value);
            }
        }
        Ok((key, properties))
    }

    /// Refuses a row that Storage Explorer cannot have written, such as one of totals or units. A
    /// table's keys may be empty, so they alone do not tell.
    fn check_is_of_table(&self, row: &Row<'_>, row_key: usize) -> Result<()> {
        let is_blank = |position| row.cell(position).trim_ascii().is_empty();
        let refuse = |position, problem: &str| {
            let problem = format!("{problem}. If the row has totals, units or a note, remove it");
            Err(self.header.refusal(row, position, &problem))
        };
        if is_blank(row_key) && self.header.position("Timestamp").is_some_and(is_blank) {
            return refuse(row_key, "is empty, and so is the row's Timestamp");
        }
        for column in self.properties.iter().filter(|column| column.given.is_none()) {
            if column.types_at.is_some_and(is_blank) && !is_blank(column.position) {
                let types = format!("{}{TYPE_SUFFIX}", column.name);
                return refuse(column.position, &format!("has no type in the column {types:?}"));
            }
        }
        Ok(())
    }

    fn key(&mut self, row: &Row<'_>) -> Result<AnyKey> {
        let kind = self.kind.as_deref().unwrap_or_default();
        let key = match &mut self.keys {
            Keys::Column(column) => {
                let whole = (column.name == KEY_COLUMN).then_some(CellType::Key);
                let ty = column.type_in(row, &self.header)?.or(whole);
                let refuse = |problem| self.header.refusal(row, column.position, problem);
                match column.value(ty, row, &self.header, &self.cells)? {
                    Some(Value::Key(key)) if self.kind.is_none() || key.kind() == kind => {
                        return Ok(key);
                    }
                    Some(Value::Key(_)) => {
                        return Err(refuse("is the key of another kind than --kind"));
                    }
                    Some(Value::Integer(id)) => AnyKey::new(kind, id),
                    Some(Value::String(name)) if !name.is_empty() => AnyKey::new(kind, name),
                    _ => return Err(refuse("cannot be a key, which needs a name or an integer")),
                }
            }
            Keys::Table { partition, row: row_key } => {
                key_of(kind, self.header.text(row, *partition)?, self.header.text(row, *row_key)?)
            }
            Keys::Hashed { rows, hash } => {
                *rows += 1;
                *hash = hash_of(row, *hash);
                AnyKey::new(kind, format!("{rows:09}-{hash:016x}"))
            }
        };
        Ok(key.in_namespace(&self.cells.namespace))
    }

    /// What the user should know of how the rows were stored.
    pub(super) fn notes(&self) -> Vec<String> {
        let long = self.properties.iter().filter(|column| column.had_long_values);
        let mut notes = Vec::from_iter(long.map(|column| unindexed_note(&column.name)));
        let untyped = self.properties.iter().filter(|column| column.had_untyped_values);
        let untyped = Vec::from_iter(untyped.map(|column| format!("{:?}", column.name)));
        if !untyped.is_empty() {
            let names = untyped.join(", ");
            notes.push(format!(
                "stored as text, since no model or --type gives them a type: {names}"
            ));
        }
        notes
    }
}

impl Column {
    fn new(
        name: &str,
        header: &Header,
        options: &CsvOptions,
        declared: &[DeclaredProperty],
    ) -> Result<Self> {
        let own = declared.iter().find(|property| property.name == name);
        // A model would silently read such a property as missing.
        let alike = declared.iter().map(|it| it.name.as_str()).find(|it| is_alike(it, name));
        if own.is_none() && alike.is_some_and(|alike| header.position(alike).is_none()) {
            let hint = did_you_mean(name, alike);
            return Err(
                header.refusal_of_name(name, &format!("the kind has no such property{hint}"))
            );
        }
        let given = options.types.iter().rfind(|(column, _)| column == name).map(|(_, ty)| *ty);
        let is_listed = options.unindexed.iter().any(|column| column == name);
        Ok(Self {
            name: name.to_owned(),
            position: header.require(name)?,
            given,
            types_at: header.position(&format!("{name}{TYPE_SUFFIX}")),
            declared: own.cloned(),
            is_unindexed: is_listed || own.is_some_and(|own| !own.indexed),
            had_untyped_values: false,
            had_long_values: false,
        })
    }

    /// The type that an option or the row itself gives its cell.
    fn type_in(&self, row: &Row<'_>, header: &Header) -> Result<Option<CellType>> {
        if self.given.is_some() {
            return Ok(self.given);
        }
        let Some(position) = self.types_at else { return Ok(None) };
        match header.text(row, position)?.trim() {
            "" => Ok(None),
            name => CellType::named(name)
                .map(Some)
                .map_err(|problem| header.refusal(row, position, &problem)),
        }
    }

    /// The value of its cell, as `ty` or else as declared. An empty cell has none, unless the model
    /// requires one or the row gives its type.
    fn value(
        &self,
        ty: Option<CellType>,
        row: &Row<'_>,
        header: &Header,
        cells: &CellReader<'_>,
    ) -> Result<Option<Value>> {
        let parsed = self.parse(ty, header.text(row, self.position)?, cells);
        parsed.map_err(|problem| header.refusal(row, self.position, &problem))
    }

    fn parse(
        &self,
        own_type: Option<CellType>,
        text: &str,
        cells: &CellReader<'_>,
    ) -> Parsed<Option<Value>> {
        let declared = self.declared.as_ref();
        let declared_type = declared.map(|declared| CellType::declared(declared.ty));
        let ty = own_type.or(declared_type).unwrap_or(CellType::String);
        let is_list = own_type.is_none() && declared.is_some_and(|declared| declared.is_list);
        let is_text = ty == CellType::String && !is_list;
        if text.is_empty() || (!is_text && text.trim().is_empty()) {
            let is_required = declared.is_some_and(|declared| declared.is_required);
            let is_typed_by_row = own_type.is_some() && self.given.is_none();
            return match ty {
                CellType::String | CellType::Bytes | CellType::Null
                    if is_required || is_typed_by_row =>
                {
                    cells.value(ty, "").map(Some)
                }
                _ if is_required => {
                    Err(format!("is empty, but the kind's model needs a value of the type {ty}"))
                }
                _ => Ok(None),
            };
        }
        let value = if is_list { cells.list(ty, text)? } else { cells.value(ty, text)? };
        Ok(Some(value))
    }
}

/// Whether two names differ at most in case and in what is between their words.
fn is_alike(one: &str, other: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace([' ', '_', '-'], "");
    letters(one) == letters(other)
}

fn hash_of(row: &Row<'_>, earlier: u64) -> u64 {
    row.cells().fold(earlier, |hash, cell| xxh3_64_with_seed(cell, hash))
}
