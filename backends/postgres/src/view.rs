//! What the kinds of view have in common, and the view for a single read.

use std::sync::Arc;

use async_trait::async_trait;
use kinstore_core::backend::{Catalogue, ReadStored, Rows, Scan, Stored, View, scan_descending};
use kinstore_core::manifest::Direction;
use kinstore_core::{AnyKey, Error, Result};
use tokio::sync::Mutex;

use crate::get::{EntitiesRequest, Stamped};
use crate::request::Request;
use crate::scan::PageRequest;
use crate::store::{Edition, Store};

/// Makes one read at a time. A [`ReaderView`] turns it into a [`View`].
#[async_trait]
pub(crate) trait Reader: Send + Sync {
    fn catalogue(&self) -> Arc<Catalogue>;

    /// The entities of the first keys, as an [`EntitiesRequest`] gives them.
    async fn entities(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stamped>>>;

    /// The first or the last entries of a range, as they are stored.
    async fn page(&self, scan: &Scan<'_>, from: Direction) -> Result<Rows>;

    fn release(&self) {}
}

pub(crate) struct ReaderView<R>(pub(crate) R);

#[async_trait]
impl<R: Reader> View for ReaderView<R> {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.0.catalogue()
    }

    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>> {
        let mut entities = Vec::with_capacity(keys.len());
        let mut bytes = 0;
        while entities.len() < keys.len() && (entities.is_empty() || bytes < enough_bytes) {
            for found in self.0.entities(&keys[entities.len()..], enough_bytes - bytes).await? {
                let stored = found.map(|found| found.stored);
                bytes += stored.as_ref().map_or(0, |stored| stored.as_bytes().len());
                entities.push(stored);
            }
        }
        Ok(entities)
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        match scan.direction {
            Direction::Ascending => self.0.page(&scan, Direction::Ascending).await,
            Direction::Descending => scan_descending(&scan, self).await,
        }
    }

    fn release(&self) {
        self.0.release();
    }
}

impl<R: Reader> ReadStored for ReaderView<R> {
    async fn read(&self, range: &Scan<'_>, from: Direction) -> Result<Rows> {
        self.0.page(range, from).await
    }
}

/// Reads with no transaction, since one statement is a snapshot by itself. It refuses a second
/// read, and a first that finds the catalogue changed. Core then starts again with a snapshot.
pub(crate) struct SingleRead {
    store: Arc<Store>,
    edition: Arc<Edition>,
    /// Locked during the read. Refusing another at once would cancel it, and so cost its
    /// connection.
    has_read: Mutex<bool>,
}

impl SingleRead {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { edition: store.edition(), store, has_read: false.into() }
    }

    async fn read<R: Request>(&self, request: R) -> Result<R::Found> {
        self.store.check_open()?;
        let mut has_read = self.has_read.lock().await;
        if std::mem::replace(&mut *has_read, true) {
            return Err(Error::view_lost("the view serves only one read"));
        }
        let read = self.store.read(request).await?;
        if read.catalogue_stamp != self.edition.stamp {
            return Err(Error::view_lost("the catalogue has changed"));
        }
        Ok(read.found)
    }
}

#[async_trait]
impl Reader for SingleRead {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.edition.catalogue.clone()
    }

    async fn entities(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stamped>>> {
        self.read(EntitiesRequest::new(&self.edition, keys, enough_bytes)).await
    }

    async fn page(&self, scan: &Scan<'_>, from: Direction) -> Result<Rows> {
        let page = self.read(PageRequest::new(self.edition.clone(), scan, from)).await?;
        Ok(page.to_rows(scan))
    }
}
