//! The behaviour suite on the account in `AZURE_STORAGE_CONNECTION_STRING`:
//!
//! ```sh
//! KINSTORE_USE_ACCOUNT=1 cargo test --package kinstore-azure --test account
//! ```
//!
//! Each test makes one table, named `kinstoretest…`, and deletes it whether it passes or fails.
//!
//! Cargo leaves this target out unless it is named. `--test '*'` names it too, so the tests also
//! fail, before their first request, unless `KINSTORE_USE_ACCOUNT` is 1.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

#[cfg(feature = "azurite")]
mod on_azurite;

use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use async_trait::async_trait;
use kinstore_azure::tables::{self, Client, ErrorKind};
use kinstore_azure::{AzureBackend, AzureOptions};
use kinstore_azure_testkit::fresh_table_name;
use kinstore_core::backend::Backend;

const TABLE_PREFIX: &str = "kinstoretest";

/// A store in a new table, which is deleted when this is dropped.
struct Site {
    table: String,
    options: AzureOptions,
}

impl Site {
    fn new() -> Self {
        assert!(
            env::var("KINSTORE_USE_ACCOUNT").as_deref() == Ok("1"),
            "set KINSTORE_USE_ACCOUNT=1 to let these tests make tables in your account"
        );
        let client = Client::from_env().unwrap_or_else(|error| panic!("{error}"));
        let mut options = AzureOptions::default();
        options.client = Some(client);
        // Dropping an index waits out the lease.
        options.lease = Duration::from_millis(500);
        Self { table: fresh_table_name(TABLE_PREFIX), options }
    }

    /// Uses a runtime and connections of its own, since the test's runtime has ended.
    fn delete_table(&self) -> tables::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        match runtime.block_on(Client::from_env()?.delete_table(&self.table)) {
            // The test failed before it made the table.
            Err(error) if error.kind() == ErrorKind::TableNotFound => Ok(()),
            outcome => outcome,
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let Err(error) = self.delete_table() else {
            return;
        };
        let message = format!("the table {} may be left in the account: {error}", self.table);
        // A second panic would abort the other tests before they delete their tables.
        if thread::panicking() {
            eprintln!("{message}");
        } else {
            panic!("{message}");
        }
    }
}

#[async_trait]
impl kinstore_suite::Site for Site {
    async fn connect(&self) -> kinstore::Result<Arc<dyn Backend>> {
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
    kinstore_suite::tests!(crate::Site::new());
}
