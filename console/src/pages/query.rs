//! The GQL box: a statement's plan and results, or the index that it lacks.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;
use futures_util::{StreamExt, TryStreamExt};
use kinstore::database::{AnyQuery, Database};
use kinstore::{Cursor, Gql};
use serde::Deserialize;

use super::{App, PAGE, Place, Problem};
use crate::grid::{Cell, Grid};
use crate::link;

/// How many results are shown of a statement that has its own limit, and so cannot be paged.
const MOST: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    namespace: String,
    gql: String,
    after: Option<Cursor>,
    /// Whether to show what the whole statement reads, in place of its results.
    analyze: bool,
}

#[derive(Default, Template)]
#[template(path = "query.html")]
struct View<'a> {
    namespace: &'a str,
    gql: &'a str,
    is_analysis: bool,
    plan: Option<String>,
    grid: Option<Grid>,
    is_cut_short: bool,
    missing_index: Option<String>,
    problem: Option<String>,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(given): Query<Parameters>,
) -> Result<Html<String>, Problem> {
    let Parameters { namespace, gql, after, analyze } = &given;
    let mut view = View { namespace, gql, is_analysis: *analyze, ..View::default() };
    if !gql.trim().is_empty()
        && let Err(error) = view.run(&app.db.database().namespace(namespace)?, after.as_ref()).await
    {
        match error.missing_index() {
            Some(index) => view.missing_index = Some(index.to_string()),
            None => view.problem = Some(Problem::from(error).message),
        }
    }
    app.render(Place { title: "GQL", namespace, path: "/query", ..Place::default() }, view).await
}

impl View<'_> {
    async fn run(&mut self, db: &Database, after: Option<&Cursor>) -> kinstore::Result<()> {
        let gql = Gql::parse(self.gql)?.dynamic();
        let query = AnyQuery::from(&gql);
        if self.is_analysis {
            self.plan = Some(db.analyze(&query).await?.to_string());
            return Ok(());
        }
        self.plan = Some(db.explain(&query).await?.to_string());
        if gql.is_aggregate() {
            let totals = db.aggregate(&gql).await?;
            self.grid.insert(Grid::new(&[])).push_entity(Vec::new(), &totals);
            return Ok(());
        }
        let mut grid = Grid::new(if gql.is_grouped() { &[] } else { &["Key"] });
        let rows = if gql.is_bounded() {
            db.stream(&query).take(MOST + 1).try_collect().await?
        } else {
            let page = db.page(&query, PAGE, after).await?;
            let parameters = [("namespace", self.namespace), ("gql", self.gql)];
            grid.first = after.map(|_| link::query(self.namespace, self.gql));
            grid.next = page.next.map(|next| {
                link::to("/query", &[&parameters[..], &[("after", &next.to_string())]].concat())
            });
            page.items
        };
        for row in rows.iter().take(MOST) {
            let key = (!gql.is_grouped()).then(|| Cell::key(&row.key, 0));
            grid.push_entity(Vec::from_iter(key), &row.properties);
        }
        self.grid = Some(grid);
        self.is_cut_short = rows.len() > MOST;
        Ok(())
    }
}
