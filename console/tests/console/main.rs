//! The console's router, given requests with no network between.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod editing;
mod guard;
mod reading;
mod subscriptions;

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::request::Builder;
use axum::http::{HeaderMap, Request};
use kinstore::{Datastore, Manifest};
use kinstore_console::Console;
use tower::ServiceExt;

const HOST: &str = "127.0.0.1:8080";

struct Site {
    db: Datastore,
    router: Router,
    token: String,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: String,
}

impl Site {
    async fn new(writable: bool) -> Self {
        Self::of(kinstore::open("memory:", Manifest::of_store()).await.unwrap(), writable)
    }

    fn of(db: Datastore, writable: bool) -> Self {
        let console = Console::new(db.clone()).unwrap().writable(writable);
        let token = console.url(HOST.parse().unwrap()).split_once('=').unwrap().1.to_owned();
        assert!(!format!("{console:?}").contains(&token));
        Self { db, router: console.router(), token }
    }

    /// A request as the console's own pages make it.
    fn request(&self, method: &str, uri: &str) -> Builder {
        Request::builder()
            .method(method)
            .uri(uri)
            .extension(ConnectInfo(SocketAddr::from(([127, 0, 0, 1], 50_000))))
            .header("host", HOST)
            .header("origin", format!("http://{HOST}"))
            .header("cookie", format!("other=1; kinstore-8080={}", self.token))
            .header("content-type", "application/x-www-form-urlencoded")
    }

    async fn send(&self, request: Builder, body: String) -> Reply {
        let response =
            self.router.clone().oneshot(request.body(Body::from(body)).unwrap()).await.unwrap();
        let (head, body) = response.into_parts();
        let body = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into())
            .unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }

    async fn get(&self, page: &str, parameters: &[(&str, &str)]) -> Reply {
        let uri = format!("/_kinstore{page}?{}", serde_urlencoded::to_string(parameters).unwrap());
        self.send(self.request("GET", &uri), String::new()).await
    }

    async fn post(&self, page: &str, form: &[(&str, &str)]) -> Reply {
        self.send(
            self.request("POST", &format!("/_kinstore{page}")),
            serde_urlencoded::to_string(form).unwrap(),
        )
        .await
    }
}

impl Reply {
    #[track_caller]
    fn has(&self, status: u16, words: &[&str]) -> &Self {
        assert!(
            self.status == status && words.iter().all(|it| self.body.contains(it)),
            "{}: {}",
            self.status,
            self.body
        );
        self
    }
}
