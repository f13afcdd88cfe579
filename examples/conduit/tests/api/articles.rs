use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::server::Server;

pub(crate) async fn only_its_author_changes_an_article(server: &Server) {
    let ann = server.register("ann").await;
    let bo = server.register("bo").await;
    assert_eq!(ann.publish("Crème brûlée!", &["sweet", "eggs", "sweet"]).await, "creme-brulee");
    for title in ["Feed", "?", &"😜".repeat(200)] {
        let slug = ann.publish(title, &[]).await;
        assert_eq!(bo.ask(&format!("GET /articles/{slug}")).await["article"]["title"], title);
    }
    let before = bo.ask("GET /articles/creme-brulee").await["article"].take();
    assert_eq!(before["tagList"], json!(["sweet", "eggs"]));

    let edit = json!({ "article": { "title": "Flan" } });
    let forbidden = ["article", "forbidden"];
    bo.assert_refused("PUT /articles/creme-brulee", edit.clone(), 403, forbidden).await;
    bo.assert_refused("DELETE /articles/creme-brulee", Value::Null, 403, forbidden).await;
    let id = bo.comment("creme-brulee", "Good").await;
    let after = ann.send("PUT /articles/creme-brulee", edit).await["article"].take();
    assert_eq!([&after["slug"], &after["body"]], ["flan", "At length"]);
    assert_eq!(
        [&after["tagList"], &after["createdAt"]],
        [&before["tagList"], &before["createdAt"]]
    );
    assert_ne!(after["updatedAt"], before["updatedAt"]);
    let blank = json!({ "article": { "body": "" } });
    ann.assert_refused("PUT /articles/flan", blank, 422, ["body", "can't be blank"]).await;

    assert_eq!(ann.ask("GET /articles/flan/comments").await["comments"][0]["id"], id);
    let delete_comment = format!("DELETE /articles/flan/comments/{id}");
    ann.assert_refused(&delete_comment, Value::Null, 403, ["comment", "forbidden"]).await;
    bo.ask(&delete_comment).await;
    bo.assert_refused(&delete_comment, Value::Null, 404, ["comment", "not found"]).await;
    let missing = ["comment", "not found"];
    bo.assert_refused("DELETE /articles/flan/comments/0", Value::Null, 404, missing).await;
    ann.ask("DELETE /articles/flan").await;
    ann.assert_refused("GET /articles/flan", Value::Null, 404, ["article", "not found"]).await;
}

pub(crate) async fn lists_are_filtered_and_newest_first(server: &Server) {
    let ann = server.register("ann").await;
    let bo = server.register("bo").await;
    ann.publish("Rye", &["bread"]).await;
    bo.publish("Buns", &["bread", "sweet"]).await;
    ann.publish("Flan", &["sweet"]).await;
    ann.publish("Rolls", &["bread", "quick"]).await;
    bo.assert_lists("/articles/feed", "", 0).await;
    for route in ["/articles/flan/favorite", "/articles/rye/favorite", "/profiles/ann/follow"] {
        bo.ask(&format!("POST {route}")).await;
    }
    let lists = [
        ("/articles", "rolls flan buns rye", 4),
        ("/articles?limit=2&offset=1", "flan buns", 4),
        ("/articles?tag=bread", "rolls buns rye", 3),
        ("/articles?tag=bread&author=ann", "rolls rye", 2),
        ("/articles?author=nobody", "", 0),
        ("/articles?favorited=nobody", "", 0),
        ("/articles?favorited=bo", "flan rye", 2),
        ("/articles?favorited=bo&tag=bread", "rye", 1),
        ("/articles?favorited=bo&author=ann&offset=1", "rye", 2),
        ("/articles/feed?limit=2", "rolls flan", 3),
        ("/search?q=BREAD+r", "rolls rye", 2),
        ("/search?q=", "", 0),
    ];
    for (path, slugs, count) in lists {
        bo.assert_lists(path, slugs, count).await;
    }
    assert_eq!(bo.ask("GET /tags").await, json!({ "tags": ["bread", "sweet", "quick"] }));

    for (visitor, is_bo) in [(&bo, true), (&server.guest(), false)] {
        let flan = visitor.ask("GET /articles?tag=sweet").await["articles"][0].take();
        assert_eq!([&flan["favorited"], &flan["author"]["following"]], [is_bo; 2]);
        assert_eq!((&flan["favoritesCount"], flan.get("body")), (&json!(1), None));
    }
    assert_eq!(bo.ask("DELETE /articles/flan/favorite").await["article"]["favoritesCount"], 0);
    assert_eq!(bo.ask("DELETE /profiles/ann/follow").await["profile"]["following"], false);
    bo.assert_lists("/articles/feed", "", 0).await;
}

pub(crate) async fn racing_requests_count_once(server: &Server) {
    let ann = server.register("ann").await;
    let bo = server.register("bo").await;
    let both = [&ann, &bo, &ann, &bo];
    let mut slugs = join_all(both.map(|user| user.publish("Rye", &[]))).await;
    slugs.sort();
    slugs.dedup();
    assert_eq!((slugs[0].as_str(), slugs.len()), ("rye", 4));
    join_all(both.map(|user| user.ask("POST /articles/rye/favorite"))).await;
    assert_eq!(ann.ask("GET /articles/rye").await["article"]["favoritesCount"], 2);
}
