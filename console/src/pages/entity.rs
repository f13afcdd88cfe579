//! One entity, with its ancestors, its properties and what is under it.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;
use kinstore::database::{AnyFilter, AnyQuery, Operator};
use kinstore::{AnyKey, Value};
use serde::Deserialize;

use super::{App, PAGE, Place, Problem};
use crate::grid::{Cell, Grid};
use crate::link;
use crate::paging::Paging;

/// Past this many values, a list or a nested entity is shown on one line.
const LINES: usize = 2_000;

#[derive(Deserialize)]
pub(super) struct Parameters {
    key: AnyKey,
}

#[derive(Template)]
#[template(path = "entity.html")]
struct View<'a> {
    key: &'a AnyKey,
    title: &'a str,
    ancestors: Vec<Cell>,
    /// There is none if nothing is stored at the key.
    version: Option<String>,
    lines: Vec<Line>,
    is_writable: bool,
    descendants: Grid,
}

/// One value, under the path that leads to it.
struct Line {
    name: String,
    cell: Cell,
    is_indexed: bool,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(Parameters { key }): Query<Parameters>,
    Query(paging): Query<Paging>,
) -> Result<Html<String>, Problem> {
    let db = app.db.database();
    let depth = key.path().count();
    let entity = db.get(&key).await?;
    let mut lines = Vec::new();
    for (name, value, is_indexed) in entity.iter().flat_map(|entity| entity.properties.iter()) {
        add_lines(name.to_owned(), value, is_indexed, &mut lines);
    }
    let is_descendant = AnyFilter::new("__key__", Operator::Greater, key.clone());
    let under = AnyQuery::kindless().ancestor(&key).filter(is_descendant);
    let page = db.page(&under, PAGE, paging.start()?.as_ref()).await?;
    let mut descendants = Grid::new(&["Key"]);
    for descendant in &page.items {
        descendants.push_entity(vec![Cell::key(&descendant.key, depth)], &descendant.properties);
    }
    descendants.links = paging.links("/entity", &[("key", &key.to_string())], page.next);

    let kind = key.kind();
    let namespace = key.namespace();
    let title = Cell::key(&key, depth - 1).text;
    let mut ancestors = Vec::from_iter(std::iter::successors(key.parent(), AnyKey::parent));
    ancestors.reverse();
    let ancestors =
        ancestors.iter().enumerate().map(|(depth, key)| Cell::key(key, depth)).collect();
    let version = entity.map(|entity| entity.version.to_string());
    let view = View {
        key: &key,
        title: &title,
        ancestors,
        version,
        lines,
        is_writable: app.is_writable,
        descendants,
    };
    app.render(
        Place { title: &title, namespace: &namespace, kind: &kind, ..Place::default() },
        view,
    )
    .await
}

/// Lists and nested entities are taken apart, so that each key in them is a link.
fn add_lines(name: String, value: &Value, is_indexed: bool, lines: &mut Vec<Line>) {
    match value {
        Value::List(items) if !items.is_empty() && lines.len() + items.len() < LINES => {
            for (at, item) in items.iter().enumerate() {
                add_lines(format!("{name}[{at}]"), item, is_indexed, lines);
            }
        }
        Value::Entity(nested) if nested.iter().len() > 0 && lines.len() < LINES => {
            for (inner, value, is_inner_indexed) in nested.iter() {
                add_lines(format!("{name}.{inner}"), value, is_indexed && is_inner_indexed, lines);
            }
        }
        _ => lines.push(Line { name, cell: Cell::whole(value), is_indexed }),
    }
}
