//! Why a command stopped, and the exit status for that.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use crate::output::say;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// The output's pipe was closed, as `head` closes it. That is no error.
    Done = 0,
    Failed = 1,
    Usage = 2,
    MissingIndex = 3,
}

pub(crate) struct Failure {
    status: Status,
    message: String,
}

impl Failure {
    pub(crate) fn failed(message: impl Display) -> Self {
        Self { status: Status::Failed, message: message.to_string() }
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self { status: Status::Usage, message: message.to_string() }
    }

    pub(crate) fn missing_index(message: impl Display) -> Self {
        Self { status: Status::MissingIndex, message: message.to_string() }
    }

    fn of(status: Status, error: &dyn std::error::Error) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        Self { status, message: causes.map(ToString::to_string).collect::<Vec<_>>().join(": ") }
    }

    /// Says where it happened.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Adds a line that says what follows from it.
    pub(crate) fn noting(self, note: impl Display) -> Self {
        Self { message: format!("{}\n{note}", self.message), ..self }
    }

    pub(crate) fn report(self) -> ExitCode {
        if self.status != Status::Done {
            say(format_args!("error: {}", without_urls(self.message.trim_end())));
        }
        ExitCode::from(self.status as u8)
    }
}

/// Prints what the parser of arguments has to say, which may be the help.
pub(crate) fn report_usage(error: &clap::Error) -> ExitCode {
    let message = error.to_string();
    let censored = without_urls(&message);
    if censored == message {
        error.exit();
    }
    say(censored.trim_end());
    ExitCode::from(Status::Usage as u8)
}

/// Hides each PostgreSQL URL among the arguments, since an error would quote a misplaced one with
/// its password.
fn without_urls(message: &str) -> String {
    let mut message = message.to_owned();
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        let lowercase = argument.to_ascii_lowercase();
        if let Some(start) = lowercase.find("postgres://").or(lowercase.find("postgresql://")) {
            message = message.replace(&argument[start..], "postgres://…");
        }
    }
    message
}

impl From<kinstore::Error> for Failure {
    fn from(error: kinstore::Error) -> Self {
        let status = match error.kind() {
            kinstore::ErrorKind::Invalid => Status::Usage,
            kinstore::ErrorKind::MissingIndex => Status::MissingIndex,
            _ => Status::Failed,
        };
        Self::of(status, &error)
    }
}

impl From<kinstore::azure_tables::Error> for Failure {
    fn from(error: kinstore::azure_tables::Error) -> Self {
        let is_input = error.kind() == kinstore::azure_tables::ErrorKind::InvalidInput;
        Self::of(if is_input { Status::Usage } else { Status::Failed }, &error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let is_closed_pipe = error.kind() == io::ErrorKind::BrokenPipe;
        Self::of(if is_closed_pipe { Status::Done } else { Status::Failed }, &error)
    }
}
