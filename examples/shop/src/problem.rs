//! From the store's errors to HTTP's.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kinstore::ErrorKind;

pub(crate) type Result<T> = std::result::Result<T, Problem>;

pub(crate) struct Problem(pub(crate) StatusCode, pub(crate) String);

pub(crate) fn found<T>(what: &str, entity: Option<T>) -> Result<T> {
    entity.ok_or_else(|| Problem(StatusCode::NOT_FOUND, format!("there is no such {what}")))
}

impl From<kinstore::Error> for Problem {
    fn from(error: kinstore::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Duplicate => StatusCode::CONFLICT,
            ErrorKind::Conflict => StatusCode::PRECONDITION_FAILED,
            _ if error.is_bad_input() => StatusCode::BAD_REQUEST,
            _ => {
                eprintln!("{error:?}");
                return Self(StatusCode::INTERNAL_SERVER_ERROR, "something went wrong".to_owned());
            }
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
