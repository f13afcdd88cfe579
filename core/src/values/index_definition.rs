//! The definition of an index: its kind, and its columns with their directions.

use std::borrow::Cow;
use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

/// The name by which a query or an index refers to an entity's key.
pub const KEY: &str = "__key__";

/// The order of one column.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Direction {
    /// Least first.
    #[default]
    #[serde(rename = "asc", alias = "ascending")]
    Ascending,
    /// Greatest first.
    #[serde(rename = "desc", alias = "descending")]
    Descending,
}

impl Direction {
    pub(crate) fn reversed(self) -> Self {
        match self {
            Self::Ascending => Self::Descending,
            Self::Descending => Self::Ascending,
        }
    }
}

/// A property and a direction: one column of an index, or one sort of a query.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Column {
    /// The stored name of the property, or `__key__`.
    pub name: Cow<'static, str>,
    /// Its order.
    pub direction: Direction,
}

impl Column {
    /// A column of the named property.
    pub fn new(name: impl Into<Cow<'static, str>>, direction: Direction) -> Self {
        Self { name: name.into(), direction }
    }
}

/// A composite index. `Display` writes its `index.yaml` entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IndexDefinition {
    /// The kind of the entities.
    pub kind: String,
    /// Whether it serves queries with an ancestor, and only those.
    pub ancestor: bool,
    /// The columns, in order.
    pub properties: Vec<Column>,
}

impl IndexDefinition {
    /// The columns that have to be stored. Every entry ends in its key, so a last column of
    /// ascending keys adds nothing.
    pub(crate) fn columns(&self) -> &[Column] {
        match self.properties.as_slice() {
            [rest @ .., last] if last.name == KEY && last.direction == Direction::Ascending => rest,
            all => all,
        }
    }

    /// Whether the built-in indexes do all that this one could.
    pub(crate) fn is_redundant(&self) -> bool {
        match self.columns() {
            [] => true,
            [only] => !self.ancestor && only.name != KEY,
            _ => false,
        }
    }

    /// One line: `Greeting(ancestor, date desc)`.
    pub fn summary(&self) -> String {
        let columns = self.properties.iter().map(|column| match column.direction {
            Direction::Ascending => column.name.escape_debug().to_string(),
            Direction::Descending => format!("{} desc", column.name.escape_debug()),
        });
        let ancestor = self.ancestor.then(|| "ancestor".to_owned());
        let columns: Vec<_> = ancestor.into_iter().chain(columns).collect();
        format!("{}({})", self.kind.escape_debug(), columns.join(", "))
    }
}

impl fmt::Display for IndexDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "- kind: {}", Scalar(&self.kind))?;
        if self.ancestor {
            writeln!(f, "  ancestor: yes")?;
        }
        if !self.properties.is_empty() {
            writeln!(f, "  properties:")?;
        }
        for column in &self.properties {
            writeln!(f, "  - name: {}", Scalar(&column.name))?;
            if column.direction == Direction::Descending {
                writeln!(f, "    direction: desc")?;
            }
        }
        Ok(())
    }
}

/// A name, quoted unless every YAML reader would take it for the same string.
struct Scalar<'a>(&'a str);

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
        let name = self.0;
        let is_identifier = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        let is_keyword = KEYWORDS.iter().any(|word| name.eq_ignore_ascii_case(word));
        if is_identifier && !is_keyword {
            return f.write_str(name);
        }
        f.write_char('"')?;
        for c in name.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                ' '..='~' => f.write_char(c)?,
                _ if c.is_alphanumeric() => f.write_char(c)?,
                _ => write!(f, "\\U{:08x}", u32::from(c))?,
            }
        }
        f.write_char('"')
    }
}
