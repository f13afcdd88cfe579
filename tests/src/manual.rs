//! The models that the manual's examples share, and the pages themselves, as doctests.

#![allow(missing_docs, reason = "the manual explains them")]

pub use kinstore::prelude::*;

#[derive(Model)]
pub struct Guestbook;

#[derive(Model, Default)]
#[model(parent = Guestbook)]
pub struct Greeting {
    pub author: Option<String>,
    #[model(indexed = false)]
    pub content: String,
    #[model(auto_now_add)]
    pub date: Timestamp,
}

#[derive(Model)]
pub struct Item {
    pub price: i64,
    pub tags: Vec<String>,
}

#[derive(Model)]
pub struct Account {
    pub balance: i64,
}

/// Those of `docs/sql.md`.
pub mod sql {
    pub use kinstore::prelude::*;

    #[derive(Model)]
    pub struct User {
        pub name: String,
    }

    #[derive(Model)]
    #[model(aggregate(by(tags)))]
    pub struct Post {
        #[model(search)]
        pub title: String,
        pub tags: Vec<String>,
        #[model(on_delete = cascade)]
        pub author: Key<User>,
        pub date: Timestamp,
    }

    #[derive(Model)]
    #[model(parent = User, on_delete = cascade, aggregate(by(post)))]
    pub struct Like {
        #[model(on_delete = cascade)]
        pub post: Key<Post>,
    }
}

macro_rules! pages {
    ($($page:ident $path:literal)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        struct $page;
    )*};
}

pages! {
    Readme "README.md"
    GettingStarted "docs/getting-started.md"
    Models "docs/models.md"
    Modelling "docs/modelling.md"
    Ndb "docs/ndb.md"
    Sql "docs/sql.md"
    Queries "docs/queries.md"
    Aggregates "docs/aggregates.md"
    References "docs/references.md"
    Search "docs/search.md"
    Gql "docs/gql.md"
    Deploying "docs/deploying.md"
    Transactions "docs/transactions.md"
    Reacting "docs/reacting.md"
    Observing "docs/observing.md"
    Database "docs/database.md"
    Console "docs/console.md"
    Server "docs/server.md"
    Postgres "docs/postgres.md"
    WritingABackend "docs/writing-a-backend.md"
}
