//! Tracing. It is a program of its own, since tracing caches for the whole process whether a span is
//! wanted, and a test without a subscriber could decide that first.

use std::sync::Arc;

use kinstore::prelude::*;
use kinstore::{Error, Manifest};
use tracing::instrument::WithSubscriber;
use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Model, Clone)]
struct Secret {
    word: String,
}

#[tokio::test]
async fn each_operation_has_a_span_and_none_has_a_value() {
    let operations = async {
        let db = kinstore::open("memory:", Manifest::from_yaml("").model::<Secret>()).await?;
        let key = Secret::key("swordfish");
        db.put(&key, Secret { word: "swordfish".into() }).await?;
        db.transaction(async |tx| tx.get(&key).await).await?;
        Secret::query().filter(Secret::WORD.eq("swordfish")).fetch(&db).await?;
        db.delete(&key).await?;
        Ok::<_, Error>(())
    };
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(FmtSpan::NEW);
    operations
        .with_subscriber(subscriber.with_writer(Arc::new(log.reopen().unwrap())).finish())
        .await
        .unwrap();
    let log = std::fs::read_to_string(log).unwrap();
    let spans = [
        "open:",
        r#"write{operation="put" kind="Secret" entities=1}"#,
        r#"transaction{attempt=1}:get{kind="Secret"}"#,
        r#"query{operation="fetch" kind="Secret"}"#,
        r#"write{operation="delete""#,
    ];
    assert!(spans.iter().all(|span| log.contains(span)) && !log.contains("swordfish"), "{log}");
}
