use kinstore::{Manifest, Options};
use kinstore_server::Server;
use serde_json::{Value, json};

use crate::{Client, commit, gql, ids, int, upsert};

/// Notes from 1 to `count`, whose `a` rises and whose `b` goes round from 0 to 2.
async fn add_notes(client: &Client, count: i64) {
    let note = |id| upsert(id, &json!({ "a": int(id), "b": int(id % 3) }));
    client.call("commit", commit((1..=count).map(note))).await;
}

#[tokio::test]
async fn batches_and_cursors_lead_through_every_result() {
    let client = Client::new().await;
    add_notes(&client, 1_200).await;
    let mut query = json!({ "kind": [{ "name": "Note" }], "offset": 100 });
    let mut found = Vec::new();
    let mut states = Vec::new();
    while states.last() != Some(&json!("NO_MORE_RESULTS")) {
        let mut reply = client.call("runQuery", json!({ "query": query })).await;
        found.extend(ids(&reply));
        states.push(reply["batch"]["moreResults"].take());
        query["startCursor"] = reply["batch"]["endCursor"].take();
        query["offset"] = 0.into();
    }
    assert_eq!(found, Vec::from_iter((101..=1_200).map(|id| id.to_string())));
    assert_eq!(states, ["NOT_FINISHED", "NOT_FINISHED", "NO_MORE_RESULTS"]);

    let batch =
        client.call("runQuery", gql("SELECT * FROM Note LIMIT 4 OFFSET 2")).await["batch"].take();
    assert_eq!(
        (&batch["skippedResults"], &batch["moreResults"]),
        (&2.into(), &"MORE_RESULTS_AFTER_LIMIT".into())
    );
    let between = json!({ "kind": [{ "name": "Note" }], "startCursor": batch["skippedCursor"], "endCursor": batch["entityResults"][1]["cursor"] });
    assert_eq!(ids(&client.call("runQuery", json!({ "query": between })).await), ["3", "4"]);
}

#[tokio::test]
async fn a_cursor_suits_the_same_filters_in_any_order() {
    let client = Client::new().await;
    add_notes(&client, 9).await;
    let first = "SELECT * FROM Note WHERE a > 1 AND a < 9 AND (b IN ARRAY(0, 1) OR b = 7)";
    let next = "SELECT * FROM Note WHERE (b = 7 OR b IN ARRAY(1, 0)) AND a < 9 AND a > 1";
    let reply = client.call("runQuery", gql(&format!("{first} ORDER BY a LIMIT 2"))).await;
    assert_eq!(ids(&reply), ["3", "4"]);

    let mut request = gql(&format!("{next} ORDER BY a OFFSET @at"));
    request["gqlQuery"]["namedBindings"] =
        json!({ "at": { "cursor": reply["batch"]["endCursor"] } });
    assert_eq!(ids(&client.call("runQuery", request).await), ["6", "7"]);
}

#[tokio::test]
async fn a_cursor_suits_the_same_filters_however_they_are_nested() {
    let client = Client::new().await;
    add_notes(&client, 9).await;
    let test = |op, n| json!({ "propertyFilter": { "property": { "name": "a" }, "op": op, "value": int(n) } });
    let and = |one, other| json!({ "compositeFilter": { "op": "AND", "filters": [one, other] } });
    let low = test("GREATER_THAN", 1);
    let high = test("LESS_THAN", 9);
    let not = test("NOT_EQUAL", 4);
    let mut query = json!({ "kind": [{ "name": "Note" }], "limit": 2 });
    query["filter"] = and(and(low.clone(), high.clone()), not.clone());
    let mut reply = client.call("runQuery", json!({ "query": query })).await;

    query["filter"] = and(and(not, high), low);
    query["startCursor"] = reply["batch"]["endCursor"].take();
    assert_eq!(ids(&client.call("runQuery", json!({ "query": query })).await), ["5", "6"]);
}

