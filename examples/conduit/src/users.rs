//! Accounts.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::Me;
use crate::input::{given, set};
use crate::models::{self, User};
use crate::problem::{Problem, Result};
use crate::{App, passwords};

#[derive(Deserialize)]
pub(crate) struct Body<T> {
    user: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NewUser {
    username: String,
    email: String,
    password: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Credentials {
    email: String,
    password: String,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Changes {
    #[serde(deserialize_with = "given")]
    username: Option<String>,
    #[serde(deserialize_with = "given")]
    email: Option<String>,
    #[serde(deserialize_with = "given")]
    password: Option<String>,
    #[serde(deserialize_with = "given")]
    bio: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    image: Option<Option<String>>,
}

pub(crate) async fn register(
    State(app): State<App>,
    Json(body): Json<Body<NewUser>>,
) -> Result<(StatusCode, Json<Value>)> {
    let NewUser { username, email, password } = body.user;
    let password_hash = passwords::hash(password).await?;
    let user = app.db.insert(User { username, email, password_hash, ..User::default() }).await?;
    Ok((StatusCode::CREATED, reply(&user, &app.tokens.issue(user.key())?)))
}

pub(crate) async fn log_in(
    State(app): State<App>,
    Json(body): Json<Body<Credentials>>,
) -> Result<Json<Value>> {
    let Credentials { email, password } = body.user;
    models::email(&email).map_err(|message| Problem::invalid("email", message))?;
    passwords::check(&password)?;
    match User::get_by_lowercase_email(&app.db, email.to_lowercase()).await? {
        Some(user) if passwords::matches(password, &user.password_hash).await? => {
            Ok(reply(&user, &app.tokens.issue(user.key())?))
        }
        _ => Err(Problem::new(StatusCode::UNAUTHORIZED, "credentials", "invalid")),
    }
}

pub(crate) async fn show(me: Me) -> Json<Value> {
    reply(&me.user, &me.token)
}

pub(crate) async fn update(
    State(app): State<App>,
    me: Me,
    Json(body): Json<Body<Changes>>,
) -> Result<Json<Value>> {
    if body.user == Changes::default() {
        return Err(Problem::invalid("user", "has nothing to change"));
    }
    let Changes { username, email, password, bio, image } = body.user;
    let password_hash = match password {
        Some(password) => Some(passwords::hash(password).await?),
        None => None,
    };
    let unless_blank = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    let change = move |user: &mut User| {
        set(&mut user.username, username);
        set(&mut user.email, email);
        set(&mut user.password_hash, password_hash);
        set(&mut user.bio, bio.map(unless_blank));
        set(&mut user.image, image.map(unless_blank));
    };
    let user = app.db.modify(me.key(), change).await?;
    Ok(reply(&user, &me.token))
}

/// The cascades take the user's articles, comments, favorites, follows and notifications too.
pub(crate) async fn delete(State(app): State<App>, me: Me) -> Result<StatusCode> {
    app.delete(me.key()).await
}

fn reply(user: &User, token: &str) -> Json<Value> {
    let User { username, email, bio, image, .. } = user;
    let user =
        json!({ "username": username, "email": email, "bio": bio, "image": image, "token": token });
    Json(json!({ "user": user }))
}
