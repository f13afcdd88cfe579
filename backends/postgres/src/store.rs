//! What the parts of an open store share: its connections, and the latest catalogue that it has
//! seen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use kinstore_core::backend::{Catalogue, Deadline, IndexClass};
use kinstore_core::{AnyKey, Result};
use parking_lot::{Mutex, RwLock};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connection::{Connection, Connector, Parameter, Pool, column, on_own_task};
use crate::failure::{closed, damaged, from_driver, retry};
use crate::gather::Queue;
use crate::get::Get;
use crate::listen::Listening;
use crate::rows::{CATALOGUE, whole_key};
use crate::snapshot::Snapshots;
use crate::statements::{ScanForm, Statement};
use crate::write::Piece;

pub(crate) struct Store {
    /// The schema, quoted for SQL.
    pub(crate) schema: Arc<str>,
    /// The connections for single statements. None is held while a caller does anything else.
    pub(crate) pool: Pool,
    pub(crate) snapshots: Snapshots,
    pub(crate) listening: Listening,
    pub(crate) gets: Queue<Get>,
    pub(crate) writes: Queue<Piece>,
    /// The receipts of commits whose outcome is known, which a later commit deletes.
    pub(crate) spent_receipts: Mutex<Vec<i64>>,
    /// Each write under way holds this for reading, so that a close can wait for them.
    pub(crate) writing: tokio::sync::RwLock<()>,
    pub(crate) is_closed: AtomicBool,
    /// How long a call may take that is given no deadline.
    timeout: Duration,
    edition: RwLock<Arc<Edition>>,
    /// Held while the catalogue is read, so that an older one never replaces a newer.
    reloading: tokio::sync::Mutex<()>,
}

/// The catalogue as one commit stored it.
pub(crate) struct Edition {
    pub(crate) stamp: i64,
    pub(crate) catalogue: Arc<Catalogue>,
    /// For each index, the id of its kind.
    kind_ids: HashMap<u32, u32>,
    /// For some indexes, the form of scan that their rows have been found to need.
    pub(crate) scan_forms: RwLock<HashMap<u32, ScanForm>>,
}

impl Edition {
    pub(crate) async fn read(connection: &mut Connection) -> Result<Arc<Self>> {
        let keys = [CATALOGUE];
        let rows = connection.query(Statement::GetFew, &[(&&keys[..], Type::BYTEA_ARRAY)]).await;
        let rows = rows.map_err(from_driver)?;
        let row = rows.first().ok_or_else(|| damaged("the catalogue"))?;
        let catalogue = Catalogue::from_bytes(column(row, 2)?)?;

        let mut kind_ids = HashMap::default();
        let mut kind_id = 0;
        // A kind's key index comes before its other indexes.
        for (_, index) in catalogue.indexes() {
            if index.class == IndexClass::Keys {
                kind_id = index.id;
            }
            kind_ids.insert(index.id, kind_id);
        }
        let stamp = column(row, 1)?;
        Ok(Arc::new(Self {
            stamp,
            catalogue: catalogue.into(),
            kind_ids,
            scan_forms: RwLock::default(),
        }))
    }

    /// The id of the kind that an index belongs to, unless the index has been dropped.
    pub(crate) fn kind_id(&self, index_id: u32) -> Option<u32> {
        self.kind_ids.get(&index_id).copied()
    }

    /// The whole key of an entity's row. If the store lacks its kind, no row has that key.
    pub(crate) fn entity_key(&self, key: &AnyKey) -> Vec<u8> {
        let kind = self.catalogue.keys_of(&key.kind());
        whole_key(kind.map_or(0, |kind| kind.id), key.as_bytes())
    }
}

impl Store {
    pub(crate) fn new(
        connector: &Connector,
        pool: Pool,
        snapshots: Snapshots,
        edition: Arc<Edition>,
        timeout: Duration,
    ) -> Self {
        Self {
            schema: connector.schema.clone(),
            pool,
            snapshots,
            listening: Listening::new(connector.clone()),
            gets: Queue::default(),
            writes: Queue::default(),
            spent_receipts: Mutex::default(),
            writing: Default::default(),
            is_closed: false.into(),
            timeout,
            edition: edition.into(),
            reloading: Default::default(),
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::Relaxed) { Err(closed()) } else { Ok(()) }
    }

    pub(crate) fn deadline(&self) -> Deadline {
        Deadline::after(self.timeout)
    }

    /// Runs a statement that is safe to repeat, and tries again after a transient failure.
    pub(crate) async fn query_with_retries(
        &self,
        statement: Statement,
        parameters: &[Parameter<'_>],
        deadline: &Deadline,
    ) -> Result<Vec<Row>> {
        let run = || async {
            self.pool.get().await?.query(statement, parameters).await.map_err(from_driver)
        };
        retry(deadline, run).await
    }

    /// The latest catalogue that this process has seen.
    pub(crate) fn edition(&self) -> Arc<Edition> {
        self.edition.read().clone()
    }

    /// Reads the catalogue again, after a statement has shown that `outdated` is not the store's.
    /// Nothing is read if another call has replaced `outdated` meanwhile.
    pub(crate) async fn reload(self: &Arc<Self>, outdated: &Edition) -> Result<Arc<Edition>> {
        let store = self.clone();
        let outdated_stamp = outdated.stamp;
        // Other calls wait for this one, so it must not depend on its caller to poll it.
        let reload = async move {
            let _alone = store.reloading.lock().await;
            if store.edition().stamp == outdated_stamp {
                let read = || async { Edition::read(&mut *store.pool.get().await?).await };
                let latest = retry(&store.deadline(), read).await?;
                *store.edition.write() = latest;
            }
            Ok(store.edition())
        };
        on_own_task(Box::pin(reload)).await
    }
}
