//! Loads a store if it is empty, and times each endpoint over HTTP, one request at a time.
//!
//! `cargo bench -p conduit --features rocksdb -- rocksdb:DIR`

#![allow(clippy::unwrap_used, reason = "a benchmark stops at any failure")]

mod data;
#[path = "../../tests/api/server.rs"]
mod server;

use std::time::{Duration, Instant};

use conduit::models::User;
use fastrand::Rng;
use kinstore::Model;
use serde_json::{Value, json};

use crate::data::{ARTICLES, USERS, tag, words};
use crate::server::{Server, Visitor};

/// Each endpoint gets so many requests, each from another user.
const REQUESTS: usize = 200;

#[tokio::main]
async fn main() -> kinstore::Result<()> {
    let store = std::env::args().nth(1).filter(|it| it.contains(':')).expect("a store's URL");
    let db = conduit::open(&store).await?;
    if User::query().first(&db).await?.is_none() {
        let start = Instant::now();
        data::load(&db).await?;
        println!("Loaded in {:.0?}.", start.elapsed());
    }
    db.close().await?;

    let server = Server::start(&store, &[]);
    println!("| Request | Median, ms | 99th percentile |\n|---|---:|---:|");
    let mut users = Vec::new();
    let mut random = Rng::new();
    time("Log in", async |_| users.push(server.log_in(&username(&mut random)).await)).await;
    reads(&users, &mut random).await;
    writes(&users, &mut random).await;
    accounts(&server, &mut random).await;
    Ok(())
}

async fn time(name: &str, mut request: impl AsyncFnMut(usize)) {
    let mut times = Vec::new();
    for number in 0..REQUESTS {
        let start = Instant::now();
        request(number).await;
        times.push(start.elapsed());
    }
    times.sort();
    let milliseconds =
        |percent: usize| Duration::as_secs_f64(&times[REQUESTS * percent / 100]) * 1e3;
    println!("| {name} | {:.2} | {:.2} |", milliseconds(50), milliseconds(99));
}

fn username(random: &mut Rng) -> String {
    format!("user{}", random.i64(1..=USERS))
}

fn slug(random: &mut Rng) -> String {
    format!("article-{}", random.i64(1..=ARTICLES))
}

async fn reads(users: &[Visitor<'_>], random: &mut Rng) {
    type Path = fn(&mut Rng) -> String;
    let paths: [(&str, Path); 16] = [
        ("Current user", |_| "/user".into()),
        ("Profile", |it| format!("/profiles/{}", username(it))),
        ("Article", |it| format!("/articles/{}", slug(it))),
        ("Comments", |it| format!("/articles/{}/comments", slug(it))),
        ("Tags", |_| "/tags".into()),
        ("Latest 20", |_| "/articles".into()),
        ("20 at an offset of up to 10,000", |it| format!("/articles?offset={}", it.u32(..10_000))),
        ("By tag", |it| format!("/articles?tag={}", tag(it))),
        ("By author", |it| format!("/articles?author={}", username(it))),
        ("By tag and author", |it| format!("/articles?tag={}&author={}", tag(it), username(it))),
        ("Favorited", |it| format!("/articles?favorited={}", username(it))),
        ("Favorited, by tag", |it| format!("/articles?favorited={}&tag={}", username(it), tag(it))),
        ("Feed", |_| "/articles/feed".into()),
        ("Search, one word", |it| format!("/search?q={}", words(it, 1))),
        ("Search, two words", |it| format!("/search?q={}", words(it, 2))),
        ("Notifications", |_| "/notifications".into()),
    ];
    for (name, path) in paths {
        time(name, async |n| drop(users[n].ask(&format!("GET {}", path(random))).await)).await;
    }
    time("Live comments, first event", async |n| {
        let route = format!("GET /articles/{}/comments/live", slug(random));
        users[n].start(&route, Value::Null).await.chunk().await.unwrap();
    })
    .await;
}

async fn writes(users: &[Visitor<'_>], random: &mut Rng) {
    let mut own = Vec::new();
    time("Publish", async |n| own.push(users[n].publish(&words(random, 5), &[&tag(random)]).await))
        .await;
    time("Edit an article", async |n| {
        let edit =
            json!({ "article": { "description": words(random, 10), "body": words(random, 300) } });
        users[n].send(&format!("PUT /articles/{}", own[n]), edit).await;
    })
    .await;
    time("Edit the user", async |n| {
        users[n].send("PUT /user", json!({ "user": { "bio": words(random, 10) } })).await;
    })
    .await;

    let slugs = Vec::from_iter((0..REQUESTS).map(|_| slug(random)));
    let names = Vec::from_iter((0..REQUESTS).map(|_| username(random)));
    let mut ids = Vec::new();
    time("Comment", async |n| ids.push(users[n].comment(&slugs[n], &words(random, 20)).await))
        .await;
    let routes: [(&str, &dyn Fn(usize) -> String); 6] = [
        ("Delete a comment", &|n| format!("DELETE /articles/{}/comments/{}", slugs[n], ids[n])),
        ("Favorite", &|n| format!("POST /articles/{}/favorite", slugs[n])),
        ("Unfavorite", &|n| format!("DELETE /articles/{}/favorite", slugs[n])),
        ("Follow", &|n| format!("POST /profiles/{}/follow", names[n])),
        ("Unfollow", &|n| format!("DELETE /profiles/{}/follow", names[n])),
        ("Delete an article", &|n| format!("DELETE /articles/{}", own[n])),
    ];
    for (name, route) in routes {
        time(name, async |n| drop(users[n].ask(&route(n)).await)).await;
    }
}

/// It deletes only accounts of its own, so that the store can be used again.
async fn accounts(server: &Server, random: &mut Rng) {
    let mut users = Vec::new();
    time("Register", async |_| {
        users.push(server.register(&format!("new{}", random.u64(..))).await)
    })
    .await;
    for user in &users {
        for _ in 0..10 {
            user.publish(&words(random, 5), &[&tag(random)]).await;
            user.ask(&format!("POST /articles/{}/favorite", slug(random))).await;
            user.ask(&format!("POST /profiles/{}/follow", username(random))).await;
            user.comment(&slug(random), "Good").await;
        }
    }
    time("Delete an account with ten of everything", async |n| {
        drop(users[n].ask("DELETE /user").await)
    })
    .await;
}
