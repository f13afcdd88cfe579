//! Azurite for tests, behind a proxy that behaves as Azure does where Azurite does not.
//!
//! A [`Proxy`] refuses what the service would refuse, serves short and empty pages on request
//! ([`Paging`]), injects [`Fault`]s and logs every [`Request`]. It shares no code with the client,
//! so that a mistake in one is caught by the other.
//!
//! ```no_run
//! use kinstore_azure_testkit::{Fault, Proxy};
//!
//! let proxy = Proxy::start()?;
//! proxy.inject([Fault::None, Fault::DropReply]);
//! // Connect to `proxy.connection_string()` and make two requests.
//! assert_eq!(proxy.take_requests().len(), 2);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Source `scripts/setup-azure` first, which installs Azurite and says where it is.

mod azurite;
mod bearer;
mod fault;
mod paging;
mod proxy;
mod relay;
mod request;
mod response;
mod strict;

pub use crate::{
    azurite::{ACCOUNT, Azurite, KEY},
    fault::{Fault, Gate},
    paging::Paging,
    proxy::Proxy,
    request::{Kind, Request, Write},
};

/// A table name that nothing has used: `prefix`, of at most 31 letters, and 32 random hex digits.
pub fn fresh_table_name(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/azure.md")]
struct Manual;
