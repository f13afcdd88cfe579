//! The job that tells followers of each new article, and their list of those.

use std::time::Duration;

use axum::Json;
use axum::extract::{self, State};
use kinstore::Delivery;
use kinstore::prelude::*;

use crate::auth::Me;
use crate::input::Window;
use crate::lists::List;
use crate::models::{Article, Follow, Notification, User};
use crate::problem::Result;
use crate::{App, views};

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const FOLLOWERS_PER_STEP: usize = 500;

/// Subscribes to articles, and gives the job, which runs until the store closes. Any number of
/// processes may run it.
pub async fn notifier(
    db: Datastore,
) -> kinstore::Result<impl Future<Output = kinstore::Result<()>>> {
    let mut changes = db.subscribe::<Article>("notifier").await?;
    Ok(async move {
        loop {
            let change = changes.next().await?;
            if let Err(error) = notify(&db, &change).await {
                change.fail(error);
            } else if let Err(error) = change.ack().await {
                tracing::warn!(%error, "a change was not acknowledged, so it may come again");
            }
        }
    })
}

/// A notification's key comes from its follower and its article, so doing this twice stores it
/// once.
async fn notify(db: &Datastore, change: &Delivery<Article>) -> kinstore::Result<()> {
    let (None, Some(article)) = (change.before(), change.after()) else { return Ok(()) };
    if db.get(change.key()).await?.is_none() {
        return Ok(());
    }
    let follows = Follow::query().filter(Follow::FOLLOWED.eq(&article.author)).keys_only();
    let expires_at = article.created_at + KEPT_FOR;
    let mut after = None;
    loop {
        let page = follows.page(db, FOLLOWERS_PER_STEP, after.as_ref()).await?;
        let followers = page.items.iter().filter_map(Key::parent::<User>);
        let notifications = followers.map(|follower| {
            let notification = Notification { article: change.key().clone(), expires_at };
            (follower.child(change.key().id()), notification)
        });
        db.put_many(notifications).await?;
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
        change.renew().await?;
    }
}

pub(crate) async fn list(
    State(App { db, .. }): State<App>,
    me: Me,
    extract::Query(window): extract::Query<Window>,
) -> Result<Json<List>> {
    let all = Notification::query().ancestor(me.key()).order(Notification::EXPIRES_AT.desc());
    let articles_count = all.count(&db).await?;
    let page = all.offset(window.offset).limit(window.limit());
    let (page, mut articles) = page.fetch_with(&db, Notification::ARTICLE).await?;
    let articles = page.iter().filter_map(|it| articles.remove(&it.article)).collect();
    Ok(Json(List { articles: views::articles(&db, &me.viewer(), articles).await?, articles_count }))
}
