//! Entra ID tokens, and where they come from.

use std::fmt;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};

use crate::{BoxError, Result};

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

    /// The value of the `Authorization` header.
    pub(crate) fn bearer(&self) -> String {
        format!("Bearer {}", self.secret)
    }

    /// Whether more than `time` is left before the token expires.
    pub(crate) fn lasts(&self, time: SignedDuration) -> bool {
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
/// The client asks for one token at a time, and keeps it. In the token's last five minutes it asks
/// for the next in the background, while requests go on using the old one. A call that outlasts
/// [`ClientBuilder::timeout`](crate::ClientBuilder::timeout) is cancelled.
#[async_trait]
pub trait TokenProvider: Send + Sync + 'static {
    /// Obtains a token for `scope`.
    async fn token(&self, scope: &str) -> Result<Token, BoxError>;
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
