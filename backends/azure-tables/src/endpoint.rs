//! Where requests go, and how text is put into their URLs.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{Host, Url};

use crate::{Error, Result, error::Quoted};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The base URL of an account's Table service. It has no query and no user name, so no secret.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint(Url);

impl Endpoint {
    /// Parses an endpoint. Errors leave the text out, in case it holds a SAS.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text)
            .map_err(|why| Error::invalid(format!("the endpoint is not a URL: {why}")))?;
        if !matches!(url.scheme(), "https" | "http") {
            return Err(Error::invalid("the endpoint must start with https:// or http://"));
        }
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.query().is_some() || url.fragment().is_some() {
            return Err(Error::invalid(
                "the endpoint must have no query, fragment or user name; give a SAS as the credential",
            ));
        }
        Ok(Self(url))
    }

    /// The endpoint of an account in the cloud that `suffix` names.
    pub(crate) fn of_account(scheme: &str, account: &str, suffix: &str) -> Result<Self> {
        check_account(account)?;
        if !suffix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:".contains(&byte)) {
            return Err(Error::invalid(format!("the suffix {} is no domain", Quoted(suffix))));
        }
        Self::parse(&format!("{scheme}://{account}.table.{suffix}"))
    }

    /// The read-only replica, by the naming conventions of Azure and of its emulator.
    pub(crate) fn secondary(&self) -> Option<Self> {
        if self.is_cosmos_db() {
            return None;
        }
        let mut url = self.0.clone();
        let path = self.0.path().trim_end_matches('/');
        match self.0.domain().and_then(|host| host.split_once(".table.")) {
            Some((account, rest)) => {
                let dot = account.find('.').unwrap_or(account.len());
                let (name, zone) = account.split_at(dot);
                url.set_host(Some(&format!("{name}-secondary{zone}.table.{rest}"))).ok()?;
            }
            None if path.is_empty() => return None,
            None => url.set_path(&format!("{path}-secondary")),
        }
        Some(Self(url))
    }

    pub(crate) fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    pub(crate) fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    pub(crate) fn is_cosmos_db(&self) -> bool {
        let host = self.0.domain().unwrap_or_default();
        host.contains(".table.cosmos.") || host.contains(".table.cosmosdb.")
    }
}

/// Checks an account's name. The error leaves it out, in case it was swapped with the key.
pub(crate) fn check_account(name: &str) -> Result<()> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Error::invalid("the account name must be ASCII letters, digits and hyphens"));
    }
    Ok(())
}

/// Percent-encodes all but the unreserved characters.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// Adds a parameter to a path that may already have some.
pub(crate) fn push_parameter(path: &mut String, name: &str, value: &str) {
    path.push(if path.contains('?') { '&' } else { '?' });
    path.extend([name, "="]);
    path.extend(utf8_percent_encode(value, RESERVED));
}

/// The path of one row. A quote in a key is doubled first, and then escaped with the rest.
pub(crate) fn row_path(table: &str, partition_key: &str, row_key: &str) -> String {
    let partition_key = partition_key.replace('\'', "''");
    let row_key = row_key.replace('\'', "''");
    format!("{table}(PartitionKey='{}',RowKey='{}')", escape(&partition_key), escape(&row_key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secondary_follows_the_naming_conventions() {
        for (primary, expected) in [
            (
                "https://a.table.core.windows.net",
                Some("https://a-secondary.table.core.windows.net"),
            ),
            (
                "https://a.z7.table.storage.azure.net/",
                Some("https://a-secondary.z7.table.storage.azure.net"),
            ),
            ("http://127.0.0.1:10002/a/", Some("http://127.0.0.1:10002/a-secondary")),
            ("https://tables.example.com", None),
            ("https://a.table.cosmos.azure.com", None),
        ] {
            let secondary = Endpoint::parse(primary).unwrap().secondary();
            assert_eq!(secondary.as_ref().map(Endpoint::as_str), expected);
        }
    }
}
