//! Errors, in the specification's form: `{"errors": {"title": ["can't be blank"]}}`.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use kinstore::{ErrorKind, Model};
use serde_json::json;

use crate::models::User;

pub(crate) type Result<T> = std::result::Result<T, Problem>;

#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    /// The messages, by what they are about.
    errors: BTreeMap<String, Vec<String>>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, subject: &str, message: impl Into<String>) -> Self {
        Self { status, errors: [(subject.to_owned(), vec![message.into()])].into() }
    }

    pub(crate) fn invalid(subject: &str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, subject, message)
    }

    pub(crate) fn not_found(subject: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, subject, "not found")
    }

    pub(crate) fn forbidden(subject: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, subject, "forbidden")
    }

    /// The cause goes to the log, and not to the client.
    pub(crate) fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "a request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "server", "has failed")
    }

    fn of_fields(error: &kinstore::Error) -> Self {
        let mut errors = BTreeMap::<_, Vec<_>>::new();
        for refusal in error.field_errors() {
            let field = refusal.field.as_deref().map_or("request", name_in_api);
            errors.entry(field.to_owned()).or_default().push(refusal.message.clone());
        }
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, errors }
    }
}

fn name_in_api(field: &str) -> &str {
    match field {
        "keywords" => "q",
        "lowercase_email" => "email",
        "tags" => "tagList",
        same => same,
    }
}

impl From<kinstore::Error> for Problem {
    fn from(error: kinstore::Error) -> Self {
        match error.kind() {
            ErrorKind::Duplicate => {
                let field = name_in_api(error.properties().next().unwrap_or_default());
                Self::new(StatusCode::CONFLICT, field, "has already been taken")
            }
            // Something that the request had found was deleted before it wrote.
            ErrorKind::NotFound | ErrorKind::BrokenReference => {
                let kind = error.other_key().or(error.key()).map(|key| key.kind());
                Self::not_found(if kind.as_deref() == Some(User::KIND) {
                    "profile"
                } else {
                    "article"
                })
            }
            _ if error.is_bad_input() => Self::of_fields(&error),
            // Even `Unavailable` may be of a read that came after the request's write.
            ErrorKind::Unavailable
            | ErrorKind::Conflict
            | ErrorKind::OutcomeUnknown
            | ErrorKind::Incomplete => {
                tracing::warn!(%error, "the store did not answer");
                let message = "is unavailable, and a change may or may not have been made";
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "server", message)
            }
            _ => Self::internal(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "errors": self.errors }))).into_response()
    }
}

/// Gives axum's own refusals, which are plain text, the same form.
pub(crate) async fn as_json(response: Response) -> Response {
    let status = response.status();
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !status.is_client_error() {
        return response;
    }
    let body = axum::body::to_bytes(response.into_body(), 4_096).await.unwrap_or_default();
    let message = match str::from_utf8(&body) {
        Ok(text) if !text.is_empty() => text,
        _ => status.canonical_reason().unwrap_or_default(),
    };
    match status {
        StatusCode::BAD_REQUEST => Problem::invalid("request", message).into_response(),
        _ => Problem::new(status, "request", message).into_response(),
    }
}
