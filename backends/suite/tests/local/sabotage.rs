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

/// A site or a backend whose transactions validate only some of their reads.
struct Lax<T> {
    inner: T,
    validated: Validated,
}

#[async_trait]
impl Site for Lax<Local> {
    async fn connect(&self) -> Result<Arc<dyn Backend>> {
        let inner = self.inner.connect().await?;
        Ok(Arc::new(Lax { inner, validated: self.validated }))
    }
}

impl std::fmt::Debug for Lax<Arc<dyn Backend>> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.validated.fmt(f)
    }
}

#[async_trait]
impl Backend for Lax<Arc<dyn Backend>> {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    fn catalogue(&self) -> Result<Arc<Catalogue>> {
        self.inner.catalogue()
    }

    async fn replace_catalogue(&self, next: Catalogue) -> Result<()> {
        self.inner.replace_catalogue(next).await
    }

    async fn get(&self, key: &AnyKey) -> Result<Option<Stored>> {
        self.inner.get(key).await
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        self.inner.view().await
    }

    async fn write(
        &self,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Result<Option<Stored>>> {
        self.inner.write(mutations, deadline).await
    }

    async fn begin(&self, contended: &[AnyKey]) -> Result<Arc<dyn Attempt>> {
        let attempt = self.inner.begin(contended).await?;
        let view = if self.validated == Validated::Gets {
            attempt.clone()
        } else {
            self.inner.view().await?
        };
        Ok(Arc::new(LaxAttempt { attempt, view, validated: self.validated }))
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
    async fn observe(&self, _: Option<&str>, _: Option<&AnyKey>) -> Result<()> {
        Ok(())
    }

    async fn commit(&self, mutations: Vec<Mutation>, deadline: &Deadline) -> Result<()> {
        // The real attempt validates only what is read through it.
        let mut keys = Vec::new();
        if self.validated == Validated::Writes {
            keys.extend(mutations.iter().map(|mutation| mutation.key().clone()));
        }
        self.attempt.get_many(&keys, usize::MAX).await?;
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
        run(&Lax { inner: site, validated }, async |site| {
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
