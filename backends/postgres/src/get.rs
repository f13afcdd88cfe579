//! Reading entities by key, and gathering concurrent gets into one statement.

use std::sync::Arc;

use kinstore_core::backend::{BATCH_BYTES, Stored};
use kinstore_core::{AnyKey, Result};
use tokio::sync::oneshot;
use tokio_postgres::Row;
use tokio_postgres::types::Type;
use tracing::{Instrument, debug_span};

use crate::connection::{Connection, column};
use crate::failure::{by_deadline, closed, damaged, from_driver};
use crate::gather::{self, Job, Queue};
use crate::request::{Read, Request};
use crate::rows::{EPOCH, RowKey};
use crate::statements::Statement;
use crate::store::{Edition, Store};

/// A statement stops once its entities come to this.
const STATEMENT_BYTES: usize = 4 * BATCH_BYTES;
/// The most keys that a statement is given.
const STATEMENT_KEYS: usize = 1_000;
/// So few entities cannot come to more than [`STATEMENT_BYTES`], and need no counting.
const FEW_KEYS: usize = 4;

/// An entity, and the stamp of its row.
#[derive(Clone)]
pub(crate) struct Stamped {
    pub(crate) stamp: i64,
    pub(crate) stored: Stored,
}

/// One statement that reads the first of some keys: at least one, and no more once they come to
/// enough bytes.
pub(crate) struct EntitiesRequest {
    row_keys: Vec<Vec<u8>>,
    enough_bytes: usize,
}

impl EntitiesRequest {
    pub(crate) fn new(edition: &Edition, keys: &[AnyKey], enough_bytes: usize) -> Self {
        let row_keys =
            keys.iter().take(STATEMENT_KEYS).map(|key| RowKey::new(edition.entity_key(key)).key);
        Self { row_keys: row_keys.collect(), enough_bytes: enough_bytes.clamp(1, STATEMENT_BYTES) }
    }
}

impl Request for EntitiesRequest {
    type Found = Vec<Option<Stamped>>;

    async fn read(&self, connection: &mut Connection) -> Result<Read<Self::Found>> {
        if self.row_keys.len() <= FEW_KEYS {
            read_few(connection, &self.row_keys).await
        } else {
            read_many(connection, &self.row_keys, self.enough_bytes).await
        }
    }
}

async fn read_few(
    connection: &mut Connection,
    keys: &[Vec<u8>],
) -> Result<Read<Vec<Option<Stamped>>>> {
    let wanted = Vec::from_iter(keys.iter().map(Vec::as_slice).chain([EPOCH]));
    let rows = connection.query(Statement::GetFew, &[(&wanted, Type::BYTEA_ARRAY)]).await;
    let mut catalogue_stamp = None;
    let mut found = vec![None; keys.len()];
    for row in rows.map_err(from_driver)? {
        let row_key: &[u8] = column(&row, 0)?;
        if row_key == EPOCH {
            catalogue_stamp = Some(column(&row, 1)?);
        }
        for (key, entity) in keys.iter().zip(&mut found) {
            if key == row_key {
                *entity = entity_of(&row)?;
            }
        }
    }
    Ok(Read { catalogue_stamp: catalogue_stamp.ok_or_else(|| damaged("the catalogue"))?, found })
}

async fn read_many(
    connection: &mut Connection,
    keys: &[Vec<u8>],
    enough_bytes: usize,
) -> Result<Read<Vec<Option<Stamped>>>> {
    let enough_bytes = enough_bytes as i64;
    let parameters = [(&keys as _, Type::BYTEA_ARRAY), (&enough_bytes as _, Type::INT8)];
    let rows = connection.query(Statement::GetMany, &parameters).await.map_err(from_driver)?;
    let mut catalogue_stamp = None;
    let mut found = vec![None; rows.len().saturating_sub(1)];
    for row in rows {
        let position: i64 = column(&row, 0)?;
        if position == 0 {
            catalogue_stamp = Some(column(&row, 1)?);
        } else if let Some(entity) = found.get_mut(position as usize - 1) {
            *entity = entity_of(&row)?;
        }
    }
    Ok(Read { catalogue_stamp: catalogue_stamp.ok_or_else(|| damaged("the catalogue"))?, found })
}

fn entity_of(row: &Row) -> Result<Option<Stamped>> {
    let Some(stamp) = column(row, 1)? else { return Ok(None) };
    let stored = Stored::from_bytes(column(row, 2)?)?.to_shared();
    Ok(Some(Stamped { stamp, stored }))
}

impl Store {
    /// The entities of an [`EntitiesRequest`], as they are now. It also brings the catalogue up to
    /// date.
    pub(crate) async fn read_latest(
        self: &Arc<Self>,
        keys: &[AnyKey],
        enough_bytes: usize,
    ) -> Result<Vec<Option<Stamped>>> {
        let deadline = self.deadline();
        loop {
            let edition = self.edition();
            let read = self.read(EntitiesRequest::new(&edition, keys, enough_bytes)).await?;
            if read.catalogue_stamp == edition.stamp {
                return Ok(read.found);
            }
            by_deadline(&deadline, Box::pin(self.reload(&edition))).await?;
        }
    }

    /// Brings this process's catalogue up to date.
    pub(crate) async fn refresh_catalogue(self: &Arc<Self>) -> Result<()> {
        self.get(None).await?;
        Ok(())
    }

    /// Reads an entity, or without a key only checks the catalogue, in a statement that other calls
    /// may share.
    pub(crate) async fn get(self: &Arc<Self>, key: Option<&AnyKey>) -> Result<Option<Stamped>> {
        self.check_open()?;
        if let Some(_alone) = self.gets.try_alone() {
            let keys = key.map(std::slice::from_ref).unwrap_or_default();
            return Ok(self.read_latest(keys, usize::MAX).await?.pop().flatten());
        }
        let (reply, replied) = oneshot::channel();
        gather::submit(self, Get { key: key.cloned(), reply });
        replied
            .instrument(debug_span!("request", what = "gathered get"))
            .await
            .unwrap_or_else(|_| Err(closed()))
    }
}

/// A call of [`Store::get`] that is waiting.
pub(crate) struct Get {
    key: Option<AnyKey>,
    reply: oneshot::Sender<Result<Option<Stamped>>>,
}

impl Job for Get {
    const BATCH_WEIGHT: usize = 256;

    fn weight(&self) -> usize {
        1
    }

    fn queue(store: &Store) -> &Queue<Self> {
        &store.gets
    }

    async fn serve(store: &Arc<Store>, mut batch: Vec<Self>) {
        batch.retain(|get| !get.reply.is_closed());
        while !batch.is_empty() {
            let keys = Vec::from_iter(batch.iter().filter_map(|get| get.key.clone()));
            let mut outcome = store.read_latest(&keys, usize::MAX).await.map(Vec::into_iter);
            for get in std::mem::take(&mut batch) {
                let answer = match &mut outcome {
                    Err(error) => Some(Err(error.clone())),
                    Ok(_) if get.key.is_none() => Some(Ok(None)),
                    Ok(found) => found.next().map(Ok),
                };
                match answer {
                    // The caller may have gone away.
                    Some(answer) => drop(get.reply.send(answer)),
                    // The statement had enough bytes before it came to this key.
                    None => batch.push(get),
                }
            }
        }
    }
}
