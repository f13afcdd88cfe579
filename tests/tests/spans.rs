//! Tracing and metrics. These tests are a program of their own, since tracing caches for the whole
//! process whether a span is wanted, and a test without a subscriber could decide that first.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::TryStreamExt;
use kinstore::prelude::*;
use kinstore::{Error, Manifest, Options, Result};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tracing::instrument::WithSubscriber;
use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Model)]
#[model(aggregate(by(number)))]
struct Counted {
    number: i64,
}

#[derive(Model, Clone)]
struct Secret {
    word: String,
}

fn secret() -> Secret {
    Secret { word: "swordfish".into() }
}

async fn open(options: Options) -> Result<Datastore> {
    options.open("memory:", Manifest::from_yaml("").model::<Secret>()).await
}

/// All that some work logs. No value may be in it.
async fn log_of(work: impl Future<Output = Result<()>>) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(Arc::new(log.reopen().unwrap()))
        .finish();
    work.with_subscriber(subscriber).await.unwrap();
    let log = std::fs::read_to_string(log).unwrap();
    assert!(!log.contains("swordfish"), "{log}");
    log
}

/// A transaction that loses once.
async fn conflict_once(db: &Datastore, key: &Key<Secret>) -> Result<()> {
    let has_lost = AtomicBool::new(false);
    db.transaction(async |tx| {
        tx.get(key).await?;
        if !has_lost.swap(true, Relaxed) {
            db.put(key, secret()).await?;
        }
        tx.put(key, secret()).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn each_operation_has_a_span_and_none_has_a_value() {
    let mut line = 0;
    let log = log_of(async {
        let db = open(Options::new()).await?;
        let key = Secret::key("swordfish");
        db.put_many((1..=9).map(|id| (Secret::key(id), secret()))).await?;
        conflict_once(&db, &key).await?;
        let query = Secret::query().filter(Secret::WORD.eq("swordfish")).offset(4).limit(2);
        line = line!() + 1;
        query.fetch(&db).await?;
        Secret::query().ancestor(&key).stream(&db).try_next().await?;
        Secret::query().keys_only().limit(3).fetch(&db).await?;
        db.delete(&key).await?;
        db.delete_tree(&Secret::key(1)).await?;
        Secret::query().delete(&db).await.map(drop)
    })
    .await;
    let spans = [
        "open:",
        r#"write{operation="put" kind="Secret" entities=9}"#,
        r#"transaction:get{kind="Secret"}"#,
        "transaction{attempts=2}",
        r#"query{operation="fetch" kind="Secret" shape="SELECT * FROM Secret WHERE word = ? LIMIT ? OFFSET ?""#,
        &format!("call_site={}:{line}:", file!()),
        r#"indexes="Secret(word), built in" entries_read=6 gets=2 results=2}"#,
        r#"operation="stream" kind="Secret" shape="SELECT * FROM Secret WHERE ANCESTOR IS ?""#,
        r#"indexes="Secret" entries_read=1 gets=0 results=1}"#,
        r#"shape="SELECT __key__ FROM Secret LIMIT ?""#,
        r#" write{operation="delete" kind="Secret" entities=1}"#,
        r#"delete:write{operation="delete" kind="Secret" entities=1}"#,
        r#"delete{kind="Secret"}:write{operation="delete" kind="Secret" entities=8}"#,
    ];
    for span in spans {
        assert!(log.contains(span), "{span} is not in {log}");
    }
    assert!(!log.contains("WARN"), "{log}");
}

#[tokio::test]
async fn a_summarys_span_names_what_it_has_read() {
    #[derive(Model)]
    #[model(aggregate(by()))]
    struct Score {
        points: i64,
    }
    let log = log_of(async {
        let db = kinstore::open("memory:", Manifest::from_yaml("").model::<Score>()).await?;
        db.insert_many((1..=9).map(|points| Score { points })).await?;
        Score::query().count(&db).await?;
        Score::query().max(&db, Score::POINTS).await.map(drop)
    })
    .await;
    for span in [
        r#"operation="count""#,
        r#"operation="max""#,
        r#"indexes="the totals of an aggregate" entries_read=0 gets=1 results=9"#,
        r#"indexes="Score(points desc), built in" entries_read=1"#,
    ] {
        assert!(log.contains(span), "{span} is not in {log}");
    }
}

#[tokio::test]
async fn a_filtering_querys_span_names_the_index_that_it_has_read() {
    #[derive(Model)]
    struct Memo {
        rank: i64,
        #[model(indexed = false)]
        text: String,
    }
    let log = log_of(async {
        let db = kinstore::open("memory:", Manifest::from_yaml("").model::<Memo>()).await?;
        db.insert(Memo { rank: 1, text: "swordfish".into() }).await?;
        let by_text = Memo::query().filter(Memo::TEXT.eq("swordfish")).allow_filtering();
        by_text.clone().fetch(&db).await?;
        by_text.filter(Memo::RANK.ge(1)).fetch(&db).await.map(drop)
    })
    .await;
    for span in [r#"indexes="Memo" "#, r#"indexes="Memo(rank), built in""#] {
        assert!(log.contains(span), "{span} is not in {log}");
    }
}

#[tokio::test]
async fn a_get_by_a_unique_value_has_a_span() {
    #[derive(Model)]
    struct Member {
        #[model(unique)]
        email: String,
    }
    let log = log_of(async {
        let db = kinstore::open("memory:", Manifest::from_yaml("").model::<Member>()).await?;
        Member::get_by_email(&db, "swordfish").await.map(drop)
    })
    .await;
    assert!(log.contains(r#"get{kind="Member"}"#), "{log}");
}

#[tokio::test]
async fn a_wasteful_or_slow_query_is_warned_of_once() {
    let log = log_of(async {
        let db = open(Options::new().slow_query(Duration::MAX)).await?;
        db.insert_many((0..1_100).map(|_| secret())).await?;
        for _ in 0..3 {
            Secret::query().offset(1_050).limit(10).fetch(&db).await?;
            Secret::query().fetch(&db).await?;
            Secret::query().count(&db).await?;
        }
        let counted = kinstore::open("memory:", Manifest::from_yaml("").model::<Counted>()).await?;
        Counted::query().filter(Counted::NUMBER.is_in(0..1_000)).count(&counted).await?;
        let impatient = open(Options::new().slow_query(Duration::ZERO)).await?;
        Secret::query().fetch(&impatient).await?;
        Ok::<_, Error>(())
    })
    .await;
    let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("WARN")));
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(
        warnings[0].contains("far more")
            && warnings[0].contains("entries_read=1060 gets=0 results=10"),
        "{warnings:?}"
    );
    assert!(warnings[1].contains("was slow") && warnings[1].contains(file!()), "{warnings:?}");
}

#[tokio::test]
async fn operations_conflicts_caches_commits_and_backlogs_have_metrics() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    log_of(async {
        let db = open(Options::new()).await?;
        db.subscribe::<Secret>("audit").await?;
        db.subscribe::<Secret>("dropped").await?;
        let key = Secret::key(1);
        conflict_once(&db, &key).await?;
        db.insert_at(&key, secret()).await.err().unwrap();
        db.get(&key).await?;
        db.get(&Secret::key(0)).await.err().unwrap();
        db.put(&Secret::key(0), secret()).await.err().unwrap();
        Secret::query().fetch(&db).await?;
        Secret::query().ancestor(&Secret::key(0)).stream(&db).try_next().await.err().unwrap();
        db.subscriptions().await?;
        db.unsubscribe("Secret", "dropped").await?;
        db.subscriptions().await.map(drop)
    })
    .await;
    let mut values = BTreeMap::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        let labels = key.key().labels().map(|label| format!(" {}", label.value()));
        let value = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Gauge(value) => value.0 as u64,
            DebugValue::Histogram(samples) => samples.len() as u64,
        };
        values.insert(format!("{}{}", key.key().name(), String::from_iter(labels)), value);
    }
    let expected = [
        ("operations_total get ok", 3),
        ("operations_total get error", 1),
        ("operation_seconds get", 4),
        ("operations_total query ok", 1),
        ("operations_total query error", 1),
        ("operations_total write error", 2),
        ("query_results_total", 1),
        ("conflicts_total", 1),
        ("commit_entities", 3),
        ("subscription_backlog Secret audit", 2),
        ("subscription_backlog Secret dropped", 0),
    ];
    for (name, value) in expected {
        assert_eq!(values[&format!("kinstore_{name}")], value, "{name} in {values:?}");
    }
    assert!(values["kinstore_cache_lookups_total entity hit"] > 0);
}
