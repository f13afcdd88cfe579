use kinstore::AnyKey;
use kinstore_server::Server;
use serde_json::json;

use crate::{Client, commit, gql, ids, int, key, open, upsert};

#[tokio::test]
async fn projects_and_databases_are_kept_apart() {
    let db = open("memory:").await;
    let app = Client::of(Server::new(db.clone()));
    let other = Client { project: "other", ..app.clone() };
    app.mutate(upsert(1, &json!({ "n": int(1) }))).await;
    other.mutate(upsert(2, &json!({ "n": int(2) }))).await;
    let mut named = commit([upsert(3, &json!({ "n": int(3) }))]);
    named["databaseId"] = "orders".into();
    app.call("commit", named).await;

    assert_eq!(app.ids("SELECT * FROM Note").await, ["1"]);
    assert_eq!(other.ids("SELECT * FROM Note WHERE __key__ > KEY(Note, 1)").await, ["2"]);
    let mut in_orders = gql("SELECT __key__");
    in_orders["databaseId"] = "orders".into();
    assert_eq!(ids(&app.call("runQuery", in_orders).await), ["3"]);

    let mut foreign = key(1);
    foreign["partitionId"] = json!({ "projectId": "app" });
    assert_eq!(other.refusal("lookup", json!({ "keys": [foreign] })).await, "INVALID_ARGUMENT");
    let mut disguised = key(2);
    disguised["partitionId"] = json!({ "namespaceId": "_.other.." });
    assert_eq!(app.refusal("lookup", json!({ "keys": [disguised] })).await, "INVALID_ARGUMENT");

    // Rust sees the project that was asked for first, and a later server agrees.
    assert!(db.database().get(&AnyKey::new("Note", 1)).await.unwrap().is_some());
    let later = Client { project: "other", ..Client::of(Server::new(db)) };
    assert_eq!(later.ids("SELECT * FROM Note").await, ["2"]);
}

#[tokio::test]
async fn metadata_is_of_the_requests_own_database() {
    let app = Client::of(Server::new(open("memory:").await).project("app"));
    let other = Client { project: "other", ..app.clone() };
    for (client, namespace, kind) in
        [(&other, "", "A"), (&other, "b", "B"), (&app, "c", "C"), (&app, "", "D")]
    {
        let key = json!({ "partitionId": { "namespaceId": namespace }, "path": [{ "kind": kind, "id": 1 }] });
        client.mutate(json!({ "upsert": { "key": key, "properties": { "n": int(1) } } })).await;
    }
    assert_eq!(app.ids("SELECT * FROM __namespace__").await, ["1", "c"]);
    assert_eq!(other.ids("SELECT * FROM __namespace__").await, ["1", "b"]);
    assert_eq!(
        other.ids("SELECT * FROM __namespace__ WHERE __key__ > KEY(__namespace__, 1)").await,
        ["b"]
    );
    assert_eq!(app.ids("SELECT * FROM __kind__").await, ["D"]);
    assert_eq!(other.ids("SELECT * FROM __kind__").await, ["A"]);
    assert_eq!(
        other.ids("SELECT * FROM __property__ WHERE __key__ HAS ANCESTOR KEY(__kind__, 'A')").await,
        ["n"]
    );
}

#[tokio::test]
async fn a_literal_key_of_another_project_is_not_taken_for_the_requests_own() {
    let app = Client::new().await;
    app.mutate(upsert(1, &json!({ "about": { "keyValue": key(2) } }))).await;
    let about =
        |project| format!("SELECT * FROM Note WHERE about = KEY(PROJECT('{project}'), Note, 2)");
    assert_eq!(app.ids(&about("app")).await, ["1"]);
    assert_eq!(app.refusal("runQuery", gql(&about("other"))).await, "UNIMPLEMENTED");
}

#[tokio::test]
async fn a_project_that_has_entities_of_its_own_is_not_handed_anothers() {
    let db = open("memory:").await;
    let app = Client::of(Server::new(db.clone()));
    app.mutate(upsert(1, &json!({}))).await;
    Client { project: "other", ..app }.mutate(upsert(2, &json!({}))).await;

    let owned_by =
        |project| Client { project, ..Client::of(Server::new(db.clone()).project(project)) };
    let notes = "SELECT * FROM Note";
    assert_eq!(owned_by("other").refusal("runQuery", gql(notes)).await, "FAILED_PRECONDITION");
    assert_eq!(Client::of(Server::new(db.clone())).ids(notes).await, ["1"]);
    assert_eq!(owned_by("renamed").ids(notes).await, ["1"]);
}

#[tokio::test]
async fn an_empty_id_does_not_take_the_store_from_its_project() {
    let db = open("memory:").await;
    Client::of(Server::new(db.clone())).mutate(upsert(1, &json!({}))).await;
    assert_eq!(Client::of(Server::new(db).project("")).ids("SELECT * FROM Note").await, ["1"]);
}
