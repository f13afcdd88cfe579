//! Requests are the user's bill.

use kinstore::prelude::*;
use kinstore_azure_testkit::{Fault, Gate, Kind, Request};

use crate::{Greeting, Guestbook, Site, by};

/// The requests that a call makes before it returns. The test's runtime has one thread, so
/// whatever the call left for the background has not begun.
async fn requests<T>(site: &Site, call: impl Future<Output = kinstore::Result<T>>) -> Vec<Request> {
    site.proxy.take_requests();
    call.await.unwrap();
    site.proxy.take_requests()
}

#[tokio::test]
async fn each_operation_makes_the_requests_that_the_manual_says() {
    let mut site = Site::new();
    // On a busy machine the usual lease would run out, and renewing it is a request.
    site.options.lease = std::time::Duration::from_secs(3_600);
    let db = site.open().await.unwrap();
    let book = Guestbook::key("default");
    assert_eq!(requests(&site, db.insert_under(&book, by("a"))).await.len(), 2);
    assert_eq!(requests(&site, db.insert_many_under(&book, (0..1_000).map(by))).await.len(), 82);

    let latest = Greeting::query().ancestor(&book).order(Greeting::DATE.desc()).limit(10);
    assert_eq!(requests(&site, latest.fetch(&db)).await.len(), 1);
    assert_eq!(
        requests(&site, Greeting::query().ancestor(&book).limit(10).fetch(&db)).await.len(),
        1
    );
    let mut greeting = latest.first(&db).await.unwrap().unwrap();
    assert_eq!(requests(&site, db.get(greeting.key())).await.len(), 1);

    greeting.content = "No index changes".into();
    assert_eq!(requests(&site, db.update(greeting.clone())).await.len(), 2);
    assert_eq!(
        requests(&site, db.modify(greeting.key(), |greeting| greeting.content.clear())).await.len(),
        3
    );
    let mut greeting = db.get(greeting.key()).await.unwrap().unwrap();
    greeting.author = None;
    assert_eq!(requests(&site, db.update(greeting)).await.len(), 3);
}

#[tokio::test]
async fn a_global_query_is_one_range_and_then_all_its_gets_at_once() {
    let site = Site::new();
    let db = site.open().await.unwrap();
    db.insert_many((0..30).map(by)).await.unwrap();
    let gates: Vec<_> = (0..10).map(|_| Gate::new()).collect();
    site.proxy
        .inject([Fault::None].into_iter().chain(gates.iter().cloned().map(Fault::HoldRequest)));
    let open_once_all_have_come = async {
        futures_util::future::join_all(gates.iter().map(Gate::reached)).await;
        futures_util::future::join_all(gates.iter().map(Gate::open)).await;
    };
    let newest = Greeting::query().order(Greeting::DATE.desc()).limit(10).fetch(&db);
    let (requests, ()) = tokio::join!(requests(&site, newest), open_once_all_have_come);
    assert_eq!((requests.len(), requests[0].parameter("$top")), (11, Some("10")));
}

#[tokio::test]
async fn every_query_keeps_to_a_range_of_one_partition() {
    let site = Site::new().with_shards(2);
    let db = site.open().await.unwrap();
    let book = Guestbook::key(1);
    db.insert_many_under(&book, (0..9).map(by)).await.unwrap();
    let queries = [
        Greeting::query(),
        Greeting::query().ancestor(&book),
        Greeting::query().filter(Greeting::AUTHOR.is_in(["1", "2"])).ancestor(&book),
        Greeting::query().filter(Greeting::AUTHOR.ne("1")).order(Greeting::AUTHOR.desc()),
    ];
    for query in queries {
        let requests = requests(&site, query.fetch(&db)).await;
        let ranges: Vec<_> = requests
            .iter()
            .filter(|request| request.kind == Kind::Query)
            .map(|request| request.parameter("$filter").unwrap())
            .collect();
        let is_range = |filter: &&str| {
            ["PartitionKey eq", "RowKey ge", "RowKey lt"].iter().all(|part| filter.contains(part))
        };
        assert!(!ranges.is_empty() && ranges.iter().all(is_range), "{ranges:?}");
    }
}
