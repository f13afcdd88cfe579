//! Conduit, the blogging site of the [RealWorld](https://github.com/realworld-apps/realworld)
//! project.
//!
//! Start with [`models`]. Each other module has the handlers of a few routes, or is plumbing for
//! them.

mod articles;
mod auth;
mod comments;
mod input;
mod lists;
pub mod models;
mod notifications;
mod passwords;
mod problem;
mod profiles;
mod users;
mod views;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::map_response;
use axum::routing::{delete, get, post};
use kinstore::{Datastore, Key, Model};
use tower_http::cors::CorsLayer;

use crate::auth::Tokens;
pub use crate::notifications::notifier;
use crate::problem::Problem;

/// How long a client waits for a store that is down.
const DEADLINE: Duration = Duration::from_secs(10);

/// What every handler shares.
#[derive(Clone)]
struct App {
    db: Datastore,
    tokens: Arc<Tokens>,
}

/// Opens the store at a URL.
pub async fn open(url: &str) -> kinstore::Result<Datastore> {
    kinstore::Options::new().deadline(DEADLINE).open(url, kinstore::manifest!()).await
}

/// Every route, under `/api`.
pub async fn router(db: Datastore) -> Result<Router, Box<dyn std::error::Error>> {
    let tokens = Arc::new(Tokens::load(&db).await?);
    let api = Router::new()
        .route("/users", post(users::register))
        .route("/users/login", post(users::log_in))
        .route("/user", get(users::show).put(users::update).delete(users::delete))
        .route("/profiles/{username}", get(profiles::show))
        .route("/profiles/{username}/follow", post(profiles::follow).delete(profiles::unfollow))
        .route("/articles", get(lists::articles).post(articles::create))
        .route("/articles/feed", get(lists::feed))
        .route(
            "/articles/{slug}",
            get(articles::show).put(articles::update).delete(articles::delete),
        )
        .route("/articles/{slug}/favorite", post(articles::favorite).delete(articles::unfavorite))
        .route("/articles/{slug}/comments", get(comments::list).post(comments::create))
        .route("/articles/{slug}/comments/live", get(comments::live))
        .route("/articles/{slug}/comments/{id}", delete(comments::delete))
        .route("/notifications", get(notifications::list))
        .route("/search", get(lists::search))
        .route("/tags", get(lists::tags));
    // A token is sent in a header and never as a cookie, so a front end on any origin may call.
    let router = Router::new()
        .nest("/api", api)
        .layer(map_response(problem::as_json))
        .layer(CorsLayer::very_permissive().allow_credentials(false));
    Ok(router.with_state(App { db, tokens }))
}

impl App {
    /// A large cascade goes in steps, and axum drops a handler whose client hangs up. So this runs
    /// in a task.
    async fn delete<M: Model>(&self, key: &Key<M>) -> Result<StatusCode, Problem> {
        let db = self.db.clone();
        let key = key.clone();
        let task = tokio::spawn(async move { db.delete(key).await });
        task.await.map_err(Problem::internal)??;
        Ok(StatusCode::NO_CONTENT)
    }
}
