//! The step of an open that comes before all others: running the migrations that the store has not
//! had.

use std::sync::Arc;

use super::adopt::Opening;
use super::migrate::{Chain, finish_run, names_of};
use super::survey::after_migrations;
use crate::backend::Scan;
use crate::catalogue::{Catalogue, Kind};
use crate::values::{Error, ErrorKind, Result};

/// A kind, and the names of the migrations that it is yet to begin.
type Due<'a> = (&'static str, Vec<&'a str>);

impl Opening<'_> {
    /// Returns a catalogue in which all of the program's migrations have ended.
    pub(super) async fn migrate(&self, mut catalogue: Arc<Catalogue>) -> Result<Arc<Catalogue>> {
        let store = &*self.db.store;
        loop {
            let due = self.due(&catalogue)?;
            if let Some(name) = self.migrating_kind(&catalogue) {
                finish_run(self.db, name, catalogue.user_kind(name)?, self.migrations).await?;
            } else if due.is_empty() {
                return Ok(catalogue);
            } else if let Err(error) = self.begin(&catalogue, &due).await {
                // Another process may have begun them, and changed the entities under the
                // rehearsal.
                let latest = store.latest_catalogue().await?;
                if self.due(&latest)? == due {
                    return Err(error);
                }
            }
            catalogue = store.latest_catalogue().await?;
        }
    }

    /// Fails as stale if there is anything left for [`migrate`](Self::migrate) to do.
    pub(super) fn check_migrated(&self, catalogue: &Catalogue) -> Result<()> {
        let is_done = self.due(catalogue)?.is_empty() && self.migrating_kind(catalogue).is_none();
        if is_done { Ok(()) } else { Err(Error::stale()) }
    }

    fn due(&self, catalogue: &Catalogue) -> Result<Vec<Due<'_>>> {
        let mut due = Vec::new();
        for schema in self.schemas() {
            let Some(kind) = catalogue.kinds.get(schema.kind) else { continue };
            let mut names = names_of(schema.kind, self.migrations);
            let begun = kind.count_begun(schema.kind, &names)?;
            if begun < names.len() {
                due.push((schema.kind, names.split_off(begun)));
            }
        }
        Ok(due)
    }

    /// One of the program's kinds whose migrations have begun and not ended.
    fn migrating_kind(&self, catalogue: &Catalogue) -> Option<&'static str> {
        let is_running = |name: &&str| {
            let kind = catalogue.kinds.get(*name);
            kind.is_some_and(|kind| kind.running_migrations().next().is_some())
        };
        self.schemas().into_iter().map(|schema| schema.kind).find(is_running)
    }

    /// Refuses to migrate entities from a model if they came without one, and may have been
    /// migrated already.
    async fn check_past_is_known(&self, name: &str, kind: &Kind) -> Result<()> {
        let first = self.migrations.iter().find(|migration| migration.new.kind == name);
        if !kind.has_unknown_past() || first.is_some_and(|migration| migration.old.is_none()) {
            return Ok(());
        }
        let view = self.db.store.backend.view().await?;
        if view.scan(Scan::first(kind.keys(), &[])).await?.is_empty() {
            return Ok(());
        }
        let message = format!(
            "`{name}` has entities that no model has stored, as after an import, so they may have been migrated \
             already. Name the migrations that they have had with `kinstore record-migrations`. If they have \
             had none, first open the store with the version that lists none"
        );
        Err(Error::new(ErrorKind::Incompatible, message))
    }

    /// Tries out the whole open as it would go after the migrations, and then records that they
    /// have begun.
    async fn begin(&self, before: &Catalogue, due: &[Due<'_>]) -> Result<()> {
        let store = &*self.db.store;
        let mut adoptions = Vec::new();
        for schema in self.schemas() {
            let adoption = match due.iter().find(|(name, _)| *name == schema.kind) {
                Some((name, names)) => {
                    let kind = before.user_kind(name)?;
                    self.check_past_is_known(name, kind).await?;
                    let chain = Chain::new(name, kind, names, self.migrations);
                    after_migrations(store, self.rewrites, schema, kind, chain)
                }
                None => self.survey(schema, before).await?,
            };
            adoptions.push(adoption);
        }
        let mut preview = before.clone();
        self.propose(&mut preview, &adoptions, store.now())?;
        self.rehearse(before, &preview, &adoptions).await?;

        let begin = |catalogue: &mut Catalogue| {
            if self.due(catalogue)? != due {
                return Err(Error::stale());
            }
            for (name, names) in due {
                catalogue.begin_migrations(name, names, None);
            }
            Ok(())
        };
        store.change_catalogue(begin).await.map(drop)
    }
}
