//! The answers of Google's App Engine SDK, from `data/conformance`.

use std::path::PathBuf;

use kinstore::manifest::IndexFile;
use kinstore::{AnyKey, Gql, Id, Manifest, json};
use serde::Deserialize;
use serde_json::Value;

use crate::site::*;

/// One line of a `queries.jsonl`.
#[derive(Deserialize)]
pub struct Case {
    /// Its name.
    pub id: String,
    /// The query.
    pub gql: String,
    ordered: bool,
    keys: Vec<Value>,
    rows: Option<Vec<Value>>,
}

impl Case {
    /// Asserts that these entities, in Cloud Datastore's JSON, are the answer.
    pub fn assert_answer(&self, entities: impl IntoIterator<Item = String>) {
        // Each result is a key, with its properties if the case lists any.
        let mut found = Vec::new();
        for line in entities {
            let (key, _) = json::from_str(&line).unwrap();
            let mut entity: Value = serde_json::from_str(&line).unwrap();
            let properties =
                if self.rows.is_some() { Some(entity["properties"].take()) } else { None };
            found.push((path_as_json(&key), properties));
        }
        let mut expected = Vec::new();
        for (at, key) in self.keys.iter().enumerate() {
            let properties = self.rows.as_ref().map(|rows| rows[at].clone());
            expected.push((key.clone(), properties));
        }
        if !self.ordered {
            for results in [&mut found, &mut expected] {
                results.sort_by_cached_key(|result| format!("{result:?}"));
            }
        }
        assert_eq!(found, expected, "{}: {}", self.id, self.gql);
    }
}

/// A key as the corpus writes it: a pair of kind and id for each element.
fn path_as_json(key: &AnyKey) -> Value {
    let pair = |(kind, id)| match id {
        Id::Number(number) => serde_json::json!([kind, number]),
        Id::Name(name) => serde_json::json!([kind, name]),
    };
    key.path().map(pair).collect()
}

/// The path of a file of the corpus.
pub fn path(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "data/conformance", file].iter().collect()
}

/// Each line of a file of the corpus.
pub fn lines<T: for<'de> Deserialize<'de>>(file: &str) -> Vec<T> {
    let text = std::fs::read_to_string(path(file)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Half of the entities are stored before the indexes are added, and half after.
async fn conforms(site: &dyn Site, dataset: &str) -> Outcome {
    let db = open_with(site, Manifest::of_store(), settings()).await?;
    let text = std::fs::read_to_string(path(&format!("{dataset}/entities.jsonl")))?;
    let mut entities = Vec::new();
    for line in text.lines() {
        let (key, entity) = json::from_str(line)?;
        entities.push((key.into(), entity));
    }
    let second_half = entities.split_off(entities.len() / 2);
    db.put_many(second_half).await?;
    let yaml = std::fs::read_to_string(path(&format!("{dataset}/index.yaml")))?;
    db.add_indexes(&IndexFile::parse(&yaml)?.indexes()).await?;
    db.put_many(entities).await?;

    let cases: Vec<Case> = lines(&format!("{dataset}/queries.jsonl"));
    assert!(cases.len() >= 40);
    for case in cases {
        let rows = async { Gql::parse(&case.gql)?.dynamic().rows().fetch(&db).await }.await;
        let rows = rows.map_err(|error| format!("{}: {}: {error}", case.id, case.gql))?;
        let entities = rows.iter().map(|(key, row)| json::entity(key.as_any(), row));
        case.assert_answer(entities.map(|entity| serde_json::to_string(&entity).unwrap()));
    }
    assert_clean(&db).await
}

macro_rules! datasets {
    ($($test:ident $dataset:literal)*) => {$(
        pub async fn $test(site: &dyn Site) -> Outcome {
            conforms(site, $dataset).await
        }
    )*};
}

datasets! {
    conforms_on_guestbook "guestbook"
    conforms_on_tree "tree"
    conforms_on_lists "lists"
    conforms_on_mixed "mixed"
    conforms_on_ties "ties"
    conforms_on_long "long"
}
