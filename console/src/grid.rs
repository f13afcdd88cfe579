//! Values as cells, and rows with all sorts of columns as a table.

use askama::Template;
use kinstore::{AnyKey, Dynamic, Value};

use crate::link;

/// How many characters of a value a table shows.
const CELL_CHARS: usize = 120;
/// Further columns are left to the entity's own page.
const COLUMNS: usize = 30;

/// A value as it is shown. Its `sort` names its type, for the eye and for the stylesheet.
#[derive(Clone, Default, Template)]
#[template(path = "cell.html")]
pub(crate) struct Cell {
    pub(crate) text: String,
    pub(crate) sort: &'static str,
    pub(crate) link: Option<String>,
}

#[derive(Default, Template)]
#[template(path = "grid.html")]
pub(crate) struct Grid {
    pub(crate) headers: Vec<Cell>,
    pub(crate) rows: Vec<Vec<Cell>>,
    pub(crate) first: Option<String>,
    pub(crate) next: Option<String>,
}

impl Cell {
    pub(crate) fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(crate) fn linked(text: impl Into<String>, link: String) -> Self {
        Self { link: Some(link), ..Self::plain(text) }
    }

    /// The path, from the element at this depth on.
    pub(crate) fn key(key: &AnyKey, depth: usize) -> Self {
        let path: Vec<_> =
            key.path().skip(depth).map(|(kind, id)| format!("{kind} {id}")).collect();
        Self { sort: "key", ..Self::linked(path.join(" › "), link::entity(key)) }
    }

    pub(crate) fn of(value: &Value) -> Self {
        let sort = match value {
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
        let text = match value {
            Value::List(items) if !items.is_empty() => {
                items.iter().map(|it| Self::of(it).text).collect::<Vec<_>>().join(", ")
            }
            _ => format!("{value:#}"),
        };
        Self { text, sort, link: None }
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
                self.headers.extend(known.is_none().then(|| Cell::plain(name)));
                row.resize(row.len().max(at + 1), Cell::default());
                row[at] = cell.shortened();
            }
        }
        self.rows.push(row);
    }

    pub(crate) fn push_entity(&mut self, first: Vec<Cell>, properties: &Dynamic) {
        self.push(first, properties.iter().map(|(name, value, _)| (name, Cell::of(value))));
    }
}
