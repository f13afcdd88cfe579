//! Telling whether a store has been written between two moments, which a copy needs to know.
//!
//! Every write gives its entity's row a new ETag, and a delete leaves a tombstone for a day. So if
//! two passes over the table find the same ETags, nothing was written between them.

use kinstore_core::Result;
use sha2::{Digest, Sha256};

use crate::entity::{EntityRow, Undecided};
use crate::names::{self, STORE};
use crate::scan::key_of;
use crate::sizes::TableScan;
use crate::store::Store;

impl Store {
    /// A hash of the ETags of the catalogue and of every entity.
    pub(crate) async fn digest(&self) -> Result<[u8; 32]> {
        let mut digest = Sha256::new();
        let mut scan = TableScan::new(None);
        while let Some(rows) = scan.next(self).await? {
            for row in rows {
                if row.key == STORE {
                    digest.update(row.etag);
                } else if names::is_entity(&row.key) {
                    let entity = EntityRow::parse(key_of(&row)?, row)?;
                    // Wait for any commit in progress, so that it cannot take effect unnoticed.
                    let entity = self.resolve(entity, Undecided::Await).await?;
                    digest.update(entity.key.as_bytes());
                    digest.update(entity.etag.unwrap_or_default());
                }
            }
        }
        Ok(digest.finalize().into())
    }
}
