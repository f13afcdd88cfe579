//! The named migrations that a kind has had. [The admin layer](crate::admin) runs them.

use serde::{Deserialize, Serialize};

use super::contents::Catalogue;
use super::format::Unknown;
use super::generation::Generation;
use super::kind::Kind;
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored};

/// The kind of the entities that say how far each run of migrations has got.
pub(crate) const MIGRATIONS: &str = "__migration__";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Migration {
    pub(crate) name: String,
    /// When it began. Those that began together are one *run*, which passes over the entities once.
    pub(crate) run: Generation,
    /// When it ended, in microseconds. Until then no program can store an entity of its kind.
    pub(crate) finished_at: Option<i64>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Kind {
    /// Whether no model has had it, as after an import. Its entities may then have been migrated
    /// elsewhere.
    pub(crate) fn has_unknown_past(&self) -> bool {
        self.parent_rule.is_none() && self.migrations.is_empty()
    }

    /// The migrations that have begun and not ended.
    pub(crate) fn running_migrations(&self) -> impl Iterator<Item = &Migration> {
        self.migrations.iter().filter(|migration| migration.finished_at.is_none())
    }

    /// The key of the bookmark of its running migrations, if it has any.
    pub(crate) fn running_bookmark(&self) -> Option<AnyKey> {
        let Generation(run) = self.running_migrations().next()?.run;
        Some(AnyKey::new(MIGRATIONS, i64::from(run)))
    }

    /// The migration that keeps a program which opened at this generation from storing its
    /// entities, if any.
    pub(crate) fn migration_against(&self, opened_at: Generation) -> Option<&Migration> {
        self.migrations.last().filter(|last| last.finished_at.is_none() || last.run > opened_at)
    }

    /// How many of a program's migrations of this kind have begun. It refuses a list that disagrees
    /// with the store's.
    pub(crate) fn count_begun(&self, kind: &str, listed: &[&str]) -> Result<usize> {
        let Some(last) = self.migrations.last() else { return Ok(0) };
        let refuse = |message| Err(Error::new(ErrorKind::Incompatible, message));
        let mut needed = self.running_migrations().chain([last]);
        let unlisted = needed.find(|migration| !listed.contains(&migration.name.as_str()));
        if let Some(Migration { name, .. }) = unlisted {
            return refuse(format!(
                "`{kind}` has had the migration {name:?}, which this program lacks, so it would misread the \
                 entities; deploy a version that lists it, and undo it with a further one if need be"
            ));
        }
        let begun = 1 + listed.iter().take_while(|name| **name != last.name).count();
        let has_begun = |name: &str| self.migrations.iter().any(|migration| migration.name == name);
        if let Some(skipped) = listed[..begun].iter().find(|name| !has_begun(name)) {
            return refuse(format!(
                "the migration {skipped:?} of `{kind}` is listed before {:?}, which has run without it; list it after that",
                last.name
            ));
        }
        Ok(begun)
    }
}

impl Stored {
    /// The least key that a bookmark's run has still to do.
    pub(crate) fn first_key_to_migrate(&self) -> Result<&[u8]> {
        let from = self.record().find(b"from")?;
        Ok(from.ok_or_else(|| Error::corrupt("a migration's bookmark"))?.payload())
    }
}

impl Catalogue {
    /// Records a run of migrations, which is over at once if it has a time at which it finished.
    pub(crate) fn begin_migrations(
        &mut self,
        name: &str,
        names: &[&str],
        finished_at: Option<i64>,
    ) {
        if names.is_empty() {
            return;
        }
        let kind = self.narrow(name);
        let run = kind.generation;
        for name in names.iter().map(|name| (*name).to_owned()) {
            kind.migrations.push(Migration { name, run, finished_at, unknown: Unknown::new() });
        }
    }

    /// Ends a run. Its entities may no longer suit what the kind declares, and no earlier model can
    /// come back.
    pub(crate) fn finish_migrations(&mut self, name: &str, run: Generation, now: i64) {
        let kind = self.add_kind(name);
        for migration in &mut kind.migrations {
            if migration.run == run && migration.finished_at.is_none() {
                migration.finished_at = Some(now);
                kind.unchecked.extend(kind.properties.keys().cloned());
                kind.models.clear();
            }
        }
    }
}
