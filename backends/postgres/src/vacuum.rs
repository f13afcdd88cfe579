//! Deleting rows that nothing will read again, a short statement at a time.

use std::sync::Arc;

use kinstore_core::Result;
use tokio_postgres::types::Type;

use crate::connection::{Parameter, column};
use crate::failure::{damaged, from_driver, retry};
use crate::rows::{Range, whole_key};
use crate::statements::Statement;
use crate::store::Store;

impl Store {
    /// Deletes what a process that died has left, and has the server reuse the space of dead rows.
    /// It returns how many rows it deleted.
    pub(crate) async fn vacuum(self: &Arc<Self>) -> Result<u64> {
        // The ids are listed first. So an id that the catalogue then lacks is of a dropped index,
        // not a new one.
        let ids = self.stored_index_ids().await?;
        self.refresh_catalogue().await?;
        let edition = self.edition();
        let mut deleted = 0;
        for id in ids.into_iter().filter(|id| edition.kind_id(*id).is_none()) {
            deleted += self.delete_index(id).await?;
        }
        deleted += self.delete_old_receipts().await?;

        // It skips a table that is being vacuumed already, and blocks neither reads nor writes.
        let vacuum = format!("VACUUM (SKIP_LOCKED) {0}.kinstore, {0}.receipts", self.schema);
        let mut connection = retry(&self.deadline(), || self.pool.get()).await?;
        connection.script(&vacuum).await.map_err(from_driver)?;
        Ok(deleted)
    }

    /// The id of each index that has rows.
    async fn stored_index_ids(&self) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        let mut next_id = Some(1);
        while let Some(least) = next_id {
            let from = whole_key(least, &[]);
            let parameters: [Parameter<'_>; 1] = [(&from, Type::BYTEA)];
            let rows = self
                .query_with_retries(Statement::NextIndex, &parameters, &self.deadline())
                .await?;
            let Some(row) = rows.first() else { break };
            let bytes: &[u8] = column(row, 0)?;
            let id = u32::from_be_bytes(bytes.try_into().map_err(|_| damaged("a row's key"))?);
            ids.push(id);
            next_id = id.checked_add(1);
        }
        Ok(ids)
    }

    /// Deletes the rows of an index that the catalogue no longer has, so that nobody writes to it.
    pub(crate) async fn delete_index(&self, id: u32) -> Result<u64> {
        let Range { mut start, end } = Range::of_index(id);
        let mut deleted = 0;
        loop {
            let bounds: [Parameter<'_>; 2] = [(&start, Type::BYTEA), (&end, Type::BYTEA)];
            let rows =
                self.query_with_retries(Statement::DeleteRange, &bounds, &self.deadline()).await?;
            let Some(row) = rows.first() else { return Ok(deleted) };
            deleted += column::<i64>(row, 0)?.unsigned_abs();
            start = column(row, 1)?;
        }
    }

    async fn delete_old_receipts(&self) -> Result<u64> {
        let mut deleted = 0;
        loop {
            let rows = self
                .query_with_retries(Statement::DeleteOldReceipts, &[], &self.deadline())
                .await?;
            let count: Option<i64> = rows.first().map(|row| column(row, 0)).transpose()?;
            match count {
                None | Some(0) => return Ok(deleted),
                Some(count) => deleted += count.unsigned_abs(),
            }
        }
    }

    /// Deletes the receipts that no later commit of this process will.
    pub(crate) async fn delete_spent_receipts(&self) -> Result<()> {
        let spent = std::mem::take(&mut *self.spent_receipts.lock());
        if !spent.is_empty() {
            let mut connection = self.pool.get().await?;
            connection
                .query(Statement::DeleteReceipts, &[(&spent, Type::INT8_ARRAY)])
                .await
                .map_err(from_driver)?;
        }
        Ok(())
    }
}
