//! Lets a bearer token through to Azurite, which itself takes tokens only over HTTPS.

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use hyper::header::HeaderValue;
use sha2::Sha256;

use crate::{ACCOUNT, KEY, Request, response::Refusal};

/// Refuses a request that does not carry exactly this token.
pub(crate) fn check(request: &Request, token: &str) -> Result<(), Refusal> {
    if request.header("authorization") == Some(&format!("Bearer {token}")) {
        return Ok(());
    }
    Err(Refusal::new(401, "InvalidAuthenticationInfo", "the bearer token is missing or wrong"))
}

/// An `Authorization` header for the request, signed with the emulator's key.
pub(crate) fn signature(
    request: &Request,
) -> Result<HeaderValue, Box<dyn std::error::Error + Send + Sync>> {
    let date = request.header("x-ms-date").unwrap_or_default();
    let mut mac = Hmac::<Sha256>::new_from_slice(&STANDARD.decode(KEY)?)?;
    mac.update(format!("{date}\n/{ACCOUNT}{}", request.path).as_bytes());
    let signature = STANDARD.encode(mac.finalize().into_bytes());
    Ok(format!("SharedKeyLite {ACCOUNT}:{signature}").parse()?)
}
