//! A backend that passes every call on to another, and measures what comes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use kinstore::{AnyKey, Result};
use kinstore_core::backend::{
    Attempt, Backend, Capabilities, Catalogue, Deadline, Listener, Mutation, Rows, Scan, Stored,
    Topic, View,
};

/// What has been measured. Reading a figure sets it back to zero.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    most_bytes: AtomicUsize,
    rows: AtomicUsize,
    most_mutations: AtomicUsize,
    /// While this is set, commits leave out what they add to totals, which damages aggregates.
    pub(crate) loses_totals: AtomicBool,
    /// While this is set, a write returns some time after it has landed.
    pub(crate) answers_late: AtomicBool,
    /// While this is set, closing leaves the backend open for the other programs that share it.
    pub(crate) stays_open: AtomicBool,
}

impl Meter {
    pub(crate) fn around(self: &Arc<Self>, backend: Arc<dyn Backend>) -> Arc<dyn Backend> {
        Arc::new(Metered { inner: backend, meter: self.clone() })
    }

    /// The most bytes that one call returned.
    pub(crate) fn take_most_bytes(&self) -> usize {
        self.most_bytes.swap(0, SeqCst)
    }

    /// How many rows all scans returned.
    pub(crate) fn take_rows(&self) -> usize {
        self.rows.swap(0, SeqCst)
    }

    /// The most mutations that one write had.
    pub(crate) fn take_most_mutations(&self) -> usize {
        self.most_mutations.swap(0, SeqCst)
    }

    fn note_entities<'a>(&self, entities: impl Iterator<Item = &'a Stored>) {
        self.most_bytes.fetch_max(entities.map(|stored| stored.as_bytes().len()).sum(), SeqCst);
    }
}

#[derive(Debug)]
struct Metered<T: ?Sized> {
    inner: Arc<T>,
    meter: Arc<Meter>,
}

#[async_trait]
impl Backend for Metered<dyn Backend> {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    fn catalogue(&self) -> Result<Arc<Catalogue>> {
        self.inner.catalogue()
    }

    async fn latest_catalogue(&self) -> Result<Arc<Catalogue>> {
        self.inner.latest_catalogue().await
    }

    async fn replace_catalogue(&self, next: Catalogue) -> Result<()> {
        self.inner.replace_catalogue(next).await
    }

    async fn begin_build(&self, kind: &str) -> Result<()> {
        self.inner.begin_build(kind).await
    }

    async fn get(&self, key: &AnyKey) -> Result<Option<Stored>> {
        self.inner.get(key).await
    }

    async fn view(&self) -> Result<Arc<dyn View>> {
        Ok(Arc::new(Metered { inner: self.inner.view().await?, meter: self.meter.clone() }))
    }

    async fn write(
        &self,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Result<Option<Stored>>> {
        self.meter.most_mutations.fetch_max(mutations.len(), SeqCst);
        let outcomes = self.inner.write(mutations, deadline).await;
        self.meter.note_entities(outcomes.iter().flatten().flatten());
        if self.meter.answers_late.load(SeqCst) {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        outcomes
    }

    async fn begin(&self, contended: &[AnyKey]) -> Result<Arc<dyn Attempt>> {
        let inner = self.inner.begin(contended).await?;
        Ok(Arc::new(Metered { inner, meter: self.meter.clone() }))
    }

    fn listen(&self, topic: Topic) -> Listener {
        self.inner.listen(topic)
    }

    async fn digest(&self) -> Result<Option<[u8; 32]>> {
        self.inner.digest().await
    }

    async fn vacuum(&self) -> Result<u64> {
        self.inner.vacuum().await
    }

    async fn close(&self) -> Result<()> {
        if self.meter.stays_open.load(SeqCst) { Ok(()) } else { self.inner.close().await }
    }
}

#[async_trait]
impl<T: View + ?Sized> View for Metered<T> {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.inner.catalogue()
    }

    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>> {
        let entities = self.inner.get_many(keys, enough_bytes).await?;
        self.meter.note_entities(entities.iter().flatten());
        Ok(entities)
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        let rows = self.inner.scan(scan).await?;
        self.meter.most_bytes.fetch_max(rows.as_bytes().len(), SeqCst);
        self.meter.rows.fetch_add(rows.len(), SeqCst);
        Ok(rows)
    }

    fn release(&self) {
        self.inner.release();
    }
}

#[async_trait]
impl Attempt for Metered<dyn Attempt> {
    async fn observe(&self, kind: Option<&str>, ancestor: Option<&AnyKey>) -> Result<()> {
        self.inner.observe(kind, ancestor).await
    }

    fn assume_absent(&self, keys: &[AnyKey]) {
        self.inner.assume_absent(keys);
    }

    async fn commit(&self, mut mutations: Vec<Mutation>, deadline: &Deadline) -> Result<()> {
        mutations.retain(|mutation| !(mutation.commutes() && self.meter.loses_totals.load(SeqCst)));
        self.inner.commit(mutations, deadline).await
    }
}
