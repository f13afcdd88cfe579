//! Several writes, all or none.

use kinstore_azure_tables::{ErrorKind, IfMatch, Operation, Row};
use kinstore_azure_testkit::Fault;

use super::{AWKWARD_KEYS, Rig, Scratch, fill, row_keys};
use crate::failure;

fn row(key: &str) -> Row {
    Row::new("p", key)
}

#[tokio::test]
async fn a_batch_applies_every_kind_of_operation() {
    let table = Scratch::new().await;
    fill(&table, "p", &["b", "c", "d", "e", "f"]).await;
    let old = table.partition("p").all().await.unwrap();
    let version = |index: usize| IfMatch::from(old[index].etag().unwrap());
    let new = |key| row(key).with("New", "line\u{2028}end\r\n--");

    let operations = [
        Operation::Insert(new("a")),
        Operation::Replace(new("b"), version(0)),
        Operation::Merge(new("c"), version(1)),
        Operation::Upsert(new("d")),
        Operation::UpsertMerge(new("e")),
        Operation::Delete(row("f"), version(4)),
    ];
    let etags = table.batch(&operations).await.unwrap();

    let rows = table.partition("p").all().await.unwrap();
    assert_eq!(rows, [new("a"), new("b"), new("c").with("N", 1), new("d"), new("e").with("N", 3)]);
    let stored: Vec<_> = rows.iter().map(|row| row.etag().cloned()).chain([None]).collect();
    assert_eq!(etags, stored);
}

#[tokio::test]
async fn awkward_keys_work_in_a_batch() {
    let table = Scratch::new().await;
    let each = |operation: fn(Row) -> Operation| AWKWARD_KEYS.map(|key| operation(row(key)));
    table.batch(&each(Operation::Insert)).await.unwrap();
    table.batch(&each(|row| Operation::Merge(row.with("A", 1), IfMatch::Any))).await.unwrap();
    let rows = table.partition("p").all().await.unwrap();
    assert_eq!(rows, AWKWARD_KEYS.map(|key| row(key).with("A", 1)));
    table.batch(&each(|row| Operation::Delete(row, IfMatch::Any))).await.unwrap();
    assert_eq!(table.partition("p").all().await.unwrap(), []);
}

#[tokio::test]
async fn a_failed_batch_names_the_operation_and_changes_nothing() {
    let table = Scratch::new().await;
    let stale = table.insert(&row("x")).await.unwrap();
    table.upsert(&row("x")).await.unwrap();
    for (failing, kind) in [
        (Operation::Insert(row("x")), ErrorKind::AlreadyExists),
        (Operation::Replace(row("x"), stale.clone().into()), ErrorKind::Conflict),
        (Operation::Delete(row("x"), stale.into()), ErrorKind::Conflict),
        (Operation::Merge(row("y"), IfMatch::Any), ErrorKind::RowNotFound),
        (Operation::Delete(row("y"), IfMatch::Any), ErrorKind::RowNotFound),
    ] {
        let key = format!("{:?}", failing.row().row_key());
        let operations = [Operation::Insert(row("a")), failing, Operation::Insert(row("b"))];
        let error = failure(table.batch(&operations).await, kind, &["operation 1", &key]);
        assert_eq!(error.operation(), Some(1));
        assert_eq!(row_keys(&table.partition("p").all().await.unwrap()), ["x"]);
    }
}

#[tokio::test]
async fn a_409_inside_a_202_is_an_error_and_is_not_retried() {
    let rig = Rig::new().await;
    rig.table.insert(&row("x")).await.unwrap();
    rig.requests();
    let operations = [Operation::Insert(row("a")), Operation::Insert(row("x"))];
    let error = failure(rig.table.batch(&operations).await, ErrorKind::AlreadyExists, &[]);
    assert_eq!((error.status(), error.code()), (Some(409), Some("EntityAlreadyExists")));
    assert_eq!(rig.requests(), 1);
}

#[tokio::test]
async fn a_503_inside_a_202_is_retried() {
    let rig = Rig::new().await;
    rig.proxy.inject([Fault::FailInBatch { index: Some(0), status: 503, code: "ServerBusy" }]);
    rig.table.batch(&[Operation::Insert(row("a"))]).await.unwrap();
    assert_eq!(rig.requests(), 2);
}

#[tokio::test]
async fn a_failure_with_no_usable_index_blames_no_operation() {
    let rig = Rig::new().await;
    let operations = [Operation::Insert(row("a")), Operation::Insert(row("b"))];
    for index in [None, Some(2)] {
        rig.proxy.inject([Fault::FailInBatch { index, status: 412, code: "ConditionNotMet" }]);
        let error = failure(rig.table.batch(&operations).await, ErrorKind::Conflict, &[]);
        assert_eq!(error.operation(), None);
    }
}

#[tokio::test]
async fn a_202_that_does_not_answer_each_operation_is_no_success() {
    let rig = Rig::new().await;
    rig.proxy.inject([Fault::Refuse(202, "")]);
    let outcome = rig.table.batch(&[Operation::Delete(row("a"), IfMatch::Any)]).await;
    failure(outcome, ErrorKind::OutcomeUnknown, &["0 of 1"]);
}
