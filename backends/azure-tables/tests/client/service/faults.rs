//! Throttling, time-outs and lost replies.

use std::time::{Duration, Instant};

use kinstore_azure_tables::{ClientBuilder, ErrorKind, IfMatch, Operation, Retry, Row, Table};
use kinstore_azure_testkit::{Fault, Gate, Proxy, fresh_table_name};

use super::Rig;
use crate::failure;

const BUSY: Fault = Fault::Throttle { retry_after: None };

fn row() -> Row {
    Row::new("p", "r")
}

fn without_retries(rig: &Rig) -> Table {
    rig.client.with_retry(Retry::never()).table(rig.table.name()).unwrap()
}

#[tokio::test]
async fn passing_faults_are_retried() {
    let rig = Rig::new().await;
    let statuses = [408, 429, 500, 502, 504].map(|status| Fault::Refuse(status, "Passing"));
    for (n, fault) in (0..).zip(statuses.into_iter().chain([BUSY, Fault::DropRequest])) {
        let row = Row::new("p", format!("{n}"));
        rig.proxy.inject([fault.clone(), Fault::None, fault]);
        rig.table.insert(&row).await.unwrap();
        assert_eq!(rig.table.get("p", row.row_key()).await.unwrap(), Some(row));
        assert_eq!(rig.requests(), 4);
    }
}

#[tokio::test]
async fn lasting_faults_are_not_retried() {
    let rig = Rig::new().await;
    for (status, kind) in [
        (400, ErrorKind::InvalidInput),
        (403, ErrorKind::Unauthorized),
        (404, ErrorKind::Unexpected),
        (501, ErrorKind::Unexpected),
    ] {
        rig.proxy.inject([Fault::Refuse(status, "Lasting")]);
        failure(rig.table.get("p", "r").await, kind, &["Lasting"]);
        assert_eq!(rig.requests(), 1);
    }
}

#[tokio::test]
async fn retries_run_out() {
    let rig = Rig::new().await;
    rig.proxy.script(|_| BUSY);
    assert!(failure(rig.table.get("p", "r").await, ErrorKind::Unavailable, &[]).is_throttled());
    assert_eq!(rig.requests(), 4);
    let unknown = without_retries(&rig).insert(&row()).await;
    assert!(failure(unknown, ErrorKind::OutcomeUnknown, &["ServerBusy"]).is_throttled());
    assert_eq!(rig.requests(), 1);

    rig.proxy.script(|_| Fault::Refuse(429, "TooManyRequests"));
    assert!(failure(rig.table.insert(&row()).await, ErrorKind::Unavailable, &[]).is_throttled());
}

#[tokio::test]
async fn retry_after_is_waited_out_unless_it_is_too_long() {
    let rig = Rig::new().await;
    rig.proxy.inject([Fault::Throttle { retry_after: Some(1) }]);
    let start = Instant::now();
    rig.table.insert(&row()).await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(rig.requests(), 2);

    rig.proxy.inject([Fault::Throttle { retry_after: Some(u64::MAX) }]);
    let error = failure(rig.table.get("p", "r").await, ErrorKind::Unavailable, &[]);
    assert_eq!(error.retry_after(), Some(Duration::from_secs(u64::MAX)));
    assert_eq!(rig.requests(), 1);
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_is_never_a_plain_conflict() {
    for lost in [Fault::DropReply, Fault::FailAfterDelivery(500, "OperationTimedOut")] {
        let Rig { proxy, table, .. } = Rig::new().await;
        let unknown = |result, status| {
            let error = failure(result, ErrorKind::OutcomeUnknown, &["earlier attempt"]);
            assert_eq!(error.status(), Some(status));
        };
        proxy.inject([lost.clone()]);
        unknown(table.insert(&row()).await.map(drop), 409);

        let read = table.get("p", "r").await.unwrap().unwrap();
        proxy.inject([lost.clone(), Fault::Refuse(429, "TooManyRequests")]);
        unknown(table.replace(&row().with("A", 1), read.etag().unwrap()).await.map(drop), 412);
        assert_eq!(table.get("p", "r").await.unwrap(), Some(row().with("A", 1)));

        proxy.inject([lost.clone()]);
        unknown(table.delete("p", "r", IfMatch::Any).await, 404);
        proxy.inject([lost]);
        unknown(table.batch(&[Operation::Insert(row())]).await.map(drop), 409);
    }
}

#[tokio::test]
async fn a_conflict_after_an_attempt_that_was_turned_away_is_a_conflict() {
    let rig = Rig::new().await;
    rig.table.insert(&row()).await.unwrap();
    rig.proxy.inject([Fault::Refuse(429, "TooManyRequests")]);
    failure(rig.table.insert(&row()).await, ErrorKind::AlreadyExists, &[]);
}

#[tokio::test]
async fn create_if_missing_does_not_mind_a_lost_reply() {
    let rig = Rig::new().await;
    rig.proxy.inject([Fault::DropReply]);
    let table = rig.client.create_table_if_missing(&fresh_table_name("rig")).await.unwrap();
    assert_eq!(table.get("p", "r").await.unwrap(), None);
}

#[tokio::test]
async fn a_write_that_timed_out_may_still_arrive() {
    let rig = Rig::new().await;
    let builder = ClientBuilder::from_connection_string(&rig.proxy.connection_string()).unwrap();
    let hasty = builder.timeout(Duration::from_millis(500)).retry(Retry::never()).build().unwrap();
    let hasty = hasty.table(rig.table.name()).unwrap();

    let gate = Gate::new();
    rig.proxy.inject([Fault::HoldRequest(gate.clone())]);
    failure(hasty.insert(&row()).await, ErrorKind::OutcomeUnknown, &["did not reply"]);
    gate.reached().await;
    assert_eq!(rig.table.get("p", "r").await.unwrap(), None);
    gate.open().await;
    assert_eq!(rig.table.get("p", "r").await.unwrap(), Some(row()));

    let hour = Duration::from_secs(3600);
    for delay in [Fault::DelayRequest(hour), Fault::DelayReply(hour)] {
        rig.proxy.inject([delay]);
        failure(hasty.get("p", "r").await, ErrorKind::Unavailable, &["did not reply"]);
    }
}

#[tokio::test]
async fn a_write_whose_connection_was_lost_may_still_arrive() {
    let rig = Rig::new().await;
    let gate = Gate::new();
    rig.proxy.inject([Fault::DeliverLate(gate.clone())]);
    failure(without_retries(&rig).insert(&row()).await, ErrorKind::OutcomeUnknown, &["lost"]);
    assert_eq!(rig.table.get("p", "r").await.unwrap(), None);
    gate.open().await;
    assert_eq!(rig.table.get("p", "r").await.unwrap(), Some(row()));
}

#[tokio::test]
async fn a_cancelled_write_may_have_been_applied() {
    let rig = Rig::new().await;
    let gate = Gate::new();
    rig.proxy.inject([Fault::HoldReply(gate.clone())]);
    let table = rig.table.clone();
    let writer = tokio::spawn(async move { table.insert(&row()).await });
    gate.reached().await;
    writer.abort();
    assert!(writer.await.unwrap_err().is_cancelled());
    assert_eq!(rig.table.get("p", "r").await.unwrap(), Some(row()));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let rig = Rig::new().await;
    let elsewhere = Proxy::start().unwrap();
    rig.proxy.inject([Fault::Redirect(format!("{}/Tables", elsewhere.endpoint()))]);
    failure(rig.client.list_tables().await, ErrorKind::Unexpected, &["redirect"]);
    assert_eq!((rig.requests(), elsewhere.take_requests().len()), (1, 0));
}
