//! Named migrations: rewrites that run exactly once on every entity of a kind.
//!
//! Once the catalogue records a run, and a pass has kept earlier writes from landing, nothing else
//! stores an entity of the kind. Each transaction then migrates the next entities and moves a
//! bookmark past them. So processes that crash or race neither repeat an entity nor miss one.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::build::{build_kind, shut_out_earlier_deletes};
use crate::backend::BATCH_BYTES;
use crate::catalogue::{Catalogue, Generation, Kind, MIGRATIONS};
use crate::database::{Database, IndexScan, Rewrite, Store, TRANSACTION_CHUNK, Work};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored, Type, Value};
use crate::write::{Action, Expect, Keep, Mutation};

/// The most entities of one transaction on a local store.
const LOCAL_BATCH: usize = 1_000;
/// Past every key.
const END: [u8; 1] = [0xff];

/// One migration that a store has had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MigrationStatus {
    /// The kind that it migrates.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// When it ended, or `None` if it is running or was cut short.
    pub finished_at: Option<Timestamp>,
}

/// See [`Datastore::migrations`](crate::Datastore::migrations).
pub(crate) async fn list_migrations(db: &Database) -> Result<Vec<MigrationStatus>> {
    db.check_reads_whole_store()?;
    let mut statuses = Vec::new();
    for (name, kind) in db.store.latest_catalogue().await?.user_kinds() {
        statuses.extend(kind.migrations.iter().map(|migration| MigrationStatus {
            kind: name.to_owned(),
            name: migration.name.clone(),
            finished_at: migration.finished_at.and_then(|it| Timestamp::from_microsecond(it).ok()),
        }));
    }
    Ok(statuses)
}

/// See [`Datastore::record_migrations`](crate::Datastore::record_migrations).
pub(crate) async fn record_migrations(db: &Database, kind: &str, names: &[&str]) -> Result<()> {
    db.check_writes_whole_store()?;
    db.store.latest_catalogue().await?;
    let now = db.store.now();
    let record = |catalogue: &mut Catalogue| {
        if !catalogue.user_kind(kind)?.has_unknown_past() {
            let message = format!("the store knows already which migrations `{kind}` has had");
            return Err(Error::invalid(message));
        }
        catalogue.begin_migrations(kind, names, Some(now));
        Ok(())
    };
    db.store.change_catalogue(record).await.map(drop)
}

/// The names of a program's migrations of a kind, in their order.
pub(super) fn names_of<'a>(kind: &str, migrations: &'a [Rewrite]) -> Vec<&'a str> {
    let own = migrations.iter().filter(|migration| migration.new.kind == kind);
    own.filter_map(|migration| migration.name.as_deref()).collect()
}

/// Migrations of one kind, which an entity goes through one after another.
pub(super) struct Chain {
    steps: Vec<Rewrite>,
    /// The kind as it was before the migrations.
    kind: Kind,
}

impl Chain {
    pub(super) fn new(name: &str, kind: &Kind, names: &[&str], migrations: &[Rewrite]) -> Self {
        let is_step = |migration: &&Rewrite| {
            migration.new.kind == name
                && migration.name.as_deref().is_some_and(|own| names.contains(&own))
        };
        Self { steps: migrations.iter().filter(is_step).cloned().collect(), kind: kind.clone() }
    }

    /// What an entity is to become, unless it has expired.
    pub(super) fn run(&self, store: &Store, key: &AnyKey, old: &Stored) -> Result<Option<Stored>> {
        if self.kind.has_expired(old, store.now()) {
            return Ok(None);
        }
        let mut stored = old.clone();
        for step in &self.steps {
            let outcome = step.run(store, key, &stored).map_err(|error| error.with_key(key))?;
            (_, stored) = outcome.ok_or_else(|| unreadable(step, key, &stored))?;
        }
        Ok(Some(stored))
    }
}

fn unreadable(step: &Rewrite, key: &AnyKey, stored: &Stored) -> Error {
    let message = format!(
        "the old model of the migration {:?} cannot read it",
        step.name.as_deref().unwrap_or_default()
    );
    let error = Error::new(ErrorKind::Incompatible, message).with_key(key);
    match step.old.and_then(|old| old.check_whole(key, stored).err()) {
        Some(cause) => error.with_source(cause),
        None => error,
    }
}

/// How far a run has got. It is kept for good, so that a slow process does not start the run again.
#[derive(Clone, Default, PartialEq)]
struct Bookmark {
    /// The least key that is still to do.
    from: Vec<u8>,
    done: u64,
}

/// A run that the catalogue has recorded.
struct Run<'a> {
    name: &'a str,
    chain: Chain,
    bookmark_key: AnyKey,
}

