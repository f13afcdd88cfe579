use serde_json::{Value, json};

use crate::{Client, commit, int, key, upsert};

fn with(mut mutation: Value, name: &str, value: Value) -> Value {
    mutation[name] = value;
    mutation
}

#[tokio::test]
async fn every_value_comes_back_as_it_was_sent() {
    let client = Client::new().await;
    let in_app = |path: Value| json!({ "partitionId": { "projectId": "app" }, "path": path });
    let elsewhere = json!({ "partitionId": { "projectId": "example.com:other", "namespaceId": "n" }, "path": [{ "kind": "A", "id": "-3" }] });
    let properties = json!({
        "null": { "nullValue": null },
        "time": { "timestampValue": "1969-12-31T23:59:59.999999Z" },
        "zipped": { "blobValue": "eJwDAAAAAAE=", "meaning": 22, "excludeFromIndexes": true },
        "place": { "geoPointValue": { "latitude": 1.5, "longitude": -2.5 } },
        "foreign": { "keyValue": elsewhere },
        "flat.name": { "doubleValue": "NaN" },
        "empty": { "arrayValue": {} },
        "mixed": { "arrayValue": { "values": [int(1), { "stringValue": "a", "excludeFromIndexes": true }] } },
        "nested": { "entityValue": { "key": in_app(json!([{ "kind": "Part" }])), "properties": { "a": int(0) } } },
    });
    client.mutate(upsert(1, &properties)).await;
    assert_eq!(client.get(1).await, properties);
}

#[tokio::test]
async fn a_commit_that_fails_stores_nothing() {
    let client = Client::new().await;
    let one = json!({ "n": int(1) });
    client.mutate(upsert(1, &one)).await;
    let failing = [
        (json!({ "insert": { "key": key(1) } }), "ALREADY_EXISTS"),
        (json!({ "update": { "key": key(3) } }), "NOT_FOUND"),
        (upsert(2, &one), "INVALID_ARGUMENT"),
        (json!({ "delete": { "path": [{ "kind": "Note" }] } }), "INVALID_ARGUMENT"),
        (
            json!({ "upsert": { "key": { "path": [{ "kind": "__kind__", "name": "A" }] } } }),
            "INVALID_ARGUMENT",
        ),
    ];
    for (mutation, status) in failing {
        assert_eq!(client.refusal("commit", commit([upsert(2, &one), mutation])).await, status);
        assert!(client.get(2).await.is_null());
    }
}

#[tokio::test]
async fn a_precondition_guards_its_mutation() {
    let client = Client::new().await;
    let numbered = |n| upsert(1, &json!({ "n": int(n) }));
    let first = client.mutate(with(numbered(1), "baseVersion", 0.into())).await;
    let second = client.mutate(with(numbered(2), "baseVersion", first["version"].clone())).await;
    let stale = with(numbered(3), "baseVersion", first["version"].clone());
    let late = client.mutate(stale.clone()).await;
    assert_eq!((&late["conflictDetected"], &late["version"]), (&true.into(), &second["version"]));
    let failing = with(stale, "conflictResolutionStrategy", "FAIL".into());
    assert_eq!(client.refusal("commit", commit([failing])).await, "FAILED_PRECONDITION");
    assert_eq!(client.get(1).await["n"], int(2));

    client.mutate(with(numbered(4), "updateTime", second["updateTime"].clone())).await;
    client.mutate(with(numbered(5), "updateTime", second["updateTime"].clone())).await;
    assert_eq!(client.get(1).await["n"], int(4));
}

#[tokio::test]
async fn masks_choose_what_is_written_and_read() {
    let client = Client::new().await;
    let size = |width, height| json!({ "entityValue": { "properties": { "width": int(width), "height": int(height) } } });
    client.mutate(upsert(1, &json!({ "kept": int(1), "gone": int(1), "size": size(1, 1) }))).await;
    let change = upsert(1, &json!({ "kept": int(2), "size": size(2, 2) }));
    client.mutate(with(change, "propertyMask", json!({ "paths": ["gone", "size.width"] }))).await;
    assert_eq!(client.get(1).await, json!({ "kept": int(1), "size": size(2, 1) }));

    let request = json!({ "keys": [key(1)], "propertyMask": { "paths": ["kept"] } });
    let reply = client.call("lookup", request).await;
    assert_eq!(reply["found"][0]["entity"]["properties"], json!({ "kept": int(1) }));
}

#[tokio::test(flavor = "multi_thread")]
async fn transforms_change_what_is_stored_and_lose_no_update() {
    let client = Client::new().await;
    let transforming = |transforms: Value| {
        let keeping_all = with(upsert(1, &json!({})), "propertyMask", json!({}));
        with(keeping_all, "propertyTransforms", transforms)
    };
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..20 {
        let client = client.clone();
        let mutation = transforming(json!([{ "property": "visits", "increment": int(1) }]));
        tasks.spawn(async move { client.mutate(mutation).await });
    }
    tasks.join_all().await;

    let array =
        |numbers: &[i64]| json!({ "values": Vec::from_iter(numbers.iter().copied().map(int)) });
    let transforms = json!([
        { "property": "visits", "maximum": int(7) },
        { "property": "least", "minimum": int(7) },
        { "property": "tags", "appendMissingElements": array(&[1, 2, 1, 3]) },
        { "property": "tags", "removeAllFromArray": { "values": [{ "doubleValue": 2.0 }] } },
        { "property": "seen", "setToServerValue": "REQUEST_TIME" },
    ]);
    let results = client.mutate(transforming(transforms)).await["transformResults"].take();
    assert_eq!(results[0], int(20));
    assert!(results[4]["timestampValue"].is_string());
    let tags = json!({ "arrayValue": array(&[1, 3]) });
    assert_eq!(
        client.get(1).await,
        json!({ "visits": int(20), "least": int(7), "tags": tags, "seen": results[4] })
    );
}

#[tokio::test]
async fn an_id_of_zero_is_not_replaced_by_a_new_one() {
    let client = Client::new().await;
    assert_eq!(client.refusal("commit", commit([upsert(0, &json!({}))])).await, "INVALID_ARGUMENT");
}

#[tokio::test]
async fn a_projected_time_is_not_written_over_its_entity() {
    let client = Client::new().await;
    let whole = json!({ "n": int(1), "seen": { "timestampValue": "2020-01-01T00:00:00Z" } });
    client.mutate(upsert(1, &whole)).await;
    let reply = client.call("runQuery", crate::gql("SELECT seen FROM Note")).await;
    let projected = json!({ "upsert": reply["batch"]["entityResults"][0]["entity"] });
    assert_eq!(client.refusal("commit", commit([projected])).await, "INVALID_ARGUMENT");
    assert_eq!(client.get(1).await, whole);
}

#[tokio::test]
async fn a_commit_that_stops_part_way_says_so_in_a_code_that_no_client_retries() {
    let client = Client::new().await;
    let puts = (1..=10_000).map(|id| upsert(id, &json!({})));
    let missing = json!({ "update": { "key": key(10_001) } });
    let error = client.reply("commit", commit(puts.chain([missing]))).await["error"].take();
    assert_eq!(error["status"], "DEADLINE_EXCEEDED");
    assert!(error["message"].as_str().unwrap().contains("first 10000 mutations"), "{error}");
    assert_eq!(
        client.ids("SELECT __key__ FROM Note ORDER BY __key__ DESC LIMIT 1").await,
        ["10000"]
    );
}