#[tokio::test]
async fn large_entities_come_in_replies_that_clients_accept() {
    let client = Client::new().await;
    let text =
        json!({ "text": { "stringValue": "a".repeat(900_000), "excludeFromIndexes": true } });
    client.call("commit", commit((1..=5).map(|id| upsert(id, &text)))).await;
    let reply = client.call("runQuery", gql("SELECT * FROM Note")).await;
    assert!((1..=3).contains(&ids(&reply).len()));
    assert_eq!(reply["batch"]["moreResults"], "NOT_FINISHED");
    let reply =
        client.call("lookup", json!({ "keys": Vec::from_iter((1..=5).map(crate::key)) })).await;
    assert_eq!(
        [&reply["found"], &reply["deferred"]].map(|part| part.as_array().unwrap().len()),
        [3, 2]
    );
}

#[tokio::test]
async fn inequalities_may_be_on_several_properties() {
    let client = Client::new().await;
    add_notes(&client, 9).await;
    assert_eq!(client.ids("SELECT * FROM Note WHERE b > 0 AND a > 3").await, ["4", "5", "7", "8"]);
    assert_eq!(
        client.ids("SELECT * FROM Note WHERE b > 0 AND a > 3 ORDER BY b DESC").await,
        ["5", "8", "4", "7"]
    );
}

#[tokio::test]
async fn gql_takes_bindings_and_aggregates() {
    let client = Client::new().await;
    add_notes(&client, 9).await;
    let bound = json!({
        "queryString": "SELECT __key__ FROM Note WHERE b = @b AND a > @1",
        "namedBindings": { "b": { "value": int(1) } },
        "positionalBindings": [{ "value": int(2) }],
    });
    assert_eq!(ids(&client.call("runQuery", json!({ "gqlQuery": bound })).await), ["4", "7"]);
    assert_eq!(
        client.ids("SELECT Note.a FROM Note WHERE Note.a > 7 ORDER BY Note.a DESC").await,
        ["9", "8"]
    );
    let literal = json!({ "gqlQuery": { "queryString": "SELECT * FROM Note WHERE b = 1" } });
    assert_eq!(client.refusal("runQuery", literal).await, "INVALID_ARGUMENT");

    let totals =
        gql("AGGREGATE COUNT(*) AS notes, SUM(a) AS total OVER (SELECT * FROM Note WHERE b = 0)");
    let reply = client.call("runAggregationQuery", totals).await;
    assert_eq!(
        reply["batch"]["aggregationResults"][0]["aggregateProperties"],
        json!({ "notes": int(3), "total": int(18) })
    );
}

#[tokio::test]
async fn outside_development_a_missing_index_is_refused_with_its_yaml() {
    let db = Options::new().development(false).open("memory:", Manifest::of_store()).await.unwrap();
    let client = Client::of(Server::new(db));
    add_notes(&client, 3).await;
    let reply = client.reply("runQuery", gql("SELECT * FROM Note ORDER BY b, a DESC")).await;
    let error = &reply["error"];
    assert_eq!(error["status"], "FAILED_PRECONDITION");
    let yaml = "- kind: Note\n  properties:\n  - name: b\n  - name: a\n    direction: desc";
    assert!(error["message"].as_str().unwrap().contains(yaml), "{error}");
}

