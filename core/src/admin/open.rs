//! Opening a store for a program, and telling its restart from a new version.

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};

use tracing::{Instrument, debug_span};
use xxhash_rust::xxh3::Xxh3;

use super::adopt::Opening;
use super::cleanup::clean_up;
use crate::backend::Backend;
use crate::catalogue::Catalogue;
use crate::database::{Database, Program, Settings, Store};
use crate::values::Result;

/// Returns once the store suits the program's models and has its indexes.
pub(crate) async fn open(
    backend: Arc<dyn Backend>,
    program: Program,
    settings: Settings,
) -> Result<Database> {
    // Another holder of the backend may be another program's handle on it.
    let is_alone = !backend.capabilities().is_shared && Arc::strong_count(&backend) == 1;
    let build = if is_alone || program.schemas.is_empty() {
        None
    } else if settings.build_id.is_some() {
        settings.build_id
    } else {
        Some(own_build_id().await)
    };
    let indexes = program.indexes.clone();
    let db = Database::new(Store::new(backend, program, settings)?);
    let (migrations, rewrites): (Vec<_>, Vec<_>) =
        db.store.rewrites.iter().cloned().partition(|it| it.name.is_some());
    let opening =
        Opening { db: &db, indexes: &indexes, migrations: &migrations, rewrites: &rewrites, build };
    opening.adopt().instrument(debug_span!("open")).await?;
    *db.store.has_orphaned_leases.lock().await = is_alone;
    if !db.store.settings.background_cleanup {
        return Ok(db.with_guard());
    }
    let work = Box::pin(clean_up(db.clone()));
    Ok(db.with_cleanup(work))
}

/// See [`Datastore::allow_rollback`](crate::Datastore::allow_rollback).
pub(crate) async fn allow_rollback(db: &Database) -> Result<()> {
    db.check_writes_whole_store()?;
    db.store.latest_catalogue().await?;
    let forget_models = |catalogue: &mut Catalogue| {
        for kind in catalogue.kinds.values_mut() {
            kind.models.clear();
        }
        Ok(())
    };
    db.store.change_catalogue(forget_models).await.map(drop)
}

/// A hash of this program's file. Programs that cannot read theirs all count as one build.
async fn own_build_id() -> u64 {
    static ID: OnceLock<u64> = OnceLock::new();
    let id = || *ID.get_or_init(|| hash_own_file().unwrap_or_default());
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(id).await.unwrap_or_default(),
        Err(_) => id(),
    }
}

fn hash_own_file() -> io::Result<u64> {
    let mut hasher = Xxh3::new();
    io::copy(&mut File::open(std::env::current_exe()?)?, &mut hasher)?;
    Ok(hasher.digest())
}
