//! Who is asking. A token is a signed JWT that names its user's key.

use std::error::Error;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use kinstore::prelude::*;
use serde::{Deserialize, Serialize};

use crate::App;
use crate::models::{Secret, User};
use crate::problem::{Problem, Result};

const SECRET: &str = "CONDUIT_SECRET";
const SECRET_BYTES: usize = 32;
const LIFETIME_SECONDS: u64 = 14 * 24 * 60 * 60;

pub(crate) struct Tokens {
    encoding: EncodingKey,
    decoding: DecodingKey,
    validation: Validation,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: Key<User>,
    exp: u64,
}

impl Tokens {
    /// Unless the environment has a secret, the first process stores a random one, which all then
    /// use.
    pub(crate) async fn load(db: &Datastore) -> std::result::Result<Self, Box<dyn Error>> {
        let secret = match std::env::var_os(SECRET) {
            Some(secret) => secret.into_encoded_bytes(),
            None => {
                let mut bytes = vec![0; SECRET_BYTES];
                getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
                db.get_or_insert(&Secret::key("tokens"), Secret { bytes }).await?.into_inner().bytes
            }
        };
        if secret.len() < SECRET_BYTES {
            return Err(format!("{SECRET} needs at least {SECRET_BYTES} bytes").into());
        }
        Ok(Self {
            encoding: EncodingKey::from_secret(&secret)?,
            decoding: DecodingKey::from_secret(&secret)?,
            validation: Validation::new(Algorithm::HS256),
        })
    }

    pub(crate) fn issue(&self, user: &Key<User>) -> Result<String> {
        let exp = jsonwebtoken::get_current_timestamp() + LIFETIME_SECONDS;
        let claims = Claims { sub: user.clone(), exp };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.encoding)
            .map_err(Problem::internal)
    }

    fn user_of(&self, token: &str) -> Option<Key<User>> {
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.decoding, &self.validation);
        Some(decoded.ok()?.claims.sub)
    }
}

/// The user who has signed in. A handler that takes one refuses anyone else.
pub(crate) struct Me {
    pub(crate) user: Entity<User>,
    pub(crate) token: String,
}

/// The user who has signed in, if any has.
#[derive(Clone)]
pub(crate) struct Viewer(pub(crate) Option<Key<User>>);

impl Me {
    pub(crate) fn key(&self) -> &Key<User> {
        self.user.key()
    }

    pub(crate) fn viewer(&self) -> Viewer {
        Viewer(Some(self.key().clone()))
    }
}

impl FromRequestParts<App> for Me {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        let refusal = |message| Problem::new(StatusCode::UNAUTHORIZED, "token", message);
        let invalid = || refusal("is invalid");
        let value =
            request.headers.get(header::AUTHORIZATION).ok_or_else(|| refusal("is missing"))?;
        let token =
            value.to_str().ok().and_then(|it| it.strip_prefix("Token ")).ok_or_else(invalid)?;
        let key = app.tokens.user_of(token).ok_or_else(invalid)?;
        // The account may have been deleted since.
        let user = app.db.get(&key).await?.ok_or_else(invalid)?;
        Ok(Self { user, token: token.to_owned() })
    }
}

impl FromRequestParts<App> for Viewer {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        if request.headers.get(header::AUTHORIZATION).is_none_or(|value| value.is_empty()) {
            return Ok(Self(None));
        }
        Ok(Me::from_request_parts(request, app).await?.viewer())
    }
}
