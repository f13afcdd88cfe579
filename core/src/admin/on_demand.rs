//! Building an index when a query first needs it: in tests, and in development mode.

use std::path::PathBuf;

use async_trait::async_trait;

use super::build::add_and_build;
use crate::database::{IndexProvider, Store};
use crate::planning::{IndexFile, Origin, Spec, Walk, replace_file};
use crate::values::{Error, IndexDefinition, Result};

/// Which indexes a program may build for its queries.
pub(crate) struct OnDemand {
    /// Those that the build found only tests to need.
    pub(crate) test_indexes: Vec<IndexDefinition>,
    /// Whether any other is built too.
    pub(crate) is_development: bool,
    /// The `index.yaml` in which those others are recorded, if the build may write it.
    pub(crate) index_file: Option<PathBuf>,
}

#[async_trait]
impl IndexProvider for OnDemand {
    fn covers(&self, kind: &str) -> bool {
        self.is_development || self.test_indexes.iter().any(|index| index.kind == kind)
    }

    async fn provide(&self, store: &Store, spec: &Spec, walk: Walk) -> Result<()> {
        let kind = spec.kind.as_deref().unwrap_or_default();
        // Each side of an `OR` may lack an index of its own.
        loop {
            let catalogue = store.backend.catalogue()?;
            let usable = store.usable_indexes(kind, &catalogue, false);
            let Err(refusal) = spec.check(&usable, walk) else { return Ok(()) };
            let Some(missing) = refusal.missing_index() else { return Ok(()) };

            let is_addable =
                |index: &&IndexDefinition| index.kind == kind && !usable.contains(index);
            let mut added: Vec<_> = self.test_indexes.iter().filter(is_addable).cloned().collect();
            if spec.check(&[&*usable, &added].concat(), walk).is_err() {
                if !self.is_development {
                    return Ok(());
                }
                let _alone = store.building.lock().await;
                self.record(missing)?;
                added = vec![missing.clone()];
            }
            add_and_build(store, &added).await?;

            let mut indexes = store.indexes.write();
            let usable = indexes.entry(kind.to_owned()).or_default();
            *usable = [&**usable, &added].concat().into();
        }
    }
}

impl OnDemand {
    /// Adds an index to the program's `index.yaml`, if it has one.
    fn record(&self, index: &IndexDefinition) -> Result<()> {
        let Some(path) = &self.index_file else { return Ok(()) };
        let unusable = |error| {
            Error::invalid(format!("development mode cannot update {}", path.display()))
                .with_source(error)
        };
        let file = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => IndexFile::fresh(),
            Err(error) => return Err(unusable(error)),
            Ok(text) => IndexFile::parse(&text).map_err(|error| error.within(path.display()))?,
        };
        if file.indexes().contains(index) {
            return Ok(());
        }
        if !file.is_editable() {
            return Err(Error::needs_index(index.clone()));
        }
        let mut generated = file.generated();
        generated.insert(index.clone(), Origin::Development);
        replace_file(path, &file.with_generated(&generated)?).map_err(unusable)
    }
}
