//! Pages as Azure serves them: short, empty, and cut at partitions.

use futures_util::{StreamExt, TryStreamExt};
use kinstore_azure_tables::{Continuation, ErrorKind};
use kinstore_azure_testkit::{Fault, Paging};

use super::{AWKWARD_KEYS, Rig, fill, row_keys};
use crate::failure;

async fn two_partitions(paging: Paging) -> Rig {
    let rig = Rig::new().await;
    fill(&rig.table, "p", &["a", "b"]).await;
    fill(&rig.table, "q", &["c", "d"]).await;
    rig.proxy.set_paging(paging);
    rig.requests();
    rig
}

#[tokio::test]
async fn a_stream_goes_on_through_empty_pages() {
    let rig = two_partitions(Paging::WORST).await;
    let sizes = rig.table.scan().pages().map_ok(|page| page.rows.len()).try_collect::<Vec<_>>();
    assert_eq!(sizes.await.unwrap(), [0, 1, 0, 1, 0, 1, 0, 1]);
    let rows: Vec<_> =
        tokio::spawn(rig.table.scan().stream().try_collect()).await.unwrap().unwrap();
    assert_eq!(row_keys(&rows), ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn a_partition_token_alone_is_followed_and_no_empty_row_token_is_sent() {
    let rig = two_partitions(Paging { partition_edges: true, ..Paging::default() }).await;
    assert_eq!(row_keys(&rig.table.scan().all().await.unwrap()), ["a", "b", "c", "d"]);
    let [_, second] = rig.proxy.take_requests().try_into().unwrap();
    assert!(second.parameter("NextPartitionKey").is_some());
    assert_eq!(second.parameter("NextRowKey"), None);
}

#[tokio::test]
async fn a_token_resumes_a_query_from_its_text() {
    let rig = Rig::new().await;
    fill(&rig.table, "", &AWKWARD_KEYS).await;
    fill(&rig.table, "ÿ>>>", &AWKWARD_KEYS).await;
    let mut rows = Vec::new();
    let mut bookmark: Option<String> = None;
    for _ in 0..8 {
        let from = bookmark.map(|text| text.parse::<Continuation>().unwrap());
        let page = rig.table.scan().page_size(1).resume(from).page().await.unwrap();
        rows.extend(page.rows);
        bookmark = page.next.map(|next| next.to_string());
    }
    assert_eq!(row_keys(&rows), [AWKWARD_KEYS; 2].concat());
    assert_eq!(bookmark, None);
}

#[tokio::test]
async fn a_limit_asks_only_for_the_rows_that_remain() {
    let rig = two_partitions(Paging { max_rows: Some(2), ..Paging::default() }).await;
    assert_eq!(rig.table.scan().limit(0).all().await.unwrap(), []);
    assert_eq!(row_keys(&rig.table.scan().limit(3).all().await.unwrap()), ["a", "b", "c"]);
    let requests = rig.proxy.take_requests();
    let tops: Vec<_> = requests.iter().map(|request| request.parameter("$top")).collect();
    assert_eq!(tops, [Some("3"), Some("1")]);
}

#[tokio::test]
async fn a_stream_fetches_on_demand_and_ends_after_an_error() {
    let rig = two_partitions(Paging::default()).await;
    rig.proxy.inject([Fault::None, Fault::DropReply, Fault::None, Fault::Refuse(403, "Expired")]);
    let mut rows = rig.table.scan().page_size(1).stream();
    assert_eq!(rows.try_next().await.unwrap().unwrap().row_key(), "a");
    assert_eq!(rig.requests(), 1);
    assert_eq!(rows.try_next().await.unwrap().unwrap().row_key(), "b");
    failure(rows.try_next().await, ErrorKind::Unauthorized, &["querying"]);
    assert!(rows.next().await.is_none());
}
