//! Entra ID tokens: where they come from, and how long they are kept.

use std::{fmt, time::Duration};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use crate::{BoxError, Error, ErrorKind, Result};

const SCOPE: &str = "https://storage.azure.com/.default";
const REFRESH_MARGIN: SignedDuration = SignedDuration::from_mins(5);

/// A bearer token and its expiry.
#[derive(Clone)]
pub struct Token {
    secret: String,
    expires_at: Timestamp,
}

impl Token {
    /// A token that the service accepts until `expires_at`.
    pub fn new(secret: impl Into<String>, expires_at: Timestamp) -> Self {
        Self { secret: secret.into(), expires_at }
    }

    fn lasts(&self, time: SignedDuration) -> bool {
        self.expires_at.duration_since(Timestamp::now()) > time
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}

/// A source of Entra ID tokens. Implement it under [`macro@async_trait`].
///
/// The client keeps a token until five minutes before it expires, and asks for one at a time.
#[async_trait]
pub trait TokenProvider: Send + Sync + 'static {
    /// Obtains a token for `scope`.
    async fn token(&self, scope: &str) -> Result<Token, BoxError>;
}

pub(crate) struct TokenCache {
    provider: Box<dyn TokenProvider>,
    token: Mutex<Option<Token>>,
}

impl TokenCache {
    pub(crate) fn new(provider: impl TokenProvider) -> Self {
        Self { provider: Box::new(provider), token: Mutex::new(None) }
    }

    /// The value of the `Authorization` header.
    pub(crate) async fn bearer(&self, timeout: Duration) -> Result<String> {
        let secret = tokio::time::timeout(timeout, self.secret()).await.map_err(|_| {
            Error::new(ErrorKind::Unavailable, format!("no token arrived within {timeout:?}"))
        })??;
        Ok(format!("Bearer {secret}"))
    }

    async fn secret(&self) -> Result<String> {
        let mut kept = self.token.lock().await;
        if let Some(token) = kept.as_ref().filter(|token| token.lasts(REFRESH_MARGIN)) {
            return Ok(token.secret.clone());
        }
        match (self.provider.token(SCOPE).await, &*kept) {
            (Ok(token), _) => Ok(kept.insert(token).secret.clone()),
            (Err(_), Some(old)) if old.lasts(SignedDuration::ZERO) => {
                tracing::warn!(expires_at = %old.expires_at, "could not refresh the token");
                Ok(old.secret.clone())
            }
            (Err(error), _) => {
                Err(Error::new(ErrorKind::Unauthorized, "could not obtain a token")
                    .with_source(error))
            }
        }
    }
}

/// Lets a credential from `azure_identity` go straight into
/// [`Credential::token`](crate::Credential::token).
#[cfg(feature = "azure-identity")]
#[async_trait]
impl<C> TokenProvider for std::sync::Arc<C>
where
    C: azure_core::credentials::TokenCredential + ?Sized + 'static,
{
    async fn token(&self, scope: &str) -> Result<Token, BoxError> {
        let issued = self.get_token(&[scope], None).await?;
        let expires_at = Timestamp::from_second(issued.expires_on.unix_timestamp())?;
        Ok(Token::new(issued.token.secret(), expires_at))
    }
}
