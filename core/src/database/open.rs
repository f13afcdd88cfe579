//! Opening a store.

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use tracing::Instrument;
use xxhash_rust::xxh3::Xxh3;

use super::handle::{Datastore, Handle, Settings, Store};
use crate::backend::Backend;
use crate::typed::Manifest;
use crate::values::{Error, ErrorKind, Result};

impl Datastore {
    /// Opens a store on any backend. `kinstore::open` does so for those that have a URL.
    ///
    /// It declares the manifest's models, adds its indexes, and returns once they are built. It
    /// removes nothing but expired entities. If a stored entity does not suit its model, and the
    /// manifest has no [rewrite](Manifest::rewrite) for it, it fails with nothing changed.
    pub async fn open(
        backend: Arc<dyn Backend>,
        manifest: Manifest,
        settings: Settings,
    ) -> Result<Self> {
        let resolved = manifest.resolve()?;
        let seed = settings.seed.map_or_else(getrandom::u64, Ok).map_err(|error| {
            Error::new(
                ErrorKind::Unavailable,
                format!("the system gives no random numbers: {error}"),
            )
        })?;
        let mut indexes = HashMap::<String, Vec<_>>::default();
        for index in &resolved.indexes {
            indexes.entry(index.kind.clone()).or_default().push(index.clone());
        }
        let indexes: HashMap<_, _> =
            indexes.into_iter().map(|(kind, all)| (kind, all.into())).collect();
        let catalogue = backend.catalogue()?;
        if catalogue.is_unfinished_copy {
            let message = "this store is a copy that has not been finished; run the copy again";
            return Err(Error::new(ErrorKind::Incompatible, message));
        }
        let capabilities = backend.capabilities();
        // Another holder of the backend may be another program's handle on it.
        let is_alone = !capabilities.is_shared && Arc::strong_count(&backend) == 1;
        let build = match settings.build_id {
            _ if is_alone || resolved.schemas.is_empty() => None,
            Some(given) => Some(given),
            None => Some(own_build_id().await),
        };
        let store = Store {
            epoch_without_expiry: 0.into(),
            declared_at: catalogue.last_id.into(),
            backend,
            capabilities,
            manifest,
            schemas: resolved.schemas,
            indexes: indexes.into(),
            test_indexes: resolved.test_indexes,
            settings,
            random: fastrand::Rng::with_seed(seed).into(),
            turns: Default::default(),
            building: Default::default(),
        };
        let db = Self(Handle {
            store: Arc::new(store),
            namespace: None,
            pending: None,
            is_read_only: false,
        });
        db.adopt_manifest(&resolved.indexes, build)
            .instrument(tracing::debug_span!("open"))
            .await?;
        Ok(db)
    }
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
