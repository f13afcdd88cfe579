//! Lists of articles, newest first, and of tags.

use axum::Json;
use axum::extract::{self, State};
use futures_util::future;
use kinstore::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::App;
use crate::auth::{Me, Viewer};
use crate::input::Window;
use crate::models::{Article, Favorite, Follow, User};
use crate::problem::Result;
use crate::views::{self, ArticleView};

const POPULAR_TAGS: usize = 100;
/// No aggregate counts a search's results, so each one that is counted is read.
const MOST_FOUND: usize = 1_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct List {
    pub(crate) articles: Vec<ArticleView>,
    pub(crate) articles_count: u64,
}

#[derive(Deserialize)]
pub(crate) struct Filters {
    tag: Option<String>,
    author: Option<String>,
    favorited: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Search {
    q: String,
}

pub(crate) async fn articles(
    State(App { db, .. }): State<App>,
    viewer: Viewer,
    extract::Query(filters): extract::Query<Filters>,
    extract::Query(window): extract::Query<Window>,
) -> Result<Json<List>> {
    let tag = filters.tag.filter(|tag| !tag.is_empty());
    let author = user_named(&db, filters.author).await?;
    let fan = user_named(&db, filters.favorited).await?;
    let (articles, articles_count) = match fan {
        None => {
            let query = Article::query()
                .filter_if_some(tag.map(|tag| Article::TAGS.contains(tag)))
                .filter_if_some(author.map(|author| Article::AUTHOR.eq(author)));
            future::try_join(newest(&db, query.clone(), window), query.count(&db)).await?
        }
        Some(fan) if tag.is_none() && author.is_none() => favorites(&db, &fan, window).await?,
        Some(fan) => {
            let is_wanted = |article: &Article| {
                tag.as_ref().is_none_or(|tag| article.tags.contains(tag))
                    && author.as_ref().is_none_or(|author| article.author == *author)
            };
            some_favorites(&db, &fan, window, is_wanted).await?
        }
    };
    Ok(Json(List { articles: views::articles(&db, &viewer, articles).await?, articles_count }))
}

pub(crate) async fn feed(
    State(App { db, .. }): State<App>,
    me: Me,
    extract::Query(window): extract::Query<Window>,
) -> Result<Json<List>> {
    let follows = Follow::query().ancestor(me.key()).fetch(&db).await?;
    let authors = follows.iter().map(|follow| &follow.followed);
    let query = Article::query().filter(Article::AUTHOR.is_in(authors));
    let (articles, articles_count) =
        future::try_join(newest(&db, query.clone(), window), query.count(&db)).await?;
    Ok(Json(List { articles: views::articles(&db, &me.viewer(), articles).await?, articles_count }))
}

pub(crate) async fn search(
    State(App { db, .. }): State<App>,
    viewer: Viewer,
    extract::Query(search): extract::Query<Search>,
    extract::Query(window): extract::Query<Window>,
) -> Result<Json<List>> {
    let query = Article::query().filter(Article::KEYWORDS.matches(&search.q));
    let count = query.clone().limit(MOST_FOUND).count(&db);
    let (articles, articles_count) = future::try_join(newest(&db, query, window), count).await?;
    Ok(Json(List { articles: views::articles(&db, &viewer, articles).await?, articles_count }))
}

pub(crate) async fn tags(State(app): State<App>) -> Result<Json<Value>> {
    let popular =
        Article::query().count_by(Article::TAGS).limit(POPULAR_TAGS).fetch(&app.db).await?;
    let tags = Vec::from_iter(popular.into_iter().map(|(tag, _count)| tag));
    Ok(Json(json!({ "tags": tags })))
}

/// The key to filter by, if a name is given. An unknown name gets one that no user has, since their
/// ids are numbers.
async fn user_named(db: &Datastore, username: Option<String>) -> Result<Option<Key<User>>> {
    let Some(username) = username.filter(|name| !name.is_empty()) else { return Ok(None) };
    let user = User::get_by_username(db, username).await?;
    Ok(Some(user.map_or(User::key("nobody"), |user| user.key().clone())))
}

async fn newest(
    db: &Datastore,
    query: Query<Article>,
    window: Window,
) -> kinstore::Result<Vec<Entity<Article>>> {
    let sorted = query.order(Article::CREATED_AT.desc());
    sorted.offset(window.offset).limit(window.limit()).fetch(db).await
}

fn favorites_of(fan: &Key<User>) -> Query<Favorite> {
    Favorite::query().ancestor(fan).order(Favorite::PUBLISHED_AT.desc())
}

/// A page of a user's favorites, and how many there are.
async fn favorites(
    db: &Datastore,
    fan: &Key<User>,
    window: Window,
) -> Result<(Vec<Entity<Article>>, u64)> {
    let page = favorites_of(fan).offset(window.offset).limit(window.limit());
    let (page, mut articles) = page.fetch_with(db, Favorite::ARTICLE).await?;
    let articles = page.iter().filter_map(|favorite| articles.remove(&favorite.article));
    Ok((articles.collect(), favorites_of(fan).count(db).await?))
}

/// The same for those that pass a test. No index spans two kinds, so this reads them all.
async fn some_favorites(
    db: &Datastore,
    fan: &Key<User>,
    window: Window,
    is_wanted: impl Fn(&Article) -> bool,
) -> Result<(Vec<Entity<Article>>, u64)> {
    let mut wanted = Vec::new();
    let mut count = 0;
    let mut after = None;
    loop {
        let (page, mut articles) =
            favorites_of(fan).page_with(db, 100, after.as_ref(), Favorite::ARTICLE).await?;
        let articles = page.items.iter().filter_map(|favorite| articles.remove(&favorite.article));
        for article in articles.filter(|article| is_wanted(article)) {
            if count >= window.offset && wanted.len() < window.limit() {
                wanted.push(article);
            }
            count += 1;
        }
        after = page.next;
        if after.is_none() {
            return Ok((wanted, count as u64));
        }
    }
}