/// Takes a kind's running migrations to their end, whoever began them.
pub(super) async fn finish_run(
    db: &Database,
    name: &str,
    kind: &Kind,
    migrations: &[Rewrite],
) -> Result<()> {
    let store = &*db.store;
    let Some(Generation(id)) = kind.running_migrations().map(|it| it.run).next() else {
        return Ok(());
    };
    let names: Vec<_> = kind.running_migrations().map(|it| it.name.as_str()).collect();
    let chain = Chain::new(name, kind, &names, migrations);
    let run = Run { name, chain, bookmark_key: AnyKey::new(MIGRATIONS, i64::from(id)) };
    run.migrate_all(db).await.map_err(|error| {
        error.within(format_args!(
            "`{name}` takes no writes until a program finishes its migrations {names:?}"
        ))
    })?;
    let now = store.now();
    let model = store.schemas.get(name);
    let model_lacks =
        |property: &str| model.is_some_and(|model| model.declaration(property).is_none());
    let finish = |catalogue: &mut Catalogue| {
        let is_running = |kind: &Kind| kind.running_migrations().any(|it| it.run.0 == id);
        if !catalogue.kinds.get(name).is_some_and(is_running) {
            return Ok(BTreeSet::new());
        }
        catalogue.finish_migrations(name, Generation(id), now);
        // No program is left to keep up a property that the model lacks, so no delete may go by it.
        Ok(catalogue.change_references(name, |references| {
            references.retain(|reference| !reference.name().is_some_and(model_lacks));
        }))
    };
    let (_, targets) = store.change_catalogue(finish).await?;
    shut_out_earlier_deletes(store, targets).await
}

impl Run<'_> {
    async fn migrate_all(&self, db: &Database) -> Result<()> {
        let store = &*db.store;
        let mut last = self.bookmark(db).await?;
        if last.done == 0 {
            build_kind(store, self.name, Work::Checking).await?;
        }
        let view = store.backend.view().await?;
        let total = store.total_to_report(&*view, &self.chain.kind).await?;
        drop(view);
        loop {
            store.report(Work::Rewriting, self.name, last.done, total);
            let step = async |tx: &Database| self.migrate_next(tx).await;
            last = match db.retry(store.settings.deadline, step).await {
                Ok(Some(bookmark)) => bookmark,
                Ok(None) => return Ok(()),
                // A conflict is no failure while another process is moving the bookmark on.
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    let latest = self.bookmark(db).await?;
                    if latest == last {
                        return Err(error);
                    }
                    latest
                }
                Err(error) => return Err(error),
            };
        }
    }

    /// Migrates the entities after the bookmark, as many as make a batch, unless there are none.
    async fn migrate_next(&self, tx: &Database) -> Result<Option<Bookmark>> {
        let store = &*tx.store;
        let mut bookmark = self.bookmark(tx).await?;
        if bookmark.from == END {
            return Ok(None);
        }
        let most = if store.capabilities.is_shared { TRANSACTION_CHUNK } else { LOCAL_BATCH };
        let mut scan = IndexScan::of_entries(self.chain.kind.keys()).in_batches_of(most);
        scan.from = Some(bookmark.from.clone());
        let keys = scan.next_keys(&*store.backend.view().await?).await?.unwrap_or_default();

        let mut puts = Vec::new();
        let mut bytes = 0;
        let mut taken = 0;
        for (key, old) in keys.iter().zip(tx.get_first_stored(&keys, BATCH_BYTES).await?) {
            if let Some(old) = old
                && let Some(new) = self.chain.run(store, key, &old)?
            {
                bytes += new.as_bytes().len();
                puts.push(self.put(key, new));
            }
            taken += 1;
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        bookmark.done = bookmark.done.saturating_add(taken as u64);
        bookmark.from = match keys.get(taken) {
            Some(next) => next.as_bytes().to_vec(),
            None => scan.from.unwrap_or_else(|| END.to_vec()),
        };
        puts.push(self.put_bookmark(store, &bookmark)?);
        store.set_time(&mut puts);
        tx.pending()?.write(tx, &mut puts).await?;
        Ok(Some(bookmark))
    }

    /// It is a model's put, so that properties which are not declared yet get no dynamic indexes.
    fn put(&self, key: &AnyKey, stored: Stored) -> Mutation {
        let model = self.chain.steps.last().map(|step| step.new);
        let keep = model.map_or(Keep::Nothing, |model| Keep::UnknownAnd(model, Default::default()));
        Mutation::new(key.clone(), Expect::Anything, Action::Put(stored, keep))
    }

    async fn bookmark(&self, db: &Database) -> Result<Bookmark> {
        let Some(stored) = db.get_one(&self.bookmark_key).await? else {
            return Ok(Bookmark::default());
        };
        let done = stored.record().find(b"done")?;
        let done = done.ok_or_else(|| Error::corrupt("a migration's bookmark"))?;
        let done = done.number(Type::Integer)?.cast_unsigned();
        Ok(Bookmark { from: stored.first_key_to_migrate()?.to_vec(), done })
    }

    fn put_bookmark(&self, store: &Store, Bookmark { from, done }: &Bookmark) -> Result<Mutation> {
        let properties =
            [("from", Value::Bytes(from.clone())), ("done", Value::Integer(done.cast_signed()))];
        let stored = Stored::internal(&self.bookmark_key, store.new_version(), &properties)?;
        let put = Action::Put(stored, Keep::Nothing);
        Ok(Mutation::new(self.bookmark_key.clone(), Expect::Anything, put))
    }
}
