//! The page and the form. Whatever goes wrong, a visitor gets the page, with what they typed.

use askama::Template;
use axum::Router;
use axum::extract::rejection::{FormRejection, QueryRejection};
use axum::extract::{self, Form, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use kinstore::ErrorKind;
use kinstore::prelude::*;
use serde::Deserialize;
use uuid::Uuid;

use crate::models::{Greeting, Guestbook};
use crate::problem::Problem;

const PAGE: usize = 10;
const NAME_CHARS: usize = 80;
const CONTENT_CHARS: usize = 2_000;
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

pub(crate) fn router(db: Datastore) -> Router {
    let not_found = |State(db)| show_problem(db, Signature::default(), Problem::NoSuchPage);
    let routes = Router::new().route("/", get(show)).route("/sign", post(sign));
    routes.fallback(not_found).method_not_allowed_fallback(not_found).with_state(db)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    guestbook_name: String,
    older: Option<String>,
    newer: Option<String>,
}

#[derive(Deserialize)]
#[serde(default)]
struct Signature {
    guestbook_name: String,
    author: String,
    content: String,
    /// Drawn when the form is shown, and so the same each time that it is sent.
    token: Uuid,
    /// Whether an earlier sending of this form may have been saved.
    is_in_doubt: bool,
}

#[derive(Template)]
#[template(path = "page.html")]
struct View {
    form: Signature,
    page: Option<Page<Entity<Greeting>>>,
    problem: Option<Problem>,
}

async fn show(
    State(db): State<Datastore>,
    place: Result<extract::Query<Place>, QueryRejection>,
) -> Response {
    let Ok(extract::Query(place)) = place else {
        return show_problem(db, Signature::default(), Problem::BrokenLink).await;
    };
    let form = Signature { guestbook_name: place.guestbook_name.clone(), ..Signature::default() };
    let has_cursor = place.older.is_some() || place.newer.is_some();
    match greetings(&db, form.book(), &place).await {
        Ok(page) if page.items.is_empty() && has_cursor => {
            show_problem(db, form, Problem::BrokenLink).await
        }
        Ok(page) => View { form, page: Some(page), problem: None }.into_response(),
        Err(error) if error.kind() == ErrorKind::Invalid && has_cursor => {
            show_problem(db, form, Problem::BrokenLink).await
        }
        Err(error) => show_problem(db, form, Problem::of_reading(&error)).await,
    }
}

async fn greetings(
    db: &Datastore,
    book: &str,
    place: &Place,
) -> kinstore::Result<Page<Entity<Greeting>>> {
    let latest = Greeting::query().ancestor(&Guestbook::key(book)).order(Greeting::DATE.desc());
    match (&place.newer, &place.older) {
        (Some(cursor), _) => latest.page_before(db, PAGE, &cursor.parse()?).await,
        (_, Some(cursor)) => latest.page(db, PAGE, Some(&cursor.parse()?)).await,
        (None, None) => latest.page(db, PAGE, None).await,
    }
}

async fn sign(
    State(db): State<Datastore>,
    form: Result<Form<Signature>, FormRejection>,
) -> Response {
    let Ok(Form(mut form)) = form else {
        return show_problem(db, Signature::default(), Problem::UnreadableForm).await;
    };
    match save(&db, &form).await {
        Ok(()) => Redirect::to(&form.link()).into_response(),
        Err(problem) => {
            form.is_in_doubt |= matches!(problem, Problem::MaybeSaved);
            show_problem(db, form, problem).await
        }
    }
}

async fn save(db: &Datastore, form: &Signature) -> Result<(), Problem> {
    text("A guestbook's name", form.book(), NAME_CHARS)?;
    let author = text("Your name", &form.author, NAME_CHARS)?;
    let content = text("A greeting", &form.content, CONTENT_CHARS)?.ok_or(Problem::Blank)?;

    // This write is safe to repeat. The same form with the same text has the same key, so after a
    // double click or a lost reply the second insert finds the first.
    let id = Uuid::new_v5(&form.token, format!("{}\0{content}", form.author).as_bytes());
    let key = Guestbook::key(form.book()).child(id.to_string());
    match db.insert_at(&key, Greeting { author, content, ..Greeting::default() }).await {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(Problem::of_writing(&error, form.is_in_doubt)),
    }
}

/// The text without the space around it, if any is left.
fn text(what: &'static str, given: &str, most: usize) -> Result<Option<String>, Problem> {
    // A browser sends two characters for a line break.
    let text = given.trim().replace("\r\n", "\n");
    match text.chars().count() {
        0 => Ok(None),
        length if length > most => Err(Problem::TooLong { what, length, most }),
        _ => Ok(Some(text)),
    }
}

/// Shows the latest greetings too, unless the store has just failed.
async fn show_problem(db: Datastore, form: Signature, problem: Problem) -> Response {
    let mut page = None;
    if problem.status().is_client_error() {
        page = greetings(&db, form.book(), &Place::default()).await.ok();
    }
    View { form, page, problem: Some(problem) }.into_response()
}

impl Signature {
    fn book(&self) -> &str {
        let name = self.guestbook_name.trim();
        if name.is_empty() { "default" } else { name }
    }

    fn link(&self) -> String {
        let query = serde_urlencoded::to_string([("guestbook_name", self.book())]);
        format!("/?{}", query.unwrap_or_default())
    }
}

impl Default for Signature {
    fn default() -> Self {
        Self {
            guestbook_name: String::new(),
            author: String::new(),
            content: String::new(),
            token: Uuid::new_v4(),
            is_in_doubt: false,
        }
    }
}

impl IntoResponse for View {
    fn into_response(self) -> Response {
        let status = self.problem.as_ref().map_or(StatusCode::OK, Problem::status);
        let html = self.render().map(Html).map_err(|error| error.to_string());
        (status, [(header::CONTENT_SECURITY_POLICY, POLICY)], html).into_response()
    }
}
