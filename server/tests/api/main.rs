//! The server, called as clients call it.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

#[cfg(feature = "google")]
mod clients;
mod commits;
mod guard;
mod partitions;
mod queries;
mod transactions;

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::ConnectInfo;
use axum::http::Request;
use axum::http::request::Builder;
use kinstore::{Datastore, Manifest, Options};
use kinstore_server::Server;
use serde_json::{Value, json};
use tower::ServiceExt;

async fn open(url: &str) -> Datastore {
    Options::new()
        .development(true)
        .transaction_deadline(Duration::from_secs(270))
        .open(url, Manifest::of_store())
        .await
        .unwrap()
}

/// A client that sends JSON straight to a server's router.
#[derive(Clone)]
struct Client {
    router: Router,
    project: &'static str,
}

impl Client {
    async fn new() -> Self {
        Self::of(Server::new(open("memory:").await))
    }

    fn of(server: Server) -> Self {
        Self { router: server.router(), project: "app" }
    }

    /// The status and the body of the response.
    async fn send(&self, request: Builder, body: impl Into<Body>) -> (u16, Vec<u8>) {
        let response =
            self.router.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap();
        let status = response.status().as_u16();
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        (status, body.into())
    }

    async fn reply(&self, method: &str, request: Value) -> Value {
        let path = format!("/v1/projects/{}:{method}", self.project);
        serde_json::from_slice(&self.send(local(&path), request.to_string()).await.1).unwrap()
    }

    /// The reply to a call that must succeed.
    async fn call(&self, method: &str, request: Value) -> Value {
        let reply = self.reply(method, request).await;
        assert_eq!(reply["error"], Value::Null);
        reply
    }

    /// The name of the status of a call that must fail.
    async fn refusal(&self, method: &str, request: Value) -> String {
        let reply = self.reply(method, request).await;
        reply["error"]["status"].as_str().unwrap_or_else(|| panic!("it gave {reply}")).to_owned()
    }

    /// Makes one mutation, and gives its result.
    async fn mutate(&self, mutation: Value) -> Value {
        self.call("commit", commit([mutation])).await["mutationResults"][0].take()
    }

    /// The properties of a note, or null if there is none.
    async fn get(&self, id: i64) -> Value {
        let reply = self.call("lookup", json!({ "keys": [key(id)] })).await;
        reply["found"][0]["entity"]["properties"].clone()
    }

    /// The last id or name of each result of a statement.
    async fn ids(&self, statement: &str) -> Vec<String> {
        ids(&self.call("runQuery", gql(statement)).await)
    }
}

/// A request from this machine.
fn local(path: &str) -> Builder {
    let caller = ConnectInfo(SocketAddr::from(([127, 0, 0, 1], 50_000)));
    Request::post(path).header("host", "localhost:8081").extension(caller)
}

fn key(id: i64) -> Value {
    json!({ "path": [{ "kind": "Note", "id": id }] })
}

fn int(number: i64) -> Value {
    json!({ "integerValue": number.to_string() })
}

fn upsert(id: i64, properties: &Value) -> Value {
    json!({ "upsert": { "key": key(id), "properties": properties } })
}

fn commit(mutations: impl IntoIterator<Item = Value>) -> Value {
    json!({ "mode": "NON_TRANSACTIONAL", "mutations": Vec::from_iter(mutations) })
}

fn gql(statement: &str) -> Value {
    json!({ "gqlQuery": { "queryString": statement, "allowLiterals": true } })
}

fn ids(reply: &Value) -> Vec<String> {
    let id = |result: &Value| {
        let last = result["entity"]["key"]["path"].as_array().unwrap().last().unwrap();
        last["id"].as_str().or(last["name"].as_str()).unwrap().to_owned()
    };
    reply["batch"]["entityResults"].as_array().into_iter().flatten().map(id).collect()
}
