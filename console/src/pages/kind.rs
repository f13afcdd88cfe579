//! The entities of a kind, in key order.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;
use kinstore::database::AnyQuery;
use kinstore::{Cursor, Value};
use serde::Deserialize;

use super::{App, PAGE, Place, Problem};
use crate::grid::{Cell, Grid};
use crate::link;

#[derive(Deserialize)]
pub(super) struct Parameters {
    namespace: Option<String>,
    kind: Option<String>,
    after: Option<Cursor>,
}

#[derive(Template)]
#[template(path = "kind.html")]
struct View<'a> {
    kind: &'a str,
    query: Option<String>,
    grid: Grid,
}

/// With no parameters it shows the first kind of the first namespace.
pub(super) async fn show(
    State(app): State<App>,
    Query(given): Query<Parameters>,
) -> Result<Html<String>, Problem> {
    let namespace = match given.namespace {
        None if given.kind.is_none() => app.db.namespaces(1).await?.pop().unwrap_or_default(),
        namespace => namespace.unwrap_or_default(),
    };
    let db = app.db.namespace(&namespace)?;
    let kind = match given.kind {
        Some(kind) => kind,
        None => db.kinds().await?.into_iter().next().unwrap_or_default(),
    };
    let page = db.database().page(&AnyQuery::new(&kind), PAGE, given.after.as_ref()).await?;
    let mut grid = Grid::new(&["Key"]);
    for entity in &page.items {
        grid.push_entity(vec![Cell::key(&entity.key, 0)], &entity.properties);
    }
    let select = quoted(&kind).map(|kind| format!("SELECT * FROM {kind}"));
    for header in &mut grid.headers[1..] {
        let is_indexed = page
            .items
            .iter()
            .flat_map(|entity| entity.properties.iter())
            .any(|(name, value, indexed)| name == header.text && indexed && is_sortable(value));
        let sorted = select.as_ref().zip(quoted(&header.text)).filter(|_| is_indexed);
        header.link = sorted.map(|(select, name)| {
            link::query(&namespace, &format!("{select} ORDER BY {name} DESC"))
        });
    }
    grid.first = given.after.map(|_| link::kind(&namespace, &kind));
    grid.next = page.next.map(|next| {
        link::to("", &[("namespace", &namespace), ("kind", &kind), ("after", &next.to_string())])
    });
    let view = View { kind: &kind, query: select.map(|it| link::query(&namespace, &it)), grid };
    let title = if kind.is_empty() { "No entities" } else { &kind };
    app.render(Place { title, namespace: &namespace, kind: &kind, ..Place::default() }, view).await
}

/// Whether it has an index entry under its own name.
fn is_sortable(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(is_sortable),
        value => !matches!(value, Value::Entity(_)),
    }
}

/// A name as GQL has it, unless it would need escapes.
fn quoted(name: &str) -> Option<String> {
    (!name.is_empty() && !name.contains(['`', '\\']) && !name.contains(char::is_control))
        .then(|| format!("`{name}`"))
}
