//! Mistakes that must not compile, and awkward code that must.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use kinstore::prelude::*;

#[test]
fn mistakes_stop_at_compile_time() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

/// Fields named as the trait's own items and as the derive's variables are.
#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(kind = "Awkward kind", parent = Self)]
struct Awkward {
    key: i64,
    kind: String,
    query: Option<Key<Awkward>>,
    fields: bool,
    r#type: Vec<u8>,
}

struct Refusal(StatusCode);

impl From<kinstore::Error> for Refusal {
    fn from(_: kinstore::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

async fn handler(
    State(db): State<Datastore>,
    Path(name): Path<String>,
) -> Result<String, StatusCode> {
    let keys = [Awkward::key(&name)];
    let outcome = db.transaction(async |tx| {
        let children =
            Awkward::query().ancestor(&keys[0]).filter(Awkward::KEY.eq(1)).count(tx).await?;
        if tx.get_many(keys.iter().map(|key| key.child::<Awkward>(1))).await?[0].is_some() {
            return Err(Refusal(StatusCode::CONFLICT));
        }
        tx.put(&keys[0].child(1), Awkward { kind: name.clone(), ..Awkward::default() }).await?;
        Ok(format!("{name} had {children}"))
    });
    outcome.await.map_err(|Refusal(status)| status)
}

#[tokio::test]
async fn a_transaction_that_borrows_locals_is_send_in_a_handler() {
    let db = kinstore::open("memory:", kinstore::manifest!(Awkward)).await.unwrap();
    let _: axum::Router =
        axum::Router::new().route("/{name}", axum::routing::post(handler)).with_state(db.clone());
    let call = || tokio::spawn(handler(State(db.clone()), Path("a".to_owned())));
    assert_eq!(call().await.unwrap(), Ok("a had 0".to_owned()));
    assert_eq!(call().await.unwrap(), Err(StatusCode::CONFLICT));
}

/// Only this test needs the index, so it is in no `index.yaml` and is built when it is asked for.
#[tokio::test]
async fn a_test_gets_the_indexes_of_its_own_queries() {
    let db = kinstore::open("memory:", kinstore::manifest!(Awkward)).await.unwrap();
    let stored = db.insert(Awkward::default()).await.unwrap();
    let query = Awkward::query().filter(Awkward::TYPE.eq(b"")).order(Awkward::KIND.desc());
    assert_eq!(query.fetch(&db).await.unwrap(), [stored]);
    assert!(!include_str!("../../index.yaml").contains("Awkward"));
}
