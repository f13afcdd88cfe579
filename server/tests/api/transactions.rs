use std::time::Duration;

use serde_json::{Value, json};

use crate::{Client, commit, gql, ids, int, key, upsert};

async fn begin(client: &Client) -> Value {
    client.call("beginTransaction", json!({})).await["transaction"].take()
}

fn lookup_in(transaction: &Value) -> Value {
    json!({ "keys": [key(1)], "readOptions": { "transaction": transaction } })
}

fn commit_of(transaction: &Value, n: i64) -> Value {
    json!({ "mode": "TRANSACTIONAL", "transaction": transaction, "mutations": [upsert(1, &json!({ "n": int(n) }))] })
}

#[tokio::test]
async fn of_two_that_read_and_write_an_entity_the_later_is_aborted() {
    let client = Client::new().await;
    let first = begin(&client).await;
    client.call("lookup", lookup_in(&first)).await;
    let beginning = json!({ "keys": [key(1)], "readOptions": { "newTransaction": {} } });
    let second = client.call("lookup", beginning).await["transaction"].take();
    client.call("commit", commit_of(&first, 1)).await;
    assert_eq!(client.refusal("commit", commit_of(&second, 2)).await, "ABORTED");
    assert_eq!(client.refusal("commit", commit_of(&first, 3)).await, "INVALID_ARGUMENT");
    assert_eq!(client.get(1).await["n"], int(1));
}

#[tokio::test]
async fn a_rollback_succeeds_only_if_nothing_can_have_been_stored() {
    let client = Client::new().await;
    let committed = begin(&client).await;
    let aborted = begin(&client).await;
    let open = begin(&client).await;
    client.call("lookup", lookup_in(&aborted)).await;
    client.call("commit", commit_of(&committed, 1)).await;
    client.refusal("commit", commit_of(&committed, 1)).await;
    client.refusal("commit", commit_of(&aborted, 2)).await;

    for transaction in [&aborted, &open, &open] {
        client.call("rollback", json!({ "transaction": transaction })).await;
    }
    for transaction in [committed, json!("AAAA")] {
        let refusal = client.refusal("rollback", json!({ "transaction": transaction })).await;
        assert_eq!(refusal, "INVALID_ARGUMENT");
    }
}

#[tokio::test]
async fn a_lookup_that_begins_one_has_read_its_deferred_keys_too() {
    let client = Client::new().await;
    let text = json!({ "stringValue": "a".repeat(900_000), "excludeFromIndexes": true });
    client.call("commit", commit((2..=6).map(|id| upsert(id, &json!({ "text": text }))))).await;
    let keys = Vec::from_iter((2..=100).map(key));
    let beginning = json!({ "keys": keys, "readOptions": { "newTransaction": {} } });
    let reply = client.call("lookup", beginning).await;
    assert_eq!(reply["deferred"].as_array().unwrap().len(), 96);

    client.mutate(upsert(100, &json!({}))).await;
    assert_eq!(client.refusal("commit", commit_of(&reply["transaction"], 1)).await, "ABORTED");
}

#[tokio::test]
async fn a_read_only_one_sees_one_state_and_cannot_write() {
    let client = Client::new().await;
    client.mutate(upsert(1, &json!({ "n": int(1) }))).await;
    let options = json!({ "transactionOptions": { "readOnly": {} } });
    let transaction = client.call("beginTransaction", options).await["transaction"].take();
    let before = client.call("lookup", lookup_in(&transaction)).await["found"].take();
    client.mutate(upsert(1, &json!({ "n": int(2) }))).await;
    assert_eq!(client.call("lookup", lookup_in(&transaction)).await["found"], before);
    assert_eq!(client.refusal("commit", commit_of(&transaction, 3)).await, "INVALID_ARGUMENT");
}

#[tokio::test]
async fn a_single_use_one_applies_its_mutations_in_order() {
    let client = Client::new().await;
    let update = json!({ "update": { "key": key(1), "properties": { "n": int(2) } } });
    let mutations = json!([upsert(1, &json!({})), update]);
    client
        .call(
            "commit",
            json!({ "mode": "TRANSACTIONAL", "singleUseTransaction": {}, "mutations": mutations }),
        )
        .await;
    assert_eq!(client.get(1).await["n"], int(2));
}

