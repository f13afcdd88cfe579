//! The three ways to prove who is calling.

use std::{fmt, sync::Arc, time::Duration};

use reqwest::{
    Request,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};

use crate::{
    Error, ErrorKind, Result, TokenProvider, shared_key::SharedKey, token_cache::TokenCache,
};

/// An account key, a shared access signature or a source of Entra ID tokens.
#[derive(Clone)]
pub struct Credential(Arc<Scheme>);

enum Scheme {
    Key(Box<SharedKey>),
    Sas(String),
    Token(Arc<TokenCache>),
}

impl Credential {
    /// Signs requests with an account's key, given in base64 as the portal shows it.
    pub fn key(account: &str, key: &str) -> Result<Self> {
        Ok(Self(Arc::new(Scheme::Key(Box::new(SharedKey::new(account, key)?)))))
    }

    /// Adds a shared access signature to requests: a query string, with or without its `?`.
    pub fn sas(token: &str) -> Result<Self> {
        let token = token.strip_prefix('?').unwrap_or(token);
        if !token.split('&').any(|parameter| parameter.starts_with("sig=")) {
            return Err(Error::invalid("the SAS has no `sig` parameter"));
        }
        if !token.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte)) {
            return Err(Error::invalid("the SAS must be a percent-encoded query string alone"));
        }
        Ok(Self(Arc::new(Scheme::Sas(token.to_owned()))))
    }

    /// Sends Entra ID tokens. The identity needs a data role, such as Storage Table Data
    /// Contributor.
    ///
    /// With the feature `azure-identity`, every credential of that crate is a provider.
    pub fn token(provider: impl TokenProvider) -> Self {
        Self(Arc::new(Scheme::Token(TokenCache::new(provider))))
    }

    /// Adds the proof to a request that is otherwise complete.
    pub(crate) async fn authorize(
        &self,
        request: &mut Request,
        date: &str,
        timeout: Duration,
    ) -> Result<()> {
        let proof = match &*self.0 {
            Scheme::Key(key) => {
                let content_type = request.headers().get(CONTENT_TYPE);
                let content_type = content_type.and_then(|value| value.to_str().ok());
                let verb = request.method().as_str();
                key.sign(verb, content_type.unwrap_or_default(), date, request.url())
            }
            Scheme::Token(cache) => cache.bearer(timeout).await?,
            Scheme::Sas(token) => {
                let url = request.url_mut();
                match url.query() {
                    Some(query) => url.set_query(Some(&format!("{query}&{token}"))),
                    None => url.set_query(Some(token)),
                }
                return Ok(());
            }
        };
        let mut proof = HeaderValue::try_from(proof)
            .map_err(|_| Error::new(ErrorKind::Unauthorized, "the token does not fit a header"))?;
        proof.set_sensitive(true);
        request.headers_mut().insert(AUTHORIZATION, proof);
        Ok(())
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self.0 {
            Scheme::Key(_) => "Credential::key(..)",
            Scheme::Sas(_) => "Credential::sas(..)",
            Scheme::Token(_) => "Credential::token(..)",
        })
    }
}
