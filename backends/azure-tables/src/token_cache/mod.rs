//! Keeps an Entra ID token, and replaces it before it expires.
//!
//! While the kept token is valid, a request takes it and never waits. In the token's last five
//! minutes, a request also starts a refresh in the background. Only a request that finds no valid
//! token waits for a refresh.
//!
//! A refresh holds the lock on `last_refresh`, so one runs at a time. It runs in a task of its own,
//! so it goes on if the request that started it is cancelled.

#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use jiff::SignedDuration;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::Instant,
};

use crate::{Error, ErrorKind, Result, Token, TokenProvider};

const SCOPE: &str = "https://storage.azure.com/.default";
/// A token with less than this left is refreshed in the background.
const REFRESH_MARGIN: SignedDuration = SignedDuration::from_mins(5);
/// A token with less than this left counts as expired, since it could expire on its way.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(2);
/// The least time between one refresh and the next in the background. It also follows a success,
/// because a provider with a cache of its own may return the same old token.
const BACKGROUND_PAUSE: Duration = Duration::from_secs(10);
/// For this long after a refresh, requests without a valid token share its outcome.
const OUTCOME_LIFETIME: Duration = Duration::from_secs(1);

pub(crate) struct TokenCache {
    provider: Box<dyn TokenProvider>,
    token: RwLock<Option<Token>>,
    last_refresh: Arc<Mutex<Option<Refresh>>>,
}

/// A refresh that has ended.
struct Refresh {
    ended_at: Instant,
    outcome: Result<Token, RefreshError>,
}

/// Why a refresh gave no token. Unlike an [`Error`], it can be given to several requests.
#[derive(Clone)]
enum RefreshError {
    Failed(Arc<dyn std::error::Error + Send + Sync>),
    TimedOut(Duration),
}

impl TokenCache {
    pub(crate) fn new(provider: impl TokenProvider) -> Arc<Self> {
        Arc::new(Self {
            provider: Box::new(provider),
            token: RwLock::default(),
            last_refresh: Arc::default(),
        })
    }

    /// The value of the `Authorization` header. `timeout` limits both the wait for a token and any
    /// refresh that this starts.
    pub(crate) async fn bearer(self: &Arc<Self>, timeout: Duration) -> Result<String> {
        if let Some(token) = self.valid_token() {
            if !token.lasts(REFRESH_MARGIN) {
                self.refresh_in_background(timeout);
            }
            return Ok(token.bearer());
        }
        match tokio::time::timeout(timeout, self.wait_for_token(timeout)).await {
            Ok(outcome) => Ok(outcome?.bearer()),
            Err(_) => Err(RefreshError::TimedOut(timeout).into()),
        }
    }

    fn valid_token(&self) -> Option<Token> {
        let kept = self.token.read().unwrap_or_else(PoisonError::into_inner);
        kept.clone().filter(|token| token.lasts(EXPIRY_MARGIN))
    }

    fn keep(&self, token: Token) {
        *self.token.write().unwrap_or_else(PoisonError::into_inner) = Some(token);
    }

    /// Starts a refresh, unless one is running or has just ended.
    fn refresh_in_background(self: &Arc<Self>, timeout: Duration) {
        let Ok(last_refresh) = Arc::clone(&self.last_refresh).try_lock_owned() else {
            return;
        };
        if let Some(last) = &*last_refresh
            && last.ended_at.elapsed() < BACKGROUND_PAUSE
        {
            return;
        }
        tokio::spawn(Arc::clone(self).refresh(last_refresh, timeout));
    }

    /// Takes the outcome of the refresh that is running or has just ended, or else of a new one.
    async fn wait_for_token(self: &Arc<Self>, timeout: Duration) -> Result<Token, RefreshError> {
        let last_refresh = Arc::clone(&self.last_refresh).lock_owned().await;
        if let Some(token) = self.valid_token() {
            return Ok(token);
        }
        if let Some(last) = &*last_refresh
            && last.ended_at.elapsed() < OUTCOME_LIFETIME
        {
            return last.outcome.clone();
        }
        match tokio::spawn(Arc::clone(self).refresh(last_refresh, timeout)).await {
            Ok(outcome) => outcome,
            Err(panicked) => Err(RefreshError::Failed(Arc::new(panicked))),
        }
    }

    /// Asks the provider, and records the outcome before it releases the lock.
    async fn refresh(
        self: Arc<Self>,
        mut last_refresh: OwnedMutexGuard<Option<Refresh>>,
        timeout: Duration,
    ) -> Result<Token, RefreshError> {
        let outcome = match tokio::time::timeout(timeout, self.provider.token(SCOPE)).await {
            Ok(Ok(token)) => Ok(token),
            Ok(Err(error)) => Err(RefreshError::Failed(error.into())),
            Err(_) => Err(RefreshError::TimedOut(timeout)),
        };
        match &outcome {
            Ok(token) => self.keep(token.clone()),
            // The provider's own error is left out of the log, since it may hold anything.
            Err(error) => tracing::warn!("{}", Error::from(error.clone())),
        }
        *last_refresh = Some(Refresh { ended_at: Instant::now(), outcome: outcome.clone() });
        outcome
    }
}

impl From<RefreshError> for Error {
    fn from(error: RefreshError) -> Self {
        match error {
            RefreshError::Failed(cause) => {
                Self::new(ErrorKind::Unauthorized, "could not obtain a token").with_source(cause)
            }
            RefreshError::TimedOut(timeout) => {
                Self::new(ErrorKind::Unavailable, format!("no token arrived within {timeout:?}"))
            }
        }
    }
}
