//! A transaction's view. It commits only if nothing that [guards](crate::reads) its reads has
//! changed.
//!
//! Two things keep a slow transaction from losing for ever to another process's quick writes:
//!
//! - If a head has changed but the entities that it read have not, it retries the commit against
//!   the new heads.
//! - After several conflicts it *reserves* those entities: it marks them as a commit would, so that
//!   writers wait. Safety does not depend on a reservation, and a waiting writer ends it after
//!   [`HEARTBEAT_TIMEOUT`](crate::entity::HEARTBEAT_TIMEOUT).

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use kinstore_core::backend::{Attempt, Catalogue, Deadline, Mutation, Rows, Scan, Stored, View};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::sleep;

use crate::commit::Conflict;
use crate::entity::{EntityRow, Mark, Undecided};
use crate::names::{self, HEAD, RECORD};
use crate::prepare::PreparedMutation;
use crate::ranges::Ranges;
use crate::reads::{Head, Reads};
use crate::service::{Verb, Write, fits};
use crate::store::{Store, nothing_changed};

/// How many times a commit is retried against new heads.
const MAX_REREADS: usize = 4;
/// The most entities that a transaction reserves. Each takes two requests, one after the other.
const MAX_RESERVED: usize = 16;

pub(crate) struct AzureAttempt {
    store: Store,
    /// `None` once the attempt has been released.
    reads: Mutex<Option<Reads>>,
    /// The catalogue when it began.
    began_with: Arc<Catalogue>,
}

impl AzureAttempt {
    /// Reserves the `contended` entities, in their order, so that two transactions never each wait
    /// for the other.
    pub(crate) async fn begin(store: &Store, contended: &[AnyKey]) -> Result<Self> {
        store.renew_lease().await?;
        let mut attempt = Self {
            store: store.clone(),
            reads: Mutex::new(Some(Reads::default())),
            began_with: store.catalogue(),
        };
        if contended.is_empty() {
            return Ok(attempt);
        }
        let id = store.create_record(&[Write::bare(RECORD, Verb::Insert)]).await?;
        attempt.store.reservation = Some(id);
        for key in contended.iter().take(MAX_RESERVED) {
            let row = store.load(key, Undecided::Await).await?;
            let mark = row.with_mark(Mark { commit: id, stage: 0 })?;
            store.send(&row.partition(), &[mark]).await.map_err(nothing_changed)?;
        }
        Ok(attempt)
    }

    /// Fails after a release, since a commit could no longer validate what was read before it.
    fn reads(&self) -> Result<MappedMutexGuard<'_, Reads>> {
        MutexGuard::try_map(self.reads.lock(), Option::as_mut)
            .map_err(|_| Error::new(ErrorKind::Invalid, "the transaction has ended"))
    }

    /// Reads the heads of these keys' groups. Each is recorded before this returns, and so was read
    /// before any row that counts as read after it.
    async fn read_heads(&self, store: &Store, keys: &[&AnyKey]) -> Result<()> {
        let partitions: Vec<_> = keys.iter().map(|key| names::group(key)).collect();
        let rows = try_join_all(partitions.iter().map(|group| store.get(group, HEAD))).await?;
        let mut reads = self.reads()?;
        for (&key, row) in keys.iter().zip(rows) {
            reads.add_head(Head { key: key.clone(), etag: row.map(|row| row.etag) });
        }
        Ok(())
    }

    async fn rows(
        &self,
        store: &Store,
        keys: &[AnyKey],
        enough_bytes: usize,
    ) -> Result<Vec<EntityRow>> {
        let heads = self.reads()?.heads_to_read(keys);
        self.read_heads(store, &heads).await?;
        let loads = keys.iter().map(|key| (key, self.row(store, key))).collect();
        store.load_until(loads, enough_bytes).await
    }

    async fn row(&self, store: &Store, key: &AnyKey) -> Result<EntityRow> {
        if let Some(row) = self.reads()?.row(key) {
            return Ok(row.clone());
        }
        let is_after_head = self.reads()?.has_head(key);
        let row = store.load(key, Undecided::Await).await?;
        Ok(self.reads()?.add_row(row, is_after_head))
    }

    /// The row as the transaction read it. If it has not, as for a mutation that commutes, the
    /// latest row, which then guards nothing.
    async fn row_to_write(&self, store: &Store, mutation: &Mutation) -> Result<EntityRow> {
        if let Some(row) = self.reads()?.row(mutation.key()) {
            return Ok(row.clone());
        }
        store.load(mutation.key(), Undecided::Await).await
    }

    /// Prepares the mutations, and writes their index rows ahead.
    async fn prepare(
        &self,
        store: &Store,
        mutations: &[Mutation],
    ) -> Result<Vec<PreparedMutation>> {
        let rows =
            try_join_all(mutations.iter().map(|mutation| self.row_to_write(store, mutation)))
                .await?;
        loop {
            let catalogue = store.catalogue_for(&rows).await?;
            let mut prepared = Vec::new();
            for (mutation, row) in mutations.iter().zip(&rows) {
                prepared.extend(store.prepare(mutation, row.clone(), &catalogue)?);
            }
            let borrowed: Vec<_> = prepared.iter().collect();
            if store.write_ahead(&borrowed).await? {
                return Ok(prepared);
            }
        }
    }

    /// Returns `None` if it committed.
    async fn try_commit(&self, store: &Store, mutations: &[Mutation]) -> Result<Option<Conflict>> {
        let prepared = self.prepare(store, mutations).await?;
        let prepared: Vec<_> = prepared.iter().collect();
        // One get is consistent with itself.
        if prepared.is_empty() && self.reads()?.is_at_most_one_get() {
            return Ok(None);
        }
        let guards = self.reads()?.guards(&prepared);
        let is_one_batch = self.reads()?.is_in_one_group()
            && guards.rows.is_empty()
            && guards.ranges.is_none()
            && !mutations.iter().any(Mutation::commutes)
            && fits(prepared.iter().flat_map(|mutation| &mutation.writes));
        let conflict = match prepared.first() {
            Some(first) if is_one_batch => {
                let condition = guards.condition_on_head(&first.old.partition());
                let is_committed = store.commit_in_one_batch(&prepared, condition).await?;
                if is_committed { None } else { Some(Conflict::Group(first.old.key.clone())) }
            }
            _ => store.commit_in_steps(&prepared, &guards).await?,
        };
        store.clean_up_index_rows(&prepared, conflict.is_none()).await;
        Ok(conflict)
    }

    /// Repeats every read, and returns whether all entities are unchanged. If so, the transaction
    /// would do the same if it began now. A query cannot be checked this way.
    async fn reads_the_same_again(&self, store: &Store) -> Result<bool> {
        let earlier = std::mem::take(&mut *self.reads()?);
        if earlier.has_queried() {
            return Ok(false);
        }
        let keys: Vec<_> = earlier.rows().map(|row| row.key.clone()).collect();
        let rows = self.rows(store, &keys, usize::MAX).await?;
        Ok(earlier.rows().zip(rows).all(|(before, now)| before.stored == now.stored))
    }
}

