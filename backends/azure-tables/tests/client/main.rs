//! The client as its users meet it.
//!
//! The modules under `service` need Azurite, and the feature `azurite`.

#![cfg(test)]

mod connecting;
mod filters;
mod json;
mod limits;
mod mapping;
#[cfg(feature = "azurite")]
mod service;
mod strategies;

use kinstore_azure_tables::{Error, ErrorKind, Result};

/// The error of a result, once it is seen to be of this kind and to say these things.
#[track_caller]
fn failure<T>(result: Result<T>, kind: ErrorKind, phrases: &[&str]) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, and it succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}");
    }
    error
}
