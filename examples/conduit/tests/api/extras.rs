//! What Conduit has beyond the specification.

use std::time::Duration;

use reqwest::Response;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::server::{Server, Visitor};

/// Only a test that fails waits so long.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) async fn a_deleted_account_leaves_nothing(server: &Server) {
    let ann = server.register("ann").await;
    let bo = server.register("bo").await;
    ann.publish("Rye", &["bread"]).await;
    bo.publish("Flan", &["sweet"]).await;
    for (user, slug, other) in [(&ann, "flan", "bo"), (&bo, "rye", "ann")] {
        user.ask(&format!("POST /articles/{slug}/favorite")).await;
        user.ask(&format!("POST /profiles/{other}/follow")).await;
        user.comment(slug, "Good").await;
    }
    ann.ask("DELETE /user").await;

    ann.assert_refused("GET /user", Value::Null, 401, ["token", "is invalid"]).await;
    bo.assert_lists("/articles", "flan", 1).await;
    bo.assert_lists("/articles?favorited=bo", "", 0).await;
    assert_eq!(bo.ask("GET /tags").await, json!({ "tags": ["sweet"] }));
    assert_eq!(bo.ask("GET /articles/flan").await["article"]["favoritesCount"], 0);
    assert_eq!(bo.ask("GET /articles/flan/comments").await, json!({ "comments": [] }));
    // The name, the address and the slug are free, and the new account inherits no follower.
    assert_eq!(server.register("ann").await.publish("Rye", &[]).await, "rye");
    bo.assert_lists("/articles/feed", "", 0).await;
}

/// The two servers have one store.
pub(crate) async fn comments_are_live_and_followers_are_notified(one: &Server, other: &Server) {
    let ann = one.register("ann").await;
    let bo = Visitor { server: other, token: one.register("bo").await.token };
    bo.ask("POST /profiles/ann/follow").await;
    ann.publish("Rye", &[]).await;
    let notified = async {
        while bo.list("/notifications").await != ("rye".to_owned(), 1) {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, notified).await.unwrap();
    ann.assert_lists("/notifications", "", 0).await;

    let mut live = bo.start("GET /articles/rye/comments/live", Value::Null).await;
    assert_eq!(next_event(&mut live).await, json!({ "comments": [] }));
    ann.comment("rye", "Two\n\nlines").await;
    assert_eq!(next_event(&mut live).await, bo.ask("GET /articles/rye/comments").await);

    ann.ask("DELETE /articles/rye").await;
    timeout(PATIENCE, live.bytes()).await.expect("the stream ends").unwrap();
    bo.assert_lists("/notifications", "", 0).await;
}

async fn next_event(stream: &mut Response) -> Value {
    let mut text = String::new();
    let read = async {
        while !(text.contains("data: ") && text.ends_with("\n\n")) {
            text += str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
        }
    };
    timeout(PATIENCE, read).await.unwrap();
    let data = text.lines().find_map(|line| line.strip_prefix("data: "));
    serde_json::from_str(data.unwrap()).unwrap()
}
