//! The page and the form.

use askama::Template;
use axum::Router;
use axum::extract::{self, DefaultBodyLimit, Form, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use kinstore::ErrorKind;
use kinstore::prelude::*;
use serde::Deserialize;

use crate::models::{Greeting, Guestbook};

const PAGE: usize = 10;
const NAME_CHARS: usize = 80;
const CONTENT_CHARS: usize = 2_000;

pub(crate) fn router(db: Datastore) -> Router {
    let routes = Router::new().route("/", get(show)).route("/sign", post(sign));
    routes.layer(DefaultBodyLimit::max(32 << 10)).with_state(db)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    guestbook_name: String,
    older: Option<Cursor>,
    newer: Option<Cursor>,
}

#[derive(Template)]
#[template(path = "page.html")]
struct View<'a> {
    name: &'a str,
    link: String,
    page: Page<Entity<Greeting>>,
}

async fn show(
    State(db): State<Datastore>,
    extract::Query(place): extract::Query<Place>,
) -> Result<Response, Problem> {
    let name = book_name(&place.guestbook_name)?;
    let latest = Greeting::query().ancestor(&Guestbook::key(name)).order(Greeting::DATE.desc());
    let page = match &place.newer {
        Some(cursor) => latest.page_before(&db, PAGE, cursor).await?,
        None => latest.page(&db, PAGE, place.older.as_ref()).await?,
    };
    let html = View { name, link: link(name), page }.render().map_err(Problem::ours)?;
    let policy =
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";
    Ok(([(header::CONTENT_SECURITY_POLICY, policy)], Html(html)).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Signature {
    guestbook_name: String,
    author: String,
    content: String,
}

async fn sign(
    State(db): State<Datastore>,
    Form(form): Form<Signature>,
) -> Result<Redirect, Problem> {
    let name = book_name(&form.guestbook_name)?;
    let author = text("Your name", &form.author, NAME_CHARS)?.map(str::to_owned);
    // A browser counts a line break as one character, and sends two.
    let content = form.content.replace("\r\n", "\n");
    let content = text("A greeting", &content, CONTENT_CHARS)?
        .ok_or_else(|| Problem::theirs("Write a greeting first."))?;
    let greeting = Greeting { author, content: content.to_owned(), ..Greeting::default() };
    db.insert_under(&Guestbook::key(name), greeting).await?;
    Ok(Redirect::to(&link(name)))
}

fn book_name(given: &str) -> Result<&str, Problem> {
    Ok(text("A guestbook's name", given, NAME_CHARS)?.unwrap_or("default"))
}

/// The text without the space around it, if any is left.
fn text<'a>(what: &str, given: &'a str, most: usize) -> Result<Option<&'a str>, Problem> {
    match given.trim() {
        text if text.chars().count() > most => {
            Err(Problem::theirs(format!("{what} has at most {most} characters.")))
        }
        text => Ok(Some(text).filter(|text| !text.is_empty())),
    }
}

fn link(name: &str) -> String {
    format!("/?{}", serde_urlencoded::to_string([("guestbook_name", name)]).unwrap_or_default())
}

struct Problem(StatusCode, String);

impl Problem {
    fn theirs(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    fn ours(cause: impl std::fmt::Debug) -> Self {
        eprintln!("{cause:?}");
        Self(StatusCode::INTERNAL_SERVER_ERROR, "Something went wrong. Please try again.".into())
    }
}

impl From<kinstore::Error> for Problem {
    fn from(error: kinstore::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::theirs(error.to_string()),
            _ => Self::ours(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
