//! What is stored. Nobody writes `index.yaml`: the build finds the queries in `routes.rs`.

use kinstore::prelude::*;

/// Only ever a parent, so it is never stored.
#[derive(Model)]
pub(crate) struct Guestbook;

#[derive(Model, Default)]
#[model(parent = Guestbook)]
pub(crate) struct Greeting {
    pub(crate) author: Option<String>,
    #[model(indexed = false)]
    pub(crate) content: String,
    #[model(auto_now_add)]
    pub(crate) date: Timestamp,
}
