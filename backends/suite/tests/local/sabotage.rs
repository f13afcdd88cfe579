//! The serializability check has to fail when validation is switched off, in whole or in part.

use std::sync::Arc;

use async_trait::async_trait;
use kinstore::{AnyKey, Datastore, Result};
use kinstore_core::backend::{
    Attempt, Backend, Capabilities, Catalogue, Deadline, Mutation, Rows, Scan, Stored, View,
};
use kinstore_suite::histories::{Reads, anomaly, manifest};
use kinstore_suite::{Site, run};

use crate::Local;

/// Which reads are validated.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Validated {
    Nothing,
    /// Only the entities that are written, which is snapshot isolation.
    Writes,
    /// Gets, but not what a query might have found.
    Gets,
}

struct Lax<T>(T, Validated);

#[async_trait]
impl Site for Lax<Local> {
    async fn connect(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(Lax(self.0.connect().await?, self.1)))
    }
}

impl std::fmt::Debug for Lax<Arc<dyn Backend>> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.fmt(f)
    }
}

#[async_trait]
impl Backend for Lax<Arc<dyn Backend>> {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn catalogue(&self) -> Result<Arc<Catalogue>> {
        self.0.catalogue()
    }

    async fn replace_catalogue(&self, next: Catalogue) -> Result<()> {
        self.0.replace_catalogue(next).await
    }

    async fn get(&self, key: &AnyKey) -> Result<Option<Stored>> {
        self.0.get(key).await
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        self.0.view().await
    }

    async fn write(
        &self,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Result<Option<Stored>>> {
        self.0.write(mutations, deadline).await
    }

    async fn begin(&self, contended: &[AnyKey]) -> Result<Arc<dyn Attempt>> {
        let attempt = self.0.begin(contended).await?;
        let view = if self.1 == Validated::Gets { attempt.clone() } else { self.0.view().await? };
        Ok(Arc::new(LaxAttempt { attempt, view, validated: self.1 }))
    }
}

struct LaxAttempt {
    attempt: Arc<dyn Attempt>,
    view: Arc<dyn View>,
    validated: Validated,
}

#[async_trait]
impl View for LaxAttempt {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.view.catalogue()
    }

    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>> {
        self.view.get_many(keys, enough_bytes).await
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        self.view.scan(scan).await
    }
}

#[async_trait]
impl Attempt for LaxAttempt {
    async fn observe(&self, _: Option<&AnyKey>) -> Result<()> {
        Ok(())
    }

    async fn commit(&self, mutations: Vec<Mutation>, deadline: &Deadline) -> Result<()> {
        let written = mutations.iter().filter(|_| self.validated == Validated::Writes);
        self.attempt
            .get_many(&written.map(|it| it.key().clone()).collect::<Vec<_>>(), usize::MAX)
            .await?;
        self.attempt.commit(mutations, deadline).await
    }
}

fn assert_caught(validated: Validated, reads: Reads, expected: &str) {
    let sites = [
        Local::redb(),
        #[cfg(feature = "rocksdb")]
        Local::rocksdb(),
    ];
    for site in sites {
        run(&Lax(site, validated), async |site| {
            let db = Datastore::open(site.connect().await?, manifest(), Default::default()).await?;
            for seed in 0..200 {
                if let Some(anomaly) = anomaly(&db, seed, reads).await? {
                    assert!(anomaly.starts_with(expected), "{anomaly}");
                    return Ok(());
                }
            }
            Err("no history was found to be wrong".into())
        });
    }
}

#[test]
fn a_lost_update_is_caught() {
    assert_caught(Validated::Nothing, Reads::OwnSlot, "lost update");
}

#[test]
fn write_skew_is_caught() {
    assert_caught(Validated::Writes, Reads::Gets, "cycle");
}

#[test]
fn a_phantom_is_caught() {
    assert_caught(Validated::Gets, Reads::Queries, "cycle");
    assert_caught(Validated::Gets, Reads::Ranges, "cycle");
}
