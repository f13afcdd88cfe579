//! Tests against a running service.
//!
//! Those that use [`Scratch`] run on the account in `KINSTORE_TEST_ACCOUNT` if that is set, and on
//! Azurite otherwise. Those that use [`Rig`] steer the proxy, and always run on Azurite.

mod batches;
mod credentials;
mod faults;
mod paging;
mod python;
mod queries;
mod rows;
mod tables;
mod typed;

use std::{env, ops::Deref, time::Duration};

use kinstore_azure_tables::{Client, ClientBuilder, Operation, Retry, Row, Table};
use kinstore_azure_testkit::{Proxy, fresh_table_name};

/// Keys that a client is likely to escape wrongly.
const AWKWARD_KEYS: [&str; 4] = ["", "a b+c&d", "two'three", "žluťoučký"];

/// A new table, which is deleted at the end of the test.
struct Scratch {
    table: Table,
    client: Client,
    connection_string: String,
    _proxy: Option<Proxy>,
}

impl Scratch {
    async fn new() -> Self {
        let (connection_string, proxy) = match env::var("KINSTORE_TEST_ACCOUNT") {
            Ok(account) => (account, None),
            Err(_) => {
                let proxy = Proxy::start().unwrap();
                (proxy.connection_string(), Some(proxy))
            }
        };
        let client = Client::from_connection_string(&connection_string).unwrap();
        let table = client.create_table(&fresh_table_name("kinstoretest")).await.unwrap();
        Self { table, client, connection_string, _proxy: proxy }
    }
}

impl Deref for Scratch {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

impl Drop for Scratch {
    /// Uses a runtime and connections of its own, since the test's are blocked meanwhile.
    fn drop(&mut self) {
        let delete = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let client = Client::from_connection_string(&self.connection_string).unwrap();
            runtime.unwrap().block_on(client.delete_table(self.table.name()))
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(delete).join()) {
            eprintln!("{error}");
        }
    }
}

/// A new table behind a proxy with an empty log, and a client that is quick to retry.
struct Rig {
    proxy: Proxy,
    client: Client,
    table: Table,
}

impl Rig {
    async fn new() -> Self {
        let proxy = Proxy::start().unwrap();
        let builder = ClientBuilder::from_connection_string(&proxy.connection_string()).unwrap();
        let client = builder.retry(quick_retry()).build().unwrap();
        let table = client.create_table(&fresh_table_name("rig")).await.unwrap();
        proxy.take_requests();
        Self { proxy, client, table }
    }

    /// How many requests were made since the last call.
    fn requests(&self) -> usize {
        self.proxy.take_requests().len()
    }
}

fn quick_retry() -> Retry {
    Retry { max_retries: 3, min_delay: Duration::from_millis(1), ..Retry::default() }
}

async fn fill(table: &Table, partition_key: &str, row_keys: &[impl AsRef<str>]) {
    let insert = |(n, key)| Operation::Insert(Row::new(partition_key, key).with("N", n));
    let operations: Vec<_> = (0..).zip(row_keys).map(insert).collect();
    for chunk in operations.chunks(100) {
        table.batch(chunk).await.unwrap();
    }
}

fn row_keys(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(Row::row_key).collect()
}
