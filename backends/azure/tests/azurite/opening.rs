//! Which tables and accounts are refused, and how a store is created.

use kinstore::ErrorKind;
use kinstore_azure::tables::{Client, Row, Value};
use kinstore_azure_testkit::{KEY, Paging};

use crate::{Site, authors, by};

async fn assert_refused_untouched(site: &Site, kind: ErrorKind, words: &str) {
    site.proxy.take_requests();
    let error = site.open().await.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    assert!(site.proxy.take_requests().iter().all(|request| request.method == "GET"));
}

#[tokio::test]
async fn a_table_of_other_data_or_a_later_format_is_refused() {
    let later =
        Row::new("kinstore", "store").with("Meta0", Value::Binary(br#"{"format":3}"#.to_vec()));
    for (row, words) in [
        (Row::new("z", "1"), "something other"),
        (Row::new("kinstore", "store"), "something other"),
        (later, "format 3"),
    ] {
        let site = Site::new();
        let client = site.options.client.as_ref().unwrap();
        let table = client.create_table(&site.table).await.unwrap();
        table.insert(&row).await.unwrap();
        site.proxy.set_paging(Paging::WORST);
        assert_refused_untouched(&site, ErrorKind::Incompatible, words).await;
    }
}

#[tokio::test]
async fn cosmos_db_is_refused() {
    let mut site = Site::new();
    let text =
        format!("AccountName=a;AccountKey={KEY};TableEndpoint=https://a.table.cosmos.localhost");
    site.options.client = Some(Client::from_connection_string(&text).unwrap());
    assert_refused_untouched(&site, ErrorKind::Incompatible, "Cosmos DB").await;
}

#[tokio::test]
async fn a_store_is_created_only_if_that_is_wanted() {
    let mut site = Site::new();
    site.options.create = false;
    assert_refused_untouched(&site, ErrorKind::NotFound, "no store").await;
    assert_refused_untouched(&Site::new().with_shards(0), ErrorKind::Invalid, "1 to 64").await;
    let error = Site::in_table(format!("AccountKey={KEY}")).open().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && !format!("{error:?}").contains(KEY));
}

#[tokio::test]
async fn several_processes_create_one_store_at_once() {
    let first = Site::new();
    let sites = [first.elsewhere().with_shards(2), first.elsewhere().with_shards(5), first];
    let start = async |(number, site): (usize, &Site)| {
        let db = site.open().await?;
        db.insert(by(number)).await.map(|_| db)
    };
    let handles = futures_util::future::try_join_all(sites.iter().enumerate().map(start)).await;
    for db in handles.unwrap() {
        assert_eq!(authors(&db).await, ["0", "1", "2"]);
    }
}
