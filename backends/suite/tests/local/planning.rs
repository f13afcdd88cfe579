//! Whether a query may run, and which index it lacks, as Google's SDK judges them.

use kinstore::manifest::IndexDefinition;
use kinstore::{ErrorKind, Gql};
use kinstore_suite::conformance::lines;

#[derive(serde::Deserialize)]
struct Case {
    id: String,
    gql: String,
    manifest: Vec<IndexDefinition>,
    outcome: String,
    index: Option<IndexDefinition>,
}

#[test]
fn every_plan_agrees_with_the_sdk() {
    let cases: Vec<Case> = lines("planning.jsonl");
    assert!(cases.len() >= 600);
    for Case { id, gql, manifest, outcome, index } in cases {
        let checked = Gql::parse(&gql).and_then(|gql| gql.dynamic().check(&manifest));
        let found = match checked.as_ref().map_err(|error| (error.kind(), error.missing_index())) {
            Ok(()) => ("ok", None),
            Err((ErrorKind::MissingIndex, index)) => ("need_index", index),
            Err(_) => ("invalid", None),
        };
        assert_eq!(found, (outcome.as_str(), index.as_ref()), "{id}: {gql}: {checked:?}");
    }
}
