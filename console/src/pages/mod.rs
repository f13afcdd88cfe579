//! The routes, and the frame that every page is drawn in.

mod edit;
mod entity;
mod indexes;
mod kind;
mod query;
mod stats;
mod subscriptions;
#[cfg(feature = "azure")]
mod tables;

use askama::Template;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use kinstore::{Datastore, ErrorKind};
use serde::Deserialize;

use crate::link::{self, ROOT};

/// How many entities a page has.
const PAGE: usize = 50;
/// How many namespaces are offered. Any other can be typed.
const NAMESPACES: usize = 50;

#[derive(Clone)]
pub(crate) struct App {
    db: Datastore,
    pub(crate) is_writable: bool,
    #[cfg(feature = "azure")]
    pub(crate) tables: Option<kinstore::azure_tables::Client>,
}

pub(crate) fn router<S: Clone + Send + Sync + 'static>(mut app: App) -> Router<S> {
    if !app.is_writable {
        app.db = app.db.read_only();
    }
    let at = |page| link::to(page, &[]);
    let style = ([(header::CONTENT_TYPE, "text/css")], include_str!("../../templates/style.css"));
    let routes = Router::new()
        .route(ROOT, get(kind::show))
        .route(&at("/style.css"), get(style))
        .route(&at("/entity"), get(entity::show))
        .route(&at("/edit"), get(edit::show).post(edit::save))
        .route(&at("/delete"), post(edit::delete))
        .route(&at("/query"), get(query::show))
        .route(&at("/query/build"), post(query::build))
        .route(&at("/indexes"), get(indexes::show))
        .route(&at("/stats"), get(stats::show))
        .route(&at("/subscriptions"), get(subscriptions::show))
        .route(&at("/subscriptions/retry"), post(subscriptions::retry))
        .route(&at("/subscriptions/drop"), post(subscriptions::unsubscribe));
    #[cfg(feature = "azure")]
    let routes = routes
        .route(&at("/tables"), get(tables::show))
        .route(&at("/tables/row"), get(tables::show_row));
    // Room for the largest entity, as JSON in a form.
    routes.layer(DefaultBodyLimit::max(32 << 20)).with_state(app)
}

/// The parameters of a page about the whole store, which keeps the side bar's namespace.
#[derive(Default, Deserialize)]
#[serde(default)]
struct InNamespace {
    namespace: String,
}

/// What surrounds a page.
#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    place: Place<'a>,
    namespaces: Vec<String>,
    kinds: Vec<String>,
    is_writable: bool,
    has_tables: bool,
    content: String,
}

/// Where in the console a page is.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    title: &'a str,
    namespace: &'a str,
    /// What the side bar marks: a kind, or else a page's own path.
    kind: &'a str,
    path: &'a str,
    /// Whether it shows work that is going on, and so loads itself again.
    is_live: bool,
}

impl App {
    pub(crate) fn new(db: Datastore) -> Self {
        Self {
            db,
            is_writable: false,
            #[cfg(feature = "azure")]
            tables: None,
        }
    }

    fn check_writable(&self) -> Result<(), Problem> {
        if self.is_writable {
            return Ok(());
        }
        let message = "This console was started without write access.".into();
        Err(Problem { status: StatusCode::FORBIDDEN, message })
    }

    async fn render(
        &self,
        place: Place<'_>,
        content: impl Template,
    ) -> Result<Html<String>, Problem> {
        let namespaces = self.db.namespaces(NAMESPACES).await?;
        let kinds = self.db.namespace(place.namespace)?.kinds().await?;
        self.frame(place, content, namespaces, kinds)
    }

    /// Draws a page that has the user's text, whatever the store does. The side bar is empty if the
    /// store has failed.
    async fn render_form(
        &self,
        status: StatusCode,
        place: Place<'_>,
        content: impl Template,
    ) -> Result<Response, Problem> {
        if !status.is_server_error()
            && let Ok(page) = self.render(place, &content).await
        {
            return Ok((status, page).into_response());
        }
        Ok((status, self.frame(place, content, Vec::new(), Vec::new())?).into_response())
    }

    /// Draws a page without reading the store.
    fn frame(
        &self,
        place: Place<'_>,
        content: impl Template,
        namespaces: Vec<String>,
        kinds: Vec<String>,
    ) -> Result<Html<String>, Problem> {
        let content = content.render()?;
        #[cfg(feature = "azure")]
        let has_tables = self.tables.is_some();
        #[cfg(not(feature = "azure"))]
        let has_tables = false;
        Ok(Html(
            Frame { place, namespaces, kinds, is_writable: self.is_writable, has_tables, content }
                .render()?,
        ))
    }
}

/// Why a request was not served.
#[derive(Template)]
#[template(path = "problem.html")]
struct Problem {
    status: StatusCode,
    message: String,
}

impl Problem {
    #[cfg(feature = "azure")]
    fn not_found(message: &str) -> Self {
        Self { status: StatusCode::NOT_FOUND, message: message.into() }
    }

    fn of(status: StatusCode, error: &dyn std::error::Error) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        Self { status, message: causes.map(ToString::to_string).collect::<Vec<_>>().join(": ") }
    }
}

impl From<kinstore::Error> for Problem {
    fn from(error: kinstore::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid | ErrorKind::MissingIndex => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict
            | ErrorKind::Duplicate
            | ErrorKind::BrokenReference
            | ErrorKind::Incompatible => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::of(status, &error)
    }
}

impl From<askama::Error> for Problem {
    fn from(error: askama::Error) -> Self {
        Self::of(StatusCode::INTERNAL_SERVER_ERROR, &error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}
