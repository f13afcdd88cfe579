//! An article's comments, once or live.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::{BoxError, Json};
use futures_util::StreamExt;
use kinstore::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::{Me, Viewer};
use crate::models::{Article, Comment, NewComment};
use crate::problem::{Problem, Result};
use crate::{App, articles, views};

/// How many of the latest comments each event has.
const LIVE_COMMENTS: usize = 50;

#[derive(Deserialize)]
pub(crate) struct Body {
    comment: Fields,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(default)]
    body: String,
}

pub(crate) async fn list(
    State(app): State<App>,
    viewer: Viewer,
    Path(slug): Path<String>,
) -> Result<Json<Value>> {
    let article = articles::find(&app.db, &slug).await?;
    let comments = newest_first(article.key()).fetch(&app.db).await?;
    Ok(Json(json!({ "comments": views::comments(&app.db, &viewer, comments).await? })))
}

/// Sends the latest comments as a server-sent event: now, and whenever they change, until the
/// article is deleted.
pub(crate) async fn live(
    State(App { db, .. }): State<App>,
    viewer: Viewer,
    Path(slug): Path<String>,
) -> Result<impl IntoResponse> {
    let article = articles::find(&db, &slug).await?;
    let states = newest_first(article.key()).limit(LIVE_COMMENTS).watch(&db);
    let mut versions = db.watch(article.key());
    let deleted = async move { while let Some(Ok(Some(_))) = versions.next().await {} };
    let events = states
        .take_until(deleted)
        .then(move |comments| event(db.clone(), viewer.clone(), comments));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

pub(crate) async fn create(
    State(app): State<App>,
    me: Me,
    Path(slug): Path<String>,
    Json(body): Json<Body>,
) -> Result<(StatusCode, Json<Value>)> {
    let article = articles::find(&app.db, &slug).await?;
    let comment = NewComment { body: body.comment.body, author: me.key().clone() };
    let comment = app.db.insert_under(article.key(), Comment::from(comment)).await?;
    let view = views::comments(&app.db, &me.viewer(), vec![comment]).await?.pop();
    let view = view.ok_or_else(|| Problem::not_found("comment"))?;
    Ok((StatusCode::CREATED, Json(json!({ "comment": view }))))
}

pub(crate) async fn delete(
    State(app): State<App>,
    me: Me,
    Path((slug, id)): Path<(String, i64)>,
) -> Result<StatusCode> {
    let article = articles::find(&app.db, &slug).await?;
    // No key has the id 0.
    let comment =
        if id == 0 { None } else { app.db.get(&article.key().child::<Comment>(id)).await? };
    let comment = comment.ok_or_else(|| Problem::not_found("comment"))?;
    if comment.author != *me.key() {
        return Err(Problem::forbidden("comment"));
    }
    app.db.delete(comment.key()).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn newest_first(article: &Key<Article>) -> Query<Comment> {
    Comment::query().ancestor(article).order(Comment::CREATED_AT.desc())
}

/// An error ends the stream, and the browser connects again.
async fn event(
    db: Datastore,
    viewer: Viewer,
    comments: kinstore::Result<Vec<Entity<Comment>>>,
) -> std::result::Result<Event, BoxError> {
    let comments = views::comments(&db, &viewer, comments?).await?;
    Ok(Event::default().json_data(json!({ "comments": comments }))?)
}
