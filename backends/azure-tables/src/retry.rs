//! When a request is sent again, and what its failure means once it has been.
//!
//! A write whose reply was lost may have been applied, and its retry then fails against it with
//! 409, 412 or 404. So once any attempt may have been applied, every failure is an unknown outcome.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

use crate::{Error, ErrorKind, Result};

/// How often and how patiently a request is sent again after a transient fault: a failed
/// connection, a time-out, status 408 or 429, or a 5xx status other than 501 and 505.
///
/// ```
/// use kinstore_azure_tables::Retry;
///
/// let patient = Retry { max_retries: 10, ..Retry::default() };
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Attempts after the first. The default is 5.
    pub max_retries: usize,
    /// The first wait, which then doubles. Jitter makes each wait up to twice as long, and a
    /// longer `Retry-After` from the service takes its place. The default is 200 ms.
    pub min_delay: Duration,
    /// Where the doubling stops. The default is 10 seconds.
    pub max_delay: Duration,
    /// No attempt starts later than this after the first. The default is 2 minutes.
    pub max_elapsed: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_retries: 5,
            min_delay: Duration::from_millis(200),
            max_delay: Duration::from_secs(10),
            max_elapsed: Duration::from_secs(120),
        }
    }
}

impl Retry {
    /// Sends each request once.
    pub fn never() -> Self {
        Self { max_retries: 0, ..Self::default() }
    }

    /// Runs attempts until one succeeds, one fails for good, or the retries run out. An attempt
    /// reports a transient fault as `Unavailable` if the request certainly had no effect, and as
    /// `OutcomeUnknown` otherwise.
    pub(crate) async fn run<T, F>(&self, is_write: bool, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let start = Instant::now();
        let mut delays = ExponentialBuilder::new()
            .with_jitter()
            .with_min_delay(self.min_delay)
            .with_max_delay(self.max_delay)
            .with_max_times(self.max_retries)
            .build();
        // Whether some attempt at a write may have been applied.
        let mut in_doubt = false;
        loop {
            let error = match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let kind = error.kind();
            if is_write && matches!(kind, ErrorKind::OutcomeUnknown | ErrorKind::Decode) {
                in_doubt = true;
            }
            let is_transient = matches!(kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown);
            let delay = match delays.next() {
                Some(backoff) if is_transient => {
                    backoff.max(error.retry_after().unwrap_or_default())
                }
                _ => return Err(final_error(error, in_doubt)),
            };
            if start.elapsed().saturating_add(delay) > self.max_elapsed {
                return Err(final_error(error, in_doubt));
            }
            tracing::debug!(%error, ?delay, "retrying");
            tokio::time::sleep(delay).await;
        }
    }
}

/// What the caller is told. `in_doubt` says that some attempt at a write may have been applied.
fn final_error(error: Error, in_doubt: bool) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown | ErrorKind::Decode if in_doubt => {
            error.with_kind(ErrorKind::OutcomeUnknown).context("the outcome is unknown")
        }
        _ if in_doubt => error
            .with_kind(ErrorKind::OutcomeUnknown)
            .context("the outcome is unknown, as an earlier attempt may have been applied"),
        // This was a read, which changes nothing.
        ErrorKind::OutcomeUnknown => error.with_kind(ErrorKind::Unavailable),
        _ => error,
    }
}