#[async_trait]
impl View for AzureAttempt {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.store.catalogue()
    }

    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>> {
        let rows = self.rows(&self.store, keys, enough_bytes).await?;
        self.store.catalogue_for(&rows).await?;
        Ok(rows.into_iter().map(|row| row.stored).collect())
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        let rows = self.store.scan_index(scan, Undecided::Await).await?;
        if scan.ancestor.is_none()
            && let Some(ranges) = &mut self.reads()?.ranges
        {
            ranges.add(&scan, &rows);
        }
        Ok(rows)
    }

    /// Frees what was read, and ends the reservation by deleting its record. Whoever then meets one
    /// of its marks removes that mark.
    fn release(&self) {
        let reads = self.reads.lock().take();
        if reads.is_none() {
            return;
        }
        if let Some(id) = self.store.reservation {
            let delete_record = move |store: Store| async move {
                store.delete_all(&names::commit(id), vec![RECORD.to_owned()]).await
            };
            self.store.spawn_cleanup(delete_record).ok();
        }
    }
}

#[async_trait]
impl Attempt for AzureAttempt {
    async fn observe(&self, kind: Option<&str>, ancestor: Option<&AnyKey>) -> Result<()> {
        let Some(ancestor) = ancestor else {
            let mut reads = self.reads()?;
            reads.ranges.get_or_insert_with(|| Ranges::new(self.began_with.clone())).add_kind(kind);
            return Ok(());
        };
        self.reads()?.add_query(ancestor);
        if self.reads()?.has_head(ancestor) {
            return Ok(());
        }
        self.read_heads(&self.store, &[ancestor]).await
    }

    fn assume_absent(&self, keys: &[AnyKey]) {
        let Ok(mut reads) = self.reads() else { return };
        for key in keys {
            reads.assume_absent(key);
        }
    }

    async fn commit(&self, mutations: Vec<Mutation>, deadline: &Deadline) -> Result<()> {
        let store = self.store.until(deadline.end());
        let mut rereads = 0;
        let mut pauses = store.backoff(Duration::from_millis(500));
        while let Some(conflict) = self.try_commit(&store, &mutations).await? {
            let commutes =
                |key| mutations.iter().any(|mutation| mutation.commutes() && mutation.key() == key);
            if matches!(&conflict, Conflict::Group(key) if commutes(key)) {
                // Only the deadline limits how often a commit loses the race for a total.
                sleep(pauses.next().unwrap_or_default()).await;
            } else {
                rereads += 1;
            }
            if rereads > MAX_REREADS || !self.reads_the_same_again(&store).await? {
                return Err(conflict.into_error());
            }
        }
        store.listeners.wake_for(mutations.iter().map(Mutation::key));
        Ok(())
    }
}

impl Drop for AzureAttempt {
    fn drop(&mut self) {
        self.release();
    }
}
