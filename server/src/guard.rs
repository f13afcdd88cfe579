//! Who may use the server.
//!
//! No web page may: a browser says where its requests come from, and no client of Datastore does.
//! Without a token, a request must also come straight from this machine, and name a loopback host,
//! so that no site's name can be pointed here.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;
use tonic::Code;

use crate::failure::{Failure, Result};
use crate::transport::Encoding;

#[derive(Clone)]
pub(crate) enum Guard {
    Loopback,
    Token(Arc<str>),
}

pub(crate) async fn guard(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    match guard.admit(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => Encoding::of(request.headers()).failure(refusal),
    }
}

impl Guard {
    fn admit(&self, request: &Request) -> Result<()> {
        let headers = request.headers();
        // `Sec-Fetch-Site` is `none` for an address that the user has typed into a browser.
        if headers.contains_key("origin")
            || headers.get("sec-fetch-site").is_some_and(|site| site != "none")
        {
            return Err(Failure::new(
                Code::PermissionDenied,
                "this server takes no requests from web pages",
            ));
        }
        match self {
            Self::Loopback => check_loopback(request),
            Self::Token(token) => {
                let given = headers
                    .get("authorization")
                    .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
                if !token.is_empty()
                    && given.is_some_and(|given| given.ct_eq(token.as_bytes()).into())
                {
                    return Ok(());
                }
                Err(Failure::new(
                    Code::Unauthenticated,
                    "send the server's token, as `Authorization: Bearer TOKEN`",
                ))
            }
        }
    }
}

fn check_loopback(request: &Request) -> Result<()> {
    let refuse = |message| Err(Failure::new(Code::PermissionDenied, message));
    let Some(caller) = request.extensions().get::<ConnectInfo<SocketAddr>>() else {
        return refuse(
            "serve this with `into_make_service_with_connect_info::<SocketAddr>()`, or give it a token",
        );
    };
    let headers = request.headers();
    let is_proxied = ["forwarded", "x-forwarded-for", "x-real-ip", "via"]
        .iter()
        .any(|name| headers.contains_key(*name));
    let host = match request.uri().authority() {
        Some(authority) => Some(authority.clone()),
        None => headers.get("host").and_then(|host| Authority::try_from(host.as_bytes()).ok()),
    };
    if is_proxied
        || !caller.ip().to_canonical().is_loopback()
        || !host.is_some_and(|host| is_loopback(host.host()))
    {
        return refuse(
            "without a token, this server answers only its own machine, at a loopback address",
        );
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
