//! A store's URL, in the form that "Connection URIs" in libpq's manual gives.
//!
//! The driver's own parser lacks the environment's defaults and the parameters for certificates,
//! and its errors quote what they refuse. No error here quotes any part of the URL.

use std::collections::BTreeMap;

use kinstore_core::{Error, ErrorKind, Result};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::backend::PostgresOptions;
use crate::tls::{self, TlsParameters};

/// The parameters that a URL may have, each with the variable that gives its default, if any does.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("schema", None),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// A URL's parameters by name. It has no `Debug`, since one may be a password.
#[derive(Default)]
pub(crate) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let (scheme, mut rest) = url.split_once("://").unwrap_or_default();
        if !["postgres", "postgresql"].contains(&scheme.to_ascii_lowercase().as_str()) {
            return Err(invalid(
                "its URL has the form `postgres://USER:PASSWORD@HOST:PORT/DATABASE`",
            ));
        }
        let mut parameters = Self::default();
        if let Some((account, after)) = rest.split_once('@')
            && !account.contains('/')
        {
            // Otherwise parameters, a password among them, would be taken for a user or a host.
            if has_parameters(account) {
                return Err(invalid(
                    "in a URL's password or parameters, write `@` as %40 and `?` as %3F",
                ));
            }
            let (user, password) = account.split_once(':').unwrap_or((account, ""));
            parameters.set("user", user)?;
            parameters.set("password", password)?;
            rest = after;
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Otherwise part of a password would be taken for a host or a database, and be sent or
        // shown.
        if place.contains('@') {
            return Err(invalid(
                "in a URL's user, password or database, write `@` as %40 and `/` as %2F",
            ));
        }
        let (servers, database) = place.split_once('/').unwrap_or((place, ""));
        parameters.set_servers(servers)?;
        parameters.set("dbname", database)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            parameters.set_pair(pair)?;
        }
        Ok(parameters)
    }

    fn set_servers(&mut self, servers: &str) -> Result<()> {
        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for server in servers.split(',') {
            let (host, port) = split_server(server)?;
            hosts.push(host);
            ports.push(port);
        }
        self.set("host", &hosts.join(","))?;
        self.set("port", &ports.join(","))
    }

    fn set_pair(&mut self, pair: &str) -> Result<()> {
        let (name, value) =
            pair.split_once('=').ok_or_else(|| invalid("a URL's parameter is `NAME=VALUE`"))?;
        let name = decode(name)?;
        // libpq accepts this for the sake of JDBC's URLs.
        if name == "ssl" && value == "true" {
            return self.set("sslmode", "require");
        }
        let names = Vec::from_iter(PARAMETERS.iter().map(|(known, _)| *known));
        match names.iter().find(|known| **known == name) {
            // An empty schema is a mistake, and must not quietly mean the default one.
            Some(&"schema") => {
                self.0.insert("schema", decode(value)?);
            }
            Some(known) => self.set(known, value)?,
            None => {
                let names = names.join(", ");
                return Err(invalid(&format!("the URL has a parameter that is none of {names}")));
            }
        }
        Ok(())
    }

    /// An empty value leaves the parameter to its default.
    fn set(&mut self, name: &'static str, encoded: &str) -> Result<()> {
        if !encoded.is_empty() {
            self.0.insert(name, decode(encoded)?);
        }
        Ok(())
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// Where and how to connect. `variable` reads the environment.
    pub(crate) fn configure(
        mut self,
        options: &PostgresOptions,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<(Config, ClientConfig)> {
        if options.config.is_none() {
            self.add_defaults(variable);
        }
        let certificates = TlsParameters {
            mode: self.take("sslmode"),
            root_certificates: self.take("sslrootcert"),
            certificate: self.take("sslcert"),
            key: self.take("sslkey"),
        };
        let has_mode = certificates.mode.is_some();
        let (mode, tls) = match &options.tls {
            Some(tls) => (SslMode::Require, tls.clone()),
            None => tls::configure(certificates)?,
        };
        let mut config = match &options.config {
            None => self.into_config()?,
            Some(config) if self.0.is_empty() => config.clone(),
            Some(_) => {
                return Err(invalid(
                    "with a configuration of your own, the URL is `postgres://` and names no server or account",
                ));
            }
        };
        if options.config.is_none() || has_mode || mode == SslMode::Require {
            config.ssl_mode(mode);
        }
        // A server offers no TLS on a Unix socket, and libpq ignores `sslmode` there.
        if options.tls.is_none() && has_only_sockets(&config) {
            config.ssl_mode(SslMode::Disable);
        }
        Ok((config, tls))
    }

    fn add_defaults(&mut self, variable: impl Fn(&str) -> Option<String>) {
        for (name, default) in PARAMETERS {
            if let Some(value) = default.and_then(&variable).filter(|value| !value.is_empty()) {
                self.0.entry(name).or_insert(value);
            }
        }
        let fallback =
            self.take("fallback_application_name").unwrap_or_else(|| "kinstore".to_owned());
        self.0.entry("application_name").or_insert(fallback);
        // The driver wants a host's name for TLS, even if it does not check it.
        let address = self.0.get("hostaddr").cloned();
        self.0.entry("host").or_insert(address.unwrap_or_else(|| "localhost".to_owned()));
    }

    fn into_config(self) -> Result<Config> {
        let mut text = String::new();
        for (name, value) in &self.0 {
            let driver_name = if *name == "keepalives_count" { "keepalives_retries" } else { name };
            let quoted = value.replace('\\', "\\\\").replace('\'', "\\'");
            let pair = format!("{driver_name}='{quoted}' ");
            if pair.parse::<Config>().is_err() {
                return Err(invalid(&format!(
                    "the parameter `{name}` has a value that is not supported"
                )));
            }
            text.push_str(&pair);
        }
        text.parse().map_err(|_| invalid("the URL's parameters do not go together"))
    }
}

/// A server's host, and its port, which may be empty.
fn split_server(server: &str) -> Result<(&str, &str)> {
    let Some(address) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    if let Some(host_and_port) = address.split_once("]:") {
        return Ok(host_and_port);
    }
    match address.strip_suffix(']') {
        Some(host) => Ok((host, "")),
        None => Err(invalid("an IPv6 address in a URL is written as in `[::1]:5432`")),
    }
}

fn has_only_sockets(config: &Config) -> bool {
    let has_tcp_host = config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
    !has_tcp_host && config.get_hostaddrs().is_empty()
}

/// Whether what comes before a URL's first `@` has a `?` and then one of the parameters.
fn has_parameters(account: &str) -> bool {
    PARAMETERS.iter().any(|(name, _)| account.contains(&format!("?{name}=")))
}

fn decode(encoded: &str) -> Result<String> {
    let is_escape = |rest: &str| {
        rest.get(..2).is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let decoded = percent_decode_str(encoded).decode_utf8().ok();
    match decoded {
        Some(text) if encoded.split('%').skip(1).all(is_escape) && !text.contains('\0') => {
            Ok(text.into_owned())
        }
        _ => Err(invalid(
            "a `%` in a URL starts the escape of UTF-8 text other than %00; write `%` itself as %25",
        )),
    }
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn config_with(url: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let variable = |name: &str| {
            let found = variables.iter().find(|(known, _)| *known == name);
            found.map(|(_, value)| value.to_string())
        };
        let (config, _) =
            Parameters::parse(url)?.configure(&PostgresOptions::default(), variable)?;
        Ok(config)
    }

    #[test]
    fn every_part_of_a_url_is_decoded() {
        let url = "postgresql://a%40b:p%2F'%5C%20+?@one:1,[::1]/my%20db?keepalives_count=3&tcp_user_timeout=1500&ssl=true";
        let config = config_with(url, &[]).unwrap();
        assert_eq!(config.get_user(), Some("a@b"));
        assert_eq!(config.get_password(), Some(&b"p/'\\ +?"[..]));
        assert_eq!(config.get_hosts(), [Host::Tcp("one".into()), Host::Tcp("::1".into())]);
        assert_eq!(config.get_ports(), [1, 5432]);
        assert_eq!(config.get_dbname(), Some("my db"));
        assert_eq!(config.get_keepalives_retries(), Some(3));
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(1500)));
        assert_eq!(config.get_ssl_mode(), SslMode::Require);
    }

    #[test]
    fn a_parameter_overrides_the_url_which_overrides_the_environment() {
        let variables =
            [("PGHOST", "third"), ("PGUSER", "third"), ("PGPASSWORD", "third"), ("PGPORT", "3")];
        let config = config_with("postgres://second@second/db?host=first", &variables).unwrap();
        assert_eq!(config.get_hosts(), [Host::Tcp("first".into())]);
        assert_eq!(config.get_user(), Some("second"));
        assert_eq!(config.get_password(), Some(&b"third"[..]));
        assert_eq!(config.get_ports(), [3]);
        assert_eq!(config.get_ssl_mode(), SslMode::Prefer);
    }

    #[test]
    fn a_mistake_is_named_and_nothing_is_quoted() {
        for (url, words) in [
            ("postgres:secret", "has the form"),
            ("postgres://u:se@secret@host/db", "%40"),
            ("postgres://u:1/secret@host/db", "%2F"),
            ("postgres://u:1/a?secret=b@host/db", "none of"),
            ("postgres://host?user=me@server&password=secret", "%40"),
            ("postgres://host?password=secret@1", "%40"),
            ("postgres://u:secret%@host/db", "%25"),
            ("postgres://u:secret%00@host/db", "%00"),
            ("postgres://u:secret/db", "`port`"),
            ("postgres://[secret/db", "IPv6"),
            ("postgres://host/db?secret", "NAME=VALUE"),
            ("postgres://host/db?sslmode=secret", "verify-full"),
            ("postgres://host/db?sslmode=verify-ca", "sslrootcert"),
            ("postgres://host/db?sslmode=require&sslrootcert=system", "verify-full"),
            ("postgres://host/db?sslcert=secret", "sslkey"),
        ] {
            let error = config_with(url, &[]).unwrap_err();
            let shown = format!("{error:?}");
            assert_eq!(error.kind(), ErrorKind::Invalid, "{url}");
            assert!(shown.contains(words) && !shown.contains("secret"), "{url}: {shown}");
        }
    }
}
