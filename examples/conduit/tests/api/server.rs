//! Conduit as a program on loopback, and a client of it. The benchmark uses this too.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use reqwest::{Client, Method, Response};
use serde_json::{Value, json};

pub(crate) const PASSWORD: &str = "correct horse";

/// It is killed when it is dropped.
pub(crate) struct Server {
    child: Child,
    url: String,
    client: Client,
}

/// One visitor's requests, with a token if they have signed in.
#[derive(Clone)]
pub(crate) struct Visitor<'a> {
    pub(crate) server: &'a Server,
    pub(crate) token: Option<String>,
}

impl Server {
    pub(crate) fn start(store: &str, environment: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_conduit"));
        command.args(["--store", store, "--port", "0"]).env_remove("CONDUIT_SECRET");
        let mut child =
            command.envs(environment.iter().copied()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let url = line.trim().strip_prefix("Conduit is at ").expect("it has started").to_owned();
        Self { child, url, client: Client::builder().no_proxy().build().unwrap() }
    }

    pub(crate) fn guest(&self) -> Visitor<'_> {
        Visitor { server: self, token: None }
    }

    pub(crate) async fn register(&self, name: &str) -> Visitor<'_> {
        self.sign_in("POST /users", name).await
    }

    pub(crate) async fn log_in(&self, name: &str) -> Visitor<'_> {
        self.sign_in("POST /users/login", name).await
    }

    async fn sign_in(&self, route: &str, name: &str) -> Visitor<'_> {
        let user = json!({ "username": name, "email": format!("{name}@example.com"), "password": PASSWORD });
        let reply = self.guest().send(route, json!({ "user": user })).await;
        Visitor { server: self, token: Some(reply["user"]["token"].as_str().unwrap().to_owned()) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

impl Visitor<'_> {
    /// A route is a method and a path, as in `GET /tags`. A null is no body.
    pub(crate) async fn start(&self, route: &str, body: Value) -> Response {
        let (method, path) = route.split_once(' ').unwrap();
        let url = format!("{}{path}", self.server.url);
        let mut request = self.server.client.request(method.parse::<Method>().unwrap(), url);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Token {token}"));
        }
        if !body.is_null() {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        request.send().await.unwrap()
    }

    pub(crate) async fn attempt(&self, route: &str, body: Value) -> (u16, Value) {
        let response = self.start(route, body).await;
        let status = response.status().as_u16();
        (status, serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default())
    }

    /// The reply to a request that must succeed.
    pub(crate) async fn send(&self, route: &str, body: Value) -> Value {
        let (status, reply) = self.attempt(route, body).await;
        assert!((200..300).contains(&status), "{route}: {status} {reply}");
        reply
    }

    pub(crate) async fn ask(&self, route: &str) -> Value {
        self.send(route, Value::Null).await
    }

    /// Gives the new article's slug.
    pub(crate) async fn publish(&self, title: &str, tags: &[&str]) -> String {
        let article = json!({ "title": title, "description": "In short", "body": "At length", "tagList": tags });
        let reply = self.send("POST /articles", json!({ "article": article })).await;
        reply["article"]["slug"].as_str().unwrap().to_owned()
    }

    /// Gives the new comment's id.
    pub(crate) async fn comment(&self, slug: &str, body: &str) -> i64 {
        let route = format!("POST /articles/{slug}/comments");
        let reply = self.send(&route, json!({ "comment": { "body": body } })).await;
        reply["comment"]["id"].as_i64().unwrap()
    }
}
