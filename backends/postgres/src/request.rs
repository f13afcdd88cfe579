//! A read that owns all that it needs, so that any task and any connection can make it.

use std::sync::Arc;

use kinstore_core::Result;

use crate::connection::Connection;
use crate::failure::retry;
use crate::store::Store;

pub(crate) trait Request: Send + Sync + 'static {
    type Found: Send + 'static;

    /// All that this finds comes from one statement.
    fn read(
        &self,
        connection: &mut Connection,
    ) -> impl Future<Output = Result<Read<Self::Found>>> + Send;
}

/// What one statement has read.
pub(crate) struct Read<T> {
    /// The stamp of the catalogue at that instant.
    pub(crate) catalogue_stamp: i64,
    pub(crate) found: T,
}

impl Store {
    /// Reads the latest data, and tries again after a transient failure.
    pub(crate) async fn read<R: Request>(self: &Arc<Self>, request: R) -> Result<Read<R::Found>> {
        let store = self.clone();
        let work = async move {
            let read = || async { request.read(&mut *store.pool.get().await?).await };
            retry(&store.deadline(), read).await
        };
        self.pool.run(work).await
    }
}
