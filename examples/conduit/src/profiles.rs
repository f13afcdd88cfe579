//! Other users, and following them.

use axum::Json;
use axum::extract::{Path, State};
use kinstore::prelude::*;
use serde_json::{Value, json};

use crate::App;
use crate::auth::{Me, Viewer};
use crate::models::{Follow, User};
use crate::problem::{Problem, Result};
use crate::views::Profile;

/// A feed is one query, and `is_in` takes this many values.
const MOST_FOLLOWED: u64 = kinstore::limits::ALTERNATIVES as u64;

pub(crate) async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Path(username): Path<String>,
) -> Result<Json<Value>> {
    let user = find(&app.db, &username).await?;
    let is_followed = match &viewer.0 {
        Some(viewer) => app.db.get(&Follow::key_of(viewer, user.key())).await?.is_some(),
        None => false,
    };
    Ok(reply(&user, is_followed))
}

pub(crate) async fn follow(
    State(app): State<App>,
    me: Me,
    Path(username): Path<String>,
) -> Result<Json<Value>> {
    let user = find(&app.db, &username).await?;
    let follow = app.db.transaction(async |tx| {
        let key = Follow::key_of(me.key(), user.key());
        tx.put(&key, Follow { followed: user.key().clone() }).await?;
        if Follow::query().ancestor(me.key()).count(tx).await? > MOST_FOLLOWED {
            let message = format!("would be more than the {MOST_FOLLOWED} that a user can follow");
            return Err(Problem::invalid("profile", message));
        }
        Ok(())
    });
    follow.await?;
    Ok(reply(&user, true))
}

pub(crate) async fn unfollow(
    State(app): State<App>,
    me: Me,
    Path(username): Path<String>,
) -> Result<Json<Value>> {
    let user = find(&app.db, &username).await?;
    app.db.delete(Follow::key_of(me.key(), user.key())).await?;
    Ok(reply(&user, false))
}

async fn find(db: &Datastore, username: &str) -> Result<Entity<User>> {
    User::get_by_username(db, username).await?.ok_or_else(|| Problem::not_found("profile"))
}

fn reply(user: &User, is_followed: bool) -> Json<Value> {
    Json(json!({ "profile": Profile::new(user, is_followed) }))
}
