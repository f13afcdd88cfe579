//! Where a request reads: in the store, or in a transaction.

use std::sync::Arc;

use kinstore::database::{AnyTransaction, Database};
use tokio::sync::OwnedRwLockReadGuard;
use tonic::Code;

use crate::failure::Result;
use crate::partition::Partition;
use crate::proto;
use crate::proto::read_options::ConsistencyType;
use crate::reads::Read;
use crate::service::Service;
use crate::transactions::{Open, ended, no_read_time};

pub(crate) struct Reader<'a> {
    service: &'a Service,
    open: Option<Arc<Open>>,
    /// The id of a transaction that the request has begun, until that is put in its reply.
    begun: Vec<u8>,
}

/// While this lasts, its transaction neither ends nor begins again.
pub(crate) struct Reading {
    pub(crate) db: Database,
    open: Option<Arc<Open>>,
    _guard: Option<OwnedRwLockReadGuard<Option<AnyTransaction>>>,
}

impl Reading {
    /// Notes a read, if it is a transaction's.
    pub(crate) fn remember(&self, read: impl FnOnce() -> Read) {
        if let Some(open) = &self.open {
            open.reads.lock().add(read());
        }
    }
}

impl<'a> Reader<'a> {
    /// Every read is strongly consistent, even if less is asked.
    pub(crate) async fn new(
        service: &'a Service,
        partition: &Partition,
        options: Option<proto::ReadOptions>,
    ) -> Result<Self> {
        let mut reader = Self { service, open: None, begun: Vec::new() };
        let transactions = &service.transactions;
        match options.and_then(|options| options.consistency_type) {
            None | Some(ConsistencyType::ReadConsistency(_)) => {}
            Some(ConsistencyType::ReadTime(_)) => return Err(no_read_time()),
            Some(ConsistencyType::Transaction(id)) => {
                reader.open = Some(transactions.find(partition, &id)?)
            }
            Some(ConsistencyType::NewTransaction(options)) => {
                reader.begun =
                    transactions.begin(service.db.database(), partition, Some(&options)).await?;
                reader.open = Some(transactions.find(partition, &reader.begun)?);
            }
        }
        Ok(reader)
    }

    pub(crate) async fn start(&self) -> Result<Reading> {
        let Some(open) = &self.open else {
            let db = self.service.db.database().clone();
            return Ok(Reading { db, open: None, _guard: None });
        };
        let guard = open.transaction.clone().read_owned().await;
        let db = Database::clone(guard.as_ref().ok_or_else(ended)?);
        Ok(Reading { db, open: Some(open.clone()), _guard: Some(guard) })
    }

    /// Runs a query.
    ///
    /// If the query builds its own index, a transaction that began earlier cannot read that index,
    /// and is aborted. Few clients would retry, so the transaction is begun again here.
    pub(crate) async fn query<T>(
        &self,
        run: impl AsyncFnOnce(&Reading) -> Result<T> + Copy,
    ) -> Result<T> {
        let outcome = run(&self.start().await?).await;
        let is_aborted = outcome.as_ref().is_err_and(|failure| failure.code == Code::Aborted);
        if is_aborted
            && let Some(open) = &self.open
            && Box::pin(self.begin_again(open)).await?
        {
            return run(&self.start().await?).await;
        }
        outcome
    }

    /// Replaces the transaction with a new one, if all that it has read is unchanged.
    async fn begin_again(&self, open: &Open) -> Result<bool> {
        let mut transaction = open.transaction.write().await;
        if transaction.is_none() {
            return Ok(false);
        }
        let fresh = self.service.db.database().begin().await?;
        let reads = open.reads.lock().clone();
        let is_unchanged = reads.are_unchanged(&fresh).await?;
        if is_unchanged {
            *transaction = Some(fresh);
        }
        Ok(is_unchanged)
    }

    /// Whether the request has begun a transaction.
    pub(crate) fn has_begun(&self) -> bool {
        !self.begun.is_empty()
    }

    /// The id of the transaction that the request has begun, or nothing.
    pub(crate) fn finish(mut self) -> Vec<u8> {
        std::mem::take(&mut self.begun)
    }
}

impl Drop for Reader<'_> {
    /// The client of a request that fails never learns of the transaction that it began.
    fn drop(&mut self) {
        if self.has_begun() {
            self.service.transactions.remove(&self.begun);
        }
    }
}
