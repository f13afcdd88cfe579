//! Reads an `index.yaml`, remembering where each entry stands.

use std::collections::HashSet;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::edit::{MARKER, Origin};
use crate::planning::ALLOW_FILTERING;
use crate::values::{
    Column, Direction, Error, IndexDefinition, KEY, Result, check_name, did_you_mean, limits,
    searched_property,
};

/// The text of an `index.yaml`, and its entries.
#[derive(Clone, Debug, Default)]
pub struct IndexFile {
    pub(super) text: String,
    pub(super) entries: Vec<Listed>,
    /// The line of the marker, counted from 1.
    pub(super) marker: Option<usize>,
}

/// One entry of an `index.yaml`.
#[derive(Clone, Debug)]
pub struct Listed {
    /// The index.
    pub index: IndexDefinition,
    /// Who wrote the entry.
    pub origin: Origin,
    /// The line that holds its dash.
    pub(super) line: usize,
    property_lines: Vec<usize>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    indexes: Option<Vec<Spanned<Entry>>>,
    #[serde(rename = "application")]
    _application: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    kind: String,
    ancestor: Option<bool>,
    properties: Option<Vec<Property>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Property {
    name: Spanned<String>,
    direction: Option<Spanned<String>>,
    mode: Option<String>,
}

impl IndexFile {
    /// Reads the text of a file. An error names its line.
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > limits::MANIFEST_BYTES {
            let limit = limits::MANIFEST_BYTES;
            return Err(Error::invalid(format!("an index file has at most {limit} bytes")));
        }
        if text.trim_start_matches('\u{feff}').trim_start().starts_with('<') {
            return Err(Error::invalid(
                "this is XML, such as the datastore-indexes.xml of App Engine for Java, and only index.yaml \
                 is read; write each <datastore-index> as an entry with its `kind`, `ancestor` and `properties`",
            ));
        }
        let document: Option<Document> = serde_saphyr::from_str(text).map_err(|error| {
            Error::invalid(error.to_string().trim_start_matches("error: ").to_owned())
        })?;
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
        let marker = lines.iter().position(|line| line.trim() == MARKER).map(|at| at + 1);
        let entries = document.unwrap_or_default().indexes.unwrap_or_default();
        let entries = entries.into_iter().map(|entry| {
            let line = line_of_dash(&lines, entry.referenced.line() as usize);
            let origin = match marker {
                Some(marker) if marker < line => Origin::of(&lines[marker..line - 1]),
                _ => Origin::Hand,
            };
            entry.value.listed(line, origin)
        });
        Ok(Self { text: text.to_owned(), entries: entries.collect::<Result<_>>()?, marker })
    }

    /// Every entry, in the file's order.
    pub fn entries(&self) -> &[Listed] {
        &self.entries
    }

    /// The indexes, in the file's order, each once.
    pub fn indexes(&self) -> Vec<IndexDefinition> {
        let mut seen = HashSet::new();
        let indexes = self.entries.iter().map(|entry| &entry.index);
        indexes.filter(|index| seen.insert(*index)).cloned().collect()
    }
}

impl Entry {
    fn listed(self, line: usize, origin: Origin) -> Result<Listed> {
        check_name("a kind", self.kind.as_bytes()).map_err(|error| at_line(error, line))?;
        let properties = self.properties.unwrap_or_default();
        if properties.len() > limits::QUERY_TERMS {
            let message = format!("an index has at most {} properties", limits::QUERY_TERMS);
            return Err(at_line(Error::invalid(message), line));
        }
        let property_lines = properties.iter().map(|property| line_of(&property.name)).collect();
        let properties = properties.into_iter().map(Property::column).collect::<Result<_>>()?;
        let ancestor = self.ancestor.unwrap_or(false);
        let index = IndexDefinition { kind: self.kind, ancestor, properties };
        Ok(Listed { index, origin, line, property_lines })
    }
}

impl Property {
    fn column(self) -> Result<Column> {
        let line = line_of(&self.name);
        if self.mode.is_some() {
            return Err(at_line(Error::invalid("geospatial indexes are not supported"), line));
        }
        if self.name.value != KEY {
            check_name("a property's name", self.name.value.as_bytes())
                .map_err(|error| at_line(error, line))?;
        }
        let direction = match &self.direction {
            None => Direction::Ascending,
            Some(word) => match word.value.to_ascii_lowercase().as_str() {
                "asc" | "ascending" => Direction::Ascending,
                "desc" | "descending" => Direction::Descending,
                _ => {
                    let message = format!("a direction is `asc` or `desc`, not {:?}", word.value);
                    return Err(at_line(Error::invalid(message), line_of(word)));
                }
            },
        };
        Ok(Column::new(self.name.value, direction))
    }
}

impl Listed {
    /// Checks the entry against its kind's properties, given as (name, indexed). The error comes
    /// with the line at fault.
    pub fn check(&self, properties: &[(&str, bool)]) -> Result<(), (usize, Error)> {
        for (column, &line) in self.index.properties.iter().zip(&self.property_lines) {
            check_indexed(&self.index.kind, &column.name, properties)
                .map_err(|error| (line, error))?;
        }
        Ok(())
    }
}

/// Refuses a name that is not among a kind's indexed properties, and suggests the nearest that is.
pub fn check_indexed(kind: &str, name: &str, properties: &[(&str, bool)]) -> Result<()> {
    if name == KEY {
        return Ok(());
    }
    let indexed = properties.iter().filter(|(_, indexed)| *indexed).map(|(name, _)| *name);
    let message = match properties.iter().find(|(known, _)| *known == name) {
        Some((_, true)) => return Ok(()),
        _ if let Some(property) = searched_property(name) => {
            let message = format!(
                "`{kind}.{property}` cannot be searched; give its field `#[model(search)]`"
            );
            return Err(Error::invalid(message));
        }
        Some((_, false)) => {
            format!(
                "`{kind}.{name}` has `indexed = false`, so no index can hold it, and a query can filter by it only with {ALLOW_FILTERING}"
            )
        }
        None => format!("`{kind}` has no property `{name}`"),
    };
    Err(Error::invalid(message + &did_you_mean(name, indexed)))
}

/// The line of the dash that opens the entry whose contents start on line `start`, or else `start`
/// itself. Lines are counted from 1.
fn line_of_dash(lines: &[&str], start: usize) -> usize {
    let up_to_start = &lines[..lines.len().min(start)];
    let dash = up_to_start.iter().rposition(|line| line.trim_start().starts_with('-'));
    dash.map_or(up_to_start.len(), |at| at + 1)
}

fn line_of(text: &Spanned<String>) -> usize {
    text.referenced.line() as usize
}

fn at_line(error: Error, line: usize) -> Error {
    error.within(format_args!("line {line}"))
}
