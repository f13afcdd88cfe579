//! Who may use the console.
//!
//! A request must come from this machine, and not through a proxy on it. It must name a loopback
//! host, so that no other site's name can be pointed here. It must come from the console's own
//! pages. And it must have the token, so that other users of the machine are kept out.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use subtle::ConstantTimeEq;

use crate::link::ROOT;

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

#[derive(Clone)]
pub(crate) struct Token(Arc<str>);

impl Token {
    pub(crate) fn new() -> std::io::Result<Self> {
        let half = || getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()));
        Ok(Self(format!("{:016x}{:016x}", half()?, half()?).into()))
    }

    pub(crate) fn parameter(&self) -> String {
        format!("token={}", self.0)
    }

    /// Whether one of these `name=value` pairs has it under this name.
    fn is_among<'a>(&self, mut pairs: impl Iterator<Item = &'a str>, name: &str) -> bool {
        let is_it = |(given, value): (&str, &str)| {
            given == name && bool::from(value.as_bytes().ct_eq(self.0.as_bytes()))
        };
        pairs.any(|pair| pair.trim().split_once('=').is_some_and(is_it))
    }
}

pub(crate) async fn guard(State(token): State<Token>, request: Request, next: Next) -> Response {
    let mut response = match admit(&token, &request) {
        Ok(Some(welcome)) => welcome,
        Ok(None) => next.run(request).await,
        Err(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Gives the reason for a refusal, or the response that trades the token for a cookie.
fn admit(token: &Token, request: &Request) -> Result<Option<Response>, &'static str> {
    let headers = request.headers();
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let caller = request.extensions().get::<ConnectInfo<SocketAddr>>();
    let caller = caller
        .ok_or("Serve the console with `into_make_service_with_connect_info::<SocketAddr>()`.")?;
    let is_proxied = ["forwarded", "x-forwarded-for", "x-real-ip", "via"]
        .iter()
        .any(|it| headers.contains_key(*it));
    let host = text("host").or(request.uri().authority().map(Authority::as_str));
    let host = host.and_then(|host| host.parse::<Authority>().ok()).filter(is_loopback);
    let Some(host) = host.filter(|_| caller.ip().to_canonical().is_loopback() && !is_proxied)
    else {
        return Err("The console serves only this machine, at a loopback address.");
    };

    // A browser sends a host's cookies to all of its ports, so each console has its own.
    let cookie = format!("kinstore-{}", host.port_u16().unwrap_or(80));
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    if is_read && token.is_among(request.uri().query().unwrap_or_default().split('&'), "token") {
        let cookie = format!("{cookie}={}; Path={ROOT}; HttpOnly; SameSite=Strict", token.0);
        return Ok(Some(([(header::SET_COOKIE, cookie)], Redirect::to(ROOT)).into_response()));
    }
    let is_own_origin =
        |origin: &str| origin.split_once("://").is_some_and(|(_, it)| it == host.as_str());
    if !text("origin").map_or(is_read, is_own_origin)
        || text("sec-fetch-site").is_some_and(|it| !matches!(it, "same-origin" | "none"))
    {
        return Err(
            "The console takes no requests from other sites. Paste its address into the browser.",
        );
    }
    let cookies =
        headers.get_all(header::COOKIE).into_iter().filter_map(|value| value.to_str().ok());
    match token.is_among(cookies.flat_map(|line| line.split(';')), &cookie) {
        true => Ok(None),
        false => Err(
            "Open the address that the console gave when it started, with its token. If you were saving \
             something, open that in another tab and then reload this page.",
        ),
    }
}

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}
