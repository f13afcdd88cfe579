//! The plain tables of an Azure account, and their rows.

use askama::Template;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Html;
use kinstore::azure_tables::{self, Client, Continuation, Filter};
use kinstore::from_column;
use serde::Deserialize;

use super::{App, PAGE, Place, Problem};
use crate::grid::{Cell, Grid};
use crate::link;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    namespace: String,
    table: String,
    filter: String,
    after: Option<String>,
}

#[derive(Template)]
#[template(path = "tables.html")]
struct View<'a> {
    given: &'a Parameters,
    grid: Result<Grid, String>,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(given): Query<Parameters>,
) -> Result<Html<String>, Problem> {
    let absent = || Problem {
        status: StatusCode::NOT_FOUND,
        message: "This console has no Azure account.".into(),
    };
    let client = app.tables.as_ref().ok_or_else(absent)?;
    let grid = if given.table.is_empty() {
        list(client, &given).await
    } else {
        rows(client, &given).await
    };
    let grid = grid.map_err(|error| Problem::of(StatusCode::BAD_GATEWAY, &error).message);
    let title = if given.table.is_empty() { "Azure tables" } else { &given.table };
    app.render(
        Place { title, namespace: &given.namespace, path: "/tables", ..Place::default() },
        View { given: &given, grid },
    )
    .await
}

async fn list(
    client: &Client,
    Parameters { namespace, .. }: &Parameters,
) -> azure_tables::Result<Grid> {
    let mut grid = Grid::new(&["Table"]);
    for name in client.list_tables().await? {
        grid.push(
            vec![Cell::linked(
                &name,
                link::to("/tables", &[("namespace", namespace), ("table", &name)]),
            )],
            [],
        );
    }
    Ok(grid)
}

async fn rows(
    client: &Client,
    Parameters { namespace, table, filter, after }: &Parameters,
) -> azure_tables::Result<Grid> {
    let from = after.as_deref().map(str::parse::<Continuation>).transpose()?;
    let mut query = client.table(table)?.scan().page_size(PAGE).resume(from);
    if !filter.trim().is_empty() {
        query = query.filter(Filter::raw(filter));
    }
    let (page, mut grid) = (query.page().await?, Grid::new(&["PartitionKey", "RowKey"]));
    for row in &page.rows {
        let keys = [row.partition_key(), row.row_key()].map(|key| Cell::of(&key.into()));
        grid.push(
            keys.into(),
            row.columns().map(|(name, value)| (name, Cell::of(&from_column(value.clone())))),
        );
    }
    let at = |after: &str| {
        link::to(
            "/tables",
            &[("namespace", namespace), ("table", table), ("filter", filter), ("after", after)],
        )
    };
    (grid.first, grid.next) =
        (after.as_ref().map(|_| at("")), page.next.map(|next| at(&next.to_string())));
    Ok(grid)
}
