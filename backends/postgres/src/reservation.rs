//! Keeps a slow transaction from losing for ever to another process's quick writes.
//!
//! After several conflicts an attempt *reserves* the entities that the last one read, and the
//! server refuses other writes to them. A reservation is data in their rows and no lock. It runs
//! out by the server's clock, so a client that hangs holds nobody up for longer. Safety does not
//! depend on it.

use std::sync::Arc;
use std::time::Duration;

use kinstore_core::backend::Deadline;
use kinstore_core::{AnyKey, Result};
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use crate::connection::{Parameter, column, only_row};
use crate::failure::pauses;
use crate::rows::RowKey;
use crate::send::new_stamp;
use crate::statements::Statement;
use crate::store::Store;

/// How long a reservation lasts.
const LENGTH: Duration = Duration::from_secs(2);
/// The most entities that an attempt reserves.
const MOST_KEYS: usize = 100;

/// It is given up when it is dropped.
pub(crate) struct Reservation {
    pub(crate) id: i64,
    store: Arc<Store>,
    row_keys: Vec<Vec<u8>>,
}

impl Reservation {
    /// Reserves all of those entities that exist, or none. If others have reserved any, it waits
    /// for as long as one reservation lasts, and then does without.
    pub(crate) async fn make(store: &Arc<Store>, keys: &[AnyKey]) -> Result<Self> {
        let edition = store.edition();
        let row_keys =
            keys.iter().take(MOST_KEYS).map(|key| RowKey::new(edition.entity_key(key)).key);
        let reservation =
            Self { id: new_stamp()?, store: store.clone(), row_keys: row_keys.collect() };
        store.pool.run(reservation.ask_server()).await
    }

    async fn ask_server(self) -> Result<Self> {
        let store = &self.store;
        let seconds = LENGTH.as_secs_f64();
        let parameters: [Parameter<'_>; 3] =
            [(&self.row_keys, Type::BYTEA_ARRAY), (&self.id, Type::INT8), (&seconds, Type::FLOAT8)];
        let give_up_at = Instant::now() + LENGTH;
        for pause in pauses() {
            let reply = store
                .query_with_retries(Statement::Reserve, &parameters, &store.deadline())
                .await?;
            let is_made: bool = column(only_row(&reply)?, 0)?;
            if is_made || Instant::now() >= give_up_at {
                break;
            }
            sleep(pause).await;
        }
        Ok(self)
    }
}

impl Drop for Reservation {
    /// If this fails, the reservation runs out by itself.
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let id = self.id;
        let store = self.store.clone();
        let row_keys = std::mem::take(&mut self.row_keys);
        runtime.spawn(async move {
            let parameters: [Parameter<'_>; 2] =
                [(&row_keys, Type::BYTEA_ARRAY), (&id, Type::INT8)];
            store
                .query_with_retries(Statement::Unreserve, &parameters, &Deadline::after(LENGTH))
                .await
                .ok();
        });
    }
}
