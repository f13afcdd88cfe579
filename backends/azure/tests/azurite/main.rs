//! The backend on Azurite, through the proxy that holds it to Azure's limits.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod bill;
mod formats;
mod opening;
mod pages;
mod protocol;
mod repair;

use std::sync::Arc;

use async_trait::async_trait;
use kinstore::prelude::*;
use kinstore::{Manifest, Result};
use kinstore_azure::tables::Client;
use kinstore_azure::{AzureBackend, AzureOptions};
use kinstore_azure_testkit::{Fault, Proxy, Request, fresh_table_name};
use kinstore_core::backend::Backend;

/// Those of the guestbook, which pages both ways.
const INDEXES: &str = "indexes:
- {kind: Greeting, ancestor: yes, properties: [{name: date, direction: desc}]}
- {kind: Greeting, ancestor: yes, properties: [{name: date}, {name: __key__, direction: desc}]}
";

#[derive(Model)]
struct Guestbook;

#[derive(Model, Clone, Debug, Default, PartialEq)]
#[model(parent = Guestbook)]
struct Greeting {
    author: Option<String>,
    #[model(indexed = false)]
    content: String,
    #[model(auto_now_add)]
    date: Timestamp,
}

fn by(author: impl ToString) -> Greeting {
    Greeting { author: Some(author.to_string()), ..Greeting::default() }
}

/// The authors of all the greetings, by way of their index.
async fn authors(db: &Datastore) -> Vec<String> {
    let greetings = Greeting::query().order(Greeting::AUTHOR.asc()).fetch(db).await.unwrap();
    greetings.into_iter().filter_map(|greeting| greeting.into_inner().author).collect()
}

/// A new table, behind a proxy of its own.
struct Site {
    proxy: Proxy,
    table: String,
    options: AzureOptions,
}

impl Site {
    fn new() -> Self {
        Self::in_table(fresh_table_name("Store"))
    }

    /// The same store as another process reaches it.
    fn elsewhere(&self) -> Self {
        Self::in_table(self.table.clone())
    }

    fn with_shards(mut self, shards: u8) -> Self {
        self.options.shards = shards;
        self
    }

    /// Lets indexes be dropped without a long wait.
    fn with_short_lease(mut self) -> Self {
        self.options.lease = std::time::Duration::from_millis(500);
        self
    }

    fn in_table(table: String) -> Self {
        let proxy = Proxy::start().unwrap();
        let mut options = AzureOptions::default();
        options.client = Some(Client::from_connection_string(&proxy.connection_string()).unwrap());
        // Azurite on a busy machine can take minutes over a large commit.
        options.deadline = std::time::Duration::from_secs(300);
        Self { proxy, table, options }
    }

    async fn open(&self) -> Result<Datastore> {
        self.open_with(INDEXES).await
    }

    async fn open_with(&self, yaml: &str) -> Result<Datastore> {
        let manifest = Manifest::from_yaml(yaml.to_owned()).model::<Greeting>();
        Datastore::open(kinstore_suite::Site::connect(self).await?, manifest, Default::default())
            .await
    }

    fn raw_table(&self) -> kinstore_azure::tables::Table {
        self.options.client.as_ref().unwrap().table(&self.table).unwrap()
    }

    /// Gives these faults, in turn, to the next batches that write entities.
    fn disturb_commits(&self, faults: impl IntoIterator<Item = Fault>) {
        let mut faults = Vec::from_iter(faults).into_iter();
        let is_commit = |request: &Request| {
            request.writes.iter().any(|write| write.partition_key.starts_with('g'))
        };
        self.proxy.script(move |request| {
            if is_commit(request) { faults.next().unwrap_or_default() } else { Fault::None }
        });
    }
}

#[async_trait]
impl kinstore_suite::Site for Site {
    async fn connect(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(AzureBackend::open(&self.table, &self.options).await?))
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn slowness(&self) -> usize {
        12
    }
}

mod suite {
    kinstore_suite::tests!(crate::Site::new().with_short_lease());
}

#[test]
fn several_shards_give_the_same_answers() {
    kinstore_suite::run(&Site::new().with_shards(3), kinstore_suite::conformance::conforms_on_long);
    kinstore_suite::run(
        &Site::new().with_shards(3),
        kinstore_suite::random::random_queries_agree_with_a_naive_evaluator,
    );
}
