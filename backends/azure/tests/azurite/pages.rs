//! The service may end a page anywhere.

use kinstore::prelude::*;
use kinstore_azure_testkit::{Kind, Paging};

use crate::{Greeting, Guestbook, Site, authors, by};

#[tokio::test]
async fn one_row_and_empty_pages_hide_nothing_while_entities_are_rewritten() {
    let site = Site::new();
    let book = Guestbook::key(1);
    let writer = site.elsewhere();
    let db = site.open().await.unwrap();
    let other = writer.open().await.unwrap();
    let keys: Vec<_> = (1..=8).map(|id| book.child::<Greeting>(id)).collect();
    db.put_many(keys.iter().cloned().zip((1..).map(by))).await.unwrap();
    site.proxy.set_paging(Paging::WORST);

    // Each author stays put, while the dates move and the copies in the index change.
    let rewrite = async {
        for (key, second) in keys.iter().cycle().zip(1..) {
            let date = Timestamp::from_second(second).unwrap();
            other.modify(key, |greeting| greeting.date = date).await.unwrap();
        }
    };
    let read = async {
        for _ in 0..5 {
            assert_eq!(authors(&db).await, ["1", "2", "3", "4", "5", "6", "7", "8"]);
            assert_eq!(
                Greeting::query().ancestor(&book).keys_only().fetch(&db).await.unwrap(),
                keys
            );
        }
    };
    tokio::select! {
        () = rewrite => {}
        () = read => {}
    }
}

#[tokio::test]
async fn a_limit_of_1500_spans_several_pages() {
    let site = Site::new();
    let book = Guestbook::key(1);
    let db = site.open().await.unwrap();
    let written = db.insert_many_under(&book, (0..1_600).map(by)).await.unwrap();
    site.proxy.set_paging(Paging { max_rows: Some(400), ..Paging::WORST });
    site.proxy.take_requests();
    let newest = Greeting::query().ancestor(&book).order(Greeting::DATE.desc()).limit(1_500);
    assert!(newest.fetch(&db).await.unwrap().iter().eq(written.iter().rev().take(1_500)));
    let requests = site.proxy.take_requests();
    assert!(requests.iter().filter(|request| request.kind == Kind::Query).count() >= 4);
}

#[tokio::test]
async fn a_count_goes_on_past_empty_pages_and_tombstones() {
    let site = Site::new();
    let book = Guestbook::key(1);
    let db = site.open().await.unwrap();
    db.put_many((1..=7).map(|id| (book.child(id), by(id)))).await.unwrap();
    db.delete_many([1, 2, 3, 6].map(|id| book.child::<Greeting>(id))).await.unwrap();
    site.proxy.set_paging(Paging::WORST);
    for query in [
        Greeting::query(),
        Greeting::query().ancestor(&book),
        Greeting::query().ancestor(&book).limit(3),
    ] {
        assert_eq!(query.count(&db).await.unwrap(), 3);
    }
}
