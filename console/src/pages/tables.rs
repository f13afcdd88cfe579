//! The plain tables of an Azure account, and their rows.

use askama::Template;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Html;
use kinstore::azure_tables::{self, Client, Filter, Row};
use kinstore::{Value, from_column};
use serde::Deserialize;

use super::{App, PAGE, Place, Problem};
use crate::grid::{Cell, Grid};
use crate::link;
use crate::paging::Paging;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    namespace: String,
    table: String,
    filter: String,
    /// These two name one row.
    partition: String,
    row: String,
}

#[derive(Template)]
#[template(path = "tables.html")]
struct View<'a> {
    given: &'a Parameters,
    grid: Result<Grid, String>,
}

#[derive(Template)]
#[template(path = "row.html")]
struct RowView<'a> {
    given: &'a Parameters,
    columns: Vec<(&'a str, Cell)>,
}

impl App {
    fn account(&self) -> Result<&Client, Problem> {
        self.tables.as_ref().ok_or_else(|| Problem::not_found("This console has no Azure account."))
    }
}

pub(super) async fn show(
    State(app): State<App>,
    Query(given): Query<Parameters>,
    Query(paging): Query<Paging>,
) -> Result<Html<String>, Problem> {
    let client = app.account()?;
    let grid = if given.table.is_empty() {
        list(client, &given).await
    } else {
        rows(client, &given, &paging).await
    };
    let grid = grid.map_err(|error| Problem::of(StatusCode::BAD_GATEWAY, &error).message);
    let title = if given.table.is_empty() { "Azure tables" } else { &given.table };
    app.render(
        Place { title, namespace: &given.namespace, path: "/tables", ..Place::default() },
        View { given: &given, grid },
    )
    .await
}

pub(super) async fn show_row(
    State(app): State<App>,
    Query(given): Query<Parameters>,
) -> Result<Html<String>, Problem> {
    let client = app.account()?;
    let get = async { client.table(&given.table)?.get(&given.partition, &given.row).await };
    let row = get.await.map_err(|error| Problem::of(StatusCode::BAD_GATEWAY, &error))?;
    let row = row.ok_or_else(|| Problem::not_found("There is no such row."))?;
    let place = Place {
        title: &given.table,
        namespace: &given.namespace,
        path: "/tables",
        ..Place::default()
    };
    let timestamp = row.timestamp().map(|time| ("Timestamp", Cell::of(&from_column(time.into()))));
    let columns = timestamp.into_iter().chain(cells(&row, Cell::whole)).collect();
    app.render(place, RowView { given: &given, columns }).await
}

fn cells(row: &Row, cell_of: fn(&Value) -> Cell) -> impl Iterator<Item = (&str, Cell)> {
    row.columns().map(move |(name, value)| (name, cell_of(&from_column(value.clone()))))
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

async fn rows(client: &Client, given: &Parameters, paging: &Paging) -> azure_tables::Result<Grid> {
    let Parameters { namespace, table, filter, .. } = given;
    let mut query = client.table(table)?.scan().page_size(PAGE).resume(paging.start()?);
    if !filter.trim().is_empty() {
        query = query.filter(Filter::raw(filter));
    }
    let page = query.page().await?;
    let mut grid = Grid::new(&["PartitionKey", "RowKey"]);
    for row in &page.rows {
        let partition_key = row.partition_key();
        let row_key = row.row_key();
        let address = [
            ("namespace", &**namespace),
            ("table", table),
            ("partition", partition_key),
            ("row", row_key),
        ];
        let link = link::to("/tables/row", &address);
        let key_cell = |key: &str| Cell { link: Some(link.clone()), ..Cell::of(&key.into()) };
        grid.push(vec![key_cell(partition_key), key_cell(row_key)], cells(row, Cell::of));
    }
    let parameters = [("namespace", &**namespace), ("table", table), ("filter", filter)];
    grid.links = paging.links("/tables", &parameters, page.next);
    Ok(grid)
}
