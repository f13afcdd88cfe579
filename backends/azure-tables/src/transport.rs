//! Sends a request: the protocol's headers, the credential, and the retries.

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use bytes::Bytes;
use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use reqwest::{
    Method,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, IF_MATCH},
};
use url::Url;

use crate::{Credential, Error, ErrorKind, Result, Retry, endpoint::Endpoint, reply::Reply};

pub(crate) const JSON: &str = "application/json";
/// The least metadata that still gives each row its ETag and each column its type.
pub(crate) const MINIMAL_METADATA: &str = "application/json;odata=minimalmetadata";

static PROTOCOL_HEADERS: [(HeaderName, HeaderValue); 4] = [
    (ACCEPT, HeaderValue::from_static(MINIMAL_METADATA)),
    (HeaderName::from_static("x-ms-version"), HeaderValue::from_static("2019-02-02")),
    (HeaderName::from_static("dataserviceversion"), HeaderValue::from_static("3.0")),
    (HeaderName::from_static("maxdataserviceversion"), HeaderValue::from_static("3.0;NetFx")),
];

/// A request, before the parts that change with each attempt.
pub(crate) struct Request<'a> {
    pub(crate) method: Method,
    /// The path and query below the endpoint, escaped.
    pub(crate) path: String,
    pub(crate) if_match: Option<&'a str>,
    pub(crate) body: Option<Body<'a>>,
}

pub(crate) struct Body<'a> {
    pub(crate) content_type: &'a str,
    pub(crate) content: Bytes,
}

impl Request<'_> {
    pub(crate) fn new(method: Method, path: String) -> Self {
        Self { method, path, if_match: None, body: None }
    }

    /// Whether to send `Prefer: return-no-content`. Without it, the service echoes what it creates.
    pub(crate) fn declines_content(&self) -> bool {
        self.method == Method::POST && matches!(self.body, Some(Body { content_type: JSON, .. }))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    account: Arc<Account>,
    retry: Retry,
    on_secondary: bool,
}

/// What all clones of a client share.
#[derive(Debug)]
struct Account {
    http: reqwest::Client,
    primary: Endpoint,
    secondary: Option<Endpoint>,
    credential: RwLock<Credential>,
    timeout: Duration,
}

impl Transport {
    pub(crate) fn new(
        http: reqwest::Client,
        primary: Endpoint,
        secondary: Option<Endpoint>,
        credential: Credential,
        timeout: Duration,
    ) -> Self {
        let credential = RwLock::new(credential);
        let account = Arc::new(Account { http, primary, secondary, credential, timeout });
        Self { account, retry: Retry::default(), on_secondary: false }
    }

    pub(crate) fn with_retry(&self, retry: Retry) -> Self {
        Self { retry, ..self.clone() }
    }

    pub(crate) fn secondary(&self) -> Option<Self> {
        self.account.secondary.is_some().then(|| Self { on_secondary: true, ..self.clone() })
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        match &self.account.secondary {
            Some(secondary) if self.on_secondary => secondary,
            _ => &self.account.primary,
        }
    }

    pub(crate) fn set_credential(&self, credential: Credential) {
        *self.account.credential.write().unwrap_or_else(PoisonError::into_inner) = credential;
    }

    /// Sends a request, with retries. `read` is given each successful reply. If it finds a failure
    /// inside, as in the reply to a batch, that is retried like any other.
    pub(crate) async fn send<T>(
        &self,
        request: &Request<'_>,
        read: impl Fn(Reply) -> Result<T>,
    ) -> Result<T> {
        let is_write = request.method != Method::GET;
        if is_write && self.on_secondary {
            return Err(Error::invalid("the secondary endpoint is read-only"));
        }
        let attempt = || async {
            let reply = self.attempt(request).await?;
            if reply.is_success() { read(reply) } else { Err(reply.failure().error) }
        };
        self.retry.run(is_write, attempt).await
    }

    async fn attempt(&self, request: &Request<'_>) -> Result<Reply> {
        let Account { http, credential, timeout, .. } = &*self.account;
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now());
        let date = date.map_err(|why| Error::invalid(format!("the system clock: {why}")))?;
        let mut outgoing = self.prepare(request, &date)?;
        let credential = credential.read().unwrap_or_else(PoisonError::into_inner).clone();
        credential.authorize(&mut outgoing, &date, *timeout).await?;

        let mut response = http.execute(outgoing).await.map_err(|error| self.no_reply(error))?;
        let status = response.status().as_u16();
        let headers = std::mem::take(response.headers_mut());
        let body = response.bytes().await.map_err(|error| self.no_reply(error))?;
        // The rest of the path has a row's keys, which are users' data.
        let table = request.path.split('(').next();
        tracing::trace!(method = %request.method, table, status, "answered");
        Ok(Reply { status, headers, body })
    }

    fn prepare(&self, request: &Request<'_>, date: &str) -> Result<reqwest::Request> {
        let url = Url::parse(&[self.endpoint().as_str(), "/", &request.path].concat())
            .map_err(|why| Error::invalid(format!("the request has no valid URL: {why}")))?;
        let header = |text: &str| {
            HeaderValue::from_str(text).map_err(|why| Error::invalid(format!("{text:?}: {why}")))
        };
        let mut outgoing = reqwest::Request::new(request.method.clone(), url);
        let headers = outgoing.headers_mut();
        headers.reserve(10);
        headers.extend(PROTOCOL_HEADERS.iter().cloned());
        headers.insert(const { HeaderName::from_static("x-ms-date") }, header(date)?);
        if let Some(etag) = request.if_match {
            headers.insert(IF_MATCH, header(etag)?);
        }
        if request.declines_content() {
            headers.insert("prefer", HeaderValue::from_static("return-no-content"));
        }
        if let Some(Body { content_type, content }) = &request.body {
            headers.insert(CONTENT_TYPE, header(content_type)?);
            *outgoing.body_mut() = Some(content.clone().into());
        }
        Ok(outgoing)
    }

    /// The error for an attempt that got no whole reply. Its kind says whether the request may have
    /// reached the service.
    fn no_reply(&self, error: reqwest::Error) -> Error {
        let endpoint = self.endpoint().as_str();
        let (kind, message) = if error.is_builder() {
            (ErrorKind::InvalidInput, "the request's URL is too long".to_owned())
        } else if error.is_connect() {
            (ErrorKind::Unavailable, format!("could not connect to {endpoint}"))
        } else if error.is_timeout() {
            let timeout = self.account.timeout;
            (ErrorKind::OutcomeUnknown, format!("{endpoint} did not reply within {timeout:?}"))
        } else {
            (ErrorKind::OutcomeUnknown, format!("the connection to {endpoint} was lost"))
        };
        // The URL may hold a SAS.
        Error::new(kind, message).with_source(error.without_url())
    }
}
