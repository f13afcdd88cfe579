//! Connection strings: `Name=value` pairs between semicolons, with names in any case.
//!
//! Quotes around the whole string are dropped, as `set` on Windows and some `.env` readers leave
//! them in. A SAS URL, which the portal shows beside the connection string, is accepted too.
//!
//! Any part of a malformed string may be a secret, so errors point at a setting by its position
//! or by its documented name, and never quote it.

use std::collections::HashMap;

use crate::{Credential, Error, Result, endpoint::Endpoint};

pub(crate) const PUBLIC_CLOUD: &str = "core.windows.net";

/// The emulator's account and key, which Microsoft publishes.
const DEVELOPMENT_ACCOUNT: &str = "devstoreaccount1";
const DEVELOPMENT_KEY: &str =
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

const SETTINGS: [&str; 9] = [
    "AccountName",
    "AccountKey",
    "SharedAccessSignature",
    "DefaultEndpointsProtocol",
    "EndpointSuffix",
    "TableEndpoint",
    "TableSecondaryEndpoint",
    "UseDevelopmentStorage",
    "DevelopmentStorageProxyUri",
];

/// Services whose endpoints may share the string.
const OTHER_SERVICES: [&str; 4] = ["blob", "queue", "file", "dfs"];

pub(crate) struct Connection {
    pub(crate) primary: Endpoint,
    pub(crate) secondary: Option<Endpoint>,
    pub(crate) credential: Credential,
}

pub(crate) fn parse(text: &str) -> Result<Connection> {
    let text = unquoted(text.trim());
    let is_url = text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('='));
    if is_url { from_sas_url(text) } else { Settings::split(text)?.connection() }
}

fn unquoted(text: &str) -> &str {
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(text)
}

/// Reads the URL of an account's Table service, or of one table, with a SAS as its query.
fn from_sas_url(text: &str) -> Result<Connection> {
    let Some((address, token)) = text.split_once('?') else {
        return Err(Error::invalid(
            "this is a URL without a SAS; give a connection string, or a SAS URL",
        ));
    };
    let mut address = address.trim_end_matches('/');
    // A table's SAS names the table in `tn`, and its URL ends in that name.
    if let Some(table) = token.split('&').find_map(|parameter| parameter.strip_prefix("tn="))
        && let Some((service, last)) = address.rsplit_once('/')
        && last.eq_ignore_ascii_case(table)
    {
        address = service;
    }
    let is_in_address = |service: &&str| address.contains(&format!(".{service}.core."));
    if let Some(service) = OTHER_SERVICES.into_iter().find(is_in_address) {
        return Err(Error::invalid(format!(
            "this is a SAS URL of the {service} service; give that of the Table service"
        )));
    }
    let primary = Endpoint::parse(address)?;
    Ok(Connection { primary, secondary: None, credential: Credential::sas(token)? })
}

struct Settings<'a>(HashMap<&'static str, &'a str>);

impl<'a> Settings<'a> {
    fn split(text: &'a str) -> Result<Self> {
        let mut settings = HashMap::new();
        for (position, pair) in (1..).zip(text.split(';')) {
            if pair.trim().is_empty() {
                continue;
            }
            let Some((name, value)) = pair.split_once('=') else {
                return Err(Error::invalid(format!("setting {position} is not Name=value")));
            };
            let name = name.trim().to_ascii_lowercase();
            if let Some(known) = SETTINGS.iter().find(|known| known.eq_ignore_ascii_case(&name)) {
                if settings.insert(*known, value.trim()).is_some() {
                    return Err(Error::invalid(format!("{known} is given twice")));
                }
            } else if !OTHER_SERVICES.iter().any(|service| name.starts_with(service)) {
                let known = SETTINGS.join(", ");
                return Err(Error::invalid(format!("setting {position} is none of {known}")));
            }
        }
        Ok(Self(settings))
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).copied()
    }

    fn endpoint(&self, name: &str) -> Result<Option<Endpoint>> {
        self.get(name).map(Endpoint::parse).transpose().map_err(|error| error.context(name))
    }

    fn connection(&self) -> Result<Connection> {
        let development = match self.get("UseDevelopmentStorage") {
            Some(flag) if flag.eq_ignore_ascii_case("true") => true,
            Some(_) => return Err(Error::invalid("UseDevelopmentStorage can only be true")),
            None => false,
        };
        let name = self.get("AccountName").or(development.then_some(DEVELOPMENT_ACCOUNT));
        // A SAS with its own endpoint needs no name, so its absence is an error only on use.
        let account = || name.ok_or_else(|| Error::invalid("AccountName is missing"));

        let primary = match self.endpoint("TableEndpoint")? {
            Some(endpoint) => endpoint,
            None if development => self.emulator(account()?)?,
            None => {
                let suffix = self.get("EndpointSuffix").unwrap_or(PUBLIC_CLOUD);
                Endpoint::of_account(self.scheme()?, account()?, suffix)?
            }
        };
        let key = self.get("AccountKey").or(development.then_some(DEVELOPMENT_KEY));
        let credential = match (self.get("SharedAccessSignature"), key) {
            (Some(token), _) => Credential::sas(token)?,
            (None, Some(key)) => Credential::key(account()?, key)?,
            (None, None) => {
                return Err(Error::invalid("AccountKey or SharedAccessSignature is missing"));
            }
        };
        Ok(Connection { primary, secondary: self.endpoint("TableSecondaryEndpoint")?, credential })
    }

    fn scheme(&self) -> Result<&'static str> {
        let given = self.get("DefaultEndpointsProtocol").unwrap_or("https");
        let scheme = ["https", "http"].into_iter().find(|known| known.eq_ignore_ascii_case(given));
        scheme.ok_or_else(|| Error::invalid("DefaultEndpointsProtocol must be https or http"))
    }

    /// A proxy URI moves the emulator to another host, where its port stays the same.
    fn emulator(&self, account: &str) -> Result<Endpoint> {
        let given = self.get("DevelopmentStorageProxyUri").unwrap_or("http://127.0.0.1");
        let invalid = || Error::invalid("DevelopmentStorageProxyUri is not a URL");
        let mut url = url::Url::parse(given).map_err(|_| invalid())?;
        url.set_port(Some(10002)).map_err(|()| invalid())?;
        url.set_path(account);
        Endpoint::parse(url.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_strings_and_sas_urls_give_the_services_endpoint() {
        let cloud = "https://a.table.core.windows.net";
        let cases = [
            (" \"AccountName=a;AccountKey=c2VjcmV0\"\n", cloud),
            ("'TableEndpoint=https://a.table.core.windows.net;SharedAccessSignature=sig=x'", cloud),
            ("https://a.table.core.windows.net/?sv=2022-11-02&ss=t&sig=x", cloud),
            ("https://a.table.core.windows.net/Orders?sv=2019-02-02&tn=orders&sig=x", cloud),
            ("\"http://127.0.0.1:10002/a/Orders?tn=Orders&sig=x\"", "http://127.0.0.1:10002/a"),
        ];
        for (text, endpoint) in cases {
            assert_eq!(parse(text).unwrap().primary.as_str(), endpoint);
        }
    }

    #[test]
    fn another_url_is_named_and_never_quoted() {
        let cases = [
            ("https://secret.table.core.windows.net/Orders", "without a SAS"),
            ("https://a.blob.core.windows.net/?sig=secret", "blob service"),
            ("https://a.table.core.windows.net/?sv=secret", "`sig`"),
        ];
        for (text, words) in cases {
            let message = parse(text).err().unwrap().to_string();
            assert!(message.contains(words) && !message.contains("secret"), "{message}");
        }
    }
}
