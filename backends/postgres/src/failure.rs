//! What the driver's errors mean for a caller, and trying again.
//!
//! [`Unavailable`](ErrorKind::Unavailable) is the kind of every transient failure: a lost
//! connection, a server that is restarting or full, a deadlock. Only that kind is retried.

use std::error::Error as _;
use std::io;
use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use kinstore_core::backend::Deadline;
use kinstore_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};
use tokio_postgres::error::{DbError, Severity, SqlState};

/// The codes are those of the appendix "PostgreSQL Error Codes" of its manual.
pub(crate) fn from_driver(error: tokio_postgres::Error) -> Error {
    let Some(reply) = error.as_db_error() else {
        let kind =
            if is_network_failure(&error) { ErrorKind::Unavailable } else { ErrorKind::Invalid };
        let message = match error.source() {
            Some(cause) => format!("PostgreSQL: {error}: {cause}"),
            None => format!("PostgreSQL: {error}"),
        };
        return Error::new(kind, message);
    };
    let code = reply.code();
    let kind = match class_of(reply) {
        // PgBouncer gives all of its own errors this code.
        "08" if reply.message().contains("authentication failed") => ErrorKind::Invalid,
        "08" | "40" | "53" | "55" | "57" | "58" => ErrorKind::Unavailable,
        // After a failover, a new connection may reach the new primary.
        _ if *code == SqlState::READ_ONLY_SQL_TRANSACTION => ErrorKind::Unavailable,
        _ if *code == SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT => ErrorKind::Unavailable,
        _ if *code == SqlState::INSUFFICIENT_PRIVILEGE => ErrorKind::Invalid,
        "0A" | "3F" | "42" => ErrorKind::Incompatible,
        "23" | "XX" => ErrorKind::Corrupt,
        _ => ErrorKind::Invalid,
    };
    // The reply's detail is left out, since it can quote a row.
    Error::new(kind, format!("PostgreSQL: {} ({})", reply.message(), code.code()))
}

fn class_of(reply: &DbError) -> &str {
    reply.code().code().get(..2).unwrap_or_default()
}

/// Whether the connection failed, as opposed to its settings or the server's certificate.
fn is_network_failure(error: &tokio_postgres::Error) -> bool {
    match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => {
            !matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput)
        }
        None => error.is_closed(),
    }
}

/// Whether the server has said that it undid the statement. An error that ends the session may come
/// after the commit, and one of class 08 may be a pooler's, which does not know.
pub(crate) fn is_rolled_back(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|reply| {
        reply.parsed_severity() == Some(Severity::Error) && class_of(reply) != "08"
    })
}

pub(crate) fn is_transient(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the store has been closed")
}

pub(crate) fn damaged(what: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("{what} is missing or damaged"))
}

/// Growing pauses, with jitter and without end.
pub(crate) fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(2))
        .with_max_delay(Duration::from_millis(250))
        .with_jitter()
        .without_max_times()
        .build()
}

/// What the work gives, or the deadline's error if that passes first.
pub(crate) async fn by_deadline<T>(
    deadline: &Deadline,
    work: impl Future<Output = Result<T>> + Unpin,
) -> Result<T> {
    deadline.wait_for(work).await.unwrap_or_else(|| Err(deadline.missed()))
}

/// Runs something that is safe to repeat until it succeeds, fails for good, or runs out of time.
pub(crate) async fn retry<T, F>(deadline: &Deadline, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut backoff = None;
    loop {
        match deadline.wait_for(pin!(attempt())).await {
            Some(Err(error)) => {
                let backoff = backoff.get_or_insert_with(pauses);
                Box::pin(pause_or_fail(error, backoff, deadline)).await?;
            }
            Some(outcome) => return outcome,
            None => return Err(deadline.missed()),
        }
    }
}

/// Waits before another try, or gives the error back if there is no point in one.
pub(crate) async fn pause_or_fail(
    error: Error,
    pauses: &mut ExponentialBackoff,
    deadline: &Deadline,
) -> Result<()> {
    let pause = pauses.next().unwrap_or_default();
    // Giving up a little early keeps the cause, which a caller's own timeout would drop.
    if !is_transient(&error) || Instant::now() + pause * 2 >= deadline.end() {
        return Err(error);
    }
    tracing::debug!(%error, "trying again");
    sleep(pause).await;
    Ok(())
}