#[tokio::test]
async fn one_goes_on_after_its_query_has_had_an_index_built() {
    let client = Client::new().await;
    client.mutate(upsert(1, &json!({ "a": int(1), "b": int(1) }))).await;
    let transaction = begin(&client).await;
    client.call("lookup", lookup_in(&transaction)).await;
    let mut query = gql("SELECT * FROM Note ORDER BY a, b");
    query["readOptions"] = json!({ "transaction": transaction });
    assert_eq!(ids(&client.call("runQuery", query).await), ["1"]);
    client.call("commit", commit_of(&transaction, 2)).await;
}

/// Runs a statement in a transaction.
async fn run_in(client: &Client, transaction: &Value, statement: &str) -> Value {
    let method =
        if statement.starts_with("AGGREGATE") { "runAggregationQuery" } else { "runQuery" };
    let mut request = gql(statement);
    request["readOptions"] = json!({ "transaction": transaction });
    client.reply(method, request).await
}

#[tokio::test]
async fn earlier_queries_still_count_after_an_index_has_been_built() {
    #[derive(Debug, PartialEq)]
    enum Rival {
        None,
        BeforeTheBuild,
        AfterTheBuild,
    }
    let note = |id| upsert(id, &json!({ "a": int(id), "b": { "doubleValue": "NaN" } }));
    for first in
        ["SELECT * FROM Note WHERE a > 5", "AGGREGATE COUNT(*), SUM(b) OVER (SELECT * FROM Note)"]
    {
        for rival in [Rival::None, Rival::BeforeTheBuild, Rival::AfterTheBuild] {
            let client = Client::new().await;
            client.mutate(note(1)).await;
            let transaction = begin(&client).await;
            run_in(&client, &transaction, first).await;
            if rival == Rival::BeforeTheBuild {
                client.mutate(note(9)).await;
            }
            for order in ["b", "b DESC"] {
                let statement = format!("SELECT * FROM Note WHERE a < 5 ORDER BY a, {order}");
                let reply = run_in(&client, &transaction, &statement).await;
                if rival == Rival::BeforeTheBuild {
                    assert_eq!(reply["error"]["status"], "ABORTED", "{first}");
                } else {
                    assert_eq!(ids(&reply), ["1"], "{first}, {rival:?}: {reply}");
                }
            }
            if rival == Rival::AfterTheBuild {
                client.mutate(note(9)).await;
            }
            let reply = client.reply("commit", commit_of(&transaction, 2)).await;
            assert_eq!(reply["error"].is_null(), rival == Rival::None, "{first}, {rival:?}");
        }
    }
}

#[tokio::test]
async fn one_does_not_begin_again_after_a_distinct_result_has_changed() {
    for changed in [1, 2] {
        let client = Client::new().await;
        client.mutate(upsert(2, &json!({ "a": int(1), "b": int(5) }))).await;
        let first = "SELECT DISTINCT ON (a) a, b FROM Note";
        client.ids(first).await;
        let transaction = begin(&client).await;
        assert_eq!(ids(&run_in(&client, &transaction, first).await), ["2"]);

        client.mutate(upsert(changed, &json!({ "a": int(1), "b": int(4) }))).await;
        let reply = run_in(&client, &transaction, "SELECT * FROM Note ORDER BY b, a DESC").await;
        assert_eq!(reply["error"]["status"], "ABORTED", "{changed}");
    }
}

#[tokio::test]
async fn few_can_be_open_and_abandoned_ones_are_released() {
    let client = Client::new().await;
    let used = begin(&client).await;
    let abandoned = begin(&client).await;
    for _ in 2..1_000 {
        begin(&client).await;
    }
    assert_eq!(client.refusal("beginTransaction", json!({})).await, "RESOURCE_EXHAUSTED");

    tokio::time::pause();
    for _ in 0..2 {
        tokio::time::sleep(Duration::from_secs(40)).await;
        client.call("lookup", lookup_in(&used)).await;
    }
    assert_eq!(client.refusal("lookup", lookup_in(&abandoned)).await, "INVALID_ARGUMENT");
    begin(&client).await;
}
