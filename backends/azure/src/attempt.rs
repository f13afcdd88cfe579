//! A transaction's view. It reads a group's head before anything else in the group, and commits
//! only if no such head has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use kinstore_core::backend::{Attempt, Catalogue, Mutation, Rows, Scan, Stored, View};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::backend::Reader;
use crate::change::Change;
use crate::commit::Heads;
use crate::entity::{EntityRow, Undecided};
use crate::names::{self, HEAD};
use crate::service::{Verb, fits};
use crate::store::Store;

pub(crate) struct AzureAttempt {
    reader: Reader,
    reads: Mutex<Reads>,
}

#[derive(Default)]
struct Reads {
    heads: Heads,
    /// Read once each: a repeat is free, and the commit has their ETags.
    rows: BTreeMap<AnyKey, EntityRow>,
    has_queried: bool,
}

impl AzureAttempt {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { reader: Reader(store), reads: Mutex::default() }
    }

    /// If two reads of one head race, each came before whatever its caller reads next, and the one
    /// that is kept was recorded before either caller went on.
    async fn read_heads(&self, keys: &[AnyKey]) -> Result<()> {
        let mut unread: BTreeMap<_, _> = keys.iter().map(|key| (names::group(key), key)).collect();
        unread.retain(|partition, _| !self.reads.lock().heads.contains_key(partition));
        let heads =
            try_join_all(unread.keys().map(|partition| self.reader.0.get(partition, HEAD))).await?;
        let mut reads = self.reads.lock();
        for ((partition, key), head) in unread.into_iter().zip(heads) {
            reads.heads.entry(partition).or_insert((key.clone(), head.map(|head| head.etag)));
        }
        Ok(())
    }

    async fn rows(&self, keys: &[AnyKey]) -> Result<Vec<EntityRow>> {
        self.read_heads(keys).await?;
        let mut reading = Vec::new();
        for key in keys {
            reading.push(async move {
                let known = self.reads.lock().rows.get(key).cloned();
                let row = if let Some(row) = known {
                    row
                } else {
                    self.reader.0.load(key, Undecided::Await).await?
                };
                Ok::<_, Error>(self.reads.lock().rows.entry(key.clone()).or_insert(row).clone())
            });
        }
        try_join_all(reading).await
    }

    /// The changes, with their index rows written ahead.
    async fn prepare(&self, mutations: &[Mutation]) -> Result<Vec<Change>> {
        let store = &self.reader.0;
        let rows =
            self.rows(&mutations.iter().map(|it| it.key().clone()).collect::<Vec<_>>()).await?;
        loop {
            let (catalogue, mut changes) = (store.catalogue_for(&rows).await?, Vec::new());
            for (mutation, row) in mutations.iter().zip(&rows) {
                changes.extend(store.prepare(mutation, row.clone(), &catalogue)?);
            }
            if store.write_ahead(&changes.iter().collect::<Vec<_>>()).await? {
                return Ok(changes);
            }
        }
    }
}

#[async_trait]
impl View for AzureAttempt {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.reader.catalogue()
    }

    async fn newer_catalogue(&self) -> Result<Option<Arc<Catalogue>>> {
        self.reader.newer_catalogue().await
    }

    fn is_exact(&self) -> bool {
        self.reader.is_exact()
    }

    fn read_ahead(&self) -> usize {
        self.reader.read_ahead()
    }

    async fn get_many(&self, keys: &[AnyKey]) -> Result<Vec<Option<Stored>>> {
        Ok(self.rows(keys).await?.into_iter().map(|row| row.stored).collect())
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        self.reader.0.scan(scan, Undecided::Await).await
    }
}

#[async_trait]
impl Attempt for AzureAttempt {
    async fn observe(&self, ancestor: &AnyKey) -> Result<()> {
        self.reads.lock().has_queried = true;
        self.read_heads(std::slice::from_ref(ancestor)).await
    }

    async fn commit(&self, mutations: Vec<Mutation>) -> Result<()> {
        let (store, changes) = (&self.reader.0, self.prepare(&mutations).await?);
        let changes: Vec<_> = changes.iter().collect();
        let Reads { heads, rows, has_queried } = std::mem::take(&mut *self.reads.lock());
        let conflict = match heads.first_key_value() {
            // One get is consistent with itself.
            _ if changes.is_empty() && rows.len() <= 1 && !has_queried => None,
            Some((_, (key, head)))
                if heads.len() == 1
                    && !changes.is_empty()
                    && fits(changes.iter().flat_map(|it| &it.writes)) =>
            {
                (!store.land(&changes, Verb::over(head.as_ref())).await?).then(|| key.clone())
            }
            _ => store.commit_in_steps(&changes, &heads).await?,
        };
        store.tidy(&changes, conflict.is_none()).await;
        conflict.map_or(Ok(()), |key| {
            Err(Error::new(
                ErrorKind::Conflict,
                "its entity group was written during the transaction",
            )
            .with_key(&key))
        })
    }
}
