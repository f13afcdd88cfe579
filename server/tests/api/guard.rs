use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use axum::http::Request;
use kinstore_server::Server;
use serde_json::json;

use crate::{Client, commit, int, key, local, open, upsert};

const LOOKUP: &str = "/v1/projects/app:lookup";
const TOKEN: &str = "a-long-enough-secret";

fn from_afar() -> ConnectInfo<SocketAddr> {
    ConnectInfo(SocketAddr::from(([192, 0, 2, 1], 50_000)))
}

#[tokio::test]
async fn only_programs_on_this_machine_are_answered() {
    let client = Client::of(Server::new(open("memory:").await).allow_reset(true));
    for path in [LOOKUP, "/reset"] {
        assert_eq!(client.send(local(path), "").await.0, 200);
        let caller = ConnectInfo(SocketAddr::from(([127, 0, 0, 1], 50_000)));
        let refused = [
            local(path).header("origin", "https://example.com"),
            local(path).header("origin", "null"),
            local(path).header("sec-fetch-site", "cross-site"),
            local(path).header("x-forwarded-for", "192.0.2.1"),
            local(path).extension(from_afar()),
            Request::post(path).header("host", "example.com:8081").extension(caller),
            Request::post(path).header("host", "localhost"),
        ];
        for request in refused {
            assert_eq!(client.send(request, "").await.0, 403);
        }
    }
}

#[tokio::test]
async fn with_a_token_every_request_needs_it() {
    let server = Server::new(open("memory:").await).token(TOKEN);
    assert!(!format!("{server:?}").contains(TOKEN));
    let client = Client::of(server);
    let bearing = |token: &str| {
        local(LOOKUP).extension(from_afar()).header("authorization", format!("Bearer {token}"))
    };
    assert_eq!(client.send(bearing(TOKEN), "").await.0, 200);
    assert_eq!(client.send(bearing("another"), "").await.0, 401);
    assert_eq!(client.send(local(LOOKUP), "").await.0, 401);
    assert_eq!(
        client.send(bearing(TOKEN).header("origin", "https://example.com"), "").await.0,
        403
    );

    let client = Client::of(Server::new(open("memory:").await).token(""));
    assert_eq!(client.send(bearing(""), "").await.0, 401);
}

#[tokio::test]
async fn a_reset_has_to_be_allowed() {
    let db = open("memory:").await;
    let client = Client::of(Server::new(db.clone()));
    let other = Client { project: "other", ..client.clone() };
    for client in [&client, &other] {
        client.mutate(upsert(1, &json!({ "n": int(1) }))).await;
    }
    assert_eq!(client.send(local("/reset"), "").await.0, 404);
    assert!(client.get(1).await.is_object());

    let resetting = Client::of(Server::new(db).allow_reset(true));
    assert_eq!(resetting.send(local("/reset"), "").await.0, 200);
    assert!(client.get(1).await.is_null() && other.get(1).await.is_null());
}

#[tokio::test]
async fn requests_past_a_limit_are_refused() {
    let client = Client::new().await;
    assert_eq!(client.send(local(LOOKUP), vec![b' '; 12 << 20]).await.0, 400);
    assert_eq!(client.send(local(LOOKUP), "[".repeat(100_000)).await.0, 400);

    let nested =
        (0..25).fold(int(1), |inner, _| json!({ "entityValue": { "properties": { "a": inner } } }));
    let large = json!({ "stringValue": "a".repeat(1 << 20), "excludeFromIndexes": true });
    let long_and_indexed = json!({ "stringValue": "a".repeat(1_501) });
    for value in [nested, large, long_and_indexed] {
        let request = commit([upsert(1, &json!({ "a": value }))]);
        assert_eq!(client.refusal("commit", request).await, "INVALID_ARGUMENT");
    }
    let keys = Vec::from_iter((1..=1_001).map(key));
    assert_eq!(client.refusal("lookup", json!({ "keys": keys })).await, "INVALID_ARGUMENT");
}

#[tokio::test]
async fn what_is_lacking_is_never_ignored() {
    let client = Client::new().await;
    let past = json!({ "readTime": "2020-01-01T00:00:00Z" });
    let nearest = json!({ "kind": [{ "name": "Note" }], "findNearest": { "limit": 1 } });
    let calls = [
        ("lookup", json!({ "keys": [key(1)], "readOptions": past })),
        ("beginTransaction", json!({ "transactionOptions": { "readOnly": past } })),
        ("runQuery", json!({ "query": nearest })),
        ("export", json!({})),
    ];
    for (method, request) in calls {
        assert_eq!(client.refusal(method, request).await, "UNIMPLEMENTED", "{method}");
    }
    let compressed = local("/v1/projects/app:lookup").header("content-encoding", "gzip");
    assert_eq!(client.send(compressed, "").await.0, 501);
}
