//! The GQL box: a statement's plan and results, or the indexes that it lacks.

use std::collections::BTreeSet;

use askama::Template;
use axum::extract::{Form, Query, State};
use axum::http::StatusCode;
use axum::response::{Redirect, Response};
use futures_util::{StreamExt, TryStreamExt};
use kinstore::database::{AnyQuery, Database, Direction};
use kinstore::manifest::IndexDefinition;
use kinstore::{Datastore, ErrorKind, Gql, IndexState};
use serde::Deserialize;

use super::{App, PAGE, Place, Problem};
use crate::grid::{Cell, Grid};
use crate::link;
use crate::paging::Paging;

/// How many results are shown of a statement that has its own limit, and so cannot be paged.
const MOST: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    namespace: String,
    gql: String,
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
    missing_indexes: Vec<IndexDefinition>,
    can_build: bool,
    /// Properties that the statement needs an index of, and that no entity has indexed.
    unindexed: BTreeSet<String>,
    problem: Option<String>,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(given): Query<Parameters>,
    Query(paging): Query<Paging>,
) -> Result<Response, Problem> {
    let Parameters { namespace, gql, analyze } = &given;
    let mut view = View {
        namespace,
        gql,
        is_analysis: *analyze,
        can_build: app.is_writable,
        ..View::default()
    };
    let mut status = StatusCode::OK;
    if !gql.trim().is_empty()
        && let Err(error) = view.fill(&app.db, &paging).await
    {
        let problem = Problem::from(error);
        if problem.status.is_server_error() {
            status = problem.status;
        }
        view.problem = Some(problem.message);
    }
    let place = Place { title: "GQL", namespace, path: "/query", ..Place::default() };
    app.render_form(status, place, view).await
}

/// Builds the indexes that a statement lacks, and then runs it.
pub(super) async fn build(
    State(app): State<App>,
    Form(given): Form<Parameters>,
) -> Result<Redirect, Problem> {
    app.check_writable()?;
    let gql = Gql::parse(&given.gql)?.dynamic();
    app.db.add_indexes(&missing_indexes(&app.db, &gql).await?).await?;
    Ok(Redirect::to(&link::query(&given.namespace, &given.gql)))
}

async fn missing_indexes(db: &Datastore, gql: &Gql) -> kinstore::Result<Vec<IndexDefinition>> {
    let mut indexes = db.indexes().await?;
    indexes.retain(|index| !index.built_in && index.state == IndexState::Ready);
    gql.missing_indexes(&Vec::from_iter(indexes.into_iter().map(|index| index.definition)))
}

/// The properties of these indexes that no entity has indexed. A query by one finds nothing, and is
/// no error.
async fn unindexed_properties(
    db: &Database,
    indexes: &[IndexDefinition],
) -> kinstore::Result<BTreeSet<String>> {
    let mut unindexed = BTreeSet::new();
    for index in indexes {
        let any = AnyQuery::new(&index.kind).limit(1);
        if db.count(&any).await? == 0 {
            continue;
        }
        // `__key__` and the words of a search are no properties.
        for column in index.properties.iter().filter(|column| !column.name.ends_with("__")) {
            if db.count(&any.clone().order(&*column.name, Direction::Ascending)).await? == 0 {
                unindexed.insert(column.name.to_string());
            }
        }
    }
    Ok(unindexed)
}

impl View<'_> {
    async fn fill(&mut self, store: &Datastore, paging: &Paging) -> kinstore::Result<()> {
        let gql = Gql::parse(self.gql)?.dynamic();
        let db = store.database().namespace(self.namespace)?.using_any_index();
        let Err(error) = self.run(&db, &gql, paging).await else { return Ok(()) };
        if error.kind() == ErrorKind::MissingIndex {
            self.missing_indexes = missing_indexes(store, &gql).await?;
            self.unindexed = unindexed_properties(&db, &self.missing_indexes).await?;
        }
        if self.missing_indexes.is_empty() { Err(error) } else { Ok(()) }
    }

    async fn run(&mut self, db: &Database, gql: &Gql, paging: &Paging) -> kinstore::Result<()> {
        let query = AnyQuery::from(gql);
        let plan =
            if self.is_analysis { db.analyze(&query).await? } else { db.explain(&query).await? };
        self.plan = Some(plan.to_string());
        self.unindexed = unindexed_properties(db, plan.indexes()).await?;
        if self.is_analysis {
            return Ok(());
        }
        if gql.is_aggregate() {
            let totals = db.aggregate(gql).await?;
            self.grid.insert(Grid::new(&[])).push_entity(Vec::new(), &totals);
            return Ok(());
        }
        let mut grid = Grid::new(if gql.is_grouped() { &[] } else { &["Key"] });
        let rows = if gql.is_bounded() {
            db.stream(&query).take(MOST + 1).try_collect().await?
        } else {
            let page = db.page(&query, PAGE, paging.start()?.as_ref()).await?;
            let parameters = [("namespace", self.namespace), ("gql", self.gql)];
            grid.links = paging.links("/query", &parameters, page.next);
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
