//! One article: writing it, reading it, and marking it as a favorite.

use std::collections::HashSet;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use kinstore::Handle;
use kinstore::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::{Me, Viewer};
use crate::input::{given, set};
use crate::models::{Article, Favorite, NewArticle};
use crate::problem::{Problem, Result};
use crate::{App, views};

const SLUG_CHARACTERS: usize = 100;

#[derive(Deserialize)]
pub(crate) struct Body {
    article: Fields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    #[serde(deserialize_with = "given")]
    title: Option<String>,
    #[serde(deserialize_with = "given")]
    description: Option<String>,
    #[serde(deserialize_with = "given")]
    body: Option<String>,
    #[serde(deserialize_with = "given")]
    tag_list: Option<Vec<String>>,
}

pub(crate) async fn create(
    State(app): State<App>,
    me: Me,
    Json(body): Json<Body>,
) -> Result<(StatusCode, Json<Value>)> {
    let create = app.db.transaction(async |tx| {
        let Fields { title, description, body, tag_list } = body.article.clone();
        let title = title.unwrap_or_default();
        let article = NewArticle {
            slug: free_slug(tx, &title).await?,
            title,
            description: description.unwrap_or_default(),
            body: body.unwrap_or_default(),
            tags: each_once(tag_list.unwrap_or_default()),
            author: me.key().clone(),
        };
        tx.insert(Article::from(article)).await
    });
    let article = create.await?;
    Ok((StatusCode::CREATED, reply(&app.db, &me.viewer(), article).await?))
}

pub(crate) async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Path(slug): Path<String>,
) -> Result<Json<Value>> {
    reply(&app.db, &viewer, find(&app.db, &slug).await?).await
}

pub(crate) async fn update(
    State(app): State<App>,
    me: Me,
    Path(slug): Path<String>,
    Json(body): Json<Body>,
) -> Result<Json<Value>> {
    let update = app.db.transaction::<_, Problem>(async |tx| {
        let Fields { title, description, body, tag_list } = body.article.clone();
        let mut article = find_own(tx, &me, &slug).await?;
        if let Some(title) = &title
            && slug_of(title) != slug_of(&article.title)
        {
            article.slug = free_slug(tx, title).await?;
        }
        set(&mut article.title, title);
        set(&mut article.description, description);
        set(&mut article.body, body);
        set(&mut article.tags, tag_list.map(each_once));
        Ok(tx.update(article).await?)
    });
    reply(&app.db, &me.viewer(), update.await?).await
}

pub(crate) async fn delete(
    State(app): State<App>,
    me: Me,
    Path(slug): Path<String>,
) -> Result<StatusCode> {
    let article = find_own(&app.db, &me, &slug).await?;
    app.delete(article.key()).await
}

pub(crate) async fn favorite(
    State(app): State<App>,
    me: Me,
    Path(slug): Path<String>,
) -> Result<Json<Value>> {
    let article = find(&app.db, &slug).await?;
    let favorite = Favorite { article: article.key().clone(), published_at: article.created_at };
    app.db.put(&Favorite::key_of(me.key(), article.key()), favorite).await?;
    reply(&app.db, &me.viewer(), article).await
}

pub(crate) async fn unfavorite(
    State(app): State<App>,
    me: Me,
    Path(slug): Path<String>,
) -> Result<Json<Value>> {
    let article = find(&app.db, &slug).await?;
    app.db.delete(Favorite::key_of(me.key(), article.key())).await?;
    reply(&app.db, &me.viewer(), article).await
}

pub(crate) async fn find(db: &Handle, slug: &str) -> Result<Entity<Article>> {
    Article::get_by_slug(db, slug).await?.ok_or_else(|| Problem::not_found("article"))
}

async fn find_own(db: &Handle, me: &Me, slug: &str) -> Result<Entity<Article>> {
    let article = find(db, slug).await?;
    if article.author != *me.key() {
        return Err(Problem::forbidden("article"));
    }
    Ok(article)
}

fn slug_of(title: &str) -> String {
    let start = String::from_iter(slug::slugify(title).chars().take(SLUG_CHARACTERS));
    start.trim_end_matches('-').to_owned()
}

/// Titles may repeat, so a slug that is taken gets a random ending. `feed` is a route.
async fn free_slug(tx: &Transaction, title: &str) -> kinstore::Result<String> {
    let plain = slug_of(title);
    let mut slug = plain.clone();
    while matches!(slug.as_str(), "" | "feed") || Article::get_by_slug(tx, &slug).await?.is_some() {
        slug = slug::slugify(format!("{plain} {:08x}", fastrand::u32(..)));
    }
    Ok(slug)
}

fn each_once(mut tags: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    tags.retain(|tag| seen.insert(tag.clone()));
    tags
}

async fn reply(db: &Datastore, viewer: &Viewer, article: Entity<Article>) -> Result<Json<Value>> {
    let body = article.body.clone();
    let view = views::articles(db, viewer, vec![article]).await?.pop();
    let mut view = view.ok_or_else(|| Problem::not_found("article"))?;
    view.body = Some(body);
    Ok(Json(json!({ "article": view })))
}
