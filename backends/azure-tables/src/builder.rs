//! A client's settings, and the checks on where its credential may go.

use std::time::Duration;

use crate::{
    Client, Credential, Error, ErrorKind, Result, Retry,
    connection_string::{self, Connection, PUBLIC_CLOUD},
    endpoint::Endpoint,
    transport::Transport,
};

const VARIABLE: &str = "AZURE_STORAGE_CONNECTION_STRING";

/// Makes a [`Client`] with settings other than the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    primary: Endpoint,
    secondary: Option<Endpoint>,
    credential: Credential,
    retry: Retry,
    timeout: Duration,
    connect_timeout: Duration,
    allow_http: bool,
}

impl ClientBuilder {
    /// For the Table service at a URL, such as `https://myaccount.table.core.windows.net`.
    pub fn new(endpoint: &str, credential: Credential) -> Result<Self> {
        Ok(Self::at(Endpoint::parse(endpoint)?, credential))
    }

    /// For an account in Azure's public cloud.
    pub fn for_account(account: &str, credential: Credential) -> Result<Self> {
        Ok(Self::at(Endpoint::of_account("https", account, PUBLIC_CLOUD)?, credential))
    }

    /// From a connection string with a key or a SAS, a SAS URL, or `UseDevelopmentStorage=true`.
    pub fn from_connection_string(text: &str) -> Result<Self> {
        Self::parse(text).map_err(|error| error.context("connection string"))
    }

    /// From the connection string in `AZURE_STORAGE_CONNECTION_STRING`.
    pub fn from_env() -> Result<Self> {
        let text = std::env::var(VARIABLE)
            .map_err(|_| Error::invalid(format!("set {VARIABLE} to a connection string")))?;
        Self::parse(&text).map_err(|error| error.context(VARIABLE))
    }

    fn parse(text: &str) -> Result<Self> {
        let Connection { primary, secondary, credential } = connection_string::parse(text)?;
        let builder = Self::at(primary, credential);
        Ok(Self { secondary: secondary.or(builder.secondary), ..builder })
    }

    fn at(primary: Endpoint, credential: Credential) -> Self {
        Self {
            secondary: primary.secondary(),
            primary,
            credential,
            retry: Retry::default(),
            timeout: Duration::from_secs(35),
            connect_timeout: Duration::from_secs(10),
            allow_http: false,
        }
    }

    /// Where [`Client::secondary`] reads, if that is not the account's usual secondary.
    pub fn secondary_endpoint(self, endpoint: &str) -> Result<Self> {
        Ok(Self { secondary: Some(Endpoint::parse(endpoint)?), ..self })
    }

    /// When to send a request again.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// The time for one attempt, reply included. The default of 35 seconds outlasts the 30 that
    /// the service allows an operation.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The time for opening a connection. The default is 10 seconds.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Lets the credential travel unencrypted to a host other than loopback, such as an emulator
    /// in another container.
    pub fn allow_http(self, allow_http: bool) -> Self {
        Self { allow_http, ..self }
    }

    /// Makes the client. Nothing is sent yet.
    pub fn build(self) -> Result<Client> {
        self.check_encryption()?;
        let http = self.http_client()?;
        let transport =
            Transport::new(http, self.primary, self.secondary, self.credential, self.timeout);
        Ok(Client { transport: transport.with_retry(self.retry) })
    }

    fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        std::iter::once(&self.primary).chain(&self.secondary)
    }

    /// Refuses to send the credential to another machine over plain HTTP, unless that is allowed.
    fn check_encryption(&self) -> Result<()> {
        let exposed =
            self.endpoints().find(|endpoint| !endpoint.is_https() && !endpoint.is_loopback());
        if let Some(endpoint) = exposed
            && !self.allow_http
        {
            return Err(Error::invalid(format!(
                "{} would receive the credential over plain HTTP; use https, or `allow_http`",
                endpoint.as_str()
            )));
        }
        Ok(())
    }

    fn http_client(&self) -> Result<reqwest::Client> {
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("kinstore-azure-tables/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(self.connect_timeout)
            .timeout(self.timeout);
        if self.endpoints().any(Endpoint::is_loopback) {
            // HTTP_PROXY would carry the credential off the machine.
            http = http.no_proxy();
        }
        if !self.endpoints().any(Endpoint::is_https) {
            // Loading the system's roots is slow, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        http.build().map_err(|error| {
            Error::new(ErrorKind::Unexpected, "could not set up HTTP").with_source(error)
        })
    }
}
