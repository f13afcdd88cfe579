//! The entities of a kind, in key order or by one property.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;
use kinstore::Value;
use kinstore::database::{AnyQuery, Direction, QueryResult};
use serde::Deserialize;

use super::{App, PAGE, Place, Problem};
use crate::grid::{Cell, Grid};
use crate::link;
use crate::paging::Paging;

#[derive(Deserialize)]
pub(super) struct Parameters {
    namespace: Option<String>,
    kind: Option<String>,
    sort: Option<String>,
    #[serde(default)]
    descending: bool,
}

#[derive(Template)]
#[template(path = "kind.html")]
struct View<'a> {
    kind: &'a str,
    query: Option<String>,
    sort: Option<&'a str>,
    /// The address of the kind in key order.
    unsorted: String,
    grid: Grid,
}

/// With no parameters it shows the first kind of the first namespace.
pub(super) async fn show(
    State(app): State<App>,
    Query(given): Query<Parameters>,
    Query(paging): Query<Paging>,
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
    let sort = given.sort.as_deref();
    let mut query = AnyQuery::new(&kind);
    if let Some(name) = sort {
        query = query.order(
            name,
            if given.descending { Direction::Descending } else { Direction::Ascending },
        );
    }
    let page = db.database().page(&query, PAGE, paging.start()?.as_ref()).await?;
    let mut grid = Grid::new(&["Key"]);
    for entity in &page.items {
        grid.push_entity(vec![Cell::key(&entity.key, 0)], &entity.properties);
    }
    for header in grid.headers[1..].iter_mut().filter(|it| can_sort(&page.items, &it.text)) {
        // A second click turns the order round.
        let is_sorted = sort == Some(&header.text);
        header.link = Some(link::to(
            "",
            &parameters(&namespace, &kind, &header.text, is_sorted && !given.descending),
        ));
        if is_sorted {
            header.text += if given.descending { " ↓" } else { " ↑" };
        }
    }
    let here = parameters(&namespace, &kind, sort.unwrap_or_default(), given.descending);
    grid.links = paging.links("", &here, page.next);
    let select =
        quoted(&kind).map(|kind| link::query(&namespace, &format!("SELECT * FROM {kind}")));
    let view =
        View { kind: &kind, query: select, sort, unsorted: link::kind(&namespace, &kind), grid };
    let title = if kind.is_empty() { "No entities" } else { &kind };
    app.render(Place { title, namespace: &namespace, kind: &kind, ..Place::default() }, view).await
}

fn parameters<'a>(
    namespace: &'a str,
    kind: &'a str,
    sort: &'a str,
    is_descending: bool,
) -> [(&'a str, &'a str); 4] {
    let descending = if is_descending { "true" } else { "" };
    [("namespace", namespace), ("kind", kind), ("sort", sort), ("descending", descending)]
}

fn can_sort(entities: &[QueryResult], property: &str) -> bool {
    let mut properties = entities.iter().flat_map(|entity| entity.properties.iter());
    properties.any(|(name, value, is_indexed)| name == property && is_indexed && is_sortable(value))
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
