//! Values as cells, and rows with all sorts of columns as a table.

use std::collections::HashSet;

use askama::Template;
use kinstore::{AnyKey, Dynamic, Id, Value};

use crate::link;
use crate::paging::PageLinks;

/// How many characters of a value a table shows.
const CELL_CHARS: usize = 120;
/// Further columns are left to each row's own page.
const COLUMNS: usize = 30;

/// A value as it is shown.
#[derive(Clone, Default, Template)]
#[template(path = "cell.html")]
pub(crate) struct Cell {
    pub(crate) text: String,
    /// It is shown, and is also the cell's class in the stylesheet.
    pub(crate) type_name: &'static str,
    pub(crate) link: Option<String>,
}

#[derive(Default, Template)]
#[template(path = "grid.html")]
pub(crate) struct Grid {
    pub(crate) headers: Vec<Cell>,
    pub(crate) rows: Vec<Vec<Cell>>,
    pub(crate) links: PageLinks,
    /// The names of the columns that there is no room for.
    left_out: HashSet<String>,
}

impl Cell {
    pub(crate) fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(crate) fn linked(text: impl Into<String>, link: String) -> Self {
        Self { link: Some(link), ..Self::plain(text) }
    }

    /// The path, from the element at this depth on. A name is in quotes, and an id is not.
    pub(crate) fn key(key: &AnyKey, depth: usize) -> Self {
        let element = |(kind, id)| match id {
            Id::Number(number) => format!("{kind} {number}"),
            Id::Name(name) => format!("{kind} “{name}”"),
        };
        let mut text = Vec::from_iter(key.path().skip(depth).map(element)).join(" › ");
        // A property can hold a key of any namespace, so a whole path names all but the default
        // one.
        if depth == 0 && !key.namespace().is_empty() {
            text += &format!(" (in {})", key.namespace());
        }
        Self { type_name: "key", ..Self::linked(text, link::entity(key)) }
    }

    /// A value where there is room for the lines of a text.
    pub(crate) fn whole(value: &Value) -> Self {
        let is_invisible = |letter: char| letter.is_control() && !letter.is_whitespace();
        match value {
            Value::String(text) if !text.is_empty() && !text.contains(is_invisible) => {
                Self { text: text.clone(), ..Self::of(value) }
            }
            _ => Self::of(value),
        }
    }

    pub(crate) fn of(value: &Value) -> Self {
        let type_name = match value {
            Value::Key(key) => return Self::key(key, 0),
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Integer(_) => "integer",
            Value::Timestamp(_) => "timestamp",
            Value::Float(_) => "float",
            Value::String(_) => "string",
            Value::Bytes(_) => "bytes",
            Value::GeoPoint(_) => "point",
            Value::List(_) => "list",
            Value::Entity(_) => "entity",
            _ => "value",
        };
        // An element has no colour of its own, so only quotes tell "7" from 7.
        let element = |item: &Value| match item {
            Value::String(_) => item.to_string(),
            _ => Self::of(item).text,
        };
        let text = match value {
            Value::List(items) if !items.is_empty() => {
                items.iter().map(element).collect::<Vec<_>>().join(", ")
            }
            _ => format!("{value:#}"),
        };
        Self { text, type_name, link: None }
    }

    fn shortened(mut self) -> Self {
        if let Some((end, _)) = self.text.char_indices().nth(CELL_CHARS) {
            self.text.replace_range(end.., "…");
        }
        self
    }
}

impl Grid {
    /// The first columns are those that every row has.
    pub(crate) fn new(names: &[&str]) -> Self {
        Self { headers: names.iter().map(|name| Cell::plain(*name)).collect(), ..Self::default() }
    }

    pub(crate) fn push<'a>(
        &mut self,
        mut row: Vec<Cell>,
        named: impl IntoIterator<Item = (&'a str, Cell)>,
    ) {
        let fixed = row.len();
        for (name, cell) in named {
            let known = self.headers.iter().skip(fixed).position(|header| header.text == name);
            let at = known.map_or(self.headers.len(), |at| fixed + at);
            if at < COLUMNS {
                if known.is_none() {
                    self.headers.push(Cell::plain(name));
                }
                row.resize(row.len().max(at + 1), Cell::default());
                row[at] = cell.shortened();
            } else {
                self.left_out.insert(name.to_owned());
            }
        }
        self.rows.push(row);
    }

    pub(crate) fn push_entity(&mut self, first: Vec<Cell>, properties: &Dynamic) {
        self.push(first, properties.iter().map(|(name, value, _)| (name, Cell::of(value))));
    }
}