#[tokio::test]
async fn a_cursor_leads_back_through_the_reverse_of_a_query_sorted_by_key() {
    let client = Client::new().await;
    add_notes(&client, 9).await;
    let run = async |statement: String, cursor: &Value| {
        let mut request = gql(&statement);
        request["gqlQuery"]["namedBindings"] = json!({ "at": { "cursor": cursor } });
        client.reply("runQuery", request).await
    };
    let orders = [
        ("__key__", "__key__ DESC"),
        ("__key__ DESC", "__key__"),
        ("b, __key__", "b DESC, __key__ DESC"),
        ("b DESC, __key__", "b, __key__ DESC"),
        ("b, a DESC, __key__ DESC", "b DESC, a, __key__"),
    ];
    for filter in ["", "WHERE b IN ARRAY(0, 2)", "WHERE b = 1"] {
        for (order, reverse) in orders {
            let select = format!("SELECT * FROM Note {filter} ORDER BY");
            let forwards = client.call("runQuery", gql(&format!("{select} {order}"))).await;
            let mut expected = Vec::new();
            for (position, id) in ids(&forwards).into_iter().enumerate() {
                expected.insert(0, id);
                let cursor = &forwards["batch"]["entityResults"][position]["cursor"];
                let back = run(format!("{select} {reverse} OFFSET @at"), cursor).await;
                assert_eq!(ids(&back), expected, "{select} {reverse}: {back}");
            }
        }
    }

    // Ties are in the order of their keys both ways, so these two are not each other's reverse.
    let forwards = client.call("runQuery", gql("SELECT * FROM Note ORDER BY b LIMIT 4")).await;
    let statement = "SELECT * FROM Note ORDER BY b DESC OFFSET @at".to_owned();
    let back = run(statement, &forwards["batch"]["endCursor"]).await;
    assert_eq!(back["error"]["status"], "INVALID_ARGUMENT");
}

#[tokio::test]
async fn distinct_properties_need_not_be_projected_or_have_the_inequality() {
    let client = Client::new().await;
    add_notes(&client, 9).await;
    let unequal = "SELECT DISTINCT b FROM Note WHERE a > 4";
    assert_eq!(client.ids(unequal).await, ["6", "7", "5"]);

    let distinct = json!({ "kind": [{ "name": "Note" }], "distinctOn": [{ "name": "b" }] });
    let mut projected = distinct.clone();
    projected["projection"] = json!([{ "property": { "name": "a" } }]);
    let reply = client.call("runQuery", json!({ "query": projected })).await;
    assert_eq!(ids(&reply), ["3", "1", "2"]);
    assert_eq!(reply["batch"]["entityResults"][0]["entity"]["properties"], json!({ "a": int(3) }));

    let count = json!({ "nestedQuery": distinct, "aggregations": [{ "alias": "n", "count": {} }] });
    let reply = client.call("runAggregationQuery", json!({ "aggregationQuery": count })).await;
    assert_eq!(reply["batch"]["aggregationResults"][0]["aggregateProperties"]["n"], int(3));
}

#[tokio::test]
async fn the_key_may_be_among_the_distinct_properties() {
    let client = Client::new().await;
    add_notes(&client, 4).await;
    let key = json!({ "name": "__key__" });
    let b = json!({ "name": "b" });
    let projection = json!([{ "property": key }, { "property": b }]);
    let mut query = json!({ "kind": [{ "name": "Note" }], "projection": projection });
    query["distinctOn"] = json!([key, b]);
    let reply = client.call("runQuery", json!({ "query": query })).await;
    assert_eq!(ids(&reply), ["3", "1", "4", "2"]);
    for distinct in [json!([key]), json!([key, b, { "name": "a" }])] {
        query["distinctOn"] = distinct;
        assert_eq!(client.refusal("runQuery", json!({ "query": query })).await, "UNIMPLEMENTED");
    }
}

#[tokio::test]
async fn a_refusal_is_in_the_words_of_the_protocol() {
    let client = Client::new().await;
    let cases = [
        ("runQuery", "SELECT * WHERE a = 1", "kind is required"),
        ("runQuery", "SELECT * ORDER BY __key__ DESC", "kind is required for all orders"),
        (
            "runQuery",
            "SELECT * WHERE __key__ HAS ANCESTOR KEY(NAMESPACE('n'), Note, 1)",
            "another namespace than its query",
        ),
        ("runAggregationQuery", "SELECT SUM(__key__) FROM Note", "not supported for the property"),
    ];
    for (method, statement, words) in cases {
        let error = client.reply(method, gql(statement)).await["error"].take();
        assert_eq!(error["status"], "INVALID_ARGUMENT", "{statement}");
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
    }
}
