//! Why a request failed, as one of gRPC's codes.

use std::fmt::Display;

use axum::http::StatusCode;
use kinstore::ErrorKind;
use tonic::Code;

/// A gRPC client refuses headers of over 8 KiB, and a message may take three bytes there for each
/// of its own.
const MESSAGE_BYTES: usize = 2_000;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Self { code, message }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub(crate) fn unimplemented(what: &str) -> Self {
        Self::new(Code::Unimplemented, format_args!("kinstore has no {what}"))
    }

    pub(crate) fn may_have_written(&self) -> bool {
        self.code == Code::DeadlineExceeded
    }

    /// Says that a commit's first mutations are stored, in a code after which no client repeats it.
    pub(crate) fn after_storing(self, mutations: usize) -> Self {
        Self::new(
            Code::DeadlineExceeded,
            format_args!(
                "it stopped after storing its first {mutations} mutations: {}",
                self.message
            ),
        )
    }

    /// Says where it arose.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self::new(self.code, format_args!("{place}: {}", self.message))
    }

    /// The code's name and its HTTP status, as Google's APIs have them.
    pub(crate) fn name_and_status(&self) -> (&'static str, StatusCode) {
        match self.code {
            Code::InvalidArgument => ("INVALID_ARGUMENT", StatusCode::BAD_REQUEST),
            Code::FailedPrecondition => ("FAILED_PRECONDITION", StatusCode::BAD_REQUEST),
            Code::Unauthenticated => ("UNAUTHENTICATED", StatusCode::UNAUTHORIZED),
            Code::PermissionDenied => ("PERMISSION_DENIED", StatusCode::FORBIDDEN),
            Code::NotFound => ("NOT_FOUND", StatusCode::NOT_FOUND),
            Code::AlreadyExists => ("ALREADY_EXISTS", StatusCode::CONFLICT),
            Code::Aborted => ("ABORTED", StatusCode::CONFLICT),
            Code::ResourceExhausted => ("RESOURCE_EXHAUSTED", StatusCode::TOO_MANY_REQUESTS),
            Code::Unimplemented => ("UNIMPLEMENTED", StatusCode::NOT_IMPLEMENTED),
            Code::Unavailable => ("UNAVAILABLE", StatusCode::SERVICE_UNAVAILABLE),
            Code::DeadlineExceeded => ("DEADLINE_EXCEEDED", StatusCode::GATEWAY_TIMEOUT),
            Code::DataLoss => ("DATA_LOSS", StatusCode::INTERNAL_SERVER_ERROR),
            _ => ("INTERNAL", StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

impl From<kinstore::Error> for Failure {
    fn from(error: kinstore::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => Code::InvalidArgument,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::AlreadyExists | ErrorKind::Duplicate => Code::AlreadyExists,
            ErrorKind::Conflict => Code::Aborted,
            ErrorKind::Unavailable | ErrorKind::Closed => Code::Unavailable,
            // Clients repeat a commit after UNAVAILABLE, INTERNAL, ABORTED and UNKNOWN, which could
            // write it twice.
            ErrorKind::OutcomeUnknown | ErrorKind::Incomplete => Code::DeadlineExceeded,
            ErrorKind::Corrupt => Code::DataLoss,
            _ => Code::FailedPrecondition,
        };
        match error.missing_index() {
            // Some clients look for these words.
            Some(index) => Self::new(
                code,
                format_args!("no matching index found. recommended index is:\n{index}"),
            ),
            None => Self::new(code, error),
        }
    }
}

impl From<Failure> for tonic::Status {
    fn from(failure: Failure) -> Self {
        Self::new(failure.code, failure.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_may_have_been_made_has_a_code_that_no_client_retries() {
        for kind in [ErrorKind::OutcomeUnknown, ErrorKind::Incomplete] {
            assert_eq!(Failure::from(kinstore::Error::new(kind, "")).code, Code::DeadlineExceeded);
        }
    }
}
