//! The work that a backend does by itself on its own files or rows.

use std::path::Path;

use tracing::{Instrument, debug_span};

use crate::database::Database;
use crate::values::Result;

/// See [`Datastore::backup`](crate::Datastore::backup).
pub(crate) async fn backup(db: &Database, to: impl AsRef<Path>) -> Result<()> {
    db.check_reads_whole_store()?;
    db.store.backend.backup(to.as_ref()).instrument(debug_span!("backup")).await
}

/// See [`Datastore::vacuum`](crate::Datastore::vacuum).
pub(crate) async fn vacuum(db: &Database) -> Result<u64> {
    db.check_writes_whole_store()?;
    db.store.backend.vacuum().instrument(debug_span!("vacuum")).await
}
