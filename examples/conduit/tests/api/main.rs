//! Conduit, run as a program on each backend.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod accounts;
mod articles;
mod extras;
mod server;

use serde_json::{Value, json};

use crate::server::{Server, Visitor};

impl Visitor<'_> {
    /// The slugs of a list, and its count.
    async fn list(&self, path: &str) -> (String, u64) {
        let reply = self.ask(&format!("GET {path}")).await;
        let articles = reply["articles"].as_array().unwrap();
        let slugs = Vec::from_iter(articles.iter().map(|it| it["slug"].as_str().unwrap()));
        (slugs.join(" "), reply["articlesCount"].as_u64().unwrap())
    }

    async fn assert_lists(&self, path: &str, slugs: &str, count: u64) {
        assert_eq!(self.list(path).await, (slugs.to_owned(), count), "{path}");
    }

    async fn assert_refused(
        &self,
        route: &str,
        body: Value,
        status: u16,
        [subject, message]: [&str; 2],
    ) {
        let expected = (status, json!({ "errors": { subject: [message] } }));
        assert_eq!(self.attempt(route, body).await, expected, "{route}");
    }
}

/// Runs every scenario, each on a server with an empty store.
async fn check_all(start: impl Fn(&str) -> Server) {
    accounts::an_account_is_made_and_changed(&start("accounts")).await;
    accounts::bad_credentials_are_refused(&start("credentials")).await;
    articles::only_its_author_changes_an_article(&start("articles")).await;
    articles::lists_are_filtered_and_newest_first(&start("lists")).await;
    articles::racing_requests_count_once(&start("races")).await;
    extras::a_deleted_account_leaves_nothing(&start("deleting")).await;
    let server = start("reacting");
    extras::comments_are_live_and_followers_are_notified(&server, &server).await;
}

#[tokio::test]
async fn on_redb() {
    let folder = tempfile::tempdir().unwrap();
    check_all(|name| Server::start(&format!("redb:{}", folder.path().join(name).display()), &[]))
        .await;
}

#[cfg(feature = "rocksdb")]
#[tokio::test]
async fn on_rocksdb() {
    let folder = tempfile::tempdir().unwrap();
    check_all(|name| {
        Server::start(&format!("rocksdb:{}", folder.path().join(name).display()), &[])
    })
    .await;
}

#[cfg(feature = "postgres-server")]
#[tokio::test]
async fn on_postgres_and_from_two_processes() {
    let postgres = kinstore_postgres_testkit::Server::start(&["fsync=off"]).unwrap();
    check_all(|_| Server::start(&postgres.fresh_url(), &[])).await;
    let store = postgres.fresh_url();
    let [one, other] = [(); 2].map(|()| Server::start(&store, &[]));
    extras::comments_are_live_and_followers_are_notified(&one, &other).await;
}

#[cfg(feature = "azurite")]
#[tokio::test]
async fn on_azure() {
    let azurite = kinstore_azure_testkit::Azurite::start().unwrap();
    let account = azurite.connection_string();
    let environment = [("AZURE_STORAGE_CONNECTION_STRING", account.as_str())];
    check_all(|name| Server::start(&format!("azure:{name}"), &environment)).await;
}

#[tokio::test]
async fn a_token_outlives_a_restart_but_not_its_secret() {
    let folder = tempfile::tempdir().unwrap();
    let store = format!("redb:{}", folder.path().join("store").display());
    let token = Server::start(&store, &[]).register("ann").await.token;
    let secret = "x".repeat(32);
    for (environment, expected) in [(&[][..], 200), (&[("CONDUIT_SECRET", secret.as_str())], 401)] {
        let server = Server::start(&store, environment);
        let ann = Visitor { server: &server, token: token.clone() };
        assert_eq!(ann.attempt("GET /user", Value::Null).await.0, expected);
    }
}
